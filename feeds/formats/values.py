"""A short cut for a few rows: Python's values, or a small frame's, to the batch that `TableParser` would give.

It spends one kernel call on all the columns, where that one spends several on each. It declines anything unusual.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...protos.input_pb2 import Column, InputProto
from ...tables.kernels.hashing import salt
from ..batch import Batch
from ..limits import IDS_PER_SLOT, LARGEST_VALUE
from ..values import arrow_convert, spelling, times, tokens
from ..values.column_names import key_name
from ..values.numeric import NumericTransform
from ..values.time_parts import TimeSlots
from .arrow import Slot, row_by_row

_BY_TEXT, _BY_VALUE, _NUMBER, _DURATION, _TIME = range(5)  # how a cell is read
_PLAIN_TYPES = frozenset(
    (str, int, float, bool, type(None), np.str_, np.int32, np.int64, np.uint64, np.float32, np.float64)
)
_MARK = "\x1f"  # ASCII's own separator of items
_MARK_BYTE = ord(_MARK)
_ENDING = _MARK + "\n" + "\0" * tokens.PADDING
_NO_OFFSETS = np.empty(0, np.int32)


class _Cells:
    """Some columns of single values, each with how it is read."""

    def __init__(self, columns: Sequence[tuple[Column, int]]) -> None:
        self.names = [column.name for column, _ in columns]
        self._kinds = np.array([kind for _, kind in columns], np.int64)
        self._salts = np.array([salt(key_name(column)) for column, _ in columns], np.uint64)
        self._categories = int((self._kinds <= _BY_VALUE).sum())  # which come first

    def of_values(self, values: list[Any], rows: int, *, by_row: bool) -> tuple[Any, Any] | None:
        """Read values that run row by row, or column by column. Returns the keys and the numbers, or None."""
        if (texts := _as_texts(values)) is None:
            return None
        text = _MARK.join(texts) + _ENDING
        if not text.isascii():
            text = unicodedata.normalize("NFD", text)
        try:
            encoded = bytearray(text, "utf-8")
        except UnicodeEncodeError:
            return None
        return self.of_text(np.frombuffer(encoded, np.uint8), _NO_OFFSETS, rows, by_row)

    def of_text(self, text: Any, offsets: NDArray[np.int32], rows: int, by_row: bool) -> tuple[Any, Any] | None:
        keys = np.empty((rows, self._categories), np.uint64)
        numbers = np.empty((rows, len(self.names) - self._categories))
        is_good = not (rows and self.names) or _read(text, offsets, by_row, self._kinds, self._salts, keys, numbers)
        return (keys, numbers) if is_good else None


class ValueParser:
    """Parses unlabelled rows of a described table. Each method returns None to decline. Any thread may call it."""

    def __init__(self, spec: InputProto) -> None:
        categories = [column for column in spec.column if column.role == Column.category]
        numbers = [column for column in spec.column if column.role == Column.number]
        self._numeric = NumericTransform(spec)
        self._times = TimeSlots(spec)
        single = [(column, _rule_of(column)) for column in categories if not column.separator]
        measured = [(column, _DURATION if column.seconds else _NUMBER) for column in numbers]
        self._cells = _Cells([*single, *measured, *((column, _TIME) for column in self._times.columns)])
        self._categories = _Cells(single)
        self._numbers = [column.name for column in numbers]
        self._lists = [
            (slot, column, _Cells([(column, _rule_of(column))]))
            for slot, column in enumerate(categories)
            if column.separator
        ]
        self._suits = not any(column.weight_mark or column.width > 1 for column in (*categories, *numbers))
        self._suits_arrays = not (self._lists or self._times.columns or any(column.seconds for column in numbers))
        self.names = list(dict.fromkeys([*self._cells.names, *(column.name for _, column, _ in self._lists)]))

    def of_rows(self, rows: Sequence[Mapping[str, Any]]) -> Batch | None:
        try:
            values = [row[name] for row in rows for name in self._cells.names]
            lists = [[row[column.name] for row in rows] for _, column, _ in self._lists]
        except (KeyError, TypeError, IndexError):
            return None
        return self._batch(self._cells.of_values(values, len(rows), by_row=True), lists)

    def of_columns(self, table: Mapping[str, Any]) -> Batch | None:
        if not all(isinstance(table.get(name), list | tuple | range | np.ndarray) for name in self.names):
            return None
        columns = {name: _as_list(table[name]) for name in self.names}
        if len(lengths := set(map(len, columns.values()))) != 1:
            return None
        values = list(chain.from_iterable(map(columns.__getitem__, self._cells.names)))
        cells = self._cells.of_values(values, lengths.pop(), by_row=False)
        return self._batch(cells, [columns[column.name] for _, column, _ in self._lists])

    def of_arrays(self, arrays: Mapping[str, Any], rows: int) -> Batch | None:
        """Parse a frame's columns, each an array of Arrow's or, if it holds numbers, perhaps of NumPy's."""
        if not (self._suits_arrays and all(name in arrays for name in self.names)):
            return None
        texts = [_as_text(arrays[name]) for name in self._categories.names]
        numbers = [_as_numbers(arrays[name]) for name in self._numbers]
        if any(each is None for each in (*texts, *numbers)):
            return None
        raw = np.array(numbers, np.float64).reshape(len(numbers), rows).T
        chunks = [chunk for each in texts for chunk in getattr(each, "chunks", [each])]
        text, offsets = arrow_convert.spans(pa.chunked_array(chunks, pa.large_string()).combine_chunks())
        if text.max() > 127 or (abs(raw) > LARGEST_VALUE).any():
            return None
        cells = self._categories.of_text(text, offsets, rows, False)
        return self._batch(cells and (cells[0], raw), [])

    def _batch(self, cells: tuple[Any, Any] | None, lists: Sequence[Sequence[Any]]) -> Batch | None:
        if cells is None or not self._suits:
            return None
        single, numbers = cells
        rows, slots = single.shape
        keys = single.ravel()
        offsets = None
        if lists:
            every = [Slot(of_slot, None, None) for of_slot in single.T]
            for (slot, column, items), of_rows in zip(self._lists, lists, strict=True):
                if (parsed := _list_slot(column, items, of_rows)) is None:
                    return None
                every.insert(slot, parsed)
            keys, offsets, _ = row_by_row(every, rows)
        batch = Batch(numbers, keys, slots + len(lists), offsets)
        if self._times.columns:
            batch = self._times.apply(batch, np.ascontiguousarray(numbers[:, len(self._numbers) :]))
            numbers = numbers[:, : len(self._numbers)]
        return self._numeric.apply(batch, numbers)


def _rule_of(column: Column) -> int:
    return _BY_VALUE if column.key_rule == Column.by_value else _BY_TEXT


def _as_texts(values: list[Any]) -> Iterable[str] | None:
    """Write values as a file would have them, or return None if one is not plain. Ids take the quickest ways."""
    types = set(map(type, values))
    if types <= {str}:
        return values
    if types <= {str, type(None)}:
        return [value or "" for value in values]
    if types <= {str, int}:
        return map(str, values)
    if types <= _PLAIN_TYPES:
        return ["" if value is None or value != value else str(value) for value in values]
    return None


def _as_list(cells: Any) -> Any:
    """A float32 must stay one, since it is written with fewer digits."""
    return cells.tolist() if isinstance(cells, np.ndarray) and cells.dtype.kind in "iubUO" and cells.ndim else cells


def _list_slot(column: Column, items: _Cells, lists: Sequence[Any]) -> Slot | None:
    if not all(isinstance(each, list | tuple | np.ndarray) and len(each) <= IDS_PER_SLOT for each in lists):
        return None
    kept = [_as_list(each)[-column.sequence_length :] for each in lists]
    values = list(chain.from_iterable(kept))
    cells = items.of_values(values, len(values), by_row=True)
    return cells and Slot(cells[0].ravel(), np.array(list(map(len, kept)), np.int64), None)


def _as_text(array: Any) -> Any:
    """Return a column of text or integers as Arrow's large strings, and any other as None."""
    if isinstance(array, np.ndarray):
        array = pa.array(array) if array.dtype.kind in "iu" else None
    if array is None or array.type == pa.large_string():
        return array
    is_plain = pa.types.is_string(array.type) or pa.types.is_string_view(array.type) or pa.types.is_integer(array.type)
    return array.cast(pa.large_string()) if is_plain else None


def _as_numbers(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array if array.dtype.kind in "iuf" else None
    is_plain = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
    return array.to_numpy(zero_copy_only=False) if is_plain else None


@partial(spelling.value_kernel, nogil=False)  # it is over sooner than another thread could take the lock
def _read(text: Any, offsets: Any, by_row: Any, kinds: Any, salts: Any, keys: Any, numbers: Any) -> Any:
    """Read cells that lie between `offsets` or, without those, end at marks. Returns whether all were good."""
    rows, categories = keys.shape
    columns = len(kinds)
    row = column = 0
    stop = np.int64(-1)
    for cell in range(rows * columns):
        if len(offsets):
            start = np.int64(offsets[cell])
            stop = np.int64(offsets[cell + 1])
        else:
            start = stop = stop + 1
            while text[stop] != _MARK_BYTE:
                stop += 1
        kind = kinds[column]
        if kind == _BY_TEXT:
            keys[row, column] = tokens.text_key(salts[column], text, start, stop)
        elif kind == _BY_VALUE:
            keys[row, column] = spelling.value_key(salts[column], text, start, stop)
        else:
            value = (
                tokens.cell_number(text, start, stop)
                if kind == _NUMBER
                else times.cell_seconds(text, start, stop, kind == _TIME)
            )
            if value == np.inf:
                return False
            numbers[row, column - categories] = value
        if by_row:
            row, column = (row + 1, 0) if column == columns - 1 else (row, column + 1)
        else:
            row, column = (0, column + 1) if row == rows - 1 else (row + 1, column)
    return len(offsets) > 0 or stop == len(text) - tokens.PADDING - 2  # else some value held a mark
