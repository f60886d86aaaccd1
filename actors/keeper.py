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
from ..tables.remote import Address, Handle
from ..workers.launcher import Lost
from .cluster_shards import start_both_kinds
from .connection import home_node, own_node, through_client
from .envoy import EnvoyHandle, start_envoy
from .launcher import RayLauncher, on_node
from .registered import Registered

NAMESPACE = "rayps"

_THREADS = 256  # made on demand; each relayed call keeps one waiting


class Keeper:
    def __init__(self, _: Registered) -> None:
        self._launcher, self._lock = RayLauncher(own_node()), threading.Lock()
        self._shards: list[list[Address]] = []

    def open(self, shards: int | None) -> list[list[tuple[str, str]]]:
        """Start the shards, unless that has been done. Return the node and job of the sparse and the dense ones."""
        with self._lock:
            self._shards = self._shards or start_both_kinds(self._launcher, shards)
        return [[(address.node, address.job_id) for address in kind] for kind in self._shards]

    def handle(self, kind: int, number: int) -> Handle:
        return self._shards[kind][number].handle

    def relay(self, kind: int, number: int, method: str, arguments: tuple[Any, ...]) -> Any:
        return self.handle(kind, number).call(method, *arguments).result()

    def close(self) -> None:
        self._launcher.close()


class _Link:
    """To one shard: through the keeper from behind Ray Client, and straight there from inside the cluster."""

    def __init__(self, keeper: EnvoyHandle, kind: int, number: int) -> None:
        self._keeper, self._shard = keeper, (kind, number)
        self._direct: Handle | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Link, (self._keeper, *self._shard)

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        if through_client():
            return self._keeper.call("relay", *self._shard, method, arguments)
        self._direct = self._direct or self._keeper.call("handle", *self._shard).result()
        return self._direct.call(method, *arguments)


class Kept:
    """A driver's hold on a keeper: a new one, or the one that has this name."""

    def __init__(self, name: str | None, runtime_env: dict[str, Any]) -> None:
        options = {"num_cpus": 0, "max_concurrency": _THREADS, "scheduling_strategy": on_node(home_node())}
        if name:
            options |= {"name": name, "namespace": NAMESPACE, "lifetime": "detached", "get_if_exists": True}
        actor = start_envoy(Keeper, Registered(), runtime_env=runtime_env, **options)
        self._keeper, self._name = EnvoyHandle(actor, f"the Cluster {name!r}" if name else "the Cluster"), name

    def open(self, shards: int | None) -> list[list[Address]]:
        kinds = self._keeper.call("open", shards).result()
        if shards not in (None, len(kinds[0])):
            raise InputError(f"the Cluster {self._name!r} has {len(kinds[0])} shards, not {shards}; leave shards out")
        return [
            [Address(_Link(self._keeper, kind, number), *place) for number, place in enumerate(places)]
            for kind, places in enumerate(kinds)
        ]

    def close(self) -> None:
        """End the keeper and its shards."""
        with contextlib.suppress(Lost):
            self._keeper.call("close").result()
        ray.kill(self._keeper.actor)
