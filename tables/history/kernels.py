"""OWL-QN's loops. Its vectors are the rows of one float32 array: points, gradients, SCALE and PENALTY_SHARE."""

from typing import Any

import numpy as np

from ..kernels.jit import kernel

PAIRS = 10
SLOTS = PAIRS + 2  # a slot's point is the row of that number, and its gradient lies SLOTS further on

SCALE = 2 * SLOTS  # the unit in which the loss curves about as much along a weight as along any other; 0 freezes it
PENALTY_SHARE = SCALE + 1  # how much of L1 and L2 a weight bears
VECTORS = PENALTY_SHARE + 1


@kernel
def add_at(totals: Any, rows: Any, terms: Any) -> None:
    """Add each row of `terms` to the row of `totals` that `rows` names, in place."""
    if totals.shape[1] == 1:  # worth a loop of its own, since that is a linear model
        for i in range(len(rows)):
            totals[rows[i], 0] += terms[i, 0]
        return
    for i in range(len(rows)):
        for column in range(totals.shape[1]):
            totals[rows[i], column] += terms[i, column]


@kernel
def penalise(vectors: Any, slot: int, sums: Any, l1: float, l2: float) -> tuple[float, int]:
    """Set the slot's gradient to the sums plus L2's. Return both penalties, and how many weights bear any."""
    penalty = 0.0
    nonzeros = 0
    for i in range(len(sums)):
        weight = np.float64(vectors[slot, i])
        borne = weight * vectors[PENALTY_SHARE, i]
        vectors[SLOTS + slot, i] = sums[i] + 2 * l2 * borne
        penalty += l1 * abs(borne) + l2 * borne * weight
        nonzeros += borne != 0
    return penalty, nonzeros


@kernel
def fill_basis(vectors: Any, history: Any, l1: float, start: int, free: Any, basis: Any) -> tuple[int, int]:
    """List the weights from `start` on that are free to move, as many as fit. Return how many, and where it stopped.

    Each gets a column of `basis`, in units of its SCALE: every s, every y, and last the pseudo-gradient.
    """
    points = vectors[history[-1]]
    gradients = vectors[SLOTS + history[-1]]
    count = 0
    stop = start
    while stop < len(points) and count < len(free):
        free[count] = stop
        held = (points[stop] == 0) & (abs(gradients[stop]) <= l1 * vectors[PENALTY_SHARE, stop])
        count += (not held) & (vectors[SCALE, stop] != 0)
        stop += 1
    pairs = len(history) - 1
    scales = np.empty(count)
    inverses = np.empty(count)
    for j in range(count):
        i = free[j]
        scales[j] = vectors[SCALE, i]
        inverses[j] = 1 / scales[j]
        side = np.sign(points[i] if points[i] else -gradients[i])
        basis[-1, j] = (gradients[i] + side * l1 * vectors[PENALTY_SHARE, i]) * scales[j]
    for row in range(2 * pairs):
        pair, offset, units = (row, 0, inverses) if row < pairs else (row - pairs, SLOTS, scales)
        old = vectors[offset + history[pair]]
        new = vectors[offset + history[pair + 1]]
        out = basis[row]
        for j in range(count):
            out[j] = (np.float64(new[free[j]]) - old[free[j]]) * units[j]
    return count, stop


@kernel
def step_within_orthant(vectors: Any, slot: int, trial: int, l1: float, free: Any, steps: Any, slopes: Any) -> float:
    """Write the free weights of the `trial` point, and return the objective's first-order change.

    A weight under L1 stops at zero, and leaves it only downhill.
    """
    change = 0.0
    for j, i in enumerate(free):
        old = np.float64(vectors[slot, i])
        scale = vectors[SCALE, i]
        new = np.float32(old + steps[j] * scale)
        if l1 * vectors[PENALTY_SHARE, i] and new * (old if old else -slopes[j]) <= 0:
            new = np.float32(0)
        vectors[trial, i] = new
        change += slopes[j] * (new - old) / scale
    return change


def warm_up() -> None:
    """Load the kernels in the process of a trainer or a shard, so that the first pass does not wait."""
    vectors = np.zeros((VECTORS, 2), np.float32)
    rows = np.arange(2)
    sums = np.zeros((2, 2))
    for terms in (sums, sums.astype(np.float32)):
        add_at(sums, rows, terms)
    penalise(vectors, 0, sums[0], 0.0, 0.0)
    free = np.zeros(2, np.uint64)
    fill_basis(vectors, rows[:1], 0.0, 0, free, sums)
    step_within_orthant(vectors, 0, 1, 0.0, free[:0], sums[0], sums[1])
