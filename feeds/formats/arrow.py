"""Arrow tables to batches, by column name. CSV, Parquet and frames in memory all come this way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from ..bad_rows import BAD_NUMBER, BAD_WEIGHT, TOO_MANY, BadRows, bad_label, quoted
from ..batch import Batch, offsets_of
from ..detection.file_format import FileFormat
from ..limits import IDS_PER_SLOT
from ..values import arrow_convert, categories, lists
from ..values.column_names import ColumnNames
from ..values.extensions import plain_cells
from ..values.labels import is_regression
from ..values.numeric import NumericTransform
from ..values.scaling import Numbers
from ..values.time_cells import seconds_of
from ..values.time_parts import TimeSlots

_BLOCK_ROWS = 512
_BAD_CELL = {
    Column.weight: BAD_WEIGHT,
    Column.number: BAD_NUMBER + "; mend it, or list the column in input.category or input.multi_valued",
    Column.category: TOO_MANY,
    Column.time: "{column}: {found} is not a time such as 2024-01-31 09:30:00; mend it, or list it in input.category",
}
_BAD_VECTOR = "{column}: {found} is not a list of finite numbers, as long as those of the training data"
_BY_TASK = " with --task COL=regression"
_BAD_TAG = "{column}: {found} has a tag whose weight is not a number"
_SHORTENED = "{column}: {found} was shortened with '...' when it was printed; save arrays as lists, or use Parquet"


class Slot(NamedTuple):
    """The keys of one column."""

    keys: NDArray[np.uint64]
    counts: NDArray[np.int64] | None  # how many each row has; None means one
    values: NDArray[np.float32] | None  # a weight for each key; None means 1


class TableParser:
    """Parses Arrow tables, whose columns may be in any order and of any type that can be read as text."""

    def __init__(self, spec: InputProto, labelled: bool) -> None:
        unread = (Column.ignored,) if labelled else (Column.ignored, Column.label, Column.weight)
        self._columns = [each for each in spec.column if each.role not in unread]
        self._numeric = NumericTransform(spec)
        self._times = TimeSlots(spec)
        self._spec = spec
        self._group = next((each for each in spec.column if labelled and spec.group and each.name == spec.group), None)

    def parse(self, table: pa.Table, file_format: FileFormat) -> tuple[Batch, BadRows | None]:
        """Return the good rows, and what was wrong with the others. A missing or unreadable column is an InputError."""
        names = ColumnNames(table.column_names, file_format.path)
        rows = table.num_rows
        slots: list[Slot] = []
        raw = []
        times = []
        labels: dict[int, NDArray[np.float32]] = {}  # by number; a single label has none
        weights = None
        bad = np.zeros(rows, bool)
        first = rows
        reason = ""
        for column in self._columns:
            if column.role == Column.weight and column.name not in names:
                continue
            field, stored = _stored_cells(table, names, column, file_format)
            try:
                cells = plain_cells(stored, column.key_rule, field=field)
                if column.time_part:
                    times.append(seconds_of(cells, epoch=True)[:, None])
                if column.role == Column.label:
                    labels[column.label_number], wrong = self._labels(column, cells)
                elif column.role == Column.weight:
                    weights = arrow_convert.numbers(cells).astype(np.float32)
                    wrong = ~(weights >= 0) | np.isinf(weights)
                elif column.role == Column.number:
                    raw.append(_numbers(column, cells))
                    wrong = np.isinf(raw[-1][:, 0] if column.width == 1 else np.nansum(raw[-1], axis=1))
                elif column.role == Column.time:
                    wrong = np.isinf(times[-1][:, 0]) if column.time_part else np.zeros(0, bool)
                else:
                    items = categories.items_of(column, cells)
                    slots.append(Slot(categories.keys_of(column, items.values), items.counts, items.weights))
                    wrong = np.zeros(0, bool) if items.counts is None else items.damaged | (items.counts > IDS_PER_SLOT)
            except pa.ArrowException:
                raise unreadable(file_format.path, column.name, field.type) from None
            if wrong.any():
                bad |= wrong
                row = int(wrong.argmax())
                if row < first:
                    form = self._reason(column, cells.slice(row, 1))
                    first = row
                    reason = form.format(column=f"column {column.name!r}", found=quoted(cells[row]))
        numbers: Any = _side_by_side(raw, rows, np.float64)
        keys, offsets, values = row_by_row(slots, rows)
        groups = self._groups(table, names, file_format)
        batch = Batch(numbers, keys, len(slots), offsets, values, _in_order(labels), weights, groups)
        batch = self._times.apply(batch, _side_by_side(times, rows, np.float64))
        bad_rows = None
        if reason:
            batch = batch.take(np.flatnonzero(~bad))
            bad_rows = BadRows(int(bad.sum()), first, reason)
        return self._numeric.apply(batch, batch.dense), bad_rows

    def _labels(self, column: Column, cells: pa.Array) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Return a column's labels, and mark the bad ones. Only one of several labels may be missing."""
        labels = arrow_convert.labels(cells, is_regression(self._spec, column)).astype(np.float32)
        wrong = np.isnan(labels)
        if column.label_number and wrong.any():
            wrong &= ~np.isnan(arrow_convert.numbers(cells))
        return labels, wrong

    def _reason(self, column: Column, cell: pa.Array) -> str:
        """Return the message template for a column's bad cell."""
        if column.role == Column.label:
            regression = is_regression(self._spec, column)
            return bad_label(regression) + (_BY_TASK if column.label_number and not regression else "")
        if column.separator and lists.shortened(cell).any():
            return _SHORTENED
        if column.weight_mark and categories.items_of(column, cell).damaged.any():
            return _BAD_TAG
        return _BAD_VECTOR if column.width > 1 else _BAD_CELL[column.role]

    def _groups(self, table: pa.Table, names: ColumnNames, file_format: FileFormat) -> NDArray[np.uint64] | None:
        if self._group is None:
            return None
        field, stored = _stored_cells(table, names, self._group, file_format)
        try:
            return categories.keys_of(self._group, stored)
        except pa.ArrowException:
            raise unreadable(file_format.path, self._group.name, field.type) from None


def unreadable(path: str, name: str, kind: pa.DataType) -> InputError:
    """Return the error for a column whose type cannot be converted."""
    return InputError(f"{path}: column {name!r} holds {kind}, which cannot be read; convert it or ignore it")


def empty_table(names: Sequence[str]) -> pa.Table:
    return pa.table([pa.array([], pa.string())] * len(names), list(names))


def _stored_cells(table: pa.Table, names: ColumnNames, column: Column, file_format: FileFormat) -> tuple[pa.Field, Any]:
    """Return a column's field and its cells, which are nulls if it may be absent and is."""
    if column.name not in names and (column.may_be_absent or file_format.format == "jsonl"):
        return pa.field(column.name, pa.string()), pa.nulls(table.num_rows, pa.string())
    index = names.index(column.name)
    return table.field(index), table.column(index)


def _numbers(column: Column, cells: pa.Array) -> Numbers:
    """Return a column as [rows, width]. NaN marks a missing value, and infinity a bad one."""
    if not arrow_convert.is_list(cells.type):
        if column.width == 1 and not column.separator:
            return (seconds_of(cells, epoch=False) if column.seconds else arrow_convert.numbers(cells))[:, None]
        cells = lists.split(cells, column.separator or ",")
    items, counts = arrow_convert.flattened(cells)
    values = np.where(counts == 0, np.nan, np.inf)[:, None].repeat(column.width, axis=1)
    whole = counts == column.width
    values[whole] = arrow_convert.numbers(items)[whole.repeat(counts)].reshape(-1, column.width)
    return values


def _in_order(labels: dict[int, NDArray[np.float32]]) -> NDArray[np.float32] | None:
    """Return the single label's values, or those of several side by side, or None."""
    if len(labels) > 1:
        return np.stack([labels[number] for number in sorted(labels)], axis=1)
    return next(iter(labels.values()), None)


def _side_by_side(parts: list[NDArray[Any]], rows: int, dtype: type) -> NDArray[Any]:
    """Join arrays as `np.hstack` does, but a few rows at a time, so that they stay in the cache."""
    joined: NDArray[Any] = np.empty((rows, sum(part.shape[1] for part in parts)), dtype)
    for start in range(0, rows if parts else 0, _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        np.concatenate([part[block] for part in parts], axis=1, out=joined[block])
    return joined


def row_by_row(
    slots: list[Slot], rows: int
) -> tuple[NDArray[np.uint64], NDArray[np.int64] | None, NDArray[np.float32] | None]:
    """Interleave the slots into a batch's `keys`, `offsets` and `values`."""
    if all(slot.counts is None for slot in slots):
        return _side_by_side([slot.keys[:, None] for slot in slots], rows, np.uint64).ravel(), None, None
    every = [np.ones(rows, np.int64) if slot.counts is None else slot.counts for slot in slots]
    offsets = offsets_of(np.stack(every, axis=1))
    keys = np.empty(offsets[-1], np.uint64)
    values = np.ones(len(keys), np.float32) if any(slot.values is not None for slot in slots) else None
    for index, (slot, counts) in enumerate(zip(slots, every, strict=True)):
        shifts = offsets[index : -1 : len(slots)] - offsets_of(counts)[:-1]
        positions = shifts.repeat(counts) + np.arange(len(slot.keys))
        keys[positions] = slot.keys
        if values is not None and slot.values is not None:
            values[positions] = slot.values
    return keys, offsets, values
