"""What a running job tells its driver."""

import contextlib
import logging
import queue
from typing import Any

from ...protos.credentials import redacted

# JSON, whose "event" is line, start, progress, test, validate, checkpoint, publish, resize or end
Event = dict[str, Any]


class EventQueue:
    """Holds events until the driver takes them.

    Any thread may use it. Credentials are removed from all that goes in.
    """

    def __init__(self) -> None:
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()

    def emit(self, event: str, **fields: Any) -> None:
        self._events.put({"event": event, **redacted(fields)})

    def log(self, text: str) -> None:
        """Have the driver show a line."""
        self.emit("line", text=text)

    def warn(self, text: str) -> None:
        """Have the driver show a line as a warning."""
        self.emit("line", text=text, level=logging.WARNING)

    def take(self, timeout_s: float) -> list[Event]:
        """Remove and return the events so far, waiting that long for the first."""
        events = []
        with contextlib.suppress(queue.Empty):
            events.append(self._events.get(timeout=timeout_s))
            while True:
                events.append(self._events.get_nowait())
        return events
