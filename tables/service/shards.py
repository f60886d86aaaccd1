"""The two kinds of server: of sparse tables, and of dense ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ..files.chain import ShardFiles
from ..files.manifest import SavedStore
from ..files.stores import LoadRequest, SaveRequest, load_store, save_store
from ..filesystem.path import StoragePath
from ..filesystem.retries import best_effort
from ..kernels.buckets import Buckets
from ..storage.dedup import RequestId
from ..storage.dense import DensePartition, DenseState
from ..storage.geo import GeoPartition
from ..storage.index import SEGMENTS
from ..storage.sparse import Occupancy, PartitionStats, SparsePartition
from ..storage.tiered import TieredPartition
from ..storage.updates import Counters
from ..storage.warmup import warm_dense, warm_sparse
from . import moves
from .all_to_all import all_to_all
from .catalog_file import Entries, add_entries, read_entries, write_entries
from .remote import Call, Channel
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
from .shard import Shard
from .table_files import Listing, descriptions_in
from .wire_format import gradient_codec, value_codec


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
            if name in request.create and request.at is not None:  # only a job's trainers say where they are
                values = partition.pull_to_train(keys, counts)
            else:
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
        store = self.partition(request.table.name).store(request.store)
        return save_store(store, self.role.number, self.role.buckets, request)

    def load_store(self, request: LoadRequest) -> bool:
        """Replace one store's rows by a save's. Returns whether they all had room."""
        store = self.partition(request.table.name).store(request.store)
        return load_store(store, self.role.number, self.role.buckets, request, self._ship)

    def adopt_listing(self, listing: Listing) -> None:
        super().adopt_listing(listing)
        for description in descriptions_in(listing).values():
            warm_sparse(SparseTableProto.FromString(description))

    def send_rows(self, buckets: Buckets, target: Channel) -> int:
        """Copy some buckets' rows to their new owner, and return how many they were."""

        def send(rows: moves.MovedRows) -> Future[None]:
            return target.call("serve", self.version(), Call("take_rows", (rows,)))

        return moves.send_rows(self._stores(self.listing()), buckets, send)

    def take_rows(self, rows: moves.MovedRows) -> None:
        """Add another shard's rows. A table that is not here is still being created, which its creator will repeat."""
        if store := self._stores(self.listing()).get(rows.store):
            moves.take_rows(store, rows)

    def drop_foreign_rows(self) -> None:
        for store in self._stores(self.listing()).values():
            moves.drop_foreign_rows(store, self.role.buckets.of(self.role.number))

    def records(self) -> dict[str, tuple[NDArray[np.uint64], Counters]]:
        """By table: the entries of its log of applied pushes, and its counters."""
        tables = map(SparseTableProto.FromString, descriptions_in(self.listing()).values())
        partitions = [self.partition(table.name) for table in tables if self.describe(table.name)]
        records = {}
        for partition in partitions:
            with partition.locked():
                records[partition.table.name] = partition.rows.dedup.entries(), Counters.of(partition)
        return records

    def add_counters(self, counters: Mapping[str, Counters], request_id: RequestId) -> None:
        for name in filter(self.describe, counters):
            moves.add_counters(self.partition(name), counters[name], request_id)

    def in_store(self, name: str, store: str, call: Call) -> Any:
        """Pass a call on to one `RowStore` of a table."""
        return call.on(self.partition(name).store(store))

    def _geo_partition(self, name: str) -> GeoPartition:
        partition = self.partition(name)
        assert isinstance(partition, GeoPartition)
        return partition

    def _open(self, stem: Path, table: SparseTableProto) -> SparsePartition:
        if table.geo_trainers:
            return GeoPartition(stem, table)
        return (TieredPartition if table.eviction.disk else SparsePartition)(stem, table, self.role.buckets.shards)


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
        return DensePartition(stem, table, self.role.number, self.role.buckets.shards)
