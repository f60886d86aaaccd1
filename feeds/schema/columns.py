"""Deciding, once, what each column of a job means."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from ...protos.trainer_pb2 import DataFeedDesc
from ...protos.utf8 import decode_text
from ..batch import Schema
from ..detection.file_format import CRITEO_CATEGORIES, CRITEO_NUMBERS, FORMATS, GENERAL_FORMATS, TABLE, FileFormat
from ..detection.inspect import inspect_file
from ..sources import Source
from ..splitting.splits import Split, splits
from ..values.column_names import ColumnNames, chosen_roles
from ..values.scaling import bucket_slot
from ..values.time_parts import time_slots, timed_columns
from . import slots
from .features import apply_features
from .pairs import check_pairs

_SAMPLED_FILES = 16
_SAMPLED_SPLITS = 32
_SAMPLED_BYTES = 1 << 24
_SAMPLED_LINES = 4096


def describe(
    spec: InputProto,
    data_desc: DataFeedDesc | None = None,
    *,
    table: Source | None = None,
    pipe_command: str = "",
    rescale: bool = False,
) -> None:
    """Fill in `format`, `label` and `column` from a sample of `spec.train` or of `table`, unless that has been done.

    The spec alone then reads any other file in the same way. With a `data_desc` there need be no data.
    With `rescale`, large values of LIBSVM and libffm are scaled down; otherwise they only draw a warning.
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
        file_format = found[0][1]
    elif data_desc is not None or spec.format in ("criteo", "libsvm"):
        file_format = FileFormat(f"the {spec.format} format", spec.format)
    else:
        raise InputError(f"{', '.join(spec.train[:3]) or 'the training data'}: there are no rows to train on")
    sample = _sample([source for source, _ in found], file_format.format, pipe_command)
    columns = _columns(spec, data_desc, file_format, sample, rescale)
    if found and not any(column.role in (Column.category, Column.number, Column.time) for column in columns):
        raise InputError(
            f"{file_format.path}: no column is left to learn from; ignore fewer, or set is_used on some slots"
        )
    apply_features(spec, file_format, columns)
    if spec.group:
        spec.group = _group(spec.group, columns, file_format)
    spec.format = file_format.format
    spec.column.extend(columns)
    for column in columns:
        if column.role == Column.label:
            spec.label = column.name
        elif column.role == Column.weight:
            spec.weight = column.name


def schema(spec: InputProto) -> Schema:
    """Return the slots and numbers of a described job's batches. Slots are the categories, parts of times and buckets."""
    numbers = tuple((column.name, column.width) for column in spec.column if column.role == Column.number)
    names = [column.name for column in spec.column if column.role == Column.category]
    names += [name for column in timed_columns(spec) for name in time_slots(column)]
    if spec.bucket_numbers:
        names += [bucket_slot(name, i, width) for name, width in numbers for i in range(width)]
    sequences = tuple((column.name, column.sequence_length) for column in spec.column if column.sequence_length)
    shares = tuple((column.name, column.shares) for column in spec.column if column.shares)
    return Schema(tuple(names), numbers, sequences, shares)


def _group(name: str, columns: list[Column], file_format: FileFormat) -> str:
    """Return the exact name of the column that gives the groups. Raises InputError if it cannot give them."""
    column = columns[ColumnNames([each.name for each in columns], file_format.path).index(name)]
    if column.role == Column.label or (column.role != Column.category and file_format.format not in GENERAL_FORMATS):
        raise InputError(f"{file_format.path}: column {column.name!r} cannot give the groups; choose a category")
    return column.name


def _some_sources(sources: Sequence[Source], format: str, pipe_command: str) -> list[tuple[Source, FileFormat]]:
    """Return the first source with any rows from each of a few equal runs of them."""
    found = []
    step = -(-len(sources) // _SAMPLED_FILES) or 1
    for first in range(0, len(sources), step):
        for source in sources[first : first + step]:
            file_format = inspect_file(source, format, pipe_command)
            if file_format.rows:
                found.append((source, file_format))
                format = format or file_format.format
                break
    return found


def _sample(sources: Sequence[Source], format: str, pipe_command: str) -> Iterator[Split]:
    """Yield splits from all over the data, since files are often sorted."""
    size = 0
    every = splits(sources, InputProto(format=format), shuffle_seed=0, inline=True, pipe_command=pipe_command)
    for split in islice(every, _SAMPLED_SPLITS):
        yield split
        size += sum(len(block.data or b"") for block in split.blocks)
        if size > _SAMPLED_BYTES:
            return


def _lines(sample: Iterator[Split]) -> list[str]:
    blocks = [block.data or b"" for split in sample for block in split.blocks]
    each = _SAMPLED_LINES // max(len(blocks), 1)
    lines = (line for block in blocks for line in block.split(b"\n", each)[:each])
    return [decode_text(line, strict=False) for line in lines if line.strip()]


def _columns(
    spec: InputProto, data_desc: DataFeedDesc | None, file_format: FileFormat, sample: Iterator[Split], rescale: bool
) -> list[Column]:
    """Give each column its role: by the format's own rule, or else from the sample."""
    path = file_format.path
    format = file_format.format
    label = Column(name="label", role=Column.label)
    if format not in GENERAL_FORMATS and (spec.weight or spec.multi_valued):
        field = "weight" if spec.weight else "multi_valued"
        raise InputError(f"input.{field} is for CSV, Parquet and frames, but {path} is in the {format} format")
    if format == "criteo" and spec.regression:
        raise InputError(f"{path}: the criteo format has only 0/1 labels; for regression, give --format csv")
    match format:
        case "criteo":
            numbers = [Column(name=name, role=Column.number, scaling=Column.log_count) for name in CRITEO_NUMBERS]
            categories = [Column(name=name, role=Column.category) for name in CRITEO_CATEGORIES]
            return _fixed(spec, file_format, [label, *numbers, *categories])
        case "libsvm" | "libffm":
            lines = _lines(sample)
            features = [Column(name="features", role=Column.category)]
            columns = _fixed(
                spec, file_format, [label, *(features if format == "libsvm" else slots.libffm_columns(path, lines))]
            )
            check_pairs(spec, file_format, columns, lines, rescale=rescale)
            return columns
        case "multislot":
            return slots.multislot_columns(spec, data_desc, file_format, _lines(sample))
        case "slot":
            return slots.named_columns(spec, path, _lines(sample))
    from .infer import table_columns

    return table_columns(spec, file_format, sample)


def _fixed(spec: InputProto, file_format: FileFormat, columns: list[Column]) -> list[Column]:
    """Apply the user's choices, in place, where the format decides every role and a column can only be ignored."""
    for index, role in chosen_roles(spec, ColumnNames([column.name for column in columns], file_format.path)).items():
        column = columns[index]
        if role != column.role and (role != Column.ignored or column.role == Column.label):
            fixed = Column.Role.Name(column.role)
            asked = Column.Role.Name(role)
            raise InputError(
                f"in the {file_format.format} format {column.name!r} is a {fixed}, and cannot be made {asked!r}"
            )
        column.role = role
    return columns
