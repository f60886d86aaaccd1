"""A lock among the threads of one process."""

import os
import threading


class ProcessLock:
    """A forked child gets a lock of its own, which is free even if another thread of the parent held this one."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    def here(self) -> threading.Lock:
        """This process's lock."""
        return self._by_process.setdefault(os.getpid(), threading.Lock())
