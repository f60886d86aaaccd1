"""Files that several processes map, and that grow without ever moving."""

import ctypes
import mmap
import os
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..protos.errors import JobError
from .headroom import has_room
from .locks import FileLock, open_descriptor

_SMALL_STEP, _HUGE_PAGE = 1 << 16, 1 << 21
_MADV_POPULATE_WRITE, _MADV_COLLAPSE, _MAP_FIXED = 23, 25, 0x10
_MFD_CLOEXEC = 1
_MACHINE_BYTES = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class OutOfMemory(JobError):
    """A table cannot grow. What it holds is intact, and can be saved."""


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def backed_bytes(size: int) -> int:
    """What reserving `size` bytes takes."""
    return _round_up(size, _SMALL_STEP if size < _HUGE_PAGE else _HUGE_PAGE)


def _map(address: int | None, size: int, protection: int, flags: int, descriptor: int) -> int:
    """Python's own mmap cannot reach past a file's end, nor choose an address."""
    address = _libc.mmap(address, size, protection, flags, descriptor, 0)
    if address == -1:
        raise JobError(f"cannot reserve {size} bytes of address space: {os.strerror(ctypes.get_errno())}")
    return int(address)


def _nameless_file(label: str) -> int:
    """Create a file in memory. A Python that was built against an old glibc, as conda's is, has no os.memfd_create."""
    descriptor = _libc.memfd_create(label.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise JobError(f"cannot create a table in memory: {os.strerror(ctypes.get_errno())}")
    return int(descriptor)


class MappedFile:
    """A file, created if need be, mapped at one address however far it grows. New bytes are zeros.

    Only bytes that some process has `reserve`d may be touched. As a context manager it is a lock
    among threads and processes, which dies with its holder. With no `stem` it is this process's own memory.
    """

    def __init__(self, stem: Path | None, suffix: str, *, limit: int = _MACHINE_BYTES) -> None:
        self._path = stem and stem.with_suffix(suffix)
        self._limit, self._reserved = _round_up(limit + 1, _HUGE_PAGE), 0
        self._descriptor = open_descriptor(self._path, os.O_RDWR | os.O_CREAT) if self._path else _nameless_file(suffix)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        # A huge page needs an aligned address, so the file goes inside a slightly larger, inaccessible range.
        span = self._limit + _HUGE_PAGE
        start = _map(None, span, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        self.address = _round_up(start, _HUGE_PAGE)
        self._memory = (ctypes.c_byte * self._limit).from_address(self.address)
        weakref.finalize(self._memory, _libc.munmap, start, span).atexit = False  # when the last array is gone
        _map(
            self.address, self._limit, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED, self._descriptor
        )
        self.lock = FileLock(self._descriptor)

    def array(self, dtype: DTypeLike, count: int, offset: int = 0) -> NDArray[Any]:
        return np.frombuffer(self._memory, dtype, count, offset)  # type: ignore[call-overload, no-any-return]

    def allocated_bytes(self) -> int:
        return os.fstat(self._descriptor).st_blocks * 512

    def reserve(self, size: int) -> None:
        """Back the first `size` bytes with memory now, so that a full device is an error here and never a SIGBUS."""
        if size > self._reserved:
            stop = backed_bytes(size)
            self._back(self._reserved, stop, stop - self.allocated_bytes())  # another process may have done some of it
            self._reserved = stop

    def reserve_range(self, start: int, stop: int) -> None:
        """The same for some bytes further on, which may leave a hole before them."""
        if stop <= _HUGE_PAGE:
            self.reserve(stop)
        else:
            self._back(start - start % _HUGE_PAGE, backed_bytes(stop), stop - start)

    def _back(self, start: int, stop: int, new_bytes: int) -> None:
        try:
            if stop > self._limit:
                raise OSError(0, "that is more than the machine has")
            if new_bytes > _SMALL_STEP and not has_room(new_bytes):
                raise OSError(0, "the node's memory is nearly used up")
            self._ask_for_huge_pages(start - start % _HUGE_PAGE, stop - stop % _HUGE_PAGE)
            os.posix_fallocate(self._descriptor, start, stop - start)
        except OSError as error:
            raise OutOfMemory(
                f"cannot grow {self._path or 'a table'} to {stop / 2**20:.1f} MiB: {error.strerror}. "
                "Set a memory budget, make more room there, or spread the tables over more nodes."
            ) from None
        _libc.madvise(self.address + start, stop - start, _MADV_POPULATE_WRITE)  # cheaper than a fault for each page

    def _ask_for_huge_pages(self, start: int, stop: int) -> None:
        """Random access is bound by page walks. Linux 6.1 and later grant this to a range that has one page."""
        for page in range(start, stop, _HUGE_PAGE):
            os.posix_fallocate(self._descriptor, page + _HUGE_PAGE - mmap.PAGESIZE, mmap.PAGESIZE)
            _libc.madvise(self.address + page, _HUGE_PAGE, _MADV_COLLAPSE)

    def shrink(self, size: int) -> None:
        """Give back the bytes past `size`. Every process must do so before it next reserves more than that."""
        if self._reserved > size:
            os.ftruncate(self._descriptor, size)
            self._reserved = size

    def __enter__(self) -> None:
        self._holder = self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release(self._holder)
