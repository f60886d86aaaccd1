"""The actor that owns a Cluster's shards, manages their map, and is its directory. A named one outlives the driver."""

from __future__ import annotations

import contextlib
import logging
import threading
from concurrent.futures import Future
from typing import Any

import ray

from ..protos.errors import InputError, JobError
from ..tables.service.remote import Call, Channel, Stub, blocking, remote
from ..tables.storage.dedup import RequestId
from ..workers.runtime.launcher import ActorLostError
from ..workers.shards.cluster import start_cluster_shards
from ..workers.shards.manager import ShardManager
from ..workers.shards.shard_map import ShardMap
from .client.proxy import ProxyChannel, start_proxy
from .launcher import RayLauncher
from .runtime.connection import home_node, own_node, through_client
from .runtime.nodes import on_node
from .runtime.user_registry import RegistrySnapshot

NAMESPACE = "rayps"

_THREADS = 256  # made on demand; each relayed call keeps one waiting
_TEND_EVERY_S = 1

_logger = logging.getLogger(__name__)


class ClusterOwner:
    """The actor that starts a Cluster's shards, and looks after them as nodes come and go. They end when it does."""

    def __init__(self, _: RegistrySnapshot) -> None:
        self._launcher = RayLauncher(own_node())
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._manager: ShardManager | None = None

    def open(self, shards: int | None, replicas: int | None) -> ShardMap:
        """Start the shards, unless that has been done, and return their map."""
        with self._lock:
            if self._manager is None:
                self._manager = start_cluster_shards(self._launcher, shards, replicas or 1)
                threading.Thread(target=self._tend, name="rayps shard manager", daemon=True).start()
        return self.shard_map(None, -1)

    def shard_map(self, node: str | None, newer_than: int) -> ShardMap:
        return self._shards.shard_map(node, newer_than).without_channels()

    def applied(self, resizes: int, table: str, request_id: RequestId) -> list[bool]:
        return self._shards.applied(resizes, table, request_id)

    def resize(self, shards: int) -> None:
        self._shards.arrange(shards)

    def copies(self) -> int:
        """How many nodes hold each row just now, at the least."""
        return self._shards.published.copies

    def channel_to(self, name: str) -> Channel:
        """Return a channel to the shard process of that name. Raises ActorLostError if it has been replaced."""
        if location := self._shards.published.processes().get(name):
            return location.channel
        raise ActorLostError(name, "it has been replaced")

    def in_shard(self, name: str, call: Call) -> Any:
        """Pass a call on to a shard, and wait for its reply."""
        return self.channel_to(name).call(call.method, *call.arguments).result()

    def close(self) -> None:
        self._closing.set()
        self._launcher.close()

    @property
    def _shards(self) -> ShardManager:
        assert self._manager is not None
        return self._manager

    def _tend(self) -> None:
        last_problem = ""
        while not self._closing.wait(_TEND_EVERY_S):
            try:
                self._shards.tend()
            except (InputError, JobError) as error:  # clients meet it too, if it concerns them
                if str(error) != last_problem and not self._closing.is_set():
                    _logger.warning("A Cluster's shards cannot follow its nodes: %s", error)
                last_problem = str(error)


class _OwnerStub(Stub):
    open = blocking(ClusterOwner.open)
    channel_to = blocking(ClusterOwner.channel_to)
    in_shard = remote(ClusterOwner.in_shard)
    close = blocking(ClusterOwner.close)


class OwnerHandle:
    """A process's way to an owner and its shards. Only from behind Ray Client do calls to shards pass the owner."""

    def __init__(self, channel: Channel) -> None:
        self._owner = _OwnerStub(channel)
        self._direct: dict[str, Channel] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return OwnerHandle, (self._owner.channel,)

    def call(self, shard: str | None, call: Call) -> Future[Any]:
        """Call the shard process of that name, or with None the owner."""
        if shard is None:
            return self._owner.channel.call(call.method, *call.arguments)
        if through_client():
            return self._owner.in_shard(shard, call)
        if shard not in self._direct:
            self._direct[shard] = self._owner.channel_to(shard)
        return self._direct[shard].call(call.method, *call.arguments)


class ClusterOwnerClient:
    """A driver's hold on a `ClusterOwner`: a new one, or the one that has this name."""

    def __init__(self, name: str | None, runtime_env: dict[str, Any]) -> None:
        options = {"num_cpus": 0, "max_concurrency": _THREADS, "scheduling_strategy": on_node(home_node())}
        if name:
            options |= {"name": name, "namespace": NAMESPACE, "lifetime": "detached", "get_if_exists": True}
        self._actor = start_proxy(ClusterOwner, RegistrySnapshot(), runtime_env=runtime_env, **options)
        self._owner = _OwnerStub(ProxyChannel(self._actor, f"the Cluster {name!r}" if name else "the Cluster"))
        self._name = name
        self.handle = OwnerHandle(self._owner.channel)

    def open(self, shards: int | None, replicas: int | None) -> ShardMap:
        """Return the shard map. Raises InputError if a named Cluster has other numbers than those given."""
        found = self._owner.open(shards, replicas)
        for what, wanted, has in ("shards", shards, len(found.sparse)), ("replicas", replicas, found.replicas):
            if wanted not in (None, has):
                raise InputError(f"the Cluster {self._name!r} has {has} {what}, not {wanted}; leave {what} out")
        return found

    def close(self) -> None:
        """End the owner and its shards."""
        with contextlib.suppress(ActorLostError):
            self._owner.close()
        ray.kill(self._actor)
