"""What goes to a worker and what comes back. Workers keep nothing that a study needs."""

from collections.abc import Set
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from trimsgd.data import HeldOut
from trimsgd.errors import Failure
from trimsgd.hardware import Hardware
from trimsgd.settings import Pack, Recipe, Run
from trimsgd.spec import Curves, Outcome


@dataclass(frozen=True)
class Source:
    """A split for a worker to load: from a path, or a built-in set from `folder` or else its own cache."""

    dataset: str
    held_out: HeldOut
    checksum: str
    folder: Path | None


@dataclass(frozen=True)
class Task:
    """Train `pack` on from `checkpoint`, for at least one epoch and otherwise about `seconds`."""

    pack: Pack
    source: Source
    seconds: float
    checkpoint: bytes | None = None


@dataclass(frozen=True)
class Probe:
    """Try these runs for a few steps each, and with `diagnose` the curvature measures too."""

    recipe: Recipe
    runs: tuple[Run, ...]
    source: Source
    diagnose: bool


class Spent(NamedTuple):
    """A worker's seconds on a task: in all, and in epochs, which leaves out loading and compiling."""

    worker: str
    busy: float
    training: float


@dataclass(frozen=True)
class Paused:
    """A task's time is up."""

    curves: list[Curves]
    checkpoint: bytes
    epochs: int
    spent: Spent


@dataclass(frozen=True)
class Ended:
    """A pack has ended, on the worker that `provenance` describes."""

    outcomes: list[Outcome]
    provenance: dict[str, str]
    spent: Spent


class TaskFailure(Failure):
    """A task has failed on the worker of that name, through no fault in the input."""

    def __init__(self, problem: str, worker: str) -> None:
        super().__init__(problem, worker)
        self.worker = worker

    def __str__(self) -> str:
        return f"{self.args[0]}, on worker {self.worker}"


class OutOfMemory(TaskFailure):
    """The pack does not fit on its GPU."""


class Executor(Protocol):
    """Workers: local processes, or those of a Dask cluster."""

    def hardware(self) -> Hardware:
        """What the workers train on. The first call starts them, or waits for one."""

    def size(self) -> int:
        """How many workers there are just now."""

    def submit(self, task: Task | Probe, avoid: Set[str] = frozenset()) -> "Future[Any]":
        """Queue a task for the next free worker, but none in `avoid` unless that names them all.

        It ends as `Paused` or `Ended`, and a probe as `Traits`.
        """

    def close(self) -> None:
        """Drop the tasks that are left."""
