"""Where a trainer keeps its parsed rows from pass to pass."""

import mmap
import os
import tempfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import JobError
from ...tables.memory.shm_dir import chosen_root, make_disk_root

MEMORY_BYTES = 1 << 30

_FILE_BYTES = 1 << 28
_ALIGNMENT = 64


class SpillBuffer:
    """Keeps arrays in memory, and on disk once they are many.

    Up to MEMORY_BYTES stay in the process. The rest is mapped from nameless files, which go when it ends.
    """

    def __init__(self) -> None:
        self._room = MEMORY_BYTES
        self._unused = np.empty(0, np.uint8)

    def keep(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return a kept copy of an array, so that no larger buffer is held for its sake."""
        if array.nbytes <= self._room:
            self._room -= array.nbytes
            return array.copy()
        if array.nbytes > len(self._unused):
            self._unused = _mapped_bytes(max(array.nbytes, _FILE_BYTES))
        kept = self._unused[: array.nbytes].view(array.dtype).reshape(array.shape)
        self._unused = self._unused[array.nbytes + -array.nbytes % _ALIGNMENT :]
        kept[...] = array
        return kept


def _mapped_bytes(size: int) -> NDArray[np.uint8]:
    folder = make_disk_root() if chosen_root() else tempfile.gettempdir()
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            os.posix_fallocate(file.fileno(), 0, size)  # a full disk is then an error here, and never a SIGBUS
            return np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
    except OSError as error:
        raise JobError(
            f"cannot keep parsed rows in {folder}: {error.strerror}. "
            "Make room there, name a folder on a larger disk in RAYPS_TMPDIR, or use more nodes."
        ) from None
