"""Rows of a sparse table, pooled into one vector for each slot."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...tables.kernel import inline, kernel
from ...tables.simd import add_row, address_of, clear_row, copy_row
from ..blob import NO_FLOATS, Buffer, Shape
from ..layer import Layer, Pass
from ..slots import COUNTERS, TableUse
from .inputs import SlotInput

_NO_OFFSETS = np.empty(0, np.int64)


class SparseEmbedding(Layer):
    confs = ("sparse_embedding_conf",)
    skippable = False

    def setup(self) -> Shape:
        conf, source = self.proto.sparse_embedding_conf, self.source_layers[0]
        if not isinstance(source, SlotInput):
            raise self.error(f"its source must be a kSlotInput layer, and {source.name!r} is not")
        position = {name: index for index, name in enumerate(source.schema.slots)}
        for name in conf.slots:
            if name not in position:
                raise self.error(f"the data has no slot {name!r}; it has {', '.join(position) or 'none'}")
        self._slots = [position[name] for name in conf.slots] or list(range(len(source.schema.slots)))
        if not self._slots:
            raise self.error("the data has no slots")
        if conf.first_column < 0 or not conf.table:
            raise self.error("it needs a table's name, and a first_column of 0 or more")
        if conf.cvm and conf.pooling == conf.PAIRS:
            raise self.error("cvm needs SUM or MEAN pooling")
        self._table, self._first_column = conf.table, conf.first_column
        self._dim = self.positive("sparse_embedding_conf.dim", conf.dim)
        self._mean, self._pairs = conf.pooling == conf.MEAN, conf.pooling == conf.PAIRS
        self._counters = COUNTERS if conf.cvm else 0
        self._groups = 1 if conf.join_slots else len(self._slots)
        self._sums = Buffer((self._groups, self._dim))
        self._places: Any = None

        use = self._use = self.context.tables.setdefault(conf.table, TableUse())
        use.slots = sorted({*use.slots, *self._slots})
        use.columns = max(use.columns, conf.first_column + conf.dim)
        use.counters = max(use.counters, self._counters)
        return self._groups, self._counters + self._dim

    def learns(self) -> bool:
        return True

    def forward(self, run: Pass) -> None:
        use, batch = self._use, self._use.select(run.batches[self.source_layers[0].name])
        lookup = run.lookups.get(self._table)
        if lookup is None or len(lookup.inverse) != len(batch.keys):
            raise self.error(f"it needs a lookup of {len(batch.keys)} keys in table {self._table!r}")
        for array in (lookup.values,) if lookup.grads is None else (lookup.values, lookup.grads):
            if array.shape != (len(lookup.values), use.width) or array.dtype != np.float32:
                raise self.error(f"table {self._table!r} must give rows of {use.width} float32s")
        if self._places is None:  # only now have all the table's layers named their slots
            self._places = np.searchsorted(use.slots, self._slots).reshape(self._groups, -1)
        offsets = _NO_OFFSETS if batch.offsets is None else batch.offsets
        weights = NO_FLOATS if batch.values is None else batch.values
        self._keys = keys = (lookup.inverse, offsets, weights, self._places, batch.slots)
        self._column = use.counters + self._first_column
        out = self.output.allocate(len(batch))
        if self._pairs:
            _pool_pairs(lookup.values, *keys, self._column, self._sums(len(batch)), out)
            return
        _pool(lookup.values, *keys, self._mean, self._column, self._dim, out, self._counters)
        if self._counters:
            unweighted = (lookup.inverse, offsets, NO_FLOATS, self._places, batch.slots)
            _pool(lookup.values, *unweighted, self._mean, 0, COUNTERS, out, 0)
            np.log1p(out[..., :COUNTERS], out=out[..., :COUNTERS])
            out[..., 1] -= out[..., 0]

    def backward(self, run: Pass) -> None:
        values, _, grads = run.lookups[self._table]
        if grads is None:
            return
        grad = self.output.grad
        if self._pairs:
            _spread_pairs(values, grads, *self._keys, self._column, self._sums(len(grad)), grad)
        else:
            _spread(grads, *self._keys, self._mean, self._column, self._dim, grad, self._counters)


# In these kernels `places[g]` lists the slots that are pooled into vector g. Empty `offsets` mean one key to a slot,
# and empty `weights` mean ones.


@inline
def _bounds(offsets: Any, cell: int) -> tuple[int, int]:
    return (offsets[cell], offsets[cell + 1]) if len(offsets) else (cell, cell + 1)


@inline
def _weight(weights: Any, key: int) -> Any:
    return weights[key] if len(weights) else np.float32(1)


@inline
def _share(offsets: Any, places: Any, group: int, first_cell: int) -> Any:
    """One over the number of keys in a group."""
    count = 0
    for member in range(places.shape[1]):
        start, stop = _bounds(offsets, first_cell + places[group, member])
        count += stop - start
    return np.float32(1) / np.float32(max(count, 1))


@kernel
def _pool(values, inverse, offsets, weights, places, slots, mean, column, dim, out, out_column):  # type: ignore[no-untyped-def]
    table, stride = address_of(values) + 4 * column, values.strides[0]
    target, step = address_of(out) + 4 * out_column, 4 * out.shape[2]
    groups, members = places.shape
    if members == 1 and len(offsets) == 0 and len(weights) == 0:
        for row in range(len(out)):
            for group in range(groups):
                copy_row(target, table + inverse[row * slots + places[group, 0]] * stride, dim)
                target += step
        return
    for row in range(len(out)):
        for group in range(groups):
            share = _share(offsets, places, group, row * slots) if mean else np.float32(1)
            clear_row(target, dim)
            for member in range(members):
                start, stop = _bounds(offsets, row * slots + places[group, member])
                for key in range(start, stop):
                    add_row(target, table + inverse[key] * stride, dim, share * _weight(weights, key))
            target += step


@kernel
def _spread(grads, inverse, offsets, weights, places, slots, mean, column, dim, grad, grad_column):  # type: ignore[no-untyped-def]
    table, stride = address_of(grads) + 4 * column, grads.strides[0]
    source, step = address_of(grad) + 4 * grad_column, 4 * grad.shape[2]
    groups, members = places.shape
    if members == 1 and len(offsets) == 0 and len(weights) == 0:
        for row in range(len(grad)):
            for group in range(groups):
                add_row(table + inverse[row * slots + places[group, 0]] * stride, source, dim, np.float32(1))
                source += step
        return
    for row in range(len(grad)):
        for group in range(groups):
            share = _share(offsets, places, group, row * slots) if mean else np.float32(1)
            for member in range(members):
                start, stop = _bounds(offsets, row * slots + places[group, member])
                for key in range(start, stop):
                    add_row(table + inverse[key] * stride, source, dim, share * _weight(weights, key))
            source += step


@kernel
def _pool_pairs(values, inverse, offsets, weights, places, slots, column, sums, out):  # type: ignore[no-untyped-def]
    for row in range(len(out)):
        for group in range(len(places)):
            sums[row, group] = out[row, group] = 0
            for member in range(places.shape[1]):
                start, stop = _bounds(offsets, row * slots + places[group, member])
                for key in range(start, stop):
                    for i in range(out.shape[2]):
                        value = _weight(weights, key) * values[inverse[key], column + i]
                        out[row, group, i] += value * sums[row, group, i]
                        sums[row, group, i] += value


@kernel
def _spread_pairs(values, grads, inverse, offsets, weights, places, slots, column, sums, grad):  # type: ignore[no-untyped-def]
    for row in range(len(grad)):
        for group in range(len(places)):
            for member in range(places.shape[1]):
                start, stop = _bounds(offsets, row * slots + places[group, member])
                for key in range(start, stop):
                    weight = _weight(weights, key)
                    for i in range(grad.shape[2]):
                        others = sums[row, group, i] - weight * values[inverse[key], column + i]
                        grads[inverse[key], column + i] += weight * others * grad[row, group, i]
