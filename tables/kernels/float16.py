"""Stores weights in 16 bits, for rows and for the wire. The columns before and after them stay float32."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...protos.counters import COUNTERS
from ...protos.table_pb2 import SparseTableProto
from .hashing import mix
from .jit import inline, kernel, readonly
from .simd import address_of, prefetch

_AHEAD = 24
_SIGN = 1 << 31
_INFINITY = 0x7F800000
_FRACTION = 0xFFFFFFFF


@inline
def _narrowed(bits: Any, is_bfloat16: Any, dither: Any) -> Any:
    """Round a float32's bits to 16.

    It rounds up if adding `dither` to the 32-bit fraction of a step carries. A `dither` below 0 rounds to the nearest.
    """
    size = bits & ~_SIGN
    if is_bfloat16:
        steps = size << 16
        largest = 0x7F7F
    elif size >= 113 << 23:
        steps = (size - (112 << 23)) << 19
        largest = 0x7BFF
    else:  # subnormal as a float16
        steps = ((size & 0x7FFFFF | 1 << 23) << 19) >> min(113 - (size >> 23), 63)
        largest = 0x7BFF
    if dither < 0:
        dither = (_FRACTION >> 1) + (steps >> 32 & 1)
    return (min((steps + dither) >> 32, largest) if size < _INFINITY else 0x7FFF) | (bits & _SIGN) >> 16


@kernel
def _pack(wide: Any, rows: Any, words: Any, halves: Any, first: int, stop: int, is_bfloat16: bool, seed: int) -> None:
    saved = (stop - first) // 2
    salt = mix(np.uint64(seed))
    for i in range(len(rows)):
        row = rows[i]
        if row < 0:
            continue
        for j in range(first):
            words[row, j] = wide[i, j]
        source = wide[i, first:stop]
        target = halves[row, 2 * first :]
        for j in range(stop - first):
            bits = np.int64(source[j])
            dither = np.int64(mix(salt ^ np.uint64(j << 32 | bits)) >> np.uint64(32)) if seed else -1
            target[j] = _narrowed(bits, is_bfloat16, dither)
        for j in range(stop, wide.shape[1]):
            words[row, j - saved] = wide[i, j]


@kernel
def _unpack(wide: Any, rows: Any, words: Any, halves: Any, first: int, stop: int, widened: Any) -> None:
    saved = (stop - first) // 2
    for i in range(len(rows)):
        if i + _AHEAD < len(rows):
            prefetch(address_of(words) + 4 * words.shape[1] * rows[i + _AHEAD])
            prefetch(address_of(words) + 4 * (words.shape[1] * rows[i + _AHEAD] + wide.shape[1] - saved) - 1)
        row = rows[i]
        if row < 0:
            wide[i] = 0
            continue
        for j in range(first):
            wide[i, j] = words[row, j]
        source = halves[row, 2 * first :]
        target = wide[i, first:stop]
        for j in range(stop - first):
            target[j] = widened[source[j]]
        for j in range(stop, wide.shape[1]):
            wide[i, j] = words[row, j - saved]


@functools.cache
def _widened(is_bfloat16: bool) -> NDArray[Any]:
    """Return the float32 bits of every 16-bit pattern, as a table to look them up in."""
    patterns = np.arange(1 << 16, dtype=np.uint32)
    if is_bfloat16:
        return patterns << 16
    return patterns.astype(np.uint16).view(np.float16).astype(np.float32).view(np.uint32)


class HalfCodec(NamedTuple):
    """Packs the columns from `first` to `stop` two to a 32-bit word.

    A finite number stays finite: one that is too large is clipped.
    """

    first: int
    stop: int
    is_bfloat16: bool  # bfloat16, else float16

    @staticmethod
    def of(table: SparseTableProto, precision: int) -> "HalfCodec | None":
        """Return the codec for a table's weights at this precision, or None for float32."""
        if precision == SparseTableProto.FLOAT32:
            return None
        return HalfCodec(COUNTERS if table.counters else 0, table.dim, precision == SparseTableProto.BFLOAT16)

    def words(self, cells: int) -> int:
        """Return how many words a row of this many float32 cells packs into."""
        return cells - (self.stop - self.first) // 2

    def write(self, words: NDArray[np.uint32], rows: NDArray[np.int64], cells: NDArray[np.float32], seed: int) -> None:
        """Pack `cells`, [len(rows), width], into those rows of `words`, in place. Row -1 is skipped.

        Seed 0 rounds to the nearest. Any other rounds stochastically, as a pure function of it and the cells.
        """
        _pack(readonly(cells, np.float32).view(np.uint32), rows, words, words.view(np.uint16), *self, seed)

    def read(self, words: NDArray[np.uint32], rows: NDArray[np.int64], out: NDArray[np.float32]) -> None:
        """Unpack those rows of `words` into `out`, [len(rows), width]. Row -1 reads as zeros."""
        words = readonly(words, np.uint32)
        _unpack(
            out.view(np.uint32), rows, words, words.view(np.uint16), self.first, self.stop, _widened(self.is_bfloat16)
        )

    def packed(self, values: NDArray[np.float32]) -> NDArray[np.uint32]:
        """Return `values`, [rows, dim], as words, rounded to the nearest."""
        words = np.zeros((len(values), self.words(self.stop)), np.uint32)
        self.write(words, np.arange(len(values)), values, 0)
        return words

    def unpacked(self, words: NDArray[np.uint32]) -> NDArray[np.float32]:
        """Return the values, [rows, dim], that `packed` made these words from."""
        values = np.empty((len(words), self.stop), np.float32)
        self.read(words, np.arange(len(words)), values)
        return values
