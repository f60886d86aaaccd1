"""The lines that the first trainer prints: SINGA's running means, and Paddle's fetched values."""

from collections.abc import Mapping

import numpy as np

from ...feeds.batch import Batch
from ...nets.graph import Net, Outcome
from ...nets.metrics import Metrics
from ...protos.job_pb2 import JobProto
from ..coordinator.triggers import is_due

GRAD = "@GRAD"  # after a name, its gradient


def metrics_line(metrics: Mapping[str, float | None]) -> str:
    def shown(value: float | None) -> str:
        return "undefined" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"

    return ", ".join(f"{name} {shown(value)}" for name, value in metrics.items())


class Display:
    def __init__(self, job: JobProto, net: Net, *, speaks: bool) -> None:
        self._job = job
        self._net = net
        names = job.trainer.fetch_var_names
        labels = job.trainer.fetch_labels
        self._fetched = list(zip(names, [*labels, *names[len(labels) :]], strict=False)) if speaks else []
        self._since_shown = Metrics() if speaks and job.disp_freq > 0 else None
        self.lines: list[str] = []

    def add(self, step: int, outcome: Outcome, batch: Batch) -> None:
        if self._since_shown is not None:
            self._since_shown.add(outcome, batch.labels, batch.weights)
            if is_due(step, self._job.disp_freq, self._job.disp_after):
                self._show(f"Train @ step {step}: {metrics_line(self._since_shown.report())}")
                self._since_shown = Metrics()
        if self._fetched and (step + 1) % self._job.trainer.batch_per_print == 0:
            metrics = Metrics()
            metrics.add(outcome, batch.labels, batch.weights)
            weight = outcome.rows if outcome.weight is None else outcome.weight
            found = {"loss": outcome.loss / weight if weight else None, **metrics.report()}
            self._show(f"Batch {step + 1}: {', '.join(self._fetch(*each, found) for each in self._fetched)}")

    def _show(self, line: str) -> None:
        if self._job.debug:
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
