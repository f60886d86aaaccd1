"""What the caller of `rayps.train` has already reserved, when it is a Ray task, an actor or a Ray Tune trial.

The caller only waits while its job runs, so the trainers use those CPUs. If they asked Ray for others, two callers that
fill a cluster would wait for each other for ever.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup, get_current_placement_group, placement_group_table
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ...workers.runtime.launcher import ResourceRequest
from ..runtime import ray_internals
from ..runtime.nodes import free_cpus_of, on_node, usable_nodes, whole_cpus
from .bundles import NeedsFor, Placement, TrainerPlace, bundle_of_each_trainer, counted, largest_cpu_share


@dataclass(frozen=True)
class Reservation:
    """The caller's placement group if it runs in one, and otherwise the CPUs that it holds on its node."""

    group: PlacementGroup | None
    node: str
    cpus: float
    gpus: float  # the caller's own, which Ray gives to no other actor

    def place(self, needs_for: NeedsFor, tell: Callable[[str], None]) -> Placement | None:
        """Place the trainers on these CPUs. Returns None if they should ask the cluster instead."""
        reserved = self.cpus_by_node()
        free = free_cpus_of(usable_nodes().values())
        offered = whole_cpus(reserved.values())
        if self.group is None and sum(free) > sum(offered):  # a plain task's one CPU is no statement about the job
            offered = free
        needs = needs_for(offered)
        share = largest_cpu_share(needs, reserved.values())
        if share is None or (share < 1 and largest_cpu_share(needs, free) == 1):
            return None
        if needs.gpus > len(self._spare_gpus()):
            if self.gpus:
                tell("Trainers cannot use their caller's own GPU. Reserve theirs as further bundles of its group.")
            return None
        if share < 1 and needs.trainers > 1:
            cpus = counted(sum(reserved.values()), "CPU")
            tell(f"The {needs.trainers} trainers share the {cpus} that their caller has reserved.")
        return Placement(self._places(needs, reserved), offered)

    def cpus_by_node(self) -> dict[str, float]:
        """Count the reserved CPUs by node. There are none while Ray places the group again, after losing a node."""
        if self.group is None:
            return {self.node: self.cpus}
        cpus: Counter[str] = Counter()
        for node, bundle in self._bundles():
            cpus[node] += bundle.get("CPU", 0)
        return {node: count for node, count in cpus.items() if count}

    def _places(self, needs: ResourceRequest, reserved: dict[str, float]) -> list[TrainerPlace]:
        """Give each bundle of trainers its GPU's node, or else the emptiest; if packed, the largest that has room.

        They reserve no CPU themselves.
        """
        gpus = self._spare_gpus()[: needs.gpus]
        trainers_on: Counter[str] = Counter()
        node_of_bundle: dict[int, str] = {}
        chosen: list[tuple[str, dict[str, Any]]] = []
        for trainer, bundle in enumerate(bundle_of_each_trainer(needs)):
            emptiest = min(reserved, key=lambda node: (trainers_on[node] + 1) / reserved[node])
            roomy = [node for node in reserved if needs.packed and trainers_on[node] + 1 <= reserved[node]]
            best = max(roomy, key=lambda node: reserved[node], default=emptiest)
            node = gpus[trainer][0] if trainer < len(gpus) else node_of_bundle.get(bundle, best)
            options: dict[str, Any] = {"num_cpus": 0, "scheduling_strategy": on_node(node)}
            if self.group and trainer < len(gpus):
                strategy = PlacementGroupSchedulingStrategy(self.group, gpus[trainer][1])
                options |= {"num_gpus": 1, "scheduling_strategy": strategy}
            node_of_bundle[bundle] = node
            trainers_on[node] += 1
            chosen.append((node, options))
        return [
            TrainerPlace(node, options, max(int(reserved.get(node, 0) // trainers_on[node]), 1))
            for node, options in chosen
        ]

    def _spare_gpus(self) -> list[tuple[str, int]]:
        """List the node and the bundle of each GPU in the group that the caller does not hold itself."""
        bundles = enumerate(self._bundles() if self.group else [])
        gpus = [(node, index) for index, (node, bundle) in bundles for _ in range(int(bundle.get("GPU", 0)))]
        return gpus[int(self.gpus) :]  # Ray Tune puts a trial in the first bundle

    def _bundles(self) -> list[tuple[str, dict[str, Any]]]:
        table = placement_group_table(self.group)
        if table["state"] != "CREATED":
            return []
        return [(table["bundles_to_node_id"][index], bundle) for index, bundle in sorted(table["bundles"].items())]


def callers_reservation() -> Reservation | None:
    """Find what the caller has reserved. None for a driver, and for a task or an actor that holds no CPU."""
    if not ray_internals.is_worker():
        return None
    context = ray.get_runtime_context()
    held = context.get_assigned_resources()
    reservation = Reservation(
        get_current_placement_group(), context.get_node_id(), held.get("CPU", 0), held.get("GPU", 0)
    )
    return reservation if any(reservation.cpus_by_node().values()) else None
