"""Rows by key: an index, the rows, and a list of the rows that are free again.

The index alone says which rows are in use. The rest is worked out from it after a writer was killed.
"""

import contextlib
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import JobError
from ..kernels.buckets import Buckets, in_buckets
from ..kernels.float16 import HalfCodec
from ..kernels.jit import in_parallel
from ..memory.mapped_file import MappedFile, OutOfMemory
from ..optim.optimizer import AGING_PERIOD, Optimizer, stamp, stamp_column
from ..optim.schedules import Timestep
from .ages import AGES_SAMPLED, KEPT_WHEN_FULL, SPARED, age_ranks, last_rank_kept, ranked_above
from .capacity import capacity_within, redo_bytes_within
from .half_rows import HalfRowArray
from .index import MAX_ROWS, SEGMENTS, KeyIndex
from .journal import KeyJournal
from .rows import RowArray

# Words of `RowArray.metadata`
_FREE, _LAST_SAVE, _HAS_REMOVED, SWEPT_AT, DRAWS, TURNED_AWAY, EVICTED, _SAVED_IN_PERIOD = range(8)
SPILLED, QUEUES_ARE_STALE = range(8, 10)


class TableClock(NamedTuple):
    """What a store holds besides its rows."""

    clock: int = 0
    step: int = 0
    samples: int = 0
    pass_number: int = 0
    swept_at: int = 0  # the clock at the last eviction
    draws: int = 0  # calls that could admit keys by chance

    @property
    def at(self) -> Timestep:
        return Timestep(self.step, self.samples, self.pass_number)


class Changes(NamedTuple):
    """What a delta holds of one store."""

    keys: NDArray[np.uint64]
    values: NDArray[np.float32]  # to predict with, [keys, dim]
    removed: NDArray[np.uint64]  # other keys, which may repeat


class RowImage(NamedTuple):
    """Some keys as one store holds them, for another to hold them alike."""

    keys: NDArray[np.uint64]
    cells: NDArray[np.float32]
    absent: NDArray[np.uint64]  # other keys, which have no row
    flags: NDArray[np.uint8] | None = None  # in a Geo table, [keys, trainers]


class RowStore:
    """Maps keys to rows, in mapped files that any process on the node may open, and tracks changes for saves.

    Keys within one call are distinct. `cells` are whole rows as the optimizer lays them out, [keys, optimizer.cells].
    With `budget_bytes` it holds at most `capacity` rows. Growing raises OutOfMemory if there is no room, and the rows
    stay intact. A save calls `begin_save`, then `keys_of` and `read_for_save` for each segment, and last `end_save`.
    """

    def __init__(
        self,
        stem: Path | None,
        optimizer: Optimizer,
        budget_bytes: int | None = None,
        codec: HalfCodec | None = None,
        new_file: type[MappedFile] = MappedFile,
    ) -> None:
        self.index = KeyIndex(stem, new_file)
        self._free = new_file(stem, ".free")
        layout = stem, optimizer, redo_bytes_within(budget_bytes), new_file
        self.rows = HalfRowArray(*layout, codec) if codec else RowArray(*layout)
        self.journal = KeyJournal(stem, self.rows.journal_words)
        self.capacity = None if budget_bytes is None else capacity_within(budget_bytes, 4 * self.rows.words)
        self._metadata = self.rows.metadata
        self._copied: Changes | None = None

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Hold the store's lock. If the last holder died or raised, the store is recovered first."""
        return self.rows.locked(self._recover)

    def allocated_bytes(self) -> int:
        return self.rows.allocated_bytes() + self.index.file.allocated_bytes() + self._free.allocated_bytes()

    def count(self) -> int:
        """Return how many keys have a row."""
        with self.locked():
            return self._count()

    def clocks(self) -> TableClock:
        """Return the clock and the counters that a save keeps beside the rows."""
        with self.locked():
            return self.held_clocks()

    def held_clocks(self) -> TableClock:
        """Return `clocks` to a caller who holds the lock."""
        clock, at = self.rows.time
        return TableClock(clock, *at, int(self._metadata[SWEPT_AT]), int(self._metadata[DRAWS]))

    def set_clocks(self, clocks: TableClock) -> None:
        """Set what `clocks` returns. Hold the lock."""
        self.rows.set_time(clocks.clock, clocks.at)
        self._metadata[SWEPT_AT] = clocks.swept_at
        self._metadata[DRAWS] = clocks.draws

    def keys_of(self, segment: int, changed_only: bool = False, buckets: Buckets | None = None) -> NDArray[np.uint64]:
        """Return the keys in one of the index's SEGMENTS: all, or those whose rows are dirty, or those of some buckets.

        They come in the order of their rows, since in the index's own order they would clog another index.
        """
        with self.locked():
            keys, rows = self._items(segment, changed_only)
        if buckets is not None:
            wanted = in_buckets(keys, buckets)
            keys = keys.compress(wanted)
            rows = rows.compress(wanted)
        ranked = rows.view(np.uint64) << np.uint64(32) | np.arange(len(rows), dtype=np.uint64)
        ranked.sort()
        return keys[ranked.astype(np.uint32)]

    def missing(self, keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """Return those of the keys that have no row."""
        return self._missing(keys)

    def last_save(self) -> int:
        """Return the id of the save since which the dirty bits tell every change, or 0.

        It is also 0 in a new period of aging, so that no chain of saves is long enough for its oldest stamps to wrap.
        """
        same_period = self._metadata[_SAVED_IN_PERIOD] == self.rows.time[0] // AGING_PERIOD
        return int(self._metadata[_LAST_SAVE]) if same_period else 0

    def begin_save(self) -> tuple[int, bool]:
        """Start a save. Returns the previous save's id or 0, and whether any key has been removed since.

        That id is cleared, so if this save fails, the next is a full one.
        """
        with self.locked():
            since = self.last_save(), bool(self._metadata[_HAS_REMOVED])
            self._metadata[_LAST_SAVE] = 0
            self._metadata[_HAS_REMOVED] = 0
            return since

    def read_for_save(self, keys: NDArray[np.uint64]) -> tuple[NDArray[np.uint64], NDArray[np.float32]]:
        """Read rows for a save, and clear their dirty bits. Returns the keys that are still here, and their cells."""
        with self.locked(), self.rows.exclusive():
            return self._read_whole(keys, clean=True)

    def end_save(self, save: int) -> None:
        """Note that the rows that are not dirty equal the save with this id; with 0, that they equal none."""
        self._metadata[_SAVED_IN_PERIOD] = self.rows.time[0] // AGING_PERIOD
        self._metadata[_LAST_SAVE] = save

    def image_of(self, keys: NDArray[np.uint64]) -> RowImage:
        """Return a copy of the keys' whole rows. Hold the lock."""
        present, cells = self._read_whole(keys, clean=False)
        return RowImage(present, cells, keys[:0] if len(present) == len(keys) else self._missing(keys))

    def put_image(self, image: RowImage) -> None:
        """Make some keys as another store has them, even beyond the capacity. Hold the lock; nobody trains in place."""
        self._metadata[_LAST_SAVE] = 0
        self._remove(image.absent)
        self.journal.add(image.keys)
        rows = self._find(image.keys, evicting=True)
        known = rows >= 0
        if known.all():
            self.rows.overwrite(rows, image.cells)
        else:
            self.rows.overwrite(rows.compress(known), image.cells.compress(known, axis=0))
            self._insert(image.keys.compress(~known), image.cells.compress(~known, axis=0))

    def served_segment(self, segment: int) -> tuple[NDArray[np.uint64], NDArray[np.float32]]:
        """Return the keys of one of the index's SEGMENTS, and their values to predict with."""
        keys = self.keys_of(segment)
        with self.locked():
            return keys, self._values(keys, served=True)

    def copy_changes(self) -> bool:
        """Copy what has changed since `clear_changes`, and return whether that is known. Nobody may be training."""
        with self.locked():
            self._copied = self._changes()
            return self._copied is not None

    def take_changes(self) -> Changes:
        """Hand over what `copy_changes` has copied. Raises JobError if this process has no such copy."""
        copied = self._copied
        self._copied = None
        if copied is None:
            raise JobError("a shard has restarted, and lost its copy of the changed rows")
        changed = KeyIndex(None)
        changed.expect(len(copied.keys))
        changed.insert(copied.keys, np.zeros(len(copied.keys), np.int64))
        return copied._replace(removed=copied.removed.compress(changed.find(copied.removed) < 0))  # not come back

    def clear_changes(self) -> None:
        """Begin to log changes from here. Nobody may be training."""
        with self.locked():
            if (changes := self.rows.changes) is None:
                changes = self.rows.begin_logging()
                for segment in range(SEGMENTS):
                    keys, rows = self.index.items(segment)
                    changes.name(rows, keys, self.rows.count)
            changes.clear(self.rows.count)

    def restore(self, keys: NDArray[np.uint64], cells: NDArray[np.float32]) -> None:
        """Set whole rows, stamps too; or their first cells, which counts as a change made now.

        A store that is full evicts, so then nobody may be holding row numbers.
        """
        with self.locked(), self.rows.exclusive():
            if cells.shape[1] == self.rows.optimizer.cells:
                self._metadata[_LAST_SAVE] = 0
            else:
                given = cells
                cells = self.rows.copy(self._find_or_create(keys, evicting=True))
                cells[:, : given.shape[1]] = given
                stamp_column(cells)[:] = stamp(self.rows.time[0])
                if self.rows.optimizer.code.averaged:
                    self.rows.optimizer.begin_average(cells, self.rows.time[0])
            self._set(keys, cells)

    def remove(self, keys: NDArray[np.uint64]) -> None:
        """Remove keys, and free their rows for others. Nobody may be holding row numbers."""
        with self.locked():
            self._remove(keys)

    def reset(self, clock: int, at: Timestep) -> None:
        """Remove every row, and set the clock. Nobody may be training in place."""
        with self.locked():
            self._metadata[:] = 0
            self.journal.resets += 1
            self.rows.end_logging()
            self.index.clear()
            self.rows.resize(0)
            self.rows.set_time(clock, at)

    def reset_for_load(self, clocks: TableClock, keys: int) -> int | None:
        """Remove every row, and make ready to load about this many. Returns the capacity, or None if there is none."""
        self.reset(clocks.clock, clocks.at)
        with self.locked():
            self.set_clocks(clocks)
            self.index.expect(min(keys, self.capacity or keys))
        return self.capacity

    def sweep(self, should_evict: Callable[[NDArray[np.uint64], NDArray[np.int64]], NDArray[np.bool_]]) -> None:
        """Evict the keys that `should_evict(keys, rows)` picks. Hold the lock; nobody may be holding row numbers."""
        for segment in range(SEGMENTS):
            keys, rows = self.index.items(segment)
            self._evict_keys(keys.compress(should_evict(keys, rows)))

    def make_room(self, wanted: int, spared: NDArray[np.int64] | None = None) -> None:
        """Evict the longest idle rows but the `spared`, as `sweep` does, to fit `wanted` and a good many more."""
        assert self.capacity is not None
        count = len(self.index)
        kept = max(int(KEPT_WHEN_FULL * self.capacity) - wanted, 0)
        if kept >= count:
            return
        idle = self.rows.idle_of_all()  # in the rows' own order, which is several times quicker than the index's
        if spared is not None:
            idle[spared] = SPARED
        sampled = range(min(-(-SEGMENTS * AGES_SAMPLED // count), SEGMENTS))  # each segment is a fair sample
        samples = (age_ranks(keys, idle[rows]) for keys, rows in map(self.index.items, sampled))
        last_kept = last_rank_kept(samples, kept, count)

        def stalest(share: slice) -> list[NDArray[np.uint64]]:
            segments = range(SEGMENTS * share.start // count, SEGMENTS * share.stop // count)
            return [ranked_above(last_kept, *self.index.items(segment), idle) for segment in segments]

        self._push_out(np.concatenate([*chain.from_iterable(in_parallel(stalest, count))]))

    # A store with a second tier overrides the methods from here to `_push_out`. All need the lock.

    def _count(self) -> int:
        return len(self.index)

    def _items(self, segment: int, changed_only: bool) -> tuple[NDArray[np.uint64], NDArray[np.int64]]:
        keys, rows = self.index.items(segment)
        if not changed_only:
            return keys, rows
        changed = np.flatnonzero(self.rows.stamps()[rows] & 1)
        return keys[changed], rows[changed]

    def _missing(self, keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
        return keys[self.index.find(keys) < 0]

    def _values(self, keys: NDArray[np.uint64], *, served: bool) -> NDArray[np.float32]:
        """Return the keys' values, with zeros for those that have no row."""
        return self.rows.values(self.index.find(keys), served=served)

    def _read_whole(self, keys: NDArray[np.uint64], *, clean: bool) -> tuple[NDArray[np.uint64], NDArray[np.float32]]:
        """Return the keys that have rows, in any order, and their cells. With `clean`, then clear their dirty bits."""
        rows = self.index.find(keys)
        gone = rows < 0
        if gone.any():
            keys = keys[~gone]
            rows = rows[~gone]
        cells = self.rows.copy(rows)
        if clean:
            self.rows.stamps()[rows] &= ~np.uint32(1)
        return keys, cells

    def _changes(self) -> Changes | None:
        if (changes := self.rows.changes) is None:
            return None
        rows, keys = changes.marked(self.rows.count)
        return Changes(keys, self.rows.values(rows, served=True), changes.removed())

    def _find(self, keys: NDArray[np.uint64], *, evicting: bool) -> NDArray[np.int64]:
        """Return the row of each key that is about to be used, or -1. `evicting` allows making room for it."""
        return self.index.find(keys)

    def _push_out(self, keys: NDArray[np.uint64]) -> None:
        """Free the rows of these keys to make room."""
        self._evict_keys(keys)

    def _evict_keys(self, keys: NDArray[np.uint64]) -> None:
        self._remove(keys)
        self._metadata[EVICTED] += len(keys)

    def _set(self, keys: NDArray[np.uint64], cells: NDArray[np.float32]) -> None:
        """Overwrite or create whole rows, evicting others if the store is full. Hold the lock."""
        rows = self._find(keys, evicting=True)
        known = rows >= 0
        if known.any():
            self.journal.add(keys)
            self.rows.overwrite(rows[known], cells[known])
            keys = keys[~known]
            cells = cells[~known]
        room = self._room(len(keys), rows[known], evicting=True)
        self._create(keys[:room], cells[:room])

    def _find_or_create(self, keys: NDArray[np.uint64], *, evicting: bool = False) -> NDArray[np.int64]:
        """Return each key's row, which is created if need be; or -1 if the store is full."""
        rows = self._find(keys, evicting=evicting)
        self._admit(keys, rows, np.flatnonzero(rows < 0), evicting=evicting)
        return rows

    def _admit(self, keys: NDArray[np.uint64], rows: NDArray[np.int64], new: NDArray[Any], *, evicting: bool) -> None:
        """Create rows for `keys[new]`, as far as there is room, and write their numbers to `rows[new]`."""
        if len(new):
            new = new[: self._room(len(new), rows, evicting=evicting)]
            rows[new] = self._create(keys[new], self._first_cells(keys[new]))

    def _room(self, wanted: int, in_use: NDArray[np.int64], *, evicting: bool) -> int:
        """Return how many of `wanted` new rows fit, after evicting if allowed. The rest count as turned away."""
        if self.capacity is None:
            return wanted
        if evicting and len(self.index) + wanted > self.capacity:
            self.make_room(wanted, in_use[in_use >= 0])
        room = min(wanted, max(self.capacity - len(self.index), 0))
        self._metadata[TURNED_AWAY] += wanted - room
        return room

    def _create(self, keys: NDArray[np.uint64], cells: NDArray[np.float32]) -> NDArray[np.int64]:
        self.journal.add(keys)
        return self._insert(keys, cells)

    def _insert(self, keys: NDArray[np.uint64], cells: NDArray[np.float32]) -> NDArray[np.int64]:
        rows = self._allocate(len(keys))
        if changes := self.rows.changes:
            changes.name(rows, keys, self.rows.count)
        self.rows.overwrite(rows, cells)
        self.index.insert(keys, rows)  # last, so that nobody finds a row that is not ready
        return rows

    def _first_cells(self, keys: NDArray[np.uint64]) -> NDArray[np.float32]:
        cells = np.zeros((len(keys), self.rows.optimizer.cells), np.float32)
        stamp_column(cells)[:] = stamp(self.rows.time[0])
        return cells

    def _allocate(self, count: int) -> NDArray[np.int64]:
        """Return the numbers of unused rows: freed ones first, and then new ones."""
        free = int(self._metadata[_FREE])
        start = self.rows.count
        reused = min(free, count)
        stop = start + count - reused
        if stop > MAX_ROWS:
            raise JobError(f"a table has outgrown {MAX_ROWS} rows on one shard: use more shards")
        self._grow(stop)
        rows = np.arange(start - reused, stop)
        if reused:
            rows[:reused] = self._free.array(np.uint32, reused, 4 * (free - reused))
            self._metadata[_FREE] = free - reused
        return rows

    def _grow(self, rows: int) -> None:
        self.rows.resize(rows)

    def _remove(self, keys: NDArray[np.uint64]) -> None:
        if len(keys):
            self.journal.add(keys)
            self._metadata[_HAS_REMOVED] = 1
            if changes := self.rows.changes:
                changes.note_removed(keys)
            self._unlink(keys)

    def _unlink(self, keys: NDArray[np.uint64]) -> None:
        rows = self.index.remove(keys)
        self._release(rows[rows >= 0])

    def _release(self, rows: NDArray[np.int64]) -> None:
        """Put rows on the free list."""
        if changes := self.rows.changes:
            changes.unmark(rows, self.rows.count)
        free = int(self._metadata[_FREE])
        with contextlib.suppress(OutOfMemory):  # then the rows lie idle, and the table can still be saved
            self._free.reserve(4 * (free + len(rows)))
            self._free.array(np.uint32, len(rows), 4 * free)[:] = rows
            self._metadata[_FREE] = free + len(rows)

    def _recover(self) -> None:
        """Rebuild the count and the free list from the index, after a writer was killed."""
        self.index.recount()
        unused = np.ones(self.rows.count, np.bool_)
        for segment in range(SEGMENTS):
            unused[self.index.items(segment)[1]] = False
        self._metadata[_FREE] = 0
        self._release(np.flatnonzero(unused))
