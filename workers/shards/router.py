"""Clients whose calls follow the shard map: one that meets a lost or replaced process goes on to its successor."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from ...protos.errors import JobError
from ...protos.table_pb2 import DenseTableProto
from ...tables.service.clients import DenseClient, SparseClient
from ...tables.service.membership import StaleMapError
from ...tables.service.remote import Call, Channel
from ...tables.service.shards import DenseShard, SparseShard
from ...tables.service.stubs import ShardStub
from ..runtime.launcher import ActorLostError
from .shard_map import Directory, Kind, ShardMap


class ResizedError(JobError):
    """Buckets have moved since this sparse client was made. Make another, and divide the keys again."""


class Router:
    """Makes clients for a process on `node`, and holds the newest map that they know.

    Without a `directory`, a refused call and a lost shard are errors.
    """

    def __init__(self, shard_map: ShardMap, directory: Directory | None = None, node: str | None = None) -> None:
        self.map = shard_map
        self._directory = directory
        self._node = node

    def sparse_client(self, *, maps: bool = False) -> SparseClient:
        """Return a new client. If it `maps`, it uses the memory of the shards on its node, unless they have backups."""
        now = self.map
        locations = [copies.primary for copies in now.sparse]
        route = partial(_RoutedChannel, self, now, SparseShard)
        return SparseClient(locations, self._mapping_node(maps), route=route, buckets=now.buckets)

    def dense_client(self, tables: Sequence[DenseTableProto] = (), *, maps: bool = False) -> DenseClient:
        now = self.map
        route = partial(_RoutedChannel, self, now, DenseShard)
        return DenseClient([copies.primary for copies in now.dense], self._mapping_node(maps), tables, route=route)

    def refresh(self, version: int) -> bool:
        """Get a map that is newer than this version, and return whether there is one."""
        if self.map.version <= version and self._directory:
            self.map = max(self._directory.shard_map(self._node, version), self.map, key=lambda each: each.version)
        return self.map.version > version

    def _mapping_node(self, maps: bool) -> str | None:
        return self._node if maps and self.map.replicas == 1 else None


class _RoutedChannel:
    """A channel to whichever process is the primary of one shard. At first that is `channel`."""

    def __init__(self, router: Router, first: ShardMap, kind: Kind, number: int, channel: Channel) -> None:
        self.router = router
        self._resizes = first.resizes
        self._kind = kind
        self._number = number
        self._first_serial = first.of(kind)[number].primary.serial
        self._first_channel = channel

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        return _RoutedCall(self, Call(method, arguments))

    def send(self, call: Call) -> tuple[int, Future[Any]]:
        """Make one attempt at a call. Returns the version of the map that it was made under, and its future."""
        now = self.router.map
        try:
            if self._kind is SparseShard and now.resizes != self._resizes:
                raise ResizedError("the shards have been resized during a call")
            primary = now.of(self._kind)[self._number].primary
            channel = self._first_channel if primary.serial == self._first_serial else primary.channel
            return now.version, ShardStub(channel).serve(now.version, call)
        except (StaleMapError, ResizedError, ActorLostError) as error:  # a shard in this process raises at once
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return now.version, failed


class _RoutedCall(Future[Any]):
    """A call that is made again, by whoever waits for it, until its shard's primary answers. It has only `result`."""

    def __init__(self, channel: _RoutedChannel, call: Call) -> None:
        super().__init__()
        self._channel = channel
        self._call = call
        self._version, self._attempt = channel.send(call)

    def result(self, timeout: float | None = None) -> Any:
        while True:
            try:
                return self._attempt.result(timeout)
            except (StaleMapError, ActorLostError):
                if timeout is not None or not self._channel.router.refresh(self._version):
                    raise
            self._version, self._attempt = self._channel.send(self._call)
