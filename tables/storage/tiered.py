"""A partition whose longest idle rows lie on disk, and come back with their optimizer state when they are next used."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...protos.table_pb2 import SparseTableProto
from ..kernels.float16 import HalfCodec
from ..memory.disk_file import DiskFile, stem_on_disk
from ..optim.optimizer import Optimizer
from ..optim.schedules import Timestep
from .ages import KEPT_WHEN_FULL
from .index import SEGMENTS, segments_of
from .sparse import PartitionStats, SparsePartition
from .store import SPILLED, Changes, RowImage, RowStore, TableClock

Keys = NDArray[np.uint64]
Floats = NDArray[np.float32]

_RUNS_IN_MEMORY = 8


class DiskStore(RowStore):
    """A store in files on disk. Its owner's lock guards it too."""

    def __init__(self, stem: Path, optimizer: Optimizer, codec: HalfCodec | None) -> None:
        super().__init__(stem, optimizer, None, codec, DiskFile)

    def find_and_fetch(self, keys: Keys) -> NDArray[np.int64]:
        """Return each key's row or -1, and have the disk begin to read those rows."""
        self._fetch_index(keys)
        rows = self.index.find(keys)
        self._fetch_ahead(rows[rows >= 0])
        return rows

    def _insert(self, keys: Keys, cells: Floats) -> NDArray[np.int64]:
        self._fetch_index(keys)
        return super()._insert(keys, cells)

    def _fetch_index(self, keys: Keys) -> None:
        assert isinstance(self.index.file, DiskFile)
        self.index.file.fetch_ahead(self.index.home_offsets(keys), 1)

    def _allocate(self, count: int) -> NDArray[np.int64]:
        before = self.rows.count
        rows = super()._allocate(count)
        self._fetch_ahead(rows[rows < before])  # writing part of a page reads it first
        return rows

    def _fetch_ahead(self, rows: NDArray[np.int64]) -> None:
        assert isinstance(self.rows.file, DiskFile)
        self.rows.file.fetch_ahead(4 * self.rows.words * rows, 4 * self.rows.words)


class TieredPartition(SparsePartition):
    """A sparse partition that moves rows to disk where a plain one would evict them, and turns no key away.

    A key is in one tier. A move writes the new place before it frees the old, so after a kill a key may be in both,
    and recovery then keeps the row in memory. While trainers hold row numbers nothing can move out, so memory may pass
    the budget until the next pause.
    """

    def __init__(self, stem: Path, table: SparseTableProto, shards: int = 1) -> None:
        super().__init__(stem, table, shards)
        codec = HalfCodec.of(table, table.precision)
        self._disk = DiskStore(stem_on_disk(stem, table.eviction.disk), self.rows.optimizer, codec)
        self._disk.journal = self.journal
        self.may_create_early = not (self.selective or self.rows.optimizer.code.derived)

    def size(self) -> PartitionStats:
        return super().size()._replace(keys_on_disk=self._disk.count(), disk_bytes=self._disk.allocated_bytes())

    def resolve_existing(self, keys: Keys) -> NDArray[np.int64]:
        with self.locked():
            return self._find(keys, evicting=False)

    def missing(self, keys: Keys) -> Keys:
        with self.locked():
            return self._missing(keys)

    def begin_save(self) -> tuple[int, bool]:
        last_save, has_removed = super().begin_save()
        return last_save, self._disk.begin_save()[1] or has_removed

    def clear_changes(self) -> None:
        super().clear_changes()
        self._disk.clear_changes()

    def reset(self, clock: int, at: Timestep) -> None:
        resets = self.journal.resets
        self._disk.reset(clock, at)
        super().reset(clock, at)
        self.journal.resets = resets + 1

    def reset_for_load(self, clocks: TableClock, keys: int) -> None:
        """Make ready to load about this many rows. There is no capacity to return, since all will have room."""
        capacity = super().reset_for_load(clocks, keys)
        with self.locked(), self._disk.locked():
            self._disk.index.expect(keys - (capacity or 0))

    def put_image(self, image: RowImage) -> None:
        is_new = (self.index.find(image.keys) < 0) & (self._disk.index.find(image.keys) < 0)
        rest = ~self._put_on_disk(image.keys, image.cells, is_new)
        super().put_image(RowImage(image.keys[rest], image.cells[rest], image.absent))

    def restore(self, keys: Keys, cells: Floats) -> None:
        assert self.capacity is not None
        length = self.capacity // _RUNS_IN_MEMORY + 1
        for start in range(0, len(keys), length):  # so that each run fits in memory
            super().restore(keys[start : start + length], cells[start : start + length])

    def _set(self, keys: Keys, cells: Floats) -> None:
        rest = ~self._put_on_disk(keys, cells, self.index.find(keys) < 0)
        super()._set(keys[rest], cells[rest])

    def _put_on_disk(self, keys: Keys, cells: Floats, may_go: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Write to disk those of some rows that lie there, or for which memory has no room. Returns which they are.

        Loads and moves come one segment of the index after another, so each segment gets only its share of memory.
        """
        assert self.capacity is not None
        disk = self._disk_now()
        rows = disk.find_and_fetch(keys)
        is_there = may_go & (rows >= 0)
        is_new = may_go & (rows < 0)
        is_new[is_new] = ~self.index.would_fit(keys[is_new], int(KEPT_WHEN_FULL * self.capacity))
        self.journal.add(keys[is_there | is_new])
        with disk.locked():
            disk.rows.overwrite(rows[is_there], cells[is_there])
            disk._insert(keys[is_new], cells[is_new])
        return is_there | is_new

    def _lower_tiers(self) -> list[RowStore]:
        return [self._disk_now()]

    def _count(self) -> int:
        return len(self.index) + self._disk.count()

    def _items(self, segment: int, changed_only: bool) -> tuple[Keys, NDArray[np.int64]]:
        keys, rows = super()._items(segment, changed_only)
        with self._disk.locked():
            disk_keys, disk_rows = self._disk._items(segment, changed_only)
        return np.concatenate([keys, disk_keys]), np.concatenate([rows, disk_rows])

    def _missing(self, keys: Keys) -> Keys:
        return self._disk.missing(super()._missing(keys))

    def _values(self, keys: Keys, *, served: bool) -> Floats:
        rows = self.index.find(keys)
        values = self.rows.values(rows, served=served)
        elsewhere = np.flatnonzero(rows < 0)
        disk = self._disk_now()
        values[elsewhere] = disk.rows.values(disk.find_and_fetch(keys[elsewhere]), served=served)
        return values

    def _read_whole(self, keys: Keys, *, clean: bool) -> tuple[Keys, Floats]:
        found, cells = super()._read_whole(keys, clean=clean)
        others = super()._missing(keys)
        disk = self._disk_now()
        disk.find_and_fetch(others)
        disk_keys, disk_cells = disk._read_whole(others, clean=clean)
        return np.concatenate([found, disk_keys]), np.concatenate([cells, disk_cells])

    def _changes(self) -> Changes | None:
        in_memory = super()._changes()
        on_disk = self._disk_now()._changes()
        if in_memory is None or on_disk is None:
            return None
        return Changes(
            np.concatenate([in_memory.keys, on_disk.keys]),
            np.concatenate([in_memory.values, on_disk.values]),
            np.concatenate([in_memory.removed, on_disk.removed]),
        )

    def _find(self, keys: Keys, *, evicting: bool) -> NDArray[np.int64]:
        """Bring the keys' rows into memory, and return their numbers."""
        rows = self.index.find(keys)
        elsewhere = np.flatnonzero(rows < 0)
        disk = self._disk_now()
        on_disk = disk.find_and_fetch(keys[elsewhere])
        coming = elsewhere[on_disk >= 0]
        self._room(len(elsewhere), rows, evicting=evicting)
        if len(coming):
            rows[coming] = self._insert(keys[coming], disk.rows.copy(on_disk[on_disk >= 0]))
            with disk.locked():
                disk._unlink(keys[coming])
        return rows

    def _room(self, wanted: int, in_use: NDArray[np.int64], *, evicting: bool) -> int:
        assert self.capacity is not None
        if evicting and wanted and len(self.index) + wanted > self.capacity:
            self.make_room(wanted, in_use[in_use >= 0])
        return wanted

    def _push_out(self, keys: Keys) -> None:
        """Move rows to disk. Raises OutOfMemory if that is full, and they then stay in memory."""
        rows = self.index.find(keys)
        # A save reads a segment at a time, so its rows lie together. In the index's own order they would clog another.
        in_order = (segments_of(keys) * self.rows.count + rows).argsort()
        keys = keys[in_order]
        rows = rows[in_order]
        disk = self._disk_now()
        with disk.locked():
            on_disk = disk._insert(keys, self.rows.copy(rows))
            if self.rows.changes and disk.rows.changes:
                disk.rows.changes.unmark(on_disk[~self.rows.changes.is_marked(rows, self.rows.count)], disk.rows.count)
        self._unlink(keys)
        self._metadata[SPILLED] += len(keys)

    def _remove(self, keys: Keys) -> None:
        super()._remove(keys)
        with self._disk.locked():
            self._disk._unlink(keys)

    def _recover(self) -> None:
        super()._recover()
        with self._disk.locked():
            for segment in range(SEGMENTS):
                self._disk._unlink(self.index.items(segment)[0])

    def _disk_now(self) -> DiskStore:
        """Return the disk's store, with its clock brought up to this one's."""
        if self._disk.rows.time != self.rows.time:
            with self._disk.locked():
                self._disk.rows.set_time(*self.rows.time)
        return self._disk
