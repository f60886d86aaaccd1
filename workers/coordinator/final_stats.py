"""The figures of a run, gathered at its last pause."""

from typing import Any

from ...tables.service.accumulator import discarded_steps
from ...tables.storage.sparse import SparsePartition, sparse_optimizer
from .schedule import Course
from .stats import JobStats
from .worker_group import WorkerGroup


def totals_of(tally: JobStats) -> dict[str, Any]:
    """The figures that need no actor."""
    rows = tally.totals["rows"]
    return {"rows": rows, "seconds": tally.seconds, "samples_per_s": rows / tally.seconds if tally.seconds else 0.0}


def findings(crew: WorkerGroup, course: Course, tally: JobStats) -> dict[str, Any]:
    plan = crew.plan
    totals = tally.totals
    pulls, calls, wire_bytes = map(sum, zip(*crew.ask_pullers("totals"), strict=True))
    sizes = [crew.sparse.run(SparsePartition.size, table.name) for table in plan.sparse_tables]
    keys = [sum(part.keys for part in parts) for parts in sizes]
    cells = [sparse_optimizer(table).cells - 1 for table in plan.sparse_tables]  # the last is a row's stamp
    result = {
        **totals_of(tally),
        "steps": crew.step,
        "keys": sum(keys),
        "keys_by_shard": [sum(part.keys for part in parts) for parts in zip(*sizes, strict=True)],
        "table_bytes": sum(part.mapped_bytes for parts in sizes for part in parts),
        "row_bytes": 4 * sum(k * c for k, c in zip(keys, cells, strict=True)) / max(sum(keys), 1),
        "skipped_rows": 0,
        "skipped_gradients": sum(part.skipped_gradients for parts in sizes for part in parts),
        "evicted": sum(part.evicted for parts in sizes for part in parts),
        "turned_away": sum(part.turned_away for parts in sizes for part in parts),
        "dense_pulls": pulls,
        "calls": totals["calls"] + calls,
        "wire_bytes": totals["wire_bytes"] + wire_bytes,
        "dense_wire_bytes": totals["dense_wire_bytes"] + wire_bytes,
        "rollbacks": totals["rollbacks"],
    }
    if plan.job.HasField("async_lagged_grad_discard_ratio"):
        result["discarded_steps"] = crew.dense.links[0].call("visit", (discarded_steps, (plan.groups,))).result()
    return result | course.findings()
