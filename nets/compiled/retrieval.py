"""The routines of a retrieval model's loss: a softmax over the batch's distinct items, with the logQ correction."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ...tables.kernels.hashing import GOLDEN
from ...tables.kernels.program import Instruction
from ...tables.kernels.routines import Routine, array_at, call, float_at, int32_at, set_float, set_int32
from ...tables.kernels.simd import Lanes, Span, add_row, clear_row, copy_row, operation, splat, sum_over
from ..blob import Floats, aligned
from ..layer import Outcome
from .lowering import Instructions, LoweredLoss, require

_INT = types.int64
_LANES = 16  # a row of logits is padded to a multiple of this
_LEAST_EXPONENT = -60.0  # no denormal numbers
_ROUNDER = 1.5 * 2**23  # a float32 that has been added to this keeps no fraction
_LOSS, _WEIGHT = range(2)


def _exp(x: Lanes) -> Lanes:
    """Emit e to the power x, for x from -87 to 87, within about 1e-5: a power of 2 times a short Taylor series."""
    builder = x.builder
    shifted = x * math.log2(math.e) + _ROUNDER
    rest = x - (shifted - _ROUNDER) * math.log(2)
    series: Any = 1 / math.factorial(5)
    for power in range(4, -1, -1):
        series = rest * series + 1 / math.factorial(power)
    count = x.value.type.count
    words = ir.VectorType(ir.IntType(32), count)
    exponent = builder.shl(builder.bitcast(shifted.value, words), splat(builder, ir.IntType(32)(23), count))
    return Lanes(builder, builder.bitcast(builder.add(builder.bitcast(series.value, words), exponent), x.value.type))


@operation(types.float32, _INT, _INT)
def _highest(builder: Any, row: Any, width: Any) -> Any:
    kept = cgutils.alloca_once_value(builder, Span(builder, width.type(0), _LANES)[row].value)
    size = builder.mul(width, width.type(4))
    with cgutils.for_range_slice(builder, size.type(0), size, size.type(4 * _LANES)) as (offset, _):
        builder.store(Span(builder, offset, _LANES)[row].maximum(Lanes(builder, builder.load(kept))).value, kept)
    lanes = [Lanes.of(builder, builder.extract_element(builder.load(kept), width.type(lane))) for lane in range(_LANES)]
    while len(lanes) > 1:
        lanes = [left.maximum(right) for left, right in zip(lanes[::2], lanes[1::2], strict=True)]
    return lanes[0].first()


@operation(types.float32, _INT, _INT, types.float32)
def _exponentiate(builder: Any, row: Any, width: Any, highest: Any) -> Any:
    """Replace each logit by the exponential of its distance from the highest, and return their sum."""

    def term(span: Span) -> Lanes:
        distance = span[row] - Lanes.of(builder, highest)
        span[row] = power = _exp(Lanes.of(builder, ir.FloatType()(_LEAST_EXPONENT)).maximum(distance))
        return power

    return sum_over(builder, width, term).first()


@Routine
def find_items(
    rows: int, inverse: int, counts: int, step: int, count_grads: int, grads_step: int,
    own: int, firsts: int, corrections: int, seen: int, seen_bits: int, found: int,
) -> None:  # fmt: skip
    """Number the distinct items, note each one's first row and its correction, and count the batch for it.

    `own` gets each row's item, and `found` how many there are.
    """
    for entry in range(1 << seen_bits):
        set_int32(seen, entry, -1)
    count = 0
    for row in range(rows):
        source = int32_at(inverse, row)
        at: Any = np.int64((np.uint64(source) * GOLDEN) >> np.uint64(64 - seen_bits))
        while int32_at(seen, at) >= 0 and int32_at(inverse, int32_at(firsts, int32_at(seen, at))) != source:
            at = (at + 1) & ((1 << seen_bits) - 1)
        if int32_at(seen, at) < 0:
            set_int32(seen, at, count)
            set_int32(firsts, count, row)
            set_float(corrections, count, -math.log1p(max(float_at(counts + step * source, 0), np.float32(0))))
            if count_grads:
                set_float(count_grads + grads_step * source, 0, float_at(count_grads + grads_step * source, 0) + 1)
            count += 1
        set_int32(own, row, int32_at(seen, at))
    set_int32(found, 0, count)


@Routine
def score_items(
    rows: int, found: int, firsts: int, dim: int, queries: int, items: int, distinct: int, logits: int,
    product: int, scratch: int, corrections: int, sharpness: int,
) -> None:  # fmt: skip
    """Fill `distinct` with the distinct items' vectors times the sharpness, and `logits`, whose padding never wins."""
    count = int32_at(found, 0)
    width = -(-count // _LANES) * _LANES
    clear_row(distinct, width * dim)
    for item in range(count):
        add_row(distinct + 4 * dim * item, items + 4 * dim * int32_at(firsts, item), dim, float_at(sharpness, 0))
    for item in range(count, width):
        set_float(corrections, item, -1e30)
    call(
        product, rows, width, dim, queries, 4 * dim, 4, distinct, 4, 4 * dim, logits, 4 * width, 4,
        0, corrections, 0, 0, scratch,
    )  # fmt: skip


@Routine
def softmax_loss(
    rows: int, divisor: int, labels: int, weights: int, _scores: int, sums: int,
    found: int, own: int, logits: int, scales: int,
) -> None:  # fmt: skip
    """Sum the loss, and turn the logits into their gradient, which each row has yet to multiply by its scale."""
    width = -(-int32_at(found, 0) // _LANES) * _LANES
    totals = array_at(sums, 2, np.float64)
    for row in range(rows):
        line = logits + 4 * width * row
        weight = (float_at(labels, row) if labels else 1.0) * (float_at(weights, row) if weights else 1.0)
        logit = float_at(line, int32_at(own, row))
        highest = _highest(line, width)
        total = _exponentiate(line, width, highest)
        set_float(line, int32_at(own, row), float_at(line, int32_at(own, row)) - total)
        set_float(scales, row, weight / total / divisor)
        totals[_LOSS] += weight * (math.log(total) + highest - logit)
        totals[_WEIGHT] += weight


@Routine
def score_items_back(
    rows: int, found: int, firsts: int, dim: int, queries: int, item_grads: int, distinct: int, errors: int,
    product: int, scratch: int, scales: int, sharpness: int, query_grads: int, scaled: int,
) -> None:  # fmt: skip
    """Fill the towers' gradients. An item's goes to its first row. `scaled` is memory for a vector a row."""
    count = int32_at(found, 0)
    step = 4 * -(-count // _LANES) * _LANES
    call(product, rows, dim, count, errors, step, 4, distinct, 4 * dim, 4, scaled, 4 * dim, 4, 0, 0, 0, 0, scratch)
    clear_row(query_grads, rows * dim)
    for row in range(rows):
        at = 4 * dim * row
        add_row(query_grads + at, scaled + at, dim, float_at(scales, row))
        clear_row(scaled + at, dim)
        add_row(scaled + at, queries + at, dim, float_at(scales, row) * float_at(sharpness, 0))
    call(product, count, dim, rows, errors, 4, step, scaled, 4 * dim, 4, distinct, 4 * dim, 4, 0, 0, 0, 0, scratch)
    clear_row(item_grads, rows * dim)
    for item in range(count):
        copy_row(item_grads + 4 * dim * int32_at(firsts, item), distinct + 4 * dim * item, dim)


class LoweredRetrievalLoss(LoweredLoss):
    """The loss of two towers. A pass that trains gives no scores."""

    scores_a_row = 0
    needs_labels = False

    def setup(self) -> None:
        require(all(tower.grad is not None and not tower.begin_grad() for tower in self.sources[:2]))

    def forward(self) -> Instructions:
        lowering = self.lowering
        conf = self.layer.proto.retrievalloss_conf
        table = lowering.tables[conf.frequency_table]
        require(not (table.use.is_summed or table.use.hidden_counters))
        query, item, _ = self.sources
        dim = query.size
        most = lowering.most_rows + _LANES
        own, firsts = aligned(2 * most, np.int32).reshape(2, most)
        corrections, scales = aligned(2 * most).reshape(2, most)
        found = np.zeros(1, np.int32)
        bits = (2 * most).bit_length()
        counts = table.inverse, table.values, table.values_step, table.grads, table.grads_step
        seen = aligned(1 << bits, np.int32), bits
        yield Instruction(find_items, lowering.rows, *counts, own, firsts, corrections, *seen, found)

        logits = lowering.buffer(most)
        sharpness = np.array([1 / conf.temperature], np.float32)
        batch = lowering.rows, found, firsts, dim, query.data
        scratch = lowering.gemm.scratch_for(most, most, max(most, dim))
        memory = aligned(most * dim), logits, lowering.gemm.routine, scratch
        yield Instruction(score_items, *batch, item.data, *memory, corrections, sharpness)
        yield Instruction(softmax_loss, *lowering.loss_operands, found, own, logits, scales)
        yield Instruction(
            score_items_back, *batch, item.grad, *memory, scales, sharpness, query.grad, lowering.buffer(dim)
        )

    def fill(self, outcome: Outcome, scores: Floats, sums: list[float]) -> None:
        outcome.loss = sums[_LOSS]
        outcome.weight = sums[_WEIGHT]
