"""Where CSV rows start, given that a quoted field may hold line ends."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .tokens import LINE_FEED, PADDING, QUOTE, RETURN, Text, padded, text_kernel

_NOWHERE = np.empty(0, np.int64)


def ends_in_quotes(data: bytes, separator: str, starts_in_quotes: bool) -> bool:
    return bool(_scan(padded(data), ord(separator), starts_in_quotes, _NOWHERE)[0])


def runaway_quote(text: Text, separator: str) -> int | None:
    """The place of the first quote that takes in further lines without being properly closed."""
    place = _scan(text, ord(separator), False, _NOWHERE)[1]
    return None if place < 0 else int(place)


def row_starts(text: Text, separator: str, rows: int) -> NDArray[np.int64]:
    starts = np.zeros(rows, np.int64)
    _scan(text, ord(separator), False, starts)
    return starts


@text_kernel
def _scan(text: Any, separator: Any, inside: Any, starts: Any) -> Any:
    """As in Arrow's parser, a quote opens a field only as its first byte, and within one is written twice."""
    opened, runaway, spans_lines, fresh = 0, -1, False, True
    at = row = 0
    while at < len(text) - PADDING:
        byte, following = text[at], text[at + 1]
        if not inside:
            if fresh and byte == QUOTE:
                inside, opened, spans_lines = True, at, False
            fresh = byte == LINE_FEED or (byte == RETURN and following != LINE_FEED)
            row += fresh
            if fresh and row < len(starts):
                starts[row] = at + 1
            fresh |= byte == separator
        elif byte != QUOTE:
            spans_lines |= byte == LINE_FEED
        elif following == QUOTE:
            at += 1
        else:
            inside = fresh = False
            if spans_lines and runaway < 0 and following not in (separator, np.int64(LINE_FEED), np.int64(RETURN)):
                runaway = opened
        at += 1
    return inside, opened if inside and runaway < 0 else runaway
