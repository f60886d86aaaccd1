"""A run's events as Ray's own metrics, which its Prometheus endpoint serves as `ray_rayps_*`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ray.util.metrics import Counter, Gauge

from ..workers.coordinator.events import Event

_GAUGES = {
    "loss": "The mean training loss since the last report",
    "step": "The step of the furthest trainer",
    "keys": "Rows in all the sparse tables",
    "staleness": "Updates by others that a trainer's step does not see",
}


class RunMetrics:
    """The counters and gauges of one run, tagged with its name."""

    def __init__(self, run: str) -> None:
        self._tags = {"run": run}
        self._rows_counted = 0
        self._rows = Counter("rayps_rows", "Rows trained", ("run",))
        self._checkpoints = Counter("rayps_checkpoints", "Checkpoints saved", ("run",))
        self._gauges = {name: Gauge(f"rayps_{name}", meaning, ("run",)) for name, meaning in _GAUGES.items()}
        self._measured = Gauge("rayps_measured", "The last test or validation", ("run", "purpose", "metric"))

    def record(self, event: Event) -> None:
        """Update the metrics that an event bears on."""
        match event["event"]:
            case "start":
                self._rows_counted = event["rows"]
            case "progress":
                if event["rows"] > self._rows_counted:
                    self._rows.inc(event["rows"] - self._rows_counted, self._tags)
                self._rows_counted = event["rows"]
                for name in self._gauges.keys() & event.keys():
                    self._gauges[name].set(event[name], self._tags)
                self._set_measured(event.get("progressive", {}), "progressive")
            case "checkpoint":
                self._checkpoints.inc(1, self._tags)
            case "test" | "validate" as purpose:
                self._set_measured(event["metrics"], purpose)

    def _set_measured(self, metrics: Mapping[str, Any], purpose: str, prefix: str = "") -> None:
        for name, value in metrics.items():
            if name == "labels":
                for label, of_label in value.items():
                    self._set_measured(of_label, purpose, f"{label}.")
            elif value is not None:
                self._measured.set(value, {**self._tags, "purpose": purpose, "metric": prefix + name})
