"""One shard's part of a sparse table: a key index over rows."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..protos.errors import InputError, JobError
from ..protos.table_pb2 import SparseTableProto
from .index import MAX_ROWS, KeyIndex
from .initial import Initialiser
from .ledger import Receipt
from .optimizer import Block, Optimizer, stamp
from .rows import Rows
from .schedules import Position

MAX_DIM = 1 << 16
COUNTERS = 2


class PartSize(NamedTuple):
    keys: int
    mapped_bytes: int
    skipped_gradients: int


def sparse_optimizer(table: SparseTableProto) -> Optimizer:
    """Also the check of a table's description."""
    first = COUNTERS * table.counters
    if not first < table.dim <= MAX_DIM:
        raise InputError(f"sparse table {table.name!r}: dim must be from {first + 1} to {MAX_DIM}, not {table.dim}")
    Initialiser(table)
    # Paddle's click tables give their first weight a state of its own.
    blocks = [Block(first, 1), Block(first + 1, table.dim - first - 1)] if table.counters else [Block(0, table.dim)]
    try:
        return Optimizer(table.updater, table.dim, [b for b in blocks if b.width], counters=table.counters)
    except InputError as error:
        raise InputError(f"sparse table {table.name!r}: {error}") from None


class SparsePart:
    """Any process on the node may open it. Keys within one call are distinct. With no `stem` it is private."""

    def __init__(self, stem: Path | None, table: SparseTableProto) -> None:
        self.table, self.index = table, KeyIndex(stem)
        self.rows = Rows(stem, sparse_optimizer(table), self.index.recount)
        self._initialiser = Initialiser(table)

    def size(self) -> PartSize:
        with self.rows.locked():
            return PartSize(len(self.index), self.rows.allocated_bytes() + self.index.file.allocated_bytes(), self.rows.skipped)

    def resolve(self, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
        """Each key's row, for training in place. Takes the lock only to create the rows that are missing."""
        rows = self.index.find(keys)
        if len(missing := np.flatnonzero(rows < 0)):
            with self.rows.locked():
                rows[missing] = self._find_or_create(keys[missing])
        return rows

    def pull(self, keys: NDArray[np.uint64], *, create: bool, served: bool = False) -> NDArray[np.float32]:
        values = np.empty((len(keys), self.table.dim), np.float32)
        with self.rows.locked():
            self.rows.read(self._find_or_create(keys) if create else self.index.find(keys), values, served=served)
        return values

    def push(
        self, keys: NDArray[np.uint64], grads: NDArray[np.float32], receipt: Receipt, at: Position | None = None, batches: int = 1
    ) -> None:  # fmt: skip
        """Apply the rule to each row: wholly, and once for each receipt."""
        with self.rows.locked():
            if not self.rows.applied(receipt):
                self.rows.update(self._find_or_create(keys), grads, receipt, at, batches)

    def export(self, index_part: int) -> tuple[NDArray[np.uint64], NDArray[np.float32]]:
        """The keys and whole rows of one part of the index."""
        with self.rows.locked():
            keys, rows = self.index.items(index_part)
            return keys, self.rows.copy(rows)

    def restore(self, keys: NDArray[np.uint64], cells: NDArray[np.float32]) -> None:
        """Set whole rows, or their first cells."""
        with self.rows.locked():
            self.rows.overwrite(self._find_or_create(keys), cells)

    def reset(self, clock: int, at: Position) -> None:
        """Forget every row. Nobody may be training in place."""
        with self.rows.locked():
            self.index.clear()
            self.rows.resize(0)
            self.rows.set_time(clock, at)

    def _find_or_create(self, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
        rows = self.index.find(keys)
        if len(missing := np.flatnonzero(rows < 0)):
            new_keys, start = keys[missing], self.rows.count
            stop = start + len(missing)
            if stop > MAX_ROWS:
                raise JobError(f"table {self.table.name!r} has outgrown {MAX_ROWS} rows on one shard: use more shards")
            self._grow(stop)
            cells = self.rows.cells(start, stop)
            cells[:] = 0
            cells.view(np.uint32)[:, -1] = stamp(self.rows.time[0])
            self._initialiser.fill(new_keys, cells)
            self.index.insert(new_keys, start)  # last, so that nobody finds a row that is not ready
            rows[missing] = np.arange(start, stop)
        return rows

    def _grow(self, rows: int) -> None:
        self.rows.resize(rows)
