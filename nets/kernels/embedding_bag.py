"""Kernels that pool a table's rows into vectors, and scatter the vectors' gradients back to the rows.

Each is built for one width of vector, which turns a loop over a short row into a few instructions.
`keys` is (inverse, offsets, weights, bags, slots), where `bags[g]` lists the slots that are pooled into vector g.
Empty `offsets` mean one key to a slot, and empty `weights` mean ones. A cell is one slot of one row of the batch.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numba import types

from ...tables.kernels.jit import inline, kernel
from ...tables.kernels.simd import Lanes, add_row, address_of, clear_row, copy_row, operation, spans


@inline
def _bounds(offsets: Any, cell: int) -> tuple[int, int]:
    return (offsets[np.uint64(cell)], offsets[np.uint64(cell + 1)]) if len(offsets) else (cell, cell + 1)


@inline
def _weight(weights: Any, key: int) -> Any:
    return weights[np.uint64(key)] if len(weights) else np.float32(1)


@inline
def _mean_scale(offsets: Any, bags: Any, group: int, first_cell: int) -> Any:
    """Return one over the number of keys in a bag."""
    count = 0
    for member in range(bags.shape[1]):
        start, stop = _bounds(offsets, first_cell + bags[group, member])
        count += stop - start
    return np.float32(1) / np.float32(max(count, 1))


@functools.cache
def pooling(dim: int, *, plain: bool, back: bool) -> Any:
    """Build the kernel that fills `vectors` from the table's rows or, going `back`, adds them to those rows.

    `vectors` is [rows, bags, width]. The kernel moves `dim` floats, from `column` of a row and `vector_column` of a
    vector. A `plain` build is for a batch with one unweighted key in each slot, and for sums.
    """

    def pool(table: Any, column: int, keys: Any, mean: bool, vectors: Any, vector_column: int) -> None:
        inverse, offsets, weights, bags, slots = keys
        rows = address_of(table) + 4 * column
        stride = table.strides[0]
        vector = address_of(vectors) + 4 * vector_column
        step = 4 * vectors.shape[2]
        groups, members = bags.shape
        for row in range(len(vectors)):
            for group in range(groups):
                if plain:
                    first = rows + inverse[np.uint64(row * slots + bags[group, 0])] * stride
                    if back:
                        add_row(first, vector, dim, np.float32(1))
                    else:
                        copy_row(vector, first, dim)
                    for member in range(1, members):
                        other = rows + inverse[np.uint64(row * slots + bags[group, np.uint64(member)])] * stride
                        add_row(other if back else vector, vector if back else other, dim, np.float32(1))
                else:
                    share = _mean_scale(offsets, bags, group, row * slots) if mean else np.float32(1)
                    if not back:
                        clear_row(vector, dim)
                    for member in range(members):
                        start, stop = _bounds(offsets, row * slots + bags[group, member])
                        for key in range(start, stop):
                            other = rows + inverse[np.uint64(key)] * stride
                            scale = share * _weight(weights, key)
                            add_row(other if back else vector, vector if back else other, dim, scale)
                vector += step

    return kernel(pool, variant=f"{dim}_{plain:d}{back:d}")


@operation(types.void, types.int64, types.int64, types.int64, types.int64, types.float32)
def add_pairs(builder: Any, pairs: Any, total: Any, row: Any, width: Any, weight: Any) -> None:
    """Pair a row with all those before it, whose sum is `total`."""
    for span in spans(builder, width):
        value = span[row] * Lanes.of(builder, weight)
        span[pairs] += value * span[total]
        span[total] += value


@operation(types.void, types.int64, types.int64, types.int64, types.int64, types.int64, types.float32)
def add_pairs_grad(builder: Any, target: Any, grad: Any, total: Any, row: Any, width: Any, weight: Any) -> None:
    for span in spans(builder, width):
        scale = Lanes.of(builder, weight)
        span[target] += scale * (span[total] - scale * span[row]) * span[grad]


@functools.cache
def pairing(dim: int, *, back: bool) -> Any:
    """Build the kernel that fills `vectors` with the summed products of all pairs of a bag's rows.

    It leaves the sum of each bag's rows in `totals`; both are [rows, bags, dim]. Going `back`, `vectors` holds the
    gradient, and the kernel reads both and adds to `grads`.
    """

    def pair(table: Any, grads: Any, column: int, keys: Any, totals: Any, vectors: Any) -> None:
        inverse, offsets, weights, bags, slots = keys
        vector = address_of(vectors)
        total = address_of(totals)
        for row in range(len(vectors)):
            for group in range(len(bags)):
                if not back:
                    clear_row(vector, dim)
                    clear_row(total, dim)
                for member in range(bags.shape[1]):
                    start, stop = _bounds(offsets, row * slots + bags[group, member])
                    for key in range(start, stop):
                        index = inverse[np.uint64(key)]
                        weight = _weight(weights, key)
                        values = address_of(table) + index * table.strides[0] + 4 * column
                        if back:
                            target = address_of(grads) + index * grads.strides[0] + 4 * column
                            add_pairs_grad(target, vector, total, values, dim, weight)
                        else:
                            add_pairs(vector, total, values, dim, weight)
                vector = vector + 4 * dim
                total = total + 4 * dim

    return kernel(pair, variant=f"{dim}_{back:d}")
