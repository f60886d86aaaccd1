"""The lines that the first trainer prints: running means, and the values that the job fetches."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...feeds.batch import Batch
from ...nets.graph import Net, Outcome
from ...nets.metrics import Metrics
from ..spec import LoggingSpec

GRAD = "@GRAD"  # after a name, its gradient


def metrics_line(metrics: Mapping[str, Any]) -> str:
    """Write a report on one line. The metrics of several labels follow the others, each after its label's name."""

    def shown(value: float | None) -> str:
        if value is None:
            return "undefined"
        return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"

    line = ", ".join(f"{name} {shown(value)}" for name, value in metrics.items() if not isinstance(value, Mapping))
    tasks = metrics["labels"] if isinstance(metrics.get("labels"), Mapping) else {}
    return "; ".join([line, *(f"{label}: {metrics_line(task)}" for label, task in tasks.items())])


class LoggingHook:
    """Collects `lines` for the coordinator to show. Only the chief trainer's has any."""

    def __init__(self, spec: LoggingSpec, net: Net, *, is_chief: bool) -> None:
        self._spec = spec
        self._net = net
        self._fetched = spec.fetched if is_chief else ()
        self._since_shown = Metrics() if is_chief and spec.means.every > 0 else None
        self.lines: deque[str] = deque()  # another thread may take them

    def add(self, step: int, outcome: Outcome, batch: Batch) -> None:
        """Count a step's loss and metrics, and make the lines that are due."""
        if self._since_shown is not None:
            self._since_shown.add(outcome, batch.labels, batch.weights)
            if self._spec.means.includes(step):
                self._show(f"Train @ step {step}: {metrics_line(self._since_shown.report())}")
                self._since_shown = Metrics()
        if self._fetched and (step + 1) % self._spec.fetch_every == 0:
            metrics = Metrics()
            metrics.add(outcome, batch.labels, batch.weights)
            weight = outcome.rows if outcome.weight is None else outcome.weight
            found = {"loss": outcome.loss / weight if weight else None, **metrics.report()}
            self._show(f"Batch {step + 1}: {', '.join(self._fetch(*each, found) for each in self._fetched)}")

    def _show(self, line: str) -> None:
        if self._spec.debug:
            outputs = {name: self._net.output(name) for name in self._net.layers}
            means = (f"{name} {np.abs(values).mean():.4g}" for name, values in outputs.items() if values.size)
            line += f"; mean absolute output: {', '.join(means)}"
        self.lines.append(line)

    def _fetch(self, name: str, label: str, metrics: Mapping[str, float | None]) -> str:
        params = {param.name: param for param in self._net.params}
        if name in metrics or not (name in self._net.layers or name.removesuffix(GRAD) in params):
            return metrics_line({label: metrics.get(name)})
        if name in self._net.layers:
            values = self._net.output(name)
        else:
            values = params[name].value if name in params else params[name.removesuffix(GRAD)].grad
        return f"{label} {np.array2string(values.ravel(), precision=4, threshold=8, max_line_width=200)}"
