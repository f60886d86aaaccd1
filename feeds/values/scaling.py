"""Choosing how numbers are scaled and sorted into buckets. NaN stands for a missing one."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ...protos.input_pb2 import Column

Numbers = NDArray[np.float64]
MISSING_BUCKET = -(1 << 62)
_MOST_BUCKETS = 32
_MOST_COMMON_VALUES = 128
_COMMON_COUNT = 5


def fit_scaling(column: Column, sample: Numbers) -> None:
    """Set a column's scaling and buckets, in place, from a sample of its values."""
    values = np.sort(sample[np.isfinite(sample)])
    column.scaling = Column.standard
    column.edge.extend(bucket_edges(values))
    if not len(values) or values[0] == values[-1]:
        column.center = values[0] if len(values) else 0
        return
    least, low, high, most = np.quantile(values, [0.001, 0.25, 0.75, 0.999])
    if most - least > 10 * (high - low):  # a long tail would squeeze most rows together
        column.scaling = Column.log_standard
        column.unit = float(np.quantile(abs(values[values != 0]), 0.1))
        values = np.copysign(np.log1p(abs(values) / max(column.unit, 1e-100)), values)
    inner = np.clip(values, *np.quantile(values, [0.001, 0.999]))
    inner = inner if inner[0] < inner[-1] else values
    column.center = float(inner.mean())
    column.spread = float(inner.std()) or 1.0


def bucket_edges(values: Numbers) -> list[float]:
    """Return quantiles as edges. The commonest value, often most of a column, is left out and has its own bucket."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 2:
        return _just_below(distinct[1:], distinct)
    commonest = counts.argmax()
    rest = values[values != distinct[commonest]]
    shares = np.linspace(0, 1, min(round(len(rest) ** (1 / 3)) + 1, _MOST_BUCKETS), endpoint=False)[1:]
    edges = np.quantile(rest, shares, method="lower")
    if counts[commonest] * _MOST_BUCKETS > len(values):
        edges = np.append(edges, distinct[commonest : commonest + 2])
    return _just_below(np.unique(edges), distinct)


def separate_common_values(column: Column, sample: Numbers) -> None:
    """Add edges, in place, so that each of the common values of a column has a bucket to itself."""
    distinct, counts = np.unique(sample[np.isfinite(sample)], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_COMMON_VALUES]
    common = commonest[counts[commonest] >= _COMMON_COUNT]
    edges = distinct[np.union1d(common, np.minimum(common + 1, len(distinct) - 1))]
    column.edge[:] = np.union1d(column.edge, _just_below(edges, distinct)).tolist()


def _just_below(edges: Numbers, distinct: Numbers) -> list[float]:
    """Lower the edges a little: they are values of the data, whose last digits may change in text or float32."""
    lower = np.append(-np.inf, distinct)[distinct.searchsorted(edges)]
    exact = (edges == np.floor(edges)) & (abs(edges) < 2**24)
    return list(np.where(exact, edges, np.maximum(edges - abs(edges) * 2.0**-22, edges / 2 + lower / 2)).tolist())


def count_buckets(counts: Numbers) -> Numbers:
    """Return each count's bucket. Up to 2 it is the count; above, buckets widen with the square of its logarithm."""
    return np.floor(np.where(counts > 2, 2 + np.log(np.maximum(counts, 2)) ** 2, counts))


def bucket_slot(name: str, index: int = 0, width: int = 1) -> str:
    """Return the name of the slot for the buckets of a number, or of element `index` of a vector."""
    return f"{name}:bucket" if width == 1 else f"{name}:bucket{index}"
