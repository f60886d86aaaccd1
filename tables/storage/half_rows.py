"""Rows whose weights are stored in 16 bits."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..kernels.float16 import HalfCodec
from ..memory.mapped_file import MappedFile
from ..optim.optimizer import Optimizer
from ..optim.schedules import Timestep
from .rows import RowArray

_ROWS_WIDENED_AT_ONCE = 2048  # they stay in the cache, and another trainer has little time to overwrite one


class HalfRowArray(RowArray):
    """Rows with 16-bit weights. A rule works on a float32 copy, whose weights are then rounded stochastically."""

    def __init__(
        self, stem: Path | None, optimizer: Optimizer, redo_bytes: int, new_file: type[MappedFile], codec: HalfCodec
    ) -> None:
        super().__init__(stem, optimizer, redo_bytes, new_file)
        self._codec = codec
        self.words = codec.words(optimizer.cells)

    def read(self, rows: NDArray[np.int64], out: NDArray[np.float32], *, served: bool = False) -> None:
        if self.optimizer.code.derived:
            cells = self.copy(rows)
            numbers = np.where(rows < 0, -1, np.arange(len(rows)))
            self.optimizer.read(cells.ctypes.data, numbers, out, *self.time, served=served)
        else:
            self._gather(rows, out)

    def _gather(self, rows: NDArray[np.int64], out: NDArray[np.float32]) -> None:
        self._codec.read(self.cells(0, self.count).view(np.uint32), rows, out)

    def _scatter(self, rows: NDArray[np.int64], cells: NDArray[np.float32], update: int) -> None:
        self._codec.write(self.cells(0, self.count).view(np.uint32), rows, cells, update)

    def _step(self, rows: NDArray[np.int64], grads: NDArray[np.float32], clock: int, at: Timestep) -> int:
        skipped = 0
        for start in range(0, len(rows), _ROWS_WIDENED_AT_ONCE):
            chunk = slice(start, start + _ROWS_WIDENED_AT_ONCE)
            cells = self.copy(rows[chunk])
            skipped += self.optimizer.update(cells.ctypes.data, np.arange(len(cells)), grads[chunk], clock, at)
            self._scatter(rows[chunk], cells, clock + 1)
        return skipped
