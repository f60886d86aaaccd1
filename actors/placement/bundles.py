"""The arithmetic of placing trainers: their bundles, their share of a CPU, and the words for what is missing."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from ...workers.runtime.launcher import MOST_TRAINERS_A_CPU, ResourceRequest
from ..runtime.nodes import Node

# What a job needs, given the free CPUs of each node that has any. A job that names its trainers ignores them.
NeedsFor = Callable[[Sequence[int]], ResourceRequest]

_ROUNDING = 1e-9


class TrainerPlace(NamedTuple):
    """Where one trainer runs, with its actor's options and its number of threads."""

    node: str
    options: dict[str, Any]  # of its actor
    threads: int  # its share of the CPUs there


class Placement(NamedTuple):
    """Where all of a job's trainers run."""

    trainers: list[TrainerPlace]
    free_cpus: Sequence[int]  # that `NeedsFor` was given


def bundle_of_each_trainer(needs: ResourceRequest) -> list[int]:
    """Give each trainer the number of its bundle. Trainers that must share a node share a bundle."""
    return [trainer // (needs.per_node or 1) for trainer in range(needs.trainers)]


def bundles_for(needs: ResourceRequest, cpus_each: float) -> list[dict[str, float]]:
    """Make the bundles of the trainers' placement group."""
    indexes = bundle_of_each_trainer(needs)
    bundles = [{"CPU": 0.0} for _ in range(indexes[-1] + 1)]
    for trainer, index in enumerate(indexes):
        bundles[index]["CPU"] += cpus_each
        if trainer < needs.gpus:
            bundles[index]["GPU"] = bundles[index].get("GPU", 0) + 1
    return [{name: round(amount, 3) for name, amount in bundle.items()} for bundle in bundles]


def largest_cpu_share(needs: ResourceRequest, cpus_by_node: Collection[float]) -> float | None:
    """Find the most of a CPU that each trainer could have on these nodes, up to 1; None if they do not all fit."""
    together = needs.per_node or 1
    for sharers in range(1, MOST_TRAINERS_A_CPU + 1):
        room = sum(int(cpus * sharers / together + _ROUNDING) for cpus in cpus_by_node)
        if room >= math.ceil(needs.trainers / together):
            return math.floor(1000 / sharers) / 1000  # Ray counts in ten-thousandths
    return None


def describe_needs(needs: ResourceRequest, cpus_each: float) -> str:
    """Put a request into words, such as "4 CPUs and 1 GPU for 4 trainers, 2 on a node"."""
    text = counted(needs.trainers * cpus_each, "CPU")
    if needs.gpus:
        text += f" and {counted(needs.gpus, 'GPU')}"
    text += f" for {counted(needs.trainers, 'trainer')}"
    return text + (f", {needs.per_node} on a node" if needs.per_node > 1 else "")


def describe_cluster(nodes: Sequence[Node], *, with_gpus: bool) -> str:
    """Put the nodes into words, such as "the cluster has 8 CPUs on 2 nodes, 3 of them free"."""
    working = [node for node in nodes if node.cpus]
    if not working:
        return "the cluster has no node with CPUs"
    text = f"the cluster has {counted(sum(node.cpus for node in working), 'CPU')} on {counted(len(working), 'node')}"
    text += f", {sum(node.free_cpus for node in working):g} of them free"
    return text + (f", and {counted(sum(node.gpus for node in working), 'GPU')}" if with_gpus else "")


def counted(amount: float, unit: str) -> str:
    return f"{amount:.4g} {unit}{'' if amount == 1 else 's'}"
