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
    count: int
    place: int  # of the first, within its split: a byte of text, or a row of a table
    reason: str

    @classmethod
    def reported(
        cls, report: NDArray[np.int64], text: NDArray[np.uint8], reasons: Sequence[str], columns: Sequence[str]
    ) -> BadRows | None:
        """Put into words what a kernel noted: the count, and the first's fault, column, start and stop."""
        count, fault, column, start, stop = report.tolist()
        if not count:
            return None
        found = quoted(text[start:stop].tobytes().decode(errors="replace"))  # a stray byte order mark must show
        return cls(count, start, reasons[fault].format(column=columns[column], found=found))


@dataclass
class BadText(Exception):
    """A fault that ends the reading. A parser raises it where it can no longer tell rows apart."""

    place: int
    reason: str


def bad_label(regression: bool) -> str:
    return BAD_NUMBER if regression else _BAD_CLASS


def new_report() -> NDArray[np.int64]:
    return np.zeros(5, np.int64)


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 40 else text[:40] + "...")
