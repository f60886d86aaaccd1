"""Making room for the trainers, or saying soon what is missing."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import ray
from ray.util.placement_group import PlacementGroup, placement_group, placement_group_table, remove_placement_group

from ..protos.errors import InputError
from ..workers.launcher import Needs

PATIENCE_S = 30
_LEAST_CPU = 0.125  # for a trainer


class Room(NamedTuple):
    group: PlacementGroup
    bundles: list[int]  # of each trainer
    nodes: list[str]
    cpus: float  # that each reserves


def live_nodes() -> dict[str, dict[str, float]]:
    """Each node's resources."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def reserve(needs: Needs, patience_s: float = PATIENCE_S) -> Room:
    """Trainers get a CPU each, or share those that there are."""
    nodes = live_nodes().values()
    cpus, together = [node.get("CPU", 0) for node in nodes], needs.per_node or 1
    sizes = [min(together, needs.trainers - first) for first in range(0, needs.trainers, together)]
    wanted = f"{needs.trainers} trainers" + (f", {together} on a node," if together > 1 else "")
    have = f"the cluster has {sum(cpus):g} CPUs on {len(cpus)} node{'s' * (len(cpus) > 1)}"
    shares = (1 / sharers for sharers in range(1, round(1 / _LEAST_CPU) + 1))
    share = next((s for s in shares if sum(int(c / (s * together) + 1e-9) for c in cpus) >= len(sizes)), None)
    if share is None:
        raise InputError(f"{wanted} need at least {needs.trainers * _LEAST_CPU:g} CPUs, and {have}; ask for fewer")
    if needs.gpus > (gpus := sum(node.get("GPU", 0) for node in nodes)):
        raise InputError(f"the job needs {needs.gpus} GPUs, and the cluster has {gpus:g}")
    share = math.floor(share * 1000) / 1000  # Ray counts in ten-thousandths
    bundles = [trainer // together for trainer in range(needs.trainers)]
    asked: list[Any] = [{"CPU": share * size} for size in sizes]
    for bundle in bundles[: needs.gpus]:
        asked[bundle]["GPU"] = asked[bundle].get("GPU", 0) + 1
    group = placement_group(asked, "SPREAD")
    if not group.wait(patience_s):
        remove_placement_group(group)
        free = ray.available_resources().get("CPU", 0)
        raise InputError(
            f"{wanted} need {needs.trainers * share:g} CPUs. After {patience_s:g} s {have}, but only {free:g} are "
            "free; end the work that holds them, or ask for fewer trainers"
        )
    node_of = placement_group_table(group)["bundles_to_node_id"]
    return Room(group, bundles, [node_of[bundle] for bundle in bundles], share)
