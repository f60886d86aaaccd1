"""Rows on other nodes, by windows: one call to each shard pushes a trained window and pulls a coming one. Downpour."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tables.kernels.lookup import Lookup
from ...tables.kernels.unique import UniqueKeys
from ...tables.service.clients import Arrays, Pushes, ShardFuture, SparseClient
from ..messages import Progress
from ..model.train_step import Step, StepModel, lookup_for
from .interfaces import PulledWindow


class WindowKeys:
    """The distinct keys of several steps, by table, and where each step's keys lie among the window's."""

    def __init__(self, model: StepModel, client: SparseClient, steps: Sequence[Step]) -> None:
        self.steps = steps
        self.distinct: dict[str, UniqueKeys] = {}
        self.spans: dict[str, list[slice]] = {}
        self.whole: dict[str, NDArray[np.int64]] = {}  # which of the distinct keys are pulled with their state
        by_step = [model.keys(step.batch) for step in steps]
        for name in by_step[0]:
            runs = [keys[name] for keys in by_step]
            self.distinct[name] = client.unique_keys(np.concatenate(runs))
            self.spans[name] = [slice(*ends) for ends in pairwise(accumulate(map(len, runs), initial=0))]


class CopiedWindow:
    """A window over one pulled copy of its rows. All its steps see the same values, and add to the same gradients."""

    def __init__(self, model: StepModel, keys: WindowKeys, values: Arrays) -> None:
        self.steps = keys.steps
        self._model = model
        self._keys = keys
        self._values = values

    def rows(self, index: int) -> dict[str, Lookup]:
        spans = self._keys.spans
        return {name: whole._replace(inverse=whole.inverse[spans[name][index]]) for name, whole in self._whole.items()}

    def step_done(self, index: int) -> None:
        """Do nothing. The gradients stay where they are until the window is pushed."""

    def gradients(self) -> Pushes:
        """Return each table's keys, and their gradients summed over the window's steps."""
        distinct = self._keys.distinct
        return {name: (distinct[name], whole.grads) for name, whole in self._whole.items() if whole.grads is not None}

    @cached_property
    def _whole(self) -> dict[str, Lookup]:
        distinct = self._keys.distinct
        return {name: self._lookup(name, self._values[name], keys.inverse) for name, keys in distinct.items()}

    def _lookup(self, name: str, values: NDArray[np.float32], inverse: NDArray[np.int32]) -> Lookup:
        return lookup_for(self._model, name, values, inverse)


class _Call(NamedTuple):
    """A push and pull that is under way, and the window that it pulls for."""

    reply: ShardFuture[Arrays]
    pulled_for: WindowKeys | None
    pushed_up_to: Progress | None


class WindowedAccess:
    """A `SparseAccess` by windows. If it `overlaps`, a window trains while the next one's rows are on their way."""

    def __init__(
        self, model: StepModel, client: SparseClient, window_steps: int, start: Progress, *, overlaps: bool
    ) -> None:
        self.window_steps = window_steps
        self.committed = start
        self._model = model
        self._client = client
        self._overlaps = overlaps
        self._call: _Call | None = None
        self._unpushed: CopiedWindow | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._call or self._unpushed)

    def pull(self, steps: Sequence[Step]) -> CopiedWindow | None:
        coming = WindowKeys(self._model, self._client, steps) if steps else None
        arrived = self._collect()
        if coming or self._unpushed:
            self._send(coming)
        return arrived if self._overlaps else self._collect()

    def push(self, window: PulledWindow) -> None:
        assert isinstance(window, CopiedWindow)
        self._unpushed = window

    def _send(self, coming: WindowKeys | None) -> None:
        trained = self._unpushed
        self._unpushed = None
        if coming:
            coming.whole = self._pulled_whole(coming)
        reply = self._client.push_pull(
            trained.gradients() if trained else {},
            coming.distinct if coming else {},
            create=self._model.pushed_tables,
            at=trained.steps[-1].at if trained else None,
            batches=len(trained.steps) if trained else 1,
            whole=coming.whole if coming else {},
        )
        self._call = _Call(reply, coming, trained.steps[-1].end if trained else None)

    def _collect(self) -> CopiedWindow | None:
        """Wait for the call that is under way, if any, and return the window that it pulled."""
        call = self._call
        self._call = None
        if call is None:
            return None
        values = call.reply.values()
        self.committed = call.pushed_up_to or self.committed
        return self._window(call.pulled_for, values) if call.pulled_for else None

    def _pulled_whole(self, keys: WindowKeys) -> dict[str, NDArray[np.int64]]:
        """Choose, by table, the distinct keys whose optimizer state the window needs. A plain one needs none."""
        return {}

    def _window(self, keys: WindowKeys, values: Arrays) -> CopiedWindow:
        return CopiedWindow(self._model, keys, values)
