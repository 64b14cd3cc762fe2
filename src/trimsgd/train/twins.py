"""PyTorch's optimizers that compute what a built-in `Rule` does, and so can step a whole pack at once."""

from dataclasses import replace
from typing import Any

import torch

from trimsgd.rules.construction import keywords_of
from trimsgd.settings import SETTINGS
from trimsgd.spec import Run
from trimsgd.train.pieces import literal

_TWINS: dict[type, tuple[str, tuple[str, ...]]] = {
    torch.optim.SGD: ("sgd", ("momentum", "nesterov")),
    torch.optim.RMSprop: ("rmsprop", ("alpha", "eps")),
    torch.optim.Adam: ("adam", ("betas", "eps")),
    torch.optim.AdamW: ("adamw", ("betas", "eps")),
}
"""For each class, the rule and the keywords that it has too."""

_ROUNDING_ONLY = ("foreach", "fused")


def has_twin(run: Run, kind: type) -> bool:
    """Whether a rule covers the class with all of the run's keywords."""
    return kind in _TWINS and run.options.keys() <= {*_TWINS[kind][1], *_ROUNDING_ONLY}


def as_rule(run: Run, kind: type) -> Run:
    """The run with that rule in place of its optimizer, if there is one."""
    if not has_twin(run, kind):
        return run
    rule, names = _TWINS[kind]
    options: dict[str, Any] = {
        name: literal(run.options.get(name, keywords_of(kind)[name])) for name in names
    }
    if "betas" in options:
        options["beta1"], options["beta2"] = options.pop("betas")
    of_study = {name: value for name, value in run.settings.items() if name in SETTINGS}
    return replace(run, rule=rule, settings=of_study | options)
