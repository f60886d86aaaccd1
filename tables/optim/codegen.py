"""Turns a rule into vector code, wrapped in what all rules share: clipping, decay, lazy penalties and averaging."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from numba import types

from ...protos import updater_pb2 as kind
from ..kernels.simd import Lanes, Span, operation, spans, sum_over
from .rules import Rule, shrunk

# The float32s that a kernel is given, in order. Those from `held` on say where the averaging window stands.
SETTINGS = (
    *("rate", "weight_decay", "l1", "l2", "clip_low", "clip_high", "momentum", "delta", "rho"),
    *("beta1", "beta1_rest", "beta2", "beta2_rest", "initial_g2sum", "weight_bound"),
    *("held", "last_window", "since_fold"),
)
MAX_AGE = 1 << 30  # in updates. A rule's drift and decay have run their course long before
ASSIGNED = -1.0  # as a block's rate scale: its values become what is pushed

_SUMS = {"sum1": kind.PARAMETER_SUM1, "sum2": kind.PARAMETER_SUM2, "sum3": kind.PARAMETER_SUM3}
_NEGLIGIBLE = 1e-30  # a decaying buffer is cut to zero here, since denormal numbers are slow

_INT = types.int64
_FLOAT = types.float32
_BLOCK = (_INT, _INT, _INT, _INT, _INT, _INT, _FLOAT, _FLOAT, _FLOAT, _FLOAT)


class _Elements:
    """Named buffers at one span of a row. Assignments stay in registers until `store`."""

    def __init__(self, span: Span, addresses: dict[str, Any], row: Any = None) -> None:
        self._span = span
        self._addresses = addresses
        self._loaded = {name: span[address] for name, address in addresses.items()}
        if row:
            vars(self).update({name: getattr(row, name) for name in row._addresses})
        vars(self).update(self._loaded)

    def store(self) -> None:
        for name, address in self._addresses.items():
            lanes = getattr(self, name)
            if lanes is not self._loaded[name]:
                self._span[address] = lanes if name == "value" else abs(lanes).if_above(_NEGLIGIBLE, lanes, 0)


@dataclass(frozen=True)
class RuleCode:
    """Generates a rule's code. Its fields decide that code; everything else is a setting, read at run time."""

    rule: type[Rule]
    penalised: bool
    averaged: bool
    assigns: bool = False  # some blocks have the rate scale ASSIGNED

    @property
    def planes(self) -> dict[str, int]:
        """The buffers that are kept for each element, in their order in a row, each with its ParameterType."""
        return {"value": kind.PARAMETER_VALUE, **self.rule.buffers, **(_SUMS if self.averaged else {})}

    @property
    def lazy(self) -> bool:
        """Whether a row's current values differ from its stored ones while it is idle."""
        return self.penalised or self.rule.drift is not Rule.drift

    @property
    def derived(self) -> bool:
        """Whether the values to test and predict with may differ from the stored ones."""
        return self.lazy or self.averaged

    def step(self) -> Any:
        """Return the operation that applies a gradient to one block of a row."""

        def step_block(builder: Any, gradient: Any, *block: Any) -> None:
            rule = self.rule()
            planes, row, s = self._open(builder, *block)

            def prepared(span: Span, value: Lanes) -> Any:
                return (span[gradient] * s.scale).minimum(s.clip_high).maximum(s.clip_low) + s.weight_decay * value

            def square(span: Span) -> Any:
                g = prepared(span, span[planes["value"]])
                return g * g

            size = Lanes.of(builder, builder.sitofp(s.width, ir.FloatType()))
            s.mean_square = lambda: sum_over(builder, s.width, square) / size
            before = _Elements(Span.single(builder), row._addresses)
            rule.begin(row, s)
            row.store()
            for span in spans(builder, s.width):
                x: Any = _Elements(span, planes, before)
                self._catch_up(rule, x, s)
                vars(x).update({name: getattr(row, name) for name in rule.row_buffers})
                rule.step(x, prepared(span, x.value), s)
                self._penalise(rule, x, s, 1)
                if self.assigns:
                    x.value = s.rate_scale.if_above(ASSIGNED, x.value, span[gradient])
                if self.averaged:
                    x.sum1 += x.value
                x.store()

        return operation(types.void, *_BLOCK)(step_block)

    def read(self, *, averaged: bool) -> Any:
        """Return the operation that writes out one block's current values, or their average. The row is unchanged."""

        def read_block(builder: Any, out: Any, *block: Any) -> None:
            planes, row, s = self._open(builder, *block)
            for span in spans(builder, s.width):
                x: Any = _Elements(span, planes, row)
                self._catch_up(self.rule(), x, s)
                count = s.held + s.last_window
                span[out] = count.if_above(0, (x.sum1 + x.sum2 + x.sum3) / count, x.value) if averaged else x.value

        return operation(types.void, *_BLOCK)(read_block)

    def cap_age(self) -> Any:
        """Return the operation that catches a block up, in place, on the `idle` updates before the last MAX_AGE.

        The settings are those of the last of these. Catching up on the rest then gives what catching up on all would.
        """

        def cap_block(builder: Any, _out: Any, *block: Any) -> None:
            rule = self.rule()
            planes, row, s = self._open(builder, *block)
            whole = SimpleNamespace(**vars(s) | {"idle": s.idle + MAX_AGE})
            for span in spans(builder, s.width):
                x: Any = _Elements(span, planes, row)
                now: Any = _Elements(span, planes, row)
                rule.drift(now, whole)
                drifted = now.value
                self._penalise(rule, now, whole, whole.idle)
                if self.penalised:
                    # Work back from the present value, since L2 in two parts is not quite L2 in one.
                    reach = rule.rate(now, s) * MAX_AGE
                    after_l1 = shrunk(drifted, rule.rate(now, s) * s.idle * s.l1)
                    taken_by_l1 = after_l1 - shrunk(after_l1, reach * s.l1)
                    x.value = now.value * (1 + reach * s.l2) + taken_by_l1 - (drifted - x.value)
                if self.averaged:
                    self._add_idle_values(x, now.value, s)
                x.store()

        return operation(types.void, *_BLOCK)(cap_block)

    def _open(
        self, builder: Any, values: Any, plane_bytes: Any, scalars: Any, width: Any, settings: Any, *factors: Any
    ) -> tuple[dict[str, Any], Any, Any]:
        """Return the addresses of a block's planes, its row buffers, and its settings."""
        number = values.type
        planes = {name: builder.add(values, builder.mul(plane_bytes, number(i))) for i, name in enumerate(self.planes)}
        row_addresses = {name: builder.add(scalars, number(4 * i)) for i, name in enumerate(self.rule.row_buffers)}
        s = SimpleNamespace(**{name: Span.single(builder, i)[settings] for i, name in enumerate(SETTINGS)})
        s.rate_scale, decay_scale, s.scale, s.idle = (Lanes.of(builder, factor) for factor in factors)
        s.rate = s.rate * s.rate_scale
        s.width = width
        s.weight_decay, s.l1, s.l2 = (strength * decay_scale for strength in (s.weight_decay, s.l1, s.l2))
        return planes, _Elements(Span.single(builder), row_addresses), s

    def _catch_up(self, rule: Rule, x: Any, s: Any) -> None:
        """Apply the drift, penalties and averaging of the `s.idle` updates that a row has missed."""
        rule.drift(x, s)
        self._penalise(rule, x, s, s.idle)
        if self.averaged:
            self._add_idle_values(x, x.value, s)

    @staticmethod
    def _add_idle_values(x: Any, value: Lanes, s: Any) -> None:
        """Add `value` to the averaging sums, once for each of the `s.idle` updates."""
        # SUM1 is emptied into SUM2 now and then, for precision; SUM3 is the whole of the window before this one.
        unfolded = s.since_fold.if_above(s.idle, x.sum1, 0)
        x.sum2 = x.sum2 + s.since_fold.if_above(s.idle, 0, x.sum1)
        x.sum1 = unfolded
        overhang = s.idle - s.held
        closed = s.last_window.if_above(overhang, x.sum1 + x.sum2 + value * overhang, value * s.last_window)
        x.sum3 = s.held.if_above(s.idle, x.sum3, closed)
        x.sum2 = s.held.if_above(s.idle, x.sum2, 0)
        x.sum1 = s.held.if_above(s.idle, x.sum1 + value * s.idle, value * s.held)

    def _penalise(self, rule: Rule, x: Any, s: Any, updates: Lanes | float) -> None:
        """Shrink the values by the L1 and L2 of this many updates."""
        if self.penalised:
            reach = rule.rate(x, s) * updates
            x.value = shrunk(x.value, reach * s.l1) / (1 + reach * s.l2)
