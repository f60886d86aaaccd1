"""Arrow tables to batches, by column name. CSV, Parquet and frames in memory all come this way."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..protos.errors import InputError
from ..protos.input_pb2 import Column, InputProto
from ..tables.hashing import salt
from . import cells
from .batch import Batch, offsets_of
from .choices import Names
from .dense import DensePart
from .faults import BAD_LABEL, BAD_NUMBER, TOO_MANY, BadRows, quoted
from .layout import Layout
from .limits import IDS_PER_SLOT
from .scaling import Numbers

_BAD_CELL = {
    Column.label: BAD_LABEL,
    Column.number: BAD_NUMBER + "; mend it, or list the column in input.category",
    Column.category: TOO_MANY,
}
_BAD_VECTOR = "{column}: {found} is not a list of finite numbers, as long as those of the training data"

Slot = tuple[NDArray[np.uint64], NDArray[np.int64] | None]  # keys and, unless each row has one, how many it has


class TableParser:
    def __init__(self, spec: InputProto, labelled: bool) -> None:
        unread = (Column.ignored,) if labelled else (Column.ignored, Column.label)
        self._columns, self._dense = [each for each in spec.column if each.role not in unread], DensePart(spec)

    def parse(self, table: pa.Table, layout: Layout) -> tuple[Batch, BadRows | None]:
        names, rows = Names(table.column_names, layout.path), table.num_rows
        slots: list[Slot] = []
        written, labels = [np.empty((rows, 0))], None
        bad, first, reason = np.zeros(rows, bool), rows, ""
        for column in self._columns:
            given = table.column(names.index(column.name)).combine_chunks()
            try:
                if column.role == Column.label:
                    labels = cells.labels(given).astype(np.float32)
                    wrong = np.isnan(labels)
                elif column.role == Column.number:
                    written.append(_numbers(column, given))
                    wrong = np.isinf(written[-1]).any(axis=1)
                else:
                    slots.append(_slot(column, given))
                    wrong = np.zeros(0, bool) if (counts := slots[-1][1]) is None else counts > IDS_PER_SLOT
            except pa.ArrowException:
                raise unreadable(layout, column.name, given.type) from None
            if wrong.any():
                bad |= wrong
                if (row := int(wrong.argmax())) < first:
                    form = _BAD_VECTOR if column.width > 1 else _BAD_CELL[column.role]
                    first, reason = row, form.format(column=f"column {column.name!r}", found=quoted(given[row]))
        numbers: Any = np.hstack(written)
        keys, offsets = _row_by_row(slots, rows)
        batch = Batch(numbers, keys, len(slots), offsets, labels=labels)
        if reason:
            batch = batch.take(np.flatnonzero(~bad))
        return self._dense.added_to(batch, batch.dense), BadRows(int(bad.sum()), first, reason) if reason else None


def unreadable(layout: Layout, name: str, kind: pa.DataType) -> InputError:
    return InputError(f"{layout.path}: column {name!r} holds {kind}, which cannot be read; convert it or ignore it")


def table_of(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def _numbers(column: Column, given: pa.Array) -> Numbers:
    if not cells.is_list(given.type):
        return cells.numbers(given)[:, None] if column.width == 1 else np.full((len(given), column.width), np.inf)
    items, counts = cells.flattened(given)
    values = np.where(counts == 0, np.nan, np.inf)[:, None].repeat(column.width, axis=1)
    whole = counts == column.width
    values[whole] = cells.numbers(items)[whole.repeat(counts)].reshape(-1, column.width)
    return values


def _slot(column: Column, given: pa.Array) -> Slot:
    if column.separator and not cells.is_list(given.type):
        text = pc.utf8_trim_whitespace(cells.as_text(given))
        given = pc.split_pattern(pc.if_else(pc.equal(text, ""), None, text), column.separator)
    if not cells.is_list(given.type):
        return cells.keys(given, salt(column.name)), None
    items, counts = cells.flattened(given)
    return cells.keys(items, salt(column.name)), counts


def _row_by_row(slots: list[Slot], rows: int) -> tuple[NDArray[np.uint64], NDArray[np.int64] | None]:
    if all(counts is None for _, counts in slots):
        return np.array([keys for keys, _ in slots], np.uint64).T.ravel(), None
    every = [np.ones(rows, np.int64) if counts is None else counts for _, counts in slots]
    offsets = offsets_of(np.stack(every, axis=1))
    joined = np.empty(offsets[-1], np.uint64)
    for index, ((keys, _), counts) in enumerate(zip(slots, every, strict=True)):
        shifts = offsets[index : -1 : len(slots)] - offsets_of(counts)[:-1]
        joined[shifts.repeat(counts) + np.arange(len(keys))] = keys
    return joined, offsets
