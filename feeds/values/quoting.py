"""Where CSV rows start, given that a quoted field may hold line ends."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..bad_rows import BadText
from .tokens import LINE_FEED, PADDING, QUOTE, RETURN, SPACE, Text, padded, text_kernel

_NOWHERE = np.empty(0, np.int64)
_NO_COPY = np.empty(0, np.uint8)
_MARK = b"\x1f"  # ASCII's own separator


def stand_in(separator: str) -> bytes:
    """Return what kernels and Arrow see in place of a separator: one byte, padded with spaces to the same length."""
    written = separator.encode()
    return written if len(written) == 1 else _MARK.ljust(len(written))


def with_stand_in(text: Text, separator: str) -> Text:
    """Return the text with `stand_in` for each separator, at the same offsets. It is a copy only if that differs."""
    if stand_in(separator) == separator.encode():
        return text
    return padded(text[: -PADDING - 1].tobytes().replace(separator.encode(), stand_in(separator)))


def ends_in_quotes(data: bytes, separator: str, starts_in_quotes: bool) -> bool:
    """Return whether CSV text ends inside a quoted field."""
    text = with_stand_in(padded(data), separator)
    return bool(_scan(text, stand_in(separator)[0], starts_in_quotes, _NOWHERE, _NO_COPY)[0])


def with_quotes_first(text: Text, separator: str) -> Text:
    """Return a copy of text `with_stand_in`, in which `a, "b"` is `a," b"`. Raises BadText for an unclosed quote.

    Arrow sees a quote only as a field's first byte, and cells are trimmed later.
    """
    copy = text.copy()
    _, runaway = _scan(text, stand_in(separator)[0], False, _NOWHERE, copy)
    if runaway >= 0:
        raise BadText(int(runaway), 'a quote opens here and is not closed; write a quote inside a field as ""')
    return copy


def row_starts(text: Text, separator: str, rows: int) -> NDArray[np.int64]:
    """Return the offsets at which the first `rows` rows start."""
    starts = np.zeros(rows, np.int64)
    _scan(with_stand_in(text, separator), stand_in(separator)[0], False, starts, _NO_COPY)
    return starts


@text_kernel
def _scan(text: Any, separator: Any, inside: Any, starts: Any, copy: Any) -> Any:
    """Follow the quotes through CSV text, filling in `starts` and mending `copy` unless they are empty.

    A quote opens a field only after nothing but spaces, and within one is written twice. Returns whether the text ends
    in quotes, and the first quote that takes in further lines without being well closed, or -1.
    """
    opened = 0
    runaway = -1
    spans_lines = False
    at = row = field = 0  # `field` is where the field starts, or -1 once it has more than spaces
    while at < len(text) - PADDING:
        byte = text[at]
        following = text[at + 1]
        if not inside:
            if field >= 0 and byte == QUOTE:
                inside = True
                opened = at
                spans_lines = False
                if len(copy):
                    copy[at] = SPACE
                    copy[field] = QUOTE
            ends_row = byte == LINE_FEED or (byte == RETURN and following != LINE_FEED)
            row += ends_row
            if ends_row and row < len(starts):
                starts[row] = at + 1
            if ends_row or byte == separator:
                field = at + 1
            elif byte != SPACE:
                field = -1
        elif byte != QUOTE:
            spans_lines |= byte == LINE_FEED
        elif following == QUOTE:
            at += 1
        else:
            inside = False
            field = -1
            if spans_lines and runaway < 0 and following not in (separator, np.int64(LINE_FEED), np.int64(RETURN)):
                runaway = opened
        at += 1
    return inside, opened if inside and runaway < 0 else runaway
