"""Following a cluster that may change: showing Ray the demand for further trainers, and noticing room for them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from ...workers.runtime.launcher import ResourceRequest
from ...workers.spec import JobSpec
from ..runtime.nodes import usable_nodes, whole_cpus
from .bundles import Placement, largest_cpu_share
from .placer import Placer

_SETTLING_S = 2  # nodes come one by one, and Ray's count of free CPUs lags
_ROUNDING = 0.01  # of shares of a CPU


class Sizing(Protocol):
    """What a job is, for any room."""

    def needs(self, free_cpus: Sequence[int]) -> ResourceRequest:
        """Return what the job takes of a cluster whose nodes have so many free CPUs."""

    def fit(self, spec: JobSpec, trainers: int, nodes: int) -> JobSpec:
        """Return the job with its rates and windows fitted to so many trainers, on so many nodes."""


class Scaler:
    """A job's `Scaling` on Ray. Tell it of each placement."""

    def __init__(self, placer: Placer, sizing: Sizing) -> None:
        self.fit = sizing.fit
        self._placer = placer
        self._sizing = sizing
        self._held: dict[str, float] = {}  # CPUs, by node
        self._size = 0, 0.0  # the trainers, and the share of a CPU that each has
        self._offer = self._size  # the size that there is room for
        self._offered_at = 0.0

    def take_placement(self, placement: Placement, most_trainers: int) -> None:
        share = placement.trainers[0].options["num_cpus"]
        self._held = {node: share * count for node, count in Counter(each.node for each in placement.trainers).items()}
        self._size = self._offer = len(placement.trainers), share
        self._placer.ask_for_more(most_trainers - len(placement.trainers))

    def has_more_room(self) -> bool:
        nodes = usable_nodes()
        granted = self._placer.granted(nodes)
        room = [
            min(node.free_cpus + self._held.get(node.id, 0) + granted[node.id] + _ROUNDING, node.cpus)
            for node in nodes.values()
        ]
        needs = self._sizing.needs(whole_cpus(room))
        offer = needs.trainers, largest_cpu_share(needs, room) or 0.0
        if offer != self._offer:
            self._offer = offer
            self._offered_at = time.monotonic()
        return offer > self._size and time.monotonic() - self._offered_at >= _SETTLING_S
