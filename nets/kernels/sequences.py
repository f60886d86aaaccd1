"""Kernels over a batch of sequences, which never touch the padding.

`items` is [rows, length, dim], and row r has `lengths[r]` of them, oldest first. A packed array has one entry for each
real item, row after row. An item's age is 0 for the newest of its row.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import types

from ...tables.kernels.jit import inline, kernel
from ...tables.kernels.simd import add_row, address_of, clear_row, copy_row, dot_rows, operation, spans

LEAST_EXPONENT = -40.0  # of a softmax: lower ones would give denormal gradients


@inline
def _at(array: Any, row: int) -> int:
    return address_of(array) + row * array.strides[0]


@inline
def _item(items: Any, row: int, place: int) -> int:
    return _at(items, row) + place * items.strides[1]


@operation(types.void, *[types.int64] * 4)
def _multiply(builder: Any, target: Any, left: Any, right: Any, width: Any) -> None:
    for span in spans(builder, width):
        span[target] = span[left] * span[right]


@operation(types.void, *[types.int64] * 4)
def _add_product(builder: Any, target: Any, left: Any, right: Any, width: Any) -> None:
    for span in spans(builder, width):
        span[target] += span[left] * span[right]


@kernel
def gather(table: Any, column: int, inverse: Any, starts: Any, stops: Any, lengths: Any, items: Any) -> None:
    """Fill `items` with the table's rows for each range of keys. `lengths` comes as the old ones, and is updated."""
    dim = items.shape[2]
    for row in range(len(items)):
        length = stops[row] - starts[row]
        for place in range(length):
            copy_row(_item(items, row, place), _at(table, inverse[starts[row] + place]) + 4 * column, dim)
        if lengths[row] > length:
            clear_row(_item(items, row, length), (lengths[row] - length) * dim)
        lengths[row] = length


@kernel
def scatter(table: Any, column: int, inverse: Any, starts: Any, lengths: Any, items: Any) -> None:
    """Add each item to the table's row from which `gather` would take it."""
    for row in range(len(items)):
        for place in range(lengths[row]):
            target = _at(table, inverse[starts[row] + place]) + 4 * column
            add_row(target, _item(items, row, place), items.shape[2], np.float32(1))


@kernel
def pool(items: Any, lengths: Any, age_bias: Any, scores: Any, out: Any) -> None:
    """Add each age's bias to the packed `scores`, turn them into each row's softmax, and sum the items by that."""
    dim = items.shape[2]
    first = 0
    for row in range(len(items)):
        length = lengths[row]
        highest = -np.inf
        for place in range(length):
            scores[first + place] += age_bias[length - 1 - place]
            highest = max(highest, scores[first + place])
        total = 0.0
        for place in range(length):
            scores[first + place] = math.exp(max(scores[first + place] - highest, LEAST_EXPONENT))
            total += scores[first + place]
        clear_row(_at(out, row), dim)
        for place in range(length):
            scores[first + place] /= total
            add_row(_at(out, row), _item(items, row, place), dim, scores[first + place])
        first += length


@kernel
def pool_back(
    items: Any, lengths: Any, weights: Any, grad: Any, score_grads: Any, age_grads: Any, item_grads: Any, add: bool
) -> None:
    """From the gradient of `pool`'s sums, fill those of its scores and biases, and fill or `add` to the items'."""
    dim = items.shape[2]
    clear_row(address_of(age_grads), len(age_grads))
    first = 0
    for row in range(len(items)):
        length = lengths[row]
        mean = np.float32(0)
        for place in range(length):
            score_grads[first + place] = dot_rows(_at(grad, row), _item(items, row, place), dim)
            mean += weights[first + place] * score_grads[first + place]
        if not add:
            clear_row(_at(item_grads, row), length * dim)
        for place in range(length):
            weight = weights[first + place]
            score_grads[first + place] = weight * (score_grads[first + place] - mean)
            age_grads[length - 1 - place] += score_grads[first + place]
            add_row(_item(item_grads, row, place), _at(grad, row), dim, weight)
        first += length


@kernel
def pair_up(items: Any, lengths: Any, candidates: Any, by_row: Any, pairs: Any, hidden: Any) -> None:
    """Pack each item and its product with the row's candidate into `pairs`, and its row of `by_row` into `hidden`."""
    dim = items.shape[2]
    packed = 0
    for row in range(len(items)):
        for place in range(lengths[row]):
            copy_row(_at(pairs, packed), _item(items, row, place), dim)
            _multiply(_at(pairs, packed) + 4 * dim, _item(items, row, place), _at(candidates, row), dim)
            copy_row(_at(hidden, packed), _at(by_row, row), hidden.shape[1])
            packed += 1


@kernel
def pair_up_back(
    items: Any, lengths: Any, candidates: Any, pair_grads: Any, item_grads: Any, candidate_grads: Any
) -> None:
    """Add the gradient of `pair_up`'s pairs to those of the items and the candidates."""
    dim = items.shape[2]
    packed = 0
    for row in range(len(items)):
        for place in range(lengths[row]):
            of_product = _at(pair_grads, packed) + 4 * dim
            add_row(_item(item_grads, row, place), _at(pair_grads, packed), dim, np.float32(1))
            _add_product(_item(item_grads, row, place), of_product, _at(candidates, row), dim)
            _add_product(_at(candidate_grads, row), of_product, _item(items, row, place), dim)
            packed += 1


@kernel
def sum_by_row(packed: Any, lengths: Any, out: Any) -> None:
    """Fill each row of `out` with the sum of that row's packed vectors."""
    width = out.shape[1]
    first = 0
    for row in range(len(out)):
        clear_row(_at(out, row), width)
        for place in range(first, first + lengths[row]):
            add_row(_at(out, row), _at(packed, place), width, np.float32(1))
        first += lengths[row]
