"""Which columns each of a job's files has, so that none is used or left out unseen."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ...protos.input_pb2 import Column, InputProto
from ..detection.file_format import GENERAL_FORMATS, FileFormat
from ..frames import INDEX, UNIQUE
from ..partitions import partition_of
from ..values.column_names import folded, is_unnamed

FEATURES = (Column.category, Column.number, Column.time)


def all_names(tables: Iterable[Sequence[str]]) -> list[str]:
    """Return the first table's names, and then those that only later ones have."""
    first, *others = dict.fromkeys(map(tuple, tables))
    later: dict[str, str] = {}
    known = set(map(folded, first))
    for name in (name for names in others for name in names if folded(name) not in known):
        later.setdefault(folded(name), name)
    return [*first, *later.values()]


def needless_names(formats: Sequence[FileFormat]) -> set[str]:
    """Return the partitions that have one value in all the files, and the indexes that only number the rows."""
    values = defaultdict(set)
    for file_format in formats:
        for name, value in file_format.partition:
            values[name].add(value)
    stored = {name for file_format in formats for name in file_format.names}
    fields = (field for file_format in formats for field in file_format.fields)
    row_ids = {field.name for field in fields if (field.metadata or {}).get(INDEX) == UNIQUE}
    return row_ids | {name for name in values if len(values[name]) == 1 and name not in stored}


def mark_absent(columns: Iterable[Column], formats: Sequence[FileFormat], sampled: Iterable[Sequence[str]]) -> None:
    """Let a feature be absent, in place, unless every training file stores it. `sampled` are some tables' names."""
    by_names = _by_names(formats)
    everywhere = set.intersection(*(set(map(folded, names)) for names in {*by_names, *map(tuple, sampled)}))
    outside = {name for file_format in formats for name, _ in file_format.partition}
    outside |= {field.name for each in formats for field in each.fields if INDEX in (field.metadata or ())}
    for column in columns:
        if column.role in FEATURES and (folded(column.name) not in everywhere or column.name in outside):
            column.may_be_absent = True


def absent_columns(spec: InputProto, formats: Sequence[FileFormat]) -> list[str]:
    """Return a warning for each feature that some of these files lack, where that is no error."""
    tables = _by_names([each for each in formats if each.format in GENERAL_FORMATS])
    by_names = [(set(map(folded, names)), files) for names, files in tables.items()]
    lines = []
    for column in spec.column:
        lacking = [each for names, files in by_names if folded(column.name) not in names for each in files]
        allowed = [each for each in lacking if column.may_be_absent or each.format == "jsonl"]
        if column.role in FEATURES and allowed:
            if all(each.format == "jsonl" for each in allowed):
                lines.append(f"Column {column.name!r} has no value in the sampled lines of {_some(allowed)}.")
            else:
                lines.append(f"Column {column.name!r} is not in {_some(allowed)}, so its values are missing there.")
    return lines


def shorter_rows(spec: InputProto, formats: Sequence[FileFormat]) -> list[str]:
    """Say how files with no header are read that have fewer columns than `--columns` names, as rows to score may."""
    labels = {folded(column.name) for column in spec.column if column.role in (Column.label, Column.weight)}
    scored = tuple(name for name in spec.header if folded(name) not in labels)
    shorter = [each for each in formats if each.format == "csv" and each.names == scored != tuple(spec.header)]
    return [f"{_some(shorter)} has {len(scored)} columns, which are read as {', '.join(scored)}."] if shorter else []


def unused_columns(spec: InputProto, formats: Sequence[FileFormat]) -> list[str]:
    """Return the columns of these training files that the job's description does not have, not even as ignored."""
    known = {folded(column.name) for column in spec.column if column.role != Column.ignored or not column.provisional}
    tables = [each.columns for each in formats if each.format in GENERAL_FORMATS]
    names = all_names(tables) if tables else []
    needless = needless_names(formats)
    return [name for name in names if folded(name) not in known and not is_unnamed(name) and name not in needless]


def unused_partitions(formats: Sequence[FileFormat]) -> list[str]:
    """Return a warning if files that are not tables lie in different partitions."""
    values = {pair for each in formats if each.format not in GENERAL_FORMATS for pair in partition_of(each.path)}
    counts = Counter(name for name, _ in values)
    return [
        f"Column {name!r} is in the names of the folders, and is left out: only tables can have partitions."
        for name in sorted(counts)
        if counts[name] > 1
    ]


def _by_names(formats: Sequence[FileFormat]) -> dict[tuple[str, ...], list[FileFormat]]:
    files = defaultdict(list)
    for file_format in formats:
        if file_format.rows:
            files[file_format.columns].append(file_format)
    return files


def _some(formats: Sequence[FileFormat]) -> str:
    others = len(formats) - 1
    return formats[0].path + (f" or {others:,} other file{'s' * (others > 1)}" if others else "")
