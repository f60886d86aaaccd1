"""One interface to all the shards of a kind, over either transport.

A shard on the client's own node is reached through its mapped memory, and any other by a call.
A client belongs to one thread, and keeps at most MAX_IN_FLIGHT requests unanswered.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ..kernels.buckets import BucketMap
from ..kernels.unique import UniqueKeys
from ..optim.schedules import Timestep
from ..storage.admission import has_admission
from ..storage.dedup import RequestId, request_ids
from ..storage.dense import DenseSlice, DenseState, dense_slices
from ..storage.sparse import Occupancy, PartitionStats, SparsePartition
from .remote import Channel, InProcess, ShardLocation, Via
from .requests import DenseRequest, SparseRequest, SyncStep
from .shard import Shard
from .shards import DenseShard, SparseShard
from .stubs import DenseShardStub, RowStoreStub, ShardStub, SparseShardStub
from .wire_format import gradient_codec, value_codec

Arrays = dict[str, NDArray[np.float32]]
Pushes = Mapping[str, tuple[UniqueKeys, NDArray[np.float32]]]  # by table: a row of gradient for each distinct key
Route = Callable[[int, Channel], Channel]
S = TypeVar("S", bound=ShardStub)
R = TypeVar("R")


def array_bytes(message: Any) -> int:
    """The bytes of all the arrays inside a call or a reply."""
    if isinstance(message, np.ndarray):
        return message.nbytes
    if isinstance(message, dict):
        return sum(map(array_bytes, message.values()))
    return sum(map(array_bytes, message)) if isinstance(message, tuple | list) else 0


@dataclass
class Traffic:
    """What a client has sent to shards on other nodes, and got back."""

    calls: int = 0
    bytes: int = 0
    wait_s: float = 0.0  # for their replies


class _Counted:
    """A channel that adds its calls to a client's traffic."""

    def __init__(self, channel: Channel, traffic: Traffic) -> None:
        self._channel = channel
        self._traffic = traffic

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        self._traffic.calls += 1
        self._traffic.bytes += array_bytes(arguments)
        return self._channel.call(method, *arguments)


class ShardFuture(Generic[R]):
    """A call to every shard that is under way. Collect it once."""

    def __init__(self, client: Client[Any], futures: list[Future[R]]) -> None:
        self._client = client
        self._futures = futures

    def results(self) -> list[R]:
        """Wait for each shard's reply."""
        began = time.monotonic()
        replies = [future.result() for future in self._futures]
        self._client.traffic.wait_s += time.monotonic() - began
        called = [reply for reply, mapped in zip(replies, self._client.mapped, strict=True) if not mapped]
        self._client.traffic.bytes += array_bytes(called)
        return replies

    def values(self: ShardFuture[dict[str, NDArray[Any]]]) -> Arrays:
        """Wait for what was pulled from each table: the rows of its `UniqueKeys`, or a dense table's elements."""
        replies = self.results()
        return {name: np.concatenate([self._widened(name, reply[name]) for reply in replies]) for name in replies[0]}

    def _widened(self, name: str, array: NDArray[Any]) -> NDArray[np.float32]:
        codec = array.dtype == np.uint32 and value_codec(self._client.table(name))
        return codec.unpacked(array) if codec else array


class Client(Generic[S]):
    """What sparse and dense clients share: reaching the shards, and creating and describing tables.

    `node` is where this process runs, or None to call even the shards that are there too. `route` wraps the channel to
    each shard, given its number. Without `buckets`, the map is the even one.
    """

    shard_class: ClassVar[type[Shard[Any]]]
    stub_class: type[S]

    def __init__(
        self,
        locations: Sequence[ShardLocation],
        node: str | None,
        *,
        route: Route = lambda _, channel: channel,
        buckets: BucketMap | None = None,
    ) -> None:
        channels = [
            InProcess(self.shard_class(location.job_id, number, len(locations), True, location.serial))
            if location.node == node
            else location.channel
            for number, location in enumerate(locations)
        ]
        self.buckets = buckets or BucketMap.even(len(locations))
        self.shards = [self.stub_class(route(number, channel)) for number, channel in enumerate(channels)]
        self.mapped: list[Shard[Any] | None] = [c.target if isinstance(c, InProcess) else None for c in channels]
        self.last_request_id = RequestId(0, 0)  # of a sparse push or pull
        self.traffic = Traffic()
        self.request_ids = request_ids()
        self._counted = [
            stub if mapped else self.stub_class(_Counted(stub.channel, self.traffic))
            for stub, mapped in zip(self.shards, self.mapped, strict=True)
        ]
        self._tables: dict[str, Any] = {}

    def scatter(self, call: Callable[[S, int], Future[R]]) -> ShardFuture[R]:
        """Start `call(shard, number)` for every shard. Calls go out before the work on this node is done."""
        order = sorted(range(len(self.shards)), key=lambda number: self.mapped[number] is not None)
        futures = {number: call(self._counted[number], number) for number in order}
        return ShardFuture(self, [futures[number] for number in range(len(futures))])

    def broadcast(self, call: Callable[[S], Future[R]]) -> list[R]:
        """Make the same call to every shard, and wait for the replies."""
        return self.scatter(lambda shard, _: call(shard)).results()

    def create(self, table: SparseTableProto | DenseTableProto) -> None:
        self.broadcast(lambda shard: shard.create(table))

    def describe(self, name: str) -> Any:
        """A table's description, or None if there is no such table."""
        return self.shards[0].describe(name).result()

    def table(self, name: str) -> Any:
        """A table's description, which is asked for only once. Do not change it."""
        if name not in self._tables:
            if (table := self.describe(name)) is None:
                raise InputError(
                    f"there is no {self.shard_class.kind} table {name!r}; its cluster may have been closed"
                )
            self._tables[name] = table
        return self._tables[name]


class SparseClient(Client[SparseShardStub]):
    """Pushes to and pulls from sparse tables, whose keys are spread over the shards by their hash."""

    shard_class = SparseShard
    stub_class = SparseShardStub

    def unique_keys(self, keys: NDArray[np.uint64]) -> UniqueKeys:
        """Find the distinct keys, and group them by shard."""
        return UniqueKeys.of(keys, self.buckets)

    def mapped_partitions(self, name: str) -> list[SparsePartition] | None:
        """The table's partitions, for training in place, if they are all on this node and never evict by themselves."""
        partitions = [shard.partition(name) for shard in self.mapped if shard]
        is_whole = len(partitions) == len(self.shards)
        return partitions if is_whole and not partitions[0].table.eviction.automatic else None

    def push_pull(
        self,
        pushes: Pushes,
        pulls: Mapping[str, UniqueKeys],
        *,
        create: Collection[str] = (),
        served: bool = False,
        at: Timestep | None = None,
        batches: int = 1,
        sync: SyncStep | None = None,
        whole: Mapping[str, NDArray[np.int64]] = {},
    ) -> ShardFuture[Arrays]:
        """Push and then pull, for all tables, by one call to each shard. It does not wait for those on other nodes.

        Pulls from the tables in `create` make the rows that are missing. With `sync`, it is part of a synchronous step.
        `whole` has rising places among a table's pulled keys, whose whole rows come too, under `whole_rows_of(table)`.
        """
        requests = self.requests(pushes, pulls, create, served, at, batches)
        if whole:
            by_shard = {name: pulls[name].chosen_by_shard(places) for name, places in whole.items()}
            for number, request in enumerate(requests):
                requests[number] = request._replace(whole_pulls={name: by_shard[name][number] for name in whole})
        if sync is not None:
            return self.scatter(lambda shard, number: shard.push_pull_sync(sync, requests[number]))
        for number, mapped in enumerate(self.mapped):
            if not (served or mapped):
                requests[number] = self._packed(requests[number])
        return self.scatter(lambda shard, number: shard.push_pull(requests[number]))

    def requests(
        self,
        pushes: Pushes,
        pulls: Mapping[str, UniqueKeys],
        create: Collection[str],
        served: bool,
        at: Timestep | None,
        batches: int,
    ) -> list[SparseRequest]:
        """Divide a push and a pull among the shards, under one new request id."""
        request_id = self.last_request_id = next(self.request_ids)
        counts = {
            name: keys.counts().astype(np.int32)
            for name, keys in pulls.items()
            if name in create and has_admission(self.table(name))
        }
        return [
            SparseRequest(
                {name: (keys.of_shard(shard), grads[keys.by_shard[shard]]) for name, (keys, grads) in pushes.items()},
                {name: keys.of_shard(shard) for name, keys in pulls.items()},
                request_id,
                at,
                batches,
                frozenset(create),
                served,
                {name: counts[name][pulls[name].by_shard[shard]] for name in counts},
            )
            for shard in range(len(self.shards))
        ]

    def store(self, shard: int, name: str, store: str = "rows") -> RowStoreStub:
        """One of a table's stores on one shard."""
        return RowStoreStub(Via(partial(self.shards[shard].in_store, name, store)))

    def restore(self, name: str, keys: NDArray[np.uint64], cells: NDArray[np.float32]) -> None:
        """Set whole rows, or their first cells. Of a repeated key, the last row is kept."""
        distinct = self.unique_keys(keys)
        grouped = np.empty((len(distinct.keys), cells.shape[1]), np.float32)
        grouped[distinct.inverse] = cells
        for shard, span in enumerate(distinct.by_shard):
            self.store(shard, name).restore(distinct.keys[span], grouped[span])

    def stats_by_shard(self, name: str) -> list[PartitionStats]:
        return self.broadcast(lambda shard: shard.stats(name))

    def stats(self, name: str) -> PartitionStats:
        """Sum a table's statistics over the shards."""
        return PartitionStats(*map(sum, zip(*self.stats_by_shard(name), strict=True)))

    def occupancy(self, names: Sequence[str]) -> dict[str, Occupancy]:
        """Say how full each table is, as if every shard had as little room as its fullest."""
        by_table = zip(*self.broadcast(lambda shard: shard.occupancy(names)), strict=True)
        tables = {}
        for name, partitions in zip(names, by_table, strict=True):
            asked, rooms, wishes = zip(*partitions, strict=True)
            tables[name] = Occupancy(sum(asked), None if None in rooms else min(rooms) * len(rooms), any(wishes))
        return tables

    def evict(self, names: Sequence[str]) -> int:
        """Remove the rows that these tables' settings say, and return how many. Training in place must pause."""
        return sum(sum(self.broadcast(partial(_evict, name))) for name in names)

    def _packed(self, request: SparseRequest) -> SparseRequest:
        pushes = dict(request.pushes)
        for name, (keys, grads) in request.pushes.items():
            if codec := gradient_codec(self.table(name)):
                pushes[name] = keys, codec.packed(grads)
        return request._replace(pushes=pushes, packed=True)


def _evict(name: str, shard: SparseShardStub) -> Future[int]:
    return shard.evict(name)


class DenseClient(Client[DenseShardStub]):
    """Pushes to and pulls from dense tables, of which each shard holds one run of elements.

    The descriptions in `tables` need not be asked for.
    """

    shard_class = DenseShard
    stub_class = DenseShardStub

    def __init__(
        self,
        locations: Sequence[ShardLocation],
        node: str | None,
        tables: Sequence[DenseTableProto] = (),
        *,
        route: Route = lambda _, channel: channel,
    ) -> None:
        super().__init__(locations, node, route=route)
        self._known_shares = {table.name: dense_slices(table, len(locations)) for table in tables}

    def push_pull(
        self,
        *,
        grads: Arrays | None = None,
        deltas: Arrays | None = None,
        pulls: Collection[str] = (),
        served: bool = False,
        at: Timestep | None = None,
        request_id: RequestId | None = None,
        sync: SyncStep | None = None,
    ) -> ShardFuture[Arrays]:
        """Apply flat gradients, add flat deltas and then pull, by one call to each shard.

        A call that repeats a `request_id` changes nothing. With `sync`, it is part of a synchronous step.
        """
        request_id = request_id or next(self.request_ids)

        def call(shard: DenseShardStub, number: int) -> Future[Arrays]:
            own_grads = self._share_of(grads or {}, number)
            own_deltas = self._share_of(deltas or {}, number)
            request = DenseRequest(own_grads, own_deltas, tuple(pulls), request_id, at, served)
            return shard.push_pull(request) if sync is None else shard.push_pull_sync(sync, request)

        return self.scatter(call)

    def pull(self, name: str, *, served: bool = False) -> NDArray[np.float32]:
        """Wait for a table's values, flat. With `served`, they are those to test and predict with."""
        return self.push_pull(pulls=[name], served=served).values()[name]

    def state(self, name: str) -> DenseState:
        return DenseState.join(self.broadcast(lambda shard: shard.state(name)))

    def restore(self, name: str, state: DenseState) -> None:
        self.scatter(lambda shard, number: shard.restore(name, state.sliced(self._shares(name)[number]))).results()

    def _share_of(self, arrays: Arrays, shard: int) -> Arrays:
        return {name: array[self._shares(name)[shard].elements] for name, array in arrays.items()}

    def _shares(self, name: str) -> list[DenseSlice]:
        if name not in self._known_shares:
            self._known_shares[name] = dense_slices(self.table(name), len(self.shards))
        return self._known_shares[name]
