"""Downpour and Hogwild on a GPU: a thread trains one window there, while the trainer's own makes the next ready."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ...nets.torch.backend.net import DeviceNet
from ...tables.kernels.lookup import Lookup
from ...tables.kernels.unique import UniqueKeys
from ..messages import Progress
from ..model.train_step import Step
from ..spec import NodeContext, Plan, TrainerContext
from ..sync.windows import Trained, WindowKeys, overlaps, push_and_pull
from .loop import Loop

Arrays = dict[str, NDArray[np.float32]]


class DeviceLoop(Loop):
    """It computes what `WindowedLoop` does. A window's rows go to the device once, and their sums come back once."""

    def __init__(self, plan: Plan, site: NodeContext, seat: TrainerContext, mark: Progress) -> None:
        super().__init__(plan, site, seat, mark)
        self.window_steps = plan.job.window
        self._overlaps = overlaps(plan)
        # The thread has a learner to itself, since this one's totals are read and reset while it works.
        self._stepper = Loop(plan, site, seat, mark)
        self._thread = ThreadPoolExecutor(1, "device")
        self.dense = self._stepper.dense
        self.puller = self._stepper.puller
        self._device = cast(DeviceNet, self._stepper.learner.net).device
        self._summed_on_cpu = plan.program.summed_tables | {t.name for t in plan.job.sparse_table if t.counters}
        self._training: Future[Trained] | None = None
        self._unpushed: Trained | None = None

    def feed(self, window: Sequence[Step]) -> None:
        coming = WindowKeys(self, window)
        if self._overlaps:
            values = self._exchange(coming.sets)
            self._collect()
        else:
            self._collect()
            values = self._exchange(coming.sets)
        self._training = self._thread.submit(self._train, coming, values)

    def settle(self) -> None:
        while self._training or self._unpushed:
            if self._unpushed:
                self._exchange({})
            self._collect()
        self._stepper.settle()

    def _exchange(self, pulls: dict[str, UniqueKeys]) -> Arrays:
        trained = self._unpushed
        self._unpushed = None
        values = push_and_pull(self, trained, pulls).values()
        if trained:
            self.done = trained.steps[-1].end
        return values

    def _collect(self) -> None:
        """Wait for the window in training, if there is one."""
        training = self._training
        self._training = None
        if training:
            self._unpushed = training.result()
            learner = self._stepper.learner
            self.learner.loss += learner.loss
            self.learner.loss_rows += learner.loss_rows
            self.learner.display.lines += learner.display.lines
            learner.loss = 0.0
            learner.loss_rows = 0
            learner.display.lines = []

    def _train(self, window: WindowKeys, values: Arrays) -> Trained:
        whole = {name: self._lookup(name, values[name], keys.inverse) for name, keys in window.sets.items()}
        for step, lookups in window.by_step(whole):
            self._stepper.step(step, lookups)
        grads: dict[str, Any] = {name: x.grads for name, x in whole.items() if x.grads is not None}
        grads |= self._device.download({name: grads[name] for name in grads.keys() - self._summed_on_cpu})
        return Trained({name: (window.sets[name], sums) for name, sums in grads.items()}, window.steps)

    def _lookup(self, name: str, values: NDArray[np.float32], inverse: NDArray[np.int32]) -> Lookup:
        if name in self._summed_on_cpu:  # the learner scales these, and counts their shows and clicks
            return self.learner.lookup(name, values, inverse)
        rows: Any = self._device.upload(values)
        grads = rows.new_zeros(rows.shape) if name in self.learner.pushed else None
        return Lookup(rows, cast(Any, self._device.upload(inverse)), grads)
