"""What a run is made of. Nothing here imports torch, so a study can be checked and planned without it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

TRAINING_VERSION = 1
"""Part of every run's key. Raise it when equal settings would give another result, rounding aside."""

Precision = Literal["float32", "bfloat16"]
Value = float | int | str | bool


@dataclass(frozen=True)
class Number:
    """A numeric setting. It lies in `low <= value < high`, unless the two flags move the ends."""

    default: float | None
    low: float = 0.0
    high: float = math.inf
    excludes_low: bool = False
    includes_high: bool = False
    integer: bool = False


@dataclass(frozen=True)
class Word:
    """A setting that takes one of a few names."""

    default: str
    choices: tuple[str, ...]


@dataclass(frozen=True)
class RuleInfo:
    """An update rule's default schedule, the rate at which a search for one starts, and its own settings."""

    lr_schedule: str
    lr: float
    options: Mapping[str, Number]


MODELS = ("nn2", "nn3", "lenet")

COMMON: Mapping[str, Number | Word] = {
    "lr": Number(None, excludes_low=True),
    "noise": Number(0.0, high=1.0, includes_high=True),
    "trim": Number(0.0, high=1.0),
    "trim_schedule": Word("linear", ("linear", "constant")),
    "lr_schedule": Word("constant", ("sigmoid", "constant")),
    "weight_decay": Number(0.0),
}
"""The settings of every rule. `RuleInfo.lr_schedule` replaces the default of `lr_schedule`."""

_EPS = Number(1e-8, excludes_low=True)

RULES: Mapping[str, RuleInfo] = {
    "sgd": RuleInfo("sigmoid", 0.03, {"momentum": Number(0.9, high=1.0)}),
    "rmsprop": RuleInfo("constant", 1e-3, {"alpha": Number(0.95, high=1.0), "eps": _EPS}),
    "adam": RuleInfo(
        "constant", 1e-3, {"beta1": Number(0.9, high=1.0), "beta2": Number(0.999, high=1.0), "eps": _EPS}
    ),
    "entropy-sgd": RuleInfo(
        "sigmoid",
        0.1,
        {
            "inner_steps": Number(5, low=1, integer=True),
            "inner_lr": Number(0.1, excludes_low=True),
            "momentum": Number(0.9, high=1.0),
            "thermal_noise": Number(1e-4),
        },
    ),
    "acc-sgd": RuleInfo(
        "sigmoid",
        0.01,
        {
            "kappa": Number(1000.0, low=1.0),
            "xi": Number(10.0, excludes_low=True),
            "c": Number(0.7, high=1.0, excludes_low=True, includes_high=True),
        },
    ),
}


@dataclass(frozen=True)
class Recipe:
    """What all the runs of a pack have in common.

    `model` and `rule` are built-in names, or references to classes. The two sources are the hashes that such
    a class's code must have.
    """

    model: str
    rule: str
    epochs: int = 100
    batch_size: int = 128
    precision: Precision = "float32"
    model_source: str | None = None
    rule_source: str | None = None


@dataclass(frozen=True)
class Traits:
    """Whether a model and a rule can train in packs of many, and go on from a checkpoint."""

    packable: bool = True
    resumable: bool = True


@dataclass(frozen=True)
class Run:
    """What each run of a pack chooses for itself. `options` are the rule's own settings."""

    seed: int
    lr: float
    noise: float = 0.0
    trim: float = 0.0
    trim_schedule: str = "linear"
    lr_schedule: str = "constant"
    weight_decay: float = 0.0
    options: Mapping[str, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class Pack:
    """Runs that train together. Those that stand side by side and have one seed share their batches.

    `compile` spends some seconds on `torch.compile`'s backend for a faster step. `diagnose` adds the
    curvature measures to each run's scores.
    """

    recipe: Recipe
    runs: tuple[Run, ...]
    compile: bool = False
    diagnose: bool = False


SETTINGS = COMMON
"""Every setting that is not a rule's or a model's own."""
