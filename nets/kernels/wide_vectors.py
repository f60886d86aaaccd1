"""Code generation for sixteen floats at a time, with masks for the edges: portable LLVM, one register in AVX-512."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from ...tables.kernels.jit import inline, kernel
from ...tables.kernels.simd import call_llvm, operation, splat

LANES = 16

I32 = ir.IntType(32)
I64 = ir.IntType(64)
VECTOR = ir.VectorType(ir.FloatType(), LANES)
WORDS = ir.VectorType(I32, LANES)
ZEROS = VECTOR(None)


def vector_kernel(function: Callable[..., Any], variant: str = "", **bindings: Any) -> Any:
    """Declare a kernel that inlines from this file, and so must be compiled again when this file changes."""
    return kernel(function, variant=variant, inlines=[__file__], **bindings)


@inline
def round_up(count: int, unit: int) -> int:
    """Round `count` up to a multiple of `unit`."""
    return (count + unit - 1) // unit * unit


class VectorBuilder:
    """Emits operations on whole registers. Addresses are integers, and offsets are in bytes."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        return call_llvm(self.builder, name, result, *arguments)

    def pointer(self, address: Any, offset: int, kind: Any = VECTOR) -> Any:
        return self.builder.inttoptr(self.builder.add(address, I64(offset)), kind.as_pointer())

    def splat(self, scalar: Any) -> Any:
        return splat(self.builder, scalar, LANES)

    def mask(self, count: Any, first: int = 0) -> Any:
        """Select the lanes, numbered from `first`, that are below `count`."""
        numbers = WORDS(list(range(first, first + LANES)))
        return self.builder.icmp_signed("<", numbers, self.splat(self.builder.trunc(count, I32)))

    def load(self, address: Any, offset: int = 0, mask: Any = None) -> Any:
        if mask is None:
            return self.builder.load(self.pointer(address, offset), align=4)
        return self.call("llvm.masked.load.v16f32.p0", VECTOR, self.pointer(address, offset), I32(4), mask, ZEROS)

    def store(self, value: Any, address: Any, offset: int = 0, mask: Any = None) -> None:
        if mask is None:
            self.builder.store(value, self.pointer(address, offset), align=4)
        else:
            self.call("llvm.masked.store.v16f32.p0", ir.VoidType(), value, self.pointer(address, offset), I32(4), mask)

    def prefetch(self, address: Any) -> None:
        """Start loading a line into the second-level cache. Any address is safe."""
        self.call("llvm.prefetch.p0", ir.VoidType(), self.pointer(address, 0, ir.IntType(8)), I32(0), I32(2), I32(1))

    def rows(self, first: Any, step: Any, valid: Any, count: int) -> list[Any]:
        """Compute the addresses of `count` rows. The last valid one stands in for those past it, to save a branch."""
        builder = self.builder
        last = builder.sub(valid, I64(1))
        numbers = (self.call("llvm.smin.i64", I64, I64(row), last) for row in range(count))
        return [builder.add(first, builder.mul(number, step)) for number in numbers]

    def when(self, flag: Any) -> Any:
        """Open a block that runs if the integer `flag` is not 0."""
        return self.builder.if_then(self.builder.icmp_signed("!=", flag, I64(0)))


@operation(types.void, *[types.int64] * 7)
def _transpose_square(builder: Any, *arguments: Any) -> None:
    """Transpose up to 16 by 16 floats, by four perfect shuffles."""
    target, target_step, source, source_step, rows, columns, add = arguments
    code = VectorBuilder(builder)
    half = LANES // 2
    lines = [code.load(row, mask=code.mask(columns)) for row in code.rows(source, source_step, rows, LANES)]
    zips = [WORDS([first + lane // 2 + LANES * (lane % 2) for lane in range(LANES)]) for first in (0, half)]
    for _ in range(4):
        lines = [builder.shuffle_vector(lines[i], lines[i + half], order) for i in range(half) for order in zips]
    mask = code.mask(rows)
    for number, line in enumerate(lines):
        with builder.if_then(builder.icmp_signed(">", columns, I64(number)), likely=True):
            place = builder.add(target, builder.mul(target_step, I64(number)))
            with builder.if_else(builder.icmp_signed("!=", add, I64(0))) as (adding, replacing):
                with adding:
                    code.store(builder.fadd(line, code.load(place, mask=mask)), place, mask=mask)
                with replacing:
                    code.store(line, place, mask=mask)


@vector_kernel
def transpose(target: int, target_step: int, source: int, source_step: int, rows: int, columns: int, add: bool) -> None:
    """Write, or add, the transpose of the source's rows and columns. A step is the bytes from one row to the next."""
    for i in range(0, rows, LANES):
        for j in range(0, columns, LANES):
            place = target + j * target_step + 4 * i
            corner = source + i * source_step + 4 * j
            _transpose_square(place, target_step, corner, source_step, rows - i, columns - j, add)
