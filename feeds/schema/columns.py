"""Deciding, once, what each column of a job means."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from ...protos.trainer_pb2 import DataFeedDesc
from ...protos.utf8 import decode_text
from ..batch import Label, Schema
from ..detection.file_format import CRITEO_CATEGORIES, CRITEO_NUMBERS, FORMATS, GENERAL_FORMATS, TABLE, FileFormat
from ..detection.inspect import inspect_files
from ..splitting.splits import Part, Split, splits
from ..values.column_names import ColumnNames, chosen_roles
from ..values.labels import label_columns
from ..values.scaling import bucket_slot
from ..values.time_parts import time_slots, timed_columns
from ..weights import weight_column
from . import slots
from .coverage import FEATURES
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
    inspected: Sequence[Part] | None = None,
    known: Sequence[Column] = (),
    pipe_command: str = "",
    rescale: bool = False,
) -> None:
    """Fill in `format`, `label` and `column` from a sample of the training data, unless that has been done.

    That is `spec.train`, unless the sources have been `inspected`. The spec alone then reads any other file in the
    same way. With a `data_desc` there need be no data. With `rescale`, large values of LIBSVM and libffm are scaled
    down; otherwise they only draw a warning. A table's columns that are `known` from an earlier model are read as then,
    unless the user has given them another role.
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
    if inspected is None:
        inspected = list(zip(spec.train, inspect_files(spec.train, spec, pipe_command), strict=True))
    found = _alike(inspected)
    if found:
        file_format = found[0][1]
    elif data_desc is not None or spec.format in ("criteo", "libsvm"):
        file_format = FileFormat(f"the {spec.format} format", spec.format)
    else:
        raise InputError(f"{', '.join(spec.train[:3]) or 'the training data'}: there are no rows to train on")
    as_found = InputProto(format=file_format.format, header=spec.header, separator=spec.separator)
    formats = [each for _, each in found] or [file_format]
    sample = _sample(found, as_found, pipe_command)
    if file_format.format in GENERAL_FORMATS:
        from .infer import table_columns

        columns = table_columns(spec, formats, sample, known)
    else:
        columns = _format_columns(spec, data_desc, file_format, sample, rescale)
    if found and not any(column.role in FEATURES for column in columns):
        raise InputError(
            f"{file_format.path}: no column is left to learn from; ignore fewer, or set is_used on some slots"
        )
    apply_features(spec, file_format, columns, known)
    if spec.group:
        spec.group = _group(spec.group, columns, file_format)
    spec.format = file_format.format
    spec.column.extend(columns)
    if labels := label_columns(spec):
        spec.label = ",".join(column.name for column in labels)
    if weights := weight_column(spec):
        spec.weight = weights.name


def schema(spec: InputProto) -> Schema:
    """Return the slots and numbers of a described job's batches. Slots are categories, parts of times and buckets."""
    numbers = tuple((column.name, column.width) for column in spec.column if column.role == Column.number)
    names = [column.name for column in spec.column if column.role == Column.category]
    names += [name for column in timed_columns(spec) for name in time_slots(column)]
    if spec.bucket_numbers:
        names += [bucket_slot(name, i, width) for name, width in numbers for i in range(width)]
    sequences = tuple((column.name, column.sequence_length) for column in spec.column if column.sequence_length)
    shares = tuple((column.name, column.shares) for column in spec.column if column.shares)
    labels = tuple(Label(column.name, column.regression) for column in label_columns(spec) if column.label_number)
    return Schema(tuple(names), numbers, sequences, shares, labels)


def reading_only(whole: InputProto, names: Collection[str]) -> InputProto:
    """Describe the input with all the other columns ignored, and no row ever skipped."""
    spec = InputProto.FromString(whole.SerializeToString())
    spec.skip_bad_rows = False
    spec.ClearField("group")
    for column in spec.column:
        if column.name not in names:
            column.role = Column.ignored
    return spec


def slots_of(spec: InputProto, column: Column) -> list[str]:
    """Return the names of the slots that one of a job's columns gives."""
    return list(schema(InputProto(column=[column], bucket_numbers=spec.bucket_numbers)).slots)


def _group(name: str, columns: list[Column], file_format: FileFormat) -> str:
    """Return the exact name of the column that gives the groups. Raises InputError if it cannot give them."""
    column = columns[ColumnNames([each.name for each in columns], file_format.path).index(name)]
    if column.role == Column.label or (column.role != Column.category and file_format.format not in GENERAL_FORMATS):
        raise InputError(f"{file_format.path}: column {column.name!r} cannot give the groups; choose a category")
    return column.name


def _alike(inspected: Sequence[Part]) -> list[Part]:
    """Return the sources with rows that can be described together: as the first frame is, or else as the first file."""
    filled = sorted((part for part in inspected if part[1].rows), key=lambda part: isinstance(part[0], str))
    first = filled[0][1].format if filled else ""
    return [part for part in filled if part[1].format in (GENERAL_FORMATS if first in GENERAL_FORMATS else [first])]


def _sample(found: Sequence[Part], spec: InputProto, pipe_command: str) -> Iterator[Split]:
    """Yield splits from all over the data, since files are often sorted, and one of each kind of file that is left."""

    def splits_of(parts: Sequence[Part]) -> Iterator[Split]:
        return splits([source for source, _ in parts], spec, shuffle_seed=0, inline=True, pipe_command=pipe_command)

    kinds = {each.path: _kind_of(each) for _, each in found}
    unseen = {_kind_of(each): (source, each) for source, each in found}
    size = 0
    for split in islice(splits_of(found[:: -(-len(found) // _SAMPLED_FILES) or 1]), _SAMPLED_SPLITS):
        yield split
        for block in split.blocks:
            unseen.pop(kinds[block.file_format.path], None)
        size += sum(block.carried_bytes for block in split.blocks)
        if size > _SAMPLED_BYTES:
            break
    for part in islice(unseen.values(), _SAMPLED_FILES):
        yield from islice(splits_of([part]), 1)


def _kind_of(file_format: FileFormat) -> tuple[object, ...]:
    """Return what sets a file apart whose columns the others may lack, or have only as nulls."""
    return frozenset(file_format.names), *(field.type for field in file_format.fields)


def _lines(sample: Iterator[Split]) -> list[str]:
    blocks = [block.data or b"" for split in sample for block in split.blocks]
    each = _SAMPLED_LINES // max(len(blocks), 1)
    lines = (line for block in blocks for line in block.split(b"\n", each)[:each])
    return [decode_text(line, strict=False) for line in lines if line.strip()]


def _format_columns(
    spec: InputProto, data_desc: DataFeedDesc | None, file_format: FileFormat, sample: Iterator[Split], rescale: bool
) -> list[Column]:
    """Give each column its role by the rule of a format that is no table."""
    path = file_format.path
    format = file_format.format
    label = Column(name="label", role=Column.label)
    field = next((name for name in ("weight", "multi_valued", "header", "task") if getattr(spec, name)), None)
    if "," in spec.label:
        raise InputError(f"several labels are for CSV, Parquet and frames, but {path} is in the {format} format")
    if field:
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
    return slots.named_columns(spec, path, _lines(sample))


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
