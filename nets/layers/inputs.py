"""Where batches enter a net and results leave it. None of these layers touches a file: the caller does."""

from __future__ import annotations

import numpy as np

from ...feeds.batch import Batch
from ..blob import Shape
from ..layer import Identity, Layer, PassContext


class Input(Layer):
    """A layer without sources, whose output and labels come from a batch."""

    source_counts = (0, 0)
    has_labels = True

    def batch(self, run: PassContext, width: int) -> Batch:
        """Return this layer's batch, and put its labels on the output. Raises InputError unless it has that width."""
        if self.name not in run.batches:
            raise self.error("it was given no batch")
        batch = run.batches[self.name]
        if batch.dense.shape[1:] != (width,) or batch.dense.dtype != np.float32:
            raise self.error(f"it needs {width} float32s a row, not {batch.dense.dtype}{[*batch.dense.shape[1:]]}")
        if not batch.dense.flags.c_contiguous:
            raise self.error("its batch's numbers must be C-contiguous")
        several = self.context.schema.labels if self.context.schema else ()
        shape = (len(batch), len(several)) if several else (len(batch),)
        if batch.labels is not None and batch.labels.shape != shape:
            raise self.error(f"its batch has {len(batch)} rows, but labels of shape {[*batch.labels.shape]}")
        self.output.labels = batch.labels
        return batch


class SlotInput(Input):
    """Yields a batch's numbers and labels. Embedding layers that name it as their source read the batch's slots."""

    confs = ("slot_input_conf",)

    def setup(self) -> Shape:
        if self.context.schema is None:
            raise self.error("it needs data with named slots and numbers; give the job a training file")
        self.schema = self.context.schema
        columns: dict[str, range] = {}
        self.width = 0
        for name, count in self.schema.numbers:
            columns[name] = range(self.width, self.width + count)
            self.width += count
        chosen = self.proto.slot_input_conf.numbers
        for name in chosen:
            if name not in columns:
                raise self.error(f"the data has no number {name!r}; it has {', '.join(columns) or 'none'}")
        self.columns = [column for name in chosen for column in columns[name]]
        return (len(self.columns) if chosen else self.width,)

    def forward(self, run: PassContext) -> None:
        batch = self.batch(run, self.width)
        if batch.slots != len(self.schema.slots):
            raise self.error(f"it was built for {len(self.schema.slots)} slots, and the batch has {batch.slots}")
        self.output.data = batch.dense.take(self.columns, axis=1) if self.columns else batch.dense


class StoredInput(Input):
    """Yields records that the caller has read and normalised: `Batch.dense` holds their features."""

    confs = ("store_conf",)

    def setup(self) -> Shape | None:
        if self.proto.store_conf.encoded:
            raise self.error("store_conf.encoded is not supported; store decoded pixels")
        return self.sizes("store_conf.shape", self.proto.store_conf.shape)

    def forward(self, run: PassContext) -> None:
        features = self.batch(run, self.output.size).dense
        self.output.data = features.reshape(len(features), *self.output.shape)


class ShardData(StoredInput):
    """Yields raw records for the parser layers. Their shape is written in the data alone."""

    confs = ("sharddata_conf",)

    def setup(self) -> Shape | None:
        shape = self.context.shapes.get(self.name)
        return None if shape is None else self.sizes("a record's shape", shape)


class LMDBData(ShardData):
    """A `ShardData` whose records the caller reads from LMDB."""

    confs = ("lmdbdata_conf",)


class Label(Layer):
    """Outputs its source's labels as values, [1], or NaN where there are none."""

    passes_labels = True
    differentiable = skippable = False

    def shape_without_sources(self) -> Shape:
        return (1,)

    def setup(self) -> Shape:
        return (1,)

    def forward(self, run: PassContext) -> None:
        labels = self.output.labels = self.sources[0].labels
        self.output.allocate(self.rows())[:, 0] = np.nan if labels is None else labels


class Output(Identity):
    """Marks values for the caller to write."""

    confs = ("store_conf",)
    differentiable = skippable = False

    def source_sharding(self) -> None:
        """Refuse to be divided by features: whoever writes the values needs whole rows."""


class Dummy(Identity):
    """A layer for trying out a net: the identity, or a source of random values, or of a random gradient."""

    confs = ("dummy_conf",)
    source_counts = (0, 1)

    def setup(self) -> Shape:
        conf = self.proto.dummy_conf
        if conf.input == bool(self.sources) or conf.input != bool(conf.shape):
            raise self.error("it takes either one source, or `input: true` and a shape whose first size is the rows")
        if self.sources:
            return self.sources[0].shape
        self._rows, *shape = self.sizes("dummy_conf.shape", conf.shape)
        return tuple(shape) or (1,)

    def changes_rows(self) -> bool:
        return self.proto.dummy_conf.input

    def forward(self, run: PassContext) -> None:
        if self.sources:
            super().forward(run)
        else:
            self.uniform(run, self.output.allocate(self._rows))

    def wants_backward(self, run: PassContext) -> bool:
        return self.output.needs_grad and (self.proto.dummy_conf.output or super().wants_backward(run))

    def backward(self, run: PassContext) -> None:
        if self.proto.dummy_conf.output:
            self.output.give(self.uniform(run, np.empty_like(self.output.data), 1))
        super().backward(run)
