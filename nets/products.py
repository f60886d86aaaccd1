"""Matrix products. BLAS does all but the shallowest, where its set-up and a temporary cost more than the arithmetic."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..tables.kernel import kernel
from ..tables.simd import add_row, address_of, clear_row
from .blob import NO_FLOATS, Floats

_SHALLOW = 4


def multiply(a: Floats, b: Floats, out: Floats, *, add: bool = False, bias: Floats = NO_FLOATS) -> None:
    """out = a @ b, plus the old `out` if `add`, plus `bias` on each row. Any of the three may be a transposed view."""
    if len(b) <= _SHALLOW and a.flags.c_contiguous and out.flags.c_contiguous:
        _shallow_product(a, np.ascontiguousarray(b), out, add)
    elif add:
        out += a @ b
    else:
        np.matmul(a, b, out=out)
    if len(bias):
        _add_to_rows(bias, out)


@kernel
def _shallow_product(a: Any, b: Any, out: Any, add: bool) -> None:
    depth, width = b.shape
    for row in range(len(out)):
        if not add:
            clear_row(address_of(out) + 4 * row * width, width)
        if depth == _SHALLOW:
            p, q, r, s = a[row, 0], a[row, 1], a[row, 2], a[row, 3]
            for j in range(width):
                out[row, j] += p * b[0, j] + q * b[1, j] + r * b[2, j] + s * b[3, j]
        else:
            for k in range(depth):
                add_row(address_of(out) + 4 * row * width, address_of(b) + 4 * k * width, width, a[row, k])


@kernel
def _add_to_rows(bias: Any, matrix: Any) -> None:
    width = len(bias)
    for row in range(len(matrix)):
        add_row(address_of(matrix) + 4 * row * width, address_of(bias), width, np.float32(1))


@kernel
def sum_rows(matrix: Any, out: Any) -> None:
    width = len(out)
    clear_row(address_of(out), width)
    for row in range(len(matrix)):
        add_row(address_of(out), address_of(matrix) + 4 * row * width, width, np.float32(1))
