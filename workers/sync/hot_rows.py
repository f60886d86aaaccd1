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

from ...protos.table_pb2 import SparseTableProto
from ...tables.optim.optimizer import stamp, stamp_column
from ...tables.optim.schedules import Timestep
from ...tables.service.clients import Arrays, SparseClient
from ...tables.service.requests import whole_rows_of
from ...tables.storage.sparse import sparse_optimizer
from ..messages import Progress
from ..model.train_step import StepModel
from ..spec import JobSpec
from .windowed import CopiedWindow, WindowedAccess, WindowKeys

# An overlapped pull is answered before the last window's pushes have come, so its rows lack those too. Making up for
# none of them lets stiff rows oscillate, and for all of them adds too much of one trainer's noise.
_SHARE_OF_LAST_WINDOW = 0.5


class ScaledRule:
    """A table's update rule, applied as if so many trainers had each pushed the same gradient."""

    def __init__(self, table: SparseTableProto, trainers: int) -> None:
        # Gradient and rate each take the root, so that a sum of squared gradients grows as it does on the shard.
        self.root = math.sqrt(trainers)
        self.optimizer = sparse_optimizer(table, lr_scale=self.root)

    def apply(self, cells: NDArray[np.float32], grads: NDArray[np.float32], at: Timestep) -> None:
        """Update whole rows, [rows, cells], in place."""
        self.optimizer.update(cells.ctypes.data, np.arange(len(cells)), self.root * grads, 0, at)


class HotRows:
    """One table's hot rows in one window, whose pulled `values` it changes in place.

    `places` says which of the window's distinct `keys` are hot. `cells` are their whole rows, as the shards hold them.
    """

    def __init__(
        self,
        rule: ScaledRule,
        keys: NDArray[np.uint64],
        values: NDArray[np.float32],
        places: NDArray[np.int64],
        cells: NDArray[np.float32],
    ) -> None:
        has_row = cells.view(np.uint32).any(axis=1)  # a key that was not admitted stays at zero
        self._rule = rule
        self.values = values
        self.places = places[has_row]
        self._keys = keys[self.places]
        self.cells = cells[has_row]
        self.summed = np.zeros((len(self.cells), values.shape[1]), np.float32)
        stamp_column(self.cells)[:] = stamp(0)  # a hot row is never idle

    def catch_up(self, last: HotRows, at: Timestep) -> None:
        """Move the rows for the pushes of the last window, which they were pulled without."""
        _, here, there = np.intersect1d(self._keys, last._keys, assume_unique=True, return_indices=True)
        grads = np.zeros_like(self.summed)
        grads[here] = _SHARE_OF_LAST_WINDOW * last.summed[there]
        self._move(grads, at)

    def follow(self, window_grads: NDArray[np.float32], at: Timestep) -> None:
        """Move the rows for what has been added to the window's summed gradients since the last call."""
        summed = window_grads.take(self.places, axis=0)
        self._move(summed - self.summed, at)
        self.summed = summed

    def _move(self, grads: NDArray[np.float32], at: Timestep) -> None:
        self._rule.apply(self.cells, grads, at)
        self.values[self.places] = self.cells[:, : grads.shape[1]]


class ExtrapolatedWindow(CopiedWindow):
    """A copied window whose hot rows move after each step."""

    def __init__(self, model: StepModel, keys: WindowKeys, values: Arrays, hot: Mapping[str, HotRows]) -> None:
        super().__init__(model, keys, values)
        self.hot = hot

    def step_done(self, index: int) -> None:
        for name, (_, grads) in self.gradients().items():
            self.hot[name].follow(grads, self.steps[index].at)


class ExtrapolatedAccess(WindowedAccess):
    """Windowed access that also pulls the optimizer state of hot rows, and extrapolates them."""

    def __init__(self, spec: JobSpec, model: StepModel, client: SparseClient, start: Progress) -> None:
        super().__init__(model, client, spec.sync.window_steps, start, overlaps=spec.sync.overlaps)
        self._least_count = spec.sync.hot_key_count
        self.rules = {table.name: ScaledRule(table, spec.cluster.trainers) for table in spec.sparse_tables}
        self._last: dict[str, HotRows] = {}

    def _pulled_whole(self, keys: WindowKeys) -> dict[str, NDArray[np.int64]]:
        trained = self._model.pushed_tables & keys.distinct.keys()
        return {name: np.flatnonzero(keys.distinct[name].counts() >= self._least_count) for name in trained}

    def _window(self, keys: WindowKeys, values: Arrays) -> CopiedWindow:
        hot = {
            name: HotRows(self.rules[name], keys.distinct[name].keys, values[name], places, values[whole_rows_of(name)])
            for name, places in keys.whole.items()
        }
        if self._overlaps and self._unpushed:  # it was trained while these rows were on their way
            for name, rows in hot.items():
                rows.catch_up(self._last[name], keys.steps[0].at)
        self._last = hot
        return ExtrapolatedWindow(self._model, keys, values, hot)
