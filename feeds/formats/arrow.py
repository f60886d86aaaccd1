"""Arrow tables to batches, by column name. CSV, Parquet and frames in memory all come this way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from ...tables.kernels.hashing import salt
from ..bad_rows import BAD_NUMBER, BAD_WEIGHT, TOO_MANY, BadRows, bad_label, quoted
from ..batch import Batch, offsets_of
from ..detection.file_format import FileFormat
from ..limits import IDS_PER_SLOT
from ..values import arrow_convert
from ..values.column_names import ColumnNames, key_name
from ..values.numeric import NumericTransform
from ..values.scaling import Numbers

_BLOCK_ROWS = 1024
_BAD_CELL = {
    Column.weight: BAD_WEIGHT,
    Column.number: BAD_NUMBER + "; mend it, or list the column in input.category",
    Column.category: TOO_MANY,
}
_BAD_VECTOR = "{column}: {found} is not a list of finite numbers, as long as those of the training data"

Slot = tuple[NDArray[np.uint64], NDArray[np.int64] | None]  # keys and, unless each row has one, how many it has


class TableParser:
    """Parses Arrow tables, whose columns may be in any order and of any type that can be read as text."""

    def __init__(self, spec: InputProto, labelled: bool) -> None:
        unread = (Column.ignored,) if labelled else (Column.ignored, Column.label, Column.weight)
        self._columns = [each for each in spec.column if each.role not in unread]
        self._numeric = NumericTransform(spec)
        self._regression = spec.regression
        self._group = spec.group if labelled else ""
        self._reasons = _BAD_CELL | {Column.label: bad_label(spec.regression)}

    def parse(self, table: pa.Table, file_format: FileFormat) -> tuple[Batch, BadRows | None]:
        """Return the good rows, and what was wrong with the others. A missing or unreadable column is an InputError."""
        names = ColumnNames(table.column_names, file_format.path)
        rows = table.num_rows
        slots: list[Slot] = []
        raw = []
        labels = None
        weights = None
        bad = np.zeros(rows, bool)
        first = rows
        reason = ""
        for column in self._columns:
            if column.role == Column.weight and column.name not in names:
                continue
            cells = table.column(names.index(column.name)).combine_chunks()
            try:
                if column.role == Column.label:
                    labels = arrow_convert.labels(cells, self._regression).astype(np.float32)
                    wrong = np.isnan(labels)
                elif column.role == Column.weight:
                    weights = arrow_convert.numbers(cells).astype(np.float32)
                    wrong = ~(weights >= 0) | np.isinf(weights)
                elif column.role == Column.number:
                    raw.append(_numbers(column, cells))
                    wrong = np.isinf(raw[-1][:, 0] if column.width == 1 else np.nansum(raw[-1], axis=1))
                else:
                    slots.append(_slot(column, cells))
                    counts = slots[-1][1]
                    wrong = np.zeros(0, bool) if counts is None else counts > IDS_PER_SLOT
            except pa.ArrowException:
                raise unreadable(file_format.path, column.name, cells.type) from None
            if wrong.any():
                bad |= wrong
                row = int(wrong.argmax())
                if row < first:
                    form = _BAD_VECTOR if column.width > 1 else self._reasons[column.role]
                    first = row
                    reason = form.format(column=f"column {column.name!r}", found=quoted(cells[row]))
        numbers: Any = _side_by_side(raw, rows, np.float64)
        keys, offsets = _row_by_row(slots, rows)
        batch = Batch(
            numbers, keys, len(slots), offsets, None, labels, weights, self._groups(table, names, file_format)
        )
        bad_rows = None
        if reason:
            batch = batch.take(np.flatnonzero(~bad))
            bad_rows = BadRows(int(bad.sum()), first, reason)
        return self._numeric.apply(batch, batch.dense), bad_rows

    def _groups(self, table: pa.Table, names: ColumnNames, file_format: FileFormat) -> NDArray[np.uint64] | None:
        if not self._group:
            return None
        cells = table.column(names.index(self._group)).combine_chunks()
        try:
            return arrow_convert.keys(cells, salt(self._group))
        except pa.ArrowException:
            raise unreadable(file_format.path, self._group, cells.type) from None


def unreadable(path: str, name: str, kind: pa.DataType) -> InputError:
    """Return the error for a column whose type cannot be converted."""
    return InputError(f"{path}: column {name!r} holds {kind}, which cannot be read; convert it or ignore it")


def empty_table(names: Sequence[str]) -> pa.Table:
    return pa.table([pa.array([], pa.string())] * len(names), list(names))


def _numbers(column: Column, cells: pa.Array) -> Numbers:
    """Return a column as [rows, width]. NaN marks a missing value, and infinity a bad one."""
    if not arrow_convert.is_list(cells.type):
        if column.width == 1 and not column.separator:
            return arrow_convert.numbers(cells)[:, None]
        cells = arrow_convert.split_items(cells, ",")
    items, counts = arrow_convert.flattened(cells)
    values = np.where(counts == 0, np.nan, np.inf)[:, None].repeat(column.width, axis=1)
    whole = counts == column.width
    values[whole] = arrow_convert.numbers(items)[whole.repeat(counts)].reshape(-1, column.width)
    return values


def _slot(column: Column, cells: pa.Array) -> Slot:
    """Hash a column of categories, or of lists of them, to keys."""
    if column.separator and not arrow_convert.is_list(cells.type):
        cells = arrow_convert.split_items(cells, column.separator)
    if not arrow_convert.is_list(cells.type):
        return arrow_convert.keys(cells, salt(key_name(column))), None
    items, counts = arrow_convert.flattened(cells)
    if column.sequence_length and counts.max(initial=0) > column.sequence_length:
        from_end = np.cumsum(counts).repeat(counts) - np.arange(len(items))
        items = items.filter(from_end <= column.sequence_length)
        counts = np.minimum(counts, column.sequence_length)
    return arrow_convert.keys(items, salt(key_name(column))), counts


def _side_by_side(parts: list[NDArray[Any]], rows: int, dtype: type) -> NDArray[Any]:
    """Join arrays as `np.hstack` does, but a few rows at a time, so that they stay in the cache."""
    joined: NDArray[Any] = np.empty((rows, sum(part.shape[1] for part in parts)), dtype)
    for start in range(0, rows if parts else 0, _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        np.concatenate([part[block] for part in parts], axis=1, out=joined[block])
    return joined


def _row_by_row(slots: list[Slot], rows: int) -> tuple[NDArray[np.uint64], NDArray[np.int64] | None]:
    """Interleave the slots' keys into a batch's `keys` and `offsets`."""
    if all(counts is None for _, counts in slots):
        return _side_by_side([keys[:, None] for keys, _ in slots], rows, np.uint64).ravel(), None
    every = [np.ones(rows, np.int64) if counts is None else counts for _, counts in slots]
    offsets = offsets_of(np.stack(every, axis=1))
    joined = np.empty(offsets[-1], np.uint64)
    for index, ((keys, _), counts) in enumerate(zip(slots, every, strict=True)):
        shifts = offsets[index : -1 : len(slots)] - offsets_of(counts)[:-1]
        joined[shifts.repeat(counts) + np.arange(len(keys))] = keys
    return joined, offsets
