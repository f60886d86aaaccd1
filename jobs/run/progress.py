"""Showing a run as it goes: a bar in a notebook or a terminal, and plain lines in a log."""

from __future__ import annotations

import datetime
import shutil
import sys
import time
from typing import Any

from ...protos.credentials import redacted
from ...workers.coordinator.events import Event
from ..report.markup import tag

_LOG_EVERY_S = 5
_BAR_CELLS = 20


def say(text: str) -> None:
    """Print a line on standard error, without the credentials of any address in it."""
    print(redacted(text), file=sys.stderr, flush=True)


class ProgressBar:
    """`expected_rows` is an estimate, or 0 if there is none. So the bar is full only once `finish` is called."""

    def __init__(self, expected_rows: int) -> None:
        self._expected_rows = expected_rows
        self._state = ""
        in_kernel = "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
        self._view = _Notebook() if in_kernel else _Terminal() if sys.stderr.isatty() else _Log()

    def show(self, event: Event) -> None:
        match event["event"]:
            case "progress":
                self._advance(event)
            case "line":
                self.say(event["text"])
            case "checkpoint":
                self.say(f"Checkpoint at step {event['step']:,}: {event['folder']}")

    def say(self, text: str) -> None:
        self._view.say(text)

    def finish(self) -> None:
        if self._state:
            self._view.draw(1, self._state, last=True)

    def close(self) -> None:
        self._view.close()

    def _advance(self, event: Event) -> None:
        rows = event["rows"]
        rate = event["rows"] / max(event["seconds"], 1e-9)
        self._state = line = f"{rows:,} rows, {rate:,.0f} a second, loss {event['loss']:.4f}"
        if rows and self._expected_rows > rows:
            line += f", {datetime.timedelta(seconds=round((self._expected_rows - rows) / rate))} left"
        self._view.draw(min(rows / self._expected_rows, 0.99) if self._expected_rows else None, line, last=False)


def _plain(share: float | None, line: str) -> str:
    return line if share is None else f"{share:.0%}: {line}"


class _Log:
    def __init__(self) -> None:
        self._drawn_at = time.monotonic()

    def draw(self, share: float | None, line: str, *, last: bool) -> None:
        if last or time.monotonic() - self._drawn_at >= _LOG_EVERY_S:
            say(_plain(share, line))
            self._drawn_at = time.monotonic()

    def say(self, text: str) -> None:
        say(text)

    def close(self) -> None:
        """Only a terminal has a line to end."""


class _Terminal(_Log):
    _bar_is_up = False

    def draw(self, share: float | None, line: str, *, last: bool) -> None:
        bar = line if share is None else f"{share:4.0%} |{'█' * round(share * _BAR_CELLS):{_BAR_CELLS}}| {line}"
        print(f"\r{bar[: shutil.get_terminal_size().columns - 1]}\x1b[K", end="", file=sys.stderr, flush=True)
        self._bar_is_up = True

    def say(self, text: str) -> None:
        say(f"\r\x1b[K{text}" if self._bar_is_up else text)
        self._bar_is_up = False

    def close(self) -> None:
        if self._bar_is_up:
            say("")


class _Notebook(_Log):
    """One output that is replaced as the run goes, so it needs no widget extension."""

    _output: Any = None
    _still_moving = ""  # the line beside a bar without a share, which a browser animates

    def close(self) -> None:
        if self._still_moving:
            self.draw(0, self._still_moving, last=True)

    def draw(self, share: float | None, line: str, *, last: bool) -> None:
        self._still_moving = line if share is None else ""
        filled = {} if share is None else {"value": f"{share:.3f}"}
        bar = tag("progress", **filled, style="width:16em;margin-right:1em;vertical-align:middle")
        forms = {"text/html": str(tag("div", bar, line)), "text/plain": _plain(share, line)}
        if self._output is None:
            self._output = sys.modules["IPython.display"].display(forms, raw=True, display_id=True)
        else:
            self._output.update(forms, raw=True)
