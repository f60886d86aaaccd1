"""Handing an iterable's tables to a running job, no faster than it trains them."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...protos.errors import JobError
from .driver import RunningJob


class Feeder:
    """Reads the tables on a thread of its own, since the next may be long in coming.

    If the iterable raises, the job trains what it was given and ends, and `error` holds the exception.
    """

    def __init__(self, tables: Iterator[Any], job: RunningJob) -> None:
        self.error: BaseException | None = None
        self._tables = tables
        self._job = job
        threading.Thread(target=self._feed, name="rayps feeder", daemon=True).start()

    def _feed(self) -> None:
        coordinator, outcome, share = self._job
        try:
            for table in self._tables:
                if outcome.done() or not coordinator.offer(share(table)).result():
                    return
        except BaseException as error:
            if not outcome.done():
                self.error = error
        with suppress(JobError, RuntimeError):  # the job has ended
            if not outcome.done():
                coordinator.end_tables()
