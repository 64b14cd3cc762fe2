"""Faster ways to run a trace's convolutions and pooling."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

aten = torch.ops.aten


def channels_last(tensor: Tensor) -> Tensor:
    """Pictures with their channels side by side in memory. Unlike `memory_format`, this works under `vmap`."""
    if tensor.ndim != 4:
        return tensor
    # With a single channel, only a new view gets the strides by which PyTorch tells the layout.
    pixels = tensor.permute(0, 2, 3, 1)
    return pixels.reshape(-1).contiguous().view(pixels.shape).permute(0, 3, 1, 2)


def convolution(x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    """`aten.convolution`, with channels last."""
    return channels_last(aten.convolution.default(channels_last(x), channels_last(weight), *rest))


def convolution_backward(dy: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> Any:
    """`aten.convolution_backward`, with channels last."""
    return aten.convolution_backward.default(channels_last(dy), channels_last(x), channels_last(weight), *rest)


def is_simple(dy: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> bool:
    """Whether these arguments of `convolution_backward` suit the sparse one."""
    _, stride, _, dilation, transposed, _, groups, _ = rest
    return x.ndim == 4 and {*stride, *dilation, groups} == {1} and not transposed


def sparse_convolution_backward(dy: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> Any:
    """The same without the zeros of `dy`."""
    from trimsgd.train.sparse.convolutions import input_gradient, weight_gradient  # brings in Numba

    precision, padding, wanted = dy.dtype, rest[2], rest[-1]
    above, beside = padding[0], padding[-1]
    dy, x, weight = (tensor.permute(0, 2, 3, 1).float() for tensor in (dy, x, weight))
    padded = pad(x, (0, 0, beside, beside, above, above)) if above or beside else x
    dx = None
    if wanted[0]:
        dx = input_gradient(dy, weight, [*padded.shape]).narrow(1, above, x.shape[1]).narrow(2, beside, x.shape[2])
        dx = dx.permute(0, 3, 1, 2).to(precision)
    d_weight = weight_gradient(dy, padded, [*weight.shape]).permute(0, 3, 1, 2).to(precision)
    return dx, d_weight, dy.sum((0, 1, 2)).to(precision) if wanted[2] else None


def halves(x: Tensor, kernel: Sequence[int], stride: Sequence[int] = (), *rest: Any) -> bool:
    """Whether these arguments of a max-pooling take 2×2 squares that cover the picture exactly."""
    padding, dilation = [*rest, None, None][0] or [0], [*rest, None, None][1] or [1]
    is_even = x.ndim == 4 and x.shape[2] % 2 == x.shape[3] % 2 == 0
    return is_even and {*kernel, *stride} == {2} and {*padding} == {0} and {*dilation} == {1}


def pool(x: Tensor) -> Tensor:
    """2×2 max-pooling, in operations that the compiler fuses with their neighbours."""
    return _pooled(_squares(x)).permute(0, 3, 1, 2)


def pool_backward(dy: Tensor, x: Tensor) -> Tensor:
    """As in PyTorch, the first maximum of a square gets its gradient."""
    squares = _squares(x)
    highest, dy = _pooled(squares), dy.permute(0, 2, 3, 1)
    corners = [squares[:, :, row, :, column] for row in (0, 1) for column in (0, 1)]
    first = torch.full_like(highest, 3)
    for place in (2, 1, 0):
        first = torch.where(corners[place] == highest, place, first)
    places = torch.arange(4, dtype=x.dtype, device=x.device).view(2, 1, 2, 1)
    routed = torch.where(first[:, :, None, :, None] == places, dy[:, :, None, :, None], 0)
    return routed.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


def _squares(x: Tensor) -> Tensor:
    """[B, rows, 2, columns, 2, channels]"""
    return x.permute(0, 2, 3, 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2))


def _pooled(squares: Tensor) -> Tensor:
    return torch.maximum(*torch.maximum(*squares.unbind(4)).unbind(2))
