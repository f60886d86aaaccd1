"""Matrix products: by our own tiles where the processor has AVX-512, and by BLAS everywhere else."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numba import types
from numba.core.registry import cpu_target

from ...protos.errors import InputError
from ...tables.kernels import routines
from ...tables.kernels.jit import kernel
from ...tables.kernels.routines import Routine, call
from ...tables.kernels.simd import add_row, address_of, clear_row
from ..blob import NO_FLOATS, Floats, aligned
from .tiles import NARROW, WIDE, scratch_floats, tiled_product

PRECISIONS = ("float32", "bf16")
NO_GATE: Floats = np.empty((0, 0), np.float32)

_SHALLOW = 4  # up to this depth, BLAS's set-up and a temporary cost more than the arithmetic


@functools.cache
def has_feature(name: str) -> bool:
    """Say whether the processor that Numba compiles for has this feature of LLVM's."""
    return f"+{name}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


class Gemm:
    """Multiplies the matrices of one net, in scratch memory of its own.

    With `bf16` the factors are rounded to bfloat16, and the sums stay float32. On a processor without that arithmetic
    nothing is rounded, and `precision` says so.
    """

    def __init__(self, precision: str = "float32") -> None:
        if precision not in PRECISIONS:
            raise InputError(f"unknown precision {precision!r}; choose {' or '.join(PRECISIONS)}")
        self._tiled = has_feature("avx512f")
        self._tiling = WIDE if self._tiled else NARROW
        self._bf16 = precision == "bf16" and self._tiled and has_feature("avx512bf16")
        self.precision = "bf16" if self._bf16 else "float32"
        self._scratch = NO_FLOATS

    @functools.cached_property
    def routine(self) -> Routine:
        """The product for compiled code to call, on any processor. `tiled_product` gives its operands."""
        return tiled_product(self._tiling, bf16=self._bf16)

    def scratch_for(self, rows: int, width: int, depth: int) -> Floats:
        """Return memory for `routine`, enough for a product of that size."""
        needed = scratch_floats(self._tiling, rows, width, depth, bf16=self._bf16)
        if needed > len(self._scratch):
            self._scratch = aligned(needed)
        return self._scratch

    def multiply(
        self,
        a: Floats,
        b: Floats,
        out: Floats,
        add: bool = False,
        bias: Floats = NO_FLOATS,
        rectify: bool = False,
        gate: Floats = NO_GATE,
    ) -> None:
        """Set `out` to a @ b, plus the old `out` if `add`, plus `bias` on each row.

        Then `rectify` applies a ReLU, and `gate`, an array like `out`, clears the places where it is not positive.
        Each matrix is contiguous along one axis; with a bias, a ReLU or a gate, `out` is C-contiguous.
        """
        if self._tiled and a.size and b.shape[1] > 1:  # a single column would fill one lane of sixteen
            scratch = self.scratch_for(len(a), b.shape[1], len(b))
            _by_routine()(self.routine.address, a, b, out, add, bias, rectify, gate, scratch)
            return
        if len(b) <= _SHALLOW and a.flags.c_contiguous and out.flags.c_contiguous:
            _shallow_product(a, np.ascontiguousarray(b), out, add)
        elif add:
            if len(self._scratch) < out.size:
                self._scratch = aligned(out.size)
            out += np.matmul(a, b, out=self._scratch[: out.size].reshape(out.shape))
        else:
            np.matmul(a, b, out=out)
        if len(bias):
            _add_to_rows(bias, out)
        if rectify:
            np.maximum(out, 0, out=out)
        if len(gate):
            _apply_gate(gate.reshape(-1), out.reshape(-1))


def _call_product(
    product: int, a: Any, b: Any, out: Any, add: bool, bias: Any, rectify: bool, gate: Any, scratch: Any
) -> None:
    call(
        product, len(a), b.shape[1], len(b),
        address_of(a), a.strides[0], a.strides[1],
        address_of(b), b.strides[0], b.strides[1],
        address_of(out), out.strides[0], out.strides[1],
        add, address_of(bias) if len(bias) else 0, rectify, address_of(gate) if len(gate) else 0, address_of(scratch),
    )  # fmt: skip


@functools.cache
def _by_routine() -> Any:
    """Build the kernel that hands arrays of any layout to a product's routine."""
    matrix, vector = (types.Array(types.float32, axes, "A", readonly=True) for axes in (2, 1))
    compiled = kernel(_call_product, inlines=[routines.__file__])
    compiled.compile((types.int64, matrix, matrix, matrix, types.boolean, vector, types.boolean, matrix, vector))
    compiled.disable_compile()
    return compiled


@kernel
def _apply_gate(gate: Any, values: Any) -> None:
    for i in range(len(values)):
        values[i] = values[i] if gate[i] > 0 else np.float32(0)


@kernel
def _shallow_product(a: Any, b: Any, out: Any, add: bool) -> None:
    depth, width = b.shape
    for row in range(len(out)):
        if not add:
            clear_row(address_of(out) + 4 * row * width, width)
        if depth == _SHALLOW:
            p = a[row, 0]
            q = a[row, 1]
            r = a[row, 2]
            s = a[row, 3]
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
    """Overwrite `out`, [width], with the sum of the rows of a C-contiguous matrix."""
    width = len(out)
    if width == 1:
        total = np.float32(0)
        for row in range(len(matrix)):  # `matrix.sum()` would make the cached kernel import SciPy
            total += matrix[row, 0]
        out[0] = total
        return
    clear_row(address_of(out), width)
    for row in range(len(matrix)):
        add_row(address_of(out), address_of(matrix) + 4 * row * width, width, np.float32(1))
