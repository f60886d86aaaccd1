"""The rows of one table on one shard, and the two ways to change them: in place, or exactly.

An exact change holds the lock, computes the new rows aside in a redo record, sets a commit flag, and only
then copies. Whoever takes the lock next finishes a committed record, so a kill leaves it whole or absent.

In-place steps do not take that lock, and race with each other. The gate, a second lock, keeps them apart from exact
changes: steps share it, and an exact change holds it alone. flock favours no waiter, so the change first flags the
gate as closed, and a step that sees the flag waits for the lock instead. The flag outlasts a kill, so a committed
record is also finished before the next step.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import in_parallel
from ..kernels.program import address
from ..memory.mapped_file import MappedFile, Mapping, OutOfMemory, backed_bytes
from ..optim.codegen import MAX_AGE
from ..optim.optimizer import AGING_PERIOD, Optimizer, gather, idle_since, scatter, stamp_column
from ..optim.schedules import Timestep
from .changes import ChangeLog
from .dedup import DEDUP_WORDS, DedupLog, RequestId

# Words of the head. The table's time is its clock, then the Timestep of its last update.
_COUNT, SKIPPED, _BUSY, _COMMITTED, _REDO_ROWS, _REDO_CELLS, _UNMENDED, _BACKED = range(8)
TIME = slice(8, 12)
_REDO_TIME = slice(12, 16)
_REDO_REQUEST = slice(16, 18)
GATE_CLOSED = 18
_METADATA = slice(19, 31)
_LOGS_CHANGES = 31
_JOURNAL = slice(32, 35)
_HEAD_WORDS = 40

_NO_REQUEST = RequestId(0, 0)  # no sender has this number

HEAD_BYTES = 8 * (_HEAD_WORDS + DEDUP_WORDS)
REDO_BYTES_KEPT = 16 << 20
_WORTH_LOOKING_AHEAD = 16 << 20
_BYTES_AHEAD = 2 << 20
_STAMPS_AT_ONCE = 1 << 15  # their temporary arrays stay in the cache


class RowMemory(NamedTuple):
    """The addresses of an array's rows, head and marks of changes, and a descriptor that can hold its gate."""

    rows: int
    head: int
    marks: int  # 0 if changes are not logged
    gate: int


class RowArray:
    """A growing array of rows in mapped files, with the table's clock and its log of applied pushes.

    Every process that opens the same `stem` sees the same rows. Row numbers within one call are distinct. A redo record
    that is larger than `redo_bytes` gives its memory back once it has been applied.
    """

    def __init__(
        self,
        stem: Path | None,
        optimizer: Optimizer,
        redo_bytes: int = REDO_BYTES_KEPT,
        new_file: type[MappedFile] = MappedFile,
    ) -> None:
        self.optimizer = optimizer
        self.stem = stem
        self.words = optimizer.cells  # of a row, as it is stored
        self._redo_bytes = backed_bytes(max(redo_bytes, 12 * optimizer.cells))
        self.file = new_file(stem, ".rows")
        self._redo = new_file(stem, ".redo")
        self._lock = new_file(stem, ".head")
        self._gate = self.file.lock
        self._lock.reserve(HEAD_BYTES)
        self._head = self._lock.array(np.int64, _HEAD_WORDS)
        self.metadata = self._head[_METADATA]  # words that a RowStore keeps here
        self.journal_words = self._head[_JOURNAL]
        self.dedup = DedupLog(self._lock.array(np.uint64, DEDUP_WORDS, 8 * _HEAD_WORDS))

    @property
    def count(self) -> int:
        return int(self._head[_COUNT])

    @property
    def skipped(self) -> int:
        """Rows of gradient that were dropped because they were not finite."""
        return int(self._head[SKIPPED])

    @skipped.setter
    def skipped(self, rows: int) -> None:
        self._head[SKIPPED] = rows

    @property
    def time(self) -> tuple[int, Timestep]:
        """The table's clock, which counts its updates, and the Timestep of the last."""
        clock, *at = self._head[TIME].tolist()
        return clock, Timestep(*at)

    @property
    def changes(self) -> ChangeLog | None:
        """The log of changed rows, if some process has asked for one."""
        return self._change_log if self._head.item(_LOGS_CHANGES) else None

    @cached_property
    def _change_log(self) -> ChangeLog:
        return ChangeLog(self.stem, type(self.file))

    def begin_logging(self) -> ChangeLog:
        """Have every process log its changes from now on. Hold the lock, while nobody trains in place."""
        self._change_log.grow(self.count)
        self._head[_LOGS_CHANGES] = 1
        return self._change_log

    def end_logging(self) -> None:
        self._head[_LOGS_CHANGES] = 0

    def note_changed(self, rows: NDArray[np.int64]) -> None:
        """Log that these rows are about to change, if changes are logged."""
        if changes := self.changes:
            changes.mark(rows, self.count)

    def set_time(self, clock: int, at: Timestep) -> None:
        """Move the clock, and let the rows age with it. Hold the lock."""
        with self.exclusive():
            self._cap_ages(clock, at)
            self._head[TIME] = clock, *at

    def allocated_bytes(self) -> int:
        return sum(file.allocated_bytes() for file in (self.file, self._redo, self._lock))

    def cells(self, start: int, stop: int) -> NDArray[np.float32]:
        """Return a live view of consecutive rows as they are stored, [stop - start, words]."""
        return self.file.array(np.float32, (stop - start) * self.words, 4 * start * self.words).reshape(-1, self.words)

    def stamps(self) -> NDArray[np.uint32]:
        """Return a live view of every row's stamp."""
        return stamp_column(self.cells(0, self.count))

    def idle(self, rows: NDArray[np.int64]) -> NDArray[np.int32]:
        """Return, for each row, the table's updates since the row's last."""
        return idle_since(self.stamps()[rows], self.time[0])

    def idle_of_all(self) -> NDArray[np.int32]:
        """Return `idle` of every row, in use or not."""
        idle = np.empty(self.count, np.int32)
        stamps = self.stamps()
        clock = self.time[0]

        def fill(share: slice) -> None:
            for start in range(share.start, share.stop, _STAMPS_AT_ONCE):
                chunk = slice(start, min(start + _STAMPS_AT_ONCE, share.stop))
                idle[chunk] = idle_since(stamps[chunk], clock)

        in_parallel(fill, len(idle))
        return idle

    def read(self, rows: NDArray[np.int64], out: NDArray[np.float32], *, served: bool = False) -> None:
        """Write the rows' values to `out`, [len(rows), width], as `Optimizer.read` does. Takes no lock."""
        mapping = self._mapping()
        self.optimizer.read(mapping.address, rows, out, *self.time, served=served)

    def values(self, rows: NDArray[np.int64], *, served: bool = False) -> NDArray[np.float32]:
        """Return what `read` gives, as a new array."""
        out = np.empty((len(rows), self.optimizer.width), np.float32)
        self.read(rows, out, served=served)
        return out

    def copy(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return a float32 copy of whole rows, with their buffers and stamps, [len(rows), cells]."""
        out = np.empty((len(rows), self.optimizer.cells), np.float32)
        self._gather(rows, out)
        return out

    def update_in_place(self, rows: NDArray[np.int64], grads: NDArray[np.float32], at: Timestep) -> None:
        """Apply the rule to the rows in place, with `grads` of [len(rows), width]. Do not hold the lock.

        As in Hogwild, two such steps on one row at one instant may overwrite each other. Row -1 is left out.
        """
        holder = self._gate.acquire(shared=True)
        if self._head.item(GATE_CLOSED):
            self._gate.release(holder)
            with self.locked():
                holder = self._gate.acquire(shared=True)
        try:
            clock = self._head.item(TIME.start)
            if (clock + 1) % AGING_PERIOD:
                self._step_and_count(rows, grads, clock, at)
                return
        finally:
            self._gate.release(holder)
        with self.locked(), self.exclusive():  # this step begins a period of aging
            clock = self.time[0]
            self._cap_ages(clock + 1, at)
            self._step_and_count(rows, grads, clock, at)

    @contextmanager
    def opened_to_routines(self) -> Iterator[RowMemory]:
        """Yield what compiled code needs to read the rows that there are now, and to step them in place."""
        mapping = self._mapping()
        marks = changes.marks(self.count) if (changes := self.changes) else None
        with self._gate.unheld() as gate:
            yield RowMemory(mapping.address, address(self._head), address(marks), gate)

    def overwrite(self, rows: NDArray[np.int64], cells: NDArray[np.float32]) -> None:
        """Set the first cells of rows, with no redo record."""
        self.note_changed(rows)
        self._scatter(rows, cells, 0)

    @contextmanager
    def locked(self, mend: Callable[[], None] | None = None) -> Iterator[None]:
        """Hold the table's lock, which the methods below need.

        If a holder has died or raised, its committed record is finished first, and the owner's `mend` is called.
        """
        with self._lock:
            if self._head[_BUSY]:
                self._finish_redo()
                self._head[GATE_CLOSED] = 0
                self._head[_UNMENDED] = 1
            if mend and self._head[_UNMENDED]:
                mend()
                self._head[_UNMENDED] = 0
            self._head[_BUSY] = 1
            yield
            self._head[_BUSY] = 0  # stays set after an exception too, such as Ctrl-C

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Wait for the in-place steps that are under way, and hold back new ones. Hold the lock. May be nested."""
        if self._head[GATE_CLOSED]:
            yield
            return
        self._head[GATE_CLOSED] = 1
        holder = self._gate.acquire()
        try:
            yield
        finally:
            self._gate.release(holder)
        self._head[GATE_CLOSED] = 0  # after an exception, the lock's next holder opens it

    def resize(self, count: int) -> None:
        """Set the number of rows. New ones hold anything until they are written. May raise OutOfMemory."""
        self.file.reserve(4 * count * self.words)
        if changes := self.changes:
            changes.grow(count)
        self._head[_COUNT] = count

    def look_ahead(self) -> None:
        """Back the next pages of a large table without the lock, so that no other trainer waits for the kernel."""
        used = 4 * self.count * self.words
        wanted = backed_bytes(used + _BYTES_AHEAD)
        if used > _WORTH_LOOKING_AHEAD and wanted > self._head[_BACKED]:
            self._head[_BACKED] = wanted
            with suppress(OutOfMemory):  # until they are needed
                self.file.reserve(wanted)

    def applied(self, request_id: RequestId) -> bool:
        """Return whether the push with this id has been applied."""
        return self.dedup.contains(request_id)

    def update(
        self,
        rows: NDArray[np.int64],
        grads: NDArray[np.float32],
        request_id: RequestId,
        at: Timestep | None,
        batches: int,
    ) -> None:
        """Apply the rule exactly, as the last of `batches` updates, and log the request id.

        With no Timestep, the clock stands for one. Raises OutOfMemory, with no gradient applied, if the redo record
        does not fit.
        """
        with self.exclusive():
            clock = self.time[0] + batches - 1
            at = Timestep(clock, clock) if at is None else at
            self._cap_ages(clock + 1, at)
            with self._record(rows, self.optimizer.cells, request_id, clock + 1, at) as new:
                self._head[SKIPPED] += self.optimizer.update(new.ctypes.data, np.arange(len(rows)), grads, clock, at)

    def add(self, rows: NDArray[np.int64], changes: NDArray[np.float32], request_id: RequestId) -> None:
        """Add `changes` to the values exactly, without the rule. If any is not finite, all are skipped."""
        with self.exclusive(), self._record(rows, self.optimizer.width, request_id, *self.time) as new:
            if np.isfinite(changes).all():
                new += changes
            else:
                self._head[SKIPPED] += len(rows)

    def _cap_ages(self, until: int, at: Timestep) -> None:
        """Prepare for the clock to reach `until`. Hold the lock and the gate.

        Stamps have 31 bits, so a row that stayed idle would in the end look new. At each multiple of AGING_PERIOD,
        the rows that are older than MAX_AGE are made that old, exactly. Doing so twice changes nothing.
        """
        clock, at_before = self.time
        if not self.count:
            return
        rows_at_once = self._redo_bytes // (8 + 4 * self.optimizer.cells)
        for boundary in range(clock - clock % AGING_PERIOD + AGING_PERIOD, until + 1, AGING_PERIOD):
            for start in range(0, self.count, rows_at_once):
                ages = idle_since(self.stamps()[start : start + rows_at_once], boundary)
                old = start + np.flatnonzero(ages > MAX_AGE)
                if len(old):
                    with self._record(old, self.optimizer.cells, _NO_REQUEST, clock, at_before) as new:
                        self.optimizer.cap_ages(new, boundary, at)

    def _mapping(self) -> Mapping:
        """Map all the rows, which another process may just have added to. Keep the result while a kernel runs."""
        return self.file.mapping(4 * self.words * self._head.item(_COUNT))

    def _step_and_count(self, rows: NDArray[np.int64], grads: NDArray[np.float32], clock: int, at: Timestep) -> None:
        self._head[TIME] = clock + 1, *at
        self.note_changed(rows)
        if skipped := self._step(rows, grads, clock, at):
            self._head[SKIPPED] += skipped

    def _gather(self, rows: NDArray[np.int64], out: NDArray[np.float32]) -> None:
        mapping = self._mapping()
        gather(mapping.address, self.words, rows, out)

    def _scatter(self, rows: NDArray[np.int64], cells: NDArray[np.float32], update: int) -> None:
        """Store `cells` in the rows. `update` numbers the update that made them, or is 0; it seeds rounding."""
        mapping = self._mapping()
        scatter(mapping.address, self.words, rows, cells)

    def _step(self, rows: NDArray[np.int64], grads: NDArray[np.float32], clock: int, at: Timestep) -> int:
        mapping = self._mapping()
        return self.optimizer.update(mapping.address, rows, grads, clock, at)

    @contextmanager
    def _record(
        self, rows: NDArray[np.int64], cells: int, request_id: RequestId, clock: int, at: Timestep
    ) -> Iterator[NDArray[np.float32]]:
        """Yield the first `cells` of the rows for the caller to change, then commit them. Hold the gate."""
        self._redo.shrink(self._redo_bytes)  # in case this process's last record was cut short
        self._redo.reserve(len(rows) * (8 + 4 * cells))
        self._head[_REDO_ROWS] = len(rows)
        self._head[_REDO_CELLS] = cells
        self._head[_REDO_TIME] = (clock, *at)
        self._head[_REDO_REQUEST] = request_id
        targets, new = self._recorded()
        targets[:] = rows
        self._gather(rows, new)
        yield new
        self.note_changed(rows)
        self._head[_COMMITTED] = 1
        self._finish_redo()
        self._redo.shrink(self._redo_bytes)

    def _recorded(self) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Return live views of the redo record: its row numbers and their new cells."""
        count = int(self._head[_REDO_ROWS])
        cells = int(self._head[_REDO_CELLS])
        new = self._redo.array(np.float32, count * cells, 8 * count)
        return self._redo.array(np.int64, count), new.reshape(count, cells)

    def _finish_redo(self) -> None:
        """Copy a committed redo record into the rows, and log its request id. May be repeated."""
        if self._head[_COMMITTED]:
            self._scatter(*self._recorded(), int(self._head[_REDO_TIME.start]))
            self._head[TIME] = self._head[_REDO_TIME]
            request_id = RequestId(*self._head[_REDO_REQUEST].tolist())
            if request_id != _NO_REQUEST:
                self.dedup.record(request_id)
            self._head[_COMMITTED] = 0
