"""Made-up columns and rows, for checking a job whose data is not at hand."""

import numpy as np

from ...feeds.batch import Batch, Schema
from ...feeds.detection.file_format import TABLE, FileFormat
from ...feeds.schema.features import apply_features
from ...feeds.schema.tasks import apply_tasks
from ...feeds.values.column_names import ColumnNames
from ...feeds.values.labels import label_names
from ...protos.input_pb2 import Column
from ...protos.job_pb2 import JobProto
from ..compat import paddle

_SLOTS = ("slot_1", "slot_2", "slot_3")
_NUMBERS = ("number_1", "number_2")
_KEYS_A_SLOT = 3


def invent_columns(job: JobProto) -> None:
    """Give the job, in place, the columns that it names anywhere, or else a few made-up ones."""
    spec = job.input
    layers = job.neuralnet.layer
    tables = paddle.fields.slots_by_table(job)
    slots = [*spec.category, *spec.multi_valued, *spec.sequence, *(slot for table in tables for slot in table)]
    slots += [name for shared in spec.share for name in shared.column]
    slots += [name for name in spec.item if name not in spec.dense]
    slots += [slot for layer in layers for slot in layer.sparse_embedding_conf.slots]
    if not slots or not all(tables):
        slots += _SLOTS
    numbers = [*spec.dense, *(name for layer in layers for name in layer.slot_input_conf.numbers)] or _NUMBERS
    spec.label = spec.label or paddle.fields.label_name(job) or "label"
    spec.bucket_numbers = False
    for role, names in ((Column.label, label_names(spec, ())), (Column.category, slots), (Column.number, numbers)):
        spec.column.extend(Column(name=name, role=role) for name in dict.fromkeys(names))
    apply_tasks(spec, list(spec.column), ColumnNames([column.name for column in spec.column], "the made-up data"))
    apply_features(spec, FileFormat("the made-up data", TABLE), list(spec.column))


def invent_rows(schema: Schema, rows: int, rng: np.random.Generator) -> Batch:
    """Make a batch in which keys recur from row to row, and both labels occur."""
    slots = len(schema.slots)
    keys = rng.integers(0, _KEYS_A_SLOT, (rows, slots)) + _KEYS_A_SLOT * np.arange(slots)
    numbers = rng.standard_normal((rows, sum(width for _, width in schema.numbers)), np.float32)
    labels = np.arange(rows, dtype=np.float32) % 2
    if schema.labels:
        labels = labels[:, None].repeat(len(schema.labels), axis=1)
    return Batch(numbers, keys.astype(np.uint64).ravel(), slots, labels=labels)
