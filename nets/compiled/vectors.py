"""The routines of the layers that add, multiply and normalise vectors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...tables.kernels.program import Instruction
from ...tables.kernels.routines import Routine, float_at, int32_at, int64_at, set_float
from ...tables.kernels.simd import add_row, clear_row, dot_rows
from ..layers import vectors
from ..layers.vectors import LEAST_LENGTH
from .lowering import Instructions, LoweredLayer, SlotVectors, require


@Routine
def add_vectors(rows: int, count: int, dim: int, source: int, places: int, sums: int, back: int) -> None:
    """Add each row's vectors to its sum or, going `back`, the sum to each. `places` is 0 if they lie in order."""
    for row in range(rows):
        total = sums + 4 * dim * row
        for place in range(row * count, (row + 1) * count):
            vector = source + 4 * dim * (int32_at(places, place) if places else place)
            add_row(vector if back else total, total if back else vector, dim, 1)


@Routine
def clear_vectors(rows: int, count: int, dim: int, target: int, starts: int) -> None:
    """Clear so many vectors for each row or, with `starts`, all those of `SlotVectors`."""
    clear_row(target, dim * (int64_at(starts, count) if starts else rows * count))


class LoweredAdd(LoweredLayer):
    reads = (SlotVectors,)

    def forward(self) -> Instructions:
        rows = self.lowering.rows
        dim = self.output.size
        yield Instruction(clear_vectors, rows, 1, dim, self.output.data, None)
        for source in self.sources:
            places = source.places if isinstance(source, SlotVectors) else None
            yield Instruction(add_vectors, rows, source.size // dim, dim, source.data, places, self.output.data, False)

    def backward(self) -> Instructions:
        dim = self.output.size
        for source in self.sources:
            if source.grad is None:
                continue
            shape = self.lowering.rows, source.size // dim, dim
            starts, places = (source.starts, source.places) if isinstance(source, SlotVectors) else (None, None)
            if not source.begin_grad():
                yield Instruction(clear_vectors, *shape, source.grad, starts)
            yield Instruction(add_vectors, *shape, source.grad, places, self.output.grad, True)


@Routine
def multiply(rows: int, width: int, left: int, right: int, target: int, add: int) -> None:
    for i in range(rows * width):
        set_float(target, i, float_at(left, i) * float_at(right, i) + (float_at(target, i) if add else np.float32(0)))


class LoweredMultiply(LoweredLayer):
    def forward(self) -> Instructions:
        left, right = self.sources
        yield Instruction(multiply, self.lowering.rows, left.size, left.data, right.data, self.output.data, False)

    def backward(self) -> Instructions:
        for source, other in zip(self.sources, self.sources[::-1], strict=True):
            if source.grad is not None:
                factors = self.output.grad, other.data
                yield Instruction(multiply, self.lowering.rows, source.size, *factors, source.grad, source.begin_grad())


def _normalize(rows: int, dim: int, source: int, out: int, grad: int, target: int) -> None:
    """Fill `out` or, if there is a `grad`, the source's gradient at `target`."""
    for row in range(rows):
        at = 4 * dim * row
        length: Any = math.sqrt(dot_rows(source + at, source + at, dim))
        scale = np.float32(1) / max(length, LEAST_LENGTH)
        if grad:
            clear_row(target + at, dim)
            add_row(target + at, grad + at, dim, scale)
            if length > LEAST_LENGTH:
                add_row(target + at, out + at, dim, -scale * dot_rows(out + at, grad + at, dim))
        else:
            clear_row(out + at, dim)
            add_row(out + at, source + at, dim, scale)


_NORMALIZE = Routine(_normalize, inlines=[vectors.__file__])


class LoweredNormalize(LoweredLayer):
    def forward(self) -> Instructions:
        (source,) = self.sources
        yield Instruction(_NORMALIZE, self.lowering.rows, source.size, source.data, self.output.data, None, None)

    def backward(self) -> Instructions:
        (source,) = self.sources
        require(not source.begin_grad())
        grads = self.output.grad, source.grad
        yield Instruction(_NORMALIZE, self.lowering.rows, source.size, source.data, self.output.data, *grads)
