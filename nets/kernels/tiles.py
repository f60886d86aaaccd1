"""A matrix product, with the bias and the ReLU done while the sums are still in registers.

The right matrix is copied, a block at a time, into panels of columns. A tile of the result, a few rows of one panel,
then stays in registers for the block's whole depth. The left matrix is read where it lies, one number at a time, so it
may have any strides. A panel has 64 columns with AVX-512, and 16 with the fewer or shorter registers of AVX2 and ARM.

For bfloat16, both matrices are first folded to half their depth, with two rounded numbers in each 32-bit word.
Only the multiplying instruction differs after that.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from ...tables.kernels.jit import inline
from ...tables.kernels.routines import Routine
from ...tables.kernels.simd import operation, prefetch, splat
from . import wide_vectors
from .wide_vectors import I64, LANES, VECTOR, WORDS, ZEROS, VectorBuilder, round_up, transpose


class Tiling(NamedTuple):
    """The sizes that suit one kind of processor."""

    panel: int  # columns
    block_floats: int  # the panels of one block take well under the second-level cache
    block_depth: int


WIDE = Tiling(panel=64, block_floats=3 << 15, block_depth=512)
NARROW = Tiling(panel=16, block_floats=3 << 14, block_depth=256)

_SQUARE_DEPTH = 256
_FEW_ROWS = 256
_NEAR_BYTES = 1 << 13
# rows that the copy fetches ahead, and the bytes of a cache line
_AHEAD = 8
_LINE = 64
# a tile's rows: of a narrower panel than the usual, of a full one, and of its last rows
_TALL = 8
_SHORT = 6
_SHORTEST = 4
_BAND = 24  # rows that meet each panel in turn
_SHALLOW = 128  # below this depth, more do

_INT = types.int64


def _multiply_add(code: VectorBuilder, left: Any, right: Any, total: Any, bf16: bool) -> Any:
    if not bf16:
        return code.call("llvm.fmuladd.v16f32", VECTOR, left, right, total)
    binding.initialize_native_asmparser()  # LLVM's own name for this instruction changes its type between versions
    kind = ir.FunctionType(VECTOR, [VECTOR] * 3)
    return code.builder.asm(kind, "vdpbf16ps $2, $1, $0", "=v,v,v,0", [left, right, total], side_effect=False)


class _Shape(NamedTuple):
    """What one version of a tile's code is for."""

    height: int
    vectors: int  # of 16 floats, in a row
    masked: bool = False  # the last of them may be partial
    plain: bool = False  # it has all its rows, and fetches nothing ahead
    paired: bool = False  # it is one register wide, and takes two steps in depth at once


def _emit_paired_sums(code: VectorBuilder, lefts: Any, right: Any, depth: Any, totals: Any, bf16: bool) -> None:
    """Emit a narrow tile's sums. The rows of the left matrix are contiguous, and the depth is even.

    Loading one number for each multiplication would halve the rate. So two neighbours are loaded as one, and meet two
    lines of the panel that have been interleaved.
    """
    builder = code.builder
    panel, pitch = right
    quads = range(0, LANES, 4)  # shuffles within these are the cheapest
    zips = [WORDS([q + half + lane for q in quads for lane in (0, LANES, 1, LANES + 1)]) for half in (0, 2)]
    unzips = [WORDS([q + odd + lane for q in quads for lane in (0, 2, LANES, LANES + 2)]) for odd in (0, 1)]
    halves = [[cgutils.alloca_once_value(builder, ZEROS) for _ in zips] for _ in lefts]
    with cgutils.for_range_slice(builder, I64(0), depth, I64(2)) as (k, _):
        line = builder.add(panel, builder.mul(k, pitch))
        lines = code.load(line), code.load(builder.add(line, pitch))
        rights = [builder.shuffle_vector(*lines, order) for order in zips]
        for row, sums in zip(lefts, halves, strict=True):
            pair = builder.load(code.pointer(builder.add(row, builder.mul(k, I64(4))), 0, I64), align=4)
            numbers = builder.bitcast(splat(builder, pair, LANES // 2), VECTOR)
            for each, total in zip(rights, sums, strict=True):
                builder.store(_multiply_add(code, numbers, each, builder.load(total), bf16), total)
    for sums, (total,) in zip(halves, totals, strict=True):
        low, high = map(builder.load, sums)
        builder.store(builder.fadd(*(builder.shuffle_vector(low, high, order) for order in unzips)), total)


def _emit_tile(code: VectorBuilder, shape: _Shape, bf16: bool, arguments: Any) -> None:
    """Emit the code for one tile of the result.

    `bias` and `gate` are addresses or 0. `ahead` is an address to prefetch, and its step for each step in depth.
    """
    left, row_step, depth_step, rows, depth, panel, pitch, width, out, out_step, *finish = arguments
    add, bias, rectify, gate, *ahead = finish
    height, vectors, masked, plain, paired = shape
    builder = code.builder
    masks = [None] * (vectors - 1) + [code.mask(width, LANES * (vectors - 1)) if masked else None]
    columns = [(4 * LANES * v, mask) for v, mask in enumerate(masks)]
    totals = [[cgutils.alloca_once(builder, VECTOR) for _ in columns] for _ in range(height)]
    rows = I64(height) if plain else rows
    outs = code.rows(out, out_step, rows, height)
    cells = [(totals[row][v], outs[row], *columns[v]) for row in range(height) for v in range(vectors)]
    lefts = code.rows(left, row_step, rows, height)

    def accumulate(k: Any) -> None:
        line = builder.add(panel, builder.mul(k, pitch))
        rights = [code.load(line, offset) for offset, _ in columns]
        along = builder.mul(k, depth_step)
        if not plain:
            code.prefetch(builder.add(ahead[0], builder.mul(k, ahead[1])))
        for row, row_totals in zip(lefts, totals, strict=True):
            number = code.splat(builder.load(code.pointer(builder.add(row, along), 0, ir.FloatType())))
            for right, total in zip(rights, row_totals, strict=True):
                builder.store(_multiply_add(code, number, right, builder.load(total), bf16), total)

    if paired:
        _emit_paired_sums(code, lefts, (panel, pitch), depth, totals, bf16)
    else:
        for total, *_ in cells:
            builder.store(ZEROS, total)
        with cgutils.for_range(builder, depth) as loop:
            accumulate(loop.index)
    with code.when(add):
        for total, at, offset, mask in cells:
            builder.store(builder.fadd(builder.load(total), code.load(at, offset, mask)), total)
    with code.when(bias):
        for total, _, offset, mask in cells:
            builder.store(builder.fadd(builder.load(total), code.load(bias, offset, mask)), total)
    with code.when(rectify):
        for total, *_ in cells:
            value = builder.load(total)
            builder.store(builder.select(builder.fcmp_ordered(">", ZEROS, value), ZEROS, value), total)
    with code.when(gate):
        for total, at, offset, mask in cells:
            is_open = builder.fcmp_ordered(">", code.load(builder.add(at, builder.sub(gate, out)), offset, mask), ZEROS)
            builder.store(builder.select(is_open, builder.load(total), ZEROS), total)
    for total, at, offset, mask in cells:
        code.store(builder.load(total), at, offset, mask)


def _tile_operation(panel: int, bf16: bool) -> Any:
    """Return the operation that computes a tile, by the code that suits the rows and columns that are left."""
    full = panel // LANES

    def emit_partial(code: VectorBuilder, shape: _Shape, arguments: Any) -> None:
        if shape.vectors > 1 or full == 1:
            _emit_tile(code, shape, bf16, arguments)
            return
        builder = code.builder
        _, _, depth_step, _, depth, *_ = arguments
        is_even = builder.not_(builder.trunc(depth, ir.IntType(1)))
        with builder.if_else(builder.and_(is_even, builder.icmp_signed("==", depth_step, I64(4)))) as branches:
            for branch, paired in zip(branches, (True, False), strict=True):
                with branch:
                    _emit_tile(code, shape._replace(paired=paired), bf16, arguments)

    def tile(builder: Any, *arguments: Any) -> None:
        code = VectorBuilder(builder)
        rows = arguments[3]
        width = arguments[7]
        with builder.if_else(builder.icmp_signed(">=", width, I64(panel))) as (whole, partial):
            with whole, builder.if_else(builder.icmp_signed(">", rows, I64(_SHORTEST))) as (usual, last):
                with usual:
                    _emit_tile(code, _Shape(_SHORT, full), bf16, arguments)
                with last:
                    _emit_tile(code, _Shape(_SHORTEST, full), bf16, arguments)
            with partial:
                vectors = builder.udiv(builder.add(width, I64(LANES - 1)), I64(LANES))
                for count in range(1, full + 1):
                    with builder.if_then(builder.icmp_signed("==", vectors, I64(count))):
                        emit_partial(code, _Shape(_SHORT if count == full else _TALL, count, masked=True), arguments)

    return operation(types.void, *[_INT] * 16)(tile)


def _strip_operation(panel: int, bf16: bool) -> Any:
    """Return the operation that computes whole tiles of a whole panel, one below another. `rows` counts the tiles."""

    def strip(builder: Any, *arguments: Any) -> None:
        left, row_step, depth_step, tiles, depth, right, pitch, out, out_step, add, bias, rectify, gate = arguments
        with cgutils.for_range(builder, tiles) as loop:
            top = builder.mul(loop.index, I64(_SHORT))
            down = builder.mul(top, out_step)
            own_gate = builder.select(builder.icmp_signed("!=", gate, I64(0)), builder.add(gate, down), gate)
            factors = builder.add(left, builder.mul(top, row_step)), row_step, depth_step, None, depth, right, pitch
            result = None, builder.add(out, down), out_step, add, bias, rectify, own_gate
            _emit_tile(VectorBuilder(builder), _Shape(_SHORT, panel // LANES, plain=True), bf16, factors + result)

    return operation(types.void, *[_INT] * 13)(strip)


@operation(types.void, _INT, _INT, _INT)
def _copy_lanes(builder: Any, target: Any, source: Any, count: Any) -> None:
    code = VectorBuilder(builder)
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES))) as (whole, partial):
        with whole:
            code.store(code.load(source), target)
        with partial:
            code.store(code.load(source, mask=code.mask(count)), target)


@operation(types.void, *[_INT] * 5)
def _fold_lanes(builder: Any, target: Any, low: Any, low_count: Any, high: Any, high_count: Any) -> None:
    """Round two runs of floats to bfloat16, and write one of each to a word."""
    code = VectorBuilder(builder)

    def rounded(address: Any, count: Any) -> Any:
        value = code.load(address, mask=code.mask(count))
        bits = builder.bitcast(value, WORDS)
        nearest = builder.add(bits, WORDS([0x8000] * LANES))
        return builder.select(builder.fcmp_unordered("uno", value, value), WORDS([0x7FC00000] * LANES), nearest)

    lower = builder.lshr(rounded(low, low_count), WORDS([16] * LANES))
    words = builder.or_(lower, builder.and_(rounded(high, high_count), WORDS([-0x10000] * LANES)))
    code.store(builder.bitcast(words, VECTOR), target)


@inline
def _fold(target: int, matrix: Any, count: int, depth: int) -> Any:
    """Round a matrix to bfloat16 at `target`, at half its depth. Returns the new matrix, and the address after it.

    Word k of a line holds its numbers k and k + half. A matrix is (address, step between lines, step in depth).
    """
    source, line_step, depth_step = matrix
    half = (depth + 1) // 2
    along = depth_step == 4
    runs, length, step = (count, half, line_step) if along else (half, count, depth_step)
    pitch = 4 * round_up(length, LANES)
    for run in range(runs):
        high_length = depth - half if along else length * (run + half < depth)
        for i in range(0, length, LANES):
            low = source + run * step + 4 * i
            _fold_lanes(target + run * pitch + 4 * i, low, length - i, low + half * depth_step, high_length - i)
    return ((target, pitch, 4) if along else (target, 4, pitch)), target + runs * pitch


@inline
def _pack(target: int, room: int, right: Any, width: int, depth: int, panel: int) -> None:
    """Copy a block into panels that lie `room` bytes apart, reading along whichever of its axes is contiguous."""
    source, column_step, depth_step = right
    if column_step == 4:
        for k in range(depth):
            for j in range(0, width, LANES):
                pitch = 4 * min(panel, round_up(width - (j & -panel), LANES))
                place = target + j // panel * room + k * pitch + 4 * (j & (panel - 1))
                prefetch(source + (k + _AHEAD) * depth_step + 4 * j)
                _copy_lanes(place, source + k * depth_step + 4 * j, width - j)
    else:
        for j in range(0, width, LANES):
            pitch = 4 * min(panel, round_up(width - (j & -panel), LANES))
            place = target + j // panel * room + 4 * (j & (panel - 1))
            transpose(place, pitch, source + j * column_step, column_step, min(LANES, width - j), depth, False)


# Each build binds its own.
_BF16 = False
_PANEL, _BLOCK_FLOATS, _BLOCK_DEPTH = WIDE
_tile: Any = None
_strip: Any = None


def _product(
    rows: int, width: int, depth: int,
    a: int, a_row_step: int, a_depth_step: int,
    b: int, b_depth_step: int, b_column_step: int,
    out: int, out_step: int, out_column_step: int,
    add: int, bias: int, rectify: int, gate: int, scratch: int,
) -> None:  # fmt: skip
    left = (a, a_row_step, a_depth_step)
    right = (b, b_column_step, b_depth_step)
    if out_column_step != 4:  # then its transpose is the product of the transposes
        rows, width, left, right, out_step = width, rows, right, left, out_column_step
    if _BF16:
        left, free = _fold(scratch + 4 * _BLOCK_FLOATS, left, rows, depth)
        right, _ = _fold(free, right, width, depth)
        depth = (depth + 1) // 2
    # With few rows, fetching the right matrix takes as long as using it. Blocks are then about square, and each
    # tile fetches one cache line from every run of the next block.
    few_rows = rows < _FEW_ROWS and depth * width > _BLOCK_FLOATS
    # A copy is not repaid by a few rows, or if the right matrix stays in the nearest cache as it is.
    is_near = rows <= _BAND or depth * right[2] <= _NEAR_BYTES
    in_place = is_near and right[1] == 4 and width % LANES == 0 and not few_rows
    block_depth = round_up(-(-depth // -(-depth // (_SQUARE_DEPTH if few_rows else _BLOCK_DEPTH))), LANES)
    room = 4 * _PANEL * block_depth
    block_width = _BLOCK_FLOATS // (_PANEL * block_depth) * _PANEL
    for first in range(0, width, block_width):
        stop = min(first + block_width, width)
        band = _TALL if stop - first <= _PANEL - LANES else _BAND * max(_SHALLOW // depth, 1)
        for k in range(0, depth, block_depth):
            part = min(block_depth, depth - k)
            last = k + block_depth >= depth
            block = right[0] + first * right[1] + k * right[2]
            if not in_place:
                _pack(scratch, room, (block, right[1], right[2]), stop - first, part, _PANEL)
            ahead = right[0] + (stop * right[1] if last else first * right[1] + (k + block_depth) * right[2])
            ahead_stop = ahead + few_rows * (_LINE + 4 * (block_width if right[1] == 4 else block_depth))
            for top in range(0, rows, band):
                for j in range(first, stop, _PANEL):
                    columns = min(_PANEL, round_up(stop - j, LANES))
                    panel = block + 4 * (j - first) if in_place else scratch + (j - first) // _PANEL * room
                    pitch = right[2] if in_place else 4 * columns
                    finish = add != 0 or k > 0, bias + 4 * j if last and bias else 0, last and rectify != 0
                    bottom = min(top + band, rows)
                    tiles = 0 if few_rows or stop - j < _PANEL else (bottom - top) // _SHORT
                    place = top * out_step + 4 * j
                    _strip(
                        left[0] + top * left[1] + k * left[2], left[1], left[2], tiles, part, panel, pitch,
                        out + place, out_step, finish[0], finish[1], finish[2], gate + place if last and gate else 0,
                    )  # fmt: skip
                    i = top + tiles * _SHORT
                    while i < bottom:
                        place = i * out_step + 4 * j
                        run_step = max(right[1], right[2]) * (ahead < ahead_stop)
                        _tile(
                            left[0] + i * left[1] + k * left[2], left[1], left[2], rows - i, part, panel, pitch,
                            stop - j, out + place, out_step, finish[0], finish[1], finish[2],
                            gate + place if last and gate else 0, ahead if run_step else scratch, run_step,
                        )  # fmt: skip
                        ahead += _LINE
                        i += _SHORT if columns == _PANEL else _TALL


@functools.cache
def tiled_product(tiling: Tiling, *, bf16: bool) -> Routine:
    """Build the routine that does what `Gemm.multiply` says. One build serves every shape and layout.

    It takes the rows, width and depth; then a, b and out, each as its address and its two strides; then add, bias,
    rectify and gate; and last `scratch_floats` of memory. No axis may be empty, and each matrix must be contiguous
    along one of them.
    """
    sizes = {"_PANEL": tiling.panel, "_BLOCK_FLOATS": tiling.block_floats, "_BLOCK_DEPTH": tiling.block_depth}
    bindings = {"_BF16": bf16, **sizes}
    bindings |= {"_tile": _tile_operation(tiling.panel, bf16), "_strip": _strip_operation(tiling.panel, bf16)}
    return Routine(_product, variant=f"{tiling.panel}_{bf16:d}", inlines=[wide_vectors.__file__], **bindings)


def scratch_floats(tiling: Tiling, rows: int, width: int, depth: int, *, bf16: bool) -> int:
    """Return how much memory a product needs: a block of panels, and with `bf16` both matrices folded."""
    return tiling.block_floats + bf16 * (rows + width + 2 * LANES) * (depth // 2 + LANES)
