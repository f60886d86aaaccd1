"""Reading dates, times and durations from text, in the forms that programs print and that mean only one thing."""

from __future__ import annotations

from typing import Any

import numpy as np

from .tokens import (
    COLON,
    LOWER_CASE,
    MINUS,
    PLUS,
    POINT,
    SPACE,
    ZERO,
    cell_number,
    is_digit,
    text_helper,
    text_inline,
    trimmed,
    word_at,
    word_of,
)

HOUR = 3600  # in seconds
DAY = 24 * HOUR
SECOND = 10**9  # in nanoseconds
NOT_A_TIME = word_of(b"NaT")
_NONE = -1
_LONGEST_SPAN = 9e18  # nanoseconds that fit 64 bits: 285 years
_EARLIEST_EPOCH = 1e8  # in 1973; a smaller number, such as 20240131, is something else
_LATEST_EPOCH = 1e11  # in seconds; a larger number is in a finer unit
_SLASH, _COMMA, _T, _Z, _P, _D, _H, _M, _S = b"/,TZPDHMS"
_AM, _PM, _UTC = map(word_of, (b" am", b" pm", b"UTC"))
_UNITS = {
    b"week": 7 * DAY * SECOND,
    b"day": DAY * SECOND,
    b"hour": HOUR * SECOND,
    b"minute": 60 * SECOND,
    b"min": 60 * SECOND,
    b"second": SECOND,
    b"sec": SECOND,
    b"millisecond": 10**6,
    b"microsecond": 10**3,
    b"nanosecond": 1,
}
_UNIT_WORDS = np.array([word_of(unit + plural) for unit in _UNITS for plural in (b"", b"s")])
_UNIT_SIZES = np.repeat(np.array(list(_UNITS.values()), np.int64), 2)


@text_inline
def _is_at(text: Any, at: Any, stop: Any, byte: Any) -> Any:
    return (at < stop) & (text[at] == byte)


@text_inline
def _digits(text: Any, at: Any, stop: Any, most: Any) -> Any:
    """Read up to `most` digits. Returns their value, or _NONE if there are none, and where they end."""
    value = np.int64(0)
    end = np.int64(at)
    while end < min(stop, at + most) and is_digit(text[end]):
        value = value * 10 + np.int64(text[end]) - ZERO
        end += 1
    return value if end > at else _NONE, end


@text_inline
def _fraction(text: Any, at: Any, stop: Any) -> Any:
    """Read a point and its digits, if they are here. Returns them in billionths, and where they end."""
    if not _is_at(text, at, stop, POINT):
        return 0, at
    value, end = _digits(text, at + 1, stop, 9)
    return max(value, 0) * 10 ** (10 - (end - at)), end


@text_helper
def _clock(text: Any, at: Any, stop: Any) -> Any:
    """Read `9:30`, `09:30:00.25` or `9:30:00 PM`. Returns the nanoseconds since midnight or _NONE, and the end."""
    hours, colon = _digits(text, at, stop, 2)
    minutes, end = _digits(text, colon + 1, stop, 2)
    if hours < 0 or text[colon] != COLON or end != colon + 3 or minutes > 59:
        return _NONE, at
    seconds = nanoseconds = 0
    if _is_at(text, end, stop, COLON):
        seconds, end = _digits(text, end + 1, stop, 2)
        if end != colon + 6 or seconds > 59:
            return _NONE, at
        nanoseconds, end = _fraction(text, end, stop)
    half = word_at(text, end, 3) | LOWER_CASE >> np.uint64(40)
    if end + 3 <= stop and half in (_AM, _PM):
        hours = hours % 12 + 12 * (half == _PM)
        end += 3
    return (hours * HOUR + minutes * 60 + seconds) * SECOND + nanoseconds, end


@text_inline
def _zone(text: Any, at: Any, stop: Any) -> Any:
    """Read `Z`, ` UTC`, `+01`, `+0100` or `+01:00`, if it is here. Returns the seconds ahead of UTC, and the end."""
    at += _is_at(text, at, stop, SPACE)
    if _is_at(text, at, stop, _Z):
        return 0, at + 1
    if at + 3 <= stop and word_at(text, at, 3) == _UTC:
        return 0, at + 3
    hours, end = _digits(text, at + 1, stop, 2)
    if hours < 0 or not (text[at] == PLUS or text[at] == MINUS):
        return 0, at
    minutes, end = _digits(text, end + _is_at(text, end, stop, COLON), stop, 2)
    ahead = hours * HOUR + max(minutes, 0) * 60
    return ahead if text[at] == PLUS else -ahead, end


@text_inline
def _days_since_1970(year: Any, month: Any, day: Any) -> Any:
    year -= month < 3  # a year that starts in March ends with its leap day
    since_march = (153 * ((month + 9) % 12) + 2) // 5 + day - 1
    return 365 * year + year // 4 - year // 100 + year // 400 + since_march - 719468


@text_helper
def instant(text: Any, start: Any, stop: Any) -> Any:
    """Read a date whose year comes first, with any time and zone. A time without a zone is in UTC.

    Returns whether the text is one, the seconds since 1970, and the nanoseconds beyond them.
    """
    year, at = _digits(text, start, stop, 4)
    mark = text[at]
    if at != start + 4 or stop - start < 8 or not ((mark == MINUS) | (mark == _SLASH)):
        return False, 0, 0
    month, at = _digits(text, at + 1, stop, 2)
    day, end = _digits(text, at + 1, stop, 2)
    if text[at] != mark or not (1 <= month <= 12 and 1 <= day <= 31):
        return False, 0, 0
    days = _days_since_1970(year, month, day)
    if day > 28 and month < 12 and days >= _days_since_1970(year, month + 1, 1):
        return False, 0, 0
    if end == stop or not (text[end] == SPACE or text[end] == _T):
        return end == stop, days * DAY, 0
    clock, end = _clock(text, end + 1, stop)
    ahead, end = _zone(text, end, stop)
    return clock >= 0 and end == stop, days * DAY + clock // SECOND - ahead, clock % SECOND


@text_inline
def _amount(count: Any, billionths: Any, unit: Any) -> Any:
    """Return the nanoseconds in so many of a unit, or _NONE if either is lacking or they are too many."""
    if count < 0 or unit <= 0 or np.float64(count) * unit > _LONGEST_SPAN:
        return _NONE
    return count * unit + np.int64(billionths * (unit / SECOND) + 0.5)


@text_inline
def _iso_span(text: Any, at: Any, stop: Any) -> Any:
    """Read what follows the P of `P1DT2H3M4.5S`, as nanoseconds or _NONE. Before the T, an M would be a month."""
    total = _NONE
    in_time = False
    while at < stop:
        if text[at] == _T and not in_time:
            in_time = True
            at += 1
        count, at = _digits(text, at, stop, 18)
        billionths, at = _fraction(text, at, stop)
        letter = text[at] if at < stop else _T
        unit = HOUR * (letter == _H) + 60 * (letter == _M) + (letter == _S) if in_time else DAY * (letter == _D)
        part = _amount(count, billionths, unit * SECOND)
        if part < 0:
            return _NONE
        total = max(total, 0) + part
        at += 1
    return total


@text_helper
def span(text: Any, start: Any, stop: Any) -> Any:
    """Read a duration, or a time of day as the time since midnight. Returns whether it is one, and its nanoseconds.

    The forms are `02:00:00`, `90 minutes`, `1 day, 2:00:00`, `-1 days +02:00:00` and `P1DT2H`.
    """
    sign = -1 if text[start] == MINUS else 1
    at = start + (sign < 0)
    if text[at] == _P and text[at + 1] == MINUS:  # as pandas writes one: the days are negative, and the rest is not
        days, end = _digits(text, at + 2, stop, 5)
        size = _iso_span(text, end + 1, stop)
        return days >= 0 and text[end] == _D and size >= 0, size - days * DAY * SECOND
    if text[at] == _P:
        size = _iso_span(text, at + 1, stop)
        return size >= 0, sign * size
    clock, end = _clock(text, at, stop)
    if clock >= 0:
        return end == stop, sign * clock
    count, at = _digits(text, at, stop, 18)
    billionths, at = _fraction(text, at, stop)
    if not _is_at(text, at, stop, SPACE):
        return False, 0
    end = at + 1
    while end < stop and text[end] >= ZERO:
        end += 1
    word = word_at(text, at + 1, min(end - at - 1, 8))
    unit = 0
    for i in range(len(_UNIT_WORDS)):
        if _UNIT_WORDS[i] == word:  # a long word's plural is the same in its first eight letters
            unit = _UNIT_SIZES[i]
    size = _amount(count, billionths, unit)
    if size < 0 or end == stop:
        return size >= 0, sign * size
    for byte in (_COMMA, SPACE, PLUS):
        end += _is_at(text, end, stop, byte)
    clock, end = _clock(text, end, stop)
    return clock >= 0 and end == stop, sign * size + clock


@text_inline
def epoch_seconds(number: Any) -> Any:
    """Read a count since 1970 in the unit that its size implies. Up to 0 it is missing: NaN. Too small is infinity."""
    if not number > 0:
        return np.nan
    for _ in range(3):
        number = number / 1000 if number >= _LATEST_EPOCH else number
    return number if _EARLIEST_EPOCH <= number < _LATEST_EPOCH else np.inf


@text_helper
def cell_seconds(text: Any, start: Any, stop: Any, epoch: Any) -> Any:
    """Read a time or a duration as seconds: NaN if it is missing, and infinity if it is neither.

    A bare number is a count since 1970 if `epoch`. Otherwise its unit is unknown, and it is refused.
    """
    start, stop = trimmed(text, start, stop)
    found, seconds, nanoseconds = instant(text, start, stop)
    if found:
        return seconds + nanoseconds / SECOND
    number = cell_number(text, start, stop)
    if np.isnan(number) or word_at(text, start, min(stop - start, 8)) == NOT_A_TIME:
        return np.nan
    if number != np.inf:
        return epoch_seconds(number) if epoch else np.inf
    found, nanoseconds = span(text, start, stop)
    return nanoseconds / SECOND if found else np.inf
