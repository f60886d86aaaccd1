"""Which shard owns each bucket of keys, and how that changes with the number of shards."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .hashing import BUCKETS, bucket_of
from .jit import kernel, readonly

Buckets = frozenset[int]

ALL_BUCKETS: Buckets = frozenset(range(BUCKETS))


class BucketMap(NamedTuple):
    """The owner of each bucket, among so many shards. No shard owns more than one bucket above another."""

    table: bytes  # a uint16 for each bucket
    shards: int

    @staticmethod
    @functools.cache
    def even(shards: int) -> BucketMap:
        """Return the map that tables start with, in which each shard owns one run of buckets."""
        return BucketMap((np.arange(BUCKETS) * shards // BUCKETS).astype(np.uint16).tobytes(), shards)

    @property
    def owners(self) -> NDArray[np.uint16]:
        return np.frombuffer(self.table, np.uint16)

    def of(self, shard: int) -> Buckets:
        """Return the buckets that a shard owns."""
        return frozenset(np.flatnonzero(self.owners == shard).tolist())

    def resized(self, kept: Sequence[int], shards: int) -> BucketMap:
        """Return the even map for so many shards that moves the fewest buckets.

        The `kept` shards are numbered from 0 in that order, and new ones follow.
        """
        held = [sorted(self.of(shard)) for shard in kept] + [[] for _ in range(shards - len(kept))]
        share, spare = divmod(BUCKETS, shards)
        larger = sorted(range(shards), key=lambda shard: -len(held[shard]))[:spare]
        shares = [share + (shard in larger) for shard in range(shards)]
        staying = [buckets[:count] for buckets, count in zip(held, shares, strict=True)]
        moving = iter(sorted(ALL_BUCKETS.difference(*staying)))
        owners = np.empty(BUCKETS, np.uint16)
        for shard, buckets in enumerate(staying):
            owners[buckets + [next(moving) for _ in range(shares[shard] - len(buckets))]] = shard
        return BucketMap(owners.tobytes(), shards)


def buckets_of(keys: NDArray[np.uint64]) -> NDArray[np.uint16]:
    """Return each key's bucket."""
    buckets = np.empty(len(keys), np.uint16)
    _buckets_of(readonly(keys, np.uint64), buckets)
    return buckets


def in_buckets(keys: NDArray[np.uint64], buckets: Buckets) -> NDArray[np.bool_]:
    """Return, for each key, whether it falls in one of these buckets."""
    is_wanted = np.zeros(BUCKETS, np.bool_)
    is_wanted[list(buckets)] = True
    return is_wanted[buckets_of(keys)]


@kernel
def _buckets_of(keys: Any, buckets: Any) -> None:
    for i in range(len(keys)):
        buckets[i] = bucket_of(keys[i])
