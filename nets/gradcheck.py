"""Checking a net's gradients against differences of its loss.

In float32 a small nudge of one weight drowns in rounding, and a large one crosses the kinks of ReLUs and maxima.
So a whole param is nudged at once, along a few directions; the net holds its kinks still (`Net.probe`); and the step
is the one at which successive differences agree best, which is chosen without a look at the gradient under test.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..feeds.batch import Batch
from ..protos.counters import COUNTERS
from ..protos.errors import InputError
from ..protos.net_pb2 import PASS_GC, kRBMVis
from ..tables.kernels.lookup import Lookup
from .blob import Floats
from .graph import Net

TOLERANCE = 0.01

_RANDOM_DIRECTIONS = 3
_STEPS = [4.0**-power for power in range(-1, 10)]  # each is the length of a nudge
# how far two steps' slopes lie apart, relative to their size
_SETTLED = TOLERANCE / 20
_UNSETTLED = 0.25
_ROUNDING = 2.0**-24


class GradientCheck(NamedTuple):
    """The verdict on the gradient of one param or table."""

    name: str  # of a param or a table
    error: float  # relative to the length of the gradient
    passed: bool


def check_gradients(net: Net, batch: Batch | Mapping[str, Batch], lookups: Mapping[str, Lookup]) -> list[GradientCheck]:
    """Compare a net's gradients with differences of its loss. Returns a verdict for each param, then each table.

    `batch` and `lookups` are as for `Net.run`, and a net without embeddings takes `{}`. A few rows are enough, and the
    time grows with their number. A gradient passes if its error is within `TOLERANCE` of its length.

    The check is made at the bound weights or, if there are none, at the initial ones, which then stay bound. Neither
    the weights nor the lookups are changed, but `net.grads` and the layers' outputs are overwritten.

    A wrong gradient raises nothing: its verdict has `passed` false. Raises InputError for an RBM, a net that is not in
    float32, a net without a loss, or a batch without rows.
    """
    if any(layer.proto.type == kRBMVis for layer in net.layers.values()):
        raise InputError("an RBM's contrastive divergence is not the gradient of any loss, so it cannot be checked")
    if net.precision != "float32":
        raise InputError(f"differences of the loss drown in the rounding of {net.precision}; check the net in float32")
    bound = net.initial_weights() if net.weights is None else net.weights
    copies = {name: Lookup(rows.copy(), inverse, np.zeros_like(rows)) for name, (rows, inverse, _) in lookups.items()}
    net.bind(bound.copy())
    try:
        result = net.run(batch, copies, PASS_GC, divisor=1)
        if not (result.rows and (result.loss or result.metrics)):
            raise InputError("a gradient check needs a batch with rows, and a net with a loss layer")
        subjects = [(param.name, param.value, param.grad) for param in net.params]
        for name in (name for name in net.tables if name not in net.frequency_tables):
            values, _, grads = copies[name]
            first = COUNTERS if name in net.counted_tables else 0
            assert grads is not None
            subjects.append((name, values[:, first:], grads[:, first:]))
        with np.errstate(all="ignore"):  # the longest steps may overflow, and are then not chosen
            errors = [(name, _error(net, values, grad, result.loss)) for name, values, grad in subjects]
    finally:
        net.bind(bound)
    return [GradientCheck(name, error, error <= TOLERANCE) for name, error in errors]


def _error(net: Net, values: Floats, grad: Floats, loss: float) -> float:
    """Return the worst relative error of `grad` along a few directions. `values` is nudged, and then restored."""
    length = math.sqrt(np.square(grad, dtype=np.float64).sum())
    if not math.isfinite(length + loss):
        return math.inf
    worst = 0.0
    for direction, typical in _directions(grad, length):
        slope, doubt = _slope(net, values, direction, loss)
        claimed = float((grad * direction).sum(dtype=np.float64))
        # Where the gradient is as good as zero, the differences' own uncertainty sets the scale.
        scale = max(typical, abs(slope), 3 * doubt / TOLERANCE)
        error = abs(slope - claimed) / scale if scale else 0.0
        worst = max(worst, error) if math.isfinite(error) else math.inf
    return worst


def _directions(grad: Floats, length: float) -> Iterator[tuple[Floats, float]]:
    """Yield unit vectors, each with the slope that is typical along it.

    The gradient's own shows a wrong scale. Random signs show what is missing or misplaced: along them, the error of
    the slope is to the typical slope as the length of the gradient's error is to the gradient's.
    """
    if length:
        yield (grad / np.float64(length)).astype(np.float32), length
    rng = np.random.default_rng(0)
    for _ in range(_RANDOM_DIRECTIONS if grad.size else 0):
        element = np.float32(grad.size**-0.5)
        yield np.where(rng.integers(0, 2, grad.shape, bool), element, -element), length * float(element)


def _slope(net: Net, values: Floats, direction: Floats, loss: float) -> tuple[float, float]:
    """Estimate the loss's slope along a direction by central differences. Returns it, and how far it may be off."""
    start = values.copy()
    coarse = math.nan
    best = (math.inf, math.inf, math.nan)
    for step in _STEPS:
        losses = []
        for signed in (step, -step):
            np.multiply(direction, signed, out=values)
            values += start
            losses.append(net.probe())
        fine = (losses[0] - losses[1]) / (2 * step)
        rounding = _ROUNDING * abs(loss) / step
        doubt = abs(fine - coarse) + rounding
        if math.isfinite(doubt):
            unsettled = min(doubt / abs(fine), _UNSETTLED) if fine else _UNSETTLED
            best = min(best, (unsettled, doubt, fine + (fine - coarse) / 15))  # Richardson's extrapolation
        if best[0] < _SETTLED or (best[0] < _UNSETTLED and rounding > best[1]):  # shorter steps cannot do better
            break
        coarse = fine
    values[...] = start
    return best[2], best[1]
