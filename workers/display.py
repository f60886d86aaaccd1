"""The lines that the first trainer prints: SINGA's running means, and Paddle's fetched values."""

from collections.abc import Mapping

import numpy as np

from ..feeds.batch import Batch
from ..nets.graph import Net, Outcome
from ..nets.metrics import Metrics
from ..protos.job_pb2 import JobProto
from .timetable import is_due


def metrics_line(metrics: Mapping[str, float | None]) -> str:
    def shown(value: float | None) -> str:
        return "undefined" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"

    return ", ".join(f"{name} {shown(value)}" for name, value in metrics.items())


class Display:
    def __init__(self, job: JobProto, net: Net, *, speaks: bool) -> None:
        self._job, self._net = job, net
        self._fetched = list(job.trainer.fetch_var_names) if speaks else []
        self._since_shown = Metrics() if speaks and job.disp_freq > 0 else None
        self.lines: list[str] = []

    def add(self, step: int, outcome: Outcome, batch: Batch) -> None:
        if self._since_shown is not None:
            self._since_shown.add(outcome, batch.labels)
            if is_due(step, self._job.disp_freq, self._job.disp_after):
                self.lines.append(f"Train @ step {step}: {metrics_line(self._since_shown.report())}")
                self._since_shown = Metrics()
        if self._fetched and (step + 1) % self._job.trainer.batch_per_print == 0:
            metrics = Metrics()
            metrics.add(outcome, batch.labels)
            found = {"loss": outcome.loss / max(outcome.rows, 1), **metrics.report()}
            self.lines.append(f"Batch {step + 1}: {', '.join(self._fetch(name, found) for name in self._fetched)}")

    def _fetch(self, name: str, metrics: Mapping[str, float | None]) -> str:
        if name in metrics:
            return metrics_line({name: metrics[name]})
        params = {param.name: param.value for param in self._net.params}
        values = params[name] if name in params else self._net.output(name)
        return f"{name} {np.array2string(values.ravel(), precision=4, threshold=8, max_line_width=200)}"
