"""How rayps compiles a Numba kernel: without the GIL, and cached on disk wherever that is possible."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba

# Numba notices a change only in a kernel's own file, so code that kernels inline is part of the cache's key.
_INLINED_FILES = ("simd.py", "hashing.py")
_INLINED_DIGEST = hashlib.sha256(b"".join(Path(__file__).with_name(n).read_bytes() for n in _INLINED_FILES)).hexdigest()


def kernel(function: Callable[..., Any], *, variant: str = "", parallel: bool = False) -> Any:
    """Compile `function` at its first call. Builds of one source need distinct `variant`s, or share a cache entry."""
    build = FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    build.__qualname__ = f"{function.__name__}_{variant}_{parallel:d}_{_INLINED_DIGEST[:8]}"
    build.__doc__ = function.__doc__
    compiled = numba.njit(build, nogil=True, error_model="numpy", parallel=parallel)
    with contextlib.suppress(RuntimeError):  # no writable cache folder
        compiled.enable_caching()
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is compiled into the kernels that call it."""
    return numba.njit(function, forceinline=True, error_model="numpy")
