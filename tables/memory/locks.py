"""A lock on a file that holds among threads and processes, dies with its holder, and is not inherited by a fork."""

import fcntl
import os
import resource
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_every_lock: weakref.WeakSet["FileLock"] = weakref.WeakSet()
_no_fork = threading.RLock()  # held while a descriptor is open but not yet listed, so that a child closes them all


class FileLock:
    """`flock` on the file that `descriptor` names, which must stay open. Not re-entrant.

    A flock belongs to an open file description, and lasts until the last descriptor or mapping of that is gone.
    So each holder uses a description of its own, which is never mapped, and which a forked child closes at once.
    """

    def __init__(self, descriptor: int) -> None:
        self._path = f"/proc/self/fd/{descriptor}"  # also opens a file that has no name, or has lost it
        self._opened: list[int] = []
        self._unused: list[int] = []
        weakref.finalize(self, _close_all, self._opened).atexit = False
        with _no_fork:
            _every_lock.add(self)

    def acquire(self, *, shared: bool = False) -> int:
        """Wait for the lock. Returns the descriptor that holds it, to be given to `release`."""
        holder = self._take()
        try:
            fcntl.flock(holder, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        except BaseException:  # Ctrl-C may come just after the lock was granted
            self.release(holder)
            raise
        return holder

    def release(self, holder: int) -> None:
        """Release the lock that `acquire` returned this descriptor for."""
        fcntl.flock(holder, fcntl.LOCK_UN)
        self._unused.append(holder)

    @contextmanager
    def unheld(self) -> Iterator[int]:
        """Lend a descriptor on which compiled code calls `flock` itself."""
        holder = self._take()
        try:
            yield holder
        finally:
            self.release(holder)

    def _take(self) -> int:
        try:
            return self._unused.pop()
        except IndexError:
            return self._open()

    def _open(self) -> int:
        with _no_fork:
            holder = open_descriptor(self._path, os.O_RDWR)
            self._opened.append(holder)
        return holder

    def _forget_parent(self) -> None:
        self._unused.clear()
        _close_all(self._opened)


def open_descriptor(path: str | Path, flags: int) -> int:
    """Open a file that will stay open, and that is private to the user if this creates it.

    A table keeps about seven, and the usual soft limit is 1,024. So the limit is raised once half of it is used.
    """
    descriptor = os.open(path, flags, 0o600)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < 2 * descriptor and soft < hard:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(4 * descriptor, hard), hard))
    return descriptor


def _close_all(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())


def _after_fork_in_child() -> None:
    for lock in _every_lock:
        lock._forget_parent()
    _no_fork.release()


os.register_at_fork(before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_after_fork_in_child)
