"""Matrix products."""

from __future__ import annotations

import numpy as np

from .blob import Floats


def multiply(a: Floats, b: Floats, out: Floats, *, add: bool = False, bias: Floats | None = None) -> None:
    """out = a @ b, plus `bias` on each row if there is one, plus the old `out` if `add`."""
    if add:
        out += a @ b
    else:
        np.matmul(a, b, out=out)
    if bias is not None:
        out += bias


def sum_rows(matrix: Floats, out: Floats) -> None:
    matrix.sum(0, out=out)
