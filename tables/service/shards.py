"""The servers. A shard holds its partition of every table of one kind, and keeps nothing outside mapped files.

So a restarted shard has lost nothing, and a process on the same node can build a second object over the same files and
call it directly. Any thread may call a shard, and Ray may repeat any call. `stubs.py` lists the calls.
"""

from __future__ import annotations

import contextlib
import copy
import uuid
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError, JobError
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ..files.chain import ShardFiles
from ..files.manifest import SavedStore
from ..files.stores import LoadRequest, SaveRequest, load_store, save_store
from ..filesystem.path import StoragePath
from ..filesystem.retries import best_effort
from ..history.partition import HistoryPartition
from ..history.service import HistoryService
from ..kernels.hashing import salt
from ..memory import array_files
from ..memory.mapped_file import OutOfMemory
from ..memory.shm_dir import ShmDir
from ..storage.dedup import RequestId
from ..storage.dense import DensePartition, DenseState
from ..storage.geo import GeoPartition
from ..storage.index import SEGMENTS
from ..storage.sparse import Occupancy, PartitionStats, SparsePartition
from ..storage.warmup import warm_dense, warm_sparse
from .accumulator import GradientAccumulator
from .all_to_all import all_to_all
from .catalog_file import Entries, add_entries, read_entries, write_entries
from .remote import Call
from .requests import (
    AllToAllRequest,
    DenseRequest,
    Floats,
    GeoRequest,
    KeyedRows,
    Keys,
    SparseRequest,
    SyncStep,
    whole_rows_of,
)
from .wire_format import gradient_codec, value_codec

Partition = TypeVar("Partition", SparsePartition, DensePartition)


class Shard(Generic[Partition]):
    """What sparse and dense shards share: creating and finding tables. It is shard `number` of `shards` in its job."""

    kind: ClassVar[str]
    description: ClassVar[type[SparseTableProto | DenseTableProto]]

    def __init__(self, job_id: str, number: int, shards: int, must_exist: bool = False) -> None:
        self.number = number
        self.shards = shards
        self._folder = ShmDir(job_id, f"{self.kind}-shard-{number}", must_exist=must_exist)
        self._partitions: dict[str, Partition] = {}
        self._transaction: tuple[str, Collection[str]] | None = None  # set in a view that `in_transaction` makes
        self._views: dict[str, Shard[Partition]] = {}  # by transaction id
        self._histories: dict[str, HistoryPartition] = {}
        self._accumulator: GradientAccumulator | None = None

    def create(self, table: SparseTableProto | DenseTableProto) -> None:
        """Create this shard's partition of a table. May be repeated, but not with another description."""
        if (existing := self.describe(table.name)) is None:
            part = self._open(self._stem(table.name), copy.copy(table))
            temporary = self._folder.path / uuid.uuid4().hex
            try:
                temporary.write_bytes(table.SerializeToString())
            except OSError as error:
                raise OutOfMemory(f"cannot write to {self._folder.path}: {error.strerror}. Make room there.") from None
            temporary.replace(self._stem(table.name).with_suffix(".table"))
            self._partitions[table.name] = part
        elif existing != table:
            raise InputError(f"there is already a {self.kind} table {table.name!r}, with other settings")

    def describe(self, name: str) -> Any:
        """A table's description, or None if there is no such table."""
        path = self._stem(name).with_suffix(".table")
        return self.description.FromString(path.read_bytes()) if path.exists() else None

    def partition(self, name: str) -> Partition:
        """This shard's partition of a table, for a caller in its process. Raises InputError if there is none."""
        if name not in self._partitions:
            if (table := self.describe(name)) is None:
                raise InputError(f"there is no {self.kind} table {name!r}; its cluster may have been closed")
            # A published table's files keep their names, and its description is a link to them.
            stem = self._stem(name).with_suffix(".table").resolve().with_suffix("")
            self._partitions[name] = self._open(stem, table)
        return self._partitions[name]

    def abort(self) -> None:
        """Make the trainers that wait here for one that has failed raise JobError."""
        array_files.abort(self._folder.path)

    def in_history(self, call: Call) -> Any:
        """Pass a call on to this shard's `HistoryService`."""
        # Kept here, it would hold this shard in a cycle, and with it the mapped files.
        return call.on(HistoryService(self._folder.path, self.partition, self._histories))

    def in_transaction(self, transaction_id: str, existing: Collection[str], call: Call) -> Any:
        """Pass a call on to a transaction's view of this shard, where all tables but the `existing` are its own."""
        view = self._views.get(transaction_id)
        if view is None:
            view = self._views[transaction_id] = copy.copy(self)
            view._transaction = (transaction_id, existing)
            view._partitions = {}
        return call.on(view)

    def publish(self, transaction_ids: Mapping[str, str]) -> None:
        """Give each name to the table of that transaction, and remove its rivals'. May be repeated, by anyone.

        Raises JobError if a table's files are not here.
        """
        for name, transaction_id in transaction_ids.items():
            link = self._stem(name).with_suffix(".table")
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                link.symlink_to(f"{link.stem}-{transaction_id}.table")
                self._remove_files(f"{link.stem}-*", keep=[f"{link.stem}-{transaction_id}"])
            if not link.exists():
                raise JobError(
                    f"the mapped files of table {name!r} on {self.kind} shard {self.number} are gone "
                    f"({self._folder.path}), and with them its rows; start a new Cluster, and load the last save"
                )

    def discard(self, transaction_id: str, kept_names: Collection[str]) -> None:
        """End a transaction, and remove its tables but for those of the given names."""
        self._views.pop(transaction_id, None)
        self._remove_files(f"*-{transaction_id}*", keep=[self._stem(name).name for name in kept_names])

    def _remove_files(self, pattern: str, keep: Collection[str]) -> None:
        """Remove the files that match, unless they begin with one of `keep`. Their names begin as `_stem` says."""
        for path in self._folder.path.glob(pattern):
            if not path.name.startswith(tuple(keep)):
                transaction_id = path.stem.split("-")[1]
                self._views.pop(transaction_id, None)
                path.unlink(missing_ok=True)

    def _stem(self, name: str) -> Path:
        """How the names of a table's files begin: a hash of its name and, in a transaction, a dash and its id."""
        stem = f"{salt(name):016x}"
        if self._transaction is not None:
            transaction_id, existing = self._transaction
            if name not in existing:
                stem += f"-{transaction_id}"
        return self._folder.path / stem

    def push_pull(self, request: Any) -> dict[str, NDArray[Any]]:
        """Apply a request's pushes, once for each request id, and return what it pulls, by table."""
        raise NotImplementedError

    def _accumulator_for(self, groups: int) -> GradientAccumulator:
        if self._accumulator is None:
            self._accumulator = GradientAccumulator(self._folder.path, groups)
        return self._accumulator

    def _open(self, stem: Path, table: Any) -> Partition:
        raise NotImplementedError


class SparseShard(Shard[SparsePartition]):
    """Serves the rows whose keys hash to it, for every sparse table."""

    kind = "sparse"
    description = SparseTableProto

    def push_pull(self, request: SparseRequest) -> dict[str, NDArray[Any]]:
        """Apply the pushes, once for each request id. Returns each pulled table's rows, [keys, dim]."""
        for name, (keys, grads) in request.pushes.items():
            partition = self.partition(name)
            codec = request.packed and gradient_codec(partition.table)
            unpacked = codec.unpacked(grads) if codec else grads
            partition.push(keys, unpacked, request.request_id, request.at, request.batches)
        reply: dict[str, NDArray[Any]] = {}
        for name, keys in request.pulls.items():
            partition = self.partition(name)
            counts = (request.counts or {}).get(name)
            values = partition.pull(keys, create=name in request.create, served=request.served, counts=counts)
            codec = request.packed and value_codec(partition.table)
            reply[name] = codec.packed(values) if codec else values
        for name, keys in (request.whole_pulls or {}).items():
            reply[whole_rows_of(name)] = self.partition(name).pull_whole(keys)
        return reply

    def push_pull_sync(self, sync: SyncStep, request: SparseRequest) -> dict[str, NDArray[Any]]:
        """`push_pull`, but the pushes are applied with the rest of their group's, and the pull waits for that."""
        return self._accumulator_for(sync.groups).push_pull(sync, request, self.push_pull)

    def geo_sync(self, request: GeoRequest) -> KeyedRows:
        """Add a Geo trainer's deltas. Returns its rows that others have changed or made, with distinct keys.

        A repeated request adds nothing twice, and leaves out nothing that its first reply held.
        """
        for name, (keys, deltas) in request.deltas.items():
            self._geo_partition(name).push_from(request.trainer, keys, deltas, request.request_id, request.at, 1)
        reply = {}
        for name, keys in request.new_keys.items():
            changed, values = self.pull_changed(name, request.trainer, request.request_id)
            existed, first_values = self._geo_partition(name).subscribe(request.trainer, keys)
            # A new key is among the changed ones too if a dead trainer, or this request's first try, subscribed to it.
            older = ~np.isin(changed, keys)
            reply[name] = np.concatenate([changed[older], keys[existed]]), np.concatenate([values[older], first_values])
        return reply

    def pull_changed(self, name: str, trainer: int, request_id: RequestId | None) -> tuple[Keys, Floats]:
        """The keys of a Geo table that have changed since that trainer last asked, and their rows."""
        return self._geo_partition(name).pull_changed(trainer, request_id)

    def warm_up(self, name: str) -> None:
        """Load a table's kernels in this process."""
        warm_sparse(self.partition(name).table)

    def stats(self, name: str) -> PartitionStats:
        return self.partition(name).size()

    def count(self, name: str) -> int:
        """How many keys the partition has."""
        return self.partition(name).count()

    def keys(self, name: str) -> Keys:
        """Every key that has a row in the partition."""
        return np.concatenate([self.partition(name).keys_of(segment) for segment in range(SEGMENTS)])

    def occupancy(self, names: Sequence[str]) -> list[Occupancy]:
        """How full each of these tables is here. It takes no lock."""
        return [self.partition(name).occupancy() for name in names]

    def evict(self, name: str) -> int:
        """Remove the rows that the table's settings say, and return how many. Nobody may be training in place."""
        return self.partition(name).evict()

    def sees(self, files: Sequence[tuple[str, str]]) -> bool:
        """Whether this shard can use these files, each given by its folder and name. An error counts as no."""
        with best_effort():
            return all(StoragePath(folder).has_file(name) for folder, name in files)
        return False

    def verify_files(self, files: Sequence[ShardFiles]) -> None:
        """Raise InputError if one of a save's files is missing or damaged."""
        for saved in files:
            saved.verify()

    def save_store(self, request: SaveRequest) -> SavedStore:
        """Write one store's rows to files."""
        return save_store(self.partition(request.table.name).store(request.store), self.number, self.shards, request)

    def load_store(self, request: LoadRequest) -> bool:
        """Replace one store's rows by a save's. Returns whether they all had room."""
        return load_store(self.partition(request.table.name).store(request.store), self.number, self.shards, request)

    def in_store(self, name: str, store: str, call: Call) -> Any:
        """Pass a call on to one `RowStore` of a table."""
        return call.on(self.partition(name).store(store))

    def _geo_partition(self, name: str) -> GeoPartition:
        partition = self.partition(name)
        assert isinstance(partition, GeoPartition)
        return partition

    def _open(self, stem: Path, table: SparseTableProto) -> SparsePartition:
        return GeoPartition(stem, table) if table.geo_trainers else SparsePartition(stem, table, self.shards)


class DenseShard(Shard[DensePartition]):
    """Serves one run of every dense table. Shard 0 also holds a Cluster's catalog."""

    kind = "dense"
    description = DenseTableProto

    def push_pull(self, request: DenseRequest) -> dict[str, Floats]:
        """Apply the gradients and add the deltas, once for each request id. Returns this shard's run of the values."""
        for name, grad in request.grads.items():
            self.partition(name).push(grad, request.request_id, request.at)
        values = {name: self.partition(name).add(delta, request.request_id) for name, delta in request.deltas.items()}
        return values | {name: self.partition(name).pull(served=request.served) for name in request.pulls}

    def push_pull_sync(self, sync: SyncStep, request: DenseRequest) -> dict[str, Floats]:
        """`push_pull`, but the gradients are applied with the rest of their group's, and the pull waits for that."""
        return self._accumulator_for(sync.groups).push_pull(sync, request, self.push_pull)

    def discarded_steps(self, groups: int) -> int:
        """How many steps `push_pull_sync` has dropped because they lagged too far."""
        return self._accumulator_for(groups).discarded_steps

    def all_to_all(self, request: AllToAllRequest) -> list[NDArray[Any]]:
        """Exchange arrays among a group's workers. It returns once all of them have called."""
        return all_to_all(self._folder.path, request)

    def warm_up(self, name: str) -> None:
        """Load a table's kernels in this process."""
        warm_dense(self.partition(name))

    def state(self, name: str) -> DenseState:
        return self.partition(name).state()

    def restore(self, name: str, state: DenseState) -> None:
        self.partition(name).restore(state)

    def start_catalog(self) -> None:
        """Write a new Cluster's empty catalog, so that a missing one always means lost files."""
        write_entries(self._folder.path, {})

    def read_catalog(self) -> Entries:
        return read_entries(self._folder.path)

    def add_to_catalog(self, offered: Entries) -> Entries:
        """Enter the tables whose names are free, and return the whole catalog."""
        return add_entries(self._folder.path, offered)

    def _open(self, stem: Path, table: DenseTableProto) -> DensePartition:
        return DensePartition(stem, table, self.number, self.shards)
