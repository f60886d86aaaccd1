"""Starts a job's or a Cluster's actors, each pinned to the node that holds its mapped files."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import ray
from ray import cloudpickle
from ray.exceptions import RayError

from ..feeds.references import Reference
from ..tables.memory.shm_dir import remove_shm_dirs
from ..tables.service.remote import Channel
from ..workers.runtime.launcher import ActorLostError, ClusterNodes, ResourceRequest, new_job_id
from ..workers.trainer.service import Trainer
from .actor_specs import ACTOR_SPECS
from .placement.bundles import TrainerPlace
from .runtime import ray_internals
from .runtime.channel import ActorChannel
from .runtime.malloc_tuning import FOR_LARGE_CALLS
from .runtime.nodes import live_nodes, on_node, usable_nodes
from .runtime.references import ReferenceChannel, share
from .runtime.user_registry import RegistrySnapshot
from .runtime.watchdog import PING_GROUP, Watchdog

T = TypeVar("T")
Place = Callable[[ResourceRequest, Callable[[], None]], list[TrainerPlace]]  # as `Launcher.reserve`

_CHECK_EVERY_S = 1
_CLOSING_S = 20


class _WatchedTrainer:
    """A channel to a trainer that has the watchdog time each request to train."""

    def __init__(self, channel: Channel, name: str, watchdog: Watchdog) -> None:
        self._channel = channel
        self._name = name
        self._watchdog = watchdog

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        answer = self._channel.call(method, *arguments)
        if method == Trainer.train.__name__:
            self._watchdog.expect(self._name, answer)
        return answer


class _Sealed:
    """An argument that travels pickled, and arrives as itself.

    Ray warns that an actor may not restart if it sees handles among its arguments.
    """

    def __init__(self, content: Any) -> None:
        self._pickled = cloudpickle.dumps(content)

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (self._pickled,)


class RayLauncher:
    """A `Launcher` on Ray. `node` is the caller's own. Only one that is given `place` can start trainers."""

    def __init__(self, node: str, place: Place | None = None, owner: Channel | None = None) -> None:
        self.node = node
        self.owner = owner
        self.job_id = new_job_id()
        self.watchdog = Watchdog()
        self._place = place
        self.actors: dict[str, Any] = {}
        self._node_of: dict[str, str] = {}  # each of those actors
        self._used_nodes: set[str] = set()
        self._trainers: list[TrainerPlace] = []
        self._most_trainers = 0
        self._checked = 0.0
        self._calls = False

    def cluster(self) -> ClusterNodes:
        """Look at the nodes. A head node without CPUs is not meant for work, unless there is no other."""
        usable = usable_nodes()
        homes = sorted((node for node in usable if usable[node].cpus), key=lambda node: node != self.node)
        live = frozenset(live_nodes())
        return ClusterNodes(live, live.intersection(usable), [node for node in homes or usable if node in live])

    def reserve(self, needs: ResourceRequest, meanwhile: Callable[[], None] = lambda: None) -> list[str]:
        assert self._place is not None
        self._trainers = self._place(needs, meanwhile)
        self._most_trainers = max(len(self._trainers), needs.most_trainers)
        nodes = [trainer.node for trainer in self._trainers]
        self._calls = needs.always_rpc or len(set(nodes)) > 1
        return nodes

    def start(self, kind: type, name: str, node: str, arguments: Sequence[Any], *, rank: int | None = None) -> Channel:
        actor_spec = ACTOR_SPECS[kind]
        options = {**actor_spec.options, "scheduling_strategy": on_node(node)}
        if rank is not None:
            reserved = self._trainers[rank]
            options |= reserved.options if node == reserved.node else {"num_cpus": 0}
            arguments = [*arguments, reserved.threads if node == reserved.node else 1]
        if "max_concurrency" in options:  # a synchronous step keeps a thread waiting for each trainer
            options["max_concurrency"] += self._most_trainers
        if self._calls and (rank is not None or "max_concurrency" in options):
            options["runtime_env"] = {"env_vars": FOR_LARGE_CALLS}
        self.stop(name)  # one that was given up for dead may only be cut off or frozen
        self.actors[name] = actor_spec.actor.options(**options).remote(RegistrySnapshot(), *map(_Sealed, arguments))
        self._node_of[name] = node
        self._used_nodes.add(node)
        self.watchdog.watch(name, self.actors[name], node)
        channel = ActorChannel(self.actors[name], name)
        return channel if rank is None else _WatchedTrainer(channel, name, self.watchdog)

    def stop(self, name: str) -> None:
        if self._node_of.pop(name, None):
            self.watchdog.kill_silent(name)
            self.watchdog.forget(name)
            ray.kill(self.actors[name])  # it stays listed, since calls to a trainer's reader look it up

    def start_reader(self, kind: type, name: str, arguments: Sequence[Any]) -> Channel:
        self.start(kind, name, self.node, arguments)
        actor = self.actors[name]
        return ReferenceChannel(lambda call: getattr(actor, call.method).remote(*call.arguments), name)

    def trainer_reader(self, name: str, find: Callable[[], object]) -> Channel:
        return ReferenceChannel(lambda call: self.actors[name].in_reader.remote(call), name)  # also after a restart

    def share(self, value: T) -> Reference[T]:
        return share(value)

    def check(self) -> None:
        if time.monotonic() - self._checked >= _CHECK_EVERY_S:
            self._checked = time.monotonic()
            for node in set(self._node_of.values()) - live_nodes().keys():
                held = ", ".join(name for name, home in self._node_of.items() if home == node)
                raise ActorLostError(f"node {node[:12]}", f"it held {held}")

    def close(self) -> None:
        self.watchdog.close()
        for actor in self.actors.values():
            ray.kill(actor)
        _await_death(list(self.actors.values()))
        _remove_mapped_files(self.job_id, list(self._used_nodes), self.node)


def _await_death(actors: Sequence[Any]) -> None:
    """Wait until killed actors have gone, since one that still ran could make its folder again."""
    deadline = time.monotonic() + _CLOSING_S
    for actor in actors:
        with contextlib.suppress(RayError):
            while (left := deadline - time.monotonic()) > 0:
                ray.get(ray_internals.ping(actor, max_task_retries=0, concurrency_group=PING_GROUP), timeout=left)


def _remove_mapped_files(job_id: str, nodes: Sequence[str], here: str | None) -> None:
    """Remove a job's mapped files from its nodes. On one that takes no more tasks, that is left to its cleaner."""
    remove_shm_dirs(job_id)
    task = ray.remote(num_cpus=0)(remove_shm_dirs)
    others = (set(nodes) - {here}) & usable_nodes().keys()
    sweeps = [task.options(scheduling_strategy=on_node(node)).remote(job_id) for node in others]
    ray.wait(sweeps, num_returns=len(sweeps), timeout=_CLOSING_S)
