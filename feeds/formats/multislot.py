"""Paddle's MultiSlot text: for each slot in turn, a count and then that many values."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from ...protos.input_pb2 import Column, InputProto
from ...tables.kernels.hashing import salt
from ..bad_rows import BAD_ID, BAD_NUMBER, TOO_MANY, BadRows, bad_label, new_report
from ..batch import Batch
from ..detection.file_format import FileFormat
from ..limits import IDS_PER_SLOT, LARGEST_VALUE
from ..values import tokens
from ..values.numeric import NumericTransform
from ..values.tokens import Text, next_token, note_fault, text_kernel

SKIPPED, LABEL, IDS, FLOATS, NUMBERS = range(5)
_FINE, _SHORT, _LONG, _COUNT, _TOO_MANY, _WIDTH, _ID, _NUMBER, _LABEL = range(-1, 8)
_REASONS = (
    "{column}: the line ends before this slot's count or values",
    "the line goes on after {column}, which is the last, with {found}",
    "{column}: {found} is not a count of values",
    TOO_MANY,
    "{column}: the count is {found}, but this slot has a fixed width, which is another",
    BAD_ID,
    BAD_NUMBER,
)


def _slot_actions(spec: InputProto, labelled: bool) -> np.ndarray:
    """Tell the kernels how to read each column, as [columns, 3].

    A row holds what to do with the column's values, their fixed number, and the column's first position among the slots
    or the numbers. For the label, the last is 1 if it may be any number.
    """
    actions = []
    slots = 0
    numbers = 0
    for column in spec.column:
        if column.role == Column.category:
            actions.append((FLOATS if column.floats else IDS, 0, slots))
            slots += 1
        elif column.role == Column.number:
            actions.append((NUMBERS, column.width, numbers))
            numbers += column.width
        else:
            actions.append((LABEL if labelled and column.role == Column.label else SKIPPED, 1, spec.regression))
    return np.array(actions, np.int64)


class SlotParser:
    """What the parsers of the formats with ready-made ids derive from the spec."""

    def __init__(self, spec: InputProto, labelled: bool, reasons: Sequence[str]) -> None:
        self._labelled = labelled
        self._numeric = NumericTransform(spec)
        self._actions = _slot_actions(spec, labelled)
        self._names = [f"slot {column.name!r}" for column in spec.column]
        self._reasons = (*reasons, bad_label(spec.regression))
        self._salts = np.array([salt(column.name) for column in spec.column])
        self._slots = sum(column.role == Column.category for column in spec.column)


class MultiSlotParser(SlotParser):
    """Parses MultiSlot text. For prediction, a file may leave the label's slot out."""

    def __init__(self, spec: InputProto, labelled: bool) -> None:
        super().__init__(spec, labelled, _REASONS)
        self._features = np.array([column.role != Column.label for column in spec.column])

    def parse(self, text: Text, file_format: FileFormat) -> tuple[Batch, BadRows | None]:
        lacks_label = not self._labelled and len(file_format.names) == self._features.sum()
        present = self._features | (not lacks_label)
        actions = self._actions[present]
        words = tokens.most_tokens(text)
        max_rows = min(tokens.count_byte(text, tokens.LINE_FEED), words // len(actions) + 1)
        raw = np.empty((max_rows, self._numeric.width), np.float32)
        labels = np.empty(max_rows, np.float32)
        keys = np.empty(words, np.uint64)
        offsets = np.zeros(max_rows * self._slots + 1, np.int64)
        report = new_report()
        values = np.empty(words if FLOATS in actions[:, 0] else 0, np.float32)
        rows = _parse(text, actions, self._salts[present], self._slots, raw, keys, offsets, values, labels, report)
        offsets = offsets[: rows * self._slots + 1]
        weights = values[: offsets[-1]] if len(values) else None
        known = labels[:rows] if self._labelled else None
        batch = Batch(raw[:rows], keys[: offsets[-1]], self._slots, offsets, weights, known).compacted()
        bad = BadRows.from_report(report, text, self._reasons, list(compress(self._names, present)))
        return self._numeric.apply(batch, raw[:rows]), bad


@text_kernel
def _parse(
    text: Any,
    actions: Any,
    salts: Any,
    slots: Any,
    dense: Any,
    keys: Any,
    offsets: Any,
    values: Any,
    labels: Any,
    report: Any,
) -> Any:
    """Fill the arrays with the good rows, and note the others in `report`. Returns the number of rows."""
    row = at = 0
    while at < len(text) - tokens.PADDING:
        start, at = next_token(text, at)
        if start == at:
            at += 1
            continue
        fault = _FINE
        filled = offsets[row * slots]
        column = 0
        for column in range(len(actions)):
            kind = actions[column, 0]
            width = actions[column, 1]
            position = actions[column, 2]
            given, good = tokens.whole_number(text, start, at)
            count = np.int64(min(given, np.uint64(IDS_PER_SLOT + 1)))
            if not good:
                fault = _SHORT if start == at else _COUNT
            elif count > IDS_PER_SLOT:
                fault = _TOO_MANY
            elif count != width and (kind == LABEL or (kind == NUMBERS and count)):
                fault = _WIDTH
            elif kind == NUMBERS and not count:
                for i in range(width):
                    dense[row, position + i] = np.nan
            for i in range(count if fault == _FINE else 0):
                start, at = next_token(text, at)
                value = 1.0
                if start == at:
                    fault = _SHORT
                elif kind == IDS:
                    keys[filled], good = tokens.whole_number(text, start, at)
                    fault = _FINE if good else _ID
                elif kind == LABEL:
                    labels[row] = tokens.target(text, start, at, position)
                    fault = _LABEL if np.isnan(labels[row]) else _FINE
                elif kind != SKIPPED:
                    value = tokens.number(text, start, at)
                    fault = _FINE if abs(value) <= LARGEST_VALUE else _NUMBER
                    if kind == NUMBERS:
                        dense[row, position + i] = value
                    else:
                        keys[filled] = tokens.bucket_key(salts[column], i)
                if fault != _FINE:
                    break
                if kind in (IDS, FLOATS):
                    if len(values):
                        values[filled] = value
                    filled += 1
            if fault != _FINE:
                break
            if kind in (IDS, FLOATS):
                offsets[row * slots + position + 1] = filled
            start, at = next_token(text, at)
        if fault == _FINE and start == at:
            row += 1
        else:
            note_fault(report, _LONG if fault == _FINE else fault, column, start, at)
        at = tokens.next_line(text, at)
    return row
