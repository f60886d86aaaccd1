"""Starts a job's or a Cluster's actors, each pinned to the node that holds its mapped files."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import RayError
from ray.util.placement_group import remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from ..tables.folders import remove_folders
from ..tables.remote import Handle
from ..workers.launcher import Lost, Needs, new_job_id
from .allocator import FOR_LARGE_CALLS
from .handle import ActorHandle
from .placement import Room, live_nodes, reserve
from .registered import Registered
from .roles import ROLES

_CHECK_EVERY_S, _CLOSING_S = 1, 20


def on_node(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


class _Sealed:
    """Arrives as its content. Ray warns that an actor may not restart if it sees handles among its arguments."""

    def __init__(self, content: Any) -> None:
        self._pickled = cloudpickle.dumps(content)

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (self._pickled,)


class RayLauncher:
    def __init__(self, node: str) -> None:
        self.node, self.job_id = node, new_job_id()
        self.actors: dict[str, Any] = {}
        self._residents: defaultdict[str, list[str]] = defaultdict(list)
        self._room: Room | None = None
        self._gpus, self._checked, self._calls = 0, 0.0, False

    def nodes(self) -> list[str]:
        """A head node without CPUs is not meant for work."""
        nodes = live_nodes()
        return sorted((n for n in nodes if nodes[n].get("CPU")), key=lambda node: node != self.node) or list(nodes)

    def reserve(self, needs: Needs) -> list[str]:
        self._room, self._gpus = reserve(needs), needs.gpus
        self._calls = needs.always_calls or len(set(self._room.nodes)) > 1
        return self._room.nodes

    def start(self, kind: type, who: str, node: str, arguments: Sequence[Any], *, seat: int | None = None) -> Handle:
        role = ROLES[kind]
        options = {**role.options, **self._placing(who, node, seat)}
        if "max_concurrency" in options and self._room:  # a synchronous step keeps a thread waiting for each trainer
            options["max_concurrency"] += len(self._room.nodes)
        if self._calls and (seat is not None or "max_concurrency" in options):
            options["runtime_env"] = {"env_vars": FOR_LARGE_CALLS}
        if who in self.actors:  # given up for dead, but perhaps only cut off
            ray.kill(self.actors[who])
        self.actors[who] = role.actor.options(**options).remote(Registered(), *map(_Sealed, arguments))
        self._residents[node].append(who)
        return ActorHandle(self.actors[who], who)

    def check(self) -> None:
        if time.monotonic() - self._checked >= _CHECK_EVERY_S:
            self._checked = time.monotonic()
            for node in self._residents.keys() - live_nodes().keys():
                raise Lost(f"node {node[:12]}", f"it held {', '.join(dict.fromkeys(self._residents[node]))}")

    def close(self) -> None:
        for actor in self.actors.values():
            ray.kill(actor)
        if self._room:
            remove_placement_group(self._room.group)
        _await_death(list(self.actors.values()))
        sweep(self.job_id, list(self._residents), self.node)

    def _placing(self, who: str, node: str, seat: int | None) -> dict[str, Any]:
        if seat is None or self._room is None:
            return {"scheduling_strategy": on_node(node)}
        strategy = PlacementGroupSchedulingStrategy(self._room.group, self._room.bundles[seat])
        return {"scheduling_strategy": strategy, "num_cpus": self._room.cpus, "num_gpus": int(seat < self._gpus)}


def _await_death(actors: Sequence[Any]) -> None:
    """One that still ran could make its folder again."""
    deadline = time.monotonic() + _CLOSING_S
    for actor in actors:
        with contextlib.suppress(RayError):
            while (left := deadline - time.monotonic()) > 0:
                ray.get(actor.__ray_ready__.options(max_task_retries=0).remote(), timeout=left)


def sweep(job_id: str, nodes: Sequence[str], here: str | None) -> None:
    """Remove a job's mapped files from those of the nodes that still live."""
    remove_folders(job_id)
    task, others = ray.remote(num_cpus=0)(remove_folders), (set(nodes) - {here}) & live_nodes().keys()
    sweeps = [task.options(scheduling_strategy=on_node(node)).remote(job_id) for node in others]
    ray.wait(sweeps, num_returns=len(sweeps), timeout=_CLOSING_S)
