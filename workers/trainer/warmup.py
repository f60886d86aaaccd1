"""Loading the kernels that a trainer will need, so that its first batch does not wait."""

import numpy as np

from ...feeds.batch import Batch
from ...protos import net_pb2
from ...tables.kernels.lookup import Lookup
from ...tables.kernels.unique import UniqueKeys
from ...tables.optim.schedules import Timestep
from ...tables.storage.admission import has_admission
from ...tables.storage.warmup import dense_scratch, warm_sparse
from ..spec import JobSpec


def warm_up(spec: JobSpec, *, updates_rows: bool) -> None:
    """Run the job's optimizers and its net on scratch data."""
    if updates_rows or spec.sync.hot_key_count:
        for table in spec.trained_tables:
            warm_sparse(table)
    distinct = UniqueKeys.of(np.arange(2, dtype=np.uint64), 2)
    if spec.sync.hot_key_count or any(map(has_admission, spec.trained_tables)):
        distinct.counts()
    scratch = dense_scratch(spec.dense_table)
    scratch.step_in_place(np.zeros_like(scratch.pull()), Timestep())
    if schema := spec.model.schema:
        net = spec.model.net()
        net.bind(np.zeros(net.size, np.float32))
        slots = len(schema.slots)
        numbers = np.zeros((2, sum(width for _, width in schema.numbers)), np.float32)
        labels = np.zeros((2, len(schema.labels)) if schema.labels else 2, np.float32)
        labels[1] = 1
        batch = Batch(numbers, np.zeros(2 * slots, np.uint64), slots, labels=labels)
        lookups = {}
        for name, keys in net.keys(batch).items():
            values, grads = np.zeros((2, 1, net.tables[name]), np.float32)
            lookups[name] = Lookup(values, np.zeros(len(keys), np.int32), grads)
        net.run(batch, lookups, net_pb2.PASS_TRAIN)
