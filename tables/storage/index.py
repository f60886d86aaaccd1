"""A growing hash index from uint64 keys to row numbers, in mapped memory. Readers take no lock.

A line is one cache line: five keys, their five uint32 rows, and a control word with a bit for each full
slot and a count of the keys that passed on to the next line. No key value is reserved. The control word is
written last, so a writer that is killed leaves a key whole or absent.

The index has 64 segments that double one at a time, so growing never pauses for long. Segment p with 2^L lines
begins at line (p + 1) * 2^L. Doubled, it lands where segments 2p + 1 and 2p + 2 were, so those double first:
the file needs no second copy of itself. A reader checks afterwards that its segment has not moved.
L is the segment's level. A reader whose mapping is too short for a level stays within it, maps again and starts over.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.hashing import BUCKETS, mix
from ..kernels.jit import in_parallel, inline, kernel, readonly
from ..kernels.simd import clear_row, finish_reads, load32, load64, lowest_bit, match_line, prefetch, store32, store64
from ..memory.mapped_file import MappedFile, Mapping

MAX_ROWS = 1 << 32

SEGMENTS = 64
_FIRST_LEVEL = 2
_AHEAD = 32
_FAR_AHEAD = 128  # in a loop that does little for each key
_KEYS_AT_ONCE = 2048
_NOT_MAPPED = -2  # in place of a row
_SLOTS = 5
_ROWS_AT = 40
_CONTROL_AT = 60
_FULL = 0b11111
_PASSED_ON = 1 << 8
# The head of the file: a uint32 for each segment with its doublings, then an int64 for each with its count of keys.
_COUNTS_AT = 4 * SEGMENTS
_HEAD_BYTES = 1024
# Later segments double sooner, which spreads the work and keeps the bytes for each key nearly flat.
_MAX_LOAD = np.linspace(0.82, 0.68, SEGMENTS)


@inline
def _segment_of(hashed: Any) -> Any:
    return np.int64(hashed // np.uint64(BUCKETS) % np.uint64(SEGMENTS))


@inline
def _level(base: Any, segment: Any) -> Any:
    return _FIRST_LEVEL + load32(base + 4 * segment)


@inline
def _home(hashed: Any, level: Any) -> Any:
    """Return the number of the line in its segment at which the search for a hashed key starts."""
    return np.int64(hashed >> np.uint64(64 - level))


@inline
def _line(base: Any, segment: Any, level: Any, number: Any) -> Any:
    """Return the address of a segment's line. The number wraps within the segment."""
    return base + _HEAD_BYTES + 64 * (((segment + 1) << level) + (number & ((1 << level) - 1)))


@inline
def _prefetch_home(base: Any, key: Any) -> None:
    hashed = mix(key)
    level = _level(base, _segment_of(hashed))
    prefetch(_line(base, _segment_of(hashed), level, _home(hashed, level)))


@inline
def _put(base: Any, level: Any, key: Any, row: Any) -> None:
    """Store a key and its row in the first line from its home that has a free slot."""
    hashed = mix(key)
    number = _home(hashed, level)
    while True:
        line = _line(base, _segment_of(hashed), level, number)
        control = load32(line + _CONTROL_AT)
        if control & _FULL != _FULL:
            slot = lowest_bit(~control)
            store64(line + 8 * slot, key)
            store32(line + _ROWS_AT + 4 * slot, row)
            store32(line + _CONTROL_AT, control | 1 << slot)
            return
        store32(line + _CONTROL_AT, control + _PASSED_ON)
        number += 1


@inline
def _search(base: Any, top_level: Any, key: Any) -> Any:
    """Return a key's row, -1 if it is absent, or _NOT_MAPPED. Starts over if its segment doubles meanwhile."""
    hashed = mix(key)
    segment = _segment_of(hashed)
    while True:
        level = _level(base, segment)
        row = -1
        if level > top_level:
            return _NOT_MAPPED
        home = _home(hashed, level)
        for number in range(home, home + (1 << level)):
            line = _line(base, segment, level, number)
            control = load32(line + _CONTROL_AT)
            found = match_line(line, key) & control & _FULL
            if found:
                row = load32(line + _ROWS_AT + 4 * lowest_bit(found))
            if found or control < _PASSED_ON:
                break
        finish_reads()
        if _level(base, segment) == level:
            return row


@inline
def _update_levels(base: Any, levels: Any) -> bool:
    """Bring a copy of the segments' levels up to date, and return whether any has changed."""
    has_changed = False
    for segment in range(SEGMENTS):
        level = _level(base, segment)
        has_changed |= levels[segment] != level
        levels[segment] = level
    return has_changed


@inline
def _settle_at_home(keys: Any, lines: Any, rows: Any, unsettled: Any) -> int:
    """Fill in `rows` from each key's home line, with no branch. Lists and counts the keys that may lie further on."""
    count = 0
    for i in range(min(_FAR_AHEAD, len(keys))):
        prefetch(lines[i])
    for i in range(len(keys)):
        prefetch(lines[np.uint64(i + _FAR_AHEAD)])
        line = lines[i]
        control = load32(line + _CONTROL_AT)
        found = match_line(line, keys[i]) & control & _FULL
        row = load32(line + _ROWS_AT + 4 * lowest_bit(found | 1 << _SLOTS))
        rows[i] = row if found else -1
        unsure = (found == 0) & (control >= _PASSED_ON)
        prefetch(line + 64 * unsure)
        unsettled[np.uint64(count)] = i
        count += unsure
    return count


@kernel
def _find(base: int, top_level: int, keys: Any, rows: Any) -> bool:
    """Fill in `rows`. Gives up, and returns False, at a segment above `top_level`, the highest that is mapped.

    The addresses of a run's home lines are worked out first, so that the loop which waits for memory is short.
    """
    levels = np.zeros(SEGMENTS, np.int64)
    at_once = min(len(keys), _KEYS_AT_ONCE)
    lines = np.full(at_once + _FAR_AHEAD, base, np.int64)
    unsettled = np.empty(at_once, np.int64)
    _update_levels(base, levels)
    start = 0
    while start < len(keys):
        run = keys[start : start + at_once]
        run_rows = rows[start : start + at_once]
        for level in levels:
            if level > top_level:
                return False
        for i in range(len(run)):
            hashed = mix(run[i])
            level = levels[np.uint64(_segment_of(hashed))]
            lines[i] = _line(base, _segment_of(hashed), level, _home(hashed, level))
        count = _settle_at_home(run, lines, run_rows, unsettled)
        finish_reads()
        if _update_levels(base, levels):  # a segment has moved meanwhile, so any of the lines may be another's
            count = len(run)
            for i in range(count):
                unsettled[i] = i
        for i in unsettled[:count]:
            run_rows[i] = _search(base, top_level, run[i])
            if run_rows[i] == _NOT_MAPPED:
                return False
        start += at_once
    return True


@kernel
def _insert(base: int, counts: Any, keys: Any, rows: Any) -> tuple[int, int]:
    """Insert keys until a segment is full. Returns how many went in, and the segment that must double, or -1."""
    for i in range(len(keys)):
        if i + _AHEAD < len(keys):
            _prefetch_home(base, keys[i + _AHEAD])
        segment = _segment_of(mix(keys[i]))
        level = _level(base, segment)
        if counts[segment] >= _MAX_LOAD[segment] * (_SLOTS << level):
            return i, segment
        _put(base, level, keys[i], rows[i])
        counts[segment] += 1
    return len(keys), -1


@kernel
def _remove(base: int, counts: Any, keys: Any, rows: Any) -> None:
    for i in range(len(keys)):
        if i + _AHEAD < len(keys):
            _prefetch_home(base, keys[i + _AHEAD])
        if rows[i] < 0:
            continue
        hashed = mix(keys[i])
        segment = _segment_of(hashed)
        level = _level(base, segment)
        home = last = _home(hashed, level)
        while True:
            line = _line(base, segment, level, last)
            control = load32(line + _CONTROL_AT)
            found = match_line(line, keys[i]) & control & _FULL
            if found:
                break
            last += 1
        store32(line + _CONTROL_AT, control ^ found)
        counts[segment] -= 1
        for number in range(home, last):  # after the key is gone: a count that is too high does no harm
            at = _line(base, segment, level, number) + _CONTROL_AT
            store32(at, load32(at) - _PASSED_ON)


@kernel
def _segments_of(keys: Any, segments: Any) -> None:
    for i in range(len(keys)):
        segments[i] = _segment_of(mix(keys[i]))


def segments_of(keys: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Return which of the SEGMENTS each key belongs to."""
    segments = np.empty(len(keys), np.int64)
    _segments_of(readonly(keys, np.uint64), segments)
    return segments


@kernel
def _home_offsets(base: int, keys: Any, offsets: Any) -> None:
    for i in range(len(keys)):
        hashed = mix(keys[i])
        level = _level(base, _segment_of(hashed))
        offsets[i] = _line(0, _segment_of(hashed), level, _home(hashed, level))


@kernel
def _fit_in_segments(segments: Any, counts: Any, most: int, fits: Any) -> None:
    for i, segment in enumerate(segments):
        fits[i] = counts[segment] < most
        counts[segment] += 1


@kernel
def _list(base: int, segment: int) -> tuple[Any, Any]:
    level = _level(base, segment)
    count = 0
    keys = np.empty(_SLOTS << level, np.uint64)
    rows = np.empty(_SLOTS << level, np.int64)
    for number in range(1 << level):
        line = _line(base, segment, level, number)
        control = load32(line + _CONTROL_AT)
        for slot in range(_SLOTS):
            keys[count] = load64(line + 8 * slot)
            rows[count] = load32(line + _ROWS_AT + 4 * slot)
            count += control >> slot & 1
    return keys[:count], rows[:count]


@kernel
def _build_doubled(base: int, segment: int, keys: Any, rows: Any) -> None:
    """Write a segment's keys at its next level, and then publish that level to readers."""
    level = _level(base, segment) + 1
    clear_row(_line(base, segment, level, 0), 16 << level)
    for i in range(len(keys)):
        _put(base, level, keys[i], rows[i])
    store32(base + 4 * segment, level - _FIRST_LEVEL)


class KeyIndex:
    """Maps keys to row numbers, in the file `stem`.index or, with no `stem`, privately.

    Any number of processes may `find` while one, holding a lock of the caller's, changes the index.
    """

    def __init__(self, stem: Path | None, new_file: type[MappedFile] = MappedFile) -> None:
        self.file = new_file(stem, ".index")
        self.file.reserve(self._bytes_up_to(SEGMENTS - 1, 0))
        self._doublings = self.file.array(np.uint32, SEGMENTS)
        self._counts = self.file.array(np.int64, SEGMENTS, _COUNTS_AT)

    def __len__(self) -> int:
        return int(self._counts.sum())

    def find(self, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
        """Return each key's row, or -1 for a key that is absent. Takes no lock."""
        keys = readonly(keys, np.uint64)
        rows = np.empty(len(keys), np.int64)
        mapping = self.file.mapping(0)
        while not self._find_within(mapping, keys, rows):
            mapping = self._whole_mapping()
        return rows

    def insert(self, keys: NDArray[np.uint64], rows: NDArray[np.int64]) -> None:
        """Add keys that are distinct and not yet in the index. Raises OutOfMemory if it cannot grow."""
        keys = readonly(keys, np.uint64)
        done = 0
        while done < len(keys):
            mapping = self._whole_mapping()
            count, full_segment = _insert(mapping.address, self._counts, keys[done:], rows[done:])
            done += count
            if full_segment >= 0:
                self._double(full_segment)

    def remove(self, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
        """Take distinct keys out. Return the row that each had, or -1."""
        rows = self.find(keys)
        mapping = self._whole_mapping()
        _remove(mapping.address, self._counts, readonly(keys, np.uint64), rows)
        return rows

    def expect(self, keys: int) -> None:
        """Grow now, which is cheap while the index is empty, to the size that this many keys will need."""
        for segment in range(SEGMENTS):
            while keys / SEGMENTS > _MAX_LOAD[segment] * (_SLOTS << (_FIRST_LEVEL + int(self._doublings[segment]))):
                self._double(segment)

    def home_offsets(self, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
        """Return where in the file the search for each key starts."""
        offsets = np.empty(len(keys), np.int64)
        mapping = self.file.mapping(0)
        _home_offsets(mapping.address, readonly(keys, np.uint64), offsets)
        return offsets

    def would_fit(self, keys: NDArray[np.uint64], total: int) -> NDArray[np.bool_]:
        """Mark the new keys that could be added before their segments have more than their shares of a total."""
        fits = np.empty(len(keys), np.bool_)
        _fit_in_segments(segments_of(keys), self._counts.copy(), total // SEGMENTS, fits)
        return fits

    def items(self, segment: int) -> tuple[NDArray[np.uint64], NDArray[np.int64]]:
        """Return the keys of one of the SEGMENTS, and their rows."""
        mapping = self._whole_mapping()
        return _list(mapping.address, segment)  # type: ignore[no-any-return]

    def clear(self) -> None:
        self.file.array(np.uint8, self._bytes_up_to(SEGMENTS - 1, 0))[:] = 0

    def recount(self) -> None:
        """Count the keys anew, after a writer was killed."""
        self._counts[:] = [len(self.items(segment)[0]) for segment in range(SEGMENTS)]

    def _whole_mapping(self, doublings: int = 0) -> Mapping:
        """Map enough for every segment at the highest level that any has, or after so many doublings."""
        return self.file.mapping(self._bytes_up_to(SEGMENTS - 1, max(doublings, *self._doublings.tolist())))

    @staticmethod
    def _find_within(mapping: Mapping, keys: NDArray[np.uint64], rows: NDArray[np.int64]) -> bool:
        """Fill in `rows`. Returns False if the index has outgrown the mapping."""
        top_level = ((mapping.size - _HEAD_BYTES) // (64 * (SEGMENTS + 1))).bit_length() - 1
        return all(in_parallel(lambda chunk: _find(mapping.address, top_level, keys[chunk], rows[chunk]), len(keys)))

    def _double(self, segment: int) -> None:
        """Double a segment, after those that lie where it will go."""
        doublings = int(self._doublings[segment])
        for in_the_way in (2 * segment + 1, 2 * segment + 2):
            if in_the_way < SEGMENTS and self._doublings[in_the_way] == doublings:
                self._double(in_the_way)
        mapping = self._whole_mapping(doublings + 1)
        self.file.reserve_range(
            self._bytes_up_to(segment - 1, doublings + 1), self._bytes_up_to(segment, doublings + 1)
        )
        _build_doubled(mapping.address, segment, *self.items(segment))

    @classmethod
    def bytes_for(cls, keys: int) -> int:
        """Return the size of an index that never holds more keys than this, however unevenly they fall."""
        in_a_segment = keys / SEGMENTS + 6 * math.sqrt(keys / SEGMENTS)
        doublings = 0
        while in_a_segment > _MAX_LOAD.min() * (_SLOTS << (_FIRST_LEVEL + doublings)):
            doublings += 1
        return cls._bytes_up_to(SEGMENTS - 1, doublings)

    @staticmethod
    def _bytes_up_to(segment: int, doublings: int) -> int:
        return _HEAD_BYTES + 64 * ((segment + 2) << (_FIRST_LEVEL + doublings))
