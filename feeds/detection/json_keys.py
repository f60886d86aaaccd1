"""The columns of JSON Lines, which are the keys of its objects. A nested object's are named like `user.age`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any


def keys_in(lines: Iterable[bytes]) -> tuple[str, ...]:
    """Return the columns that have a value in some line, in the order in which they come. Bad lines have none."""
    names: dict[str, None] = {}
    for line in lines:
        with suppress(ValueError, RecursionError):
            names |= {name: None for name, _ in values_in(line)}
    return tuple(names)


def values_in(line: bytes) -> Iterator[tuple[str, Any]]:
    """Yield a line's columns and their values, with numbers as text. Raises ValueError unless it is an object."""
    row = json.loads(line, parse_int=str, parse_float=str, parse_constant=str)
    if not isinstance(row, dict):
        raise ValueError("it is another kind of value")
    return _flattened(row, "")


def _flattened(row: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value
