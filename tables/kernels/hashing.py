"""The hash behind keys, buckets and first values. Saved tables depend on it, so it never changes."""

import hashlib
from typing import Any

import numpy as np

from .jit import inline

BUCKETS = 1024
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio: SplitMix64's step


@inline
def mix(x: Any) -> Any:
    """Hash a uint64 by SplitMix64's finaliser, a bijection in which each bit depends on every other."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@inline
def bucket_of(key: Any) -> Any:
    """Return a key's bucket, which is the low bits of its hash."""
    return mix(key) & np.uint64(BUCKETS - 1)


def salt(*parts: object) -> np.uint64:
    """Return 64 bits that depend only on the text of `parts`, and are the same in every process."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))
