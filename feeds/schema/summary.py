"""What a job makes of its columns, in words for the user."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ...protos.input_pb2 import Column, InputProto
from ..values.labels import is_regression

_MOST_NAMES = 40
_TITLES = ("Label", "Weight", "Group", "Categories", "Lists", "Sequences", "Shared rows", "Times", "Numbers", "Ignored")


def role_lines(spec: InputProto) -> list[str]:
    """Return a line for each role that some column of a described job has, such as `Numbers (2): age, price`."""
    named: dict[str, list[str]] = {title: [] for title in _TITLES}
    shared = defaultdict(list)
    for column in sorted(spec.column, key=lambda each: each.label_number):
        name = column.name if column.name.isprintable() else repr(column.name)
        for title, notes in _roles(column, spec):
            named[title].append(f"{name} ({', '.join(notes)})" if notes else name)
        if column.shares:
            shared[column.shares].append(name)
    named["Shared rows"] = [" = ".join(names) for names in shared.values()]
    return [_line(title, names) for title, names in named.items() if names]


def _roles(column: Column, spec: InputProto) -> Iterator[tuple[str, list[str]]]:
    """Yield the title of each line that names a column, with the notes that follow its name there."""
    if column.name == spec.group:
        yield "Group", []
    if column.time_part and column.role != Column.ignored:
        yield "Times", [Column.TimePart.Name(part) for part in column.time_part]
    if column.role == Column.label:
        yield "Label", ["regression"] if is_regression(spec, column) else []
    elif column.role == Column.number:
        yield "Numbers", [f"{column.width} wide"] if column.width > 1 else ["in seconds"] if column.seconds else []
    elif column.role == Column.category and column.separator:
        notes = [f"last {column.sequence_length}"] if column.sequence_length else []
        if column.separator != ",":
            notes.append(f"split at {column.separator!r}")
        if column.weight_mark:
            notes.append(f"weights after {column.weight_mark!r}")
        yield "Sequences" if column.sequence_length else "Lists", notes
    elif column.role != Column.time:
        yield {Column.category: "Categories", Column.weight: "Weight"}.get(column.role, "Ignored"), []


def warning_lines(spec: InputProto) -> list[str]:
    """Return a sentence for each thing that looked wrong in the sample of the training data."""
    return [f"Column {column.name!r} {warning}" for column in spec.column for warning in column.warning]


def _line(title: str, names: list[str]) -> str:
    count = f" ({len(names):,})" if len(names) > 1 else ""
    return f"{title}{count}: {', '.join(names[:_MOST_NAMES])}{', ...' if len(names) > _MOST_NAMES else ''}"
