"""How much of a file system Ray's object stores count on, but have not yet taken.

A raylet keeps its store in a sparse file, `plasmaXXXXXX`, which it unlinks and holds open. Its pages are allocated
when a task first writes them, and if the file system is full by then, that task dies of SIGBUS. The files are found
through /proc, so this needs no Ray and covers every raylet that the user may inspect.
"""

import contextlib
import errno
import os
import re
import time
from pathlib import Path

_STORE_FILE = re.compile(r"/plasma\w{6} \(deleted\)$")
_MARGIN_BYTES = 16 << 20  # several processes may look at the same moment, and then all grow

# A search reads all of /proc. Its result is kept for a second, or so long that searches take 0.1% of the time.
_KEPT_S = 1
_KEPT_FOR_SEARCH_TIMES = 1000

_links: list[str] = []
_next_search = 0.0


def spare_bytes_in(folder: Path) -> int:
    """Return the free bytes of a folder's file system that no object store counts on. May be below zero."""
    _search()
    device = os.statvfs(folder)
    return device.f_bavail * device.f_frsize - sum(map(_untouched_bytes, _stores_beside(folder)))


def leave_room_for_ray(descriptor: int, wanted: int) -> None:
    """Raise OSError if adding `wanted` bytes to an open file would take what an object store counts on."""
    if time.monotonic() >= _next_search:
        _search()
    stores = _stores_beside(descriptor)
    if not stores:
        return
    device = os.statvfs(descriptor)
    # Stores that together exceed the file system cannot all be filled, whatever tables do. Keep room for one.
    all_fit = sum(store.st_size for store in stores) <= device.f_blocks * device.f_frsize
    untouched = [_untouched_bytes(store) for store in stores]
    kept = sum(untouched) if all_fit else max(untouched)
    if kept and wanted + kept + _MARGIN_BYTES > device.f_bavail * device.f_frsize:
        raise OSError(
            errno.ENOSPC,
            f"{kept / 2**20:,.0f} MiB there must stay free for Ray's object store, whose size is object_store_memory",
        )


def _untouched_bytes(store: os.stat_result) -> int:
    return max(store.st_size - 512 * store.st_blocks, 0)


def _stores_beside(file: Path | int) -> list[os.stat_result]:
    """Return the status of each object store on the same file system as a file or a folder."""
    device = os.stat(file).st_dev
    by_inode = {}
    for link in _links:
        with contextlib.suppress(OSError):  # the raylet has ended
            store = os.stat(link)
            if store.st_dev == device:
                by_inode[store.st_ino] = store
    return list(by_inode.values())


def _search() -> None:
    """Find the links in /proc to the raylets' stores."""
    global _links, _next_search
    started = time.thread_time()
    _links = [link for process in os.listdir("/proc") if _is_raylet(process) for link in _stores_of(process)]
    _next_search = time.monotonic() + max(_KEPT_S, _KEPT_FOR_SEARCH_TIMES * (time.thread_time() - started))


def _is_raylet(process: str) -> bool:
    if not process.isdigit():
        return False
    try:
        with open(f"/proc/{process}/comm", "rb", buffering=0) as name:
            return name.read(16) == b"raylet\n"
    except OSError:
        return False


def _stores_of(process: str) -> list[str]:
    """Return the links in /proc to the object stores that a process holds open."""
    stores = []
    with contextlib.suppress(OSError), os.scandir(f"/proc/{process}/fd") as links:  # another user's, or it has ended
        for link in links:
            with contextlib.suppress(OSError):  # closed meanwhile
                if _STORE_FILE.search(os.readlink(link)):
                    stores.append(link.path)
    return stores
