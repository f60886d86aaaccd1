"""Files that several processes map, and that grow while they are in use."""

import ctypes
import errno
import mmap
import os
import resource
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...protos.errors import JobError
from .locks import FileLock, open_descriptor
from .monitor import has_room
from .object_store import leave_room_for_ray

_SMALL_STEP = 1 << 16
_HUGE_PAGE = 1 << 21

# Linux's own numbers, which Python lacks in some builds or in all.
_MADV_POPULATE_WRITE = 23
_MADV_COLLAPSE = 25
_MAP_FIXED = 0x10
_MFD_CLOEXEC = 1

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_ssize_t
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class OutOfMemory(JobError):
    """A table cannot grow. What it holds is intact, and can be saved."""


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def backed_bytes(size: int) -> int:
    """Return the memory that reserving `size` bytes takes."""
    return _round_up(size, _SMALL_STEP if size < _HUGE_PAGE else _HUGE_PAGE)


def _checked(result: int) -> int:
    """Return what a call of libc returned, or raise its OSError."""
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _map(address: int | None, size: int, protection: int, flags: int, descriptor: int) -> int:
    """Call mmap(2), since Python's own mmap cannot reach past a file's end, nor choose an address."""
    return _checked(libc.mmap(address, size, protection, flags, descriptor, 0))


def _nameless_file(label: str) -> int:
    """Create a file in memory. A Python that was built against an old glibc, as conda's is, has no os.memfd_create."""
    return _checked(libc.memfd_create(label.encode(), _MFD_CLOEXEC))


class Mapping:
    """The first `size` bytes of a file, at `address`. They stay there while this object or an array over them lives."""

    def __init__(self, descriptor: int, size: int) -> None:
        # A huge page needs an aligned address, so the file goes inside a slightly larger, inaccessible range.
        alignment = _HUGE_PAGE if size >= _HUGE_PAGE else mmap.PAGESIZE
        start = _map(None, size + alignment, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        self.address = _round_up(start, alignment)
        self.size = size
        self.memory = (ctypes.c_byte * size).from_address(self.address)
        weakref.finalize(self.memory, libc.munmap, start, size + alignment).atexit = False
        _map(self.address, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED, descriptor)


class MappedFile:
    """A file that is created if need be, and mapped. New bytes are zeros. With no `stem` it has no name.

    Only bytes that some process has `reserve`d may be touched. A file that outgrows its mapping is mapped again, at
    a larger size and another address. Earlier arrays stay valid, and show the same bytes.

    As a context manager it holds its `lock` exclusively.
    """

    def __init__(self, stem: Path | None, suffix: str) -> None:
        self._path = stem and stem.with_suffix(suffix)
        self._name = str(self._path or "a table")
        self._reserved = 0
        try:
            if self._path:
                self._descriptor = open_descriptor(self._path, os.O_RDWR | os.O_CREAT)
            else:
                self._descriptor = _nameless_file(suffix)
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
            raise JobError(f"cannot open {self._name}: {error.strerror}. Raise the limit of `ulimit -n`.") from None
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self.lock = FileLock(self._descriptor)
        self._mapping = self._new_mapping(_SMALL_STEP)

    def mapping(self, size: int) -> Mapping:
        """Return a mapping of at least the first `size` bytes. Keep it for as long as its address is in use.

        Raises OutOfMemory if the process has no address space left for it.
        """
        mapping = self._mapping
        if size > mapping.size:
            outgrown = mapping
            mapping = self._mapping = self._new_mapping(size)
            # An array may keep the old mapping for long. This drops only its page tables, or RSS would count twice.
            libc.madvise(outgrown.address, outgrown.size, mmap.MADV_DONTNEED)
        return mapping

    def array(self, dtype: DTypeLike, count: int, offset: int = 0) -> NDArray[Any]:
        """Return a live view of `count` elements, from byte `offset` on."""
        memory = self.mapping(offset + count * np.dtype(dtype).itemsize).memory
        return np.frombuffer(memory, dtype, count, offset)  # type: ignore[call-overload, no-any-return]

    def allocated_bytes(self) -> int:
        """Return the memory that the file takes now, without its holes."""
        return os.fstat(self._descriptor).st_blocks * 512

    def reserve(self, size: int) -> None:
        """Back the first `size` bytes with memory now, so that a full device raises OutOfMemory, never a SIGBUS."""
        if size > self._reserved:
            stop = backed_bytes(size)
            self._back(self._reserved, stop, stop - self.allocated_bytes())  # another process may have done some of it
            self._reserved = stop

    def reserve_range(self, start: int, stop: int) -> None:
        """Back the bytes from `start` to `stop`, as `reserve` does. This may leave a hole before them."""
        if stop <= _HUGE_PAGE:
            self.reserve(stop)
        else:
            self._back(start - start % _HUGE_PAGE, backed_bytes(stop), stop - start)

    def shrink(self, size: int) -> None:
        """Give back the bytes past `size`. Every process must do so before it next reserves more than that."""
        if self._reserved > size:
            os.ftruncate(self._descriptor, size)
            self._reserved = size

    def _new_mapping(self, size: int) -> Mapping:
        """Map `size` bytes and as many again to grow into, or fewer of those where address space is limited."""
        is_limited = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
        spare = size // 4 if is_limited else size
        while True:
            try:
                return Mapping(self._descriptor, backed_bytes(size + spare))
            except OSError as error:
                if not spare:
                    raise OutOfMemory(
                        f"cannot map {size / 2**20:.1f} MiB of {self._name}: {error.strerror}. This process is short "
                        "of address space: raise the limit of `ulimit -v`, or set a memory budget."
                    ) from None
            spare = spare // 2 if spare > _HUGE_PAGE else 0

    def _back(self, start: int, stop: int, new_bytes: int) -> None:
        """Allocate a range of the file, `new_bytes` of which have no memory yet, if the node has room."""
        try:
            if new_bytes > _SMALL_STEP and not has_room(new_bytes):
                raise OSError(0, "the node's memory is nearly used up")
            if new_bytes > 0 and self._path:
                leave_room_for_ray(self._descriptor, new_bytes)
            mapping = self.mapping(stop)
            self._ask_for_huge_pages(mapping, start - start % _HUGE_PAGE, stop - stop % _HUGE_PAGE)
            os.posix_fallocate(self._descriptor, start, stop - start)
        except OSError as error:
            raise OutOfMemory(
                f"cannot grow {self._name} to {stop / 2**20:.1f} MiB: {error.strerror}. Set a memory budget, make "
                "more room there, spread the tables over more nodes, or name a larger folder in RAYPS_TMPDIR."
            ) from None
        libc.madvise(mapping.address + start, stop - start, _MADV_POPULATE_WRITE)  # cheaper than a fault for each page

    def _ask_for_huge_pages(self, mapping: Mapping, start: int, stop: int) -> None:
        """Ask for huge pages, since random access is bound by page walks.

        Linux 6.1 and later grant them to a range that has one page.
        """
        for page in range(start, stop, _HUGE_PAGE):
            os.posix_fallocate(self._descriptor, page + _HUGE_PAGE - mmap.PAGESIZE, mmap.PAGESIZE)
            libc.madvise(mapping.address + page, _HUGE_PAGE, _MADV_COLLAPSE)

    def __enter__(self) -> None:
        self._holder = self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release(self._holder)
