"""What a user's module and optimizer remember between epochs, and whether a checkpoint can hold all of it."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trimsgd.plugins.digest import Walk, digest
from trimsgd.plugins.loading import LOADER

_PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.Size)
_KEPT_APART = {"_parameters", "_buffers", "_modules", "training", "state", "param_groups"}


class PythonState:
    """A checkpoint holds the parameters, buffers, optimizer's state and `memory`, and any attribute that is a
    tensor or a plain value. All else, such as hooks, closures and globals, must still be as it was built."""

    def __init__(self, module: nn.Module, stepper: object, memory: dict[str, Any]) -> None:
        self._module, self._memory = module, memory
        self._optimizers = list(_with_inner(stepper)) if isinstance(stepper, Optimizer) else []
        self._of_module: list[Any] = [*module.modules(), *module.parameters()]
        self._owners = self._of_module + (self._optimizers if self._optimizers else [stepper])
        held = (p for each in self._optimizers for group in each.param_groups for p in group["params"])
        self._parameters = list(dict.fromkeys([*module.parameters(), *held]))
        self._as_built = self._digests()
        self._rest_as_built = self._rest()

    def save(self) -> dict[str, Any] | None:
        """Tensors and plain values alone; None if the code holds more than that."""
        places = {id(p): place for place, p in enumerate(self._parameters)}
        optimizers = [
            {
                "state": {places.get(id(key), (key,)): entry for key, entry in optimizer.state.items()},
                "groups": [
                    {k: v for k, v in group.items() if k != "params"} for group in optimizer.param_groups
                ],
            }
            for optimizer in self._optimizers
        ]
        saved = {"optimizers": optimizers, "memory": self._memory, "attributes": self._storable_changes()}
        if self._rest() != self._rest_as_built or not _storable(saved, self._weights_memory()):
            return None
        return saved | {"tensors": {name: tensor.detach() for name, tensor in named_tensors(self._module)}}

    def restore(self, saved: dict[str, Any]) -> None:
        """Put back what `save` took. Containers stay the objects that they are, as others may hold them."""
        load_tensors(self._module, saved["tensors"])
        for optimizer, its in zip(self._optimizers, saved["optimizers"], strict=True):
            for key, entry in its["state"].items():
                optimizer.state[self._parameters[key] if isinstance(key, int) else key[0]] = entry
            for group, values in zip(optimizer.param_groups, its["groups"], strict=True):
                group.update(values)
        for (place, name), value in saved["attributes"].items():
            vars(self._owners[place])[name] = value
        for name, kept in self._memory.items():
            if isinstance(kept, dict):
                kept.update(saved["memory"][name])
            else:
                kept[:] = saved["memory"][name]

    def changed_in_module(self) -> dict[tuple[int, str], Any]:
        """The module's attributes that differ from how they were built, by their owner's place and name."""
        return {key: value for key, value in self._changes().items() if key[0] < len(self._of_module)}

    def _changes(self) -> dict[tuple[int, str], Any]:
        changed = (key for key, now in self._digests().items() if now != self._as_built.get(key))
        return {(place, name): vars(self._owners[place])[name] for place, name in changed}

    def _storable_changes(self) -> dict[tuple[int, str], Any]:
        weights = self._weights_memory()
        return {key: value for key, value in self._changes().items() if _storable(value, weights)}

    def _opaque(self) -> list[object]:
        stores = (
            store
            for each in self._optimizers
            for store in (each.state, each.param_groups, *each.param_groups)
        )
        return [*self._owners, *self._parameters, *self._module.buffers(), *stores]

    def _digests(self) -> dict[tuple[int, str], str]:
        walk = Walk(self._opaque())
        return {
            (place, name): walk.digest(value)
            for place, owner in enumerate(self._owners)
            for name, value in vars(owner).items()
            if name not in _KEPT_APART
        }

    def _rest(self) -> object:
        """All that `save` leaves out, with the attributes that it does hold taken as they were built."""
        saved = self._storable_changes()
        attributes = {
            key: self._as_built.get(key) if key in saved else now for key, now in self._digests().items()
        }
        hooks = [
            (p.requires_grad, p._backward_hooks, p._post_accumulate_grad_hooks) for p in self._parameters
        ]
        return (
            {key: value for key, value in attributes.items() if value is not None},
            [id(part) for part in (*self._module.modules(), *self._module.parameters())],
            [name for name, _ in self._module.named_buffers()],
            [[list(map(id, group["params"])) for group in each.param_groups] for each in self._optimizers],
            digest(hooks, self._opaque()),
            LOADER.state(self._opaque()),
        )

    def _weights_memory(self) -> set[int]:
        tensors = (*self._parameters, *self._module.buffers())
        return {tensor.untyped_storage().data_ptr() for tensor in tensors if not tensor.is_sparse}


def named_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Every parameter and buffer, under each of its names."""
    yield from module.named_parameters(remove_duplicate=False)
    yield from module.named_buffers(remove_duplicate=False)


@torch.no_grad()
def load_tensors(module: nn.Module, values: dict[str, Tensor]) -> None:
    """Give each of `named_tensors` its value."""
    for name, tensor in named_tensors(module):
        value = values[name]
        if nn.parameter.is_lazy(tensor):
            tensor.materialize(value.shape)
        if (tensor.shape, tensor.dtype) == (value.shape, value.dtype):
            tensor.data.copy_(value)
        else:
            tensor.data = value.to(tensor.device)


def _with_inner(optimizer: Optimizer) -> Iterable[Optimizer]:
    found = [optimizer]
    for each in found:
        found += [
            value for value in vars(each).values() if isinstance(value, Optimizer) and value not in found
        ]
    return found


def _storable(value: Any, weights_memory: set[int]) -> bool:
    """A tensor that shares memory with a weight is not, as a copy would cut that tie."""
    if type(value) in (dict, OrderedDict):
        return all(_storable(part, weights_memory) for item in value.items() for part in item)
    if type(value) in (list, tuple):
        return all(_storable(part, weights_memory) for part in value)
    if type(value) is Tensor:
        return not value.is_sparse and value.untyped_storage().data_ptr() not in weights_memory
    return type(value) in _PLAIN
