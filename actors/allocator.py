"""Tuning the C allocator in a process that is ours alone."""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # glibc's numbers


def keep_freed_memory() -> None:
    """Each window makes and drops arrays of megabytes. Given back to the kernel, their pages would fault every time."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MMAP_THRESHOLD, 32 << 20)
    mallopt(_TRIM_THRESHOLD, 128 << 20)
    mallopt(_ARENA_MAX, 1)
