"""The cluster's nodes: which there are, what they have, and how to ask each of them something."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import ray
from ray.exceptions import NodeDiedError, RayError, TaskUnschedulableError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...protos.errors import JobError
from . import ray_internals

T = TypeVar("T")

_POLL_S = 1


class Node(NamedTuple):
    """What a node has, and how much of it is free."""

    id: str
    cpus: float
    free_cpus: float
    gpus: float


def live_nodes() -> dict[str, dict[str, float]]:
    """Each living node's resources, by its id. This includes the nodes that are being drained."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def usable_nodes() -> dict[str, Node]:
    """The nodes that take new work, by id. What is free can be a moment out of date."""
    free = ray_internals.free_resources()
    return {
        node: Node(node, resources.get("CPU", 0), free[node].get("CPU", 0), resources.get("GPU", 0))
        for node, resources in live_nodes().items()
        if node in free
    }


def free_cpus_of(nodes: Iterable[Node]) -> list[int]:
    return whole_cpus(node.free_cpus for node in nodes)


def whole_cpus(cpus_by_node: Iterable[float]) -> list[int]:
    """The whole CPUs of each node that has one."""
    return [int(cpus) for cpus in cpus_by_node if cpus >= 1]


def on_node(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def ask_nodes(nodes: Iterable[str], function: Callable[..., T], *arguments: Any) -> dict[str, T]:
    """Run a function on each node, and return the answers by node. A node that dies or drains first is left out."""
    task = ray.remote(num_cpus=0)(function)
    waiting = {task.options(scheduling_strategy=on_node(node)).remote(*arguments): node for node in nodes}
    answers = {}
    while waiting:
        done, _ = ray.wait(list(waiting), num_returns=len(waiting), timeout=_POLL_S)
        for call in done:
            node = waiting.pop(call)
            try:
                with contextlib.suppress(NodeDiedError, TaskUnschedulableError):
                    answers[node] = ray.get(call)
            except RayError as error:
                raise JobError(f"node {node[:12]} cannot run a task: {error}") from None
        if waiting:
            usable = usable_nodes()
            waiting = {call: node for call, node in waiting.items() if node in usable}
    return answers
