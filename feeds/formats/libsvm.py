"""Lines of words with colons: LIBSVM's `index:value`, libffm's `field:index:value` and PaddleRec's `name:value`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...protos.input_pb2 import InputProto
from ..bad_rows import BAD_ID, BAD_NUMBER, TOO_MANY, BadRows, new_report
from ..batch import Batch, offsets_of
from ..detection.file_format import FileFormat
from ..limits import IDS_PER_SLOT, LARGEST_VALUE
from ..values import tokens
from ..values.tokens import COLON, HASH, Text, next_token, note_fault, text_inline, text_kernel
from .multislot import FLOATS, IDS, LABEL, NUMBERS, SKIPPED, SlotParser

_LIBSVM, _LIBFFM, _SLOT = range(3)
_QUERY = np.uint64(int.from_bytes(b"qid:", "little"))
_FINE, _FORM, _UNKNOWN, _NO_LABEL, _WIDTH, _TOO_MANY, _ID, _NUMBER, _LABEL = range(-1, 8)
_REASONS = (
    "{found} lacks a colon; LIBSVM has index:value, libffm field:index:value, and slots name:value",
    "{found} is a slot that the sample of the training data lacks; add it to the job's input.column",
    "the row has no label",
    "{column} has a fixed number of values, and this row gives another",
    TOO_MANY,
    BAD_ID,
    BAD_NUMBER,
)


class PairParser(SlotParser):
    """Parses LIBSVM, libffm and slot text, whose words name their own slots."""

    def __init__(self, spec: InputProto, labelled: bool) -> None:
        super().__init__(spec, labelled, _REASONS)
        self._format = ("libsvm", "libffm", "slot").index(spec.format)
        spelled = [tokens.padded(column.name.encode()) for column in spec.column]
        hashes = np.array([_name_hash(name) for name in spelled], np.uint64)
        self._by_hash = np.argsort(hashes)
        self._hashes = np.sort(hashes)
        divisors = {key: by for each in spec.column for key, by in zip(each.scaled_index, each.divisor, strict=False)}
        self._scaled = np.array(sorted(divisors), np.uint64)
        self._divisors = np.array([divisors[key] for key in sorted(divisors)], np.float32)

    def parse(self, text: Text, file_format: FileFormat) -> tuple[Batch, BadRows | None]:
        max_rows = tokens.count_byte(text, tokens.LINE_FEED)
        words = tokens.count_byte(text, COLON) + 1
        raw = np.empty((max_rows, self._numeric.width), np.float32)
        labels = np.empty(max_rows, np.float32)
        keys = np.empty(words, np.uint64)
        values = np.empty(words, np.float32)
        cells = np.empty(words, np.int64)
        report = new_report()
        constants = self._format, self._labelled, self._actions, self._salts, self._hashes, self._by_hash, self._slots
        rows, filled = _parse(text, *constants, raw, keys, values, cells, labels, report)
        if len(self._scaled):
            nearest = np.minimum(self._scaled.searchsorted(keys[:filled]), len(self._scaled) - 1)
            values[:filled] /= np.where(self._scaled[nearest] == keys[:filled], self._divisors[nearest], 1)
        cells = cells[:filled]
        order = slice(filled) if (cells[1:] >= cells[:-1]).all() else np.argsort(cells, kind="stable")
        offsets = offsets_of(np.bincount(cells, minlength=rows * self._slots))
        known = labels[:rows] if self._labelled else None
        batch = Batch(raw[:rows], keys[order], self._slots, offsets, values[order], known).compacted()
        return self._numeric.apply(batch, raw[:rows]), BadRows.from_report(report, text, self._reasons, self._names)


@text_kernel
def _name_hash(text: Any) -> Any:
    return tokens.text_key(np.uint64(0), text, 0, len(text) - tokens.PADDING - 1)


@text_inline
def _colon(text: Any, start: Any, stop: Any) -> Any:
    while start < stop and text[start] != COLON:
        start += 1
    return start


@text_inline
def _position(ascending: Any, wanted: Any) -> Any:
    """Return the index of `wanted` in a sorted array, or -1."""
    low = 0
    high = len(ascending) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ascending[middle] < wanted else (low, middle)
    return low if ascending[low] == wanted else -1


@text_kernel
def _parse(
    text: Any,
    format: Any,
    labelled: Any,
    actions: Any,
    salts: Any,
    hashes: Any,
    by_hash: Any,
    slots: Any,
    dense: Any,
    keys: Any,
    values: Any,
    cells: Any,
    labels: Any,
    report: Any,
) -> Any:
    """Fill the arrays with the good rows, and note the others in `report`. Returns the numbers of rows and keys.

    Each key goes with its cell, row * slots + slot, because a line may give its slots in any order.
    """
    counts = np.empty(len(actions), np.int64)
    row = at = kept = 0
    while at < len(text) - tokens.PADDING:
        start, at = next_token(text, at)
        if start == at or text[start] == HASH:
            at = tokens.next_line(text, at)
            continue
        counts[:] = 0
        fault = _FINE
        filled = kept
        column = 0
        label = np.nan
        first = start
        stop = at
        while start < at and text[start] != HASH:
            colon = _colon(text, start, at)
            stop = at
            column = 1
            if format != _SLOT and start == first and colon == at:
                column = 0
            elif colon == at:
                fault = _FORM
            elif format != _SLOT and tokens.word_at(text, start, 4) == _QUERY:
                start, at = next_token(text, at)
                continue
            elif format != _LIBSVM:
                found = _position(hashes, tokens.text_key(np.uint64(0), text, start, colon))
                if found < 0:
                    fault = _UNKNOWN
                    column = 0
                    stop = colon
                else:
                    column = by_hash[found]
                    start = colon + 1
                    colon = _colon(text, colon + 1, at)
                    fault = _FORM if format == _LIBFFM and colon == at else _FINE
            if fault != _FINE:
                break
            kind = actions[column, 0]
            width = actions[column, 1]
            position = actions[column, 2]
            count = counts[column]
            counts[column] += 1
            key = np.uint64(0)
            value = 1.0
            if kind == IDS:
                stop = at if format == _SLOT else colon
                key, good = tokens.whole_number(text, start, stop)
                if good and format != _SLOT:
                    start = colon + 1
                    stop = at
                fault = _FINE if good else _ID
            if kind == LABEL:
                label = tokens.target(text, start, at, position)
                fault = _LABEL if np.isnan(label) else _FINE
            elif fault == _FINE and kind != SKIPPED and (kind != IDS or format != _SLOT):
                value = tokens.number(text, start, at)
                fault = _FINE if abs(value) <= LARGEST_VALUE else _NUMBER
            if kind in (LABEL, NUMBERS) and count >= width:
                fault = _WIDTH
            elif count >= IDS_PER_SLOT:
                fault = _TOO_MANY
            if fault != _FINE:
                break
            if kind == NUMBERS:
                dense[row, position + count] = value
            elif kind in (IDS, FLOATS):
                if kind == FLOATS or format == _LIBFFM:
                    key = tokens.word_key(salts[column], np.uint64(count) if kind == FLOATS else key, 8)
                keys[filled] = key
                values[filled] = value
                cells[filled] = row * slots + position
                filled += 1
            start, at = next_token(text, at)
        for each in range(len(actions) if fault == _FINE and dense.shape[1] else 0):
            if actions[each, 0] == NUMBERS and counts[each] != actions[each, 1]:
                if counts[each]:
                    fault = _WIDTH
                    column = each
                for i in range(actions[each, 1]):
                    dense[row, actions[each, 2] + i] = np.nan
        if fault == _FINE and labelled and np.isnan(label):
            fault = _NO_LABEL
        if fault == _FINE:
            labels[row] = label
            kept = filled
            row += 1
        else:
            note_fault(report, fault, column, start, stop)
        at = tokens.next_line(text, at)
    return row, kept
