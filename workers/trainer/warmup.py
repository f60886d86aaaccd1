"""Loading the kernels that a trainer will need, so that its first batch does not wait."""

import numpy as np

from ...feeds.batch import Batch
from ...protos import net_pb2
from ...tables.kernels.lookup import Lookup
from ...tables.kernels.unique import UniqueKeys
from ...tables.optim.schedules import Timestep
from ...tables.storage.warmup import dense_scratch, warm_rows
from ..spec import Plan


def warm_trainer(plan: Plan, *, updates_rows: bool) -> None:
    if updates_rows:
        for table in plan.job.sparse_table:
            warm_rows(table)
    UniqueKeys.of(np.arange(2, dtype=np.uint64), 2)
    scratch = dense_scratch(plan.dense_table)
    scratch.step_in_place(np.zeros_like(scratch.pull()), Timestep())
    if schema := plan.schema:
        net = plan.net()
        slots = len(schema.slots)
        numbers = sum(width for _, width in schema.numbers)
        net.bind(np.zeros(net.size, np.float32))
        labels = np.zeros(2, np.float32)
        batch = Batch(np.zeros((2, numbers), np.float32), np.zeros(2 * slots, np.uint64), slots, labels=labels)
        rows = {name: np.zeros((2, 1, width), np.float32) for name, width in net.tables.items()}
        lookups = {n: Lookup(rows[n][0], np.zeros(len(k), np.int32), rows[n][1]) for n, k in net.keys(batch).items()}
        net.run(batch, lookups, net_pb2.PASS_TRAIN)
