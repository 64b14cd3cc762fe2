"""A pooled convolution and its gradients as Triton kernels, which store neither patches nor unpooled values.

Inputs are [G, CHANNELS, HEIGHT, WIDTH, BATCH] and pooled outputs [R, OUT, ROWS, COLUMNS, BATCH]. A cell is a
2×2 window of the pooling. Its corners are numbered row by row, and `winners` holds the one with the maximum.
A weight's row has a tap for each channel and place in the SIDE × SIDE kernel.

No two programs write to one place, so the results do not depend on their order.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from trimsgd.train.fused.operators import opaque

_CONTIGUOUS = torch.Tag.needs_contiguous_strides
_LEAST_BLOCK = 16  # of a side of `tl.dot`
_OPTIONS: dict[str, int] = {"enable_fp_fusion": True}  # Triton warns unless it is told


def _block(size: int, most: int) -> int:
    return max(_LEAST_BLOCK, min(triton.next_power_of_2(size), most))


def _empty_outputs(weight: Tensor, x: Tensor, side: int) -> tuple[Tensor, Tensor]:
    height, width, batch = x.shape[2:]
    shape = (*weight.shape[:2], (height - side + 1) // 2, (width - side + 1) // 2, batch)
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int8)


@opaque(_CONTIGUOUS, shape_of=_empty_outputs)  # type: ignore[arg-type]
def convolve_and_pool(weight: Tensor, x: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """For a weight [R, OUT, taps]: the pooled outputs, and the winners."""
    pooled, winners = _empty_outputs(weight, x, side)
    runs, out, rows, columns, batch = pooled.shape
    out_block, tap_block, batch_block = _block(out, 64), _block(weight.shape[2], 32), _block(batch, 64)
    grid = (rows * columns * triton.cdiv(batch, batch_block), triton.cdiv(out, out_block), runs)
    sizes = (runs // len(x), side, *x.shape[1:], out, rows, columns)
    _forward[grid](weight, x, pooled, winners, *sizes, out_block, tap_block, batch_block, **_OPTIONS)
    return pooled, winners


@triton.jit
def _forward(
    weight: tl.tensor, x: tl.tensor, pooled: tl.tensor, winners: tl.tensor,
    SHARING: tl.constexpr, SIDE: tl.constexpr,
    CHANNELS: tl.constexpr, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, BATCH: tl.constexpr,
    OUT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    OUT_BLOCK: tl.constexpr, TAP_BLOCK: tl.constexpr, BATCH_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """One cell of one run, for a block of outputs and a block of examples."""
    TAPS: tl.constexpr = CHANNELS * SIDE * SIDE
    run = tl.program_id(2).to(tl.int64)
    cell = tl.program_id(0) % (ROWS * COLUMNS)
    examples = tl.program_id(0) // (ROWS * COLUMNS) * BATCH_BLOCK + tl.arange(0, BATCH_BLOCK)[None, :]
    outs = tl.program_id(1) * OUT_BLOCK + tl.arange(0, OUT_BLOCK)[:, None]
    weight += run * (OUT * TAPS)
    x += run // SHARING * (CHANNELS * HEIGHT * WIDTH * BATCH)

    best = tl.full((OUT_BLOCK, BATCH_BLOCK), float("-inf"), tl.float32)
    winner = tl.zeros((OUT_BLOCK, BATCH_BLOCK), tl.int32)
    for corner in range(4):
        y = tl.zeros((OUT_BLOCK, BATCH_BLOCK), tl.float32)
        for first_tap in range(0, TAPS, TAP_BLOCK):
            taps = first_tap + tl.arange(0, TAP_BLOCK)
            matrix = tl.load(weight + outs * TAPS + taps[None, :], (outs < OUT) & (taps[None, :] < TAPS), 0.0)
            pixels = _pixels(taps[:, None], cell, corner, SIDE, HEIGHT, WIDTH, COLUMNS)
            patches = tl.load(x + pixels * BATCH + examples, (taps[:, None] < TAPS) & (examples < BATCH), 0.0)
            y = tl.dot(matrix, patches, y, input_precision="ieee")
        y = y.to(pooled.dtype.element_ty).to(tl.float32)  # so that ties fall as in the uncompiled layer
        wins = (y > best) | (y != y)  # a NaN wins, so that a diverging run is noticed
        best = tl.where(wins, y, best)
        winner = tl.where(wins, corner, winner)

    places = ((run * OUT + outs) * (ROWS * COLUMNS) + cell) * BATCH + examples
    inside = (outs < OUT) & (examples < BATCH)
    tl.store(pooled + places, best, inside)
    tl.store(winners + places, winner, inside)


@triton.jit
def _pixels(
    taps: tl.tensor, cell: tl.tensor, corner: tl.tensor,
    SIDE: tl.constexpr, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, COLUMNS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Where in [CHANNELS, HEIGHT, WIDTH] each tap reads, for that corner of that cell."""
    row = cell // COLUMNS * 2 + corner // 2 + taps // SIDE % SIDE
    column = cell % COLUMNS * 2 + corner % 2 + taps % SIDE
    return (taps // (SIDE * SIDE) * HEIGHT + row) * WIDTH + column


def weight_gradient(dy: Tensor, winners: Tensor, x: Tensor, side: int) -> Tensor:
    """[R, OUT, taps] in float32, from the gradient at the pooled outputs."""
    has_few_taps = x.shape[1] * side**2 <= 128  # then only summing each row apart gives enough programs
    parts = dy.shape[2] if has_few_taps else 1
    return _weight_gradient_parts(dy, winners, x, side, parts).sum(1)


def _empty_parts(dy: Tensor, winners: Tensor, x: Tensor, side: int, parts: int) -> Tensor:
    runs, out = dy.shape[:2]
    return dy.new_empty((runs, parts, out, x.shape[1] * side**2), dtype=torch.float32)


@opaque(_CONTIGUOUS, shape_of=_empty_parts)
def _weight_gradient_parts(dy: Tensor, winners: Tensor, x: Tensor, side: int, parts: int) -> Tensor:
    gradient = _empty_parts(dy, winners, x, side, parts)
    (runs, out, rows, columns, batch), taps = dy.shape, gradient.shape[3]
    out_block, tap_block, batch_block = _block(out, 64), _block(taps, 128), _block(batch, 64)
    grid = (parts * triton.cdiv(taps, tap_block), triton.cdiv(out, out_block), runs)
    sizes = (runs // len(x), side, *x.shape[1:], out, rows, columns)
    blocks = (out_block, tap_block, batch_block)
    _backward_to_weight[grid](dy, winners, x, gradient, *sizes, parts, *blocks, **_OPTIONS)
    return gradient


@triton.jit
def _backward_to_weight(
    dy: tl.tensor, winners: tl.tensor, x: tl.tensor, gradient: tl.tensor,
    SHARING: tl.constexpr, SIDE: tl.constexpr,
    CHANNELS: tl.constexpr, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, BATCH: tl.constexpr,
    OUT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, PARTS: tl.constexpr,
    OUT_BLOCK: tl.constexpr, TAP_BLOCK: tl.constexpr, BATCH_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """One part of the cells of one run, for a block of outputs and a block of taps."""
    TAPS: tl.constexpr = CHANNELS * SIDE * SIDE
    CELLS: tl.constexpr = ROWS * COLUMNS // PARTS
    run = tl.program_id(2).to(tl.int64)
    part = tl.program_id(0) % PARTS
    taps = tl.program_id(0) // PARTS * TAP_BLOCK + tl.arange(0, TAP_BLOCK)[None, :]
    outs = tl.program_id(1) * OUT_BLOCK + tl.arange(0, OUT_BLOCK)[:, None]
    dy += run * (OUT * ROWS * COLUMNS * BATCH)
    winners += run * (OUT * ROWS * COLUMNS * BATCH)
    x += run // SHARING * (CHANNELS * HEIGHT * WIDTH * BATCH)

    total = tl.zeros((OUT_BLOCK, TAP_BLOCK), tl.float32)
    for first_example in range(0, BATCH, BATCH_BLOCK):
        examples = first_example + tl.arange(0, BATCH_BLOCK)
        outputs_inside = (outs < OUT) & (examples[None, :] < BATCH)
        patches_inside = (taps < TAPS) & (examples[:, None] < BATCH)
        for turn in range(4 * CELLS):
            cell = part * CELLS + turn // 4
            corner = turn % 4
            places = (outs * (ROWS * COLUMNS) + cell) * BATCH + examples[None, :]
            slopes = _slopes_at(corner, dy + places, winners + places, outputs_inside)
            pixels = _pixels(taps, cell, corner, SIDE, HEIGHT, WIDTH, COLUMNS)
            patches = tl.load(x + pixels * BATCH + examples[:, None], patches_inside, 0.0)
            total = tl.dot(slopes, patches, total, input_precision="ieee")
    tl.store(
        gradient + ((run * PARTS + part) * OUT + outs) * TAPS + taps, total, (outs < OUT) & (taps < TAPS)
    )


@triton.jit
def _slopes_at(corner: tl.tensor, dy: tl.tensor, winners: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """The gradient before pooling: all of a cell's goes to the corner that has won."""
    slopes = tl.load(dy, inside, 0.0)
    return tl.where(tl.load(winners, inside, 0) == corner, slopes, tl.zeros_like(slopes))


def input_gradient(dy: Tensor, winners: Tensor, weight: Tensor, side: int, height: int, width: int) -> Tensor:
    """[R, CHANNELS, HEIGHT, WIDTH, BATCH], from the gradient at the pooled outputs."""
    by_tap = pad(weight.mT, (0, -dy.shape[1] % _LEAST_BLOCK))  # aligned rows load in wide pieces
    return _input_gradient(dy, winners, by_tap, side, height, width)


def _empty_inputs(dy: Tensor, winners: Tensor, by_tap: Tensor, side: int, height: int, width: int) -> Tensor:
    runs, taps, _ = by_tap.shape
    return dy.new_empty((runs, taps // side**2, height, width, dy.shape[4]))


@opaque(_CONTIGUOUS, shape_of=_empty_inputs)
def _input_gradient(
    dy: Tensor, winners: Tensor, by_tap: Tensor, side: int, height: int, width: int
) -> Tensor:
    gradient = _empty_inputs(dy, winners, by_tap, side, height, width)
    runs, channels, _, _, batch = gradient.shape
    out_block, channel_block, batch_block = _block(dy.shape[1], 64), _block(channels, 32), _block(batch, 128)
    squares = triton.cdiv(height, 2) * triton.cdiv(width, 2)
    grid = (squares * triton.cdiv(batch, batch_block), triton.cdiv(channels, channel_block), runs)
    sizes = (side, *gradient.shape[1:], *dy.shape[1:4], by_tap.shape[2])
    blocks = (out_block, channel_block, batch_block)
    # A third stage would not fit the shared memory of a consumer card.
    options = _OPTIONS | {"num_warps": 8, "num_stages": 2}
    _backward_to_input[grid](dy, winners, by_tap, gradient, *sizes, *blocks, **options)
    return gradient


@triton.jit
def _backward_to_input(
    dy: tl.tensor, winners: tl.tensor, by_tap: tl.tensor, gradient: tl.tensor,
    SIDE: tl.constexpr,
    CHANNELS: tl.constexpr, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, BATCH: tl.constexpr,
    OUT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, PADDED_OUT: tl.constexpr,
    OUT_BLOCK: tl.constexpr, CHANNEL_BLOCK: tl.constexpr, BATCH_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """One 2×2 square of pixels of one run, for a block of channels and a block of examples.

    The four pixels have gone into the same cells, so they share each read of those.
    """
    ACROSS: tl.constexpr = (WIDTH + 1) // 2
    SQUARES: tl.constexpr = (HEIGHT + 1) // 2 * ACROSS
    run = tl.program_id(2).to(tl.int64)
    square_row = tl.program_id(0) % SQUARES // ACROSS
    square_column = tl.program_id(0) % ACROSS
    examples = tl.program_id(0) // SQUARES * BATCH_BLOCK + tl.arange(0, BATCH_BLOCK)[None, :]
    lines = tl.arange(0, 4 * CHANNEL_BLOCK)[:, None]  # one for each channel and pixel
    channels = tl.program_id(1) * CHANNEL_BLOCK + lines // 4
    rows = square_row * 2 + lines // 2 % 2
    columns = square_column * 2 + lines % 2
    dy += run * (OUT * ROWS * COLUMNS * BATCH)
    winners += run * (OUT * ROWS * COLUMNS * BATCH)
    by_tap += run * (CHANNELS * SIDE * SIDE * PADDED_OUT)

    top = tl.maximum(square_row - SIDE // 2, 0)
    left = tl.maximum(square_column - SIDE // 2, 0)
    cells_down = tl.minimum(square_row + 1, ROWS) - top
    cells_across = tl.minimum(square_column + 1, COLUMNS) - left
    total = tl.zeros((4 * CHANNEL_BLOCK, BATCH_BLOCK), tl.float32)
    for first_out in range(0, OUT, OUT_BLOCK):
        outs = first_out + tl.arange(0, OUT_BLOCK)
        outputs_inside = (outs[:, None] < OUT) & (examples < BATCH)
        for turn in range(4 * cells_down * cells_across):
            cell_row = top + turn // 4 // cells_across
            cell_column = left + turn // 4 % cells_across
            corner = turn % 4
            places = ((outs[:, None] * ROWS + cell_row) * COLUMNS + cell_column) * BATCH + examples
            slopes = _slopes_at(corner, dy + places, winners + places, outputs_inside)
            down = rows - (cell_row * 2 + corner // 2)
            right = columns - (cell_column * 2 + corner % 2)
            is_tap = (channels < CHANNELS) & (down >= 0) & (down < SIDE) & (right >= 0) & (right < SIDE)
            taps = (channels * SIDE + down) * SIDE + right
            matrix = tl.load(
                by_tap + taps * PADDED_OUT + outs[None, :], is_tap & (outs[None, :] < PADDED_OUT), 0.0
            )
            total = tl.dot(matrix, slopes, total, input_precision="ieee")

    pixels = ((run * CHANNELS + channels) * HEIGHT + rows) * WIDTH + columns
    inside = (channels < CHANNELS) & (rows < HEIGHT) & (columns < WIDTH) & (examples < BATCH)
    tl.store(gradient + pixels * BATCH + examples, total, inside)
