"""What the ways of telling a format from a file's first lines have in common."""

from collections.abc import Callable, Sequence
from typing import Any

NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
USUAL_SEPARATORS = "\t,;|"


def mostly(test: Callable[[Any], object], rows: Sequence[Any]) -> bool:
    """Return whether at least half of the rows pass the test.

    A bad row must not hide a file's format, or its error could not name the line.
    """
    return bool(rows) and 2 * sum(bool(test(row)) for row in rows) >= len(rows)


def size_of(raw_lines: Sequence[bytes]) -> int:
    """Return how many bytes these lines take, with their ends."""
    return sum(len(line) + 1 for line in raw_lines)
