"""A matrix product for AVX-512, with the bias and the ReLU done while the sums are still in registers.

The right matrix is copied, a block at a time, into panels of up to 64 columns. A tile of the result, a few rows of one
panel, then stays in registers for the block's whole depth. The left matrix is read where it lies, one number at a
time, so it may have any strides.

For bfloat16, both matrices are first folded to half their depth, with two rounded numbers in each 32-bit word.
Only the multiplying instruction differs after that.
"""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from ...tables.kernels.jit import inline
from ...tables.kernels.simd import address_of, operation, prefetch
from .avx512 import I64, LANES, VECTOR, WORDS, ZEROS, VectorBuilder, transpose, vector_kernel

PANEL = 64
BLOCK_FLOATS = 3 << 15  # the panels of one block take well under the second-level cache
_BLOCK_DEPTH = 512
_SQUARE_DEPTH = 256
_FEW_ROWS = 256
# rows that the copy fetches ahead, and the bytes of a cache line
_AHEAD = 8
_LINE = 64
# a tile's rows; a full panel takes fewer, to stay within 32 registers
_TALL = 8
_SHORT = 6

_INT = types.int64


def _multiply_add(code: VectorBuilder, left: Any, right: Any, total: Any, bf16: bool) -> Any:
    if not bf16:
        return code.call("llvm.fmuladd.v16f32", VECTOR, left, right, total)
    binding.initialize_native_asmparser()  # LLVM's own name for this instruction changes its type between versions
    kind = ir.FunctionType(VECTOR, [VECTOR] * 3)
    return code.builder.asm(kind, "vdpbf16ps $2, $1, $0", "=v,v,v,0", [left, right, total], side_effect=False)


def _emit_tile(code: VectorBuilder, vectors: int, bf16: bool, arguments: Any) -> None:
    """Emit the code for one tile of the result, `vectors` registers wide.

    `bias` and `gate` are addresses or 0. `ahead` is an address to prefetch, and its step for each step in depth.
    """
    left, row_step, depth_step, rows, depth, panel, width, out, out_step, add, bias, rectify, gate, *ahead = arguments
    builder = code.builder
    height = _SHORT if vectors * LANES == PANEL else _TALL
    columns = [(4 * LANES * v, code.mask(width, LANES * v) if v == vectors - 1 else None) for v in range(vectors)]
    totals = [[cgutils.alloca_once(builder, VECTOR) for _ in columns] for _ in range(height)]
    outs = code.rows(out, out_step, rows, height)
    cells = [(totals[row][v], outs[row], *columns[v]) for row in range(height) for v in range(vectors)]

    for total, *_ in cells:
        builder.store(ZEROS, total)
    lefts = code.rows(left, row_step, rows, height)
    with cgutils.for_range(builder, depth) as loop:
        line = builder.add(panel, builder.mul(loop.index, I64(4 * LANES * vectors)))
        rights = [code.load(line, offset) for offset, _ in columns]
        along = builder.mul(loop.index, depth_step)
        code.prefetch(builder.add(ahead[0], builder.mul(loop.index, ahead[1])))
        for row, row_totals in zip(lefts, totals, strict=True):
            number = code.splat(builder.load(code.pointer(builder.add(row, along), 0, ir.FloatType())))
            for right, total in zip(rights, row_totals, strict=True):
                builder.store(_multiply_add(code, number, right, builder.load(total), bf16), total)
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


def _tile_operation(bf16: bool) -> Any:
    def tile(builder: Any, vectors: Any, *arguments: Any) -> None:
        for count in range(1, PANEL // LANES + 1):
            with builder.if_then(builder.icmp_signed("==", vectors, I64(count))):
                _emit_tile(VectorBuilder(builder), count, bf16, arguments)

    return operation(types.void, *[_INT] * 16)(tile)


_tile = _tile_operation(bf16=False)


@operation(types.void, _INT, _INT, _INT)
def _copy_lanes(builder: Any, target: Any, source: Any, count: Any) -> None:
    code = VectorBuilder(builder)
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
def _whole(count: int, unit: int) -> int:
    """Round `count` up to a multiple of `unit`."""
    return (count + unit - 1) // unit * unit


@inline
def _fold(target: int, matrix: Any, count: int, depth: int) -> Any:
    """Round a matrix to bfloat16 at `target`, at half its depth. Returns the new matrix, and the address after it.

    Word k of a line holds its numbers k and k + half. A matrix is (address, step between lines, step in depth).
    """
    source, line_step, depth_step = matrix
    half = (depth + 1) // 2
    along = depth_step == 4
    runs, length, step = (count, half, line_step) if along else (half, count, depth_step)
    pitch = 4 * _whole(length, LANES)
    for run in range(runs):
        high_length = depth - half if along else length * (run + half < depth)
        for i in range(0, length, LANES):
            low = source + run * step + 4 * i
            _fold_lanes(target + run * pitch + 4 * i, low, length - i, low + half * depth_step, high_length - i)
    return ((target, pitch, 4) if along else (target, 4, pitch)), target + runs * pitch


@inline
def _pack(target: int, room: int, right: Any, width: int, depth: int) -> None:
    """Copy a block into panels that lie `room` bytes apart, reading along whichever of its axes is contiguous."""
    source, column_step, depth_step = right
    if column_step == 4:
        for k in range(depth):
            for j in range(0, width, LANES):
                pitch = 4 * min(PANEL, _whole(width - (j & -PANEL), LANES))
                place = target + (j >> 6) * room + k * pitch + 4 * (j & (PANEL - 1))
                prefetch(source + (k + _AHEAD) * depth_step + 4 * j)
                _copy_lanes(place, source + k * depth_step + 4 * j, width - j)
    else:
        for j in range(0, width, LANES):
            pitch = 4 * min(PANEL, _whole(width - (j & -PANEL), LANES))
            place = target + (j >> 6) * room + 4 * (j & (PANEL - 1))
            transpose(place, pitch, source + j * column_step, column_step, min(LANES, width - j), depth, False)


_BF16 = False


def _product(a: Any, b: Any, out: Any, add: bool, bias: Any, rectify: bool, gate: Any, scratch: Any) -> int:
    rows = len(a)
    depth = len(b)
    width = b.shape[1]
    left = (address_of(a), a.strides[0], a.strides[1])
    right = (address_of(b), b.strides[1], b.strides[0])
    out_step = out.strides[0]
    panels = address_of(scratch)
    if out.strides[1] != 4:  # then its transpose is the product of the transposes
        rows, width, left, right, out_step = width, rows, right, left, out.strides[1]
    needed = BLOCK_FLOATS
    if _BF16:
        needed += (_whole(rows, LANES) + _whole(width, LANES)) * _whole(depth, 2 * LANES) // 2
    if needed > len(scratch):
        return needed
    if _BF16:
        left, free = _fold(panels + 4 * BLOCK_FLOATS, left, rows, depth)
        right, _ = _fold(free, right, width, depth)
        depth = (depth + 1) // 2
    # With few rows, fetching the right matrix takes as long as using it. Blocks are then about square, and each
    # tile fetches one cache line from every run of the next block.
    few_rows = rows < _FEW_ROWS and depth * width > BLOCK_FLOATS
    block_depth = _whole(-(-depth // -(-depth // (_SQUARE_DEPTH if few_rows else _BLOCK_DEPTH))), LANES)
    room = 4 * PANEL * block_depth
    block_width = BLOCK_FLOATS // (PANEL * block_depth) * PANEL
    for first in range(0, width, block_width):
        stop = min(first + block_width, width)
        band = _TALL if stop - first <= PANEL - LANES else _TALL * _SHORT // 2
        for k in range(0, depth, block_depth):
            part = min(block_depth, depth - k)
            last = k + block_depth >= depth
            _pack(panels, room, (right[0] + first * right[1] + k * right[2], right[1], right[2]), stop - first, part)
            ahead = right[0] + (stop * right[1] if last else first * right[1] + (k + block_depth) * right[2])
            ahead_stop = ahead + few_rows * (_LINE + 4 * (block_width if right[1] == 4 else block_depth))
            for top in range(0, rows, band):
                for j in range(first, stop, PANEL):
                    vectors = min(PANEL, stop - j + LANES - 1) // LANES
                    for i in range(top, min(top + band, rows), _SHORT if vectors * LANES == PANEL else _TALL):
                        place = i * out_step + 4 * j
                        run_step = max(right[1], right[2]) * (ahead < ahead_stop)
                        _tile(
                            vectors, left[0] + i * left[1] + k * left[2], left[1], left[2], rows - i, part,
                            panels + (j - first) // PANEL * room, stop - j, address_of(out) + place, out_step,
                            add or k > 0, address_of(bias) + 4 * j if last and len(bias) else 0,
                            last and rectify, address_of(gate) + place if last and len(gate) else 0,
                            ahead if run_step else panels, run_step,
                        )  # fmt: skip
                        ahead += _LINE
    return 0


@functools.cache
def tiled_product(*, bf16: bool) -> Any:
    """Build the kernel behind `Gemm.multiply`.

    It returns 0 or, if `scratch` is short, does nothing and returns how many floats that must hold.
    No axis may be empty, and each matrix must be contiguous along one of them. One build serves every such layout.
    """
    bindings = {"_BF16": True, "_tile": _tile_operation(bf16=True)} if bf16 else {}
    product = vector_kernel(_product, "bf16" if bf16 else "", **bindings)
    matrix, vector = (types.Array(types.float32, axes, "A", readonly=True) for axes in (2, 1))
    product.compile((matrix, matrix, matrix, types.boolean, vector, types.boolean, matrix, vector))
    product.disable_compile()
    return product
