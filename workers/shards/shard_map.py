"""Which process serves each shard, and which shard each bucket."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

from ...tables.kernels.buckets import BucketMap
from ...tables.service.remote import Channel, ShardLocation
from ...tables.service.shards import DenseShard, SparseShard
from ...tables.storage.dedup import RequestId

Kind = type[SparseShard] | type[DenseShard]


class Copies(NamedTuple):
    """The processes of one shard. Clients call only the primary."""

    kind: Kind
    primary: ShardLocation
    backup: ShardLocation | None = None
    is_filled: bool = False  # the backup has every row, and so may be promoted

    def processes(self) -> Iterator[tuple[str, ShardLocation]]:
        """Yield the name and the location of each."""
        return ((name_of(self.kind, each), each) for each in (self.primary, self.backup) if each)

    def promoted(self) -> Copies:
        assert self.backup is not None and self.is_filled
        return Copies(self.kind, self.backup)


class ShardMap(NamedTuple):
    """One version of where everything is. A shard refuses a call that is made under any other."""

    sparse: tuple[Copies, ...]
    dense: tuple[Copies, ...]
    buckets: BucketMap
    replicas: int = 1  # copies that each shard should have
    version: int = 0
    resizes: int = 0  # how often buckets have moved

    @property
    def copies(self) -> int:
        """How many nodes hold each row, at the least."""
        return 1 + all(copies.is_filled for copies in (*self.sparse, *self.dense))

    def of(self, kind: Kind) -> tuple[Copies, ...]:
        return self.sparse if kind is SparseShard else self.dense

    def processes(self) -> dict[str, ShardLocation]:
        """Return every primary and backup, by name."""
        return {name: location for copies in (*self.sparse, *self.dense) for name, location in copies.processes()}

    def mapped(self, change: Callable[[Copies], Copies]) -> ShardMap:
        """Return the map with each shard replaced by what `change` makes of it."""
        return self._replace(sparse=tuple(map(change, self.sparse)), dense=tuple(map(change, self.dense)))

    def reached_by(self, channel_to: Callable[[Kind, ShardLocation], Channel]) -> ShardMap:
        """Return the map as a client needs it: without backups, and with these channels to the primaries."""
        return self.mapped(
            lambda each: Copies(each.kind, each.primary._replace(channel=channel_to(each.kind, each.primary)))
        )

    def without_channels(self) -> ShardMap:
        return self.reached_by(lambda *_: _NoChannel())


class _NoChannel:
    """Stands for a channel in a map that travels to a process which has its own way to the shards."""

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        raise NotImplementedError


def name_of(kind: Kind, location: ShardLocation) -> str:
    return f"{kind.kind} shard {location.serial}"


class Directory(Protocol):
    """Tells clients the shard map."""

    def shard_map(self, node: str | None, newer_than: int) -> ShardMap:
        """Return the map to a client on a node. If it is not newer, first wait for any change, and mend any loss.

        Raises JobError if rows have been lost, or if the cluster has given that node up.
        """


class ResizingDirectory(Directory, Protocol):
    """The directory of shards whose buckets may move while clients push."""

    def applied(self, resizes: int, table: str, request_id: RequestId) -> list[bool]:
        """Say, for each shard that there was after so many resizes, whether it had applied a push by the next."""
