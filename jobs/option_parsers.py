"""Parsers for the values of options. Each takes a flag's text or a Python value.

A parser refuses a value with a ValueError whose text completes the sentence "it must be ...".
"""

import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

_INT32 = 2**31 - 1
_UNITS = {"": 0, "K": 1, "M": 2, "G": 3, "T": 4}


def integer(least: int, most: int = _INT32) -> Callable[[Any], int]:
    """Make a parser of whole numbers from `least` to `most`, both included."""

    def parse(value: Any) -> int:
        if isinstance(value, bool) or not re.fullmatch(r"-?\d{1,20}", str(value)) or not least <= int(value) <= most:
            raise ValueError(f"a whole number from {least} to {most:,}")
        return int(value)

    return parse


def non_negative(value: Any) -> float:
    """Parse a number, 0 or more, that a float32 can hold."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 <= number < 1e38:
        raise ValueError("a number, 0 or more")
    return number


def one_of(*choices: str) -> Callable[[Any], str]:
    """Make a parser that accepts these words, in any letter case."""

    def parse(value: Any) -> str:
        choice = str(value).lower()
        if choice not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return choice

    return parse


def function(value: Any) -> Any:
    if not callable(value):
        raise ValueError("a function")
    return value


def functions(value: Any) -> list[Any]:
    listed = list(value) if isinstance(value, Iterable) else [value]
    if not all(map(callable, listed)):
        raise ValueError("a list of functions")
    return listed


def name_or_function(*choices: str) -> Callable[[Any], Any]:
    """Make a parser that accepts these words, or anything that can be called."""
    return lambda value: value if callable(value) else one_of(*choices)(value)


def switch(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("True or False")
    return bool(value)


def path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("a path")
    return str(os.fspath(value))


def local_folder(value: Any) -> str:
    """Parse a folder that every node has for itself, and make it absolute."""
    if "://" in (folder := path(value)):
        raise ValueError("a folder on the nodes' own disks")
    return os.path.abspath(os.path.expanduser(folder))


def column(value: Any) -> str:
    if not isinstance(value, str | numbers.Integral):
        raise ValueError("a column's name")
    return str(value)


def names(value: Any) -> list[str]:
    """Parse a list, text with commas, or a single value. Empty names are dropped."""
    if isinstance(value, str):
        value = value.split(",")
    elif not isinstance(value, Iterable):
        value = [value]
    return [name for name in map(str, value) if name]


def labels(value: Any) -> str:
    """Parse one column's name or a list of them, into text with commas."""
    try:
        return ",".join(map(column, [value] if isinstance(value, str) or not isinstance(value, Iterable) else value))
    except ValueError:
        raise ValueError("a column's name, or a list of them") from None


def tasks(value: Any) -> list[dict[str, Any]]:
    """Parse a mapping of labels to their kinds, or texts such as `watch=regression`, into `Task`s."""
    if isinstance(value, Mapping):
        pairs = [(str(label), str(kind)) for label, kind in value.items()]
    else:
        texts = [text for each in ([value] if isinstance(value, str) else names(value)) for text in names(each)]
        pairs = [text.rpartition("=")[::2] for text in texts]
    if not all(label and kind.lower() in ("binary", "regression") for label, kind in pairs):
        raise ValueError("a label and its kind, such as watch=regression or click=binary")
    return [{"label": label, "regression": kind.lower() == "regression"} for label, kind in pairs]


def separator(value: Any) -> str:
    """Parse what divides cells. A tab is hard to type in a shell, so it may be spelled `\\t` or `tab`."""
    if not isinstance(value, str) or not value or len(value) > 16 or re.search('["\r\n]', value):
        raise ValueError("1 to 16 characters, with no quote or line end")
    return "\t" if value.lower() == "tab" else value.replace("\\t", "\t")


def name_sets(value: Any) -> list[dict[str, list[str]]]:
    """Parse one or more sets of two or more names, each a list or text with commas, into `ColumnSet`s."""
    sets = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    if sets and all(isinstance(each, str) and "," not in each for each in sets):
        sets = [sets]
    parsed = [names(each) for each in sets]
    if any(len(each) < 2 for each in parsed):
        raise ValueError("two or more columns, such as item_id,history")
    return [{"column": each} for each in parsed]


def widths(value: Any) -> list[int]:
    try:
        return [integer(1, 1 << 20)(width.strip()) for width in names(value) or [""]]
    except ValueError:
        raise ValueError("layer widths, such as 64,32") from None


def size_in_bytes(value: Any) -> int:
    size = 0.0
    if match := re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([KMGT]?)(I?)B?", str(value).upper()):
        base = 1024 if match[3] else 1000
        size = float(match[1]) * base ** _UNITS[match[2]]
    if not 1 <= size < 2**62:
        raise ValueError("a size, such as 2GB or 500MiB")
    return int(size)


def assignments(value: Any) -> list[str]:
    """Parse a mapping of job fields, or one or more texts, into texts of the form FIELD=VALUE."""
    if isinstance(value, Mapping):
        return [f"{field}={_as_text(assigned)}" for field, assigned in value.items()]
    if not isinstance(value, Iterable):
        raise ValueError('a mapping or a list, such as {"window": 8}')
    return [value] if isinstance(value, str) else list(map(str, value))


def _as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def is_rows(value: Any) -> bool:
    """Tell a list of rows, each a mapping with some single value, from a list of tables, each a mapping of columns."""
    if not (isinstance(value, list | tuple) and value and isinstance(value[0], Mapping)):
        return False
    return any(isinstance(cell, str | bytes) or not isinstance(cell, Iterable) for cell in value[0].values())


def data(value: Any) -> list[Any]:
    """Make a list of one or more paths, as text, or of tables of any kind. A list of rows is one table."""
    if is_rows(value):
        return [value]
    parts = list(value) if isinstance(value, list | tuple) else [value]
    return [os.fspath(part) if isinstance(part, os.PathLike) else part for part in parts]


def data_by_column(value: Any) -> dict[str, list[Any]]:
    """Parse a mapping of columns to data, or one or more texts of the form COL=PATH."""
    if isinstance(value, Mapping):
        return {str(name): data(given) for name, given in value.items()}
    texts = [value] if isinstance(value, str) else value if isinstance(value, list | tuple) else [None]
    found: dict[str, list[Any]] = {}
    for text in texts:
        name, _, given = text.partition("=") if isinstance(text, str) else ("", "", "")
        if not (name and given):
            raise ValueError('a column and its table, as in item_id=vectors.parquet or {"item_id": frame}')
        found.setdefault(name, []).append(given)
    return found


REPEATED = (assignments, data_by_column, name_sets, tasks)  # whose flags may be given several times
