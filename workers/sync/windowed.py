"""Downpour away from the shards: one call to each pushes a finished window's sums and pulls a coming window's rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tables.service.clients import ShardFuture
from ..messages import Progress
from ..model.train_step import Step
from ..spec import NodeContext, Plan, TrainerContext
from ..trainer.loop import Loop
from .windows import Trained, WindowKeys, overlaps, push_and_pull


class _Call(NamedTuple):
    pending: ShardFuture
    pulled_for: WindowKeys | None
    pushed_up_to: Progress | None


class WindowedLoop(Loop):
    def __init__(self, plan: Plan, site: NodeContext, seat: TrainerContext, mark: Progress) -> None:
        super().__init__(plan, site, seat, mark)
        self.window_steps = plan.job.window
        self._overlaps = overlaps(plan)
        self._call: _Call | None = None
        self._unpushed: Trained | None = None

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
        call = self._call
        self._call = None
        values = call.pending.values() if call else {}
        if call and call.pushed_up_to:
            self.done = call.pushed_up_to
        if send and (coming or self._unpushed):
            self._send(coming)
        if call and call.pulled_for:
            self._train(call.pulled_for, values)

    def _send(self, coming: WindowKeys | None) -> None:
        trained = self._unpushed
        self._unpushed = None
        pending = push_and_pull(self, trained, coming.sets if coming else {})
        self._call = _Call(pending, coming, trained.steps[-1].end if trained else None)

    def _train(self, window: WindowKeys, values: dict[str, NDArray[np.float32]]) -> None:
        whole = {name: self.learner.lookup(name, values[name], keys.inverse) for name, keys in window.sets.items()}
        for step, lookups in window.by_step(whole):
            self.step(step, lookups)
        sums = {name: (window.sets[name], x.grads) for name, x in whole.items() if x.grads is not None}
        self._unpushed = Trained(sums, window.steps)
