"""Deciding, once, what each column of a job means."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from ...protos.trainer_pb2 import DataFeedDesc
from ...protos.utf8 import decode_text
from ..batch import Schema
from ..detection.file_format import CRITEO_CATEGORIES, CRITEO_NUMBERS, FORMATS, GENERAL_FORMATS, TABLE, FileFormat
from ..detection.inspect import inspect_file
from ..sources import Source
from ..splitting.splits import Split, splits
from ..values.column_names import Names, chosen_roles
from ..values.scaling import bucket_slot
from . import slots

_SAMPLED_FILES = 16
_SAMPLED_SPLITS = 32
_SAMPLED_BYTES = 1 << 24
_SAMPLED_LINES = 4096


def describe(
    spec: InputProto, data_desc: DataFeedDesc | None = None, *, table: Source | None = None, pipe_command: str = ""
) -> None:
    """Fill in `format`, `label` and `column` from a sample of `spec.train` or of `table`, unless that has been done.

    The spec alone then reads any other file in the same way. With a `data_desc` there need be no data.
    """
    if spec.format not in ("", TABLE, *FORMATS):
        raise InputError(f"there is no format {spec.format!r}; choose from {', '.join(FORMATS)}")
    if spec.column:
        return
    if data_desc is not None and not data_desc.multi_slot_desc.slots:
        data_desc = None
    if data_desc is not None:
        if spec.format not in ("", "multislot"):
            raise InputError(f"a data_desc describes the multislot format, not {spec.format}")
        spec.format = "multislot"
    found = _some_sources(spec.train if table is None else [table], spec.format, pipe_command)
    if found:
        layout = found[0][1]
    elif data_desc is not None or spec.format in ("criteo", "libsvm"):
        layout = FileFormat(f"the {spec.format} format", spec.format)
    else:
        raise InputError(f"{', '.join(spec.train[:3]) or 'the training data'}: there are no rows to train on")
    sample = _sample([source for source, _ in found], layout.format, pipe_command)
    columns = _columns(spec, data_desc, layout, sample)
    if found and not any(column.role in (Column.category, Column.number) for column in columns):
        raise InputError(f"{layout.path}: no column is left to learn from; ignore fewer, or set is_used on some slots")
    if spec.group:
        spec.group = _group(spec.group, columns, layout)
    spec.format = layout.format
    spec.column.extend(columns)
    for column in columns:
        if column.role == Column.label:
            spec.label = column.name
        elif column.role == Column.weight:
            spec.weight = column.name


def schema(spec: InputProto) -> Schema:
    """The parts of a described job's batches. Slots are the categories, then any buckets of numbers."""
    numbers = tuple((column.name, column.width) for column in spec.column if column.role == Column.number)
    names = [column.name for column in spec.column if column.role == Column.category]
    if spec.bucket_numbers:
        names += [bucket_slot(name, i, width) for name, width in numbers for i in range(width)]
    return Schema(tuple(names), numbers)


def _group(name: str, columns: list[Column], layout: FileFormat) -> str:
    column = columns[Names([each.name for each in columns], layout.path).index(name)]
    if column.role == Column.label or (column.role != Column.category and layout.format not in GENERAL_FORMATS):
        raise InputError(f"{layout.path}: column {column.name!r} cannot give the groups; choose a category")
    return column.name


def _some_sources(sources: Sequence[Source], format: str, pipe_command: str) -> list[tuple[Source, FileFormat]]:
    """The first source with any rows from each of a few equal runs of them."""
    found = []
    step = -(-len(sources) // _SAMPLED_FILES) or 1
    for first in range(0, len(sources), step):
        for source in sources[first : first + step]:
            if (layout := inspect_file(source, format, pipe_command)).rows:
                found.append((source, layout))
                format = format or layout.format
                break
    return found


def _sample(sources: Sequence[Source], format: str, pipe_command: str) -> Iterator[Split]:
    """Splits from all over the data, since files are often sorted."""
    size = 0
    every = splits(sources, InputProto(format=format), shuffle_seed=0, inline=True, pipe_command=pipe_command)
    for _, split in zip(range(_SAMPLED_SPLITS), every, strict=False):
        yield split
        size += sum(len(piece.data or b"") for piece in split.pieces)
        if size > _SAMPLED_BYTES:
            return


def _lines(sample: Iterator[Split]) -> list[str]:
    pieces = [piece.data or b"" for split in sample for piece in split.pieces]
    each = _SAMPLED_LINES // max(len(pieces), 1)
    parts = [piece.split(b"\n", each)[:each] for piece in pieces]
    return [decode_text(line, strict=False) for part in parts for line in part if line.strip()]


def _columns(
    spec: InputProto, data_desc: DataFeedDesc | None, layout: FileFormat, sample: Iterator[Split]
) -> list[Column]:
    label = Column(name="label", role=Column.label)
    if layout.format not in GENERAL_FORMATS and (spec.weight or spec.multi_valued):
        field = "weight" if spec.weight else "multi_valued"
        raise InputError(
            f"input.{field} is for CSV, Parquet and frames, but {layout.path} is in the {layout.format} format"
        )
    if layout.format == "criteo" and spec.regression:
        raise InputError(f"{layout.path}: the criteo format has only 0/1 labels; for regression, give --format csv")
    match layout.format:
        case "criteo":
            numbers = [Column(name=name, role=Column.number, scaling=Column.log_count) for name in CRITEO_NUMBERS]
            categories = [Column(name=name, role=Column.category) for name in CRITEO_CATEGORIES]
            return _fixed(spec, layout, [label, *numbers, *categories])
        case "libsvm":
            return _fixed(spec, layout, [label, Column(name="features", role=Column.category)])
        case "libffm":
            return _fixed(spec, layout, [label, *slots.libffm_columns(layout, _lines(sample))])
        case "multislot":
            return slots.multislot_columns(spec, data_desc, layout, _lines(sample))
        case "slot":
            return slots.named_columns(spec, layout, _lines(sample))
    from .infer import table_columns

    return table_columns(spec, layout, sample)


def _fixed(spec: InputProto, layout: FileFormat, columns: list[Column]) -> list[Column]:
    """The format decides every role, so a column can only be ignored."""
    for index, role in chosen_roles(spec, Names([column.name for column in columns], layout.path)).items():
        column = columns[index]
        if role != column.role and (role != Column.ignored or column.role == Column.label):
            fixed = Column.Role.Name(column.role)
            asked = Column.Role.Name(role)
            raise InputError(
                f"in the {layout.format} format {column.name!r} is a {fixed}, and cannot be made {asked!r}"
            )
        column.role = role
    return columns
