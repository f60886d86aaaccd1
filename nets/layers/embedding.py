"""Rows of a sparse table, pooled into one vector for each slot, or kept apart for a sequence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...feeds.batch import Batch, Schema
from ...protos.counters import COUNTERS
from ...tables.kernels.lookup import Lookup
from ..blob import NO_FLOATS, Buffer, Shape
from ..features import TableFeatures
from ..kernels.embedding_bag import pairing, pooling
from ..kernels.sequences import gather, scatter
from ..layer import Layer, PassContext
from .inputs import SlotInput

_NO_OFFSETS = np.empty(0, np.int64)


class TableReader(Layer):
    """A layer that reads some columns of a table's rows, for the keys in some slots of a kSlotInput layer.

    It has no params: it reads the pass's `Lookup` for its table, and adds its gradient to that lookup's `grads`.
    """

    skippable = False

    def read_table(self, conf: Any, names: Sequence[str], counters: int = 0) -> Schema:
        """Declare that the layer reads these slots, or with no names all, from the table of `conf`. Call it in `setup`.

        Returns the schema of its source's batches.
        """
        source = self.source_layers[0]
        if not isinstance(source, SlotInput):
            raise self.error(f"its source must be a kSlotInput layer, and {source.name!r} is not")
        position = {name: index for index, name in enumerate(source.schema.slots)}
        for name in names:
            if name not in position:
                raise self.error(f"the data has no slot {name!r}; it has {', '.join(position) or 'none'}")
        self.slots = [position[name] for name in names] or list(range(len(source.schema.slots)))
        if not self.slots:
            raise self.error("the data has no slots")
        if conf.first_column < 0 or not conf.table:
            raise self.error("it needs a table's name, and a first_column of 0 or more")
        self._slot_names = source.schema.slots
        self._table = conf.table
        self._first_column = conf.first_column
        self._dim = self.positive(f"{self.confs[0]}.dim", conf.dim)

        features = self._features = self.context.tables.setdefault(conf.table, TableFeatures())
        if features.counts_batches:
            raise self.error(f"table {conf.table!r} holds a loss's frequencies; give the layer another")
        features.slots = sorted({*features.slots, *self.slots})
        features.columns = max(features.columns, conf.first_column + conf.dim)
        features.counters = max(features.counters, counters)
        return source.schema

    def learns(self) -> bool:
        return True

    def reads(self, slot: str) -> bool:
        return any(self._slot_names[number] == slot for number in self.slots)

    def place(self) -> tuple[str, slice]:
        """Return the layer's table, and the columns that it reads of a row, not counting any counters before them."""
        return self._table, slice(self._first_column, self._first_column + self._dim)

    def look_up(self, run: PassContext) -> tuple[Batch, Lookup]:
        """Return the pass's batch, with only the table's slots, and the rows of its keys."""
        features = self._features
        batch = features.select(run.batches[self.source_layers[0].name])
        lookup = run.lookups.get(self._table)
        if lookup is None or len(lookup.inverse) != len(batch.keys):
            raise self.error(f"it needs a lookup of {len(batch.keys)} keys in table {self._table!r}")
        for array in (lookup.values,) if lookup.grads is None else (lookup.values, lookup.grads):
            packed = array.strides[-1] == 4 or array.size <= len(array)  # rows may lie apart, their columns not
            if array.shape != (len(lookup.values), features.width) or array.dtype != np.float32 or not packed:
                raise self.error(f"table {self._table!r} must give rows of {features.width} float32s")
        return batch, lookup


class SparseEmbedding(TableReader):
    """Pools the table's rows for the keys in each slot. The output is [slots, dim], and two columns wider by `cvm`."""

    confs = ("sparse_embedding_conf",)

    def setup(self) -> Shape:
        conf = self.proto.sparse_embedding_conf
        self._counters = COUNTERS if conf.cvm else 0
        self.read_table(conf, conf.slots, self._counters)
        if conf.cvm and conf.pooling == conf.PAIRS:
            raise self.error("cvm needs SUM or MEAN pooling")
        self._mean = conf.pooling == conf.MEAN
        self._pairs = conf.pooling == conf.PAIRS
        self._groups = 1 if conf.join_slots else len(self.slots)
        self._totals = Buffer((self._groups, self._dim))
        self._bags: Any = None
        return self._groups, self._counters + self._dim

    def forward(self, run: PassContext) -> None:
        features = self._features
        batch, lookup = self.look_up(run)
        if self._bags is None:  # only now have all the table's layers named their slots
            self._bags = np.searchsorted(features.slots, self.slots).reshape(self._groups, -1)
        offsets = _NO_OFFSETS if batch.offsets is None else batch.offsets
        weights = NO_FLOATS if batch.values is None else batch.values
        self._keys = keys = (lookup.inverse, offsets, weights, self._bags, batch.slots)
        self._plain = batch.offsets is None and batch.values is None and not self._mean
        self._column = column = features.counters + self._first_column
        out = self.output.allocate(len(batch))
        values = lookup.values
        if self._pairs:
            pairing(self._dim, back=False)(values, values, column, keys, self._totals(len(out)), out)
            return
        pooling(self._dim, plain=self._plain, back=False)(values, column, keys, self._mean, out, self._counters)
        if self._counters:
            unweighted = (lookup.inverse, offsets, NO_FLOATS, self._bags, batch.slots)
            pooling(COUNTERS, plain=self._plain, back=False)(values, 0, unweighted, self._mean, out, 0)
            np.log1p(out[..., :COUNTERS], out=out[..., :COUNTERS])
            out[..., 1] -= out[..., 0]

    def backward(self, run: PassContext) -> None:
        values, _, grads = run.lookups[self._table]
        if grads is None:
            return
        grad = self.output.grad
        if self._pairs:
            pairing(self._dim, back=True)(values, grads, self._column, self._keys, self._totals(len(grad)), grad)
        else:
            pool_back = pooling(self._dim, plain=self._plain, back=True)
            pool_back(grads, self._column, self._keys, self._mean, grad, self._counters)


class SequenceEmbedding(TableReader):
    """Gives the table's row for each key of a sequence, oldest first. The output is [length, dim], padded with zeros.

    After `forward`, `lengths` says how many keys each row has, [rows]. A reader may leave the padding's gradient
    unwritten, since nothing reads it.
    """

    confs = ("sequence_embedding_conf",)
    cpu_only = True

    def setup(self) -> Shape:
        conf = self.proto.sequence_embedding_conf
        sequences = dict(self.read_table(conf, [conf.slot]).sequences)
        if conf.slot not in sequences:
            raise self.error(f"column {conf.slot!r} is not a sequence; name it with --sequence")
        self._lengths = Buffer((), np.int64)
        return sequences[conf.slot], self._dim

    def forward(self, run: PassContext) -> None:
        batch, lookup = self.look_up(run)
        cells = np.arange(len(batch)) * batch.slots + self._features.slots.index(self.slots[0])
        starts, stops = (
            (cells, cells + 1) if batch.offsets is None else (batch.offsets[cells], batch.offsets[cells + 1])
        )
        self._starts = np.maximum(starts, stops - self.output.shape[0])
        self._column = self._features.counters + self._first_column
        # This buffer grows with the output's, so it always tells which of the output's old values need clearing.
        self.lengths = self._lengths(len(batch))
        out = self.output.allocate(len(batch))
        gather(lookup.values, self._column, lookup.inverse, self._starts, stops, self.lengths, out)

    def backward(self, run: PassContext) -> None:
        _, inverse, grads = run.lookups[self._table]
        if grads is not None:
            scatter(grads, self._column, inverse, self._starts, self.lengths, self.output.grad)
