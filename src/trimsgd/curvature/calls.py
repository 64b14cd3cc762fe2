"""Plain stand-ins for `torch.func`'s transforms, for where those are slower or do not apply."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.func import vmap


def over_rows(function: Callable[..., Tensor], width: int, *tensors: Tensor) -> Tensor:
    """`function` of each row of the tensors: `width` rows at once, or in a loop if that is 1."""
    if width == 1:
        return torch.stack([function(*rows) for rows in zip(*tensors, strict=True)])
    return vmap(function, chunk_size=width)(*tensors)


def gradient_of(function: Callable[..., Tensor], theta: Tensor, *others: Tensor) -> Tensor:
    """Like `torch.func.grad`, but for one call it is faster and allows any operation."""
    with torch.enable_grad():
        theta = theta.detach().requires_grad_()
        return torch.autograd.grad(function(theta, *others), theta)[0]
