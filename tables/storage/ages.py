"""Ranking rows by how long they have been idle, to choose those that make room."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.hashing import GOLDEN
from ..kernels.jit import inline, kernel, readonly
from ..kernels.simd import address_of, prefetch

KEPT_WHEN_FULL = 0.75  # of a store's capacity
AGES_SAMPLED = 1 << 16
SPARED = -1  # in place of a row's idle updates

_AHEAD = 32


def age_ranks(keys: NDArray[np.uint64], idle: NDArray[np.int32]) -> NDArray[np.uint64]:
    """Rank rows for eviction: highest for the one to go first, and 0 only for those that are SPARED.

    Ties go by the key, so a resumed run evicts the same rows.
    """
    ranks = np.empty(len(keys), np.uint64)
    _rank(readonly(keys, np.uint64), readonly(idle, np.int32), ranks)
    return ranks


def ranked_above(
    last_kept: np.uint64, keys: NDArray[np.uint64], rows: NDArray[np.int64], idle: NDArray[np.int32]
) -> NDArray[np.uint64]:
    """Return the keys whose rank is above `last_kept`. `idle` has an entry for every row of the store."""
    return _ranked_above(last_kept, keys, rows, idle)  # type: ignore[no-any-return]


@inline
def _rank_of(key: Any, idle: Any) -> Any:
    rank = np.uint64(idle + 1) << np.uint64(32) | key * GOLDEN >> np.uint64(32)
    return np.uint64(0) if idle == SPARED else rank


@kernel
def _rank(keys: Any, idle: Any, ranks: Any) -> None:
    for i in range(len(keys)):
        ranks[i] = _rank_of(keys[i], idle[i])


@kernel
def _ranked_above(last_kept: Any, keys: Any, rows: Any, idle: Any) -> Any:
    chosen = np.empty(len(keys), np.uint64)
    count = 0
    for i in range(len(keys)):
        if i + _AHEAD < len(keys):
            prefetch(address_of(idle) + 4 * rows[i + _AHEAD])
        chosen[count] = keys[i]
        count += _rank_of(keys[i], idle[rows[i]]) > last_kept
    return chosen[:count]


def last_rank_kept(samples: Iterable[NDArray[np.uint64]], kept: int, count: int) -> np.uint64:
    """Estimate, from samples of `age_ranks`, the highest rank that stays if `kept` of `count` rows do."""
    ranks = np.concatenate([np.zeros(1, np.uint64), *samples])
    place = (len(ranks) - 1) * kept // count
    ranks.partition(place)
    return np.uint64(ranks[place])
