"""One step's arithmetic, the same in every mode: from a batch and its rows to gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...feeds.batch import Batch
from ...nets.graph import Net, Partition
from ...protos import job_pb2
from ...protos.counters import COUNTERS
from ...protos.errors import JobError
from ...tables.kernels.lookup import Lookup
from ...tables.optim.schedules import Timestep
from ...tables.service.clients import DenseClient
from ..messages import Progress
from ..spec import Plan, TrainerContext
from .all_to_all import Mailbox
from .logging_hook import Display

_UNSOUND_STEPS_IN_A_ROW = 4  # one may be a freak row, whose gradient is skipped


class Step(NamedTuple):
    batch: Batch  # this trainer's share
    rows: int  # of the whole group
    at: Timestep
    end: Progress
    first_row: int = 0  # where the share begins in the group's batch
    inputs: Mapping[str, Batch] | None = None  # of a net that reads records: a share for each input layer


class LookupAdapter:
    """Shows a net the tables as it expects them: without counters that it did not ask for, or as zeros."""

    def __init__(self, plan: Plan, net: Net) -> None:
        self._net = net
        self._unread = plan.program.unread_tables
        self._hidden_counters = {table.name for table in plan.job.sparse_table if table.counters} - net.counted_tables

    def keys(self, batch: Batch) -> dict[str, NDArray[np.uint64]]:
        """What a batch must pull."""
        return {name: keys for name, keys in self._net.keys(batch).items() if name not in self._unread}

    def for_net(self, batch: Batch, lookups: Mapping[str, Lookup]) -> dict[str, Lookup]:
        seen = dict(lookups)
        for name in self._hidden_counters & seen.keys():
            values, inverse, grads = seen[name]
            seen[name] = Lookup(values[:, COUNTERS:], inverse, None if grads is None else grads[:, COUNTERS:])
        for name in self._unread & self._net.tables.keys():
            zeros = np.zeros((1, self._net.tables[name]), np.float32)
            seen[name] = Lookup(zeros, np.zeros(len(self._net.keys(batch)[name]), np.int32))
        return seen


class TrainStep:
    def __init__(self, plan: Plan, seat: TrainerContext, dense: DenseClient) -> None:
        self.mailbox = Mailbox(dense, seat)
        self._seat = seat
        self.net = plan.net(partition=Partition(seat.rank, plan.group_size, self.mailbox.exchange))
        if device := plan.device(seat):
            from ...nets.torch.backend.net import on_device

            self.net = on_device(self.net, device, plan.job.precision)
        self.tables = LookupAdapter(plan, self.net)
        self.pushed = self.net.tables.keys() - plan.program.frozen_tables - plan.program.unread_tables
        self.display = Display(plan.job, self.net, speaks=seat.number == 0)
        self.loss = 0.0
        self.loss_rows = 0
        self._unsound_steps = 0
        self._counted = {table.name for table in plan.job.sparse_table if table.counters} & self.pushed
        self._summed = plan.program.summed_tables & self.pushed
        self._pass_type = plan.job.trainer.pass_type
        algorithm = plan.job.train_one_batch
        self._cd_k = algorithm.cd_conf.cd_k if algorithm.alg == job_pb2.kCD else 0
        self.after_step: Callable[[], None] | None = None

    def lookup(self, name: str, values: NDArray[np.float32], inverse: NDArray[np.int32]) -> Lookup:
        return Lookup(values, inverse, np.zeros(values.shape, np.float32) if name in self.pushed else None)

    def run(self, step: Step, lookups: Mapping[str, Lookup]) -> None:
        """Overwrite `net.grads`, and add to each lookup's `grads`."""
        seen = self.tables.for_net(step.batch, lookups)
        means = {name: np.zeros(seen[name].values.shape, np.float32) for name in self._summed}
        own = {name: seen[name]._replace(grads=grads) for name, grads in means.items()}
        self.net.reseed(step.at.step, self._seat.group)
        self.mailbox.begin(step.at.step)
        batch = step.batch if step.inputs is None else step.inputs
        outcome = self.net.run(
            batch, seen | own, self._pass_type, divisor=step.rows, cd_k=self._cd_k, first_row=step.first_row
        )
        if self.after_step:
            self.after_step()
        for name, mean in means.items():
            np.add(seen[name].grads, step.rows * mean, out=seen[name].grads)  # type: ignore[arg-type]
        if self._counted:
            self._count(step.batch, lookups)
        self._unsound_steps = 0 if math.isfinite(outcome.loss) else self._unsound_steps + 1
        if self._unsound_steps >= _UNSOUND_STEPS_IN_A_ROW:
            raise JobError(f"training has diverged: by step {step.at.step:,} the loss is not finite. Lower --lr")
        if not self._unsound_steps:
            self.loss += outcome.loss
            self.loss_rows += outcome.rows
        self.display.add(step.at.step, outcome, step.batch)

    def _count(self, batch: Batch, lookups: Mapping[str, Lookup]) -> None:
        """Shows and clicks travel as the first two columns of a gradient. A rule divides the rest by the shows."""
        labels = np.zeros(len(batch)) if batch.labels is None else batch.labels
        clicked = np.repeat(labels > 0.5, batch.counts().sum(axis=1)).astype(np.uint64)
        clicks = self.net.keys(replace(batch, keys=clicked))  # for each key of each table, its row's label
        for name in self._counted:
            _, inverse, grads = lookups[name]
            assert grads is not None
            grads[:, 0] += np.bincount(inverse, minlength=len(grads))
            grads[:, 1] += np.bincount(inverse, clicks[name], len(grads))
