"""Metrics over all the rows of a test, whichever batches and trainers saw them."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from .blob import Floats
from .layer import Outcome

EXACT_ROWS = 1 << 22
_BINS, _LOGIT_RANGE = 1 << 20, 20.0
_MAX_PIECES = 1024


class Metrics:
    """Sums of outcomes. It pickles, and the order of `add` and `merge` does not change the AUC.

    The AUC is exact up to `EXACT_ROWS` rows. Beyond, scores are counted in 2**20 bins of their logit, 4e-5 wide,
    and two in one bin are a tie. So memory stays near 40 MB. A label above a half is positive.
    """

    def __init__(self) -> None:
        self.rows = 0
        self._sums: Counter[str] = Counter()
        self._pieces: list[tuple[Floats, NDArray[np.bool_]]] = []
        self._held = 0
        self._histogram: NDArray[np.int64] | None = None  # [bins, 2]: negatives and positives

    def add(self, outcome: Outcome, labels: Floats | None) -> None:
        self.rows += outcome.rows
        self._sums.update(outcome.metrics)
        if outcome.metrics or outcome.loss:
            self._sums.update(loss=outcome.loss)  # type: ignore[call-overload]
        if outcome.scores is not None and labels is not None:
            self._keep(outcome.scores, labels > 0.5)

    def merge(self, other: Metrics) -> None:
        self.rows += other.rows
        self._sums.update(other._sums)
        if other._histogram is not None:
            self._bin()
            self._histogram = other._histogram + self._histogram  # type: ignore[operator]
        for piece in list(other._pieces):
            self._keep(*piece)

    def report(self) -> dict[str, float | None]:
        """`rows`, the mean per row of `loss` and of each metric, and `auc` if there were scores and labels.

        `loss` is left out where it is the `logloss`. `auc` is None for one class only, or if a score was NaN.
        """
        report: dict[str, float | None] = {"rows": self.rows}
        if self._pieces or self._histogram is not None:
            report["auc"] = self._auc() if math.isfinite(self._sums["loss"]) else None
        report.update((name, total / self.rows) for name, total in self._sums.items() if self.rows)
        if "loss" in report and report["loss"] == report.get("logloss"):
            del report["loss"]
        return report

    def _keep(self, scores: Floats, positive: NDArray[np.bool_]) -> None:
        self._pieces.append((scores, positive))
        self._held += len(scores)
        if self._held > EXACT_ROWS:
            self._bin()
        elif len(self._pieces) > _MAX_PIECES:
            self._pieces = [self._joined()]

    def _joined(self) -> tuple[Floats, NDArray[np.bool_]]:
        scores, positive = zip(*self._pieces, strict=True)
        return np.concatenate(scores), np.concatenate(positive)

    def _bin(self) -> None:
        if self._histogram is None:
            self._histogram = np.zeros((_BINS, 2), np.int64)
        for scores, positive in self._pieces:
            with np.errstate(divide="ignore"):
                logits = np.log(scores, dtype=np.float64) - np.log1p(-scores, dtype=np.float64)
            places = np.nan_to_num((logits + _LOGIT_RANGE) * (_BINS / (2 * _LOGIT_RANGE))).clip(0, _BINS - 1)
            np.add.at(self._histogram.reshape(-1), 2 * places.astype(np.int64) + positive, 1)
        self._pieces, self._held = [], 0

    def _auc(self) -> float | None:
        if self._histogram is None:
            scores, positive = self._joined()
            distinct, ranks = np.unique(scores, return_inverse=True)
            counts = np.bincount(2 * ranks + positive, minlength=2 * len(distinct)).reshape(-1, 2)
        else:
            self._bin()
            counts = self._histogram
        negatives, positives = counts.T.astype(np.float64)
        pairs = negatives.sum() * positives.sum()
        return float((positives * (np.cumsum(negatives) - negatives / 2)).sum() / pairs) if pairs else None
