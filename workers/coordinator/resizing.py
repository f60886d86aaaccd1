"""When a job changes its trainers and shards to follow its cluster, and what it carries from one set to the next."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ...tables.service.clients import DenseClient, SparseClient
from ..runtime.launcher import Launcher
from ..shards.manager import ShardManager
from ..shards.router import Router
from ..spec import JobSpec
from .sync_group import TrainerHandle
from .worker_group import WorkerGroup

_LOOK_EVERY_S = 1


class Scaling(Protocol):
    """How a job follows a cluster that may change."""

    def has_more_room(self) -> bool:
        """Whether the trainers could be more, or have more of a CPU each. It is asked about once a second."""

    def fit(self, spec: JobSpec, trainers: int, nodes: int) -> JobSpec:
        """Return the job with its rates and windows fitted to so many trainers, on so many nodes."""


class ResizeTrigger:
    """Watches the cluster for one attempt. Without `scaling`, only a lost node counts."""

    def __init__(self, workers: WorkerGroup, launcher: Launcher, scaling: Scaling | None) -> None:
        self.is_ending = False  # the coordinator's own node is being drained, which the job cannot outlive
        self._workers = workers
        self._launcher = launcher
        self._scaling = scaling
        self._reason: str | None = None
        self._look_at = time.monotonic() + _LOOK_EVERY_S

    def reason(self) -> str | None:
        """Say why the job should be resized now, or return None. Once there is a reason, it stays."""
        if self._reason is None and time.monotonic() >= self._look_at:
            self._reason = self._look()
            self._look_at = time.monotonic() + _LOOK_EVERY_S
        return self._reason

    def _look(self) -> str | None:
        workers = self._workers
        if workers.has_lost_a_node:
            return "A node has been lost"
        if self._scaling is None:
            return None
        cluster = self._launcher.cluster()
        self.is_ending = workers.node not in cluster.usable
        in_use = workers.shards.nodes() | {node.node for node in workers.nodes}
        if self.is_ending or not in_use <= cluster.live:  # the workers deal with a death first
            return None
        if not in_use <= cluster.usable:
            return "A node is being drained"
        if workers.shards.wants_backups(cluster):
            return "There is a node for second copies"
        return "The cluster has more room" if self._scaling.has_more_room() else None


@dataclass
class Handover:
    """A paused job between two sets of workers. It can be saved as a `WorkerGroup` can."""

    spec: JobSpec
    shards: ShardManager
    step: int
    state: dict[str, Any]  # as a checkpoint holds it
    reason: str
    began: float = field(default_factory=time.monotonic)
    losses: int = 0  # of nodes, since then
    trainers: Sequence[TrainerHandle] = ()

    @property
    def sparse(self) -> SparseClient:
        return Router(self.shards.published, self.shards).sparse_client()

    @property
    def dense(self) -> DenseClient:
        return Router(self.shards.published, self.shards).dense_client()
