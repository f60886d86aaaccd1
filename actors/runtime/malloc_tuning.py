"""Tuning the C allocator in a process that is ours alone."""

import ctypes

import pyarrow as pa

# glibc's numbers
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_ARENA_MAX = -8

# For trainers and shards that exchange windows. These are read only when a process starts.
FOR_LARGE_CALLS = {
    # A window travels inside its call. Through Ray's object store, it would take fresh pages and more round trips.
    "RAY_max_direct_call_object_size": str(9 << 20),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1",
}


def keep_freed_memory() -> None:
    """Have the allocator keep freed memory for reuse.

    Each window makes and drops arrays of megabytes. Given back to the kernel, their pages would fault every time.
    """
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MMAP_THRESHOLD, 32 << 20)
    mallopt(_TRIM_THRESHOLD, 128 << 20)
    mallopt(_ARENA_MAX, 1)
    pa.set_memory_pool(pa.system_memory_pool())  # Arrow's own allocator gives its pages back within a second
