"""One shard's part of a sparse table: a key index over rows."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..protos.errors import InputError
from ..protos.table_pb2 import SparseTableProto
from .initial import Initialiser
from .ledger import Receipt
from .optimizer import Block, Optimizer, stamp
from .schedules import Position
from .store import Store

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


class SparsePart(Store):
    """Any process on the node may open it. Keys within one call are distinct. With no `stem` it is private."""

    def __init__(self, stem: Path | None, table: SparseTableProto) -> None:
        super().__init__(stem, sparse_optimizer(table))
        self.table, self._initialiser = table, Initialiser(table)

    def store(self, name: str) -> Store:
        return self

    def size(self) -> PartSize:
        with self.locked():
            return PartSize(len(self.index), self.allocated_bytes(), self.rows.skipped)

    def resolve(self, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
        """Each key's row, for training in place. Takes the lock only to create the rows that are missing."""
        rows = self.index.find(keys)
        if len(missing := np.flatnonzero(rows < 0)):
            with self.locked():
                rows[missing] = self._place(keys[missing])
        return rows

    def pull(self, keys: NDArray[np.uint64], *, create: bool, served: bool = False) -> NDArray[np.float32]:
        values = np.empty((len(keys), self.table.dim), np.float32)
        with self.locked():
            self.rows.read(self._place(keys) if create else self.index.find(keys), values, served=served)
        return values

    def push(
        self,
        keys: NDArray[np.uint64],
        grads: NDArray[np.float32],
        receipt: Receipt,
        at: Position | None = None,
        batches: int = 1,
    ) -> None:
        """Apply the rule to each row: wholly, and once for each receipt."""
        with self.locked():
            if not self.rows.applied(receipt):
                self.rows.update(self._place(keys), grads, receipt, at, batches)

    def export(self, index_part: int) -> tuple[NDArray[np.uint64], NDArray[np.float32]]:
        """The keys and whole rows of one part of the index."""
        with self.locked():
            keys, rows = self.index.items(index_part)
            return keys, self.rows.copy(rows)

    def _fill(self, keys: NDArray[np.uint64], rows: NDArray[np.int64]) -> None:
        cells = np.zeros((len(rows), self.rows.optimizer.cells), np.float32)
        cells.view(np.uint32)[:, -1] = stamp(self.rows.time[0])
        self._initialiser.fill(keys, cells)
        self.rows.overwrite(rows, cells)


def store_optimizers(table: SparseTableProto) -> dict[str, Optimizer]:
    """The stores that each part of the table has, by name."""
    return {"rows": sparse_optimizer(table)}
