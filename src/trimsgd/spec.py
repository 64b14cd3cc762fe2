"""What a run is, and how it ends. Nothing here imports torch."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from trimsgd.settings import FOR_RULE, INNER_STEPS, MODELS, RULES, SETTINGS, Precision, Setting, Value

TRAINING_VERSION = 1
"""Part of every run's key. Raise it when equal settings would give another result, rounding aside."""

DIAGNOSED_EXAMPLES = 2048
"""The most training examples that the curvature measures are taken on."""

_REFERENCE = re.compile(r"(.+\.py|[^\W\d]\w*(\.[^\W\d]\w*)*):[^\W\d]\w*")


def is_reference(value: object) -> bool:
    """Whether `value` names a user's class or function, as `file.py:Name` or `package.module:Name`."""
    return isinstance(value, str) and ":" in value and bool(_REFERENCE.fullmatch(value))


def fingerprint(*parts: object) -> str:
    """A stable name for JSON-like values; the order of a mapping's keys does not matter."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Code:
    """Where a worker finds a user's class or function: by an absolute `reference`, or `pickled`.

    `source` is the hash that its `files` must have, together with the `digest` of a pickled object. It is
    None while the code is being tried out to find those files.
    """

    reference: str
    source: str | None = None
    files: tuple[str, ...] = ()
    digest: str = ""
    pickled: bytes | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Run:
    """All that determines one run's result.

    `model`, `rule` and `task` are built-in names or references; without a `task`, the data's own applies.
    `settings` holds the study's settings and the rule's options, and `run[name]` reads one of the former.
    `arguments` go to the model's constructor. `code` has an entry for each reference among all these.
    """

    model: str
    rule: str
    settings: Mapping[str, Value]
    seed: int = 0
    epochs: int = 100
    precision: Precision = "float32"
    arguments: Mapping[str, Value] = field(default_factory=dict)
    task: str | None = None
    data_checksum: str = ""
    code: Mapping[str, Code] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.settings.get(name, SETTINGS[name].default)

    @property
    def options(self) -> dict[str, Value]:
        """The rule's own settings."""
        own = {name: value for name, value in self.settings.items() if name not in SETTINGS}
        return {name.removeprefix(FOR_RULE): value for name, value in own.items()}

    @property
    def references(self) -> list[str]:
        """Each piece of users' code that the run names."""
        named = (self.model, self.rule, self.task, *self.settings.values(), *self.arguments.values())
        return [str(name) for name in dict.fromkeys(named) if is_reference(name)]

    @property
    def has_own_loss(self) -> bool:
        """Whether it trains on a user's loss, or that of a user's task."""
        return is_reference(self.task) or is_reference(self["loss"])

    def code_of(self, reference: str) -> Code:
        """Where that piece is found."""
        return self.code.get(reference) or Code(reference)

    def spec(self) -> dict[str, Any]:
        """The run as the ledger records it, with users' code replaced by its hash."""
        settings = self._in_effect(self.settings, self._declared)
        settings.pop("batch_size", None)
        spec = {
            "training_version": TRAINING_VERSION,
            "data_checksum": self.data_checksum,
            "model": self._hashed(self.model),
            "rule": self._hashed(self.rule),
            "epochs": self.epochs,
            "batch_size": self["batch_size"],
            "precision": self.precision,
            "settings": settings,
            "seed": self.seed,
        }
        if arguments := self._in_effect(self.arguments, MODELS.get(self.model, {})):
            spec["arguments"] = arguments
        if is_reference(self.task):
            spec["task"] = self._hashed(self.task)
        return spec

    @property
    def key(self) -> str:
        """The run's name in the ledger."""
        return fingerprint(self.spec())

    @property
    def pack_key(self) -> tuple[object, ...]:
        """What the run must have in common with another to train in one pack."""
        shared = [
            self.settings.get(name, setting.default)
            for name, setting in self._declared.items()
            if setting.scope == "pack"
        ]
        what = (self.data_checksum, self.task, self.model, *sorted(self.arguments.items()), self.rule)
        return (*what, self.epochs, self.precision, *shared)

    @property
    def _declared(self) -> Mapping[str, Setting]:
        return _DECLARED.get(self.rule, _DECLARED_FOR_USERS)

    def _in_effect(self, given: Mapping[str, Value], declared: Mapping[str, Setting]) -> dict[str, Any]:
        """Equal trainings get equal entries: an idle setting has its default, and optional defaults go."""
        entries = {}
        for name, value in given.items():
            setting = declared.get(name)
            if setting and setting.idle_without and given.get(setting.idle_without) == 0:
                entries[name] = setting.default
            else:
                entries[name] = self._hashed(value)
            if setting and setting.optional and entries[name] == setting.default:
                del entries[name]
        return entries

    def _hashed(self, value: Any) -> Any:
        return self.code[value].source if value in self.code else value


_DECLARED = {name: {**SETTINGS, **rule.options} for name, rule in RULES.items()}
_DECLARED_FOR_USERS = {**SETTINGS, "inner_steps": INNER_STEPS}


@dataclass(frozen=True)
class Form:
    """What a model is built for: the `shape` of one example, and `classes` outputs for the built-in `task`.

    `vocabulary` is the number of different tokens, or 0 if the inputs are not tokens.
    """

    shape: tuple[int, ...]
    classes: int
    task: str = "classification"
    vocabulary: int = 0


Route = Literal["fused", "shared", "plain"]
"""How runs train.

plain    one run in an ordinary PyTorch loop, which defines what the other two must compute
shared   a pack whose gradients are computed together, and whose runs each have their own optimizer
fused    a pack whose whole step is one tensor program
"""


@dataclass(frozen=True)
class Traits:
    """What trying out a model with a rule has shown. The defaults are those of the paper's.

    route, obstacle   the fastest route that passed, and what rules out a faster one
    found_late        the obstacle showed only in real training, so that another try-out would miss it
    resumable         its runs can go on from a checkpoint
    takes_decay       the optimizer applies `weight_decay`, though it has no keyword of that name
    needs_graph       it differentiates its gradients
    assigns_rate      it sets its groups' rates anew, instead of scaling those that it finds
    trainable_only    it fails if it is given frozen parameters
    default_lr        its own default
    cost              the model's work for one example, as a multiple of `nn2`'s on MNIST

    In a long study the ways are `timed`, which settles the rest:

    traced            the gradients come from a trace of the module, not from our own layers
    sparse            the trace's products skip zeros
    alone             each pack has a single run
    compiles          compiling the step is right and faster
    """

    route: Route = "fused"
    obstacle: str = ""
    resumable: bool = True
    takes_decay: bool = False
    needs_graph: bool = False
    assigns_rate: bool = False
    trainable_only: bool = False
    default_lr: float | None = None
    cost: float | None = None
    found_late: bool = False
    timed: bool = False
    traced: bool = False
    sparse: bool = False
    alone: bool = False
    compiles: bool = True

    def keeps_plain(self, run: Run) -> bool:
        """Whether the run has code of the user's in each step that this route cannot take."""
        return is_reference(run["augment"]) or (run.has_own_loss and not self.traced)


@dataclass(frozen=True)
class Findings:
    """All that trying out a cell has shown. `files` are those that each piece of its code has loaded, and
    `against_bfloat16` says what speaks against that precision, if the runs have it."""

    traits: Traits
    files: dict[str, list[str]]
    warnings: list[str]
    untrained_loss: float
    against_bfloat16: str = ""


@dataclass(frozen=True)
class Pack:
    """Runs with one `pack_key` that train together. Neighbours with one seed share their batches.

    `compile` spends some seconds on `torch.compile`'s backend for a faster step.
    """

    runs: tuple[Run, ...]
    traits: Traits = Traits()
    compile: bool = False


Curves = dict[str, list[float]]
"""A value per epoch, by name. A diverged run's curves stop before its first non-finite epoch.

train_loss      mean loss over all examples of the epoch's batches, on the noised labels
kept_loss       the same over those that trimming kept
held_loss       loss on the held-out examples (validation or test), on their true labels
held_NAME       each of the task's scores there
lr, trim        the mean of η, and Q, in that epoch
wrong_removed   share of the wrongly labelled examples that trimming removed; 0 where there were none
"""

LOSS_BINS = tuple(10 ** (step / 5) for step in range(-35, 11))
"""Edges of the per-example loss histograms. Losses beyond either end count in the outermost bin."""


@dataclass(frozen=True)
class Metric:
    """A score that a task gives each run, under `name` in `Outcome.scores`.

    `column` and `title` are what tables call it on test data, and `word` is what `objective:` calls it.
    Optimizers are compared on it only if it has a `best` end. `is_loss` marks a positive score whose noise
    grows with its size, and `percent` a fraction that people read in percent. `meaning` explains it.
    """

    name: str
    column: str
    title: str
    best: Literal["min", "max"] | None
    word: str = ""
    is_loss: bool = False
    percent: bool = False
    meaning: str = ""

    @property
    def sign(self) -> int:
        """The factor that makes lower better."""
        return -1 if self.best == "max" else 1


@dataclass(frozen=True)
class Outcome:
    """The end of one run. A diverged run has neither scores nor histograms.

    `scores` has the task's metrics on the held-out examples. `mean_loss` is the mean over the last ceil(E/10)
    epochs, `min_loss` the lowest of all epochs, and the others are those of the last epoch.

    `example_losses` counts the final model's losses on up to 10,000 training examples in `LOSS_BINS`,
    under their `true` labels and under labels `noised` with the run's P.

    `gradients` counts the batches' gradient evaluations, `steps` the updates, and `seconds` is the run's
    share of its pack's training time. Runs of ledger format 1 have none of the three.
    """

    status: Literal["finished", "diverged"]
    curves: Curves
    scores: dict[str, float] = field(default_factory=dict)
    example_losses: dict[str, list[int]] = field(default_factory=dict)
    gradients: int | None = None
    steps: int | None = None
    seconds: float | None = field(default=None, compare=False)
