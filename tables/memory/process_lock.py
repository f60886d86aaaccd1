"""A lock among the threads of one process."""

import os
import threading


class ProcessLock:
    """A lock that is not inherited: a forked child's is free, even if another thread of the parent held it."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    def here(self) -> threading.Lock:
        """Return this process's lock."""
        return self._by_process.setdefault(os.getpid(), threading.Lock())
