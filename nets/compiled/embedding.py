"""An embedding layer's routines: pooling a table's rows, or finding the distinct vectors of each slot.

`rows`, `slots`, `inverse`, `offsets` and `weights` describe a batch's cells, as in `nets/kernels/embedding_bag.py`.
`chosen` lists `count` of the slots. `table` is the address of the layer's first column, and its rows are `step` apart.
`back` is 0 in the forward pass, and otherwise the factor of the gradients.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numba import types

from ...tables.kernels.hashing import GOLDEN
from ...tables.kernels.jit import inline
from ...tables.kernels.program import Instruction, Operand
from ...tables.kernels.routines import (
    Routine,
    call,
    emit_int32_at,
    float_at,
    int32_at,
    int64_at,
    set_float,
    set_int32,
    set_int64,
)
from ...tables.kernels.simd import add_row, clear_row, copy_row, operation, spans
from ..blob import aligned
from ..kernels import embedding_bag
from ..kernels.embedding_bag import add_pairs, add_pairs_grad
from ..layers import interactions
from ..layers.interactions import emit_pair_products
from .lowering import Instructions, LoweredLayer, SlotVectors, Values, require

_POOLED = -1  # as the source of a slot's first vector: each row has its own, pooled from its keys
_MOST_DISTINCT = 0.8  # of the rows; with more, sharing vectors saves less than it costs


@inline
def _bounds(offsets: int, cell: int) -> Any:
    return (int64_at(offsets, cell), int64_at(offsets, cell + 1)) if offsets else (cell, cell + 1)


@inline
def _weight(weights: int, key: int) -> Any:
    return float_at(weights, key) if weights else np.float32(1)


@inline
def _pool_single_weights(rows: int, slots: int, inverse: int, table: int, step: int, out: int, back: int) -> None:
    """Do as `pool` does for rows of one float, and all the slots, each with one unweighted key."""
    for row in range(rows):
        total = np.float32(back) * float_at(out, row) if back else np.float32(0)
        for cell in range(row * slots, (row + 1) * slots):
            weight = table + step * int32_at(inverse, cell)
            if back:
                set_float(weight, 0, float_at(weight, 0) + total)
            else:
                total += float_at(weight, 0)
        set_float(out, row, total)


@Routine
def pool(
    rows: int, slots: int, inverse: int, offsets: int, weights: int, chosen: int, count: int,
    table: int, step: int, dim: int, mean: int, vectors: int, back: int,
) -> None:  # fmt: skip
    """Pool the chosen slots into one vector for each row or, going `back`, add the vectors to their keys' rows."""
    if dim == 1 and count == slots and not (offsets or weights or mean):
        _pool_single_weights(rows, slots, inverse, table, step, vectors, back)
        return
    for row in range(rows):
        vector = vectors + 4 * dim * row
        keys = 0
        for member in range(count if mean else 0):
            start, stop = _bounds(offsets, row * slots + int64_at(chosen, member))
            keys += stop - start
        share = np.float32(max(back, 1)) / np.float32(max(keys, 1))
        if not back:
            clear_row(vector, dim)
        for member in range(count):
            start, stop = _bounds(offsets, row * slots + int64_at(chosen, member))
            for key in range(start, stop):
                other = table + step * int32_at(inverse, key)
                add_row(other if back else vector, vector if back else other, dim, share * _weight(weights, key))


@operation(types.void, *[types.int64] * 7)
def _pair_single_keys(builder: Any, *arguments: Any) -> None:
    """Do as `add_pairs` does for all the keys of one row, with the sums in registers."""
    pairs, total, inverse, count, table, step, dim = arguments
    source_of = partial(emit_int32_at, builder, inverse)
    for span in spans(builder, dim):
        span[pairs] = emit_pair_products(span, total, table, step, count, source_of)


def _pair(
    rows: int, slots: int, inverse: int, offsets: int, weights: int, chosen: int, count: int,
    table: int, step: int, grads: int, grads_step: int, dim: int, totals: int, vectors: int, back: int,
) -> None:  # fmt: skip
    """Sum the products of all pairs of the chosen slots' rows, and keep each row's sum in `totals`.

    Going `back`, `vectors` holds their gradient, which is added to the table's `grads`.
    """
    is_plain = count == slots and not (offsets or weights)
    for row in range(rows):
        vector = vectors + 4 * dim * row
        total = totals + 4 * dim * row
        if back > 1:
            add_row(vector, vector, dim, back - 1)
        if is_plain and not back:
            _pair_single_keys(vector, total, inverse + 4 * slots * row, slots, table, step, dim)
            continue
        if is_plain and dim == 16:  # with constants, the work on a key is a few instructions
            for key in range(row * slots, (row + 1) * slots):
                index = int32_at(inverse, key)
                add_pairs_grad(grads + grads_step * index, vector, total, table + step * index, 16, 1)
            continue
        if not back:
            clear_row(vector, dim)
            clear_row(total, dim)
        for member in range(count):
            start, stop = _bounds(offsets, row * slots + int64_at(chosen, member))
            for key in range(start, stop):
                index = int32_at(inverse, key)
                weight = _weight(weights, key)
                if back:
                    add_pairs_grad(grads + grads_step * index, vector, total, table + step * index, dim, weight)
                else:
                    add_pairs(vector, total, table + step * index, dim, weight)


pair = Routine(_pair, inlines=[embedding_bag.__file__, interactions.__file__])


@inline
def _has_single_keys(rows: int, slots: int, slot: int, offsets: int, weights: int) -> bool:
    for row in range(rows if offsets or weights else 0):
        start, stop = _bounds(offsets, row * slots + slot)
        if stop - start != 1 or _weight(weights, start) != 1:
            return False
    return True


@Routine
def find_vectors(
    rows: int, slots: int, inverse: int, offsets: int, weights: int, chosen: int, count: int,
    keys: int, starts: int, places: int, sources: int, recent: int, recent_bits: int,
) -> None:  # fmt: skip
    """Fill in the `starts` and `places` of `SlotVectors`, and the row of the lookup that is each vector's source.

    `recent` remembers one vector for each hash of a key. A key that it has forgotten only gets a second vector. The
    hash is not of the lookup's row, so that the result does not depend on the number of shards.
    """
    for entry in range(1 << recent_bits):
        set_int64(recent, entry, -1)
    shift = np.uint64(64 - recent_bits)
    start = 0
    for group in range(count):
        slot = int64_at(chosen, group)
        is_single = _has_single_keys(rows, slots, slot, offsets, weights)
        stop = start
        for row in range(rows if is_single else 0):
            key = _bounds(offsets, row * slots + slot)[0]
            source = int32_at(inverse, key)
            hashed = (np.uint64(int64_at(keys, key)) * GOLDEN) >> shift
            known = int64_at(recent, hashed) - (source << 32)
            is_new: Any = np.uint64(known - start) >= np.uint64(rows)  # or another row's, or another slot's
            place = stop if is_new else known
            set_int64(recent, hashed, (source << 32) + place)
            set_int32(sources, stop, source)
            set_int32(places, row * count + group, place)
            stop += is_new
        if not is_single or stop - start > _MOST_DISTINCT * rows:
            for row in range(rows):
                set_int32(places, row * count + group, start + row)
                source = int32_at(inverse, _bounds(offsets, row * slots + slot)[0]) if is_single else _POOLED
                set_int32(sources, start + row, source)
            stop = start + rows
        set_int64(starts, group + 1, stop)
        start = stop


@inline
def _move_rows(start: int, stop: int, sources: int, table: int, step: int, dim: int, vectors: int, back: int) -> None:
    for place in range(start, stop):
        if back:
            add_row(table + step * int32_at(sources, place), vectors + 4 * dim * place, dim, back)
        else:
            copy_row(vectors + 4 * dim * place, table + step * int32_at(sources, place), dim)


@Routine
def move_vectors(
    rows: int, slots: int, inverse: int, offsets: int, weights: int, chosen: int, count: int,
    table: int, step: int, dim: int, mean: int, vectors: int, back: int, starts: int, sources: int, pooling: int,
) -> None:  # fmt: skip
    """Fill `SlotVectors` from the table or, going `back`, add them to it. `pooling` is the routine `pool`."""
    for group in range(count):
        start = int64_at(starts, group)
        stop = int64_at(starts, group + 1)
        if start < stop and int32_at(sources, start) == _POOLED:
            slot = chosen + 8 * group
            own = vectors + 4 * dim * start
            call(pooling, rows, slots, inverse, offsets, weights, slot, 1, table, step, dim, mean, own, back)
        elif dim == 16:  # with a constant, a loop over a row is a few instructions
            _move_rows(start, stop, sources, table, step, 16, vectors, back)
        else:
            _move_rows(start, stop, sources, table, step, dim, vectors, back)


@Routine
def count_shows_and_clicks(
    rows: int, slots: int, inverse: int, offsets: int, grads: int, step: int, labels: int, label_count: int
) -> None:
    """Add 1 to the first column of each key's gradient, and to the second if its row's first label is a click."""
    for row in range(rows):
        clicks = np.float32(float_at(labels, row * label_count) > 0.5)
        for key in range(_bounds(offsets, row * slots)[0], _bounds(offsets, (row + 1) * slots - 1)[1]):
            counters = grads + step * int32_at(inverse, key)
            set_float(counters, 0, float_at(counters, 0) + 1)
            set_float(counters, 1, float_at(counters, 1) + clicks)


@Routine
def take_columns(rows: int, numbers: int, width: int, columns: int, count: int, out: int) -> None:
    for row in range(rows):
        for place in range(count):
            set_float(out, row * count + place, float_at(numbers, row * width + int64_at(columns, place)))


class LoweredInput(LoweredLayer):
    """A batch's numbers: all of them where they lie, or a copy of the chosen ones."""

    def setup(self) -> None:
        size = self.layer.output.size
        self.output = Values(size, self.lowering.buffer(size) if self.layer.columns else self.lowering.numbers, None)

    def forward(self) -> Instructions:
        if columns := self.layer.columns:
            numbers = self.lowering.rows, self.lowering.numbers, self.layer.width
            yield Instruction(take_columns, *numbers, np.array(columns), len(columns), self.output.data)


class LoweredEmbedding(LoweredLayer):
    """Gives one vector a row as plain values, and several as `SlotVectors`."""

    def setup(self) -> None:
        lowering = self.lowering
        conf = self.layer.proto.sparse_embedding_conf
        table = self._table = lowering.tables[conf.table]
        groups, self._dim = self.layer.shape
        self._pairs = conf.pooling == conf.PAIRS
        self._mean = conf.pooling == conf.MEAN
        require(not table.features.counters and (groups == 1 or not self._pairs))
        chosen = np.searchsorted(table.features.slots, self.layer.slots)
        require(len(set(self.layer.slots)) == len(chosen))
        slots = len(table.features.slots)
        self._cells = (lowering.rows, slots, table.inverse, table.offsets, table.key_weights, chosen, len(chosen))
        column = table.use.hidden_counters + conf.first_column
        self._values = table.values + 4 * column, table.values_step
        self._grads = table.grads + 4 * column, table.grads_step
        self.output = plain = lowering.new_output(self.layer)
        self._totals = lowering.buffer(self._dim * self._pairs)
        if groups > 1:
            places = aligned(lowering.most_rows * groups, np.int32)
            starts = np.zeros(groups + 1, np.int64)
            self.output = SlotVectors(**vars(plain), slots=groups, dim=self._dim, starts=starts, places=places)
            self._sources = aligned(len(places) + 1, np.int32)

    def forward(self) -> Instructions:
        output = self.output
        if isinstance(output, SlotVectors):
            bits = (4 * self.lowering.most_rows - 1).bit_length()
            found = output.starts, output.places, self._sources
            yield Instruction(find_vectors, *self._cells, self._table.keys, *found, aligned(1 << bits, np.int64), bits)
        yield self._move(output.data, back=0)

    def backward(self) -> Instructions:
        use = self._table.use
        if use.is_trained:
            yield self._move(self.output.grad, back=self.lowering.divisor if use.is_summed else 1)

    def _move(self, vectors: Operand, *, back: Operand) -> Instruction:
        if self._pairs:
            return Instruction(pair, *self._cells, *self._values, *self._grads, self._dim, self._totals, vectors, back)
        operands = *self._cells, *(self._grads if back else self._values), self._dim, self._mean, vectors, back
        if isinstance(self.output, SlotVectors):
            return Instruction(move_vectors, *operands, self.output.starts, self._sources, pool)
        return Instruction(pool, *operands)
