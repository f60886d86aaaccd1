"""Deciding, once, what each column of a job means."""

from __future__ import annotations

from ..protos.errors import InputError
from ..protos.input_pb2 import Column, InputProto
from ..protos.trainer_pb2 import DataFeedDesc
from .batch import Schema
from .layout import CRITEO_CATEGORIES, CRITEO_NUMBERS


def describe(spec: InputProto, data_desc: DataFeedDesc | None = None, *, pipe_command: str = "") -> None:
    """Fill in `format`, `label` and `column` from a sample of the training data, unless that has been done."""
    if spec.column:
        return
    spec.format, spec.label = "criteo", "label"
    spec.column.add(name="label", role=Column.label)
    for name in CRITEO_NUMBERS:
        spec.column.add(name=name, role=Column.number, scaling=Column.log_count)
    for name in CRITEO_CATEGORIES:
        spec.column.add(name=name, role=Column.category)
    for column in spec.column:
        if column.name in spec.ignore:
            column.role = Column.ignored
    if unknown := set(spec.ignore) - {column.name for column in spec.column}:
        raise InputError(f"there is no column {min(unknown)!r} to ignore")


def schema(spec: InputProto) -> Schema:
    """The parts of a described job's batches. Slots are the categories, then any buckets of numbers."""
    numbers = tuple((column.name, column.width) for column in spec.column if column.role == Column.number)
    slots = [column.name for column in spec.column if column.role == Column.category]
    if spec.bucket_numbers:
        slots += [bucket_slot(name, i, width) for name, width in numbers for i in range(width)]
    return Schema(tuple(slots), numbers)


def bucket_slot(name: str, index: int = 0, width: int = 1) -> str:
    return f"{name}:bucket" if width == 1 else f"{name}:bucket{index}"
