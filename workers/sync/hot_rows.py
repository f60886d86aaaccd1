"""Windows whose hot rows are extrapolated, so that many trainers do not all push the same stale gradient.

A frequent key is in every trainer's window. If all trained on the row as they pulled it, all would correct the same
error, and together overshoot it many times. So after each step a trainer moves its own copy of such a row as far as all
the trainers' gradients would, taking its own for a sample of theirs. What it pushes is still its own gradient.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ...tables.kernels.lookup import Lookup
from ...tables.optim.optimizer import Optimizer, stamp, stamp_column
from ...tables.optim.schedules import Timestep
from ...tables.service.clients import Arrays, SparseClient
from ...tables.service.requests import whole_rows_of
from ...tables.storage.sparse import sparse_optimizer
from ..messages import Progress
from ..model.train_step import StepModel
from ..spec import JobSpec
from .windowed import CopiedWindow, WindowedAccess, WindowKeys


class HotRows:
    """One table's hot rows in one window.

    `places` says which of the window's distinct keys they are. `cells` are their whole rows, as the shards hold them.
    """

    def __init__(self, optimizer: Optimizer, places: NDArray[np.int64], cells: NDArray[np.float32], scale: float):
        has_row = cells.view(np.uint32).any(axis=1)  # a key that was not admitted stays at zero
        self._optimizer = optimizer
        self._places = places[has_row]
        self._cells = cells[has_row]
        self._scale = np.float32(scale)
        self._rows = np.arange(len(self._cells))
        self._summed = np.zeros((len(self._cells), optimizer.width), np.float32)
        stamp_column(self._cells)[:] = stamp(0)  # a hot row is never idle

    def extrapolate(self, window: Lookup, at: Timestep) -> None:
        """Apply the table's rule to the gradients added since the last call, times `scale`, in `window.values`."""
        assert window.grads is not None
        summed = window.grads.take(self._places, axis=0)
        grads = self._scale * (summed - self._summed)
        self._summed = summed
        self._optimizer.update(self._cells.ctypes.data, self._rows, grads, 0, at)
        window.values[self._places] = self._cells[:, : self._optimizer.width]


class _ExtrapolatedWindow(CopiedWindow):
    """A copied window whose hot rows move after each step."""

    def __init__(self, model: StepModel, keys: WindowKeys, values: Arrays, hot: Mapping[str, HotRows]) -> None:
        super().__init__(model, keys, values)
        self._hot = hot

    def step_done(self, index: int) -> None:
        for name, rows in self._hot.items():
            rows.extrapolate(self._whole[name], self.steps[index].at)


class ExtrapolatedAccess(WindowedAccess):
    """Windowed access that also pulls the optimizer state of hot rows, and extrapolates them."""

    def __init__(self, spec: JobSpec, model: StepModel, client: SparseClient, start: Progress) -> None:
        super().__init__(model, client, spec.sync.window_steps, start, overlaps=spec.sync.overlaps)
        # Gradient and rate each take the root, so that a sum of squared gradients grows as it does on the shard.
        self._scale = math.sqrt(spec.cluster.trainers)
        self._least_count = spec.sync.hot_key_count
        self._optimizers = {table.name: sparse_optimizer(table, self._scale) for table in spec.sparse_tables}

    def _pulled_whole(self, keys: WindowKeys) -> dict[str, NDArray[np.int64]]:
        trained = self._model.pushed_tables & keys.distinct.keys() if len(keys.steps) > 1 else ()
        return {name: np.flatnonzero(keys.distinct[name].counts() >= self._least_count) for name in trained}

    def _window(self, keys: WindowKeys, values: Arrays) -> CopiedWindow:
        hot = {
            name: HotRows(self._optimizers[name], places, values[whole_rows_of(name)], self._scale)
            for name, places in keys.whole.items()
        }
        return _ExtrapolatedWindow(self._model, keys, values, hot)
