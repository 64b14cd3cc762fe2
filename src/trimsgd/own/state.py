"""What a user's module or optimizer remembers, for checkpoints."""

import io
from typing import Any

import numpy as np
import torch
from torch import nn

Owner = nn.Module | torch.optim.Optimizer


def dump(owners: list[Owner]) -> np.ndarray:
    """Each one's `state_dict`, and the numbers and tensors that it keeps in plain attributes, as bytes."""
    content = [(owner.state_dict(), [_attributes(part) for part in _parts(owner)]) for owner in owners]
    torch.save(content, file := io.BytesIO())
    return np.frombuffer(file.getvalue(), np.uint8)


def restore(owners: list[Owner], dumped: np.ndarray, device: torch.device) -> None:
    """Put back what `dump` took. Only tensors and plain values are read, never code."""
    content = torch.load(io.BytesIO(dumped.tobytes()), map_location=device, weights_only=True)
    for owner, (state, attributes) in zip(owners, content, strict=True):
        owner.load_state_dict(state)
        for part, values in zip(_parts(owner), attributes, strict=True):
            vars(part).update(values)


def _parts(owner: Owner) -> list[Any]:
    return list(owner.modules()) if isinstance(owner, nn.Module) else [owner]


def _attributes(part: Any) -> dict[str, Any]:
    return {
        name: value for name, value in vars(part).items() if type(value) in (bool, int, float, torch.Tensor)
    }
