"""The running totals of a job, and the events that the driver listens to."""

from __future__ import annotations

import queue
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ...protos.credentials import redacted
from ..messages import TrainReply, TrainRequest
from .sync_group import SyncGroup

Event = dict[str, Any]  # JSON, whose "event" is line, start, progress, test, validate or checkpoint

# each report wakes the driver and the shards
_FIRST_PROGRESS_S = 0.25
_USUAL_PROGRESS_S = 1


class JobStats:
    """Totals go on across a rollback and a resumed run, so they count replayed rows too."""

    def __init__(self) -> None:
        self.events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self.totals: Counter[str] = Counter()
        self.seconds = 0.0  # up to the last update
        self.started_over = False
        self._origin = self._last_progress = 0.0
        self._loss = 0.0
        self._loss_rows = 0

    def state(self) -> dict[str, Any]:
        return {**self.totals, "seconds": self.seconds}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.totals = Counter({name: count for name, count in state.items() if name != "seconds"})
        self.seconds = state["seconds"]

    def start_over(self, reason: str) -> None:
        """The saved position does not apply, so only the weights carry over."""
        self.tell(f"{reason}, so its weights are a warm start.")
        self.totals = Counter()
        self.seconds = 0.0
        self.started_over = True

    def start_clock(self) -> None:
        if not self._origin:
            self._origin = time.monotonic() - self.seconds
            self.emit("start", rows=self.totals["rows"])

    def tell(self, text: str) -> None:
        self.emit("line", text=text)

    def emit(self, event: str, **fields: Any) -> None:
        self.events.put({"event": event, **redacted(fields)})

    def collect(self, group: SyncGroup) -> list[tuple[TrainRequest, list[TrainReply]]]:
        """Count a group's answered orders, and pass them on."""
        before = sum(member.rows for member in group.members)
        answered = list(group.collect())
        self.totals["rows"] += sum(member.rows for member in group.members) - before
        for report in (report for _, reports in answered for report in reports):
            self.totals.update(
                calls=report.calls, wire_bytes=report.wire_bytes, dense_wire_bytes=report.dense_wire_bytes
            )
            self.add_loss(report.loss, report.loss_rows)
            for line in report.lines:
                self.tell(line)
        return answered

    def add_loss(self, loss: float, rows: int) -> None:
        self._loss = self._loss + loss
        self._loss_rows = self._loss_rows + rows
        self.seconds = time.monotonic() - self._origin

    def progress(self, *, force: bool = False, **fields: Any) -> None:
        every_s = min(max(self._last_progress, _FIRST_PROGRESS_S), _USUAL_PROGRESS_S)
        if self._loss_rows and (force or self.seconds - self._last_progress >= every_s):
            loss = self._loss / self._loss_rows
            self.emit("progress", rows=self.totals["rows"], seconds=self.seconds, loss=loss, **fields)
            self._last_progress = self.seconds
            self._loss = 0.0
            self._loss_rows = 0
