"""How well the rows of each group, such as one user's, are ordered among themselves."""

from __future__ import annotations

import numpy as np

from .ranking import ScoredRows, count_classes


def group_auc(rows: ScoredRows) -> float | None:
    """Return the mean AUC of the groups that hold both classes, each weighed by its rows, or None if none does."""
    assert rows.groups is not None
    order = np.lexsort((rows.scores, rows.groups))
    scores = rows.scores[order]
    groups = rows.groups[order]
    new_group = np.append(True, groups[1:] != groups[:-1])
    new_tie = new_group | np.append(True, scores[1:] != scores[:-1])
    ties = np.cumsum(new_tie) - 1
    starts = np.flatnonzero(new_group[new_tie])
    weights = None if rows.weights is None else rows.weights[order]
    negatives, positives = count_classes(ties, rows.positive[order], weights, ties[-1] + 1)
    below = np.cumsum(negatives) - negatives
    below -= np.repeat(below[starts], np.diff(starts, append=len(below)))
    wins = np.add.reduceat(positives * (below + negatives / 2), starts)
    negatives = np.add.reduceat(negatives, starts)
    positives = np.add.reduceat(positives, starts)
    pairs = negatives * positives
    both = pairs > 0
    return float(np.average(wins[both] / pairs[both], weights=(negatives + positives)[both])) if both.any() else None


def group_ndcg(rows: ScoredRows) -> float | None:
    """Return the mean NDCG of the groups whose labels differ, or None if there are none.

    A row's gain is its label, or 0 if that is negative. Rows with the same score share their places.
    """
    assert rows.groups is not None and rows.labels is not None
    counted = np.flatnonzero(np.ones(len(rows.scores)) if rows.weights is None else rows.weights)
    if not len(counted):
        return None
    order = counted[np.lexsort((-rows.scores[counted], rows.groups[counted]))]
    scores = rows.scores[order]
    groups = rows.groups[order]
    gains = np.maximum(rows.labels[order], 0).astype(np.float64)
    new_group = np.append(True, groups[1:] != groups[:-1])
    starts = np.flatnonzero(new_group)
    discounts = 1 / np.log2(2 + np.arange(len(order)) - starts[np.cumsum(new_group) - 1])
    ties = np.cumsum(new_group | np.append(True, scores[1:] != scores[:-1])) - 1
    shared = (np.bincount(ties, discounts) / np.bincount(ties))[ties]
    found = np.add.reduceat(gains * shared, starts)
    ideal = np.add.reduceat(gains[np.lexsort((-gains, groups))] * discounts, starts)
    differ = np.maximum.reduceat(gains, starts) > np.minimum.reduceat(gains, starts)
    return float(np.mean(found[differ] / ideal[differ])) if differ.any() else None
