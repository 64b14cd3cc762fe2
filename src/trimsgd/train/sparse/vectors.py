"""The kernel's innermost steps in LLVM's vector instructions, for which Numba has no type.

A term has a number's bits in its lower half, and its place in the dense array in the upper.
"""

import os
from functools import partial
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

_FEATURES = os.environ.get("NUMBA_CPU_FEATURES") or numba.core.codegen.get_host_cpu_features()
LANES = 16 if "+avx512f" in _FEATURES else 8
"""The floats in one vector register."""

TERMS_AT_ONCE = 8
WITHOUT_SIGN = 0x7FFFFFFF


class Stretch(NamedTuple):
    """What is summed in registers: `strips` rows of `width` floats. In `dense` they lie `gap` apart, and in
    `out` next to each other. If `paired`, each float of those two holds two numbers in bfloat16."""

    width: int
    strips: int = 1
    gap: int = 0
    paired: bool = False


@intrinsic
def append_terms(_: Any, terms: Any, count: Any, numbers: Any, start: Any, places: Any, column: Any) -> Any:
    """Write a term at terms[count:] for each of the `TERMS_AT_ONCE` numbers at numbers[start:] that is not
    zero, with its place from places[column:]. Returns how many those are. It needs AVX-512."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words, longs = (ir.VectorType(ir.IntType(bits), TERMS_AT_ONCE) for bits in (32, 64))
        vector = partial(_vector_at, context, builder, signature, arguments)
        bits = builder.load(vector(2, words), align=4)
        is_kept = builder.icmp_unsigned("!=", builder.and_(bits, words(WITHOUT_SIGN)), words(0))
        all_terms = builder.or_(builder.zext(bits, longs), builder.load(vector(4, longs), align=8))
        kind = ir.FunctionType(longs, [longs, longs, is_kept.type])
        compress = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512.mask.compress.v8i64")
        builder.store(builder.call(compress, [all_terms, all_terms, is_kept]), vector(0, longs), align=8)
        mask = builder.bitcast(is_kept, ir.IntType(TERMS_AT_ONCE))
        return builder.ctpop(builder.zext(mask, ir.IntType(64)))

    return numba.uint64(terms, count, numbers, start, places, column), generate


@intrinsic(prefer_literal=True)
def copy_floats(_: Any, width: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
    """target[at : at + width] = source[start : start + width]"""
    kind = ir.VectorType(ir.FloatType(), width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        into, of = (_vector_at(context, builder, signature, arguments, index, kind) for index in (1, 3))
        builder.store(builder.load(of, align=4), into, align=4)

    return numba.void(width, target, at, source, start), generate


@intrinsic(prefer_literal=True)
def add_sum(_: Any, width: Any, strips: Any, gap: Any, paired: Any, into: Any, of: Any, terms: Any) -> Any:
    """out[at:] += Σ number·dense[source + place:], with the sums in registers.

    `into` is (out, at, overwrites), `of` is (dense, source), and `terms` is an array, its first index and
    its end. With `overwrites`, what was in `out` does not count.
    """
    stretch = Stretch(*(each.literal_value for each in (width, strips, gap, paired)))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, at, overwrites = cgutils.unpack_tuple(builder, arguments[4])
        dense, source = cgutils.unpack_tuple(builder, arguments[5])
        array, first, end = cgutils.unpack_tuple(builder, arguments[6])
        target = builder.gep(_data(context, builder, into[0], out), [at])
        base = builder.gep(_data(context, builder, of[0], dense), [source])
        _emit(
            builder, stretch, target, base, _data(context, builder, terms[0], array), first, end, overwrites
        )

    return numba.void(width, strips, gap, paired, into, of, terms), generate


def _data(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return context.make_array(kind)(context, builder, array).data


def _vector_at(context: Any, builder: Any, signature: Any, arguments: Any, index: int, kind: Any) -> Any:
    """A pointer into the array that is that argument, at the offset that is the next one."""
    array = _data(context, builder, signature.args[index], arguments[index])
    return builder.bitcast(builder.gep(array, [arguments[index + 1]]), kind.as_pointer())


def _emit(
    builder: Any, stretch: Stretch, target: Any, base: Any, terms: Any, first: Any, end: Any, overwrites: Any
) -> None:
    def vector(pointer: Any, offset: int, kind: Any) -> Any:
        return builder.bitcast(builder.gep(pointer, [ir.IntType(64)(offset)]), kind.as_pointer())

    def numbers(pointer: Any, offset: int, kind: Any) -> list[Any]:
        floats = builder.load(vector(pointer, offset, kind), align=4)
        return _unpaired(builder, floats) if stretch.paired else [floats]

    def add(totals: list[Any], summands: list[Any]) -> None:
        for total, summand in zip(totals, summands, strict=True):
            builder.store(builder.fadd(builder.load(total), summand, flags=["contract"]), total)

    registers = []
    for strip in range(stretch.strips):
        for start in range(0, stretch.width, LANES):
            kind = ir.VectorType(ir.FloatType(), min(LANES, stretch.width - start))
            totals = [
                cgutils.alloca_once_value(builder, kind(None)) for _ in range(2 if stretch.paired else 1)
            ]
            registers.append((kind, totals, strip * stretch.gap + start, strip * stretch.width + start))

    with cgutils.for_range_slice(builder, first, end, first.type(1)) as (index, _):
        pointer = builder.gep(terms, [index])
        lower_half = builder.bitcast(pointer, ir.FloatType().as_pointer())  # it lies first
        value = builder.load(lower_half)
        place = builder.lshr(builder.load(pointer), first.type(32))
        source = builder.gep(base, [place])
        for kind, totals, in_dense, _ in registers:
            alone = builder.insert_element(kind(None), value, ir.IntType(32)(0))
            factor = builder.shuffle_vector(alone, alone, ir.VectorType(ir.IntType(32), kind.count)(None))
            add(
                totals,
                [builder.fmul(factor, each, flags=["contract"]) for each in numbers(source, in_dense, kind)],
            )

    with builder.if_then(builder.not_(overwrites)):
        for kind, totals, _, in_out in registers:
            add(totals, numbers(target, in_out, kind))
    for kind, totals, _, in_out in registers:
        sums = [builder.load(total) for total in totals]
        floats = _paired(builder, *sums) if stretch.paired else sums[0]
        builder.store(floats, vector(target, in_out, kind), align=4)


def _unpaired(builder: Any, pairs: Any) -> list[Any]:
    """The numbers in the lower halves and those in the upper ones. A bfloat16 is a float's upper half."""
    bits = builder.bitcast(pairs, ir.VectorType(ir.IntType(32), pairs.type.count))
    lower, upper = builder.shl(bits, bits.type(16)), builder.and_(bits, bits.type(0xFFFF0000))
    return [builder.bitcast(lower, pairs.type), builder.bitcast(upper, pairs.type)]


def _paired(builder: Any, lower: Any, upper: Any) -> Any:
    """Both rounded to the nearest bfloat16, and ties to the even one. These sums of bfloat16 numbers have
    no NaN with bits in its lower half, which would carry over."""
    words = ir.VectorType(ir.IntType(32), lower.type.count)

    def rounded(floats: Any) -> Any:
        bits = builder.bitcast(floats, words)
        is_odd = builder.and_(builder.lshr(bits, words(16)), words(1))
        return builder.add(bits, builder.add(is_odd, words(0x7FFF)))

    low, high = builder.lshr(rounded(lower), words(16)), builder.and_(rounded(upper), words(0xFFFF0000))
    return builder.bitcast(builder.or_(low, high), lower.type)
