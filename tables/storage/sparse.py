"""One shard's partition of a sparse table: a row store with first values, admission and eviction."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...protos.counters import COUNTERS
from ...protos.errors import InputError
from ...protos.table_pb2 import SparseTableProto
from ..kernels.float16 import HalfCodec
from ..kernels.unique import UniqueKeys
from ..memory.mapped_file import OutOfMemory
from ..optim.initializer import RowInitializer
from ..optim.optimizer import Block, Optimizer, stamp
from ..optim.schedules import Timestep
from .admission import AdmissionCounter, check_admission, counting_optimizer, has_admission, sample_admission
from .dedup import RequestId
from .eviction import check_eviction, evict, has_eviction, is_due
from .store import DRAWS, EVICTED, SPILLED, TURNED_AWAY, RowStore

MAX_DIM = 1 << 16

_ADMISSION_DIVISOR = 4  # the admission counts get a memory budget divided by this
_MOST_UPDATES_EARLY = 4096  # by all of a node's trainers, between a row's creation and its first step


class PartitionStats(NamedTuple):
    """The size and the counters of one partition."""

    keys: int
    mapped_bytes: int
    skipped_gradients: int
    waiting: int  # keys that have been counted, and have no row yet
    evicted: int
    turned_away: int  # times that a new key found the table full
    keys_on_disk: int = 0  # of the `keys`
    disk_bytes: int = 0


class Occupancy(NamedTuple):
    """How full a partition's memory is."""

    asked: int  # rows that have ever wanted room
    room: int | None  # for so many more, if there is a budget
    wants_eviction: bool


@contextmanager
def _named(table: SparseTableProto) -> Iterator[None]:
    """Put the table's name in front of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"sparse table {table.name!r}: {error}") from None


def sparse_optimizer(table: SparseTableProto, lr_scale: float = 1.0) -> Optimizer:
    """Check a table's description, and return its optimizer. Raises InputError if it is not usable."""
    first = COUNTERS if table.counters else 0
    with _named(table):
        if not first < table.dim <= MAX_DIM:
            raise InputError(f"dim must be from {first + 1} to {MAX_DIM}, not {table.dim}")
        RowInitializer(table)
        check_admission(table)
        check_eviction(table)
        if table.geo_trainers and (has_admission(table) or has_eviction(table) or table.precision != table.FLOAT32):
            raise InputError("Geo trainers keep whole copies, so a Geo table has no admission, eviction or precision")
        # Paddle's click tables give their first weight a state of its own.
        blocks = [Block(first, 1), Block(first + 1, table.dim - first - 1)] if table.counters else [Block(0, table.dim)]
        blocks = [block._replace(lr_scale=lr_scale) for block in blocks if block.width]
        return Optimizer(table.updater, table.dim, blocks, counters=table.counters)


def store_optimizers(table: SparseTableProto) -> dict[str, Optimizer]:
    """Return the optimizer of each store that the table's partitions have, by the store's name."""
    optimizers = {"rows": sparse_optimizer(table)}
    if table.admit_count > 1:
        optimizers["waiting"] = counting_optimizer()
    return optimizers


class SparsePartition(RowStore):
    """One shard's rows of a sparse table, in the files that begin with `stem`, or privately with no `stem`.

    Any process on the node may open it. Keys within one call are distinct. A key that is not admitted, or that finds
    the table at its budget, has row -1: it reads as zeros and its gradient is dropped. A call that needs more memory
    than there is raises OutOfMemory, and the rows stay intact.
    """

    def __init__(self, stem: Path | None, table: SparseTableProto, shards: int = 1) -> None:
        optimizer = sparse_optimizer(table)
        self._admission = None
        budget = table.eviction.memory_bytes // shards if table.eviction.HasField("memory_bytes") else None
        with _named(table):
            if table.admit_count > 1:
                self._admission = AdmissionCounter(stem, budget and budget // _ADMISSION_DIVISOR)
                budget = budget and budget - budget // _ADMISSION_DIVISOR
            super().__init__(stem, optimizer, budget, HalfCodec.of(table, table.precision))
        self.table = table
        self._initializer = RowInitializer(table)
        self.selective = has_admission(table)  # whether `counts` matter
        # Whether a row that is made some updates before its first use comes out just the same.
        self.may_create_early = not self.selective and self.capacity is None

    def store(self, name: str) -> RowStore:
        """Return the store of this name in `store_optimizers`: the admission counts, or the rows themselves."""
        return self._admission if self._admission and name == "waiting" else self

    def stores(self) -> dict[str, RowStore]:
        return {"rows": self, "waiting": self._admission} if self._admission else {"rows": self}

    def size(self) -> PartitionStats:
        """Return the partition's size and counters."""
        waiting = self._admission.count() if self._admission else 0
        admission_bytes = self._admission.allocated_bytes() if self._admission else 0
        with self.locked():
            return PartitionStats(
                keys=self._count(),
                mapped_bytes=self.allocated_bytes() + admission_bytes,
                skipped_gradients=self.rows.skipped,
                waiting=waiting,
                evicted=int(self._metadata[EVICTED]),
                turned_away=int(self._metadata[TURNED_AWAY]),
            )

    def resolve(self, keys: NDArray[np.uint64], counts: NDArray[Any] | None = None) -> NDArray[np.int64]:
        """Return each key's row number, for training in place, and create the rows that are missing.

        Only that takes the lock. The numbers hold until the next eviction. `counts` says how often each key occurs in
        the batch; by default once.
        """
        rows = self.index.find(keys)
        missing = np.flatnonzero(rows < 0)
        if len(missing) or self.selective:
            rows[missing] = self._create_missing(keys[missing], None if counts is None else counts[missing])
        return rows

    def resolve_existing(self, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
        """Do what `resolve` does, but give -1 for a key without a row."""
        return self.index.find(keys)

    def resolve_repeated(self, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
        """Do what `resolve` does for keys that may repeat, in a table that `may_create_early`.

        A new row's stamp lies ahead, so that it has no idle updates to catch up on when it is first trained.
        """
        rows = self.index.find(keys)
        missing = np.flatnonzero(rows < 0)
        if len(missing):
            new = UniqueKeys.of(keys[missing], 1)
            created = self._create_missing(new.keys, None)
            if self.rows.optimizer.code.derived:
                self.rows.stamps()[created] = stamp(self.rows.time[0] + _MOST_UPDATES_EARLY)
            rows[missing] = created[new.inverse]
        return rows

    def pull(
        self, keys: NDArray[np.uint64], *, create: bool, served: bool = False, counts: NDArray[Any] | None = None
    ) -> NDArray[np.float32]:
        """Return the keys' values as a new array, [len(keys), dim].

        With `create`, a new key gets a row if it is admitted, for which `counts` is as in `resolve`; without, it reads
        as zeros. With `served`, the values are those to test and predict with.
        """
        with self.locked():
            if not create:
                return self._values(keys, served=served)
            rows = self._find_or_admit(keys, counts, evicting=self.table.eviction.automatic)
            return self.rows.values(rows, served=served)

    def pull_to_train(self, keys: NDArray[np.uint64], counts: NDArray[Any] | None) -> NDArray[np.float32]:
        """Do as `pull` does with `create`, for a trainer that will push to every one of the rows.

        Where that push would make just the same rows, a backup need not be sent the new ones before.
        """
        if self.selective or self.capacity is not None or self.rows.optimizer.code.derived or self.table.geo_trainers:
            return self.pull(keys, create=True, counts=counts)
        with self.locked(), self.journal.paused():
            return self.rows.values(self._find_or_create(keys))

    def pull_whole(self, keys: NDArray[np.uint64]) -> NDArray[np.float32]:
        """Return a copy of the keys' rows with their optimizer state, [len(keys), cells]. A new key reads as zeros."""
        with self.locked():
            return self.rows.copy(self._find(keys, evicting=self.table.eviction.automatic))

    def push(
        self,
        keys: NDArray[np.uint64],
        grads: NDArray[np.float32],
        request_id: RequestId,
        at: Timestep | None = None,
        batches: int = 1,
    ) -> None:
        """Apply `grads`, [len(keys), dim], by the rule: whole or not at all, and once for each request id.

        The clock advances by `batches`. New keys get rows, except with admission, where only pulls make them.
        """
        automatic = self.table.eviction.automatic
        with self.locked():
            if self.rows.applied(request_id):
                return
            rows = (self._find if self.selective else self._find_or_create)(keys, evicting=automatic)
            self.journal.add(keys)
            left_out = rows < 0
            if left_out.any():
                rows = rows[~left_out]
                grads = grads[~left_out]
            self.rows.update(rows, grads, request_id, at, batches)
        if automatic and self.wants_eviction():
            with suppress(OutOfMemory), self.locked():  # the push has happened; a call that needs the room will raise
                self._evict(asked=False)

    def occupancy(self) -> Occupancy:
        keys = len(self.index)
        asked = keys + int(self._metadata[EVICTED] + self._metadata[TURNED_AWAY] + self._metadata[SPILLED])
        return Occupancy(asked, None if self.capacity is None else self.capacity - keys, self.wants_eviction())

    def wants_eviction(self) -> bool:
        """Return whether `evict` is due. Takes no lock."""
        return is_due(self, self.table.eviction)

    def evict(self) -> int:
        """Evict what the table's policy says, and return how many rows went. Nobody may be holding row numbers."""
        with self.locked():
            return self._evict(asked=True)

    def _evict(self, *, asked: bool) -> int:
        conf = self.table.eviction
        if self._admission and conf.HasField("max_idle_updates"):
            self._admission.forget_older(conf.max_idle_updates, self.rows.time[0])
        return evict(self, conf, asked=asked, lower_tiers=self._lower_tiers())

    def _lower_tiers(self) -> list[RowStore]:
        return []

    def _create_missing(self, keys: NDArray[np.uint64], counts: NDArray[Any] | None) -> NDArray[np.int64]:
        with self.locked():
            rows = self._find_or_admit(keys, counts, evicting=False)
        if self.capacity is None:
            self.rows.look_ahead()
        return rows

    def _find_or_admit(
        self, keys: NDArray[np.uint64], counts: NDArray[Any] | None, *, evicting: bool
    ) -> NDArray[np.int64]:
        """Return each key's row. A new key is counted, and gets one if it is admitted. Hold the lock."""
        if not self.selective:
            return self._find_or_create(keys, evicting=evicting)
        rows = self._find(keys, evicting=evicting)
        missing = np.flatnonzero(rows < 0)
        occurrences = np.ones(len(missing), np.int64) if counts is None else counts[missing].astype(np.int64)
        totals = occurrences + (self._admission.counts(keys[missing]) if self._admission else 0)
        self._metadata[DRAWS] += 1
        tries = np.minimum(occurrences, totals - self.table.admit_count + 1)
        chosen = sample_admission(self.table, keys[missing], tries, int(self._metadata[DRAWS]))
        self._admit(keys, rows, missing[chosen], evicting=evicting)
        if self._admission:
            waits = rows[missing] < 0
            self._admission.remove(keys[missing[~waits]])
            counted = np.minimum(totals[waits], self.table.admit_count)
            self._admission.record(keys[missing[waits]], counted, self.rows.time[0])
        return rows

    def _first_cells(self, keys: NDArray[np.uint64]) -> NDArray[np.float32]:
        cells = super()._first_cells(keys)
        self._initializer.fill(keys, cells)
        return cells
