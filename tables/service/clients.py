"""One interface to all the shards of a kind, over either transport.

A shard on the client's own node is reached through its mapped memory, and any other by a call.
A client belongs to one thread, and keeps at most MAX_IN_FLIGHT exchanges unanswered.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ..kernels.unique import UniqueKeys
from ..optim.schedules import Timestep
from ..storage.admission import has_admission
from ..storage.dedup import RequestId, request_ids
from ..storage.dense import DensePartition, DenseState, Share, shares_of
from ..storage.sparse import PartitionStats, SparsePartition
from .remote import Channel, InProcess, ShardLocation
from .shards import DenseRequest, DenseShard, Shard, SparseRequest, SparseShard
from .wire_format import gradient_codec, value_codec

Arrays = dict[str, NDArray[np.float32]]


def array_bytes(message: Any) -> int:
    """The bytes of all the arrays inside a call or a reply."""
    if isinstance(message, np.ndarray):
        return message.nbytes
    parts = message.values() if isinstance(message, dict) else message if isinstance(message, tuple | list) else ()
    return sum(map(array_bytes, parts))


class Client:
    shard_class: ClassVar[type[Shard[Any]]]

    def __init__(self, addresses: Sequence[ShardLocation], node: str | None) -> None:
        """`node` is where this process runs, or None to make every exchange a call."""
        self.links: list[Channel] = [
            InProcess(self.shard_class(address.job_id, number, len(addresses), must_exist=True))
            if address.node == node
            else address.handle
            for number, address in enumerate(addresses)
        ]
        self.calls = self.wire_bytes = 0
        self.request_ids = request_ids()
        self._tables: dict[str, Any] = {}

    def create(self, table: SparseTableProto | DenseTableProto) -> None:
        self.send("create", [table] * len(self.links)).replies()

    def describe(self, name: str) -> Any:
        """A table's description, or None if there is no such table."""
        return self.links[0].call("describe", name).result()

    def table(self, name: str) -> Any:
        """A table's description, which is asked for only once. Do not change it."""
        if name not in self._tables:
            if (table := self.describe(name)) is None:
                raise InputError(
                    f"there is no {self.shard_class.kind} table {name!r}; its cluster may have been closed"
                )
            self._tables[name] = table
        return self._tables[name]

    def run(
        self, function: Callable[..., Any], name: str, arguments: Sequence[tuple[Any, ...]] | None = None
    ) -> list[Any]:
        """Call `function(part, *arguments[shard])` on every shard's part of a table, and wait for the results."""
        return self.send("run", [(function, name, own) for own in arguments or [()] * len(self.links)]).replies()

    def send(self, method: str, messages: Sequence[Any]) -> ShardFuture:
        """Give each shard its message. Calls go out before the work on this node is done."""
        futures: dict[int, Future[Any]] = {}
        for number, link in sorted(enumerate(self.links), key=lambda pair: isinstance(pair[1], InProcess)):
            if not isinstance(link, InProcess):
                self.calls += 1
                self.wire_bytes += array_bytes(messages[number])
            futures[number] = link.call(method, messages[number])
        return ShardFuture(self, [futures[number] for number in range(len(futures))])


class ShardFuture:
    """An exchange under way. Collect it once."""

    def __init__(self, client: Client, futures: list[Future[Any]]) -> None:
        self._client = client
        self._futures = futures

    def replies(self) -> list[Any]:
        replies = [future.result() for future in self._futures]
        called = [
            reply for reply, link in zip(replies, self._client.links, strict=True) if not isinstance(link, InProcess)
        ]
        self._client.wire_bytes += array_bytes(called)
        return replies

    def values(self) -> Arrays:
        """What was pulled from each table: a KeySet's rows, or a dense table's elements."""
        replies = self.replies()
        parts = {name: [self._widened(name, reply[name]) for reply in replies] for name in replies[0]}
        return {name: np.concatenate(arrays) for name, arrays in parts.items()}

    def _widened(self, name: str, array: NDArray[Any]) -> NDArray[np.float32]:
        codec = array.dtype == np.uint32 and value_codec(self._client.table(name))
        return codec.unpacked(array) if codec else array


class SparseClient(Client):
    shard_class = SparseShard

    def unique_keys(self, keys: NDArray[np.uint64]) -> UniqueKeys:
        return UniqueKeys.of(keys, len(self.links))

    def mapped_parts(self, name: str) -> list[SparsePartition] | None:
        """The table's parts, for training in place, if they are all on this node and never evict by themselves."""
        parts = [link.target.part(name) for link in self.links if isinstance(link, InProcess)]
        return parts if len(parts) == len(self.links) and not parts[0].table.eviction.automatic else None

    def exchange(
        self,
        pushes: Mapping[str, tuple[UniqueKeys, NDArray[np.float32]]],
        pulls: Mapping[str, UniqueKeys],
        *,
        create: Collection[str] = (),
        served: bool = False,
        at: Timestep | None = None,
        batches: int = 1,
    ) -> ShardFuture:
        """One call to each shard, for all tables. A push has one row of gradient for each distinct key."""
        calls = self.messages(pushes, pulls, create, served, at, batches)
        for shard, link in enumerate(self.links):
            if not served and not isinstance(link, InProcess):
                calls[shard] = self._packed(calls[shard])
        return self.send("exchange", calls)

    def _packed(self, call: SparseRequest) -> SparseRequest:
        pushes = dict(call.pushes)
        for name, (keys, grads) in call.pushes.items():
            if codec := gradient_codec(self.table(name)):
                pushes[name] = keys, codec.packed(grads)
        return call._replace(pushes=pushes, packed=True)

    def messages(
        self,
        pushes: Mapping[str, tuple[UniqueKeys, NDArray[np.float32]]],
        pulls: Mapping[str, UniqueKeys],
        create: Collection[str],
        served: bool,
        at: Timestep | None,
        batches: int,
    ) -> list[SparseRequest]:
        request_id = next(self.request_ids)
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
            for shard in range(len(self.links))
        ]

    def restore(self, name: str, keys: NDArray[np.uint64], cells: NDArray[np.float32]) -> None:
        """Set whole rows, or their first cells. Of a repeated key, one row is kept."""
        distinct = self.unique_keys(keys)
        grouped = np.empty((len(distinct.keys), cells.shape[1]), np.float32)
        grouped[distinct.inverse] = cells
        self.run(SparsePartition.restore, name, [(distinct.keys[own], grouped[own]) for own in distinct.by_shard])

    def size(self, name: str) -> PartitionStats:
        return PartitionStats(*map(sum, zip(*self.run(SparsePartition.size, name), strict=True)))

    def wants_eviction(self, names: Sequence[str]) -> bool:
        """Whether `evict` is due for one of these tables. One call to each shard, which takes no lock."""
        return any(self.send("visit", [(_wants_eviction, (names,))] * len(self.links)).replies())

    def evict(self, names: Sequence[str]) -> int:
        """Forget what these tables' settings say, and return how many rows went. Training in place must pause."""
        return sum(sum(self.run(SparsePartition.evict, name)) for name in names)


def _wants_eviction(shard: SparseShard, _folder: Path, names: Sequence[str]) -> bool:
    return any(shard.part(name).wants_eviction() for name in names)


class DenseClient(Client):
    shard_class = DenseShard

    def __init__(
        self, addresses: Sequence[ShardLocation], node: str | None, tables: Sequence[DenseTableProto] = ()
    ) -> None:
        super().__init__(addresses, node)
        self._known: dict[str, list[Share]] = {table.name: shares_of(table, len(addresses)) for table in tables}

    def _shares(self, name: str) -> list[Share]:
        if name not in self._known:
            self._known[name] = shares_of(self.table(name), len(self.links))
        return self._known[name]

    def exchange(
        self,
        *,
        grads: Arrays | None = None,
        deltas: Arrays | None = None,
        pulls: Collection[str] = (),
        served: bool = False,
        at: Timestep | None = None,
        request_id: RequestId | None = None,
    ) -> ShardFuture:
        return self.send("exchange", self.messages(grads or {}, deltas or {}, pulls, served, at, request_id))

    def messages(
        self,
        grads: Arrays,
        deltas: Arrays,
        pulls: Collection[str],
        served: bool,
        at: Timestep | None,
        request_id: RequestId | None = None,
    ) -> list[DenseRequest]:
        def share(arrays: Arrays, shard: int) -> Arrays:
            return {name: array[self._shares(name)[shard].elements] for name, array in arrays.items()}

        request_id = request_id or next(self.request_ids)
        return [
            DenseRequest(share(grads, shard), share(deltas, shard), tuple(pulls), request_id, at, served)
            for shard in range(len(self.links))
        ]

    def state(self, name: str) -> DenseState:
        return DenseState.join(self.run(DensePartition.state, name))

    def restore(self, name: str, state: DenseState) -> None:
        self.run(DensePartition.restore, name, [(state.share(share),) for share in self._shares(name)])
