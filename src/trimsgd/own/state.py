"""What a user's module or optimizer remembers, for checkpoints."""

import inspect
import io
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Owner = nn.Module | torch.optim.Optimizer


def dump(owners: list[Owner]) -> np.ndarray | None:
    """Each one's `state_dict` and attributes, as bytes. None if an attribute could not be put back."""
    attributes = [[_attributes(part) for part in _parts(owner)] for owner in owners]
    values = (value for parts in attributes for part in parts for value in part.values())
    if not all(type(value) is Tensor or _plain(value) for value in values):
        return None
    torch.save(([owner.state_dict() for owner in owners], attributes), file := io.BytesIO())
    return np.frombuffer(file.getvalue(), np.uint8)


def restore(owners: list[Owner], dumped: np.ndarray, device: torch.device) -> None:
    """Put back what `dump` took. Only tensors and plain values are read, never code."""
    gpus = {f"cuda:{index}": str(device) for index in range(64)}  # what was on the CPU stays there
    states, attributes = torch.load(io.BytesIO(dumped.tobytes()), map_location=gpus, weights_only=True)
    for owner, state, parts in zip(owners, states, attributes, strict=True):
        owner.load_state_dict(state)
        for part, values in zip(_parts(owner), parts, strict=True):
            vars(part).update(values)


def _parts(owner: Owner) -> list[Any]:
    """PyTorch's own classes keep all that changes in their `state_dict`."""
    parts: list[Any] = list(owner.modules()) if isinstance(owner, nn.Module) else [owner]
    return [part for part in parts if not type(part).__module__.startswith("torch.")]


def _attributes(part: Owner) -> dict[str, Any]:
    inherited = (
        vars(nn.Module()).keys() if isinstance(part, nn.Module) else ("defaults", "state", "param_groups")
    )
    return {
        name: value
        for name, value in vars(part).items()
        if name not in inherited and not name.startswith("_optimizer_") and not inspect.isroutine(value)
    }


def _plain(value: object) -> bool:
    """Tensors in a container may be views of the weights, and a copy would cut that tie."""
    if type(value) is dict:
        return _plain(list(value.items()))
    if type(value) in (list, tuple):
        return all(map(_plain, value))  # type: ignore[call-overload]
    return type(value) in (bool, int, float, str, type(None), torch.dtype, torch.Size)
