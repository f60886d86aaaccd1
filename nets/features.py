"""Which of a batch's keys a net needs from a sparse table."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ..feeds.batch import Batch


@dataclass
class TableFeatures:
    """The slots and columns that a net's layers read of one table. A slot that several read is looked up once."""

    slots: list[int] = field(default_factory=list)  # positions in the batch, ascending
    columns: int = 0
    counters: int = 0  # columns before those, which are not trained

    @property
    def width(self) -> int:
        return self.counters + self.columns

    def select(self, batch: Batch) -> Batch:
        """Return the batch with only this table's slots: itself if those are all, and else a copy without labels."""
        if len(self.slots) == batch.slots:
            return batch
        cells = (np.arange(len(batch))[:, None] * batch.slots + self.slots).ravel()
        positions = cells
        offsets = None
        if batch.offsets is not None:
            starts = batch.offsets[cells]
            lengths = batch.offsets[cells + 1] - starts
            offsets = np.concatenate(([0], np.cumsum(lengths)))
            positions = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        values = None if batch.values is None else batch.values[positions]
        return Batch(batch.dense, batch.keys[positions], len(self.slots), offsets, values)
