"""Giving a job's columns the names, roles, scales and order that a saved model was trained with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, MutableSequence, Sequence

from ....feeds.detection.file_format import GENERAL_FORMATS
from ....feeds.schema.coverage import FEATURES
from ....feeds.values.column_names import folded
from ....feeds.values.scaling import bucket_slot
from ....protos.input_pb2 import Column, InputProto
from ....protos.job_pb2 import JobProto
from ...compat import paddle
from .param_inputs import layers_of
from .saved_models import SavedModel

_FOUND_BY_NAME = (*GENERAL_FORMATS, "slot")  # in the other formats, the order of the columns is that of a line


def adopt_columns(job: JobProto, saved: SavedModel, notices: list[str], *, listed: bool, may_change: bool) -> None:
    """Change the job's described columns, in place, to read the data as the saved model's did.

    A role that the user chose stays, as do those of `listed` columns, which the job itself gave. Where the model's
    columns `may_change`, so does the role of one that had no values to go by.
    """
    spec = job.input
    old_format = saved.job.input.format
    pairs = [
        pair for pair in matching_columns(spec, saved.job.input) if all(column.role in FEATURES for column in pair)
    ]
    is_general = spec.format in GENERAL_FORMATS
    guesses_roles = not listed and (
        old_format in GENERAL_FORMATS if is_general else old_format == spec.format == "slot"
    )
    chosen = {folded(name) for name in (*spec.dense, *spec.category, *spec.multi_valued, spec.group)}
    rescaled = []
    for column, old in pairs:
        if guesses_roles and folded(column.name) not in chosen and not (may_change and old.provisional):
            _adopt_role(column, old)
        if column.role == old.role and not listed:
            _adopt_keys(column, old)
        is_same_number = column.role == old.role == Column.number and column.width == old.width
        if is_same_number and spec.format != "criteo" and _adopt_scale(column, old):  # Criteo's scale is fixed
            rescaled.append(column.name)
    if listed and rescaled:
        notices.append(f"{saved.path} was trained with other scales or buckets of {quoted(rescaled)}; they are kept.")
    if is_general:
        _adopt_names(job, pairs)
    if spec.format in _FOUND_BY_NAME:
        _adopt_order(spec, [column.name for column, _ in pairs])


def matching_columns(spec: InputProto, saved: InputProto) -> list[tuple[Column, Column]]:
    """Pair each saved column that the job has too, as (the job's, the saved one), in the saved order.

    As in reading a file, an exact name comes first, and then one in another letter case.
    """
    exact = {column.name: column for column in spec.column}
    saved_names = {old.name for old in saved.column}
    if spec.format == saved.format == "multislot" and _match_by_position(_names(spec), _names(saved)):
        return list(zip(spec.column, saved.column, strict=True))
    alike = defaultdict(list)
    for column in spec.column:
        if column.name not in saved_names:
            alike[folded(column.name)].append(column)
    pairs = []
    for old in saved.column:
        if old.name in exact:
            pairs.append((exact[old.name], old))
        elif len(others := alike.pop(folded(old.name), [])) == 1:
            pairs.append((others[0], old))
    return pairs


def has_other_slots(job: JobProto, saved: JobProto) -> bool:
    """Tell whether the job's data_desc gives a line other slots, or another order, than the saved job's lines."""
    declared = [folded(slot) for slot in paddle.fields.declared_slots(job)]
    if not declared or saved.input.format != "multislot":
        return False
    return declared != _names(saved.input) and not _match_by_position(declared, _names(saved.input))


def quoted(names: Collection[str]) -> str:
    """Quote a few of the names, for a message."""
    return ", ".join(map(repr, list(names)[:8])) + (", ..." if len(names) > 8 else "")


def _names(spec: InputProto) -> list[str]:
    return [folded(column.name) for column in spec.column]


def _match_by_position(names: list[str], saved_names: list[str]) -> bool:
    """Tell whether only positions can be compared: MultiSlot data without a data_desc has made-up names."""
    made_up = [f"slot{number}" for number in range(len(names))]
    return len(names) == len(saved_names) and made_up in (names, saved_names) and set(names) != set(saved_names)


def _adopt_role(column: Column, old: Column) -> None:
    """Give the column its saved role, since a sample of other data may suggest another.

    Only lists may really be written with another separator.
    """
    if column.role != old.role or column.floats != old.floats:
        name = column.name
        column.CopyFrom(old)
        column.name = name
        column.ClearField("warning")
    elif column.role == Column.category and not (column.separator and old.separator):
        _copy_fields(old, column, ["separator"])


def _adopt_keys(column: Column, old: Column) -> None:
    """Have the column make the keys, and the weights of keys, that it made for the saved model."""
    if old.scaled_index != column.scaled_index:
        column.ClearField("warning")  # it tells of this sample's divisors
    _copy_fields(old, column, ["time_part", "seconds"])
    if column.role == Column.category:
        _copy_fields(old, column, ["key_rule", "weight_mark", "unit", "scaled_index", "divisor"])


def _adopt_scale(column: Column, old: Column) -> bool:
    """Give the column its saved scale and buckets. Returns whether that changed anything."""
    fields = ("scaling", "unit", "center", "spread", "edge")
    differs = any(getattr(column, name) != getattr(old, name) for name in fields)
    _copy_fields(old, column, fields)
    return differs


def _copy_fields(source: Column, target: Column, names: Collection[str]) -> None:
    for name in names:
        target.ClearField(name)  # type: ignore[arg-type]
    target.MergeFrom(Column(**{field.name: value for field, value in source.ListFields() if field.name in names}))


def _adopt_names(job: JobProto, pairs: Sequence[tuple[Column, Column]]) -> None:
    """Give columns their saved spelling, on which keys depend. The reader finds them in any letter case."""
    renamed = {}
    for column, old in pairs:
        if column.name == old.name:
            continue
        renamed[column.name] = old.name
        for index in range(column.width if column.role == Column.number else 0):
            renamed[bucket_slot(column.name, index, column.width)] = bucket_slot(old.name, index, column.width)
        column.name = old.name
    if job.input.group in renamed:
        job.input.group = renamed[job.input.group]
    for names in _lists_of_columns(job):
        if renamed.keys() & set(names):
            names[:] = [renamed.get(name, name) for name in names]


def _lists_of_columns(job: JobProto) -> Iterable[MutableSequence[str]]:
    for layer in layers_of(job.neuralnet):
        yield layer.slot_input_conf.numbers
        yield layer.sparse_embedding_conf.slots
    yield from paddle.fields.slots_by_table(job)


def _adopt_order(spec: InputProto, names: Sequence[str]) -> None:
    """Put the named columns in this order. The others keep their places."""
    by_name = {column.name: Column.FromString(column.SerializeToString()) for column in spec.column}
    in_order = iter(names)
    moved = set(names)
    for column in spec.column:
        if column.name in moved:
            column.CopyFrom(by_name[next(in_order)])
