"""Row weights: their scale, whether they are counts, and how a count is divided when rows are held out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..protos.input_pb2 import Column, InputProto
from .batch import Batch

_LARGEST_LEAST_COUNT = 10_000
_COUNTS_COMPARED = 64
_ROUNDING = 4e-7  # of a ratio of two float32s


def weight_column(spec: InputProto) -> Column | None:
    """Return the job's column of weights, if it has one."""
    return next((column for column in spec.column if column.role == Column.weight), None)


def fit_weights(column: Column, sample: Batch) -> None:
    """Set the column's `mean` and `mean_count`, in place, from rows whose weights are as written and not all 0.

    Scaling all the weights scales the first, and leaves the second as it is.
    """
    assert sample.weights is not None
    weights = sample.weights.astype(np.float64)
    column.mean = weights.mean()
    unit = _common_unit(weights)
    if unit and _is_grouped(sample):
        column.mean_count = column.mean / unit


def scaled(batch: Batch, column: Column) -> Batch:
    """Divide the weights by the training data's mean, so that their unit does not change the size of a step."""
    if column.mean == 1:
        return batch
    weights = np.ones(len(batch)) if batch.weights is None else batch.weights.astype(np.float64)
    return replace(batch, weights=(weights / column.mean).astype(np.float32))


def divide_counts(batch: Batch, column: Column, share: float, seed: int) -> tuple[Batch, Batch]:
    """Hold out a share of the events that each row counts. Returns the rows to train on, and the held-out ones.

    Holding out whole rows of a grouped log would take all the clicks of some items, and all the misses of others.
    """
    weights = batch.weights
    assert weights is not None
    counts = np.rint(weights.astype(np.float64) * column.mean_count).astype(np.int64)
    held_out = np.random.default_rng(seed).binomial(counts, share) / np.maximum(counts, 1)

    def part(shares: NDArray[np.float64]) -> Batch:
        weighted = replace(batch, weights=(weights * shares).astype(np.float32))
        return weighted.take(np.flatnonzero(shares))

    return part(1 - held_out), part(held_out)


def _common_unit(weights: NDArray[np.float64]) -> float:
    """Return the largest weight of which all are whole multiples, or 0 if they are equal or have none."""
    smallest = np.unique(weights[weights > 0])[:_COUNTS_COMPARED]
    if len(smallest) < 2:
        return 0
    # A row for each count that the smallest weight might be.
    counts = np.arange(1, _LARGEST_LEAST_COUNT + 1)[:, None] * (smallest / smallest[0])
    are_whole = (abs(counts - np.rint(counts)) <= _ROUNDING * counts).all(axis=1)
    return float(smallest[0] / (are_whole.argmax() + 1)) if are_whole.any() else 0


def _is_grouped(sample: Batch) -> bool:
    """Tell whether most of the rarer class is in rows whose features also come with the other class."""
    if sample.labels is None or sample.weights is None or not np.isin(sample.labels, (0, 1)).all():
        return False
    features = _row_hashes(sample)
    positive = sample.labels.reshape(len(sample), -1)[:, 0] == 1
    rarer = positive if sample.weights[positive].sum() <= sample.weights[~positive].sum() else ~positive
    has_twin = np.isin(features[rarer], features[~rarer])
    return bool(sample.weights[rarer][has_twin].sum() > sample.weights[rarer].sum() / 2)


def _row_hashes(batch: Batch) -> NDArray[np.uint64]:
    """Return a number for each row, which rows with the same features share."""
    sums = np.append(np.uint64(0), np.cumsum(batch.keys))
    ends = np.append(0, np.cumsum(batch.counts().sum(axis=1)))
    factors = np.random.default_rng(0).integers(2**63, size=batch.dense.shape[1], dtype=np.uint64)
    return np.diff(sums[ends]) + batch.dense.view(np.uint32) @ factors  # type: ignore[no-any-return]
