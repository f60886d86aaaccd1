"""Criteo's click logs: a label, 13 integers and 26 categories a line."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from ...tables.kernels.hashing import salt
from ...tables.kernels.simd import lowest_bit
from ..bad_rows import BadRows, bad_label, new_report
from ..batch import Batch
from ..detection.file_format import CRITEO_CATEGORIES, CRITEO_NUMBERS, FileFormat
from ..values import spelling, tokens
from ..values.scaling import MISSING_BUCKET, bucket_slot, count_buckets
from ..values.tokens import (
    LINE_FEED,
    POINT,
    QUOTE,
    RETURN,
    SPACE,
    ZERO,
    Text,
    find_all,
    note_fault,
    text_inline,
    word_at,
)

_NUMBERS = len(CRITEO_NUMBERS)
_CATEGORIES = len(CRITEO_CATEGORIES)
_FIELDS = 1 + _NUMBERS + _CATEGORIES
_TABULATED = 1 << 16
_SHORT, _LONG, _LABEL, _INTEGER, _QUOTED = range(5)
_REASONS = (
    "the row ends after {column}; a Criteo row has a label, 13 integers and 26 categories",
    "the row goes on after {column}, with {found}; a Criteo row has a label, 13 integers and 26 categories",
    bad_label(regression=False),
    "{column}: {found} is not an integer of at most 18 digits; leave a missing value empty",
    "{column}: {found} opens a quote that the field does not close; to quote separators, add a header and use csv",
)


class CriteoParser:
    """Parses Criteo text in one kernel, which also takes the logarithms and buckets of the integers."""

    def __init__(self, spec: InputProto, labelled: bool) -> None:
        self._labelled = labelled
        used = {column.name for column in spec.column if column.role != Column.ignored}
        self._numbers = np.array([name in used for name in CRITEO_NUMBERS])
        slots = [name in used for name in CRITEO_CATEGORIES] + (list(self._numbers) if spec.bucket_numbers else [])
        self._slots = np.array(slots)
        self._salts = np.array([salt(name) for name in (*CRITEO_CATEGORIES, *map(bucket_slot, CRITEO_NUMBERS))])
        by_value = {column.name for column in spec.column if column.key_rule == Column.by_value}
        # With None, Numba builds the kernel without that rule, which only columns saved from a table have.
        self._by_value = np.array([name in by_value for name in CRITEO_CATEGORIES]) if by_value else None
        counts = np.arange(_TABULATED, dtype=np.float64)
        self._logs = np.log1p(counts).astype(np.float32)
        self._buckets = count_buckets(counts).astype(np.uint8)

    def parse(self, text: Text, file_format: FileFormat) -> tuple[Batch, BadRows | None]:
        has_label = len(file_format.names) != _FIELDS - 1
        if self._labelled and not has_label:
            raise InputError(f"{file_format.path}: the rows have no label, so they serve only for prediction")
        max_rows = tokens.count_byte(text, LINE_FEED)
        dense = np.empty((max_rows, _NUMBERS), np.float32)
        labels = np.empty(max_rows, np.float32)
        keys = np.empty((max_rows, len(self._slots)), np.uint64)
        report = new_report()
        form = ord(file_format.separator), has_label, self._labelled
        constants = self._numbers, self._salts, self._by_value, self._logs, self._buckets
        rows = _parse(text, *form, *constants, dense, keys, labels, report)
        dense = dense[:rows]
        keys = keys[:rows]
        if not (self._numbers.all() and self._slots.all()):
            dense = dense.compress(self._numbers, axis=1)
            keys = keys.compress(self._slots, axis=1)
        batch = Batch(dense, keys.ravel(), keys.shape[1], labels=labels[:rows] if self._labelled else None)
        names = [f"column {name}" for name in ("label", *CRITEO_NUMBERS, *CRITEO_CATEGORIES)]
        return batch, BadRows.from_report(report, text, _REASONS, names)


@text_inline
def _find_fields(text: Any, at: Any, separator: Any, edges: Any, fields: Any) -> Any:
    """Note the separators of the line at `at`, so that field f lies between edges[f] and edges[f + 1].

    Returns the number of separators, the line's end, and whether the line has no byte that needs a closer look.
    """
    unusual = 0
    while True:
        ends = find_all(text, at, LINE_FEED)
        in_line = (ends - 1) & ~ends
        marks = find_all(text, at, separator) & in_line
        unusual |= (find_all(text, at, POINT) | find_all(text, at, SPACE) | find_all(text, at, QUOTE)) & in_line
        unusual |= find_all(text, at, RETURN) & (in_line >> 1)
        edge = np.uint64(min(fields, _FIELDS) + 1)
        fields += tokens.count_bits(marks)
        while marks:
            for _ in range(8):  # writing a few too many is cheaper than a branch that cannot be predicted
                edges[edge] = at + lowest_bit(marks | (-1 << 63))
                marks &= marks - 1
                edge += np.uint64(1)
        if ends:
            return fields, at + lowest_bit(ends), unusual == 0
        at += 64


@text_inline
def _unquoted(text: Any, start: Any, stop: Any) -> Any:
    start, stop = tokens.trimmed(text, start, stop)
    quoted = stop - start > 1 and text[start] == QUOTE and text[stop - 1] == QUOTE
    return start + quoted, stop - quoted


@text_inline
def _hash_short_words(text: Any, edges: Any, salts: Any, words: Any, keys: Any) -> Any:
    """Fill in the keys of a plain line's categories. Returns whether they are right, which needs all to be short."""
    for i in range(_CATEGORIES):
        words[i] = word_at(text, edges[_NUMBERS + 1 + i] + 1, 8)
    unusual = False
    for i in range(_CATEGORIES):  # with the loads apart, this loop runs in vector registers
        size = edges[_NUMBERS + 2 + i] - edges[_NUMBERS + 1 + i] - 1
        unusual |= (np.uint64(size) > np.uint64(8)) | (size >> 1 == 2)  # 4 or 5 bytes could spell true or false
        word = tokens.first_bytes(words[i], size & 15)  # an unusual size must still give a defined shift
        keys[i] = tokens.word_key(salts[i], word, size)
    return not unusual


@spelling.value_kernel
def _parse(
    text: Any,
    separator: Any,
    has_label: Any,
    labelled: Any,
    checked: Any,
    salts: Any,
    by_value: Any,
    logs: Any,
    buckets: Any,
    dense: Any,
    keys: Any,
    labels: Any,
    report: Any,
) -> Any:
    """Fill `dense`, `keys` and `labels` with the good rows, and note the others in `report`. Returns the count."""
    edges = np.empty(_FIELDS + 2 + 64, np.int64)
    words = np.empty(_CATEGORIES, np.uint64)
    bucketed = keys.shape[1] > _CATEGORIES
    first = 0 if has_label else 1
    row = following = 0
    while following < len(text) - tokens.PADDING:
        line = following
        last, end, plain = _find_fields(text, line, separator, edges, first)
        following = end + 1
        end -= end > line and text[end - 1] == RETURN
        if tokens.is_empty(text, line, end, separator):
            continue
        edges[first] = line - 1
        if last >= _FIELDS:
            if not tokens.is_empty(text, edges[_FIELDS], end, separator):
                note_fault(report, _LONG, _FIELDS - 1, edges[_FIELDS] + 1, end)
                continue
        elif last < _NUMBERS or (last < _FIELDS - 1 and edges[last] + 1 == end):
            # Trimming takes every trailing empty field, so it cannot explain a short row that ends in one.
            note_fault(report, _SHORT, last, line, end)
            continue
        else:
            for field in range(last + 1, _FIELDS + 1):
                edges[field] = end

        if labelled:
            value = float(text[line]) - ZERO
            if (edges[1] != line + 1) | (value < 0) | (value > 1):
                start, stop = _unquoted(text, line, edges[1])
                value = tokens.label(text, start, stop)
                if np.isnan(value):
                    note_fault(report, _LABEL, 0, start, stop)
                    continue
            labels[row] = value

        good = True
        for i in range(_NUMBERS):
            start = edges[i + 1] + 1
            stop = edges[i + 2]
            count = np.uint64(tokens.small_count(text, start, stop - start))
            if count < np.uint64(_TABULATED):
                dense[row, i] = logs[count]
                bucket = np.int64(buckets[count])
            else:
                start, stop = _unquoted(text, start, stop)
                value = tokens.number(text, start, stop) if start < stop and checked[i] else 0.0
                if not (abs(value) <= 1e18 and value == np.floor(value)):
                    note_fault(report, _INTEGER, i + 1, start, stop)
                    good = False
                    break
                dense[row, i] = np.log1p(value) if value > 0 else 0.0
                bucket = np.int64(2 + np.log(value) ** 2 if bucketed and value > 2 else value)
            if bucketed:
                bucket = bucket if start < stop else np.int64(MISSING_BUCKET)
                keys[row, _CATEGORIES + i] = tokens.bucket_key(salts[_CATEGORIES + i], bucket)

        if by_value is None and plain and _hash_short_words(text, edges, salts, words, keys[row]):
            row += good
            continue
        for i in range(_CATEGORIES):
            stop = edges[_NUMBERS + 2 + i]
            start = min(edges[_NUMBERS + 1 + i] + 1, stop)
            if plain & (stop - start <= 8) & ((stop - start) >> 1 != 2):  # 4 or 5 bytes could spell true or false
                keys[row, i] = tokens.word_key(salts[i], word_at(text, start, stop - start), stop - start)
            else:
                start, stop = _unquoted(text, start, stop)
                keys[row, i] = tokens.text_key(salts[i], text, start, stop)
                if good and start < stop and text[start] == QUOTE and text[start - 1] != QUOTE:
                    note_fault(report, _QUOTED, 1 + _NUMBERS + i, start, stop)
                    good = False
            if by_value is not None and by_value[i]:
                keys[row, i] = spelling.value_key(salts[i], text, start, stop)
        row += good
    return row
