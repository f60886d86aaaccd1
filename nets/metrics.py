"""Metrics over all the rows of a test, whichever batches and trainers saw them."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .blob import Floats
from .group_metrics import group_auc, group_ndcg
from .layer import Outcome
from .ranking import Ranking, ScoreBuffer, ScoredRows


class Metrics:
    """Accumulates the outcomes of many passes. It pickles, and the order of `add` and `merge` changes only rounding.

    A label above a half is positive. Memory stays near 60 MB, plus 21 bytes for each row that has a group,
    for each label.
    """

    def __init__(self) -> None:
        self.rows = 0
        self._weight = 0.0
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._moments = np.zeros(4)  # over scored rows, the sums of 1, the score, the label and its square
        self._regression = False
        self._ranking = Ranking()
        self._grouped = ScoreBuffer()
        self._tasks: defaultdict[str, Metrics] = defaultdict(Metrics)  # of several labels

    def add(
        self,
        outcome: Outcome,
        labels: Floats | None,
        weights: Floats | None = None,
        groups: NDArray[np.uint64] | None = None,
    ) -> None:
        """Add one pass's outcome. Without labels, only its sums are kept.

        `labels`, `weights` and `groups` are those of the batch, each [rows]. `outcome.scores` is kept without a copy.
        """
        self.rows += outcome.rows
        self._weight += outcome.rows if outcome.weight is None else outcome.weight
        self._regression |= outcome.regression
        if outcome.metrics or outcome.loss:
            self._add_sums({**outcome.metrics, "loss": outcome.loss})
        for name, (part, known, rows) in outcome.tasks.items():
            self._tasks[name].add(
                part, known, None if weights is None else weights[rows], None if groups is None else groups[rows]
            )
        if outcome.tasks or outcome.scores is None or labels is None or not len(labels):
            return
        terms = np.array([np.ones_like(labels), outcome.scores, labels, labels], np.float64)
        terms[3] *= labels
        self._moments += (terms if weights is None else terms * weights).sum(1)
        chunk = ScoredRows(outcome.scores, labels > 0.5, None if weights is None else weights.copy())
        if not outcome.regression:
            self._ranking.add(chunk)
        if groups is not None:
            self._grouped.add(chunk._replace(groups=groups.copy(), labels=labels.copy()))

    def merge(self, other: Metrics) -> None:
        """Add all that another has accumulated, which is left as it was."""
        self.rows += other.rows
        self._weight += other._weight
        self._moments += other._moments
        self._regression |= other._regression
        self._add_sums(other._sums)
        self._ranking.merge(other._ranking)
        for chunk in list(other._grouped.chunks):
            self._grouped.add(chunk)
        for name, task in other._tasks.items():
            self._tasks[name].merge(task)

    @property
    def loss(self) -> float:
        """The weighted mean loss of a row, or NaN if no row has any weight."""
        return self._sums.get("loss", 0) / self._weight if self._weight else math.nan

    @property
    def has_no_weight(self) -> bool:
        """Whether there are rows, and all have a weight of 0."""
        return self.rows > 0 and not self._weight

    def report(self) -> dict[str, Any]:
        """Return `rows`, and the weighted mean per row of `loss` and of each metric. An undefined figure is None.

        Probabilities with labels add `auc`, `baseline_logloss` (of always guessing the mean label), `calibration`
        (mean score over mean label) and, with groups, `group_auc` and `ndcg`. A regression has `rmse`, `baseline_rmse`,
        `calibration` and, with groups, `ndcg`. `loss` is left out where `logloss` or `rmse` says the same.
        Of several labels, `labels` holds such a report for each.
        """
        report: dict[str, Any] = {"rows": self.rows}
        if self._ranking:
            report["auc"] = self._ranking.auc() if self._finite() else None
        if self._grouped.chunks:
            grouped = ScoredRows.join(self._grouped.chunks)
            if not self._regression:
                report["group_auc"] = group_auc(grouped) if self._finite() else None
            report["ndcg"] = group_ndcg(grouped) if self._finite() else None
        means = {name: total / self._weight for name, total in self._sums.items() if self._weight}
        if self._regression and "squared_error" in means:
            if means["loss"] == means["squared_error"] / 2:
                del means["loss"]
            means["rmse"] = math.sqrt(means.pop("squared_error"))
        elif "logloss" in means and means["loss"] == means["logloss"]:
            del means["loss"]
        report.update(means)
        if "items" in means:  # how many a retrieval model has ranked, the same for every row
            report["items"] = round(means["items"])
        if self._moments[0]:
            _, score, label, square = (self._moments / self._moments[0]).tolist()
            if self._regression:
                report["baseline_rmse"] = math.sqrt(max(square - label**2, 0))
            else:
                report["baseline_logloss"] = sum(-p * math.log(p) for p in (label, 1 - label) if 0 < p < 1)
            report["calibration"] = score / label if label and self._finite() else None
        if self._tasks:
            report["labels"] = {name: task.report() for name, task in self._tasks.items()}
        return report

    def curves(self, *, points: int = 200, bins: int = 20) -> dict[str, list[Any]]:
        """Return the ROC and calibration curves as plain JSON, for a report. A curve that is undefined is empty.

        `roc` holds at most `points` pairs (false positive rate, true positive rate), from (0, 0) to (1, 1).
        `calibration` holds at most `bins` of {score, label, rows}: means over ranges of score with about equal rows.
        """
        if not (self._ranking and self._finite()):
            return {"roc": [], "calibration": []}
        return {"roc": self._ranking.roc(points), "calibration": self._ranking.calibration(bins)}

    def _finite(self) -> bool:
        return math.isfinite(self._moments[1])

    def _add_sums(self, sums: dict[str, float]) -> None:
        for name, total in sums.items():
            self._sums[name] += total
