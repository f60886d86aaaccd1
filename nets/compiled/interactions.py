"""The routines of layers that multiply features with one another: FM terms, cross networks and mixtures of experts."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numba import types

from ...tables.kernels.program import Instruction, address
from ...tables.kernels.routines import Routine, array_at, emit_int32_at, float_at, int64_at, set_float
from ...tables.kernels.simd import add_row, clear_row, dot_rows, operation
from ..kernels import sequences
from ..kernels.sequences import LEAST_EXPONENT
from ..layers import interactions
from ..layers.interactions import cross, cross_back, emit_pairs_grad, emit_sum_pairs, shifts_back
from .linear import LoweredProjection
from .lowering import Instructions, LoweredLayer, Matrix, SlotVectors, require

_INT = types.int64


@operation(types.float32, *[_INT] * 5)
def _sum_pairs(builder: Any, total: Any, vectors: Any, places: Any, slots: Any, dim: Any) -> Any:
    return emit_sum_pairs(builder, total, vectors, slots, dim, partial(emit_int32_at, builder, places))


@operation(types.void, *[_INT] * 6, types.float32)
def _add_pairs_grad(builder: Any, *arguments: Any) -> None:
    target, total, vectors, places, slots, dim, grad = arguments
    emit_pairs_grad(builder, target, total, vectors, slots, dim, grad, partial(emit_int32_at, builder, places))


def _fm(rows: int, slots: int, dim: int, places: int, vectors: int, totals: int, out: int) -> None:
    for row in range(rows):
        set_float(out, row, _sum_pairs(totals + 4 * dim * row, vectors, places + 4 * slots * row, slots, dim))


def _fm_back(
    rows: int,
    slots: int,
    dim: int,
    places: int,
    vectors: int,
    totals: int,
    grad: int,
    starts: int,
    target: int,
    add: int,
) -> None:
    if not add:
        clear_row(target, dim * int64_at(starts, slots))
    for row in range(rows):
        own = places + 4 * slots * row
        _add_pairs_grad(target, totals + 4 * dim * row, vectors, own, slots, dim, float_at(grad, row))


_FM, _FM_BACK = (Routine(function, inlines=[interactions.__file__]) for function in (_fm, _fm_back))


class LoweredFM(LoweredLayer):
    reads = (SlotVectors,)

    def setup(self) -> None:
        super().setup()
        (source,) = self.sources
        require(isinstance(source, SlotVectors))
        assert isinstance(source, SlotVectors)
        self._source = source
        totals = self.lowering.buffer(source.dim)
        self._operands = self.lowering.rows, source.slots, source.dim, source.places, source.data, totals

    def forward(self) -> Instructions:
        yield Instruction(_FM, *self._operands, self.output.data)

    def backward(self) -> Instructions:
        source = self._source
        yield Instruction(_FM_BACK, *self._operands, self.output.grad, source.starts, source.grad, source.begin_grad())


def _cross(
    rows: int, depth: int, outputs: int, width: int, dots: int, gains: int, weight: int, bias: int, out: int
) -> None:
    cross(
        array_at(dots, (rows, depth + outputs), np.float32),
        array_at(weight, (depth + outputs, width), np.float32),
        array_at(bias, (depth, width), np.float32),
        array_at(gains, (rows, depth + 1), np.float32),
        array_at(out, (rows, outputs), np.float32),
    )


def _cross_back(
    rows: int, depth: int, outputs: int, dots: int, gains: int, grad: int, dot_grads: int, shift_grads: int
) -> None:
    summed = cross_back(
        array_at(dots, (rows, depth + outputs), np.float32),
        array_at(gains, (rows, depth + 1), np.float32),
        array_at(grad, (rows, outputs), np.float32),
        array_at(dot_grads, (rows, depth + outputs), np.float32),
    )
    kept = array_at(shift_grads, depth + outputs, np.float64)
    for column in range(len(kept)):
        kept[column] = summed[column]


def _shifts_back(
    depth: int, outputs: int, width: int, shift_grads: int, weight: int, bias: int, weight_grad: int, bias_grad: int
) -> None:
    shifts_back(
        array_at(shift_grads, depth + outputs, np.float64),
        array_at(weight, (depth + outputs, width), np.float32),
        array_at(bias, (depth, width), np.float32),
        array_at(weight_grad, (depth + outputs, width), np.float32),
        array_at(bias_grad, (depth, width), np.float32),
    )


_CROSS, _CROSS_BACK, _SHIFTS_BACK = (
    Routine(function, inlines=[interactions.__file__]) for function in (_cross, _cross_back, _shifts_back)
)


class LoweredCross(LoweredProjection):
    """The cross network, by the graph's own kernels."""

    def setup(self) -> None:
        super().setup()
        lowering = self.lowering
        self._columns, self._width = self.layer.weight.shape
        self._sizes = self._columns - self.output.size, self.output.size
        self._params = lowering.value_of(self.layer.weight), lowering.value_of(self.layer.bias)
        self._weight = Matrix(self._params[0], 4, 4 * self._width)
        self._dots = lowering.buffer(self._columns)
        self._gains = lowering.buffer(self._sizes[0] + 1)

    def forward(self) -> Instructions:
        yield from self.project(self._weight, self._columns, self._dots, None, rectify=False)
        shape = self.lowering.rows, *self._sizes, self._width
        yield Instruction(_CROSS, *shape, self._dots, self._gains, *self._params, self.output.data)

    def backward(self) -> Instructions:
        lowering = self.lowering
        dot_grads = lowering.buffer(self._columns)
        shift_grads = np.zeros(self._columns)
        grads = lowering.grad_of(self.layer.weight), lowering.grad_of(self.layer.bias)
        kept = self._dots, self._gains
        yield Instruction(_CROSS_BACK, lowering.rows, *self._sizes, *kept, self.output.grad, dot_grads, shift_grads)
        yield from self.project_back(self._weight, self._columns, dot_grads, grads[0])
        yield Instruction(_SHIFTS_BACK, *self._sizes, self._width, shift_grads, *self._params, *grads)


@partial(Routine, inlines=[sequences.__file__])
def mix_experts(rows: int, count: int, width: int, experts: int, shares: int, gate: int, out: int) -> None:
    """Set `shares` to the softmax of `gate`, and `out` to the experts' mean by them. `experts` has addresses."""
    for row in range(rows):
        first = row * count
        highest = float_at(gate, first)
        for i in range(first, first + count):
            highest = max(highest, float_at(gate, i))
        total = 0.0
        for i in range(first, first + count):
            set_float(shares, i, math.exp(max(float_at(gate, i) - highest, LEAST_EXPONENT)))
            total += float_at(shares, i)
        clear_row(out + 4 * width * row, width)
        for number in range(count):
            set_float(shares, first + number, float_at(shares, first + number) / total)
            expert = int64_at(experts, number) + 4 * width * row
            add_row(out + 4 * width * row, expert, width, float_at(shares, first + number))


@Routine
def gate_back(rows: int, count: int, width: int, experts: int, shares: int, grad: int, gate_grad: int) -> None:
    for row in range(rows):
        first = row * count
        mean = np.float32(0)
        for number in range(count):
            gain = dot_rows(grad + 4 * width * row, int64_at(experts, number) + 4 * width * row, width)
            set_float(gate_grad, first + number, gain)
            mean += gain * float_at(shares, first + number)
        for i in range(first, first + count):
            set_float(gate_grad, i, float_at(shares, i) * (float_at(gate_grad, i) - mean))


@Routine
def expert_back(rows: int, count: int, width: int, share: int, grad: int, target: int, add: int) -> None:
    """Give one expert its gradient. `share` is the address of its share in the first row."""
    if not add:
        clear_row(target, rows * width)
    for row in range(rows):
        add_row(target + 4 * width * row, grad + 4 * width * row, width, float_at(share, row * count))


class LoweredMixture(LoweredLayer):
    def setup(self) -> None:
        super().setup()
        self._gate, *self._experts = self.sources
        require(all(source.grad is not None for source in self.sources))
        self._shape = self.lowering.rows, len(self._experts), self.output.size
        self._addresses = np.array([address(np.asarray(expert.data)) for expert in self._experts], np.int64)
        self._shares = self.lowering.buffer(len(self._experts))

    def forward(self) -> Instructions:
        yield Instruction(mix_experts, *self._shape, self._addresses, self._shares, self._gate.data, self.output.data)

    def backward(self) -> Instructions:
        grad = self.output.grad
        require(not self._gate.begin_grad())
        yield Instruction(gate_back, *self._shape, self._addresses, self._shares, grad, self._gate.grad)
        for number, expert in enumerate(self._experts):
            yield Instruction(expert_back, *self._shape, self._shares[number:], grad, expert.grad, expert.begin_grad())
