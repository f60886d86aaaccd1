"""The update rules. Each serves sparse and dense tables alike, and adding one touches only this file.

A rule is ordinary arithmetic on `x`, some elements of a row with their buffers; `g`, their gradient; and `s`,
the settings. It runs once, while a kernel is compiled, and each operation becomes a vector instruction.
`buffers` are kept for each element and `row_buffers` once for each row. All start at zero.
"""

from __future__ import annotations

from typing import Any, ClassVar

from ...protos import updater_pb2 as kind
from ..kernels.simd import Lanes

RULES: dict[str, type[Rule]] = {}


class Rule:
    """The base of every update rule; by itself, plain gradient descent. A subclass with a `name` is registered.

    For each pushed row, `begin` runs once, and then `drift` and `step` run over its elements. They change the row by
    assigning to `x.value` and to its buffers, `x.<name>`. `buffers` and `row_buffers` map each name to the
    ParameterType under which it is saved. `s` has `rate`, `idle` and the other `codegen.SETTINGS`. All these are
    `Lanes`, not numbers, so branch with `if_above`, never with `if`.
    """

    name: ClassVar[str]
    buffers: ClassVar[dict[str, int]] = {}
    row_buffers: ClassVar[dict[str, int]] = {}
    default_rate: ClassVar[float] = 0.01
    applies_penalties: ClassVar[bool] = False  # takes `s.l1` and `s.l2` into its own step

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            RULES[cls.name] = cls

    def begin(self, row: Any, s: Any) -> None:
        """Advance the `row_buffers`, once for each update. `s.mean_square()` is that of the row's gradient."""

    def rate(self, x: Any, s: Any) -> Any:
        """Return the step for a gradient of 1, which also scales L1 and L2."""
        return s.rate

    def step(self, x: Any, g: Any, s: Any) -> None:
        """Apply the gradient `g`, which is already clipped and has its weight decay, to `x`."""
        x.value -= self.rate(x, s) * g

    def drift(self, x: Any, s: Any) -> None:
        """Move a row as the `s.idle` updates that passed it by would have."""


class Sgd(Rule):
    name = "sgd"
    default_rate = 0.1


class Sum(Rule):
    """Adds the gradient to the values as it is."""

    name = "sum"

    def step(self, x: Any, g: Any, s: Any) -> None:
        x.value += g


class Momentum(Rule):
    """Momentum with the rate inside the velocity, as in SINGA and Paddle. A row moves only when it is pushed."""

    name = "momentum"
    buffers: ClassVar = {"velocity": kind.PARAMETER_MOMENTUM}

    def step(self, x: Any, g: Any, s: Any) -> None:
        x.velocity = s.momentum * x.velocity - s.rate * g
        x.value += x.velocity


class Nesterov(Momentum):
    """Nesterov's momentum, which steps by the velocity that the next update will have."""

    name = "nesterov"

    def step(self, x: Any, g: Any, s: Any) -> None:
        x.velocity = s.momentum * x.velocity - s.rate * g
        x.value += s.momentum * x.velocity - s.rate * g


class SparseMomentum(Rule):
    """Momentum in which idle rows keep moving, exactly as if they were pushed zeros, at no cost until they are used."""

    name = "sparse_momentum"
    buffers: ClassVar = {"velocity": kind.PARAMETER_MOMENTUM_UT, "to_go": kind.PARAMETER_MOMENTUM_VT}

    def step(self, x: Any, g: Any, s: Any) -> None:
        x.velocity = s.momentum * x.velocity - s.rate * g
        x.value += x.velocity
        x.to_go = x.velocity * (s.momentum / (1 - s.momentum))

    def drift(self, x: Any, s: Any) -> None:
        left = s.momentum**s.idle
        x.value += x.to_go * (1 - left)
        x.velocity *= left


class Adagrad(Rule):
    """Divides each element's step by the root of the sum of its squared gradients."""

    name = "adagrad"
    buffers: ClassVar = {"squares": kind.PARAMETER_GRADIENT_SQURESUM}
    default_rate = 0.05

    def rate(self, x: Any, s: Any) -> Any:
        return s.rate / (x.squares + s.delta).sqrt()

    def accumulate(self, x: Any, g: Any, s: Any) -> None:
        x.squares += g * g

    def step(self, x: Any, g: Any, s: Any) -> None:
        self.accumulate(x, g, s)
        super().step(x, g, s)


class RowwiseAdagrad(Rule):
    """Adagrad with one sum for the whole row, which nearly halves a table's memory."""

    name = "rowwise_adagrad"
    row_buffers: ClassVar = {"squares": kind.PARAMETER_GRADIENT_SQURESUM}
    default_rate = 0.05
    rate = Adagrad.rate  # type: ignore[assignment]

    def begin(self, row: Any, s: Any) -> None:
        row.squares += s.mean_square()


class Ctr(Rule):
    """Paddle's rule for click tables: row-wise Adagrad that steps before it accumulates, within bounds."""

    name = "ctr"
    row_buffers: ClassVar = {"squares": kind.PARAMETER_GRADIENT_SQURESUM}
    default_rate = 0.05

    def rate(self, x: Any, s: Any) -> Any:
        return s.rate * (s.initial_g2sum / (s.initial_g2sum + x.squares)).sqrt()

    def begin(self, row: Any, s: Any) -> None:
        s.rate_before = self.rate(row, s)
        row.squares += s.mean_square()

    def step(self, x: Any, g: Any, s: Any) -> None:
        x.value = (x.value - s.rate_before * g).minimum(s.weight_bound).maximum(0 - s.weight_bound)


class RmsProp(Adagrad):
    """Adagrad whose sum decays by `rho` at each of the row's updates."""

    name = "rmsprop"
    default_rate = 0.001

    def accumulate(self, x: Any, g: Any, s: Any) -> None:
        x.squares = s.rho * x.squares + (1 - s.rho) * g * g


class DecayedAdagrad(RmsProp):
    """Paddle's decayed Adagrad: the sum also decays while a row is idle, and its first gradient counts in full."""

    name = "decayed_adagrad"
    row_buffers: ClassVar = {"updates": kind.PARAMETER_UPDATE_COUNT}
    default_rate = 0.005

    def begin(self, row: Any, s: Any) -> None:
        s.kept = s.rho ** (s.idle + 1)
        s.share = row.updates.if_above(0, 1 - s.rho, 1)
        row.updates += 1

    def accumulate(self, x: Any, g: Any, s: Any) -> None:
        x.squares = s.kept * x.squares + s.share * g * g


class CenteredRmsProp(DecayedAdagrad):
    """Paddle's RMSProp, which divides by the gradient's standard deviation."""

    name = "centered_rmsprop"
    buffers: ClassVar = {"squares": kind.PARAMETER_GRADIENT_SQURESUM, "mean": kind.PARAMETER_GRADIENT_SQURESUM1}

    def rate(self, x: Any, s: Any) -> Any:
        return s.rate / ((x.squares - x.mean * x.mean).maximum(0) + s.delta).sqrt()

    def accumulate(self, x: Any, g: Any, s: Any) -> None:
        super().accumulate(x, g, s)
        x.mean = s.kept * x.mean + (1 - s.rho) * g


class Adadelta(Rule):
    """Scales each step by the ratio of recent steps to recent gradients, as in PyTorch."""

    name = "adadelta"
    buffers: ClassVar = {
        "squares": kind.PARAMETER_GRADIENT_SQURESUM,
        "step_squares": kind.PARAMETER_GRADIENT_SQURESUM1,
        "ratio": kind.PARAMETER_LEARNING_RATE,
    }
    default_rate = 1.0

    def rate(self, x: Any, s: Any) -> Any:
        return s.rate * x.ratio

    def step(self, x: Any, g: Any, s: Any) -> None:
        x.squares = s.rho * x.squares + (1 - s.rho) * g * g
        x.ratio = ((x.step_squares + s.delta) / (x.squares + s.delta)).sqrt()
        x.step_squares = s.rho * x.step_squares + (1 - s.rho) * (x.ratio * g) * (x.ratio * g)
        super().step(x, g, s)


class UncorrectedAdam(Rule):
    """SINGA's kAdam: no correction for the zero start, and `delta` inside the root."""

    name = "uncorrected_adam"
    buffers: ClassVar = {"mean": kind.PARAMETER_MOMENTUM, "squares": kind.PARAMETER_SECOND_MOMENTUM}
    default_rate = 0.001

    def accumulate(self, x: Any, g: Any, s: Any) -> None:
        x.squares = s.beta2 * x.squares + s.beta2_rest * g * g

    def gain(self, x: Any, s: Any) -> Any:
        return s.rate / (x.squares + s.delta).sqrt()

    def step(self, x: Any, g: Any, s: Any) -> None:
        x.mean = s.beta1 * x.mean + s.beta1_rest * g
        self.accumulate(x, g, s)
        x.value -= self.gain(x, s) * x.mean


class Adam(UncorrectedAdam):
    """Adam, in which each row corrects for its own number of updates."""

    name = "adam"
    row_buffers: ClassVar = {"first": kind.PARAMETER_BETA1_CORRECTION, "second": kind.PARAMETER_BETA2_CORRECTION}

    def begin(self, row: Any, s: Any) -> None:
        row.first = s.beta1 * row.first + s.beta1_rest
        row.second = s.beta2 * row.second + s.beta2_rest

    def gain(self, x: Any, s: Any) -> Any:
        root = x.second.sqrt()
        return s.rate * root / x.first / (x.squares.sqrt() + s.delta * root)


class UncorrectedAdamax(UncorrectedAdam):
    """SINGA's kAdamMax: Adamax with no correction for the zero start."""

    name = "uncorrected_adamax"
    buffers: ClassVar = {"mean": kind.PARAMETER_MOMENTUM, "norm": kind.PARAMETER_WEIGHTED_INFINITY_NORM}
    default_rate = 0.002

    def accumulate(self, x: Any, g: Any, s: Any) -> None:
        x.norm = (s.beta2 * x.norm).maximum(abs(g)) + s.delta

    def gain(self, x: Any, s: Any) -> Any:
        return s.rate / x.norm


class Adamax(UncorrectedAdamax):
    """Adam with a decaying maximum of the gradient's size in place of its root mean square."""

    name = "adamax"
    row_buffers: ClassVar = {"first": kind.PARAMETER_BETA1_CORRECTION}

    def begin(self, row: Any, s: Any) -> None:
        row.first = s.beta1 * row.first + s.beta1_rest

    def accumulate(self, x: Any, g: Any, s: Any) -> None:
        x.norm = (s.beta2 * x.norm).maximum(abs(g) + s.delta)

    def gain(self, x: Any, s: Any) -> Any:
        return s.rate / x.first / x.norm


class Ftrl(Rule):
    """FTRL-Proximal (McMahan and others, 2013). With no penalty it takes Adagrad's steps; L1 makes exact zeros."""

    name = "ftrl"
    buffers: ClassVar = {"linear": kind.PARAMETER_LINEAR, "squares": kind.PARAMETER_GRADIENT_SQURESUM}
    default_rate = 0.05
    applies_penalties = True

    def step(self, x: Any, g: Any, s: Any) -> None:
        # Until its first gradient an element has no history, and its first value is the centre of the proximal term.
        anchored = x.squares.if_above(0, x.linear + (x.squares + s.delta).sqrt() / s.rate * x.value, 0)
        x.squares += s.rate.if_above(0, g * g, 0)
        strength = (x.squares + s.delta).sqrt() / s.rate
        # A schedule may bring the rate to zero, and then nothing moves.
        x.linear = s.rate.if_above(0, anchored + g - strength * x.value, x.linear)
        x.value = s.rate.if_above(0, (0 - shrunk(x.linear, s.l1)) / (strength + s.l2), x.value)


def shrunk(value: Lanes, by: Lanes) -> Lanes:
    """Return `value` moved towards zero by `by`, and no further than zero."""
    return (value - by).maximum(0) + (value + by).minimum(0)
