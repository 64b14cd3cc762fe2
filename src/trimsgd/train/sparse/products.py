"""A matrix product whose left factor is mostly zeros, such as MNIST's pixels or a ReLU's outputs."""

import functools
import math

import torch
from torch import Tensor

from trimsgd.train.fused.operators import opaque
from trimsgd.train.sparse.axes import Sweep, axis, nested, tiles

_CACHED = 8192  # floats of the right factor that fit the first cache


def _result(left: Tensor, right: Tensor) -> Tensor:
    return right.new_empty(len(right), left.shape[1], right.shape[2])


@opaque(torch.Tag.needs_exact_strides, shape_of=_result)
def sparse_product(left: Tensor, right: Tensor) -> Tensor:
    """[G, M, K] @ [R, K, N]. Each of the left matrices goes with R/G neighbours on the right.

    The left is in float32. The right and the result may instead be in bfloat16, if N is even.
    """
    right, out = right.contiguous(), _result(left, right)
    floats, paired = right.view(torch.float32), right.dtype == torch.bfloat16
    for sweep in _sweeps(left.shape, left.stride(), floats.shape, paired):
        sweep.add(left, floats, out.view(torch.float32))
    return out


@functools.cache
def _sweeps(left: torch.Size, strides: tuple[int, ...], right: torch.Size, paired: bool) -> list[Sweep]:
    (groups, height, depth), (runs, _, width) = left, right
    sharing, (of_group, of_row, of_column) = runs // groups, strides
    by_group = axis(groups, of_group, sharing * depth * width, sharing * height * width)
    by_run = axis(sharing, dense=depth * width, out=height * width)
    return [
        Sweep(
            stretch._replace(paired=paired),
            blocks=by_group,
            tiles=nested(by_run, places),
            rows=axis(height, sparse=of_row, out=width),
            columns=axis(depth, of_column, width),
            depth=depth if paired else _part_of(depth, stretch.width),  # bfloat16 may be rounded only once
            clears=True,
            gathers=not paired and stretch.width < width,
        )
        for stretch, places in tiles(width)
    ]


def _part_of(depth: int, width: int) -> int:
    """The size of the fewest even parts of so many rows that each fit the cache."""
    parts = math.ceil(depth * width / _CACHED)
    return math.ceil(depth / parts)
