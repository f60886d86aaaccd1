"""Why a column's values are unknown: other spellings of them are tried against the model's keys."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...protos.input_pb2 import Column
from ..values.arrow_convert import value_text
from ..values.categories import items_of, keys_of
from ..values.column_names import ColumnNames
from ..values.extensions import plain_cells
from .tally import FEWEST_UNKNOWN, Finding

Knows = Callable[[NDArray[np.uint64]], NDArray[np.bool_]]

_VALUES_TRIED = 48
_LONGEST_TRIED = 64  # characters
_MOST_LOST_ZEROS = 16
_CLEAR_SHARE = 0.05  # of all values: so many mended ones are no chance, however many others stay unknown
_CLEAR_BITS = 16  # so many low bits that are all zero are no chance
_NULL_WORDS = ("", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "Null", "None", "none", "nan", "NaN", "\\N", "?", "-")
_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y.%m.%d", "%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y"),
    *("%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
_DATE_FORMATS = tuple(day + time for day in _DAYS for time in ("", " %H:%M", " %H:%M:%S"))
_EPOCH_UNITS = {10: 1, 13: 10**3, 16: 10**6, 19: 10**9}  # by the digits of a time in these years
_COULD_BE_A_DATE = re.compile(r"\w{1,9}[-/. ]\w{1,3}[-/., ]+\d{1,4}([ T][\d:]{4,8})?|(19|20)\d{6}|1\d{9}(\d{3}){0,3}")
_WHOLE_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE]\+?\d{1,2})?")
_SHORT_EXPONENT_FORM = re.compile(r"-?\d\.(\d*)[eE]\+(\d{1,2})")

_ZEROS = "Leading zeros differ. Read the column as text everywhere, as pandas does with dtype=str."
_CASE = "Letter case or spaces differ. Write the values as the training data did."
_NULLS = (
    "Missing values are written differently. pandas reads such words as missing, unless given keep_default_na=False."
)
_DATES = "Dates are written differently. Write them as the training data did; 2024-01-31 matches any date type."
_FLOATS = (
    "The ids seem to have been rounded by floats. Keep the column as text or as integers, such as pandas' Int64, "
    "from where it is first read."
)


def cells_to_diagnose(
    table: pa.Table, columns: Mapping[int, Column], suspects: set[int], rows: NDArray[np.int64]
) -> Iterator[tuple[int, pa.Array]]:
    """Yield the slot and these rows' cells of each column that is suspect or holds floats."""
    names = ColumnNames(table.column_names, "")
    for slot, column in columns.items():
        if column.name not in names:
            continue
        index = names.index(column.name)
        kind = table.field(index).type
        if slot in suspects or pa.types.is_floating(getattr(kind, "value_type", kind)):
            yield slot, plain_cells(table.column(index), column.key_rule, field=table.field(index)).take(rows)


def inexact_floats(column: Column, cells: pa.Array) -> Finding | None:
    """Return a finding if the cells are floats, and too large for every integer to have its own."""
    values = items_of(column, cells).values
    if not pa.types.is_floating(values.type):
        return None
    numbers = values.to_numpy(zero_copy_only=False)
    too_large = np.isfinite(numbers) & (abs(numbers) > 2.0 ** (np.finfo(numbers.dtype).nmant + 1))
    if not too_large.any():
        return None
    return Finding(f"{numbers[too_large.argmax()]:.0f}, as {numbers.dtype}", _FLOATS, is_certain=True)


def diagnose(column: Column, cells: pa.Array, knows: Knows) -> Finding | None:
    """Return an example of the cells' unknown values, with their likely cause; None if all are known."""
    values = items_of(column, cells).values
    texts = pc.fill_null(value_text(values).filter(~knows(keys_of(column, values))), "")
    unknown = Counter(text.decode(errors="replace") for text in texts.cast(pa.large_binary()).to_pylist())
    if not unknown:
        return None
    # The first to appear are a fair sample, and the commonest must not be missed.
    tried = dict(unknown.most_common(_VALUES_TRIED // 8)) | dict(islice(unknown.items(), _VALUES_TRIED))
    tried_rows = sum(tried.values())
    for cause, spellings in _RESPELLINGS.items():
        mended = _known_spellings(column, tried, spellings, knows)
        rows = sum(tried[value] for value in mended)
        if rows >= FEWEST_UNKNOWN and (2 * rows >= tried_rows or rows >= _CLEAR_SHARE * len(values)):
            value = max(mended, key=tried.__getitem__)
            return Finding(f"{_shown(value)}, which training had as {_shown(mended[value])}", cause, is_certain=True)
    return _guess(tried)


def _known_spellings(
    column: Column, values: Mapping[str, int], spellings: Callable[[str], Iterator[str]], knows: Knows
) -> dict[str, str]:
    """Return each value that the model knows by another spelling, with that spelling."""
    pairs = [(value, other) for value in values if len(value) <= _LONGEST_TRIED for other in spellings(value)]
    if not pairs:
        return {}
    known = knows(keys_of(column, pa.array([other for _, other in pairs])))
    return dict(pairs[index] for index in np.flatnonzero(known)[::-1])


def _guess(values: Mapping[str, int]) -> Finding:
    """Name a cause that the values suggest, where no other spelling of them is known."""
    commonest = max(values, key=values.__getitem__)
    example = _shown(commonest)
    if commonest in _NULL_WORDS:
        return Finding(example, "Values are missing here that were not in the training data.")
    if all(map(_has_lost_digits, values)) or _look_like_floats(values):
        return Finding(example, _FLOATS)
    if not commonest.isdigit() and any(_readings(commonest)):
        return Finding(example, "Either these dates are new, or the training data wrote them differently.")
    return Finding(example)


def _shown(value: str) -> str:
    if len(value) > _LONGEST_TRIED:
        return f"{value[:_LONGEST_TRIED]!r}..."
    return repr(value) if value else "an empty cell"


def _with_other_zeros(value: str) -> Iterator[str]:
    digits = value.removesuffix(".0")
    if digits.isascii() and digits.isdigit():
        yield from ("0" * zeros + str(int(digits)) for zeros in range(_MOST_LOST_ZEROS + 1))


def _in_other_case(value: str) -> Iterator[str]:
    yield from {value.strip(), value.lower(), value.upper(), value.title(), f" {value}"} - {value}


def _as_other_null(value: str) -> Iterator[str]:
    if value in _NULL_WORDS:
        yield from _NULL_WORDS


def _as_other_date(value: str) -> Iterator[str]:
    """Yield the spellings of a date that differ in shape: with its day and month swapped it is just another date."""
    for moment in set(_readings(value)):
        texts = {moment.strftime(form) for form in _DATE_FORMATS}
        texts |= {re.sub(r"(?<![\d:])0(?=\d)", "", text) for text in texts if "/" in text}  # as spreadsheets write them
        texts |= {str(int(moment.timestamp()) * unit) for unit in _EPOCH_UNITS.values()}
        yield from (text for text in sorted(texts) if _shape(text) != _shape(value))


def _readings(value: str) -> Iterator[datetime]:
    """Yield each time that a text could mean."""
    if not _COULD_BE_A_DATE.fullmatch(value):
        return
    if value.isdigit() and len(value) in _EPOCH_UNITS:
        yield datetime.fromtimestamp(int(value) // _EPOCH_UNITS[len(value)], UTC)
        return
    for form in _DATE_FORMATS:
        if form.count(":") == value.count(":"):
            with suppress(ValueError):
                yield datetime.strptime(re.sub(r"(?<=\d)T", " ", value), form).replace(tzinfo=UTC)


def _shape(text: str) -> str:
    return re.sub(r"\d", "0", text)


def _has_lost_digits(value: str) -> bool:
    """Tell whether a number is written as a spreadsheet shortens a long one: 1.08775E+11."""
    match = _SHORT_EXPONENT_FORM.fullmatch(value)
    return match is not None and len(match[1]) < int(match[2])


def _look_like_floats(values: Mapping[str, int]) -> bool:
    """Tell whether large whole numbers all lack the low bits that a float would have dropped."""
    numbers = [int(Decimal(value)) for value in values if _WHOLE_NUMBER.fullmatch(value[:_LONGEST_TRIED])]
    for precision in (24, 53):
        dropped = [max(number.bit_length() - precision, 0) for number in numbers]
        if sum(dropped) >= _CLEAR_BITS and all(n % 2**bits == 0 for n, bits in zip(numbers, dropped, strict=True)):
            return True
    return False


_RESPELLINGS: dict[str, Callable[[str], Iterator[str]]] = {
    _NULLS: _as_other_null,
    _ZEROS: _with_other_zeros,
    _CASE: _in_other_case,
    _DATES: _as_other_date,
}
