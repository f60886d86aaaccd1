"""Applying `--label` with several names, and `--task`, to a job's columns."""

from __future__ import annotations

from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from ..values.column_names import ColumnNames
from ..values.labels import label_names


def apply_tasks(spec: InputProto, columns: list[Column], names: ColumnNames) -> None:
    """Give each of several labels its place and kind, in place. The kind of a single label is `spec.regression`."""
    places = [names.index(name) for name in label_names(spec, names)]
    places = places or [index for index, column in enumerate(columns) if column.role == Column.label]
    if len(set(places)) < len(places):
        raise InputError(f"--label {spec.label} names a column twice; name each once")
    kinds = dict.fromkeys(places, spec.regression)
    for task in spec.task:
        if names.index(task.label) not in kinds:
            raise InputError(f"--task names {task.label!r}, which is not a label; add it to --label")
        kinds[names.index(task.label)] = task.regression
    if len(places) > 1:
        for number, index in enumerate(places, 1):
            columns[index].label_number = number
            columns[index].regression = kinds[index]
    elif spec.task:
        spec.regression = kinds[places[0]]
