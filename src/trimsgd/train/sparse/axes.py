"""Tables of offsets, which tell the kernel what to multiply."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from trimsgd.train.sparse.kernel import compiled
from trimsgd.train.sparse.vectors import LANES, Stretch

WIDEST = 8 * LANES
"""Eight registers of sums keep two multiply-add units busy."""


def axis(count: int, sparse: int = 0, dense: int = 0, out: int = 0, first: int = 0) -> np.ndarray:
    """The offsets of `count` places from the `first` on, with these strides in the three arrays."""
    return np.outer(np.arange(first, first + count), [sparse, dense, out]).astype(np.uint64)


def nested(*axes: np.ndarray) -> np.ndarray:
    """One axis that runs through all of these, the last fastest."""
    return functools.reduce(lambda outer, inner: (outer[:, None] + inner).reshape(-1, 3), axes)


def pieces(length: int, longest: int) -> Iterator[tuple[int, int, int]]:
    """Cut a length into pieces of at most two sizes: for each size, its start, that size, and their count."""
    size = min(length, longest)
    count, rest = divmod(length, size)
    yield 0, size, count
    if rest:
        yield count * size, rest, 1


def tiles(length: int) -> Iterator[tuple[Stretch, np.ndarray]]:
    """The stretches that cover a row of `dense` and of `out`, each with the places that it goes to."""
    for start, width, count in pieces(length, length if length <= 13 * LANES else WIDEST):
        yield (
            Stretch(width),
            nested(axis(1, dense=1, out=1, first=start), axis(count, dense=width, out=width)),
        )


class Sweep(NamedTuple):
    """One call of the kernel."""

    stretch: Stretch
    blocks: np.ndarray
    tiles: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    depth: int
    clears: bool = False
    gathers: bool = False

    def add(self, sparse: Tensor, dense: Tensor, out: Tensor) -> None:
        """Add its part of the product to `out`."""
        near = dense.new_empty(self.depth * self.stretch.width if self.gathers else 0)
        arrays = _flat(sparse), _flat(dense), _flat(out), near.numpy()
        tables = self.blocks, self.tiles, self.rows, self.columns
        compiled(self.stretch, self.gathers)(*arrays, *tables, self.depth, self.clears)


def _flat(tensor: Tensor) -> np.ndarray:
    """The memory from the tensor's first element to its last."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((span,), (1,)).numpy(force=True)
