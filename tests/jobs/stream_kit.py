"""Running a stream in the background, on files in which each row has a key of its own."""

import queue
import threading

import numpy as np
import pandas as pd

import rayps

from ..waiting import wait_for


def numbered(first, count):
    ids = np.arange(first, first + count)
    return pd.DataFrame({"click": ids % 2, "row_id": ids})


class Background:
    """A job on a thread. `events` grows as it runs, and it ends at the first event after `ending` is set."""

    def __init__(self, **options):
        self.events = []
        self.ending = False
        self._outcome = queue.SimpleQueue()
        threading.Thread(target=self._run, args=[options], daemon=True).start()

    def _run(self, options):
        try:
            self._outcome.put(
                rayps.train(**{"local": True} | options, callbacks=[self.events.append, lambda _: self.ending])
            )
        except BaseException as error:
            self._outcome.put(error)

    def last(self, kind, field):
        if not self._outcome.empty():
            self.result()
        return max((event[field] for event in list(self.events) if event["event"] == kind), default=0)

    def wait_for_rows(self, rows, kind="progress"):
        wait_for(lambda: self.last(kind, "rows") >= rows)

    def result(self):
        outcome = self._outcome.get(timeout=60)
        self._outcome.put(outcome)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome
