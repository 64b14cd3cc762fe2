"""Faster ways to run a trace's convolutions and pooling."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from trimsgd.train.fused.layers import max_pool
from trimsgd.train.fused.operators import opaque

aten = torch.ops.aten


def channels_last(pictures: Tensor) -> Tensor:
    """With their channels side by side in memory. Unlike `memory_format`, this works under `vmap`."""
    return pictures.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2) if pictures.ndim == 4 else pictures


def convolution(x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    """`aten.convolution`, with channels last."""
    if _is_grey_on_cpu(x, rest[4]):
        return _grey_convolution(x, weight, *rest[:4]).permute(0, 3, 1, 2)
    return aten.convolution.default(channels_last(x), channels_last(weight), *rest)


def convolution_backward(dy: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> Any:
    """`aten.convolution_backward`, with channels last."""
    if not _is_grey_on_cpu(x, rest[4]):
        return aten.convolution_backward.default(*map(channels_last, (dy, x, weight)), *rest)
    x, weight = x.expand(-1, 2, -1, -1), weight.expand(-1, 2, -1, -1)  # each channel gets the same gradients
    *of_inputs, d_bias = convolution_backward(dy, x, weight, *rest)
    return *(None if each is None else each[:, :1] for each in of_inputs), d_bias


def _is_grey_on_cpu(x: Tensor, transposed: bool) -> bool:
    """With one channel, the compiler drops the strides by which PyTorch knows to put the outputs' last."""
    return x.device.type == "cpu" and x.ndim == 4 and x.shape[1] == 1 and not transposed


@opaque(torch.Tag.needs_contiguous_strides)
def _grey_convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: list[int], padding: list[int], dilation: list[int]
) -> Tensor:
    """[B, rows, columns, outputs]"""
    y = conv2d(x, weight.clone(memory_format=torch.channels_last), bias, stride, padding, dilation)
    return y.permute(0, 2, 3, 1).contiguous()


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
        dx = (
            input_gradient(dy, weight, [*padded.shape])
            .narrow(1, above, x.shape[1])
            .narrow(2, beside, x.shape[2])
        )
        dx = dx.permute(0, 3, 1, 2).to(precision)
    outputs, rows, columns, channels = weight.shape
    spare = -columns % 4 if channels == 1 else 0  # a kernel's row then fills a whole vector
    wider = pad(padded, (0, 0, 0, spare)) if spare else padded
    d_weight = weight_gradient(dy, wider, [outputs, rows, columns + spare, channels])[:, :, :columns]
    d_weight = d_weight.permute(0, 3, 1, 2).to(precision)
    return dx, d_weight, dy.sum((0, 1, 2)).to(precision) if wanted[2] else None


def halves(
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> bool:
    """Whether these arguments of a max-pooling take 2×2 squares that cover the picture exactly."""
    is_even = x.ndim == 4 and x.shape[2] % 2 == x.shape[3] % 2 == 0
    return is_even and {*kernel, *stride} == {2} and {*padding} == {0} and {*dilation} == {1}


def pool(x: Tensor) -> Tensor:
    """2×2 max-pooling, in operations that the compiler fuses with their neighbours."""
    return max_pool(_squares(x))[0].squeeze(2).permute(0, 3, 1, 2)


def pool_backward(dy: Tensor, x: Tensor) -> Tensor:
    """Its gradient."""
    unpool = max_pool(_squares(x))[1]
    return unpool(dy.permute(0, 2, 3, 1)[:, :, None]).flatten(3, 5).flatten(1, 2).permute(0, 3, 1, 2)


def _squares(x: Tensor) -> Tensor:
    """[B, rows, 2, 1, columns, 2, channels]"""
    return x.permute(0, 2, 3, 1).unflatten(2, (1, -1, 2)).unflatten(1, (-1, 2))
