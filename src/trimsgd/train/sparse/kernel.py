"""The one loop behind every sparse product, compiled by Numba.

For every block, tile and row it adds to a stretch of `out` the sum, over the columns, of a number of `sparse`
times a stretch of `dense`. Each of those four axes is a table of offsets into the three flat arrays, so the
same loop multiplies matrices of any strides and the overlapping patches of a convolution.
"""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

SPARSE, DENSE, OUT = range(3)
"""The columns of an axis's table."""

_FEATURES = os.environ.get("NUMBA_CPU_FEATURES") or numba.core.codegen.get_host_cpu_features()
LANES = 16 if "+avx512f" in _FEATURES else 8
"""The floats in one vector register."""

_WITHOUT_SIGN = np.uint32(0x7FFFFFFF)


class Stretch(NamedTuple):
    """What is summed in registers: `strips` rows of `width` floats. In `dense` they lie `gap` apart, and in
    `out` next to each other."""

    width: int
    strips: int = 1
    gap: int = 0


@functools.cache
def compiled(stretch: Stretch) -> Callable[..., None]:
    """The loop for that stretch. It takes the columns `depth` at a time, so that what they read of `dense`
    stays in the first cache. With `clears`, each block overwrites its part of `out`."""
    width, strips, gap = stretch

    def loop(
        sparse: Any,
        dense: Any,
        out: Any,
        blocks: Any,
        tiles: Any,
        rows: Any,
        columns: Any,
        depth: int,
        clears: bool,
    ) -> None:
        slices = -(-len(columns) // depth)
        # A term has a number's bits in its lower half, and its place in `dense` in the upper.
        terms = np.empty(len(rows) * len(columns) + 1, np.uint64)
        ends = np.zeros(slices * len(rows) + 1, np.uint64)
        numbers = sparse.view(np.uint32)
        in_sparse, places = columns[:, SPARSE].copy(), columns[:, DENSE] << np.uint64(32)
        for block in blocks:
            count = np.uint64(0)
            for part in range(slices):
                own = slice(part * depth, (part + 1) * depth)
                offsets, own_places = in_sparse[own], places[own]
                for row in range(len(rows)):
                    start = block[SPARSE] + rows[row, SPARSE]
                    for column in range(len(offsets)):
                        bits = numbers[start + offsets[column]]
                        terms[count] = own_places[column] | bits
                        # A branch here would be mispredicted all the time.
                        count += np.uint64(bits & _WITHOUT_SIGN != 0)
                    ends[part * len(rows) + row + 1] = count

            for tile in tiles:
                source, target = block[DENSE] + tile[DENSE], block[OUT] + tile[OUT]
                for part in range(slices):
                    own_ends, overwrites = ends[part * len(rows) :], clears and part == 0
                    for row in range(len(rows)):
                        first, end = own_ends[row], own_ends[row + 1]
                        if first < end or overwrites:
                            at = target + rows[row, OUT]
                            own_terms = (terms, first, end)
                            _add_sum(width, strips, gap, out, at, overwrites, dense, source, own_terms)  # type: ignore[call-arg]

    # Numba names its cache files by this, and two processes that add to one file can mix up its entries.
    loop.__qualname__ = "loop_{}_{}_{}_{}".format(*stretch, LANES)
    return numba.njit(loop, cache=True)


@intrinsic(prefer_literal=True)
def _add_sum(
    _: Any,
    width: Any,
    strips: Any,
    gap: Any,
    out: Any,
    at: Any,
    overwrites: Any,
    dense: Any,
    source: Any,
    terms: Any,
) -> Any:
    """out[at:] += Σ number·dense[source + place:], over `terms`: an array, its first index and its end.
    With `overwrites`, what was in `out` does not count.

    Numba has no vector type, and its own loops would keep the sums in memory.
    """
    signature = numba.void(width, strips, gap, out, at, overwrites, dense, source, terms)
    stretch = Stretch(width.literal_value, strips.literal_value, gap.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def data(kind: Any, array: Any) -> Any:
            return context.make_array(kind)(context, builder, array).data

        out_array, out_offset, is_first, dense_array, dense_offset, given = arguments[3:]
        array, first, end = cgutils.unpack_tuple(builder, given)
        target = builder.gep(data(out, out_array), [out_offset])
        base = builder.gep(data(dense, dense_array), [dense_offset])
        _emit(builder, stretch, target, base, data(terms[0], array), first, end, is_first)

    return signature, generate


def _emit(
    builder: Any, stretch: Stretch, target: Any, base: Any, terms: Any, first: Any, end: Any, overwrites: Any
) -> None:
    def vector(pointer: Any, offset: int, kind: Any) -> Any:
        return builder.bitcast(builder.gep(pointer, [ir.IntType(64)(offset)]), kind.as_pointer())

    registers = []
    for strip in range(stretch.strips):
        for start in range(0, stretch.width, LANES):
            kind = ir.VectorType(ir.FloatType(), min(LANES, stretch.width - start))
            total = cgutils.alloca_once_value(builder, kind(None))
            registers.append((kind, total, strip * stretch.gap + start, strip * stretch.width + start))

    with cgutils.for_range_slice(builder, first, end, first.type(1)) as (index, _):
        pointer = builder.gep(terms, [index])
        value = builder.load(
            builder.bitcast(pointer, ir.FloatType().as_pointer())
        )  # the lower half lies first
        place = builder.lshr(builder.load(pointer), first.type(32))
        source = builder.gep(base, [place])
        for kind, total, in_dense, _ in registers:
            alone = builder.insert_element(kind(None), value, ir.IntType(32)(0))
            factor = builder.shuffle_vector(alone, alone, ir.VectorType(ir.IntType(32), kind.count)(None))
            term = builder.fmul(
                factor, builder.load(vector(source, in_dense, kind), align=4), flags=["contract"]
            )
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)

    with builder.if_then(builder.not_(overwrites)):
        for kind, total, _, in_out in registers:
            before = builder.load(vector(target, in_out, kind), align=4)
            builder.store(builder.fadd(before, builder.load(total)), total)
    for kind, total, _, in_out in registers:
        builder.store(builder.load(total), vector(target, in_out, kind), align=4)
