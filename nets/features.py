"""Which of a batch's keys a net needs from a sparse table."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ..feeds.batch import Batch, Schema
from ..tables.kernels.hashing import GOLDEN, salt


@dataclass
class TableFeatures:
    """The slots and columns that a net's layers read of one table. A slot that several read is looked up once."""

    slots: list[int] = field(default_factory=list)  # positions in the batch, ascending
    columns: int = 0
    counters: int = 0  # columns before those, which are not trained
    counts_batches: ClassVar[bool] = False  # its "gradients" are counts, which its rule must only add up

    @property
    def width(self) -> int:
        return self.counters + self.columns

    def select(self, batch: Batch) -> Batch:
        """Return the batch with only this table's slots: itself if those are all, and else a copy without labels."""
        return select_slots(batch, self.slots)


def select_slots(batch: Batch, slots: Sequence[int]) -> Batch:
    """Return the batch with only these slots, which ascend: itself if those are all, and else a copy without labels."""
    if len(slots) == batch.slots:
        return batch
    return batch.take_cells(np.arange(len(batch))[:, None] * batch.slots + np.array(slots, np.int64))


class ItemColumns:
    """The slots and numbers, among those of a schema, that describe an item. Its `schema` has only those."""

    def __init__(self, whole: Schema, names: Collection[str]) -> None:
        self._slots = [index for index, name in enumerate(whole.slots) if name in names]
        owners = [name for name, width in whole.numbers for _ in range(width)]
        self._numbers = np.flatnonzero([name in names for name in owners])
        self.schema = Schema(
            tuple(whole.slots[index] for index in self._slots),
            tuple(pair for pair in whole.numbers if pair[0] in names),
            tuple(pair for pair in whole.sequences if pair[0] in names),
            tuple(pair for pair in whole.shares if pair[0] in names),
        )

    def select(self, batch: Batch) -> Batch:
        """Return the items of a batch of the whole schema, as a batch of `schema`."""
        chosen = select_slots(batch, self._slots)
        return Batch(batch.dense.take(self._numbers, axis=1), chosen.keys, chosen.slots, chosen.offsets, chosen.values)


def item_keys(items: Batch) -> NDArray[np.uint64]:
    """Return a key for each row, [rows], which is equal where all the columns are. The order of a list does not count.

    An item that is a single category has that category's own key.
    """
    keys = items.keys
    if items.offsets is not None:  # plain ids are summed below, and those of two lists may have the same sum
        counts = items.counts().ravel()
        scrambled = (keys + np.uint64(1)) * GOLDEN
        keys = np.where((counts == 1).repeat(counts), keys, (scrambled ^ scrambled >> np.uint64(32)) * GOLDEN)
    if items.slots > 1:  # two slots may share their rows, and must still be told apart
        keys = keys * np.tile(_odd_factors(0, items.slots), len(items)).repeat(items.counts().ravel())
    sums = np.append(np.uint64(0), np.cumsum(keys, dtype=np.uint64))
    of_slots = np.diff(sums[np.append(0, np.cumsum(items.counts().sum(1)))])
    bits = items.dense.view(np.uint32).astype(np.uint64)
    return of_slots + (bits * _odd_factors(items.slots, bits.shape[1])).sum(1, dtype=np.uint64)


@functools.cache
def _odd_factors(first: int, count: int) -> NDArray[np.uint64]:
    """Return a factor for each of a run of columns. It is odd, so that the product loses no bit."""
    return np.array([salt("item", column) for column in range(first, first + count)], np.uint64) | np.uint64(1)


@dataclass(kw_only=True)
class ItemFrequencies(TableFeatures):
    """A table with one key for each item, whose one column counts the batches that have held it."""

    item: ItemColumns
    columns: int = 1
    counts_batches: ClassVar[bool] = True

    def select(self, batch: Batch) -> Batch:
        return Batch(batch.dense, item_keys(self.item.select(batch)), 1)
