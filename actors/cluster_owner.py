"""An actor that owns a Cluster's shards in the driver's stead.

A named Cluster has one, which outlives the driver. So has a driver that cannot start shards itself, since it is
behind Ray Client or the nodes lack rayps.
"""

from __future__ import annotations

import contextlib
import threading
from concurrent.futures import Future
from typing import Any

import ray

from ..protos.errors import InputError
from ..tables.service.remote import Call, Channel, ShardLocation, Stub, blocking, remote
from ..workers.runtime.launcher import ActorLostError
from ..workers.runtime.servers import start_cluster_shards
from .client.proxy import ProxyChannel, start_proxy
from .launcher import RayLauncher
from .runtime.connection import home_node, own_node, through_client
from .runtime.nodes import on_node
from .runtime.user_registry import RegistrySnapshot

NAMESPACE = "rayps"

_THREADS = 256  # made on demand; each relayed call keeps one waiting


class ClusterOwner:
    """The actor that starts a Cluster's shards, and passes calls on to them. They end when it does."""

    def __init__(self, _: RegistrySnapshot) -> None:
        self._launcher = RayLauncher(own_node())
        self._lock = threading.Lock()
        self._shards: list[list[ShardLocation]] = []

    def open(self, shards: int | None) -> list[list[tuple[str, str]]]:
        """Start the shards, unless that has been done. Return the node and job of the sparse and the dense ones."""
        with self._lock:
            self._shards = self._shards or start_cluster_shards(self._launcher, shards)
        return [[(shard.node, shard.job_id) for shard in kind] for kind in self._shards]

    def channel_to(self, kind: int, number: int) -> Channel:
        return self._shards[kind][number].channel

    def in_shard(self, kind: int, number: int, call: Call) -> Any:
        """Pass a call on to a shard, and wait for its reply."""
        return self.channel_to(kind, number).call(call.method, *call.arguments).result()

    def close(self) -> None:
        self._launcher.close()


class _OwnerStub(Stub):
    open = blocking(ClusterOwner.open)
    channel_to = blocking(ClusterOwner.channel_to)
    in_shard = remote(ClusterOwner.in_shard)
    close = blocking(ClusterOwner.close)


class _RelayedChannel:
    """A channel to one shard: through the owner from behind Ray Client, and straight there from inside the cluster."""

    def __init__(self, owner: _OwnerStub, kind: int, number: int) -> None:
        self._owner = owner
        self._shard = (kind, number)
        self._direct: Channel | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _RelayedChannel, (self._owner, *self._shard)

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        if through_client():
            return self._owner.in_shard(*self._shard, Call(method, arguments))
        self._direct = self._direct or self._owner.channel_to(*self._shard)
        return self._direct.call(method, *arguments)


class ClusterOwnerClient:
    """A driver's handle on a `ClusterOwner`: a new one, or the one that has this name."""

    def __init__(self, name: str | None, runtime_env: dict[str, Any]) -> None:
        options = {"num_cpus": 0, "max_concurrency": _THREADS, "scheduling_strategy": on_node(home_node())}
        if name:
            options |= {"name": name, "namespace": NAMESPACE, "lifetime": "detached", "get_if_exists": True}
        self._actor = start_proxy(ClusterOwner, RegistrySnapshot(), runtime_env=runtime_env, **options)
        self._owner = _OwnerStub(ProxyChannel(self._actor, f"the Cluster {name!r}" if name else "the Cluster"))
        self._name = name

    def open(self, shards: int | None) -> list[list[ShardLocation]]:
        """Return the sparse and the dense shards. Raises InputError if a named Cluster has another number of them."""
        kinds = self._owner.open(shards)
        if shards not in (None, len(kinds[0])):
            raise InputError(f"the Cluster {self._name!r} has {len(kinds[0])} shards, not {shards}; leave shards out")
        return [
            [ShardLocation(_RelayedChannel(self._owner, kind, number), *place) for number, place in enumerate(places)]
            for kind, places in enumerate(kinds)
        ]

    def close(self) -> None:
        """End the owner and its shards."""
        with contextlib.suppress(ActorLostError):
            self._owner.close()
        ray.kill(self._actor)
