"""The distinct keys of a call, grouped by the shard that owns them."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .buckets import BucketMap
from .hashing import BUCKETS, bucket_of, mix
from .jit import ROWS_WORTH_A_THREAD, for_each, in_parallel, kernel, readonly, thread_slices
from .simd import add_row, address_of, clear_row, prefetch

_AHEAD = 16
_NEAR_BITS = 17  # a larger hash table has outgrown the nearest caches
_UNSEEN = np.uint32(2**32 - 1)
_ROWS_AT_ONCE = 4096
_GROUPS = 16  # of a large call's keys: each fits a cache, and threads share them out


@kernel
def _distinct(keys: Any) -> tuple[Any, Any]:
    """Return the distinct keys in order of first occurrence, and each key's position among them."""
    bits = 4
    while 1 << bits < 4 * len(keys):
        bits += 1
    bits -= bits > _NEAR_BITS  # fewer collisions do not repay more misses of the cache
    shift = np.uint64(64 - bits)
    mask = np.uint64((1 << bits) - 1)
    count = 0
    seen = np.full(1 << bits, _UNSEEN, np.uint32)
    distinct = np.empty(len(keys), np.uint64)
    inverse = np.empty(len(keys), np.int32)
    far = bits > _NEAR_BITS
    for i in range(len(keys)):
        if far and i + _AHEAD < len(keys):
            prefetch(address_of(seen) + 4 * np.int64(mix(keys[i + _AHEAD]) >> shift))
        key = keys[i]
        at = mix(key) >> shift
        # A new key finds itself in the spare entry at the end, so new and repeated keys take the same branch.
        # The compiler would turn a test for _UNSEEN back into a second branch, but not this `min`.
        distinct[np.uint64(count)] = key
        while True:
            number = min(np.uint32(count), seen[at])
            if distinct[number] == key:
                break
            at = (at + np.uint64(1)) & mask
        seen[at] = inverse[i] = number
        count += number == count
    return distinct[:count], inverse


@kernel
def _count_by_shard(keys: Any, by_bucket: Any, shards: int, owners: Any) -> Any:
    """Write each key's shard to `owners`, and return how many keys each shard has."""
    counts = np.zeros(shards, np.int64)
    for i in range(len(keys)):
        owners[i] = by_bucket[bucket_of(keys[i])]
        counts[np.uint32(owners[i])] += 1
    return counts


@kernel
def _partition(keys: Any, positions: Any, starts: Any, grouped: Any) -> None:
    """Copy each key to its shard's run of `grouped`. `positions` has its shard before, and its position after."""
    free = starts.copy()
    for i in range(len(keys)):
        shard = np.uint32(positions[i])
        positions[i] = free[shard]
        grouped[np.uint64(free[shard])] = keys[i]
        free[shard] += 1


@kernel
def _renumber(numbers: Any, inverse: Any) -> None:
    """Replace each entry of `inverse` by that entry of `numbers`, in place."""
    for i in range(len(inverse)):
        if i + _AHEAD < len(inverse):
            prefetch(address_of(numbers) + 4 * inverse[i + _AHEAD])
        inverse[i] = numbers[np.uint32(inverse[i])]


@kernel
def _count(numbers: Any, counts: Any) -> None:
    for number in numbers:
        counts[np.uint32(number)] += 1


def _grouped(keys: NDArray[np.uint64], buckets: BucketMap) -> tuple[NDArray[np.uint64], NDArray[np.int32], list[slice]]:
    """Return the keys in order of their shards, each key's position among them, and each shard's run."""
    keys = readonly(keys, np.uint64)
    grouped = np.empty(len(keys), np.uint64)
    positions = np.empty(len(keys), np.int32)
    cuts = thread_slices(len(keys))
    counts = for_each(
        lambda chunk: _count_by_shard(keys[chunk], buckets.owners, buckets.shards, positions[chunk]), cuts
    )
    sizes = np.sum(counts, axis=0)
    ends = sizes.cumsum()
    # Within a shard's run each thread writes after the one before, so the order does not depend on their number.
    starts = list(accumulate(counts, initial=ends - sizes))
    for_each(lambda i: _partition(keys[cuts[i]], positions[cuts[i]], starts[i], grouped), range(len(cuts)))
    return grouped, positions, [slice(*pair) for pair in pairwise([0, *ends.tolist()])]


@kernel
def _sum_rows(totals: Any, inverse: Any, rows: Any, start: int, stop: int) -> None:
    """Set the totals from `start` to `stop`. Their rows are picked out first, with no branch."""
    width = rows.shape[1]
    picked = np.empty(_ROWS_AT_ONCE, np.uint32)
    # With np.zeros each new page would fault twice, when it is read and when it is written.
    clear_row(address_of(totals) + 4 * width * start, width * (stop - start))
    for first in range(0, len(inverse), _ROWS_AT_ONCE):
        count = np.uint64(0)
        chunk = inverse[first : first + _ROWS_AT_ONCE]
        for i in range(len(chunk)):
            picked[count] = i
            count += np.uint64((start <= chunk[i]) & (chunk[i] < stop))
        for j in range(np.int64(count)):
            if j + _AHEAD < count:
                prefetch(address_of(totals) + 4 * width * chunk[picked[j + _AHEAD]])
                prefetch(address_of(rows) + 4 * width * (first + picked[j + _AHEAD]))
            row = address_of(rows) + 4 * width * (first + picked[j])
            add_row(address_of(totals) + 4 * width * chunk[picked[j]], row, width, 1)


class UniqueKeys(NamedTuple):
    """The distinct keys of a call, grouped by shard.

    `keys[inverse]` gives back the call's keys, and shard s owns `keys[by_shard[s]]`.
    """

    keys: NDArray[np.uint64]
    inverse: NDArray[np.int32]
    by_shard: list[slice]
    buckets: BucketMap | None = None  # by which they are grouped

    @classmethod
    def of(cls, keys: NDArray[np.uint64], shards: int | BucketMap) -> UniqueKeys:
        """Find the distinct keys among `keys`, and group them by shard. A number stands for the even map."""
        buckets = BucketMap.even(shards) if isinstance(shards, int) else shards
        if len(keys) >= 2 * ROWS_WORTH_A_THREAD:
            return cls._of_many(keys, buckets)
        distinct, inverse = _distinct(readonly(keys, np.uint64))
        if buckets.shards == 1:
            return cls(distinct, inverse, [slice(0, len(distinct))], buckets)
        grouped, positions, by_shard = _grouped(distinct, buckets)
        _renumber(positions, inverse)
        return cls(grouped, inverse, by_shard, buckets)

    @classmethod
    def _of_many(cls, keys: NDArray[np.uint64], buckets: BucketMap) -> UniqueKeys:
        """Do the same for a large call: split the keys by hash first, and give the groups to threads."""
        groups_per_shard = -(-_GROUPS // buckets.shards)
        group_of = buckets.owners * groups_per_shard + np.arange(BUCKETS) % groups_per_shard  # a shard's are a run
        by_group = BucketMap(group_of.astype(np.uint16).tobytes(), buckets.shards * groups_per_shard)
        grouped, inverse, groups = _grouped(keys, by_group)
        found = for_each(lambda group: _distinct(readonly(grouped[group], np.uint64)), groups)
        starts = [0, *accumulate(len(group_keys) for group_keys, _ in found)]
        distinct = np.empty(starts[-1], np.uint64)
        numbers = np.empty(len(keys), np.int32)

        def join(number: int) -> None:
            group_keys, group_inverse = found[number]
            distinct[starts[number] : starts[number + 1]] = group_keys
            np.add(group_inverse, starts[number], out=numbers[groups[number]])

        for_each(join, range(len(groups)))
        in_parallel(lambda chunk: _renumber(numbers, inverse[chunk]), len(keys))
        return cls(distinct, inverse, [slice(*pair) for pair in pairwise(starts[::groups_per_shard])], buckets)

    def of_shard(self, shard: int) -> NDArray[np.uint64]:
        return self.keys[self.by_shard[shard]]

    def chosen_by_shard(self, places: NDArray[np.int64]) -> list[NDArray[np.uint64]]:
        """Return, for each shard, its keys among those at these rising places."""
        return np.split(self.keys[places], np.searchsorted(places, [span.stop for span in self.by_shard[:-1]]))

    def counts(self) -> NDArray[np.int64]:
        """Return how often each distinct key occurs in the call."""
        counts = np.zeros(len(self.keys), np.int64)
        _count(readonly(self.inverse, np.int32), counts)
        return counts

    def summed(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """Sum `rows`, [keys of the call, width], by key. Returns a new array, [distinct keys, width]."""
        totals = np.empty((len(self.keys), rows.shape[1]), np.float32)
        rows = readonly(rows, np.float32)
        in_parallel(lambda chunk: _sum_rows(totals, self.inverse, rows, chunk.start, chunk.stop), len(totals))
        return totals
