"""The key rule `by_value`: all the ways in which programs print one value give one key.

Saved models depend on this rule, so it never changes; docs/columns.md spells it out. Ordinary text has the same key as
by the rule `by_text`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...tables.kernels.hashing import mix
from ...tables.kernels.jit import kernel
from . import times, tokens
from .tokens import (
    LOWER_CASE,
    MINUS,
    PADDING,
    PLUS,
    POINT,
    QUOTE,
    SPACE,
    ZERO,
    is_digit,
    text_helper,
    text_inline,
    text_key,
    word_at,
    word_key,
    word_of,
)

# A value that is not hashed as text has one of these in place of its length.
_INSTANT, _SPAN, _FRACTION = -1, -2, -3
_UUID_SIZE = 36
_MOST_DIGITS = 40  # of a whole number that is written with an exponent
_APOSTROPHE, _BACKSLASH, _B, _E, _P, _X = b"'\\bePx"
_NULL_WORDS = (word_of(b"nan"), word_of(b"NaN"), times.NOT_A_TIME, word_of(b"<NA>"))
_COLONS = word_of(b":" * 8)
_ONES = word_of(b"\x01" * 8)
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_HEX_VALUES = np.array([b"0123456789abcdef".find(bytes([byte]).lower()) for byte in range(256)], np.int8)
_ESCAPED = np.frombuffer(bytes.maketrans(b"tnr", b"\t\n\r"), np.uint8)
_OPENS_A_VALUE = np.array([byte in b"0123456789+-. \t\r<" for byte in range(256)])

_buffered_helper = partial(text_helper, allocates=True)


def value_kernel(function: Callable[..., Any], *, nogil: bool = True) -> Any:
    """Compile a kernel whose cached build is dropped when the code that reads values changes."""
    return kernel(function, inlines=[__file__, times.__file__, tokens.__file__], nogil=nogil)


@text_inline
def value_key(salt: Any, text: Any, start: Any, stop: Any) -> Any:
    """Return the key of a category. The text is hashed as it stands, unless it could be another value's spelling."""
    size = stop - start
    word = word_at(text, start, min(size, 8))
    key = word_key(salt, word, size)
    first = word & np.uint64(0xFF)
    if size <= 8:
        if is_plain_word(word, size):
            return key
    else:
        marks = _marks(word, 8)
        capitals = ~word & LOWER_CASE  # among the bytes of a UUID, only capitals lack this bit
        for at in range(start + 8, stop, 8):
            part = word_at(text, at, min(stop - at, 8))
            marks |= tokens.below_zero(part, min(stop - at, 8))
            capitals |= (part >> np.uint64(1)) & ~part & LOWER_CASE
            key = mix(key ^ part)
        if (marks == 0) & (first != _P):
            return key
        if size == _UUID_SIZE and _has_uuid_hyphens(text, start):
            return _uuid_key(salt, text, start, key) if capitals else key
    opens = _OPENS_A_VALUE[first] | (first == _P) | _is_printed_bytes(text, start, stop)
    if opens | (text[stop - 1] <= SPACE) | _is_special_word(word, size):
        return _respelled_key(salt, text, start, stop)
    return key


@text_inline
def is_plain_word(word: Any, size: Any) -> Any:
    """Tell, with no branch, whether a text of up to eight bytes is sure to have its `word_key`."""
    return (_marks(word, size) == 0) & (word & np.uint64(0xFF) != _P) & (not _is_special_word(word, size))


@text_inline
def _marks(word: Any, size: Any) -> Any:
    """Mark the bytes that no plain word or integer has: those before "0", and a colon."""
    colons = word ^ _COLONS
    return tokens.below_zero(word, size) | ((colons - _ONES) & ~colons & tokens.HIGH_BITS)


@text_inline
def _is_special_word(word: Any, size: Any) -> Any:
    """Tell whether a text could be true, false or a word for a missing value."""
    return (np.uint64(size - 3) <= np.uint64(2)) & (tokens.is_truth_value(word, size) | _is_null_word(word))


@text_inline
def _is_null_word(word: Any) -> Any:
    return (word == _NULL_WORDS[0]) | (word == _NULL_WORDS[1]) | (word == _NULL_WORDS[2]) | (word == _NULL_WORDS[3])


@text_inline
def _is_printed_bytes(text: Any, start: Any, stop: Any) -> Any:
    quote = text[start + 1]
    quoted = ((quote == _APOSTROPHE) | (quote == QUOTE)) & (text[stop - 1] == quote)
    return (text[start] == _B) & quoted & (stop - start >= 3)


@text_inline
def _has_uuid_hyphens(text: Any, at: Any) -> Any:
    return (text[at + 8] == MINUS) & (text[at + 13] == MINUS) & (text[at + 18] == MINUS) & (text[at + 23] == MINUS)


@text_inline
def _pair_key(salt: Any, kind: Any, first: Any, second: Any) -> Any:
    return mix(word_key(salt, np.uint64(first), np.int64(kind)) ^ np.uint64(second))


@text_helper
def _respelled_key(salt: Any, text: Any, start: Any, stop: Any) -> Any:
    start, stop = tokens.trimmed(text, start, stop)
    size = stop - start
    word = word_at(text, start, min(size, 8))
    if size == 0 or (size <= 4 and _is_null_word(word)):
        return word_key(salt, np.uint64(0), 0)
    if tokens.is_truth_value(word, size):
        return word_key(salt, np.uint64(ZERO + (size == len("true"))), 1)
    if size == _UUID_SIZE and _has_uuid_hyphens(text, start):
        return _uuid_key(salt, text, start, text_key(salt, text, start, stop))
    if _is_printed_bytes(text, start, stop):
        return _printed_bytes_key(salt, text, start + 2, stop - 1)
    found, key = _number_key(salt, text, start, stop)
    if found:
        return key
    found, seconds, nanoseconds = times.instant(text, start, stop)
    if found:
        return _pair_key(salt, _INSTANT, seconds, nanoseconds)
    found, nanoseconds = times.span(text, start, stop)
    return _pair_key(salt, _SPAN, nanoseconds, 0) if found else text_key(salt, text, start, stop)


@text_helper
def _uuid_key(salt: Any, text: Any, start: Any, otherwise: Any) -> Any:
    """Return the key of a UUID in lower case, or `otherwise` if its digits are not hexadecimal."""
    digits = 0
    for at in range(start, start + _UUID_SIZE):
        digits += _HEX_VALUES[text[at]] >= 0
    key = word_key(salt, word_at(text, start, 8) | LOWER_CASE, _UUID_SIZE)
    for at in range(start + 8, start + 32, 8):
        key = mix(key ^ (word_at(text, at, 8) | LOWER_CASE))
    key = mix(key ^ (word_at(text, start + 32, 4) | LOWER_CASE >> np.uint64(32)))
    return key if digits == 32 else otherwise


@text_inline
def _after_digits(text: Any, at: Any, stop: Any) -> Any:
    while at < stop and is_digit(text[at]):
        at += 1
    return at


@text_inline
def _number_key(salt: Any, text: Any, start: Any, stop: Any) -> Any:
    """Return whether the text is a decimal number, and its key. A whole number has that of its plain digits.

    Leading zeros make it no number. An exponent counts only after a point or with a sign, unlike that of `12e45678`.
    """
    negative = text[start] == MINUS
    first = start + (negative | (text[start] == PLUS))
    point = _after_digits(text, first, stop)
    has_point = point < stop and text[point] == POINT
    end = _after_digits(text, point + 1, stop) if has_point else point
    if end - first == has_point or (point - first > 1 and text[first] == ZERO):
        return False, salt
    power = np.int64(0)
    if end < stop:
        signed = text[end + 1] == PLUS or text[end + 1] == MINUS
        written, good = tokens.whole_number(text, end + 1 + signed, stop)
        if not (good and text[end] | 0x20 == _E and (has_point or signed) and written < np.uint64(400)):
            return False, salt
        power = -np.int64(written) if text[end + 1] == MINUS else np.int64(written)
    last = end
    while last > first and (text[last - 1] == ZERO or text[last - 1] == POINT):
        last -= 1
    if last == first:
        return True, word_key(salt, np.uint64(ZERO), 1)
    if end == stop and last <= point:
        return True, text_key(salt, text, first - negative, point)
    power += point - last + (last > point)
    digits = np.uint64(0)
    for at in range(first, last):
        if digits >= np.uint64(10**18):
            return False, salt
        if at != point:
            digits = digits * np.uint64(10) + np.uint64(text[at] - ZERO)
    if power >= 0:
        return power < _MOST_DIGITS, _whole_key(salt, negative, digits, min(power, _MOST_DIGITS))
    if end < stop and end - first > 18:  # np.savetxt prints more digits than a float has: 1.000000000000000056e-01
        while digits >= np.uint64(10**15) or digits % np.uint64(10) == 0:
            digits = (digits + np.uint64(5 * (digits < np.uint64(10**16)))) // np.uint64(10)
            power += 1
    return True, _pair_key(salt, _FRACTION, digits, 2 * power + negative)


@_buffered_helper
def _whole_key(salt: Any, negative: Any, digits: Any, zeros: Any) -> Any:
    """Return the key of the integer that is written as `digits` and then so many zeros."""
    stop = 21 + _MOST_DIGITS
    written = np.full(stop + PADDING, ZERO, np.uint8)
    start = stop - zeros
    while digits:
        start -= 1
        written[start] += digits % np.uint64(10)
        digits //= np.uint64(10)
    written[start - 1] = MINUS
    return text_key(salt, written, start - negative, stop)


@text_inline
def is_uuid_bytes(text: Any, start: Any, stop: Any) -> Any:
    """Tell whether bytes are as many as a UUID has, and are not printable ASCII."""
    unprintable = False
    for at in range(start, stop if stop - start == 16 else start):
        unprintable |= (text[at] < SPACE) | (text[at] > 126)
    return unprintable


@_buffered_helper
def uuid_bytes_key(salt: Any, text: Any, start: Any) -> Any:
    """Return the key of the UUID that has these 16 bytes."""
    written = np.full(_UUID_SIZE + PADDING, MINUS, np.uint8)
    for i in range(16):
        at = 2 * i + (i >= 4) + (i >= 6) + (i >= 8) + (i >= 10)
        written[at] = _HEX_DIGITS[text[start + i] >> 4]
        written[at + 1] = _HEX_DIGITS[text[start + i] & 15]
    return text_key(salt, written, np.int64(0), np.int64(_UUID_SIZE))


@_buffered_helper
def _printed_bytes_key(salt: Any, text: Any, at: Any, stop: Any) -> Any:
    """Return the key of the bytes that Python prints between the quotes of `b'...'`."""
    written = np.zeros(stop - at + PADDING, np.uint8)
    size = np.int64(0)
    while at < stop:
        if text[at] != _BACKSLASH:
            written[size] = text[at]
            at += 1
        elif text[at + 1] == _X:
            written[size] = 16 * _HEX_VALUES[text[at + 2]] + _HEX_VALUES[text[at + 3]]
            at += 4
        else:
            written[size] = _ESCAPED[text[at + 1]]
            at += 2
        size += 1
    start = np.int64(0)
    if is_uuid_bytes(written, start, size):
        return uuid_bytes_key(salt, written, start)
    return text_key(salt, written, start, size)
