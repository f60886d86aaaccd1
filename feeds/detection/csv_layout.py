"""Finding a CSV file's separator, its header below any titles, and its columns with decimal commas."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest

from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from ...protos.utf8 import decode_text
from .file_format import FileFormat
from .lines import NUMBER, USUAL_SEPARATORS, mostly, size_of

Rows = list[tuple[int, list[str]]]  # each row that is not empty, as the number of its last line and its cells

COMMA_NUMBER = r"[-+]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?(?:[eE][-+]?\d+)?"
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_ANY_NUMBER = re.compile(f"{NUMBER}|{COMMA_NUMBER}|(?i:true|false)")
_MISSING = re.compile(r"(?i:|n/?a|nan|null|none|\\n|[-?])")
_SEPARATORS = (*USUAL_SEPARATORS, "\x01", "::")  # also Hive's and MovieLens's
_SELDOM_IN_CELLS = ("\t", "\x01", "::")
_MOST_TITLES = 20


def csv_layout(path: str, raw_lines: list[bytes], lines: list[str], spec: InputProto) -> FileFormat:
    """Return how a table that starts with these lines is written. Raises InputError if its columns have no names."""
    separator, rows = _divided(lines, spec)
    if not rows:
        return FileFormat(path, "csv", size_of(raw_lines))
    header = _header(rows, spec.header)
    if header is None:
        names = _given_names(path, rows, spec)
        last_line = _last_title(rows, len(names))
    else:
        last_line, names = header
        titles = max((line for line, _ in rows if line < last_line), default=0)
        try:
            decode_text(b"\n".join(raw_lines[titles:last_line]))
        except UnicodeDecodeError:
            raise InputError(f"{path}, line {last_line}: the header is not UTF-8; save the file as UTF-8") from None
    body = [cells for line, cells in rows if line > last_line]
    start = size_of(raw_lines[:last_line])
    return FileFormat(path, "csv", start, separator, tuple(names), _decimal_commas(body, separator))


def _divided(lines: list[str], spec: InputProto) -> tuple[str, Rows]:
    """Choose the separator, and divide the lines at it. The job's own is taken wherever a file has it."""
    if spec.separator and mostly(lambda line: spec.separator in line, [line for line in lines if line.strip()]):
        return spec.separator, _records(lines, spec.separator)
    records = {separator: _records(lines, separator) for separator in _SEPARATORS}

    def merit(separator: str) -> tuple[int, bool, bool, int]:
        count, width = _regularity(records[separator])
        return count, width == len(spec.header), count > 0 and separator in _SELDOM_IN_CELLS, width

    separator = max(records, key=merit)
    if _regularity(records[separator]) == (0, 1):  # words between spaces, or one column
        records[" "] = _records(lines, " ")
        separator = " " if _regularity(records[" "])[0] == len(records[" "]) else ","
    return separator, records[separator]


def _records(lines: list[str], separator: str) -> Rows:
    mark = separator if len(separator) == 1 else "\x1f"
    marked = (line.replace(separator, mark) + "\n" for line in lines)
    reader = csv.reader(marked, delimiter=mark, skipinitialspace=separator != " ")
    rows = []
    with suppress(csv.Error):  # the rows so far must do; the parser will name the fault
        for row in reader:
            if any(cells := [cell.replace(mark, separator).strip() for cell in row]):
                rows.append((reader.line_num, cells))
    return rows


def _header(rows: Rows, given: Sequence[str]) -> tuple[int, list[str]] | None:
    """Return the header's last line and its names, or None if there is none.

    A job that is `given` its names still reads a file that has them as its header.
    """
    width = _regularity(rows)[1]
    table = [cells for _, cells in rows if len(cells) == width]
    used = sum(any(column) for column in zip_longest(*table))
    if given:
        known = set(map(str.casefold, given))
        headers = (row for row in rows[:_MOST_TITLES] if 2 * len(known & set(map(str.casefold, row[1]))) > len(known))
        header = next(headers, None)
        if header is None:
            return None
    else:
        # Titles fill fewer cells than the header, which may leave out only the name of an index.
        headers = (row for row in rows[:_MOST_TITLES] if sum(map(bool, row[1])) >= max(used - 1, min(used, 2)))
        header = next(headers, rows[0])
        if _is_data(header[1], [cells for line, cells in rows if line > header[0]]):
            return None
    last_line, names = header
    if len(names) >= used and not any(names[width:]):
        names = [*names, *[""] * width][: max(width, used)]
    return last_line, names


def _is_data(first: list[str], body: list[list[str]]) -> bool:
    """Tell whether a row is like those below it: no word stands above numbers, and some cell is plainly a value."""
    if [cell for cell in first if cell] == [str(number) for number in range(sum(map(bool, first)))] and len(first) > 2:
        return False  # the names that pandas gives
    is_plainly_data = False
    for cell, column in zip(first, zip_longest(*body, fillvalue=""), strict=False):
        if _MISSING.fullmatch(cell):
            continue
        is_number = _ANY_NUMBER.fullmatch(cell)
        if not is_number and mostly(_ANY_NUMBER.fullmatch, [each for each in column if each]):
            return False
        is_plainly_data |= bool(is_number and (cell in column or "." in cell))
    return is_plainly_data


def _given_names(path: str, rows: Rows, spec: InputProto) -> list[str]:
    """Return the job's names for a table with no header. Rows to score may lack the label and the weight."""
    width = _regularity(rows)[1]
    if not spec.header:
        raise InputError(
            f"{path} has no header, since its first row looks like the others; "
            f"name its {width} columns with --columns, or add a header"
        )
    unscored = {column.name.casefold() for column in spec.column if column.role in (Column.label, Column.weight)}
    for names in (list(spec.header), [name for name in spec.header if name.casefold() not in unscored]):
        if len(names) == width:
            return names
    raise InputError(
        f"{path} has {width} column{'s' * (width > 1)}, but --columns names {len(spec.header)}; "
        "give a name for each, and a --separator if it is an unusual one"
    )


def _last_title(rows: Rows, width: int) -> int:
    """Return the last of the lines above a headerless table that are words with no separator, or 0."""
    last_line = 0
    for line, cells in rows[:_MOST_TITLES]:
        if width == 1 or len(cells) > 1 or _ANY_NUMBER.fullmatch(cells[0]):
            break
        last_line = line
    return last_line


def _regularity(rows: Rows) -> tuple[int, int]:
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
    if not found or any(re.fullmatch(NUMBER, cell) and not re.fullmatch(COMMA_NUMBER, cell) for cell in cells):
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
