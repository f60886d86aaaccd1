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

from ..protos.errors import InputError
from ..protos.table_pb2 import DenseTableProto, SparseTableProto
from .admission import is_selective
from .dense import DensePart, DenseState, Share, shares_of
from .keyset import KeySet
from .ledger import Receipt, receipts
from .remote import Address, Direct, Handle
from .schedules import Position
from .shards import DenseExchange, DenseShard, Shard, SparseExchange, SparseShard
from .sparse import PartSize, SparsePart
from .wire import gradient_packing, value_packing

Arrays = dict[str, NDArray[np.float32]]


def array_bytes(message: Any) -> int:
    """The bytes of all the arrays inside a call or a reply."""
    if isinstance(message, np.ndarray):
        return message.nbytes
    parts = message.values() if isinstance(message, dict) else message if isinstance(message, tuple | list) else ()
    return sum(map(array_bytes, parts))


class Client:
    shard_class: ClassVar[type[Shard[Any]]]

    def __init__(self, addresses: Sequence[Address], node: str | None) -> None:
        """`node` is where this process runs, or None to make every exchange a call."""
        self.links: list[Handle] = [
            Direct(self.shard_class(address.job_id, number, len(addresses), must_exist=True))
            if address.node == node
            else address.handle
            for number, address in enumerate(addresses)
        ]
        self.calls = self.wire_bytes = 0
        self.receipts = receipts()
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

    def send(self, method: str, messages: Sequence[Any]) -> Pending:
        """Give each shard its message. Calls go out before the work on this node is done."""
        futures: dict[int, Future[Any]] = {}
        for number, link in sorted(enumerate(self.links), key=lambda pair: isinstance(pair[1], Direct)):
            if not isinstance(link, Direct):
                self.calls += 1
                self.wire_bytes += array_bytes(messages[number])
            futures[number] = link.call(method, messages[number])
        return Pending(self, [futures[number] for number in range(len(futures))])


class Pending:
    """An exchange under way. Collect it once."""

    def __init__(self, client: Client, futures: list[Future[Any]]) -> None:
        self._client, self._futures = client, futures

    def replies(self) -> list[Any]:
        replies = [future.result() for future in self._futures]
        called = [
            reply for reply, link in zip(replies, self._client.links, strict=True) if not isinstance(link, Direct)
        ]
        self._client.wire_bytes += array_bytes(called)
        return replies

    def values(self) -> Arrays:
        """What was pulled from each table: a KeySet's rows, or a dense table's elements."""
        replies = self.replies()
        parts = {name: [self._widened(name, reply[name]) for reply in replies] for name in replies[0]}
        return {name: np.concatenate(arrays) for name, arrays in parts.items()}

    def _widened(self, name: str, array: NDArray[Any]) -> NDArray[np.float32]:
        packing = array.dtype == np.uint32 and value_packing(self._client.table(name))
        return packing.unpacked(array) if packing else array


class SparseClient(Client):
    shard_class = SparseShard

    def key_set(self, keys: NDArray[np.uint64]) -> KeySet:
        return KeySet.of(keys, len(self.links))

    def mapped_parts(self, name: str) -> list[SparsePart] | None:
        """The table's parts, for training in place, if they are all on this node and never evict by themselves."""
        parts = [link.target.part(name) for link in self.links if isinstance(link, Direct)]
        return parts if len(parts) == len(self.links) and not parts[0].table.eviction.automatic else None

    def exchange(
        self,
        pushes: Mapping[str, tuple[KeySet, NDArray[np.float32]]],
        pulls: Mapping[str, KeySet],
        *,
        create: Collection[str] = (),
        served: bool = False,
        at: Position | None = None,
        batches: int = 1,
    ) -> Pending:
        """One call to each shard, for all tables. A push has one row of gradient for each distinct key."""
        calls = self.messages(pushes, pulls, create, served, at, batches)
        for shard, link in enumerate(self.links):
            if not served and not isinstance(link, Direct):
                calls[shard] = self._packed(calls[shard])
        return self.send("exchange", calls)

    def _packed(self, call: SparseExchange) -> SparseExchange:
        pushes = dict(call.pushes)
        for name, (keys, grads) in call.pushes.items():
            if packing := gradient_packing(self.table(name)):
                pushes[name] = keys, packing.packed(grads)
        return call._replace(pushes=pushes, packed=True)

    def messages(
        self,
        pushes: Mapping[str, tuple[KeySet, NDArray[np.float32]]],
        pulls: Mapping[str, KeySet],
        create: Collection[str],
        served: bool,
        at: Position | None,
        batches: int,
    ) -> list[SparseExchange]:
        receipt = next(self.receipts)
        counts = {
            name: keys.counts().astype(np.int32)
            for name, keys in pulls.items()
            if name in create and is_selective(self.table(name))
        }
        return [
            SparseExchange(
                {name: (keys.of_shard(shard), grads[keys.by_shard[shard]]) for name, (keys, grads) in pushes.items()},
                {name: keys.of_shard(shard) for name, keys in pulls.items()},
                receipt,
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
        distinct = self.key_set(keys)
        grouped = np.empty((len(distinct.keys), cells.shape[1]), np.float32)
        grouped[distinct.inverse] = cells
        self.run(SparsePart.restore, name, [(distinct.keys[own], grouped[own]) for own in distinct.by_shard])

    def size(self, name: str) -> PartSize:
        return PartSize(*map(sum, zip(*self.run(SparsePart.size, name), strict=True)))

    def wants_eviction(self, names: Sequence[str]) -> bool:
        """Whether `evict` is due for one of these tables. One call to each shard, which takes no lock."""
        return any(self.send("visit", [(_wants_eviction, (names,))] * len(self.links)).replies())

    def evict(self, names: Sequence[str]) -> int:
        """Forget what these tables' settings say, and return how many rows went. Training in place must pause."""
        return sum(sum(self.run(SparsePart.evict, name)) for name in names)


def _wants_eviction(shard: SparseShard, _folder: Path, names: Sequence[str]) -> bool:
    return any(shard.part(name).wants_eviction() for name in names)


class DenseClient(Client):
    shard_class = DenseShard

    def __init__(self, addresses: Sequence[Address], node: str | None, tables: Sequence[DenseTableProto] = ()) -> None:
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
        at: Position | None = None,
        receipt: Receipt | None = None,
    ) -> Pending:
        return self.send("exchange", self.messages(grads or {}, deltas or {}, pulls, served, at, receipt))

    def messages(
        self,
        grads: Arrays,
        deltas: Arrays,
        pulls: Collection[str],
        served: bool,
        at: Position | None,
        receipt: Receipt | None = None,
    ) -> list[DenseExchange]:
        def share(arrays: Arrays, shard: int) -> Arrays:
            return {name: array[self._shares(name)[shard].elements] for name, array in arrays.items()}

        receipt = receipt or next(self.receipts)
        return [
            DenseExchange(share(grads, shard), share(deltas, shard), tuple(pulls), receipt, at, served)
            for shard in range(len(self.links))
        ]

    def state(self, name: str) -> DenseState:
        return DenseState.join(self.run(DensePart.state, name))

    def restore(self, name: str, state: DenseState) -> None:
        self.run(DensePart.restore, name, [(state.share(share),) for share in self._shares(name)])
