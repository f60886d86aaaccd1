"""Exact search among item vectors, a block of scores at a time, so that memory does not grow with queries x items."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..feeds.batch import Batch, offsets_of
from ..tables.kernels.jit import inline, kernel
from .blob import Floats

_QUERIES_AT_ONCE = 256
_ITEMS_AT_ONCE = 2048  # a block of scores then stays in the cache
_LEAST_EXPONENT = -60  # no denormal numbers

Indices = NDArray[np.int64]


class KeyLists(NamedTuple):
    """Some keys for each row: those of row r are `keys[offsets[r]:offsets[r + 1]]`."""

    keys: NDArray[np.uint64]
    offsets: Indices

    @staticmethod
    def of(batch: Batch) -> KeyLists:
        """List each row's keys, of all the batch's slots."""
        return KeyLists(batch.keys, offsets_of(batch.counts().sum(1)))


class ItemIndex:
    """Items to search by dot product. `vectors` is [items, dim].

    A search is given some keys for each query, and leaves out the items that have one of those among their `ids`.
    """

    def __init__(self, vectors: Floats, ids: KeyLists) -> None:
        self._vectors = vectors
        order = np.argsort(ids.keys, kind="stable")
        self._ids = ids.keys[order]
        self._owners = np.arange(len(vectors)).repeat(np.diff(ids.offsets))[order]  # ascending among equal ids

    def __len__(self) -> int:
        return len(self._vectors)

    def top(self, queries: Floats, excluded: KeyLists, k: int) -> Indices:
        """Return each query's best items, [queries, k], best first, and -1 where too few are left.

        Of items with equal scores, the earlier comes first.
        """
        kept = min(k, len(self))
        scores = np.full((len(queries), kept), -np.inf, np.float32)
        items = np.full((len(queries), kept), -1, np.int64)
        for rows, first, block in self._blocks(queries, excluded):
            _keep_best(block, first, scores[rows], items[rows])
        best = np.take_along_axis(items, np.lexsort((items, -scores)), 1)
        return np.pad(best, ((0, 0), (0, k - kept)), constant_values=-1)

    def rank(self, queries: Floats, excluded: KeyLists, own: Indices) -> tuple[Indices, NDArray[np.float64]]:
        """Return how many items come before each query's `own`, and its cross-entropy in a softmax over the scores.

        The own item is never left out. A tie counts against the query, or a model that maps everything to one point
        would be perfect. So does NaN.
        """
        own_scores = np.einsum("ij,ij->i", queries, self._vectors[own])
        ranks = np.zeros(len(queries), np.int64)
        log_totals = own_scores.astype(np.float64)
        for rows, first, block in self._blocks(queries, excluded):
            columns = own[rows] - first
            here = np.flatnonzero((columns >= 0) & (columns < block.shape[1]))
            block[here, columns[here]] = -np.inf
            _count_ahead(block, own_scores[rows], ranks[rows])
            highest = np.maximum(block.max(1), own_scores[rows])
            block -= highest[:, None]
            np.exp(np.maximum(block, _LEAST_EXPONENT, out=block), out=block)
            log_totals[rows] = np.logaddexp(log_totals[rows], np.log(block.sum(1)) + highest)
        return ranks, log_totals - own_scores

    def _blocks(self, queries: Floats, excluded: KeyLists) -> Iterator[tuple[slice, int, Floats]]:
        """Yield a run of queries, the first of a run of items, and their scores, with -inf for those left out."""
        scratch = np.empty(_QUERIES_AT_ONCE * _ITEMS_AT_ONCE, np.float32)
        # For each excluded key, the range of `_owners` that has it, and has not yet been in a block.
        cursors = np.searchsorted(self._ids, excluded.keys, "left")
        ends = np.searchsorted(self._ids, excluded.keys, "right")
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            rows = slice(start, start + _QUERIES_AT_ONCE)
            some = queries[rows]
            for first in range(0, len(self), _ITEMS_AT_ONCE):
                items = self._vectors[first : first + _ITEMS_AT_ONCE]
                block = np.matmul(some, items.T, out=scratch[: len(some) * len(items)].reshape(len(some), -1))
                _leave_out(block, first, excluded.offsets[start:], cursors, ends, self._owners)
                yield rows, first, block


@kernel
def _leave_out(block: Any, first: int, offsets: Any, cursors: Any, ends: Any, owners: Any) -> None:
    for row in range(len(block)):
        for key in range(offsets[row], offsets[row + 1]):
            while cursors[key] < ends[key] and owners[cursors[key]] < first + block.shape[1]:
                block[row, owners[cursors[key]] - first] = -np.inf
                cursors[key] += 1


@kernel
def _count_ahead(block: Any, own_scores: Any, ranks: Any) -> None:
    for row in range(len(block)):
        own_score = own_scores[row]
        behind = 0
        for column in range(block.shape[1]):
            behind += block[row, column] < own_score
        ranks[row] += block.shape[1] - behind


@inline
def _is_worse(score: float, item: int, other_score: float, other_item: int) -> bool:
    return score < other_score or (score == other_score and item > other_item)


@kernel
def _keep_best(block: Any, first: int, scores: Any, items: Any) -> None:
    """Offer a block's items to each row's heap, whose root is the worst of those that it keeps."""
    size = scores.shape[1]
    for row in range(len(block)):
        heap = scores[row]
        held = items[row]
        for column in range(block.shape[1]):
            score = block[row, column]
            if not score > heap[0]:
                continue
            place = 0
            while 2 * place + 1 < size:
                child = 2 * place + 1
                if child + 1 < size and _is_worse(heap[child + 1], held[child + 1], heap[child], held[child]):
                    child += 1
                if not _is_worse(heap[child], held[child], score, first + column):
                    break
                heap[place] = heap[child]
                held[place] = held[child]
                place = child
            heap[place] = score
            held[place] = first + column
