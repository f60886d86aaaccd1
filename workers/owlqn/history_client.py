"""Calling OWL-QN's history on all the shards, with one call to each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...tables.history.partition import Doubles, TrialStats
from ...tables.service.clients import Client
from ...tables.service.remote import Via
from ...tables.service.stubs import HistoryStub, ShardStub
from ...tables.storage.dense import dense_slices
from ..messages import NodeContext
from ..spec import DENSE, JobSpec

A = TypeVar("A")
R = TypeVar("R")


class PartitionId(NamedTuple):
    """One table's partition on one shard."""

    table: str
    shard: int
    is_dense: bool = False


class HistoryClient:
    """Calls OWL-QN's history on every shard.

    Each method makes `HistoryService`'s call of that name for every partition, and waits for the replies.
    """

    def __init__(self, spec: JobSpec, node: NodeContext) -> None:
        self.sparse_shards = len(node.sparse)
        self.sparse = [PartitionId(table.name, n) for table in spec.sparse_tables for n in range(self.sparse_shards)]
        shares = enumerate(dense_slices(spec.dense_table, len(node.dense)))
        self.dense = {PartitionId(DENSE, n, True): span for n, (span, _) in shares if span.stop > span.start}
        self._everywhere = dict.fromkeys([*self.sparse, *self.dense])
        self._clients: dict[bool, Client[Any]] = {}  # by whether it is the dense one
        if self.sparse:
            self._clients[False] = node.sparse_client(spec)
        if self.dense:
            self._clients[True] = node.dense_client(spec)

    def warm_up(self) -> None:
        self._call(self._everywhere, lambda shard, _: shard.warm_up())

    def register(
        self, serial: int, trainer: int, keys: Mapping[PartitionId, tuple[NDArray[np.uint64] | None, Doubles]]
    ) -> None:
        self._call(keys, lambda shard, tables: shard.register(serial, trainer, tables))

    def read(self, serial: int, trainer: int, slot: int) -> dict[PartitionId, NDArray[np.float32]]:
        return self._gather(lambda shard, tables: shard.read(serial, tables, trainer, slot))

    def deposit(self, serial: int, trainer: int, sums: Mapping[PartitionId, Doubles]) -> None:
        self._call(sums, lambda shard, tables: shard.deposit(serial, trainer, tables))

    def start(
        self, serial: int, trainers: int, slot: int, roles: Mapping[PartitionId, tuple[ArrayLike, ArrayLike]]
    ) -> None:
        self._call(roles, lambda shard, tables: shard.start(serial, trainers, slot, tables))

    def measure(self, serial: int, trainers: int, slots: Sequence[int]) -> TrialStats:
        """Measure the trial point, and sum the result over the partitions."""
        stats = self._gather(lambda shard, tables: shard.measure(serial, tables, trainers, slots))
        return TrialStats._make(map(sum, zip(*stats.values(), strict=True)))

    def move(self, serial: int, slots: Sequence[int], mix: Doubles, trial: int) -> float:
        """Move to the next trial point, and sum the expected change over the partitions."""
        return sum(self._gather(lambda shard, tables: shard.move(serial, tables, slots, mix, trial)).values())

    def publish(self, serial: int, slot: int) -> None:
        self._call(self._everywhere, lambda shard, tables: shard.publish(serial, list(tables), slot))

    def take_traffic(self) -> dict[str, int]:
        """The calls and their bytes since this was last called."""
        taken = {"calls": 0, "wire_bytes": 0}
        for client in self._clients.values():
            taken["calls"] += client.traffic.calls
            taken["wire_bytes"] += client.traffic.bytes
            client.traffic.calls = client.traffic.bytes = 0
        return taken

    def _gather(self, call: Callable[[HistoryStub, list[str]], Future[dict[str, R]]]) -> dict[PartitionId, R]:
        replies = self._call(self._everywhere, lambda shard, tables: call(shard, list(tables)))
        return {
            PartitionId(table, shard, is_dense): value
            for is_dense, by_shard in replies.items()
            for shard, reply in enumerate(by_shard)
            for table, value in reply.items()
        }

    def _call(
        self, arguments: Mapping[PartitionId, A], call: Callable[[HistoryStub, dict[str, A]], Future[R]]
    ) -> dict[bool, list[R]]:
        """Give each shard the arguments of its own partitions. Returns the sparse and the dense shards' replies."""

        def caller(is_dense: bool) -> Callable[[ShardStub, int], Future[R]]:
            return lambda shard, number: call(
                HistoryStub(Via(shard.in_history)),
                {
                    key.table: value
                    for key, value in arguments.items()
                    if (key.shard, key.is_dense) == (number, is_dense)
                },
            )

        sent = {is_dense: client.scatter(caller(is_dense)) for is_dense, client in self._clients.items()}
        return {is_dense: replies.results() for is_dense, replies in sent.items()}
