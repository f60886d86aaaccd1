"""Bad rows, as a parser hands them to the reader, which skips them or names the first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from . import limits

_BAD_CLASS = "{column}: {found} is not a label; use 0 and 1, -1 and +1, or true and false, or ask for regression"
BAD_NUMBER = f"{{column}}: {{found}} is not a number between -{limits.LARGEST_VALUE:g} and {limits.LARGEST_VALUE:g}"
BAD_WEIGHT = "{column}: {found} is not a weight, which is a number from 0 up"
BAD_ID = "{column}: {found} is not an id, which is a whole number from 0 to 2^64 - 1"
TOO_LONG = f"a line is longer than the limit of {limits.LINE_BYTES:,} bytes"
TOO_MANY = f"{{column}} holds more than the limit of {limits.IDS_PER_SLOT:,} ids"


@dataclass(frozen=True)
class BadRows:
    """How many rows a parser left out, and where and why the first was bad."""

    count: int
    offset: int  # of the first, within its split: a byte of text, or a row of a table
    reason: str

    @classmethod
    def from_report(
        cls, report: NDArray[np.int64], text: NDArray[np.uint8], reasons: Sequence[str], columns: Sequence[str]
    ) -> BadRows | None:
        """Put a kernel's report into words. Returns None if it counts no bad row.

        `reasons` holds a message template for each of the kernel's fault codes, and `columns` a name for each column.
        """
        count, fault, column, start, stop = report.tolist()
        if not count:
            return None
        found = quoted(text[start:stop].tobytes().decode(errors="replace"))  # a stray byte order mark must show
        return cls(count, start, reasons[fault].format(column=columns[column], found=found))


@dataclass
class BadText(Exception):
    """A fault that ends the reading. A parser raises it where it can no longer tell rows apart."""

    offset: int
    reason: str


def bad_label(regression: bool) -> str:
    """Return the message template for a value that is no label."""
    return BAD_NUMBER if regression else _BAD_CLASS


def new_report() -> NDArray[np.int64]:
    """Make the array that `tokens.note_fault` fills: a count, and the first fault's code, column, start and stop."""
    return np.zeros(5, np.int64)


def quoted(value: object) -> str:
    """Return a value in quotes for a message, cut to 40 characters."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:40] + "...")
