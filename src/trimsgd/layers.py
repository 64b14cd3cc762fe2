"""Layers for packs, each with its backward pass.

Activations are [runs, features..., batch]. With the batch innermost, a convolution's patches are long
contiguous rows, and every layer is one matrix product. The input may have fewer rows than there are runs:
neighbouring runs then share a batch, and their weights form one tall matrix.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from trimsgd.opaque import opaque

Product = Callable[[Tensor, Tensor], Tensor]
KERNEL = 5


class Pullback(NamedTuple):
    """From the gradient at a layer's output: those of its weight and bias, and on request of its input."""

    weight: Tensor
    bias: Tensor
    input: Callable[[], Tensor]


Backward = Callable[[Tensor], Pullback]


def dense(weight: Tensor, bias: Tensor, x: Tensor, product: Product) -> tuple[Tensor, Backward]:
    """weight [R, out, in], bias [R, out, 1]. The output is as precise as the bias."""
    y, backward = _linear(weight, x.flatten(1, -2), product)

    def pull(dy: Tensor) -> Pullback:
        d_weight, d_input = backward(dy)
        return Pullback(d_weight, dy.sum(-1, keepdim=True, dtype=bias.dtype), lambda: d_input().view(x.shape))

    return y + bias, pull


def conv_pool(weight: Tensor, bias: Tensor, x: Tensor, product: Product) -> tuple[Tensor, Backward]:
    """A 5×5 convolution of x [G, channels, height, width, B], then 2×2 max-pooling.

    weight is [R, out, channels·25] and bias [R, out, 1]. Pooling commutes with adding the bias, which
    therefore comes last, on a quarter of the values.
    """
    groups, channels, height, width, batch = x.shape
    rows, columns = ((size - KERNEL + 1) // 2 * 2 for size in (height, width))
    windows = x.unfold(2, rows, 1).unfold(3, columns, 1)[:, :, :KERNEL, :KERNEL]
    patches = windows.permute(0, 1, 2, 3, 5, 6, 4).reshape(groups, channels * KERNEL**2, -1)
    y, backward = _linear(weight, patches, product)
    pooled, unpool = _max_pool(y.view(*y.shape[:2], rows // 2, 2, columns // 2, 2, batch))

    def pull(dy: Tensor) -> Pullback:
        d_weight, d_patches = backward(unpool(dy).flatten(2))

        def d_input() -> Tensor:
            parts = d_patches().view(-1, channels, KERNEL, KERNEL, rows, columns, batch)
            return _overlap(_overlap(parts, -3, height), -2, width)

        return Pullback(d_weight, dy.flatten(2).sum(-1, keepdim=True, dtype=bias.dtype), d_input)

    return pooled + bias[..., None, None], pull


def where_positive(values: Tensor, gate: Tensor) -> Tensor:
    """`values` where `gate` is positive, else 0. Uncompiled, this is several times faster than `where`."""
    return torch.ops.aten.threshold_backward(values, gate, 0)


def _linear(
    weight: Tensor, x: Tensor, product: Product
) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, Callable[[], Tensor]]]]:
    groups, features, columns = x.shape

    def pull(dy: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
        d_weight = product(dy.reshape(groups, -1, columns), x.mT).view(weight.shape)
        return d_weight, lambda: product(weight.mT, dy)

    return product(weight.reshape(groups, -1, features), x).view(len(weight), -1, columns), pull


def _max_pool(y: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Pool [..., rows, 2, columns, 2, B]. As in PyTorch, the first of equal maxima gets the gradient."""
    across = torch.maximum(*y.unbind(-2))
    pooled = torch.maximum(*across.unbind(-3))

    def pull(dy: Tensor) -> Tensor:
        return _route(_route(dy, across, -3), y, -2)

    return pooled, pull


def _route(dy: Tensor, pairs: Tensor, axis: int) -> Tensor:
    first, second = pairs.unbind(axis)
    to_second = where_positive(dy, second - first)
    return torch.stack([dy - to_second, to_second], axis)


@opaque(torch.Tag.needs_contiguous_strides)
def _overlap(parts: Tensor, axis: int, size: int) -> Tensor:
    """Add up the shifted copies on the third axis of `parts`, into `size` places along `axis`."""
    shape = list(parts[:, :, 0].shape)
    length, shape[axis] = shape[axis], size
    total = parts.new_zeros(shape)
    for shift, part in enumerate(parts.unbind(2)):
        total.narrow(axis, shift, length).add_(part)
    return total
