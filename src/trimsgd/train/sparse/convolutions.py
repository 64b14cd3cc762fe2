"""The backward pass of a convolution whose output's gradient is mostly zeros, as it is under max-pooling.

Everything is in float32 and has its channels last: the gradient `dy` is [B, rows, columns, outputs], the
padded input [B, height, width, channels], and the weight [outputs, kernel rows, kernel columns, channels].
One row of the kernel therefore meets one unbroken stretch of the input.
"""

import functools

import torch
from torch import Tensor

from trimsgd.train.fused.operators import opaque
from trimsgd.train.sparse.axes import Sweep, axis, nested, pieces, tiles
from trimsgd.train.sparse.vectors import LANES, Stretch

_POSITIONS = 256  # of the output, in one block of examples
_REGISTERS = 12


def _new(dy: Tensor, other: Tensor, shape: list[int]) -> Tensor:
    return dy.new_empty(shape)


@opaque(torch.Tag.needs_contiguous_strides, shape_of=_new)
def weight_gradient(dy: Tensor, x: Tensor, shape: list[int]) -> Tensor:
    """That of the weight, which has this `shape`."""
    dy, x, out = dy.contiguous(), x.contiguous(), dy.new_zeros(shape)
    for sweep in _weight_sweeps(dy.shape, x.shape, out.shape):
        sweep.add(dy, x, out)
    return out


@opaque(torch.Tag.needs_contiguous_strides, shape_of=_new)
def input_gradient(dy: Tensor, weight: Tensor, shape: list[int]) -> Tensor:
    """That of the padded input, which has this `shape`."""
    dy, weight, out = dy.contiguous(), weight.contiguous(), dy.new_zeros(shape)
    for sweep in _input_sweeps(dy.shape, out.shape, weight.shape):
        sweep.add(dy, weight, out)
    return out


@functools.cache
def _weight_sweeps(dy: torch.Size, x: torch.Size, weight: torch.Size) -> list[Sweep]:
    (batch, rows, columns, outputs), (_, height, width, channels) = dy, x
    line, strips, strip = width * channels, weight[1], weight[2] * channels
    if strips * -(-strip // LANES) <= _REGISTERS:
        stretches = [(Stretch(strip, strips, line), axis(1))]
    else:
        by_strip = axis(strips, dense=line, out=strip)
        stretches = [(stretch, nested(by_strip, places)) for stretch, places in tiles(strip)]
    of_dy, of_x = rows * columns * outputs, height * line
    positions = nested(axis(rows, columns * outputs, line), axis(columns, outputs, channels))
    return [
        Sweep(
            stretch,
            blocks=axis(count, size * of_dy, size * of_x),
            tiles=places,
            rows=axis(outputs, sparse=1, out=strips * strip),
            columns=nested(axis(size, of_dy, of_x, first=start), positions),
            depth=size * rows * columns,
        )
        for start, size, count in pieces(batch, max(1, _POSITIONS // (rows * columns)))
        for stretch, places in stretches
    ]


@functools.cache
def _input_sweeps(dy: torch.Size, x: torch.Size, weight: torch.Size) -> list[Sweep]:
    (batch, rows, columns, outputs), (_, height, width, channels) = dy, x
    line, strips, strip = width * channels, weight[1], weight[2] * channels
    # Down the columns, as the stretches of neighbours in a row overlap and would wait for each other.
    positions = nested(axis(columns, outputs, out=channels), axis(rows, columns * outputs, out=line))
    return [
        Sweep(
            stretch,
            blocks=axis(batch, rows * columns * outputs, out=height * line),
            tiles=nested(axis(strips, dense=strip, out=line), places),
            rows=positions,
            columns=axis(outputs, 1, strips * strip),
            depth=outputs,
        )
        for stretch, places in tiles(strip)
    ]
