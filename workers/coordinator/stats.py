"""A job's statistics: running totals, live gauges, and the figures of its result."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from ...protos.errors import InputError, JobError
from ...tables.storage.sparse import sparse_optimizer
from ..messages import TrainReply, TrainRequest
from .events import EventQueue
from .progressive import RecentMetrics
from .sync_group import SyncGroup
from .worker_group import WorkerGroup

# Each progress event wakes the driver and the shards, so they soon come only once a second.
_FIRST_PROGRESS_S = 0.25
_USUAL_PROGRESS_S = 1
_GAUGE_TIMEOUT_S = 0.05


class JobStats:
    """The running totals. They go on across a rollback and a resumed run, so they count replayed rows too."""

    def __init__(self, events: EventQueue, progressive_rows: int = 0) -> None:
        self.events = events
        self.recent = RecentMetrics(progressive_rows)
        self.totals: Counter[str] = Counter()
        self.seconds = 0.0  # up to the last update
        self.started_over = False
        self._origin = 0.0
        self._last_progress = 0.0
        self._loss = 0.0
        self._loss_rows = 0

    def state(self) -> dict[str, Any]:
        return {**self.totals, "seconds": self.seconds}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.totals = Counter({name: count for name, count in state.items() if name != "seconds"})
        self.seconds = state["seconds"]

    def start_over(self, reason: str) -> None:
        """Count from zero, because the saved position does not apply and only the weights carry over."""
        self.events.warn(f"{reason}, so its weights are a warm start.")
        self.totals = Counter()
        self.seconds = 0.0
        self.started_over = True

    def start_clock(self) -> None:
        if not self._origin:
            self._origin = time.monotonic() - self.seconds
            self.events.emit("start", rows=self.totals["rows"])

    def collect(self, group: SyncGroup) -> list[tuple[TrainRequest, list[TrainReply]]]:
        """Collect a group's answered requests, count them, and return them."""
        before = sum(trainer.rows for trainer in group.trainers)
        answered = list(group.collect())
        self.totals["rows"] += sum(trainer.rows for trainer in group.trainers) - before
        for reply in (reply for _, replies in answered for reply in replies):
            self.totals.update(calls=reply.calls, wire_bytes=reply.wire_bytes, dense_wire_bytes=reply.dense_wire_bytes)
            self.totals.update(
                shard_wait_us=round(1e6 * reply.shard_wait_s), lease_wait_us=round(1e6 * reply.lease_wait_s)
            )
            self.add_loss(reply.loss, reply.loss_rows)
            if reply.progressive:
                self.recent.add(reply.progressive)
            for line in reply.lines:
                self.events.log(line)
        return answered

    def add_loss(self, loss: float, rows: int) -> None:
        self._loss += loss
        self._loss_rows += rows
        self.seconds = time.monotonic() - self._origin

    @property
    def is_progress_due(self) -> bool:
        every_s = min(max(self._last_progress, _FIRST_PROGRESS_S), _USUAL_PROGRESS_S)
        return self.seconds - self._last_progress >= every_s

    def emit_progress(self, **fields: Any) -> None:
        """Emit the mean loss since the last such event, if any rows have been trained since."""
        if self._loss_rows:
            loss = self._loss / self._loss_rows
            fields |= self.recent.figures()
            self.events.emit("progress", rows=self.totals["rows"], seconds=self.seconds, loss=loss, **fields)
            self._last_progress = self.seconds
            self._loss = 0.0
            self._loss_rows = 0

    def report_resize(self, workers: WorkerGroup, reason: str, seconds: float) -> None:
        """Count a resize, which stopped training for so long, and tell of it."""
        self.totals["resizes"] += 1
        size = {
            "trainers": len(workers.trainers),
            "nodes": len({node.node for node in workers.nodes}),
            "shards": len(workers.sparse.shards),
            "copies": workers.shards.published.copies,
        }
        self.events.emit("resize", step=workers.step, rows=self.totals["rows"], paused_seconds=seconds, **size)
        now = ", ".join(f"{name} {count}" for name, count in size.items())
        self.events.log(f"{reason}, so the job has been resized in {seconds:.1f} s. It now has {now}.")

    @contextlib.contextmanager
    def pausing(self) -> Iterator[None]:
        """Count the block's time as that of a pause."""
        began = time.monotonic()
        yield
        self.totals["paused_us"] += round(1e6 * (time.monotonic() - began))

    def throughput(self) -> dict[str, Any]:
        """The figures of a result that need no worker."""
        rows = self.totals["rows"]
        return {"rows": rows, "seconds": self.seconds, "samples_per_s": rows / self.seconds if self.seconds else 0.0}


def live_stats(workers: WorkerGroup) -> dict[str, int]:
    """Read the gauges that need no pause, from any thread.

    `staleness` is how many updates a step cannot see: those that have begun, and are not yet at the shards.
    """
    under_way = sum(max(group.dispatched.step - group.committed.step, 1) for group in workers.groups)
    gauges = {"staleness": max(under_way - 1, 0)}
    with contextlib.suppress(JobError, InputError, OSError):  # a shard is busy, restarting or gone
        counts = [shard.count(table.name) for table in workers.spec.sparse_tables for shard in workers.sparse.shards]
        gauges["keys"] = sum(count.result(_GAUGE_TIMEOUT_S) for count in counts)
    return gauges


def final_stats(workers: WorkerGroup, stats: JobStats) -> dict[str, Any]:
    """Gather the figures of a run, at its last pause."""
    spec = workers.spec
    totals = stats.totals
    pulls, traffic = zip(*workers.call_pull_dense(lambda worker: worker.totals()), strict=True)
    pull_bytes = sum(client.bytes for client in traffic)
    by_table = [workers.sparse.stats_by_shard(table.name) for table in spec.sparse_tables]
    partitions = [partition for of_table in by_table for partition in of_table]
    keys = [sum(partition.keys for partition in of_table) for of_table in by_table]
    cells = [sparse_optimizer(table).cells - 1 for table in spec.sparse_tables]  # the last is a row's stamp
    result = {
        **stats.throughput(),
        "steps": workers.step,
        "keys": sum(keys),
        "keys_by_shard": [sum(partition.keys for partition in of_shard) for of_shard in zip(*by_table, strict=True)],
        "table_bytes": sum(partition.mapped_bytes for partition in partitions),
        "row_bytes": 4 * sum(count * width for count, width in zip(keys, cells, strict=True)) / max(sum(keys), 1),
        "skipped_rows": 0,
        "skipped_gradients": sum(partition.skipped_gradients for partition in partitions),
        "evicted": sum(partition.evicted for partition in partitions),
        "turned_away": sum(partition.turned_away for partition in partitions),
        "dense_pulls": sum(pulls),
        "calls": totals["calls"] + sum(client.calls for client in traffic),
        "wire_bytes": totals["wire_bytes"] + pull_bytes,
        "dense_wire_bytes": totals["dense_wire_bytes"] + pull_bytes,
        "shard_wait_seconds": totals["shard_wait_us"] / 1e6 / spec.cluster.trainers,
        "lease_wait_seconds": totals["lease_wait_us"] / 1e6 / spec.cluster.trainers,
        "paused_seconds": totals["paused_us"] / 1e6,
        "rollbacks": totals["rollbacks"],
        "resizes": totals["resizes"],
        "trainers": spec.cluster.trainers,
        "keys_on_disk": sum(partition.keys_on_disk for partition in partitions),
        "disk_bytes": sum(partition.disk_bytes for partition in partitions),
        **stats.recent.figures(),
    }
    if spec.sync.counts_discards:
        result["discarded_steps"] = workers.dense.shards[0].discarded_steps(spec.cluster.groups).result()
    return result
