"""What a backup must be told to equal its primary, for one store of rows or one dense partition.

An update holds rows as they are, and no gradients. So it can be applied twice, and any kind of change is covered.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels.unique import UniqueKeys
from ..optim.schedules import Timestep
from .dense import DensePartition
from .store import EVICTED, TURNED_AWAY, RowImage, RowStore, TableClock

_NO_ROWS = RowImage(np.empty(0, np.uint64), np.empty((0, 0), np.float32), np.empty(0, np.uint64))


class Counters(NamedTuple):
    """What a store counts for its users."""

    skipped: int
    evicted: int
    turned_away: int

    @classmethod
    def of(cls, store: RowStore) -> Counters:
        return cls(store.rows.skipped, int(store.rows.metadata[EVICTED]), int(store.rows.metadata[TURNED_AWAY]))

    def apply(self, store: RowStore) -> None:
        store.rows.skipped, store.rows.metadata[EVICTED], store.rows.metadata[TURNED_AWAY] = self


class SparseUpdate(NamedTuple):
    """One cut of a store's journaled rows, and of all that it holds besides rows."""

    image: RowImage
    pushes: NDArray[np.uint64]  # the entries of its `DedupLog`
    journaled: int  # how many of the journal's keys it covers
    clocks: TableClock
    counters: Counters
    resets: int

    @classmethod
    def of(cls, store: RowStore, last: Update | None) -> SparseUpdate | None:
        """Return the update that follows the `last`, or None if nothing has changed. This starts the journal."""
        with store.locked():
            store.journal.start()
            keys = store.journal.keys()
            rest = store.held_clocks(), Counters.of(store), store.journal.resets
            if last and not len(keys) and last[-len(rest) :] == rest:
                return None
            return cls(store.image_of(UniqueKeys.of(keys, 1).keys), store.rows.dedup.entries(), len(keys), *rest)

    def acknowledge(self, store: RowStore) -> SparseUpdate:
        """Note that the backup has this update. Returns what the next `of` needs of it."""
        with store.locked():
            store.journal.drop(self.journaled)
        return self._replace(image=_NO_ROWS)

    def apply(self, store: RowStore) -> None:
        if store.journal.resets != self.resets:
            store.reset(self.clocks.clock, self.clocks.at)
        with store.locked():
            store.journal.resets = self.resets
            store.set_clocks(self.clocks)
            store.put_image(self.image)
            store.rows.dedup.replace(self.pushes)
            self.counters.apply(store)


class DenseUpdate(NamedTuple):
    """All that a dense partition holds."""

    cells: NDArray[np.float32]
    pushes: NDArray[np.uint64]
    time: tuple[int, Timestep]
    changes: int

    @classmethod
    def of(cls, partition: DensePartition, last: Update | None) -> DenseUpdate | None:
        rows = partition.rows
        with rows.locked():
            if isinstance(last, cls) and last.changes == partition.changes:
                return None
            return cls(rows.cells(0, 1).copy(), rows.dedup.entries(), rows.time, partition.changes)

    def acknowledge(self, partition: DensePartition) -> DenseUpdate:
        return self._replace(cells=self.cells[:0].copy())

    def apply(self, partition: DensePartition) -> None:
        rows = partition.rows
        with rows.locked():
            rows.set_time(*self.time)
            rows.cells(0, 1)[:] = self.cells
            rows.dedup.replace(self.pushes)


Update = SparseUpdate | DenseUpdate
