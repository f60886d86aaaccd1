"""Telling a text file's format, separator and header from its first lines."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from ...protos.errors import InputError
from ...protos.utf8 import decode_text
from .file_format import CRITEO_COLUMNS, FileFormat

_MOST_TITLES = 20
_SEPARATORS = "\t,;|"
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_LABEL = rf"(?:{_NUMBER}|(?i:true|false))"
_PAIRS = {
    "libsvm": re.compile(rf"(?:{_LABEL}\s+)?(?:qid:\S+\s+)?(?:\d+:{_NUMBER}\s+)+"),
    "libffm": re.compile(rf"(?:{_LABEL}\s+)?(?:\d+:\d+:{_NUMBER}\s+)+"),
    "slot": re.compile(rf"(?:[^\s:,;]+:{_NUMBER}\s+)+"),
}
_INTEGER_OR_EMPTY = re.compile(r"(?:[-+]?\d+(?:\.0*)?)?")
_HEX_OR_EMPTY = re.compile(r"(?:[0-9a-fA-F]{8})?")
COMMA_NUMBER = r"[-+]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?(?:[eE][-+]?\d+)?"
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def detect_format(path: str, raw_lines: list[bytes], format: str) -> FileFormat:
    """Return how a file that starts with these lines is written. It is in `format`, if that is given."""
    lines = [decode_text(line, strict=False) for line in raw_lines]
    filled = [line for line in lines if line.strip() and not line.startswith("#")]
    if not format:
        pairs = [line.partition("#")[0].lstrip() + " " for line in filled[:20] if ":" in line]
        format = next((name for name, form in _PAIRS.items() if _mostly(form.fullmatch, pairs)), "")
    if format in _PAIRS:
        return FileFormat(path, format)
    if format in ("", "criteo") and (file_format := _criteo(path, raw_lines, lines, certain=bool(format))):
        return file_format
    if format == "multislot" or (not format and _mostly(slots_of, filled[:20])):
        counts = Counter(len(slots) for line in filled[:20] if (slots := slots_of(line)))
        slot_count = max(counts, key=counts.__getitem__, default=0)
        return FileFormat(path, "multislot", names=tuple(f"slot{i}" for i in range(slot_count)))
    return _csv(path, raw_lines, lines)


def slots_of(line: str) -> list[list[str]] | None:
    """Return the values in each slot of a MultiSlot line, or None if it is no such line."""
    words = line.split()
    slots = []
    at = 0
    while at < len(words):
        if not (words[at].isdecimal() and len(words[at]) < 10):
            return None
        slots.append(words[at + 1 : at + 1 + int(words[at])])
        at += 1 + int(words[at])
    return slots if at == len(words) else None


def _mostly(test: Callable[[Any], object], rows: Sequence[Any]) -> bool:
    """Return whether at least half of the rows pass the test.

    A bad row must not hide a file's format, or its error could not name the line.
    """
    return bool(rows) and 2 * sum(bool(test(row)) for row in rows) >= len(rows)


def _size(raw_lines: list[bytes]) -> int:
    return sum(len(line) + 1 for line in raw_lines)


def _criteo(path: str, raw_lines: list[bytes], lines: list[str], certain: bool) -> FileFormat | None:
    """Return how these lines are written if they are Criteo's, else None. `certain` means the user said they are."""
    separator = max(_SEPARATORS, key=lambda each: sum(line.count(each) for line in lines))
    rows = [[field.strip(' "\r') for field in line.split(separator)] for line in lines]
    first = next((i for i, row in enumerate(rows) if sum(map(bool, row)) > 3 or re.fullmatch(_LABEL, row[0])), 0)
    names = [name.casefold() for name in rows[first] if name]
    usual = [name.casefold() for name in CRITEO_COLUMNS]
    has_header = len(names) > 3 and not any(re.fullmatch(_NUMBER, name) for name in names[:14]) and all(rows[first][:4])
    body = [row for row in rows[first + has_header :] if any(row)]
    if has_header:
        has_label = len(names) != len(usual) - 1
        in_order = names[-39:] == usual[1:] and len(names) <= len(usual)
        if not in_order and (not certain or len(names) not in (39, 40) or set(names) >= set(usual[1:])):
            return None
    else:
        # Without a label the first category lies where the last integer would.
        shifted = sum(13 < len(row) < 40 and not _INTEGER_OR_EMPTY.fullmatch(row[13]) for row in body)
        has_label = 2 * shifted <= len(body)

    def fits(row: list[str]) -> bool:
        numbers = row[has_label : has_label + 13]
        categories = row[has_label + 13 :]
        hexadecimal = any(categories) and all(map(_HEX_OR_EMPTY.fullmatch, categories))
        if all(map(_INTEGER_OR_EMPTY.fullmatch, numbers)):
            return len(categories) == 26 or hexadecimal
        return hexadecimal and len(categories) == 26 and not has_header  # the parser will name the bad number

    if not (certain or _mostly(fits, body) or (body and not has_header and fits(body[0]))):
        return None
    columns = CRITEO_COLUMNS if has_label else CRITEO_COLUMNS[1:]
    return FileFormat(path, "criteo", _size(raw_lines[: first + has_header]), separator, columns)


def _csv(path: str, raw_lines: list[bytes], lines: list[str]) -> FileFormat:
    """Find the separator, the header below any titles, and the columns with decimal commas."""
    records = {separator: _records(lines, separator) for separator in _SEPARATORS}
    separator = max(records, key=lambda each: _regularity(records[each]))
    rows = records[separator]
    if _regularity(rows) == (0, 1):  # words between spaces, or one column
        records[" "] = _records(lines, " ")
        separator = " " if _regularity(records[" "])[0] == len(records[" "]) else ","
        rows = records[separator]
    if not rows:
        return FileFormat(path, "csv", _size(raw_lines))
    width = _regularity(rows)[1]
    table = [cells for _, cells in rows if len(cells) == width]
    used = sum(any(column) for column in zip_longest(*table))
    # Titles fill fewer cells than the header, which may leave out only the name of an index.
    last_line, names = next(
        (row for row in rows[:_MOST_TITLES] if sum(map(bool, row[1])) >= max(used - 1, min(used, 2))), rows[0]
    )
    titles = max((line for line, _ in rows if line < last_line), default=0)
    try:
        decode_text(b"\n".join(raw_lines[titles:last_line]))
    except UnicodeDecodeError:
        raise InputError(f"{path}, line {last_line}: the header is not UTF-8; save the file as UTF-8") from None
    if len(names) >= used and not any(names[width:]):
        names = [*names, *[""] * width][: max(width, used)]
    body = [cells for line, cells in rows if line > last_line]
    start = _size(raw_lines[:last_line])
    return FileFormat(path, "csv", start, separator, tuple(names), _decimal_commas(body, separator))


def _records(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """Return each row that is not empty, as the number of its last line and its cells."""
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=separator != " ")
    rows = []
    with suppress(csv.Error):  # the rows so far must do; the parser will name the fault
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows.append((reader.line_num, cells))
    return rows


def _regularity(rows: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """Return how many rows have the commonest width above one, and that width."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    return count, width


def _decimal_commas(rows: list[list[str]], separator: str) -> tuple[int, ...]:
    """Return the columns in which a comma is the decimal mark.

    One column with decimal commas speaks for the rest, unless another plainly has decimal points.
    """
    columns = [[cell for cell in column if cell] for column in zip_longest(*rows)]
    found = tuple(index for index, cells in enumerate(columns) if _has_decimal_commas(cells, separator))
    cells = (cell for column in columns for cell in column if "." in cell)
    if not found or any(re.fullmatch(_NUMBER, cell) and not re.fullmatch(COMMA_NUMBER, cell) for cell in cells):
        return found
    return tuple(range(len(columns)))


def _has_decimal_commas(cells: list[str], separator: str) -> bool:
    numbers = [cell for cell in cells if any(map(str.isdigit, cell))]
    if not all(re.fullmatch(COMMA_NUMBER, cell) for cell in numbers):
        return False
    # Nothing writes both 7 and 1.250 with a decimal point, so those points mark thousands.
    padded = any("." not in cell for cell in numbers) and any("." in cell and cell[-1] == "0" for cell in numbers)
    if separator == ";" and (padded or any(cell.count(".") == 2 for cell in numbers)):
        return True
    return any("," in cell and not _COULD_BE_THOUSANDS.fullmatch(cell) for cell in numbers)
