"""Mapped files that lie on a disk, of which the kernel keeps in memory only what it has room for."""

import ctypes
import mmap
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError
from .cleaner import DISK_LINK
from .mapped_file import MappedFile, Mapping, OutOfMemory, libc

_PAGES_PROBED = 48

libc.mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]


def stem_on_disk(stem: Path, disk: str) -> Path:
    """Make a private folder under `disk` for the table whose other files begin with `stem`, and return a stem there.

    A link beside those files names the folder, so that it is removed with them. Raises InputError if that fails.
    """
    folder = Path(disk, f"{stem.parent.name}-{stem.name}")
    link = stem.with_suffix(DISK_LINK)
    try:
        if not link.is_symlink():
            link.symlink_to(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        reason = "Not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(
            f"cannot keep rows in {disk} on {os.uname().nodename}: {reason}. "
            "That is the table's disk folder, which a save keeps too. Name one that every node can write, with --disk "
            "or in a Cluster's table that you make before the load"
        ) from None
    return folder / "rows"


class DiskFile(MappedFile):
    """A `MappedFile` that reserves disk space and no memory. If the disk is full, growing raises OutOfMemory."""

    def fetch_ahead(self, offsets: NDArray[np.int64], size: int) -> None:
        """Have the disk read `size` bytes from each offset, all at once, unless a few probes find them in memory.

        Touching them would otherwise wait for one page after another.
        """
        if not len(offsets):
            return
        mapping = self.mapping(int(offsets.max()) + size)
        probed = offsets[:: len(offsets) // _PAGES_PROBED + 1] // mmap.PAGESIZE
        if all(_is_in_memory(mapping, page) for page in probed.tolist()):
            return
        offsets = np.sort(offsets)
        firsts = offsets // mmap.PAGESIZE
        ends = (offsets + size - 1) // mmap.PAGESIZE + 1
        gaps = np.flatnonzero(firsts[1:] > ends[:-1])
        for first, end in zip(firsts[[0, *(gaps + 1)]].tolist(), ends[[*gaps, -1]].tolist(), strict=True):
            start = first * mmap.PAGESIZE
            os.posix_fadvise(self._descriptor, start, end * mmap.PAGESIZE - start, os.POSIX_FADV_WILLNEED)

    def _new_mapping(self, size: int) -> Mapping:
        mapping = super()._new_mapping(size)
        libc.madvise(mapping.address, mapping.size, mmap.MADV_RANDOM)  # or each fault would read its neighbours too
        return mapping

    def _back(self, start: int, stop: int, new_bytes: int) -> None:
        try:
            os.posix_fallocate(self._descriptor, start, stop - start)
        except OSError as error:
            raise OutOfMemory(
                f"cannot grow {self._name} to {stop / 2**20:.1f} MiB: {error.strerror}. Make room on that disk, "
                "name a larger one, or have the table forget idle rows."
            ) from None


def _is_in_memory(mapping: Mapping, page: int) -> bool:
    answer = ctypes.c_ubyte()
    libc.mincore(mapping.address + page * mmap.PAGESIZE, mmap.PAGESIZE, ctypes.byref(answer))
    return bool(answer.value & 1)
