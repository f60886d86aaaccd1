"""A process's clients for a Cluster's shards. Every process that gets a table, by pickle or by fork, has its own."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...actors.runtime.forks import RayShards
from ...protos.errors import InputError
from ...tables.catalog import Catalog
from ...tables.service.clients import DenseClient, SparseClient
from ...tables.service.prefetch import Prefetcher
from ...tables.service.remote import InProcess, ShardLocation
from ...tables.service.shards import DenseShard, SparseShard
from ...workers.runtime.local import LocalLauncher


class LocalShards:
    """Where a local Cluster's shards are. Any process on the machine can map them."""

    def __init__(self, locations: list[list[ShardLocation]]) -> None:
        self._locations = locations
        self.job_id = locations[0][0].job_id

    def __len__(self) -> int:
        return len(self._locations[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return _mapped_again, (self.job_id, len(self))

    def locations(self) -> list[list[ShardLocation]]:
        return self._locations

    def own_node(self) -> str:
        return LocalLauncher.node


def _mapped_again(job_id: str, count: int) -> LocalShards:
    """Unpickle `LocalShards`, by mapping the shards' files in this process."""

    def address(kind: type[SparseShard | DenseShard], number: int) -> ShardLocation:
        return ShardLocation(InProcess(kind(job_id, number, count, must_exist=True)), LocalLauncher.node, job_id)

    return LocalShards([[address(kind, number) for number in range(count)] for kind in (SparseShard, DenseShard)])


class ClusterClient:
    """One process's clients for the shards. Its threads take turns. With `rpc`, it calls even shards on its node."""

    def __init__(self, shards: LocalShards | RayShards, rpc: bool) -> None:
        self._shards = shards
        self._rpc = rpc
        self.job_id = shards.job_id
        self.closed = False
        self._reset()
        _all_clients.add(self)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._clients: tuple[SparseClient, DenseClient] | None = None
        self._prefetchers: dict[str, Prefetcher] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ClusterClient, (self._shards, self._rpc)

    @contextmanager
    def clients(self) -> Iterator[tuple[SparseClient, DenseClient]]:
        """Lend out the sparse and dense clients, under the lock. Raises InputError once the Cluster is closed."""
        with self._lock:
            if self.closed:
                raise InputError("this table's Cluster has been closed")
            if self._clients is None:
                sparse, dense = self._shards.locations()
                node = None if self._rpc else self._shards.own_node()
                self._clients = SparseClient(sparse, node), DenseClient(dense, node)
            yield self._clients

    @contextmanager
    def catalog(self) -> Iterator[Catalog]:
        """Lend out the catalog of the Cluster's tables, under the lock."""
        with self.clients() as (sparse, dense):
            yield Catalog(sparse, dense)

    @contextmanager
    def prefetcher(self, name: str) -> Iterator[Prefetcher]:
        """Lend out what pulls and pushes one sparse table's rows and holds its prefetches, under the lock."""
        with self.clients() as (client, _):
            if name not in self._prefetchers:
                self._prefetchers[name] = Prefetcher(client, name)
            yield self._prefetchers[name]

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._clients = None
            self._prefetchers = {}


_all_clients: weakref.WeakSet[ClusterClient] = weakref.WeakSet()


def _after_fork_in_child() -> None:
    """Give a child new clients. With its parent's, pushes would pass for repeats, and prefetches go unanswered."""
    for client in _all_clients:
        client._reset()


os.register_at_fork(after_in_child=_after_fork_in_child)
