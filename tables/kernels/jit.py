"""How rayps compiles and runs a Numba kernel: without the GIL, and cached on disk wherever that is possible."""

import contextlib
import fcntl
import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numpy.typing import DTypeLike, NDArray

T = TypeVar("T")
Task = TypeVar("Task")

ROWS_WORTH_A_THREAD = 1 << 17

_most_threads: int | None = None

_ALWAYS_INLINED = tuple(Path(__file__).with_name(name) for name in ("simd.py", "hashing.py"))


class _QuickCache(FunctionCache):
    """A kernel cache that loads without importing the compiler.

    Numba's own imports its whole compiler, and SciPy, before it loads a kernel: half a second in every actor.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, data: Any) -> None:
        """Save a build under a lock, or two actors that save two builds at once could take each other's file."""
        with contextlib.suppress(OSError):
            self._impl.locator.ensure_cache_path()
            folder = os.open(self.cache_path, os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)
                super().save_overload(signature, data)
            finally:
                os.close(folder)


def kernel(
    function: Callable[..., Any],
    *,
    variant: str = "",
    inlines: Sequence[str] = (),
    cache: bool = True,
    nogil: bool = True,
    **bindings: Any,
) -> Any:
    """Compile `function` at its first call, with `bindings` in place of its globals of those names.

    Builds of one source need distinct `variant`s, or they share an entry of the cache. Numba notices a change only
    in a kernel's own file, so `inlines` gives the paths of the others whose code it takes in.
    """
    names = function.__globals__ | bindings if bindings else function.__globals__
    build = FunctionType(function.__code__, names, function.__name__, function.__defaults__, function.__closure__)
    build.__qualname__ = f"{function.__name__}_{variant}_{_digest(*_ALWAYS_INLINED, *inlines)}"
    build.__doc__ = function.__doc__
    compiled = numba.njit(build, nogil=nogil, error_model="numpy")
    if cache:
        with contextlib.suppress(RuntimeError):  # no writable cache folder
            compiled._cache = _QuickCache(build)  # type: ignore[attr-defined]
    return compiled


@functools.cache
def _digest(*paths: str | Path) -> str:
    return hashlib.sha256(b"".join(Path(path).read_bytes() for path in paths)).hexdigest()[:8]


def inline(function: Callable[..., Any], **options: Any) -> Any:
    """Make a helper that is compiled into the kernels that call it. The `options` are Numba's."""
    return numba.njit(function, forceinline=True, error_model="numpy", **options)


def readonly(array: Any, dtype: DTypeLike) -> NDArray[Any]:
    """Return a contiguous read-only view, of a copy if need be.

    Ray delivers arrays read-only, and a kernel that always gets this kind is compiled only once.
    """
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def limit_threads(count: int | None) -> None:
    """Let this process share a large call among at most that many threads. By default it has one for each core."""
    global _most_threads
    _most_threads = count


def thread_count() -> int:
    """Return how many threads may share a large call."""
    cores = len(os.sched_getaffinity(0))
    return min(cores, _most_threads or cores)


def in_parallel(work: Callable[[slice], T], rows: int) -> list[T]:
    """Run `work` on slices that cover `range(rows)`, in threads if there are many rows. Returns its results."""
    return for_each(work, thread_slices(rows))


def thread_slices(rows: int) -> list[slice]:
    """Cut `range(rows)` into slices: one, or for a large call one for each thread."""
    if rows < 2 * ROWS_WORTH_A_THREAD:
        return [slice(0, rows)]
    threads = min(rows // ROWS_WORTH_A_THREAD, thread_count())
    return [slice(*pair) for pair in pairwise(rows * i // threads for i in range(threads + 1))]


def for_each(work: Callable[[Task], T], tasks: Sequence[Task]) -> list[T]:
    """Run `work` on each task, in threads if there are several, and return the results in order.

    Kernels release the GIL, so plain threads do; unlike `prange` they need no second build, and any thread may call.
    """
    if len(tasks) == 1:
        return [work(tasks[0])]
    return list(_threads(os.getpid(), thread_count()).map(work, tasks))


@functools.cache
def _threads(_process: int, count: int) -> ThreadPoolExecutor:
    """Return this process's pool. Each process needs its own, because threads do not survive a fork."""
    return ThreadPoolExecutor(count, thread_name_prefix="rayps-kernel")
