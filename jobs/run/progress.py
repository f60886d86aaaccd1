"""Showing a run as it goes: its notices, then a bar in a notebook or a terminal, or plain lines in a log."""

from __future__ import annotations

import contextlib
import datetime
import logging
import shutil
import sys
import threading
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

from ...feeds.schema.summary import role_lines
from ...protos.job_pb2 import JobProto
from ...workers.coordinator.events import Event
from ..report.diagnostics import logger, stderr_handler

_LOG_EVERY_S = 5
_NOTEBOOK_COLUMNS = 120
_BAR_FORMAT = "{percentage:3.0f}% |{bar:20}| {desc}"


def log_notices(job: JobProto, notices: Iterable[str]) -> None:
    """Log what resolving the job brought up: the roles of its columns as information, and the rest as warnings."""
    roles = set(role_lines(job.input))
    for notice in notices:
        logger.log(logging.INFO if notice in roles else logging.WARNING, notice)


class ProgressBar:
    """Shows the events of a running job. There is no bar while the `rayps` logger's level is above INFO.

    `expected_rows` is an estimate, or 0 if there is none. So the bar is full only once `finish` is called.
    """

    def __init__(self, expected_rows: int) -> None:
        self._expected_rows = expected_rows
        self._status = ""
        has_bar = logger.isEnabledFor(logging.INFO) and (_in_notebook() or _on_terminal())
        self._view = _TqdmBar() if has_bar else _PlainLines()

    def show(self, event: Event) -> None:
        match event["event"]:
            case "progress":
                self._advance(event)
            case "line":
                logger.log(event.get("level", logging.INFO), event["text"])
            case "checkpoint":
                logger.info(f"Checkpoint at step {event['step']:,}: {event['folder']}")

    def finish(self) -> None:
        """Show that the job has trained to its end."""
        if self._status:
            self._view.draw(1, self._status, last=True)

    def close(self) -> None:
        """Leave the bar as it stands, and end its line."""
        self._view.close()

    def _advance(self, event: Event) -> None:
        rows = event["rows"]
        rate = rows / max(event["seconds"], 1e-9)
        self._status = f"{rows:,} rows, {rate:,.0f} a second, loss {event['loss']:.4f}"
        if (auc := event.get("progressive", {}).get("auc")) is not None:
            self._status += f", recent AUC {auc:.4f}"
        line = self._status
        if rows and self._expected_rows > rows:
            line += f", {datetime.timedelta(seconds=round((self._expected_rows - rows) / rate))} left"
        fraction = min(rows / self._expected_rows, 0.99) if self._expected_rows else None
        self._view.draw(fraction, line, last=False)


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def _on_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # it is None, or closed
        return False


class _PlainLines:
    """Logs a line of progress every few seconds, and the last one."""

    def __init__(self) -> None:
        self._drawn_at = time.monotonic()

    def draw(self, fraction: float | None, line: str, *, last: bool) -> None:
        if last or time.monotonic() - self._drawn_at >= _LOG_EVERY_S:
            logger.info(line if fraction is None else f"{fraction:.0%}: {line}")
            self._drawn_at = time.monotonic()

    def close(self) -> None:
        """Do nothing: every line has been ended."""


class _TqdmBar:
    """Draws tqdm's text bar, which needs no widget extension in a notebook. Diagnostics are printed above it."""

    _bar: Any = None  # until there is progress to show

    def draw(self, fraction: float | None, line: str, *, last: bool) -> None:
        # tqdm would measure the terminal itself, but then draws nothing on one that reports no size.
        columns = _NOTEBOOK_COLUMNS if _in_notebook() else shutil.get_terminal_size().columns - 1
        with contextlib.suppress(OSError, ValueError):
            if self._bar is None:
                self._bar = self._open()
            with self._bar.get_lock():  # unlike `refresh`, this releases the lock at an interrupt
                self._bar.n = fraction or 0
                self._bar.ncols = columns
                self._bar.bar_format = "{desc}" if fraction is None else _BAR_FORMAT
                self._bar.set_description_str(line, refresh=False)
                self._bar.refresh(nolock=True)

    def close(self) -> None:
        if self._bar is not None:
            stderr_handler.around_line = contextlib.nullcontext
            with contextlib.suppress(OSError, ValueError):
                self._bar.close()

    def _open(self) -> Any:
        from tqdm import tqdm

        # tqdm's own monitor thread and multiprocessing lock would outlive the job. A subclass leaves other bars theirs.
        bar_class: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
        bar_class.set_lock(threading.RLock())
        bar = bar_class(total=1, bar_format="{desc}", nrows=shutil.get_terminal_size().lines)
        stderr_handler.around_line = partial(bar.external_write_mode, file=sys.stderr)
        return bar
