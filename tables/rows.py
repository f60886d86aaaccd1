"""The rows of one table on one shard, and the two ways to change them: in place, or exactly.

An exact change holds the lock, computes the new rows aside in a redo record, sets a commit mark, and only
then copies. Whoever takes the lock next finishes a committed record, so a kill leaves it whole or absent.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .ledger import LEDGER_WORDS, Ledger, Receipt
from .mapped import MappedFile
from .optimizer import Optimizer, gather, scatter
from .schedules import Position

# Words of the head. The table's time is its clock, then the Position of its last update.
_COUNT, _SKIPPED, _BUSY, _COMMITTED, _REDO_ROWS, _REDO_CELLS, _UNMENDED = range(7)
_TIME, _REDO_TIME, _REDO_RECEIPT, _NOTES, _HEAD_WORDS = slice(8, 12), slice(12, 16), slice(16, 18), slice(18, 24), 24
_REDO_BYTES_KEPT = 16 << 20


class Rows:
    """Every process that opens the same `stem` sees the same rows. Row numbers within one call are distinct."""

    def __init__(self, stem: Path | None, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self._file, self._redo = MappedFile(stem, ".rows"), MappedFile(stem, ".redo")
        self._lock = MappedFile(stem, ".head", limit=8 * (_HEAD_WORDS + LEDGER_WORDS))
        self._lock.reserve(8 * (_HEAD_WORDS + LEDGER_WORDS))
        self._head = self._lock.array(np.int64, _HEAD_WORDS)
        self.notes = self._head[_NOTES]  # for the rows' owner
        self._ledger = Ledger(self._lock.array(np.uint64, LEDGER_WORDS, 8 * _HEAD_WORDS))

    @property
    def count(self) -> int:
        return int(self._head[_COUNT])

    @property
    def skipped(self) -> int:
        """Rows of gradient that were dropped because they were not finite."""
        return int(self._head[_SKIPPED])

    @property
    def time(self) -> tuple[int, Position]:
        clock, *at = self._head[_TIME].tolist()
        return clock, Position(*at)

    def set_time(self, clock: int, at: Position) -> None:
        self._head[_TIME] = clock, *at

    def allocated_bytes(self) -> int:
        return sum(file.allocated_bytes() for file in (self._file, self._redo, self._lock))

    def cells(self, start: int, stop: int) -> NDArray[np.float32]:
        """A live view of consecutive rows."""
        width = self.optimizer.cells
        return self._file.array(np.float32, (stop - start) * width, 4 * start * width).reshape(-1, width)

    def stamps(self) -> NDArray[np.uint32]:
        """A live view of every row's stamp."""
        return self.cells(0, self.count).view(np.uint32)[:, -1]

    def read(self, rows: NDArray[np.int64], out: NDArray[np.float32], *, served: bool = False) -> None:
        self.optimizer.read(self._file.address, rows, out, *self.time, served=served)

    def copy(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """Whole rows, with their buffers and stamps."""
        out = np.empty((len(rows), self.optimizer.cells), np.float32)
        gather(self._file.address, self.optimizer.cells, rows, out)
        return out

    def update_in_place(self, rows: NDArray[np.int64], grads: NDArray[np.float32], at: Position) -> None:
        """Hogwild: no lock, so two processes that update one row at one instant may overwrite each other."""
        clock = int(self._head[_TIME.start])
        self.set_time(clock + 1, at)
        if skipped := self.optimizer.update(self._file.address, rows, grads, clock, at):
            self._head[_SKIPPED] += skipped

    def overwrite(self, rows: NDArray[np.int64], cells: NDArray[np.float32]) -> None:
        """Set the first cells of rows, with no redo record."""
        scatter(self._file.address, self.optimizer.cells, rows, cells)

    @contextmanager
    def locked(self, mend: Callable[[], None] | None = None) -> Iterator[None]:
        """The methods below need it. The owner's `mend` is called first if a holder has died since its last call."""
        with self._lock:
            if self._head[_BUSY]:
                self._finish_redo()
                self._head[_UNMENDED] = 1
            if mend and self._head[_UNMENDED]:
                mend()
                self._head[_UNMENDED] = 0
            self._head[_BUSY] = 1
            yield
            self._head[_BUSY] = 0  # stays set after an exception too, such as Ctrl-C

    def resize(self, count: int) -> None:
        """New rows hold anything until they are written."""
        self._file.reserve(4 * count * self.optimizer.cells)
        self._head[_COUNT] = count

    def applied(self, receipt: Receipt) -> bool:
        return self._ledger.holds(receipt)

    def update(
        self, rows: NDArray[np.int64], grads: NDArray[np.float32], receipt: Receipt, at: Position | None, batches: int
    ) -> None:
        """Apply the rule exactly, as the last of `batches` updates. With no Position, the clock stands for one."""
        clock = self.time[0] + batches - 1
        at = Position(clock, clock) if at is None else at
        with self._record(rows, self.optimizer.cells, receipt, clock + 1, at) as new:
            self._head[_SKIPPED] += self.optimizer.update(new.ctypes.data, np.arange(len(rows)), grads, clock, at)

    def add(self, rows: NDArray[np.int64], changes: NDArray[np.float32], receipt: Receipt) -> None:
        """Add to the values exactly, past the rule."""
        with self._record(rows, self.optimizer.width, receipt, *self.time) as new:
            new += changes

    @contextmanager
    def _record(
        self, rows: NDArray[np.int64], cells: int, receipt: Receipt, clock: int, at: Position
    ) -> Iterator[NDArray[np.float32]]:
        self._redo.reserve(len(rows) * (8 + 4 * cells))
        self._head[_REDO_ROWS], self._head[_REDO_CELLS] = len(rows), cells
        self._head[_REDO_TIME], self._head[_REDO_RECEIPT] = (clock, *at), receipt
        targets, new = self._recorded()
        targets[:] = rows
        gather(self._file.address, self.optimizer.cells, rows, new)
        yield new
        self._head[_COMMITTED] = 1
        self._finish_redo()
        self._redo.shrink(max(_REDO_BYTES_KEPT, 12 * self.optimizer.cells))

    def _recorded(self) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        count, cells = int(self._head[_REDO_ROWS]), int(self._head[_REDO_CELLS])
        return self._redo.array(np.int64, count), self._redo.array(np.float32, count * cells, 8 * count).reshape(
            count, cells
        )

    def _finish_redo(self) -> None:
        if self._head[_COMMITTED]:
            self.overwrite(*self._recorded())
            self._head[_TIME] = self._head[_REDO_TIME]
            self._ledger.record(Receipt(*self._head[_REDO_RECEIPT].tolist()))
            self._head[_COMMITTED] = 0
