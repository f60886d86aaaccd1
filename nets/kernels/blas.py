"""Keeping BLAS to one thread for a while, from any number of threads at once."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

_limiting = threading.Lock()
_limit: Any = None  # the one in force, which knows the number of threads to go back to


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread during the block, unless another thread is doing so. It never waits.

    The limit is usually the whole process's. A second thread that set it would take 1 for the number to go back to,
    and threadpoolctl lets only the thread that set it lift it. So the second thread leaves it alone.
    """
    global _limit
    limiting = _limiting
    if not limiting.acquire(blocking=False):
        yield
        return
    try:
        _limit = _controller().limit(limits=1)
        yield
    finally:
        _lift_limit()
        limiting.release()


@functools.cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _lift_limit() -> None:
    global _limit
    if _limit is not None:
        _limit.restore_original_limits()
        _limit = None


def _after_fork_in_child() -> None:
    """Lift the limit in a forked child, which lacks the thread that would have done so."""
    global _limiting
    _limiting = threading.Lock()
    _lift_limit()


os.register_at_fork(after_in_child=_after_fork_in_child)
