"""What every text kernel needs: finding bytes, and turning a run of them into a number, a label or a key.

Text is a uint8 array that ends in a line feed and then PADDING spare bytes, so that wide loads stay inside it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numpy.typing import NDArray

from ...protos.utf8 import decode_text
from ...tables.kernels.hashing import GOLDEN, mix
from ...tables.kernels.jit import inline, kernel
from ...tables.kernels.simd import splat
from ..bad_rows import BadText
from ..limits import LARGEST_VALUE

intrinsic: Any = extending.intrinsic  # Numba's own annotations count the typing context among the arguments
Text = NDArray[np.uint8]
PADDING = 64
TAB, LINE_FEED, RETURN, SPACE, QUOTE, HASH, PLUS, MINUS, POINT, ZERO, COLON = b'\t\n\r "#+-.0:'
_TRUE, _FALSE = (np.uint64(int.from_bytes(word, "little")) for word in (b"TRUE", b"FALSE"))
LOWER_CASE = np.uint64(0x2020202020202020)
HIGH_BITS = np.uint64(0x8080808080808080)
_ZEROS = np.uint64(0x3030303030303030)
_POWERS = 10.0 ** np.arange(309)
_MISSING = (b"NA", b"N/A", b"#N/A", b"<NA>", b"NAN", b"NULL", b"NONE", b"\\N", b"?", b"-")
_MISSING_WORDS = np.array(
    [int.from_bytes(form, "little") for word in _MISSING for form in (word, word.lower(), word.title())]
    + [int.from_bytes(b"NaN", "little")],
    np.uint64,
)


def text_kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel whose cached build is dropped when this file, which it inlines, changes."""
    return kernel(function, inlines=[__file__])


def text_inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into its callers. It counts no references: that would cost more than the parsing."""
    return inline(function, _nrt=False)


def text_helper(function: Callable[..., Any], allocates: bool = False) -> Any:
    """Compile a helper that is too long, or too seldom needed, to copy into the loops that call it."""
    return numba.njit(function, error_model="numpy", _nrt=allocates)  # type: ignore[call-overload]


def word_of(word: bytes) -> np.uint64:
    """Return what `word_at` reads where the text has these bytes, or their first eight."""
    return np.uint64(int.from_bytes(word[:8], "little"))


def padded(data: Any) -> Text:
    """Copy bytes into a new array with the ending that kernels rely on."""
    text = ended(np.empty(len(data) + 1 + PADDING, np.uint8), len(data))
    text[: len(data)] = np.frombuffer(data, np.uint8)
    return text


def ended(buffer: Text, size: int) -> Text:
    """Write the ending that kernels rely on after the first `size` bytes of `buffer`, and return that view of it."""
    text = buffer[: size + 1 + PADDING]
    text[size] = LINE_FEED
    text[size + 1 :] = 0
    return text


def require_utf8(text: Text) -> None:
    """Raise BadText at the first byte that is not UTF-8."""
    try:
        if text.max() > 127:
            decode_text(text.data)
    except UnicodeDecodeError as error:
        offset = len(text) - len(error.object) + error.start
        raise BadText(offset, "this is not UTF-8; save the file as UTF-8") from None


def _load(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any, size: int) -> Any:
    text = context.make_array(signature.args[0])(context, builder, arguments[0])
    at = arguments[1]
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, builder.add(at, at.type(size - 1)), text.nitems)
    return builder.load(builder.bitcast(builder.gep(text.data, [at]), kind.as_pointer()), align=1)


@intrinsic
def _eight_bytes(_: Any, text: Any, at: Any) -> Any:
    return types.uint64(text, types.int64), lambda *given: _load(*given, ir.IntType(64), 8)  # type: ignore[call-arg]


@intrinsic
def find_all(_: Any, text: Any, at: Any, byte: Any) -> Any:
    """Return a mask of 64 bits, in which bit i is set where text[at + i] is `byte`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wanted = splat(builder, arguments[2], 64)
        block = _load(context, builder, signature, arguments, wanted.type, 64)
        return builder.bitcast(builder.icmp_unsigned("==", block, wanted), ir.IntType(64))

    return types.int64(text, types.int64, types.uint8), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@text_kernel
def count_byte(text: Any, byte: Any) -> Any:
    count = 0
    for at in range(0, len(text) - PADDING, 64):
        count += count_bits(find_all(text, at, np.uint8(byte)))
    return count


def most_tokens(text: Text) -> int:
    """Return an upper bound on the number of words in the text."""
    return int(sum(count_byte(text, byte) for byte in (SPACE, TAB, RETURN, LINE_FEED)))


@text_inline
def word_at(text: Any, at: Any, size: Any) -> Any:
    """Read 0 to 8 bytes as a little-endian number."""
    return first_bytes(_eight_bytes(text, at), size)


@text_inline
def first_bytes(word: Any, size: Any) -> Any:
    """Clear all but the first 0 to 8 bytes of a word."""
    half = np.uint64(4 * size)  # a single shift by 64 would be undefined
    return word & ~(~np.uint64(0) << half << half)


@text_inline
def word_key(salt: Any, word: Any, size: Any) -> Any:
    """Return the key of a text of `size` bytes, if `word` holds them all."""
    return mix((salt + np.uint64(size) * GOLDEN) ^ word)


@text_inline
def bucket_key(salt: Any, bucket: Any) -> Any:
    return word_key(salt, np.uint64(np.int64(bucket)), 8)


@text_inline
def text_key(salt: Any, text: Any, start: Any, stop: Any) -> Any:
    """Return the key of a category. Saved models depend on it, so it never changes; docs/columns.md spells it out."""
    size = min(stop - start, 8)
    word = word_at(text, start, size)
    if (size == stop - start) & (below_zero(word, size) == 0) & (not is_truth_value(word, size)):
        return word_key(salt, word, size)
    start, stop = trimmed(text, start, stop)
    stop = _without_zero_fraction(text, start, stop)
    word = word_at(text, start, min(stop - start, 8))
    if is_truth_value(word, stop - start):
        word |= LOWER_CASE >> np.uint64(64 - 8 * (stop - start))
    key = word_key(salt, word, stop - start)
    for at in range(start + 8, stop, 8):
        key = mix(key ^ word_at(text, at, min(stop - at, 8)))
    return key


@text_inline
def below_zero(word: Any, size: Any) -> Any:
    """Return 0 unless one of a word's `size` bytes comes before "0", as blanks, signs and points do."""
    filled = word | (_ZEROS << np.uint64(4 * size) << np.uint64(4 * size))
    return (filled - _ZEROS) & ~filled & HIGH_BITS


@text_inline
def is_truth_value(word: Any, size: Any) -> Any:
    return ((word & ~LOWER_CASE == _TRUE) & (size == 4)) | ((word & ~LOWER_CASE == _FALSE) & (size == 5))


@text_inline
def is_blank(byte: Any) -> Any:
    return (byte == SPACE) | (byte == TAB) | (byte == RETURN)


@text_inline
def is_digit(byte: Any) -> Any:
    return np.uint8(byte - ZERO) < 10


@text_inline
def is_empty(text: Any, start: Any, stop: Any, separator: Any) -> Any:
    while start < stop and (text[start] == separator or text[start] == QUOTE or is_blank(text[start])):
        start += 1
    return start >= stop


@text_inline
def trimmed(text: Any, start: Any, stop: Any) -> Any:
    while start < stop and is_blank(text[start]):
        start += 1
    while start < stop and is_blank(text[stop - 1]):
        stop -= 1
    return start, stop


@text_inline
def _without_zero_fraction(text: Any, start: Any, stop: Any) -> Any:
    point = stop - 1
    while point > start and text[point] == ZERO:
        point -= 1
    if point <= start or point == stop - 1 or text[point] != POINT:
        return stop
    at = start + (text[start] == MINUS)
    while at < point and is_digit(text[at]):
        at += 1
    return point if at == point and is_digit(text[point - 1]) else stop


@text_inline
def whole_number(text: Any, start: Any, stop: Any) -> Any:
    """Return the uint64 that these digits spell, and whether they do spell one."""
    value = np.uint64(0)
    good = start < stop
    for at in range(start, stop):
        digit = np.uint64(np.uint8(text[at] - ZERO))
        overflows = value > np.uint64(1844674407370955161) - np.uint64(digit > np.uint64(5))
        good &= (digit < np.uint64(10)) & (not overflows)
        value = value * np.uint64(10) + digit
    return value, good


@text_inline
def number(text: Any, start: Any, stop: Any) -> Any:
    """Return the decimal number written here, or NaN."""
    at = start + ((text[start] == MINUS) | (text[start] == PLUS))
    digits = np.int64(0)
    exponent = np.int64(0)
    seen = False
    in_fraction = False
    while at < stop:
        if is_digit(text[at]):
            seen = True
            if digits < 10**17:
                digits = digits * 10 + np.int64(text[at]) - ZERO
                exponent = exponent - in_fraction
            else:
                exponent += not in_fraction
        elif text[at] == POINT and not in_fraction:
            in_fraction = True
        else:
            break
        at += 1
    if at < stop:
        sign = text[at + 1]
        power, good = whole_number(text, at + 1 + ((sign == MINUS) | (sign == PLUS)), stop)
        seen &= good & (text[at] | 0x20 == ord("e"))
        exponent += np.int64(min(power, np.uint64(10**9))) * (-1 if sign == MINUS else 1)
    if not seen:
        return np.nan
    scale = _POWERS[np.minimum(abs(exponent), 308)]
    size = digits / scale if exponent < 0 else digits * scale
    return -size if text[start] == MINUS else size


@text_inline
def small_count(text: Any, start: Any, size: Any) -> Any:
    """Read up to eight digits at once, or return -1 if the field is anything else. An empty one is 0."""
    half = np.uint64(32 - 4 * min(size, 8))
    digits = (word_at(text, start, 8) ^ _ZEROS) << half << half
    strays = (digits | (digits + np.uint64(0x0606060606060606))) & np.uint64(0xF0F0F0F0F0F0F0F0)
    digits = (digits * np.uint64(10 << 8 | 1) >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    digits = (digits * np.uint64(100 << 16 | 1) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    digits = digits * np.uint64(10000 << 32 | 1) >> np.uint64(32)
    return -1 if (strays != 0) | (size > 8) else np.int64(digits)


@text_inline
def cell_number(text: Any, start: Any, stop: Any) -> Any:
    """Read a table's cell: NaN if it says that the value is missing, and infinity if it is no number or absurd."""
    count = small_count(text, start, stop - start)
    if count >= 0:
        return np.float64(count) if start < stop else np.nan
    start, stop = trimmed(text, start, stop)
    value = number(text, start, stop)
    if abs(value) <= LARGEST_VALUE:
        return value
    word = word_at(text, start, min(stop - start, 8))
    missing = start == stop
    for each in _MISSING_WORDS:
        missing |= word == each
    return np.nan if missing else np.inf


@text_inline
def label(text: Any, start: Any, stop: Any) -> Any:
    """Return 1 for 1 and true; 0 for 0, -1 and false; otherwise NaN."""
    word = word_at(text, start, min(stop - start, 8))
    value = np.float64(word & ~LOWER_CASE == _TRUE) if is_truth_value(word, stop - start) else number(text, start, stop)
    return 1.0 if value == 1 else 0.0 if value == 0 or value == -1 else np.nan


@text_inline
def target(text: Any, start: Any, stop: Any, regression: Any) -> Any:
    """Return a label or, for regression, any number that is not absurd; otherwise NaN."""
    if not regression:
        return label(text, start, stop)
    value = number(text, start, stop)
    return value if abs(value) <= LARGEST_VALUE else np.nan


@text_inline
def next_token(text: Any, at: Any) -> Any:
    """Return the start and stop of the next run of bytes between blanks. It is empty at the line's end."""
    while is_blank(text[at]):
        at += 1
    start = at
    while text[at] > SPACE or not (is_blank(text[at]) or text[at] == LINE_FEED):
        at += 1
    return start, at


@text_inline
def next_line(text: Any, at: Any) -> Any:
    while text[at] != LINE_FEED:
        at += 1
    return at + 1


@text_inline
def note_fault(report: Any, fault: Any, column: Any, start: Any, stop: Any) -> None:
    """Count a bad row, and keep the particulars of the first: see `BadRows.from_report`."""
    if report[0] == 0:
        report[1] = fault
        report[2] = column
        report[3] = start
        report[4] = stop
    report[0] += 1
