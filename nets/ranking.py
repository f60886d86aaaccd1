"""Scored rows counted by score, and what follows from their order: AUC, the ROC curve, calibration."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .blob import Floats

EXACT_ROWS = 1 << 22
_BINS = 1 << 20
_LOGIT_RANGE = 20.0
_MAX_CHUNKS = 1024

Doubles = NDArray[np.float64]


class ScoredRows(NamedTuple):
    """The scores and classes of some rows. Every field is [rows]."""

    scores: Floats
    positive: NDArray[np.bool_]
    weights: Floats | None = None
    groups: NDArray[np.uint64] | None = None
    labels: Floats | None = None  # given with the groups

    @staticmethod
    def join(chunks: list[ScoredRows]) -> ScoredRows:
        """Concatenate chunks. If any has weights, the rows of the others weigh 1."""
        weights = None
        if any(chunk.weights is not None for chunk in chunks):
            weights = np.concatenate([np.ones_like(c.scores) if c.weights is None else c.weights for c in chunks])
        groups = [chunk.groups for chunk in chunks if chunk.groups is not None]
        labels = [chunk.labels for chunk in chunks if chunk.labels is not None]
        return ScoredRows(
            np.concatenate([chunk.scores for chunk in chunks]),
            np.concatenate([chunk.positive for chunk in chunks]),
            weights,
            np.concatenate(groups) if groups else None,
            np.concatenate(labels) if labels else None,
        )


class ScoreBuffer:
    """Collects chunks of rows, and joins them now and then so that small ones do not cost more than they hold."""

    def __init__(self) -> None:
        self.chunks: list[ScoredRows] = []
        self.rows = self._joined = 0

    def add(self, chunk: ScoredRows) -> None:
        self.chunks.append(chunk)
        self.rows += len(chunk.scores)
        if len(self.chunks) > self._joined + _MAX_CHUNKS:
            self.chunks[self._joined :] = [ScoredRows.join(self.chunks[self._joined :])]
            self._joined += 1


class Ranking:
    """Accumulates probabilities and their classes, in an amount of memory that stops growing.

    It is exact up to `EXACT_ROWS` rows. Beyond, scores are counted in 2**20 bins of their logit, 4e-5 wide,
    and two in one bin are a tie.
    """

    def __init__(self) -> None:
        self._buffer = ScoreBuffer()
        self._histogram: Doubles | None = None  # [bins, 2]: negatives and positives

    def __bool__(self) -> bool:
        return bool(self._buffer.chunks) or self._histogram is not None

    def add(self, chunk: ScoredRows) -> None:
        self._buffer.add(chunk)
        if self._buffer.rows > EXACT_ROWS:
            self._bin()

    def merge(self, other: Ranking) -> None:
        if other._histogram is not None:
            self._histogram = other._histogram + self._bin()
        for chunk in list(other._buffer.chunks):
            self.add(chunk)

    def auc(self) -> float | None:
        """Return the area under the ROC curve, in which a tie counts a half, or None if a class is missing."""
        _, negatives, positives = self._counts_by_score()
        pairs = negatives.sum() * positives.sum()
        return float((positives * (np.cumsum(negatives) - negatives / 2)).sum() / pairs) if pairs else None

    def roc(self, points: int) -> list[tuple[float, float]]:
        """Return at most `points` pairs of false and true positive rates, evenly spaced along the curve."""
        _, negatives, positives = self._counts_by_score()
        if not negatives.sum() * positives.sum():
            return []
        false, true = (np.cumsum(np.append(0, counts[::-1])) for counts in (negatives, positives))
        false = false / false[-1]
        true = true / true[-1]
        kept = np.unique(np.searchsorted(false + true, np.linspace(0, 2, points)))
        return list(zip(false[kept].tolist(), true[kept].tolist(), strict=True))

    def calibration(self, bins: int) -> list[dict[str, float]]:
        """Return the mean score, mean label and rows of at most `bins` ranges of score, with about equal rows."""
        scores, negatives, positives = self._counts_by_score()
        rows = negatives + positives
        if not rows.sum():
            return []
        indices = ((np.cumsum(rows) - rows / 2) * (bins / rows.sum())).astype(np.intp).clip(0, bins - 1)
        sums = (np.bincount(indices, terms).tolist() for terms in (scores * rows, positives, rows))
        return [{"score": s / n, "label": p / n, "rows": n} for s, p, n in zip(*sums, strict=True) if n]

    def _bin(self) -> Doubles:
        """Move the buffered rows into the histogram, and return that."""
        if self._histogram is None:
            self._histogram = np.zeros((_BINS, 2))
        for scores, positive, weights, *_ in self._buffer.chunks:
            with np.errstate(divide="ignore"):
                logits = np.log(scores, dtype=np.float64) - np.log1p(-scores, dtype=np.float64)
            indices = np.nan_to_num((logits + _LOGIT_RANGE) * (_BINS / (2 * _LOGIT_RANGE))).clip(0, _BINS - 1)
            amounts = 1.0 if weights is None else weights.astype(np.float64)
            np.add.at(self._histogram.reshape(-1), 2 * indices.astype(np.int64) + positive, amounts)
        self._buffer = ScoreBuffer()
        return self._histogram

    def _counts_by_score(self) -> tuple[NDArray[Any], Doubles, Doubles]:
        """Return the distinct scores, ascending, and the weight of the negative and of the positive rows at each."""
        if self._histogram is not None:
            logits = (np.arange(_BINS) + 0.5) * (2 * _LOGIT_RANGE / _BINS) - _LOGIT_RANGE
            negatives, positives = self._bin().T
            return 1 / (1 + np.exp(-logits)), negatives, positives
        scores, positive, weights, *_ = ScoredRows.join(self._buffer.chunks)
        distinct, ranks = np.unique(scores, return_inverse=True)
        return distinct, *count_classes(ranks, positive, weights, len(distinct))


def count_classes(indices: Any, positive: Any, weights: Floats | None, length: int) -> tuple[Doubles, Doubles]:
    """Return the weight of the negative and of the positive rows at each index, both [length]."""
    counts = np.bincount(2 * indices + positive, weights, 2 * length).astype(np.float64)
    return counts[::2], counts[1::2]
