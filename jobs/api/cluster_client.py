"""A process's clients for a Cluster's shards. Every process that gets a table, by pickle or by fork, has its own."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...actors.runtime.forks import RayShards
from ...protos.errors import InputError, JobError
from ...tables.catalog import Catalog
from ...tables.kernels.unique import UniqueKeys
from ...tables.service.prefetch import Prefetcher
from ...workers.shards.local import LocalShards
from ...workers.shards.router import ResizedError, Router

R = TypeVar("R")


class Clients:
    """The sparse and dense clients under one version of the shard map."""

    def __init__(self, router: Router, rpc: bool) -> None:
        self.map = router.map
        self.sparse = router.sparse_client(maps=not rpc)
        self.dense = router.dense_client(maps=not rpc)
        self.catalog = Catalog(self.sparse, self.dense)
        self._prefetchers: dict[str, Prefetcher] = {}

    def prefetcher(self, name: str) -> Prefetcher:
        """Return what pulls and pushes one sparse table's rows, and holds its prefetches."""
        if name not in self._prefetchers:
            self._prefetchers[name] = Prefetcher(self.sparse, name)
        return self._prefetchers[name]


class ClusterClient:
    """One process's way to the shards. Its threads take turns. With `rpc`, it calls even shards on its node."""

    def __init__(self, shards: LocalShards | RayShards, rpc: bool) -> None:
        self.shards = shards
        self._rpc = rpc
        self.job_id = shards.job_id
        self.closed = False
        self._reset()
        _all_clients.add(self)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._router: Router | None = None
        self._clients: Clients | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ClusterClient, (self.shards, self._rpc)

    def run(self, work: Callable[[Clients], R]) -> R:
        """Call `work` with the clients, and again with new ones if buckets move meanwhile.

        Raises InputError once the Cluster is closed.
        """
        with self._lock:
            while True:
                try:
                    return work(self._current())
                except ResizedError:
                    continue

    def push(self, name: str, distinct: UniqueKeys, grads: NDArray[np.float32]) -> None:
        """Push a row for each distinct key, once. After a resize, the shares that were not applied go again."""
        with self._lock:
            while True:
                clients = self._current()
                if distinct.buckets != clients.sparse.buckets:
                    distinct, grads = _regrouped(clients, distinct.keys, grads)
                try:
                    return clients.prefetcher(name).push(distinct, grads)
                except ResizedError:
                    applied = self.shards.applied(clients.map.resizes, name, clients.sparse.last_request_id)
                is_left = np.repeat(np.logical_not(applied), [span.stop - span.start for span in distinct.by_shard])
                if not is_left.any():
                    return None
                distinct, grads = _regrouped(self._current(), distinct.keys[is_left], grads[is_left])

    def resize(self, shards: int) -> None:
        """Resize the Cluster. Other threads may use it meanwhile."""
        self.check_open()
        self.shards.resize(shards)
        with self._lock:
            self._router = None
            self._clients = None

    def check_open(self) -> None:
        if self.closed:
            raise InputError("this table's Cluster has been closed")

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._router = None
            self._clients = None

    def _current(self) -> Clients:
        self.check_open()
        if self._router is None:
            node = self.shards.own_node()
            self._router = Router(self.shards.shard_map(node, -1), self.shards, node)
        while self._clients is None or self._clients.map.version != self._router.map.version:
            try:
                self._clients = Clients(self._router, self._rpc)
            except JobError:  # a shard on this node may just have been retired
                if not self._router.refresh(self._router.map.version):
                    raise
        return self._clients


def _regrouped(
    clients: Clients, keys: NDArray[np.uint64], grads: NDArray[np.float32]
) -> tuple[UniqueKeys, NDArray[np.float32]]:
    distinct = clients.sparse.unique_keys(keys)
    return distinct, distinct.summed(grads)


_all_clients: weakref.WeakSet[ClusterClient] = weakref.WeakSet()


def _after_fork_in_child() -> None:
    """Give a child new clients. With its parent's, pushes would pass for repeats, and prefetches go unanswered."""
    for client in _all_clients:
        client._reset()


os.register_at_fork(after_in_child=_after_fork_in_child)
