"""Numbers as a net wants them: scaled, and sorted into buckets."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
MISSING_BUCKET = -(1 << 62)


def count_buckets(counts: Numbers) -> Numbers:
    """Up to 2 a count is its own bucket; above, buckets widen with the square of its logarithm."""
    return np.floor(np.where(counts > 2, 2 + np.log(np.maximum(counts, 2)) ** 2, counts))
