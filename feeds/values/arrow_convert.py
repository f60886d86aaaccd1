"""An Arrow column of any type as keys, numbers or labels, alike for a value however it is stored."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...tables.kernels.simd import lowest_bit
from ..limits import LARGEST_VALUE
from . import tokens
from .scaling import Numbers
from .tokens import Text, text_kernel

_PRINTED_ITEM = r"""(?:'([^']*)'|"([^"]*)"|([-+.\deE]+)(?:[,\s]|$)|([^,]+))[,\s]*"""
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_MARK = "\x1f"  # ASCII's own separator of items


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind))


def flattened(lists: pa.Array) -> tuple[pa.Array, NDArray[np.int64]]:
    """Return the items of all lists, and how many each has."""
    return lists.flatten(), pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def printed_lists(text: pa.Array) -> pa.Array:
    """Mark the cells that are lists as Python, NumPy or JSON print them, such as `['a', 'b']` or `[1 2]`."""
    return pc.and_(pc.starts_with(text, "["), pc.ends_with(text, "]"))


def split_items(cells: pa.Array, separator: str) -> pa.Array:
    """Split each cell into a list of its items, as the rule `by_text` does. An empty cell has none."""
    text = pc.utf8_trim_whitespace(as_text(cells))
    if separator == " ":
        text = pc.replace_substring_regex(text, r"\s\s+", " ")
    printed = printed_lists(text)
    if pc.any(printed).as_py():
        inside = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(text, 1, -1))
        inside = pc.utf8_rtrim(pc.replace_substring_regex(inside, _PRINTED_ITEM, r"\1\2\3\4" + _MARK), _MARK)
        text = pc.if_else(printed, inside, pc.replace_substring(text, separator, _MARK))
        separator = _MARK
    return pc.split_pattern(pc.if_else(pc.equal(text, ""), None, text), separator)


def as_text(cells: pa.Array) -> pa.Array:
    """Cast cells to strings, with a null as "". A float that holds a whole number is written as that integer."""
    if pa.types.is_floating(cells.type):
        values = cells.to_numpy(zero_copy_only=False).astype(np.float64)
        whole = (values == np.floor(values)) & (abs(values) < 2.0**63)
        integers = pa.array(np.where(whole, values, 0).astype(np.int64), mask=np.isnan(values)).cast(pa.string())
        cells = pc.if_else(whole | np.isnan(values), integers, cells.cast(pa.string()))
    elif pa.types.is_timestamp(cells.type):  # alike whatever the unit
        cells = pc.replace_substring_regex(cells.cast(pa.string()), r"\.0+(Z|[-+]\d+)?$", r"\1")
    cells = cells.cast(pa.binary()).view(pa.string()) if is_binary(cells.type) else cells.cast(pa.string())
    return cells.fill_null("") if cells.null_count else cells


def value_text(cells: pa.Array) -> pa.Array:
    """Cast cells to strings from which the rule `by_value` reads their values, with a null as ""."""
    kind = cells.type
    if pa.types.is_timestamp(kind):
        cells = cells.cast(pa.timestamp(kind.unit))  # in UTC
    elif pa.types.is_duration(kind):
        cells = pc.binary_join_element_wise(cells.cast(pa.int64()).cast(pa.string()), _UNIT_NAMES[kind.unit], " ")
    elif pa.types.is_floating(kind):
        # Past this size a float is printed with fewer digits than its value has, and the file must agree.
        rounded = abs(cells.to_numpy(zero_copy_only=False)) > largest_exact(kind)
        if rounded.any():
            cells = pc.if_else(rounded, cells.cast(pa.string()), as_text(cells))
    return as_text(cells)


def largest_exact(kind: pa.DataType) -> float:
    """Return the size up to which a type of float holds every whole number."""
    return {16: 2.0**11, 32: 2.0**24, 64: 2.0**53}[kind.bit_width]


def keys(cells: pa.Array, salt: np.uint64) -> NDArray[np.uint64]:
    """Hash each cell to its key by the rule `by_text`, with the salt of its column."""
    found = np.empty(len(cells), np.uint64)
    is_whole = pa.types.is_integer(cells.type) and not cells.null_count
    if is_whole and _hash_short_integers(cells.to_numpy().astype(np.uint64), salt, found):
        return found
    text, offsets = spans(cells)
    if text.max() > 127 and not is_binary(cells.type):  # an accent can be part of its letter, or follow it
        text, offsets = spans(pc.utf8_normalize(as_text(cells), "NFD"))
    _hash(text, offsets, salt, found)
    return found


def numbers(cells: pa.Array) -> Numbers:
    """Read cells as numbers: NaN where the value is missing, and infinity where it is no number or an absurd one."""
    if pa.types.is_signed_integer(cells.type):  # none is absurd
        return cells.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)  # type: ignore[no-any-return]
    if is_numeric(cells.type) or pa.types.is_boolean(cells.type):
        values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        absurd = abs(values) > LARGEST_VALUE
        return np.where(absurd, np.inf, values) if absurd.any() else values
    values = np.empty(len(cells))
    _read(*spans(cells), False, values)
    return values


def labels(cells: pa.Array, regression: bool) -> Numbers:
    """Read cells as labels, with NaN where the value is no label."""
    if regression:
        return np.nan_to_num(numbers(cells), nan=np.nan, posinf=np.nan)
    if pa.types.is_signed_integer(cells.type):  # as their text would be read, without writing it
        values = numbers(cells)
        return np.where(abs(values) <= 1, values == 1, np.nan)
    values = np.empty(len(cells))
    _read(*spans(cells), True, values)
    return values


def spans(cells: pa.Array) -> tuple[Text, NDArray[np.int32]]:
    """Return the cells' text end to end, and where each starts."""
    cells = as_text(cells)
    if not len(cells):
        return tokens.padded(b""), np.zeros(1, np.int32)
    _, edges, data = cells.buffers()
    offsets = np.frombuffer(edges, np.int32, len(cells) + 1, 4 * cells.offset)
    return tokens.padded(memoryview(data or b"")[offsets[0] : offsets[-1]]), offsets - offsets[0]


@text_kernel
def _hash(text: Any, offsets: Any, salt: Any, found: Any) -> None:
    for i in range(len(found)):
        found[i] = tokens.text_key(salt, text, np.int64(offsets[i]), np.int64(offsets[i + 1]))


@text_kernel
def _hash_short_integers(values: Any, salt: Any, found: Any) -> bool:
    """Hash integers as their text would be, without writing it. Gives up at one that is not 1 to 8 plain digits."""
    for i in range(len(found)):
        value = values[i]
        if value >= np.uint64(10**8):
            return False
        # A word's eight bytes become the digits by halves: two of four digits, four of two, and eight of one.
        high = value // np.uint64(10_000)
        word = high | (value - high * np.uint64(10_000)) << np.uint64(32)
        high = (word * np.uint64(10_486)) >> np.uint64(20) & np.uint64(0x0000007F0000007F)
        word = high | (word - high * np.uint64(100)) << np.uint64(16)
        high = (word * np.uint64(103)) >> np.uint64(10) & np.uint64(0x000F000F000F000F)
        word = high | (word - high * np.uint64(10)) << np.uint64(8)
        zeros = lowest_bit(word | np.uint64(1 << 56)) >> 3
        found[i] = tokens.word_key(salt, (word | np.uint64(0x3030303030303030)) >> np.uint64(8 * zeros), 8 - zeros)
    return True


@text_kernel
def _read(text: Any, offsets: Any, as_labels: Any, values: Any) -> None:
    for i in range(len(values)):
        start = np.int64(offsets[i])
        stop = np.int64(offsets[i + 1])
        if as_labels:
            start, stop = tokens.trimmed(text, start, stop)
            values[i] = tokens.label(text, start, stop)
        else:
            values[i] = tokens.cell_number(text, start, stop)
