"""Layers for packs, each with its backward pass.

Activations are [runs, features..., batch]. With the batch innermost, a convolution's patches are long
contiguous rows, and every layer is a matrix product. The input may have fewer rows than there are runs:
neighbouring runs then share a batch, and their weights form one tall matrix.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from trimsgd.train.fused.operators import stored
from trimsgd.train.fused.products import product

KERNEL = 5


class Pullback(NamedTuple):
    """From the gradient at a layer's output: those of its weight and bias, and on request of its input."""

    weight: Tensor
    bias: Tensor
    input: Callable[[], Tensor]


Backward = Callable[[Tensor], Pullback]


def dense(weight: Tensor, bias: Tensor, x: Tensor) -> tuple[Tensor, Backward]:
    """weight [R, out, in], bias [R, out, 1]. The output is as precise as the bias."""
    flat = x.flatten(1, -2)
    groups, features, batch = flat.shape
    y = product(weight.reshape(groups, -1, features), flat).view(len(weight), -1, batch)

    def pull(dy: Tensor) -> Pullback:
        return Pullback(
            product(dy.reshape(groups, -1, batch), flat.mT).view(weight.shape),
            dy.sum(-1, keepdim=True, dtype=bias.dtype),
            lambda: product(weight.mT, dy).view(x.shape),
        )

    return y + bias, pull


def conv_pool(weight: Tensor, bias: Tensor, x: Tensor) -> tuple[Tensor, Backward]:
    """A 5×5 convolution of x [G, channels, height, width, B], then 2×2 max-pooling.

    weight is [R, out, channels·25] and bias [R, out, 1]. Pooling commutes with adding the bias, which
    therefore comes last.
    """
    # In float32 there are no tensor cores to make up for the kernels' padded products.
    if x.is_cuda and x.dtype == torch.bfloat16 and _is_being_compiled():
        return conv_pool_by_kernels(weight, bias, x)
    return conv_pool_by_products(weight, bias, x)


def _is_being_compiled() -> bool:
    """Uncompiled code does without Triton: compiled code is checked against it, and falls back on it."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return get_proxy_mode() is not None


def conv_pool_by_kernels(weight: Tensor, bias: Tensor, x: Tensor) -> tuple[Tensor, Backward]:
    """For a GPU, where writing the patches out would take longer than multiplying them."""
    from trimsgd.train.fused import gpu_convolution  # needs Triton

    pooled, winners = gpu_convolution.convolve_and_pool(weight, x, KERNEL)
    height, width = x.shape[2:4]

    def pull(dy: Tensor) -> Pullback:
        return Pullback(
            gpu_convolution.weight_gradient(dy, winners, x, KERNEL),
            dy.flatten(2).sum(-1, keepdim=True, dtype=bias.dtype),
            lambda: gpu_convolution.input_gradient(dy, winners, weight, KERNEL, height, width),
        )

    return pooled + bias[..., None, None], pull


def conv_pool_by_products(weight: Tensor, bias: Tensor, x: Tensor) -> tuple[Tensor, Backward]:
    """Each row of the output is one product, small enough for a core's cache."""
    groups, channels, _, width, batch = x.shape
    rows, columns = ((size - KERNEL + 1) // 2 * 2 for size in x.shape[2:4])
    kernels = weight.view(groups, -1, channels, KERNEL, KERNEL)
    shifted = x.unfold(3, columns, 1)[:, :, :, :KERNEL].permute(0, 2, 1, 3, 5, 4)
    patches = _bands(shifted.flatten(4).flatten(2, 3), rows)
    y = product(_for_each(kernels.transpose(2, 3).flatten(2), rows), patches)
    pooled, unpool = max_pool(y.view(groups, rows // 2, 2, -1, columns // 2, 2, batch))

    def pull(dy: Tensor) -> Pullback:
        dy = stored(dy)
        by_row = unpool(dy.view(groups, -1, *dy.shape[2:]).transpose(1, 2)).reshape(y.shape)

        def d_input() -> Tensor:
            """Each input row meets up to five output rows, each through another row of the kernels."""
            flipped = kernels.flip(3).permute(0, 2, 4, 3, 1).flatten(1, 2)
            stacked, lines = by_row.unflatten(0, (groups, rows)), []
            for line in range(rows + KERNEL - 1):
                top = line - KERNEL + 1
                start, stop = max(top, 0), min(line + 1, rows)
                matrix = flipped[:, :, start - top : stop - top].flatten(2).contiguous()
                lines.append(product(matrix, stacked[:, start:stop].flatten(1, 2)))
            parts = torch.stack([line.view(groups, channels, KERNEL, columns, batch) for line in lines], 2)
            below, beside = x.shape[2] - len(lines), width - columns
            first, *others = (
                pad(part, (0, 0, at, beside - at, 0, below)) for at, part in enumerate(parts.unbind(3))
            )
            return sum(others, first)

        d_weight = product(by_row, patches.mT).view(groups, rows, -1, KERNEL, channels, KERNEL)
        return Pullback(
            d_weight.sum(1, dtype=bias.dtype).transpose(2, 3).reshape(weight.shape),
            dy.flatten(2).sum(-1, keepdim=True, dtype=bias.dtype),
            d_input,
        )

    pooled = pooled.transpose(1, 2).reshape(*weight.shape[:2], rows // 2, columns // 2, batch)
    return pooled + bias[..., None, None], pull


def _bands(strips: Tensor, count: int) -> Tensor:
    """[G, rows, K, N] as [G·count, 5·K, N]: each row with the next four. For G = 1 the bands share memory."""
    return strips.contiguous().unfold(1, KERNEL, 1)[:, :count].movedim(-1, 2).flatten(2, 3).flatten(0, 1)


def _for_each(matrices: Tensor, count: int) -> Tensor:
    return matrices[:, None].expand(-1, count, -1, -1).flatten(0, 1)


def where_positive(values: Tensor, gate: Tensor) -> Tensor:
    """`values` where `gate` is positive, else 0. Uncompiled, this is several times faster than `where`."""
    return torch.ops.aten.threshold_backward(values, gate, 0)


def max_pool(y: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Pool [G, rows, 2, channels, columns, 2, B]. As in PyTorch, the first maximum gets the gradient."""
    across = torch.maximum(*y.unbind(-2))
    pooled = torch.maximum(*across.unbind(-4))

    def pull(dy: Tensor) -> Tensor:
        return _route(_route(dy, across, -4), y, -2)

    return pooled, pull


def _route(dy: Tensor, pairs: Tensor, axis: int) -> Tensor:
    first, second = pairs.unbind(axis)
    to_second = where_positive(dy, second - first)
    return torch.stack([dy - to_second, to_second], axis)
