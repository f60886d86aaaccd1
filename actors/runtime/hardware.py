"""What a cluster offers to a job that names GPUs or PyTorch. Its nodes are asked: the driver may have neither."""

from __future__ import annotations

from .nodes import ask_nodes, usable_nodes
from .probes import find_torch


class ClusterHardware:
    """The `Hardware` of `jobs/config/devices.py`, on Ray."""

    name = "the cluster"
    shares_gpus = False  # Ray gives each trainer a whole one

    def __init__(self, *, can_grow: bool) -> None:
        self.can_grow = can_grow
        self._builds: dict[str, str | None] = {}

    def gpus(self) -> int:
        return int(sum(node.gpus for node in usable_nodes().values()))

    def torch_builds(self, *, with_gpus: bool) -> set[str | None]:
        nodes = [node.id for node in usable_nodes().values() if (node.gpus if with_gpus else node.cpus)]
        self._builds |= ask_nodes((node for node in nodes if node not in self._builds), find_torch)
        return {self._builds[node] for node in nodes if node in self._builds}
