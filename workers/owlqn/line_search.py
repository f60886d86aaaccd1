"""The decisions of the search, which need only scalars: the direction, the step's length, and when to stop."""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from ...tables.history.kernels import PAIRS, SLOTS
from ...tables.history.partition import Doubles

TOLERANCE = 1e-7  # it has converged once PATIENCE steps together gain less than this share of the objective
PATIENCE = 10

_ARMIJO = 1e-4
_LEAST_COSINE = 1e-8  # between s and y, for a pair to tell anything about the curvature
_MOST_REJECTIONS = 20  # of one direction


def two_loop(products: Doubles) -> Doubles:
    """L-BFGS's direction, as a mix of the basis: each s, each y and the gradient, whose dot products are given."""
    pairs = len(products) // 2
    lengths = np.sqrt(products.diagonal())
    sound = [(s, s + pairs) for s in range(pairs)]
    sound = [(s, y) for s, y in sound if products[s, y] > _LEAST_COSINE * lengths[s] * lengths[y]]
    mix = np.zeros(len(products))
    alphas = {}
    mix[-1] = -1
    for s, y in reversed(sound):
        alphas[s] = products[s] @ mix / products[s, y]
        mix[y] -= alphas[s]
    for s, y in sound[-1:]:
        mix *= products[s, y] / products[y, y]
    for s, y in sound:
        mix[s] += alphas[s] - products[y] @ mix / products[s, y]
    return mix


class LineSearch:
    """A backtracking line search along L-BFGS directions.

    The point in slot `trial` is evaluated and judged. The next lies at `step` from the end of `history`.
    """

    def __init__(self) -> None:
        self.history: list[int] = []
        self.trial = 0
        self.converged = False
        self._objectives: deque[float] = deque(maxlen=PATIENCE + 1)

    @property
    def history_if_accepted(self) -> list[int]:
        return [*self.history[-PAIRS:], self.trial]

    @property
    def step(self) -> Doubles:
        return self._length * self._direction

    def accept_or_backtrack(self, objective: float, expected_change: float, products: Doubles) -> bool:
        """Accept the trial point or not. `products` are of `history_if_accepted`."""
        change = objective - self._objectives[-1] if self.history else -math.inf
        sound = math.isfinite(objective) and bool(np.isfinite(products).all())
        if sound and change < 0 and change <= _ARMIJO * expected_change:
            self._accept(objective, products)
            return True
        if self.history:
            self._reject(change if sound else math.inf, expected_change)
        return False

    def _accept(self, objective: float, products: Doubles) -> None:
        self.history = self.history_if_accepted
        self.trial = next(slot for slot in range(SLOTS) if slot not in self.history)
        self._objectives.append(objective)
        flat = len(self._objectives) > PATIENCE and self._objectives[0] - objective <= TOLERANCE * abs(objective)
        self.converged = flat or not products[-1, -1]
        self._aim(two_loop(products))

    def _reject(self, change: float, expected_change: float) -> None:
        """Go to the lowest point of the parabola that fits, or give the direction up once it promises nothing."""
        self._rejections += 1
        if expected_change < 0 and math.isfinite(change):
            self._length *= min(max(expected_change / (2 * (expected_change - change)), 0.1), 0.5)
        else:
            self._length *= 0.1 if change == math.inf else 0.5
        negligible = max(abs(expected_change), abs(change)) <= TOLERANCE / PATIENCE * abs(self._objectives[-1])
        if negligible or self._rejections >= _MOST_REJECTIONS:
            self.converged = len(self.history) == 1  # even the steepest descent gains nothing
            self.history = self.history[-1:]
            self._aim(np.array([-1.0]))

    def _aim(self, direction: Doubles) -> None:
        self._direction = direction
        self._length = 1.0
        self._rejections = 0
