"""Which rows of a store have changed, and which keys have gone, since it was last published."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..memory.mapped_file import MappedFile


class ChangeLog:
    """A mark and a key for each row, and a list of removed keys, in mapped files. It takes 9 bytes a row.

    A row is marked before it is written, so a kill leaves a mark too many and never one too few.
    """

    def __init__(self, stem: Path | None, new_file: type[MappedFile] = MappedFile) -> None:
        self._marks = new_file(stem, ".marks")
        self._keys = new_file(stem, ".keys")
        self._removed = new_file(stem, ".removed")  # a count, and then the keys
        self._removed.reserve(8)
        self._removed_count = self._removed.array(np.int64, 1)

    def grow(self, rows: int) -> None:
        """Make room for so many rows. May raise OutOfMemory."""
        self._marks.reserve(rows + 1)
        self._keys.reserve(8 * rows)

    def mark(self, rows: NDArray[np.int64], count: int) -> None:
        """Mark some of a store's `count` rows. Row -1 marks the next to be made, which does no harm."""
        self.marks(count)[rows] = 1

    def marks(self, count: int) -> NDArray[np.uint8]:
        """Return a live view of the marks."""
        return self._marks.array(np.uint8, count + 1)

    def unmark(self, rows: NDArray[np.int64], count: int) -> None:
        """Forget the marks of rows that are no longer in use."""
        self._marks.array(np.uint8, count)[rows] = 0

    def is_marked(self, rows: NDArray[np.int64], count: int) -> NDArray[np.bool_]:
        return self._marks.array(np.bool_, count)[rows]

    def name(self, rows: NDArray[np.int64], keys: NDArray[np.uint64], count: int) -> None:
        """Note whose rows these now are."""
        self._keys.array(np.uint64, count)[rows] = keys

    def note_removed(self, keys: NDArray[np.uint64]) -> None:
        before = int(self._removed_count[0])
        self._removed.reserve(8 * (1 + before + len(keys)))
        self._removed.array(np.uint64, len(keys), 8 * (1 + before))[:] = keys
        self._removed_count[0] = before + len(keys)

    def marked(self, count: int) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        """Return the marked rows, and the key that each had last."""
        rows = np.flatnonzero(self._marks.array(np.bool_, count))
        return rows, self._keys.array(np.uint64, count)[rows]

    def removed(self) -> NDArray[np.uint64]:
        """Return a copy of the removed keys, which may repeat, and may have come back since."""
        return self._removed.array(np.uint64, int(self._removed_count[0]), 8).copy()

    def clear(self, count: int) -> None:
        self._marks.array(np.uint8, count)[:] = 0
        self._removed_count[0] = 0
