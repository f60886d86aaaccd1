"""Following a running job: its events go to the run's folder, the screen and the user's callbacks."""

from __future__ import annotations

import copy
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...workers.coordinator.events import Event
from ..report.diagnostics import logger
from .driver import RunningJob
from .progress import ProgressBar
from .run_folder import RunFolder


class Listener:
    """Takes one job's events until it ends. `began` is when the user started it, by `time.monotonic`.

    A callback that returns True, or raises StopIteration, ends the job as the end of its data would. Any other
    exception stops it at a checkpoint, and is kept as `error`.
    """

    def __init__(
        self, job: RunningJob, folder: RunFolder, progress: ProgressBar, callbacks: Sequence[Callable[[Event], Any]]
    ) -> None:
        self.error: Exception | None = None
        self._job = job
        self._folder = folder
        self._progress = progress
        self._callbacks = callbacks

    def listen(self, began: float) -> dict[str, Any]:
        """Return the job's figures, once it has ended.

        The first interrupt asks for a checkpoint, if training has begun. The second does not wait for it.
        """
        coordinator, outcome, _ = self._job
        stopping = False
        ended = False
        startup_seconds = 0.0
        listening: Future[Any] | None = None
        unseen: deque[Event] = deque()
        while unseen or not ended:
            try:
                if not unseen:
                    was_over = outcome.done()
                    listening = listening or coordinator.listen()
                    unseen = deque(listening.result())
                    listening = None
                    ended = (was_over and not unseen) or any(event["event"] == "end" for event in unseen)
                    continue
                event = unseen.popleft()
                if event["event"] == "start":
                    startup_seconds = time.monotonic() - began
                self._folder.record(event)
                self._progress.show(event)
                self._call_back(event)
            except KeyboardInterrupt:
                if stopping or not startup_seconds:
                    raise
                stopping = True
                coordinator.stop()
                logger.warning("Stopping at a checkpoint. Interrupt again to stop without one.")
        if "stopped_at" not in outcome.result():
            self._progress.finish()
        return {**outcome.result(), "startup_seconds": startup_seconds}

    def _call_back(self, event: Event) -> None:
        if event["event"] in ("line", "end") or self.error:
            return
        for callback in self._callbacks:
            try:
                answer = callback(copy.deepcopy(event))
            except StopIteration:
                answer = True
            except Exception as error:
                self.error = error
                self._job.coordinator.stop()
                return
            if answer is True or answer is np.True_:
                self._job.coordinator.finish()


@contextmanager
def interrupted_by_sigterm() -> Iterator[None]:
    """Have SIGTERM raise KeyboardInterrupt within the block, unless the program has a handler of its own."""
    handler = signal.getsignal(signal.SIGTERM)
    is_usual = handler == signal.SIG_DFL or getattr(handler, "__module__", "").startswith("ray.")
    if not is_usual or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)
