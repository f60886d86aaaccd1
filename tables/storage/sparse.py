"""One shard's part of a sparse table: a key index over rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...protos.counters import COUNTERS
from ...protos.errors import InputError
from ...protos.table_pb2 import SparseTableProto
from ..kernels.float16 import HalfCodec
from ..kernels.unique import UniqueKeys
from ..optim.initializer import Initialiser
from ..optim.optimizer import Block, Optimizer
from ..optim.schedules import Timestep
from .admission import AdmissionCounter, check_admission, counting_optimizer, has_admission, sample_admission
from .dedup import RequestId
from .eviction import check_eviction, evict, has_eviction, is_due
from .store import DRAWS, EVICTED, TURNED_AWAY, RowStore

MAX_DIM = 1 << 16

_WAITING_SHARE = 4  # the keys that wait for admission get one part in this many of a budget


class PartitionStats(NamedTuple):
    keys: int
    mapped_bytes: int
    skipped_gradients: int
    waiting: int  # keys that have been counted, and have no row yet
    evicted: int
    turned_away: int  # times that a new key found the table full


@contextmanager
def _named(table: SparseTableProto) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"sparse table {table.name!r}: {error}") from None


def sparse_optimizer(table: SparseTableProto) -> Optimizer:
    """Also the check of a table's description."""
    first = COUNTERS * table.counters
    with _named(table):
        if not first < table.dim <= MAX_DIM:
            raise InputError(f"dim must be from {first + 1} to {MAX_DIM}, not {table.dim}")
        Initialiser(table)
        check_admission(table)
        check_eviction(table)
        if table.geo_trainers and (has_admission(table) or has_eviction(table) or table.precision != table.FLOAT32):
            raise InputError("Geo trainers keep whole copies, so a Geo table has no admission, eviction or precision")
        # Paddle's click tables give their first weight a state of its own.
        blocks = [Block(first, 1), Block(first + 1, table.dim - first - 1)] if table.counters else [Block(0, table.dim)]
        return Optimizer(table.updater, table.dim, [b for b in blocks if b.width], counters=table.counters)


def store_optimizers(table: SparseTableProto) -> dict[str, Optimizer]:
    """The stores that each part of the table has, by name."""
    return {"rows": sparse_optimizer(table)} | ({"waiting": counting_optimizer()} if table.admit_count > 1 else {})


class SparsePartition(RowStore):
    """Any process on the node may open it. Keys within one call are distinct. With no `stem` it is private.

    A key that is not admitted, or that finds the table full, has row -1: it reads as zeros and its gradient is dropped.
    """

    def __init__(self, stem: Path | None, table: SparseTableProto, shards: int = 1) -> None:
        optimizer = sparse_optimizer(table)
        self._waiting = None
        budget = table.eviction.memory_bytes // shards if table.eviction.HasField("memory_bytes") else None
        with _named(table):
            if table.admit_count > 1:
                self._waiting = AdmissionCounter(stem, budget and budget // _WAITING_SHARE)
                budget = budget and budget - budget // _WAITING_SHARE
            super().__init__(stem, optimizer, budget, HalfCodec.of(table, table.precision))
        self.table = table
        self._initialiser = Initialiser(table)
        self.selective = has_admission(table)  # whether `counts` matter
        # Whether a row that is made some updates before its first use comes out just the same.
        self.may_create_early = not (self.selective or optimizer.code.derived) and self.capacity is None

    def store(self, name: str) -> RowStore:
        return self._waiting if self._waiting and name == "waiting" else self

    def size(self) -> PartitionStats:
        waiting, more_bytes = (self._waiting.count(), self._waiting.allocated_bytes()) if self._waiting else (0, 0)
        with self.locked():
            notes = int(self._notes[EVICTED]), int(self._notes[TURNED_AWAY])
            return PartitionStats(
                len(self.index), self.allocated_bytes() + more_bytes, self.rows.skipped, waiting, *notes
            )

    def resolve(self, keys: NDArray[np.uint64], counts: NDArray[Any] | None = None) -> NDArray[np.int64]:
        """Each key's row, for training in place. Takes the lock only for the rows that are missing.

        `counts` says how often each key occurs in the batch; by default once.
        """
        rows = self.index.find(keys)
        if len(missing := np.flatnonzero(rows < 0)) or self.selective:
            rows[missing] = self._make(keys[missing], None if counts is None else counts[missing])
        return rows

    def resolve_repeated(self, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
        """The same for keys that may repeat, in a table without admission."""
        rows = self.index.find(keys)
        if len(missing := np.flatnonzero(rows < 0)):
            new = UniqueKeys.of(keys[missing], 1)
            rows[missing] = self._make(new.keys, None)[new.inverse]
        return rows

    def pull(
        self, keys: NDArray[np.uint64], *, create: bool, served: bool = False, counts: NDArray[Any] | None = None
    ) -> NDArray[np.float32]:
        values = np.empty((len(keys), self.table.dim), np.float32)
        with self.locked():
            evicting = self.table.eviction.automatic
            rows = self._ask_for(keys, counts, evicting=evicting) if create else self.index.find(keys)
            self.rows.read(rows, values, served=served)
        return values

    def push(
        self,
        keys: NDArray[np.uint64],
        grads: NDArray[np.float32],
        request_id: RequestId,
        at: Timestep | None = None,
        batches: int = 1,
    ) -> None:
        """Apply the rule to each row: wholly, and once for each request id. With admission, only pulls make rows."""
        automatic = self.table.eviction.automatic
        with self.locked():
            if self.rows.applied(request_id):
                return
            rows = self.index.find(keys) if self.selective else self._place(keys, evicting=automatic)
            if (left_out := rows < 0).any():
                rows = rows[~left_out]
                grads = grads[~left_out]
            self.rows.update(rows, grads, request_id, at, batches)
            if automatic and self.wants_eviction():
                self._evict(asked=False)

    def wants_eviction(self) -> bool:
        return is_due(self, self.table.eviction)

    def evict(self) -> int:
        """Nobody may be holding row numbers."""
        with self.locked():
            return self._evict(asked=True)

    def _evict(self, *, asked: bool) -> int:
        conf = self.table.eviction
        if self._waiting and conf.HasField("max_idle_updates"):
            self._waiting.forget_older(conf.max_idle_updates, self.rows.time[0])
        return evict(self, conf, asked=asked)

    def _make(self, keys: NDArray[np.uint64], counts: NDArray[Any] | None) -> NDArray[np.int64]:
        with self.locked():
            rows = self._ask_for(keys, counts, evicting=False)
        if self.capacity is None:
            self.rows.look_ahead()
        return rows

    def _ask_for(self, keys: NDArray[np.uint64], counts: NDArray[Any] | None, *, evicting: bool) -> NDArray[np.int64]:
        if not self.selective:
            return self._place(keys, evicting=evicting)
        rows = self.index.find(keys)
        missing = np.flatnonzero(rows < 0)
        asks = np.ones(len(missing), np.int64) if counts is None else counts[missing].astype(np.int64)
        totals = asks + (self._waiting.counts(keys[missing]) if self._waiting else 0)
        self._notes[DRAWS] += 1
        tries = np.minimum(asks, totals - self.table.admit_count + 1)
        chosen = sample_admission(self.table, keys[missing], tries, int(self._notes[DRAWS]))
        self._admit(keys, rows, missing[chosen], evicting=evicting)
        if self._waiting:
            waits = rows[missing] < 0
            self._waiting.remove(keys[missing[~waits]])
            counted = np.minimum(totals[waits], self.table.admit_count)
            self._waiting.note(keys[missing[waits]], counted, self.rows.time[0])
        return rows

    def _first_cells(self, keys: NDArray[np.uint64]) -> NDArray[np.float32]:
        cells = super()._first_cells(keys)
        self._initialiser.fill(keys, cells)
        return cells
