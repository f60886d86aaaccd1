"""The distinct keys of a call, grouped by the shard that owns them."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .hashing import mix, shard_of
from .kernel import ROWS_WORTH_A_THREAD, frozen, in_parallel, kernel
from .simd import add_row, address_of, prefetch

_AHEAD, _ROWS_AT_ONCE = 16, 4096
_GROUPS = 16  # of a large call's keys: each fits a cache, and threads share them out


@kernel
def _distinct(keys: Any) -> tuple[Any, Any]:
    bits = 4
    while 1 << bits < 2 * len(keys):
        bits += 1
    shift, mask, count = np.uint64(64 - bits), np.uint64((1 << bits) - 1), 0
    seen = np.full(1 << bits, -1, np.int32)
    distinct, inverse = np.empty(len(keys), np.uint64), np.empty(len(keys), np.int32)
    far = bits > 17  # `seen` has outgrown the nearest caches
    for i in range(len(keys)):
        if far and i + _AHEAD < len(keys):
            prefetch(address_of(seen) + 4 * np.int64(mix(keys[i + _AHEAD]) >> shift))
        key = keys[i]
        at = mix(key) >> shift
        # A new key finds itself in the spare place at the end, so new and repeated keys take the same branch.
        distinct[count] = key
        while True:
            number = np.uint32(count) if seen[at] < 0 else np.uint32(seen[at])
            if distinct[number] == key:
                break
            at = (at + np.uint64(1)) & mask
        seen[at] = inverse[i] = number
        count += number == count
    return distinct[:count], inverse


@kernel
def _group_by_shard(keys: Any, inverse: Any, shards: int) -> tuple[Any, Any]:
    places, bounds = np.empty(len(keys), np.int32), np.zeros(shards + 1, np.int64)
    for i in range(len(keys)):
        places[i] = shard_of(mix(keys[i]), shards)
        bounds[places[i] + 1] += 1
    for shard in range(shards):
        bounds[shard + 1] += bounds[shard]
    grouped, free = np.empty_like(keys), bounds.copy()
    for i in range(len(keys)):
        shard = places[i]
        places[i], grouped[free[shard]] = free[shard], keys[i]
        free[shard] += 1
    for i in range(len(inverse)):
        inverse[i] = places[np.uint32(inverse[i])]
    return grouped, bounds


@kernel
def _renumber(places: Any, numbers: Any, inverse: Any) -> None:
    for i in range(len(places)):
        inverse[i] = numbers[np.uint32(places[i])]


@kernel
def _owned_by(keys: Any, shard: int, shards: int, owned: Any) -> None:
    for i in range(len(keys)):
        owned[i] = shard_of(mix(keys[i]), shards) == shard


def owned_by(keys: NDArray[np.uint64], shard: int, shards: int) -> NDArray[np.bool_]:
    owned = np.empty(len(keys), np.bool_)
    _owned_by(frozen(keys, np.uint64), shard, shards, owned)
    return owned


@kernel
def _add_rows(totals: Any, inverse: Any, rows: Any, start: int, stop: int) -> None:
    """Add the rows whose total lies from `start` to `stop`. They are picked out first, with no branch."""
    width, own = rows.shape[1], np.empty(_ROWS_AT_ONCE, np.uint32)
    for first in range(0, len(inverse), _ROWS_AT_ONCE):
        count, some = np.uint64(0), inverse[first : first + _ROWS_AT_ONCE]
        for i in range(len(some)):
            own[count] = i
            count += np.uint64((start <= some[i]) & (some[i] < stop))
        for j in range(np.int64(count)):
            if j + _AHEAD < count:
                prefetch(address_of(totals) + 4 * width * some[own[j + _AHEAD]])
                prefetch(address_of(rows) + 4 * width * (first + own[j + _AHEAD]))
            row = address_of(rows) + 4 * width * (first + own[j])
            add_row(address_of(totals) + 4 * width * some[own[j]], row, width, 1)


class KeySet(NamedTuple):
    """`keys[inverse]` gives back the call's keys, and shard s owns `keys[by_shard[s]]`."""

    keys: NDArray[np.uint64]
    inverse: NDArray[np.int32]
    by_shard: list[slice]

    @classmethod
    def of(cls, keys: NDArray[np.uint64], shards: int) -> KeySet:
        if len(keys) >= 2 * ROWS_WORTH_A_THREAD:
            return cls._of_many(np.array(keys, np.uint64), shards)
        distinct, inverse = _distinct(frozen(keys, np.uint64))
        if shards == 1:
            return cls(distinct, inverse, [slice(0, len(distinct))])
        grouped, bounds = _group_by_shard(distinct, inverse, shards)
        return cls(grouped, inverse, [slice(*pair) for pair in pairwise(bounds.tolist())])

    @classmethod
    def _of_many(cls, keys: NDArray[np.uint64], shards: int) -> KeySet:
        each, places = -(-_GROUPS // shards), np.arange(len(keys), dtype=np.int32)
        grouped, bounds = _group_by_shard(keys, places, shards * each)  # a shard's groups are consecutive
        found = [(keys[:0], places[:0])] * (shards * each)

        def search(some: slice) -> None:
            for group in range(*bounds[:-1].searchsorted([some.start, some.stop])):
                found[group] = _distinct(frozen(grouped[bounds[group] : bounds[group + 1]], np.uint64))

        in_parallel(search, len(keys))
        starts = [0, *accumulate(len(distinct) for distinct, _ in found)]
        numbers = np.concatenate([inverse + start for (_, inverse), start in zip(found, starts[:-1], strict=True)])
        in_parallel(lambda some: _renumber(places[some], numbers, places[some]), len(keys))
        by_shard = [slice(*pair) for pair in pairwise(starts[::each])]
        return cls(np.concatenate([distinct for distinct, _ in found]), places, by_shard)

    def of_shard(self, shard: int) -> NDArray[np.uint64]:
        return self.keys[self.by_shard[shard]]

    def counts(self) -> NDArray[np.int64]:
        """How often the call has each distinct key."""
        return np.bincount(self.inverse, minlength=len(self.keys))

    def summed(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """From a row for each key of the call, the sum for each distinct key."""
        totals, rows = np.zeros((len(self.keys), rows.shape[1]), np.float32), frozen(rows, np.float32)
        in_parallel(lambda some: _add_rows(totals, self.inverse, rows, some.start, some.stop), len(totals))
        return totals
