"""A job's labels: one, or several that each have a kind and may each be missing."""

from __future__ import annotations

from collections.abc import Container

from ...protos.input_pb2 import Column, InputProto


def label_names(spec: InputProto, columns: Container[str]) -> list[str]:
    """Return the names in `spec.label`. A comma divides them, unless it is part of the name of one of the `columns`."""
    if spec.label in columns and spec.label:
        return [spec.label]
    return [name for name in spec.label.split(",") if name]


def label_columns(spec: InputProto) -> list[Column]:
    """Return a described job's label columns, in the order in which they were named."""
    return sorted((column for column in spec.column if column.role == Column.label), key=lambda each: each.label_number)


def is_regression(spec: InputProto, label: Column) -> bool:
    """Tell whether a label is any number, and not one of two classes."""
    return label.regression if label.label_number else spec.regression
