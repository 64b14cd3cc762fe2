"""Undoing what a user's file has done to torch itself, so that it reaches no run of anyone else's code."""

import inspect
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module

from trimsgd.plugins.references import is_users

_SWITCHES: tuple[tuple[Any, Any], ...] = (
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
)
_MODULES = (torch, nn, nn.functional, nn.init, nn.utils, torch.optim)


class TorchState:
    """Its global switches and hooks, and the functions and classes that people patch, as they are now."""

    def __init__(self) -> None:
        classes = [
            value for each in (nn, torch.optim) for value in vars(each).values() if inspect.isclass(value)
        ]
        self._definitions = [(owner, dict(vars(owner))) for owner in (*_MODULES, *classes, torch.Tensor)]
        self._switches = [(set_to, read, read()) for read, set_to in _SWITCHES]
        hooks = (value for name, value in vars(module).items() if name.startswith("_global_"))
        self._hooks = [(each, dict(each)) for each in hooks if isinstance(each, dict)]

    def restore(self) -> None:
        """Put it back. Definitions that torch has changed itself, as it does on first use, stay."""
        for set_to, read, value in self._switches:
            if read() != value:
                set_to(value)
        for hooks, before in self._hooks:
            hooks.clear()
            hooks.update(before)
        for owner, before in self._definitions:
            for name, value in list(vars(owner).items()):
                if value is before.get(name) or _is_torchs_own(value):
                    continue
                if name in before:
                    setattr(owner, name, before[name])
                elif inspect.isfunction(value):
                    delattr(owner, name)


def _is_torchs_own(value: Any) -> bool:
    """Whether torch may have put it there: a wrapper of its own, or a value that is no definition."""
    if inspect.isfunction(value):
        is_wrapper = hasattr(value, "__wrapped__") or value.__code__.co_freevars
        return bool(is_wrapper) and not is_users(value.__code__.co_filename)
    return not callable(value)
