"""The one shape in which rows travel from a file to a net."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Schema:
    """The names of a batch's parts, in the order in which the batch holds them."""

    slots: tuple[str, ...]
    numbers: tuple[tuple[str, int], ...]  # a name, and how many columns of `Batch.dense` it fills


@dataclass(frozen=True)
class Batch:
    """Some rows. Every array is C-contiguous.

    `keys` runs row by row and, within a row, slot by slot. Slot s of row r holds
    `keys[offsets[i]:offsets[i + 1]]`, where i = r * slots + s, and `offsets[0]` is 0.
    Where `offsets` is None every slot holds exactly one key.
    """

    dense: NDArray[np.float32]  # [rows, numbers]
    keys: NDArray[np.uint64]
    slots: int
    offsets: NDArray[np.int64] | None = None
    values: NDArray[np.float32] | None = None  # a weight for each key; None means 1
    labels: NDArray[np.float32] | None = None  # [rows]

    def __len__(self) -> int:
        return len(self.dense)

    def slice(self, start: int, stop: int) -> Batch:
        """Rows start to stop, or to the end, sharing memory with this batch."""
        stop = min(stop, len(self))
        start = min(start, stop)
        first, last, offsets = start * self.slots, stop * self.slots, None
        if self.offsets is not None:
            offsets = self.offsets[first : last + 1] - self.offsets[first]
            first, last = self.offsets[first], self.offsets[last]
        return Batch(
            self.dense[start:stop],
            self.keys[first:last],
            self.slots,
            offsets,
            None if self.values is None else self.values[first:last],
            None if self.labels is None else self.labels[start:stop],
        )
