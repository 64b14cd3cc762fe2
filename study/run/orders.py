"""What goes to a worker and what comes back. Workers keep nothing that a study needs."""

from collections.abc import Set
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from study.run.news import Mailbox, Spent
from study.store.plan import Plan
from trimsgd.data import DataSpec, HeldOut
from trimsgd.errors import Failure
from trimsgd.hardware import Hardware
from trimsgd.spec import Code, Form, Outcome, Pack, Run, Traits


@dataclass(frozen=True)
class DataSource:
    """A data set for a worker to load. `folder` holds the built-in ones, and None stands for its own cache.

    `function` is the user's that returns the data, and `task` their own task, if the description names one.
    """

    spec: DataSpec
    folder: Path | None
    function: Code | None = None
    task: Code | None = None


@dataclass(frozen=True)
class SplitSource:
    """One split of it, which must have this checksum."""

    data: DataSource
    held_out: HeldOut
    checksum: str


def data_source(plan: Plan, dataset: str, folder: Path | None) -> DataSource:
    """A data set of the plan, as a worker finds it."""
    spec = plan.space.dataset(dataset)
    function, task = (plan.code.get(name or "") for name in (spec.data, spec.task))
    return DataSource(spec.located(plan.space.folder), folder and folder.absolute(), function, task)


def split_source(plan: Plan, dataset: str, held_out: HeldOut, folder: Path | None) -> SplitSource:
    """One of its splits."""
    return SplitSource(data_source(plan, dataset, folder), held_out, plan.checksums[dataset][held_out])


@dataclass(frozen=True)
class Inspect:
    """Load a data set that takes the user's code. The answer is a `Summary`."""

    source: DataSource
    held_outs: tuple[HeldOut, ...]


@dataclass(frozen=True)
class Probe:
    """Try these runs for a few steps each, with `diagnose` the curvature measures too.

    They train on a split, or on made-up data of a form. The answer is `Findings`.
    """

    runs: tuple[Run, ...]
    source: SplitSource | Form
    diagnose: bool


@dataclass(frozen=True)
class Choose:
    """Time the ways to train runs like these, whose try-out has shown `traits`. The answer is `Traits`.

    The study has that many `steps` of them, each with that `cost`, in packs of at most `size`.
    """

    runs: tuple[Run, ...]
    source: SplitSource
    traits: Traits
    size: int
    cost: float
    steps: float


class Intervals(NamedTuple):
    """The seconds between two sendings of a pack's curves, and of its checkpoint. Both wait for an epoch."""

    curves: float
    checkpoint: float


@dataclass(frozen=True)
class Train:
    """Train `pack` to its end, sending `News` on the way. The answer is `Ended`.

    It goes on from `checkpoint`, which with `places` is that of a larger pack that has these runs there.
    """

    pack: Pack
    source: SplitSource
    intervals: Intervals
    checkpoint: bytes | None = None
    places: range | None = None
    keep_weights: bool = False


@dataclass(frozen=True)
class Diagnose:
    """Take the curvature measures of a trained run. The answer is `Diagnosed`."""

    run: Run
    source: SplitSource
    weights: bytes


@dataclass(frozen=True)
class Estimate:
    """Time a few steps of the pack on made-up data of this form. The answer is a `Pace`."""

    pack: Pack
    form: Form
    diagnose: bool


Order = Inspect | Probe | Choose | Train | Diagnose | Estimate


class Pace(NamedTuple):
    """The seconds that one run takes for each example: in an epoch of training, and in its
    curvature measures."""

    example: float
    diagnosis: float


@dataclass(frozen=True)
class Ended:
    """A pack has ended, on the worker that `provenance` describes. `weights` are safetensors files."""

    outcomes: list[Outcome]
    weights: list[bytes | None]
    provenance: dict[str, str]
    spent: Spent


@dataclass(frozen=True)
class Diagnosed:
    """A run's curvature measures, or the `problem` that it goes without them for."""

    scores: dict[str, float]
    problem: str
    spent: Spent


class WorkerFailure(Failure):
    """An order has failed on the worker of that name, through no fault in the input."""

    def __init__(self, problem: str, worker: str) -> None:
        super().__init__(problem, worker)
        self.worker = worker

    def __str__(self) -> str:
        return f"{self.args[0]}, on worker {self.worker}"


class OutOfMemory(WorkerFailure):
    """The pack does not fit on its GPU."""


class Abandoned(Failure):
    """A worker has dropped an order that nobody waits for."""


class Stall(NamedTuple):
    """A worker that makes no headway on the order behind `future`, if that is known, and what it is doing."""

    worker: str
    future: "Future[Any] | None"
    state: str


class Executor(Protocol):
    """Workers: local processes, or those of a Dask cluster."""

    def hardware(self) -> Hardware:
        """What the workers train on. The first call starts them, or waits for one."""

    def size(self) -> int:
        """How many workers there are just now."""

    def sharers(self, megabytes: float) -> int:
        """How many runs of that size, each in a process of its own, should share one worker's device."""

    def submit(
        self, order: Order, avoid: Set[str] = frozenset(), mailbox: Mailbox | None = None, sharers: int = 1
    ) -> "Future[Any]":
        """Queue an order for the next free worker, but none in `avoid` unless that names them all.

        Its news go to `mailbox`. That many `sharers`, itself included, may be on its device at once.
        """

    def abandon(self, future: "Future[Any]") -> None:
        """Drop an order. A pack in training stops at the end of its epoch."""

    def stalls(self) -> list[Stall]:
        """The workers that have stalled."""

    def close(self) -> None:
        """Drop the orders that are left."""
