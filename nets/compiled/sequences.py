"""The routines that pool a sequence. They read its items in the table, and add their gradients there, with no copy.

Row r has the items from `starts[r]` to `starts[r + 1]`, oldest first, and `sources` has each item's row of the lookup.
A packed array has an entry for each item. `nets/layers/sequences.py` has the formulas.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from ...tables.kernels.jit import inline
from ...tables.kernels.program import Instruction, Operand
from ...tables.kernels.routines import Routine, call, float_at, int32_at, int64_at, set_float, set_int32, set_int64
from ...tables.kernels.simd import Lanes, add_row, clear_row, copy_row, dot_rows, operation, spans
from ..blob import aligned
from ..kernels import sequences
from ..kernels.sequences import LEAST_EXPONENT
from .linear import sum_rows
from .lowering import Instructions, LoweredLayer, Matrix, Values, require

_INT = types.int64


@dataclass(kw_only=True)
class Items(Values):
    """A sequence's vectors, which stay in the table. `data` and `grad` are not used."""

    length: int
    dim: int
    starts: NDArray[np.int64]
    sources: NDArray[np.int32]
    table: tuple[Operand, Operand]  # the address of the first column, and the bytes between rows
    table_grads: tuple[Operand, Operand]

    def operands(self, rows: Operand) -> tuple[Operand, ...]:
        return rows, self.starts, self.sources, *self.table, self.dim


@Routine
def find_items(
    rows: int, slots: int, slot: int, inverse: int, offsets: int, length: int, starts: int, sources: int
) -> None:
    count = 0
    for row in range(rows):
        cell = row * slots + slot
        first, stop = (int64_at(offsets, cell), int64_at(offsets, cell + 1)) if offsets else (cell, cell + 1)
        for key in range(max(first, stop - length), stop):
            set_int32(sources, count, int32_at(inverse, key))
            count += 1
        set_int64(starts, row + 1, count)


class LoweredSequence(LoweredLayer):
    def setup(self) -> None:
        conf = self.layer.proto.sequence_embedding_conf
        table = self._table = self.lowering.tables[conf.table]
        require(table.use.is_trained and not table.use.is_summed and not table.features.counters)
        length, dim = self.layer.shape
        column = 4 * (table.use.hidden_counters + conf.first_column)
        self.output = self._items = Items(
            length * dim,
            None,
            None,
            length=length,
            dim=dim,
            starts=np.zeros(self.lowering.most_rows + 1, np.int64),
            sources=self.lowering.buffer(length).view(np.int32),
            table=(table.values + column, table.values_step),
            table_grads=(table.grads + column, table.grads_step),
        )

    def forward(self) -> Instructions:
        table = self._table
        items = self._items
        slots = table.features.slots
        cells = self.lowering.rows, len(slots), slots.index(self.layer.slots[0]), table.inverse, table.offsets
        yield Instruction(find_items, *cells, items.length, items.starts, items.sources)


@partial(Routine, inlines=[sequences.__file__])
def pool_items(
    rows: int, starts: int, sources: int, table: int, step: int, dim: int,
    age_bias: int, shares: int, has_scores: int, out: int,
) -> None:  # fmt: skip
    """Add each age's bias to any scores in `shares`, turn those into each row's softmax, and sum the items by it."""
    for row in range(rows):
        first = int64_at(starts, row)
        stop = int64_at(starts, row + 1)
        highest = np.float32(-np.inf)
        for item in range(first, stop):
            score = float_at(age_bias, stop - 1 - item) + (float_at(shares, item) if has_scores else np.float32(0))
            set_float(shares, item, score)
            highest = max(highest, score)
        total = np.float32(0)
        for item in range(first, stop):
            set_float(shares, item, math.exp(max(float_at(shares, item) - highest, np.float32(LEAST_EXPONENT))))
            total += float_at(shares, item)
        clear_row(out + 4 * dim * row, dim)
        for item in range(first, stop):
            set_float(shares, item, float_at(shares, item) / total)
            add_row(out + 4 * dim * row, table + step * int32_at(sources, item), dim, float_at(shares, item))


@Routine
def pool_items_back(
    rows: int, starts: int, sources: int, table: int, step: int, dim: int,
    grads: int, grads_step: int, shares: int, grad: int, score_grads: int, age_grads: int, length: int,
) -> None:  # fmt: skip
    """From the gradient of the sums, fill those of the scores and the biases, and add to the table's."""
    clear_row(age_grads, length)
    for row in range(rows):
        first = int64_at(starts, row)
        stop = int64_at(starts, row + 1)
        own = grad + 4 * dim * row
        mean = np.float32(0)
        for item in range(first, stop):
            set_float(score_grads, item, dot_rows(own, table + step * int32_at(sources, item), dim))
            mean += float_at(shares, item) * float_at(score_grads, item)
            add_row(grads + grads_step * int32_at(sources, item), own, dim, float_at(shares, item))
        for item in range(first, stop):
            set_float(score_grads, item, float_at(shares, item) * (float_at(score_grads, item) - mean))
            set_float(age_grads, stop - 1 - item, float_at(age_grads, stop - 1 - item) + float_at(score_grads, item))


class LoweredRecencyPooling(LoweredLayer):
    reads = (Items,)
    has_scores = False

    def setup(self) -> None:
        super().setup()
        items = self.sources[0]
        assert isinstance(items, Items)
        self.items = items
        self.operands = items.operands(self.lowering.rows)
        self.shares = self.lowering.buffer(items.length)
        self.score_grads = self.lowering.buffer(items.length)

    def forward(self) -> Instructions:
        age_bias = self.lowering.value_of(self.layer.age_bias)
        yield Instruction(pool_items, *self.operands, age_bias, self.shares, self.has_scores, self.output.data)

    def backward(self) -> Instructions:
        grads = self.output.grad, self.score_grads, self.lowering.grad_of(self.layer.age_bias)
        yield Instruction(
            pool_items_back, *self.operands, *self.items.table_grads, self.shares, *grads, self.items.length
        )


# Attention multiplies an item x, and its product with the candidate c, by the two halves W and V of a weight. That is
# x (W + diag(c) V). So each row makes this one matrix, and its items need only half the multiplications.


@operation(types.void, _INT, _INT, _INT, _INT, types.float32)
def _scaled_sum(builder: Any, target: Any, first: Any, second: Any, width: Any, scale: Any) -> None:
    """Set a row to `first` plus `scale` times `second`."""
    for span in spans(builder, width):
        span[target] = span[first] + span[second] * Lanes.of(builder, scale)


@operation(types.void, _INT, _INT, _INT, _INT, _INT)
def _weighted_sum(builder: Any, target: Any, first: Any, second: Any, width: Any, scales: Any) -> None:
    """Do the same with a scale for each column."""
    for span in spans(builder, width):
        span[target] = span[first] + span[second] * span[scales]


@operation(types.void, _INT, _INT, _INT, _INT, _INT, types.float32)
def _score_back(builder: Any, hidden: Any, weight: Any, weight_grad: Any, total: Any, width: Any, grad: Any) -> None:
    """From one score's gradient, add to its weight's, and replace the hidden units by theirs, summed in `total`."""
    for span in spans(builder, width):
        units = span[hidden]
        span[weight_grad] += units * Lanes.of(builder, grad)
        unit_grads = units.if_above(0, span[weight] * Lanes.of(builder, grad), 0)
        span[hidden] = unit_grads
        span[total] += unit_grads


@inline
def _gather_items(first: int, count: int, sources: int, table: int, step: int, dim: int, items: int) -> None:
    for place in range(count):
        copy_row(items + 4 * dim * place, table + step * int32_at(sources, first + place), dim)


@Routine
def attend(
    rows: int, starts: int, sources: int, table: int, step: int, dim: int,
    units: int, candidates: int, weight: int, score_weight: int, by_row: int, hidden: int,
    product: int, scratch: int, matrix: int, items: int, scores: int,
) -> None:  # fmt: skip
    """Fill the packed `hidden` units and `scores`. `by_row` has the candidates' own part of the units."""
    for row in range(rows):
        first = int64_at(starts, row)
        count = int64_at(starts, row + 1) - first
        if not count:
            continue
        for i in range(dim):
            line = weight + 4 * units * i
            _scaled_sum(
                matrix + 4 * units * i, line, line + 4 * units * dim, units, float_at(candidates, row * dim + i)
            )
        _gather_items(first, count, sources, table, step, dim, items)
        call(
            product, count, units, dim, items, 4 * dim, 4, matrix, 4 * units, 4,
            hidden + 4 * units * first, 4 * units, 4, 0, by_row + 4 * units * row, 1, 0, scratch,
        )  # fmt: skip
        for item in range(first, first + count):
            set_float(scores, item, dot_rows(hidden + 4 * units * item, score_weight, units))


@Routine
def scores_back(
    rows: int, starts: int, units: int, score_weight: int, score_grads: int, hidden: int, by_row: int, weight_grad: int
) -> None:
    """Fill the gradient of the scores' weight, and replace `hidden` and `by_row` by their gradients."""
    clear_row(weight_grad, units)
    clear_row(by_row, rows * units)
    for row in range(rows):
        for item in range(int64_at(starts, row), int64_at(starts, row + 1)):
            own = hidden + 4 * units * item
            _score_back(own, score_weight, weight_grad, by_row + 4 * units * row, units, float_at(score_grads, item))


@Routine
def attend_to_weights(
    rows: int, starts: int, sources: int, table: int, step: int, dim: int,
    units: int, candidates: int, weight: int, hidden_grads: int,
    product: int, scratch: int, matrix: int, items: int, weight_grad: int, candidate_grads: int,
) -> None:  # fmt: skip
    """From the hidden units' gradients, fill those of W and V, and add to the candidates'."""
    clear_row(weight_grad, 2 * dim * units)
    for row in range(rows):
        first = int64_at(starts, row)
        count = int64_at(starts, row + 1) - first
        if not count:
            continue
        _gather_items(first, count, sources, table, step, dim, items)
        call(
            product, dim, units, count, items, 4, 4 * dim, hidden_grads + 4 * units * first, 4 * units, 4,
            matrix, 4 * units, 4, 0, 0, 0, 0, scratch,
        )  # fmt: skip
        add_row(weight_grad, matrix, dim * units, 1)
        for i in range(dim):
            line = matrix + 4 * units * i
            of_products = 4 * units * (dim + i)
            add_row(weight_grad + of_products, line, units, float_at(candidates, row * dim + i))
            own = float_at(candidate_grads, row * dim + i)
            set_float(candidate_grads, row * dim + i, own + dot_rows(line, weight + of_products, units))


@Routine
def attend_to_items(
    rows: int, starts: int, sources: int, grads: int, grads_step: int, dim: int,
    units: int, candidates: int, weight: int, hidden_grads: int,
    product: int, scratch: int, matrix: int, items: int, transposed: int,
) -> None:  # fmt: skip
    """From the hidden units' gradients, add to the table's. `transposed` is memory for W and V."""
    for i in range(2 * dim):
        for unit in range(units):
            set_float(transposed, unit * 2 * dim + i, float_at(weight, i * units + unit))
    for row in range(rows):
        first = int64_at(starts, row)
        count = int64_at(starts, row + 1) - first
        if not count:
            continue
        for unit in range(units):
            line = transposed + 8 * dim * unit
            _weighted_sum(matrix + 4 * dim * unit, line, line + 4 * dim, dim, candidates + 4 * dim * row)
        call(
            product, count, dim, units, hidden_grads + 4 * units * first, 4 * units, 4, matrix, 4 * dim, 4,
            items, 4 * dim, 4, 0, 0, 0, 0, scratch,
        )  # fmt: skip
        for place in range(count):
            add_row(grads + grads_step * int32_at(sources, first + place), items + 4 * dim * place, dim, 1)


class LoweredAttention(LoweredRecencyPooling):
    has_scores = True

    def setup(self) -> None:
        super().setup()
        lowering = self.lowering
        self._candidates = candidates = self.sources[1]
        require(type(candidates) is Values and candidates.grad is not None)
        dim = self.items.dim
        self._units = units = self.layer.bias.size
        weight = lowering.value_of(self.layer.weight)
        self._factors = units, candidates.data, weight
        self._of_candidate = Matrix(weight, 4 * units).from_row(2 * dim)
        self._by_row = lowering.buffer(units)
        self._hidden = lowering.buffer(self.items.length * units)
        gemm = lowering.float32_gemm
        self._memory = gemm.routine, gemm.scratch_for(0, 0, 0), aligned(dim * units), aligned(self.items.size)

    def forward(self) -> Instructions:
        lowering = self.lowering
        dim = self.items.dim
        factors = Matrix(self._candidates.data, 4 * dim), self._of_candidate, Matrix(self._by_row, 4 * self._units)
        yield lowering.product((lowering.rows, self._units, dim), *factors, bias=lowering.value_of(self.layer.bias))
        kept = lowering.value_of(self.layer.score_weight), self._by_row, self._hidden
        yield Instruction(attend, *self.operands, *self._factors, *kept, *self._memory, self.shares)
        yield from super().forward()

    def backward(self) -> Instructions:
        yield from super().backward()
        lowering = self.lowering
        layer = self.layer
        items = self.items
        rows = lowering.rows
        units = self._units
        of_scores = lowering.value_of(layer.score_weight), self.score_grads, self._hidden, self._by_row
        yield Instruction(scores_back, rows, items.starts, units, *of_scores, lowering.grad_of(layer.score_weight))
        yield Instruction(sum_rows, rows, units, self._by_row, lowering.grad_of(layer.bias))

        candidates = self._candidates
        by_row = Matrix(self._by_row, 4 * units)
        weight_grad = Matrix(lowering.grad_of(layer.weight), 4 * units)
        own = Matrix(candidates.data, 4 * items.dim).transposed()
        yield lowering.product((items.dim, units, rows), own, by_row, weight_grad.from_row(2 * items.dim))
        target = Matrix(candidates.grad, 4 * items.dim)
        back = self._of_candidate.transposed()
        yield lowering.product((rows, items.dim, units), by_row, back, target, add=candidates.begin_grad())

        of_hidden = *self._factors, self._hidden, *self._memory
        yield Instruction(attend_to_weights, *self.operands, *of_hidden, weight_grad.start, candidates.grad)
        in_table = rows, items.starts, items.sources, *items.table_grads, items.dim
        yield Instruction(attend_to_items, *in_table, *of_hidden, aligned(2 * items.dim * units))
