"""Downpour away from the shards: one call to each pushes a finished window's sums and pulls a coming window's rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tables.clients import Pending
from ...tables.keyset import KeySet
from ..learner import Step
from ..orders import Mark
from ..plan import Plan, Seat, Site
from .base import Loop, WindowKeys


class _Trained(NamedTuple):
    sums: dict[str, tuple[KeySet, NDArray[np.float32]]]
    steps: Sequence[Step]


class _Call(NamedTuple):
    pending: Pending
    pulled_for: WindowKeys | None
    pushed_up_to: Mark | None


class WindowedLoop(Loop):
    def __init__(self, plan: Plan, site: Site, seat: Seat, mark: Mark) -> None:
        super().__init__(plan, site, seat, mark)
        self.window_steps = plan.job.window
        # One process has no latency to hide, and without overlap a pause changes nothing that a run computes.
        self._overlaps = (plan.program.sparse_wait or (1 if plan.local else 2)) > 1
        self._call: _Call | None = None
        self._unpushed: _Trained | None = None

    def feed(self, window: Sequence[Step]) -> None:
        self._advance(WindowKeys(self, window))
        if not self._overlaps:
            self._advance(None, send=False)

    def settle(self) -> None:
        while self._call or self._unpushed:
            self._advance(None)
        super().settle()

    def _advance(self, coming: WindowKeys | None, *, send: bool = True) -> None:
        """Collect the call under way, send the next, and train the window that has arrived while that one travels."""
        call, self._call = self._call, None
        values = call.pending.values() if call else {}
        if call and call.pushed_up_to:
            self.done = call.pushed_up_to
        if send and (coming or self._unpushed):
            self._send(coming)
        if call and call.pulled_for:
            self._train(call.pulled_for, values)

    def _send(self, coming: WindowKeys | None) -> None:
        trained, self._unpushed = self._unpushed, None
        pending = self.sparse.exchange(
            trained.sums if trained else {},
            coming.sets if coming else {},
            create=self.learner.pushed,
            at=trained.steps[-1].at if trained else None,
            batches=len(trained.steps) if trained else 1,
        )
        self._call = _Call(pending, coming, trained.steps[-1].end if trained else None)

    def _train(self, window: WindowKeys, values: dict[str, NDArray[np.float32]]) -> None:
        whole = {name: self.learner.lookup(name, values[name], keys.inverse) for name, keys in window.sets.items()}
        for index, step in enumerate(window.steps):
            self.step(
                step, {name: x._replace(inverse=x.inverse[window.spans[name][index]]) for name, x in whole.items()}
            )
        sums = {name: (window.sets[name], x.grads) for name, x in whole.items() if x.grads is not None}
        self._unpushed = _Trained(sums, window.steps)
