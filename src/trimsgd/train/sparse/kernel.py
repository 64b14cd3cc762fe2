"""The one loop behind every sparse product, compiled by Numba.

For every block, tile and row it adds to a stretch of `out` the sum, over the columns, of a number of `sparse`
times a stretch of `dense`. Each of those four axes is a table of offsets into the three flat arrays, so the
same loop multiplies matrices of any strides and the overlapping patches of a convolution.
"""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

from trimsgd.train.sparse import vectors
from trimsgd.train.sparse.vectors import (
    LANES,
    TERMS_AT_ONCE,
    WITHOUT_SIGN,
    Stretch,
    add_sum,
    append_terms,
    copy_floats,
)

SPARSE, DENSE, OUT = range(3)
"""The columns of an axis's table."""

_VECTORS = hashlib.sha256(Path(vectors.__file__).read_bytes()).hexdigest()[:8]
"""Numba's cache notices an edit of this file alone."""


@functools.cache
def compiled(stretch: Stretch, gathers: bool) -> Callable[..., None]:
    """The loop for that stretch. It takes the columns `depth` at a time, so that what they read of `dense`
    stays in the first cache. With `clears`, each block overwrites its part of `out`.

    If it `gathers`, it first copies those stretches side by side into `near`. Where they lie a power of two
    apart, as in most layers, they would otherwise compete for a small part of that cache.
    """
    width, strips, gap, paired = stretch

    def loop(
        sparse: Any,
        dense: Any,
        out: Any,
        near: Any,
        blocks: Any,
        tiles: Any,
        rows: Any,
        columns: Any,
        depth: int,
        clears: bool,
    ) -> None:
        slices = -(-len(columns) // depth)
        terms = np.empty(len(rows) * len(columns) + 1, np.uint64)
        ends = np.zeros(slices * len(rows) + 1, np.uint64)
        numbers = sparse.view(np.uint32)
        in_sparse, in_dense = columns[:, SPARSE].copy(), columns[:, DENSE].copy()
        in_near = (np.arange(len(columns)) % depth * width).astype(np.uint64)
        places = (in_near if gathers else in_dense) << np.uint64(32)
        are_adjacent = (in_sparse[1:] - in_sparse[:-1] == 1).all()
        for block in blocks:
            count = np.uint64(0)
            for part in range(slices):
                own = slice(part * depth, (part + 1) * depth)
                offsets, own_places = in_sparse[own], places[own]
                in_vectors = (
                    len(offsets) - len(offsets) % TERMS_AT_ONCE if are_adjacent and LANES == 16 else 0
                )
                for row in range(len(rows)):
                    start = block[SPARSE] + rows[row, SPARSE]
                    if LANES == 16:
                        for column in range(0, in_vectors, TERMS_AT_ONCE):
                            at = start + offsets[column]
                            count += append_terms(terms, count, numbers, at, own_places, column)  # type: ignore[call-arg]
                    for column in range(np.uint64(in_vectors), np.uint64(len(offsets))):
                        bits = numbers[start + offsets[column]]
                        terms[count] = own_places[column] | bits
                        # A branch here would be mispredicted all the time.
                        count += np.uint64(bits & WITHOUT_SIGN != 0)
                    ends[part * len(rows) + row + 1] = count

            for tile in tiles:
                source, target = block[DENSE] + tile[DENSE], block[OUT] + tile[OUT]
                of = (near, np.uint64(0)) if gathers else (dense, source)
                for part in range(slices):
                    if gathers:
                        for column in range(part * depth, min((part + 1) * depth, len(columns))):
                            copy_floats(width, near, in_near[column], dense, source + in_dense[column])  # type: ignore[call-arg]
                    own_ends, overwrites = ends[part * len(rows) :], clears and part == 0
                    for row in range(len(rows)):
                        first, end = own_ends[row], own_ends[row + 1]
                        if first < end or overwrites:
                            into = (out, target + rows[row, OUT], overwrites)
                            add_sum(width, strips, gap, paired, into, of, (terms, first, end))  # type: ignore[call-arg]

    # Numba names its cache files by this, and two processes that add to one file can mix up its entries.
    loop.__qualname__ = "_".join(map(str, ["loop", *stretch, gathers, LANES, _VECTORS]))
    return numba.njit(loop, cache=True)
