"""What a job makes of its columns, in words for the user."""

from __future__ import annotations

from ...protos.input_pb2 import Column, InputProto

_MOST_NAMES = 40


def role_lines(spec: InputProto) -> list[str]:
    """Return a line for each role that some column of a described job has, such as `Numbers (2): age, price`."""
    named: dict[str, list[str]] = {
        title: [] for title in ("Label", "Weight", "Group", "Categories", "Lists", "Numbers", "Ignored")
    }
    for column in spec.column:
        name = column.name if column.name.isprintable() else repr(column.name)
        if column.name == spec.group:
            named["Group"].append(name)
        if column.role == Column.label:
            named["Label"].append(f"{name} (regression)" if spec.regression else name)
        elif column.role == Column.number:
            named["Numbers"].append(name if column.width == 1 else f"{name} ({column.width} wide)")
        elif column.role == Column.category and column.separator:
            named["Lists"].append(name if column.separator == "," else f"{name} (split at {column.separator!r})")
        else:
            named[{Column.category: "Categories", Column.weight: "Weight"}.get(column.role, "Ignored")].append(name)
    return [_line(title, names) for title, names in named.items() if names]


def warning_lines(spec: InputProto) -> list[str]:
    """Return a sentence for each column that is unique per row or gives the label away, and for a constant label."""
    return [f"Column {column.name!r} {warning}" for column in spec.column for warning in column.warning]


def _line(title: str, names: list[str]) -> str:
    count = f" ({len(names):,})" if len(names) > 1 else ""
    return f"{title}{count}: {', '.join(names[:_MOST_NAMES])}{', ...' if len(names) > _MOST_NAMES else ''}"
