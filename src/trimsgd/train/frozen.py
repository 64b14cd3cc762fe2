"""What rules out a route that no longer runs a module's Python code at each step."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.modules import module as torch_modules

from trimsgd import draws
from trimsgd.errors import Replan
from trimsgd.models.building import grey_as_colour
from trimsgd.plugins.digest import digest
from trimsgd.plugins.loading import LOADER

_HOOKS = [name for name in vars(nn.Module()) if name.endswith("hooks") and "state_dict" not in name]
_GLOBAL_HOOKS = [
    name for name in vars(torch_modules) if name.startswith("_global_") and name.endswith("hooks")
]


def obstacle(reason: str) -> Replan:
    """The error that sends a cell to a slower route."""
    return Replan({}, reason)


def check_parts(module: nn.Module) -> None:
    """Refuse hooks, and parameters that are not ordinary ones."""
    hooks = [hook for layer in module.modules() for name in _HOOKS for hook in vars(layer)[name].values()]
    hooks += [hook for name in _GLOBAL_HOOKS for hook in vars(torch_modules)[name].values()]
    if any(hook is not grey_as_colour for hook in hooks):
        raise obstacle("its model has hooks")
    for layer in module.modules():
        if (type(layer).train, type(layer).eval) != (nn.Module.train, nn.Module.eval):
            raise obstacle("its model has a `train` or `eval` of its own")
    for p in module.parameters():
        has_hooks = p._backward_hooks or p._post_accumulate_grad_hooks
        if type(p) is not nn.Parameter or has_hooks or not p.requires_grad or p.dtype != torch.float32:
            raise obstacle("a parameter is frozen or lazy, has a hook or is not in float32")


def structure(module: nn.Module) -> str:
    """A hash of all that the module holds, but for the values of parameters and buffers."""
    tensors = [*module.parameters(), *module.buffers()]
    hooks = [layer._forward_pre_hooks for layer in module.modules()]  # their keys count up in a process
    return digest([module, [(vars(each), tuple(each.shape)) for each in tensors]], [*tensors, *hooks])


def has_drawn_since(state: object) -> bool:
    """Whether a user's code may have drawn from a global generator. Without any, it was another thread,
    such as one of a Dask worker's."""
    return LOADER.has_code and draws.global_state() != state


@contextmanager
def stateless(module: nn.Module) -> Iterator[None]:
    """Refuse code that changes any Python state within the block, or draws random numbers."""
    before, random = (structure(module), LOADER.state()), draws.global_state()
    yield
    if (structure(module), LOADER.state()) != before:
        raise obstacle("its code keeps state in Python")
    check_parts(module)
    if has_drawn_since(random):
        raise obstacle("its code draws random numbers that we cannot draw ahead")
