"""Where batches enter a net and results leave it. None of these layers touches a file: the caller does."""

from __future__ import annotations

import numpy as np

from ...feeds.batch import Batch
from ..blob import Shape
from ..layer import Identity, Layer, Pass


class Input(Layer):
    source_counts = (0, 0)

    def batch(self, run: Pass, width: int) -> Batch:
        if self.name not in run.batches:
            raise self.error("it was given no batch")
        batch = run.batches[self.name]
        if batch.dense.shape[1:] != (width,) or batch.dense.dtype != np.float32:
            raise self.error(f"it needs {width} float32s a row, not {batch.dense.dtype}{[*batch.dense.shape[1:]]}")
        if batch.labels is not None and batch.labels.shape != (len(batch),):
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
        self._width = 0
        for name, count in self.schema.numbers:
            columns[name] = range(self._width, self._width + count)
            self._width += count
        chosen = self.proto.slot_input_conf.numbers
        for name in chosen:
            if name not in columns:
                raise self.error(f"the data has no number {name!r}; it has {', '.join(columns) or 'none'}")
        self._columns = [column for name in chosen for column in columns[name]]
        return (len(self._columns) if chosen else self._width,)

    def forward(self, run: Pass) -> None:
        batch = self.batch(run, self._width)
        if batch.slots != len(self.schema.slots):
            raise self.error(f"it was built for {len(self.schema.slots)} slots, and the batch has {batch.slots}")
        self.output.data = batch.dense.take(self._columns, axis=1) if self._columns else batch.dense


class StoredInput(Input):
    """Records that the caller reads and normalises: `Batch.dense` holds their features."""

    def forward(self, run: Pass) -> None:
        features = self.batch(run, self.output.size).dense
        self.output.data = features.reshape(len(features), *self.output.shape)


class Output(Identity):
    """Marks values for the caller to write."""

    confs = ("store_conf",)
    differentiable = skippable = False
