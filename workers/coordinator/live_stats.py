"""Figures of a running job that need no pause, for its progress events."""

from __future__ import annotations

import contextlib

from ...protos.errors import InputError, JobError
from ...tables.storage.sparse import SparsePartition
from .worker_group import WorkerGroup

_PATIENCE_S = 0.05


def gauges(crew: WorkerGroup) -> dict[str, int]:
    """Any thread may call it. `staleness` is how many updates a step cannot see: those begun, and not at the shards."""
    under_way = sum(max(group.started.step - group.done.step, 1) for group in crew.groups)
    found = {"staleness": max(under_way - 1, 0)}
    with contextlib.suppress(JobError, InputError, OSError):  # a shard is busy, restarting or gone
        asks = [(SparsePartition.count, table.name, ()) for table in crew.plan.sparse_tables]
        counts = [link.call("run", ask) for ask in asks for link in crew.sparse.links]
        found["keys"] = sum(count.result(_PATIENCE_S) for count in counts)
    return found
