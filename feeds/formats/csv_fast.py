"""A short cut for the commonest CSV: ASCII, one value a cell, one row a line, and nothing wrong.

It reads such text several times faster than Arrow divides it, and declines anything else.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos.input_pb2 import Column, InputProto
from ...tables.kernels.hashing import salt
from ...tables.kernels.simd import lowest_bit
from ..batch import Batch
from ..detection.file_format import FileFormat
from ..values import spelling, times, tokens
from ..values.column_names import ColumnNames, key_name
from ..values.labels import is_regression, label_columns
from ..values.numeric import NumericTransform
from ..values.quoting import stand_in, with_stand_in
from ..values.time_parts import TimeSlots
from ..values.tokens import LINE_FEED, QUOTE, RETURN, Text, count_bits, find_all, text_inline

_DECLINED = -1


class FastCsvParser:
    """Parses plain CSV text in one kernel, to the same batch as `TableParser` would give."""

    def __init__(self, spec: InputProto, labelled: bool) -> None:
        self._spec = spec
        self._labelled = labelled
        self._numeric = NumericTransform(spec)
        categories = [column for column in spec.column if column.role == Column.category]
        self._categories = [column.name for column in categories]
        self._salts = np.array([salt(key_name(column)) for column in categories], np.uint64)
        self._by_value = np.array([column.key_rule == Column.by_value for column in categories], bool)
        self._as_seconds = np.array([column.seconds for column in spec.column if column.role == Column.number], bool)
        self._times = TimeSlots(spec)
        self._labels = label_columns(spec) if labelled else []
        self._regression = np.array([is_regression(spec, column) for column in self._labels], bool)
        unread = (Column.ignored,) if labelled else (Column.ignored, Column.label, Column.weight)
        self._read = [column.name for column in spec.column if column.role not in unread]
        lists = any(column.separator or column.width != 1 for column in spec.column)
        self._suits = not lists and (not spec.group or spec.group in self._categories)

    def parse(self, text: Text, file_format: FileFormat) -> Batch | None:
        """Return the rows, or None if the text or the spec needs the general parser."""
        if not self._suits or file_format.decimal_commas:
            return None
        text = with_stand_in(text, file_format.separator)
        names = ColumnNames(file_format.names, file_format.path)
        if text.max() > 127 or not all(name in names for name in self._read):  # some may be partitions, or absent
            return None

        def fields(role: Column.Role) -> NDArray[np.int64]:
            """Return where the columns of a role lie in this file."""
            wanted = [column.name for column in self._spec.column if column.role == role]
            unread = role == Column.weight and not self._labelled
            return np.array([] if unread else [names.index(name) for name in wanted], np.int64)

        weight, numbers, categories = map(fields, (Column.weight, Column.number, Column.category))
        label = np.array([names.index(column.name) for column in self._labels], np.int64)
        timed = np.array([names.index(column.name) for column in self._times.columns], np.int64)
        # A row takes a byte for each field, which bounds the rows even where most lines are empty.
        max_rows = min(tokens.count_byte(text, LINE_FEED), len(text) // max(len(file_format.names), 1))
        labels = np.empty((max_rows, len(label)), np.float32)
        weights = np.empty(max_rows, np.float32)
        raw = np.empty((max_rows, len(numbers)))
        keys = np.empty((max_rows, len(categories)), np.uint64)
        seconds = np.empty((max_rows, len(timed)))
        form = stand_in(file_format.separator)[0], len(file_format.names), self._regression
        wanted = label, weight, numbers, categories, timed
        rules = self._salts, self._by_value, self._as_seconds
        rows = _parse(text, *form, *wanted, *rules, labels, weights, raw, keys, seconds)
        if rows == _DECLINED:
            return None
        labels = labels[:rows, 0] if len(label) == 1 else labels[:rows]
        known = labels if len(label) else None, weights[:rows] if len(weight) else None
        batch = Batch(np.empty((rows, 0), np.float32), keys[:rows].ravel(), len(categories), None, None, *known)
        return self._numeric.apply(self._times.apply(batch, seconds[:rows]), raw[:rows])


@text_inline
def _find_fields(text: Any, at: Any, separator: Any, edges: Any, most: Any) -> Any:
    """Note where the line's fields end, from edges[1]. Returns its end, and its separators, quotes and returns."""
    separators = quotes = returns = 0
    while True:
        ends = find_all(text, at, LINE_FEED)
        in_line = (ends - 1) & ~ends
        marks = find_all(text, at, separator) & in_line
        quotes += count_bits(find_all(text, at, QUOTE) & in_line)
        returns += count_bits(find_all(text, at, RETURN) & in_line)
        edge = np.uint64(min(separators, most) + 1)
        separators += count_bits(marks)
        while marks:
            for _ in range(8):  # writing a few too many is cheaper than a branch that cannot be predicted
                edges[edge] = at + lowest_bit(marks | (-1 << 63))
                marks &= marks - 1
                edge += np.uint64(1)
        if ends:
            return at + lowest_bit(ends), separators, quotes, returns
        at += 64


@text_inline
def _cell(text: Any, edges: Any, field: Any, quotes: Any) -> Any:
    """Return a field's start and stop, without the quotes around it."""
    start = edges[np.uint64(field)] + 1
    stop = edges[np.uint64(field + 1)]
    quoted = quotes > 0 and stop - start > 1 and text[start] == QUOTE and text[stop - 1] == QUOTE
    return start + quoted, stop - quoted


@spelling.value_kernel
def _parse(
    text: Any,
    separator: Any,
    width: Any,
    regression: Any,
    label: Any,
    weight: Any,
    numbers: Any,
    categories: Any,
    timed: Any,
    salts: Any,
    by_value: Any,
    as_seconds: Any,
    labels: Any,
    weights: Any,
    raw: Any,
    keys: Any,
    seconds: Any,
) -> Any:
    """Fill `labels`, `weights`, `raw`, `keys` and `seconds`. Returns the number of rows, or _DECLINED."""
    edges = np.empty(width + 2 + 64, np.int64)
    row = following = 0
    while following < len(text) - tokens.PADDING:
        line = following
        end, separators, quotes, returns = _find_fields(text, line, separator, edges, width)
        following = end + 1
        ends_in_return = end > line and text[end - 1] == RETURN
        end -= ends_in_return
        if line == end:
            continue
        if separators != width - 1 or returns > ends_in_return or tokens.is_empty(text, line, end, separator):
            return _DECLINED
        edges[0] = line - 1
        edges[width] = end
        around_fields = 0
        for field in range(width if quotes else 0):
            around_fields += 2 * (edges[field + 1] - _cell(text, edges, field, quotes)[1])
        good = around_fields == quotes
        for i in range(len(label)):
            start, stop = _cell(text, edges, label[i], quotes)
            start, stop = tokens.trimmed(text, start, stop)
            labels[row, i] = tokens.target(text, start, stop, regression[i])
            good &= not np.isnan(labels[row, i]) or (len(label) > 1 and start == stop)
        for field in weight:
            start, stop = _cell(text, edges, field, quotes)
            weights[row] = tokens.cell_number(text, start, stop)
            good &= 0 <= weights[row] < np.inf
        for i in range(len(numbers)):
            start, stop = _cell(text, edges, numbers[i], quotes)
            value = (
                times.cell_seconds(text, start, stop, False) if as_seconds[i] else tokens.cell_number(text, start, stop)
            )
            raw[row, i] = value
            good &= value != np.inf
        for i in range(len(categories)):
            start, stop = _cell(text, edges, categories[i], quotes)
            if by_value[i]:
                keys[row, i] = spelling.value_key(salts[i], text, start, stop)
            else:
                keys[row, i] = tokens.text_key(salts[i], text, start, stop)
        for i in range(len(timed)):
            start, stop = _cell(text, edges, timed[i], quotes)
            seconds[row, i] = value = times.cell_seconds(text, start, stop, True)
            good &= value != np.inf
        if not good:
            return _DECLINED
        row += 1
    return row
