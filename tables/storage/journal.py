"""The keys of a store that have changed or gone, and that its backup has yet to be told of."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..memory.mapped_file import MappedFile

_IS_ON, _LENGTH, _RESETS = range(3)


class KeyJournal:
    """A list of keys in a mapped file, with three `words` of the caller's, who also does the locking.

    A key is added before its row changes, so a kill leaves a key too many and never one too few.
    """

    def __init__(self, stem: Path | None, words: NDArray[np.int64]) -> None:
        self._stem = stem
        self._words = words
        self._is_paused = False

    @property
    def resets(self) -> int:
        """How often the store has been emptied, which the list does not show."""
        return int(self._words[_RESETS])

    @resets.setter
    def resets(self, count: int) -> None:
        self._words[_RESETS] = count

    def start(self) -> None:
        self._words[_IS_ON] = 1

    def stop(self) -> None:
        self._words[_IS_ON] = 0
        self._words[_LENGTH] = 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        """List no keys during the block. Hold the lock."""
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def add(self, keys: NDArray[np.uint64]) -> None:
        """List some keys, if the journal has been started. May raise OutOfMemory."""
        if self._words.item(_IS_ON) and not self._is_paused:
            length = int(self._words[_LENGTH])
            self._file.reserve(8 * (length + len(keys)))
            self._file.array(np.uint64, len(keys), 8 * length)[:] = keys
            self._words[_LENGTH] = length + len(keys)

    def keys(self) -> NDArray[np.uint64]:
        """Return a live view of the keys, oldest first. They may repeat."""
        return self._file.array(np.uint64, int(self._words[_LENGTH]))

    def drop(self, count: int) -> None:
        """Forget the oldest keys."""
        keys = self.keys()
        left = max(len(keys) - count, 0)
        keys[:left] = keys[count:]
        self._words[_LENGTH] = left

    @cached_property
    def _file(self) -> MappedFile:
        return MappedFile(self._stem, ".journal")
