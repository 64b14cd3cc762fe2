"""Every setting, declared once. Parsing, keys, packs and columns follow from these tables.

Nothing here imports torch, so a study can be checked and planned without it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Precision = Literal["float32", "bfloat16"]
Value = float | int | str | bool

STEPS = "$steps"
"""As the value of an optimizer's keyword, the number of steps that the run takes."""

FOR_RULE = "rule."
"""Before a name, marks a keyword of the user's optimizer that is called like one of the study's settings."""


@dataclass(frozen=True, kw_only=True)
class _Setting:
    """The runs of a pack may differ in a setting of `scope` run, and agree in one of scope pack.

    A setting is `optional` if it stays out of a run's key while it has its default, as every new one must.
    It does nothing while the setting `idle_without` is 0, and makes sense only for `tasks`, if any are named.
    """

    scope: Literal["run", "pack"] = "run"
    optional: bool = False
    idle_without: str = ""
    tasks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Number(_Setting):
    """A numeric setting. It lies in `low <= value < high`, unless the two flags move the ends."""

    default: float | None
    low: float = 0.0
    high: float = math.inf
    excludes_low: bool = False
    includes_high: bool = False
    integer: bool = False


@dataclass(frozen=True)
class Word(_Setting):
    """A setting that takes one of a few names or, with `or_function`, a reference to a user's function."""

    default: str
    choices: tuple[str, ...]
    or_function: bool = False


@dataclass(frozen=True)
class Flag(_Setting):
    """A setting that is true or false."""

    default: bool


Setting = Number | Word | Flag

_LABELLED = ("classification", "next-token")

SETTINGS: Mapping[str, Setting] = {
    "lr": Number(None, excludes_low=True),
    "noise": Number(0.0, high=1.0, includes_high=True, tasks=_LABELLED),
    "trim": Number(0.0, high=1.0),
    "trim_schedule": Word("linear", ("linear", "constant"), idle_without="trim"),
    "lr_schedule": Word("constant", ("sigmoid", "constant", "cosine", "linear", "wsd", "step"), True),
    "weight_decay": Number(0.0),
    "decay_on": Word("all", ("all", "matrices"), optional=True, idle_without="weight_decay"),
    "warmup": Number(0.0, high=1.0, optional=True),
    "clip": Number(0.0, optional=True),
    "ema": Number(0.0, high=1.0, optional=True),
    "batch_size": Number(128, low=1, integer=True, optional=True, scope="pack"),
    "trim_side": Word("both", ("both", "high", "low"), optional=True, idle_without="trim"),
    "label_smoothing": Number(0.0, high=1.0, optional=True, tasks=_LABELLED),
    "mixup": Number(0.0, optional=True, scope="pack", tasks=("classification", "regression")),
    "augment": Word("none", ("none", "crop", "flip", "crop-flip"), True, optional=True, scope="pack"),
    "loss": Word("task", ("task",), True, optional=True, scope="pack"),
}
"""The settings that combine with every rule."""

COMMON = {name: setting for name, setting in SETTINGS.items() if not setting.optional}
"""Those that every trial lists."""


@dataclass(frozen=True)
class RuleInfo:
    """An update rule's own `options`, and the `defaults` that it has for settings of every rule.

    The default of `lr` is where a search for the rate starts.
    """

    defaults: Mapping[str, Value]
    options: Mapping[str, Setting] = field(default_factory=dict)


_EPS = Number(1e-8, excludes_low=True)
_MOMENTUM = Number(0.9, high=1.0)
_ADAM = {"beta1": Number(0.9, high=1.0), "beta2": Number(0.999, high=1.0), "eps": _EPS}
INNER_STEPS = Number(5, low=1, integer=True, scope="pack")

RULES: Mapping[str, RuleInfo] = {
    "sgd": RuleInfo(
        {"lr": 0.03, "lr_schedule": "sigmoid"},
        {"momentum": _MOMENTUM, "nesterov": Flag(False, optional=True, idle_without="momentum")},
    ),
    "rmsprop": RuleInfo({"lr": 1e-3}, {"alpha": Number(0.95, high=1.0), "eps": _EPS}),
    "adam": RuleInfo({"lr": 1e-3}, _ADAM),
    "entropy-sgd": RuleInfo(
        {"lr": 0.1, "lr_schedule": "sigmoid"},
        {
            "inner_steps": INNER_STEPS,
            "inner_lr": Number(0.1, excludes_low=True),
            "momentum": _MOMENTUM,
            "thermal_noise": Number(1e-4),
        },
    ),
    "acc-sgd": RuleInfo(
        {"lr": 0.01, "lr_schedule": "sigmoid"},
        {
            "kappa": Number(1000.0, low=1.0),
            "xi": Number(10.0, excludes_low=True),
            "c": Number(0.7, high=1.0, excludes_low=True, includes_high=True),
        },
    ),
    "adamw": RuleInfo({"lr": 1e-3, "weight_decay": 0.01}, _ADAM),
    "muon": RuleInfo({"lr": 1e-3, "weight_decay": 0.1}, {"momentum": Number(0.95, high=1.0)}),
}

USERS_RULE = RuleInfo({"lr": 1e-3})
"""What is known of a user's optimizer before it is imported."""


def _size(default: int, most: int) -> Number:
    return Number(default, low=1, high=most, includes_high=True, integer=True, optional=True, scope="pack")


MODELS: Mapping[str, Mapping[str, Setting]] = {
    "nn2": {"width": _size(256, 16_384)},
    "nn3": {"width": _size(256, 16_384)},
    "lenet": {},
    "resnet": {"width": _size(16, 512), "depth": _size(1, 100)},
    "transformer": {"width": _size(64, 4096), "depth": _size(2, 100), "heads": _size(4, 128)},
}
"""The built-in models, with their constructors' arguments."""

PAPER_MODELS = ("nn2", "nn3", "lenet")
