"""Showing a run as it goes, on standard error: a bar in a terminal, and plain lines in a log."""

from __future__ import annotations

import datetime
import shutil
import sys
import time

from ..workers.tally import Event

_LOG_EVERY_S = 5
_BAR_CELLS = 20


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Progress:
    def __init__(self, expected_rows: int) -> None:
        self._expected_rows, self._live = expected_rows, sys.stderr.isatty()
        self._logged_at, self._unshown, self._bar_is_up = time.monotonic(), "", False

    def show(self, event: Event) -> None:
        match event["event"]:
            case "progress":
                self._advance(event)
            case "line":
                self._say(event["text"])
            case "checkpoint":
                self._say(f"Checkpoint at step {event['step']:,}: {event['folder']}")
            case "end" if self._unshown:
                self._say(self._unshown)

    def _advance(self, event: Event) -> None:
        rows, rate = event["rows"], event["rows"] / max(event["seconds"], 1e-9)
        share = min(rows / self._expected_rows, 1) if self._expected_rows else 0
        self._unshown = line = f"{rows:,} rows, {rate:,.0f} a second, loss {event['loss']:.4f}"
        if rows and self._expected_rows > rows:
            line += f", {datetime.timedelta(seconds=round((self._expected_rows - rows) / rate))} left"
        if self._live:
            bar = f"{share:4.0%} |{'█' * round(share * _BAR_CELLS):{_BAR_CELLS}}| {line}"
            print(f"\r{bar[: shutil.get_terminal_size().columns - 1]}\x1b[K", end="", file=sys.stderr, flush=True)
            self._bar_is_up = True
        elif time.monotonic() - self._logged_at >= _LOG_EVERY_S:
            self._say(f"{share:.0%}: {line}")
            self._logged_at, self._unshown = time.monotonic(), ""

    def _say(self, text: str) -> None:
        say(f"\r\x1b[K{text}" if self._bar_is_up else text)
        self._bar_is_up = False
