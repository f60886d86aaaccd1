"""One step's arithmetic, the same in every mode: from a batch and its rows to gradients."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ...feeds.batch import Batch
from ...nets.compiled.lowering import TableUse
from ...nets.compiled.net import CompiledNet, compile_net
from ...nets.graph import Net, Outcome, Partition
from ...nets.metrics import Metrics
from ...protos.counters import COUNTERS
from ...protos.errors import JobError
from ...protos.net_pb2 import PASS_TRAIN
from ...tables.kernels.lookup import Lookup
from ...tables.optim.schedules import Timestep
from ..messages import Progress, TrainerContext
from ..runtime.queues import take_all
from ..spec import JobSpec, ModelSpec
from .all_to_all import AllToAll
from .logging_hook import LoggingHook

Floats = NDArray[np.float32]

_MOST_DIVERGED_STEPS = 4  # in a row; one may be a freak row, whose gradient is skipped


class Step(NamedTuple):
    """One batch, with its number in the job."""

    batch: Batch  # this trainer's share
    rows: int  # of the whole group
    at: Timestep
    end: Progress
    first_row: int = 0  # where the share begins in the group's batch
    inputs: Mapping[str, Batch] | None = None  # of a net that reads records: a share for each input layer


class StepModel(Protocol):
    """The loop's part that turns a batch and its rows into gradients."""

    pushed_tables: frozenset[str]  # the sparse tables that it trains

    @property
    def dense_grads(self) -> Floats:
        """The last step's gradient of the flat dense weights. The next step overwrites it."""

    def bind(self, weights: Floats) -> None:
        """Use this flat array as the dense weights. It is not copied, so later changes to it count."""

    def keys(self, batch: Batch) -> dict[str, NDArray[np.uint64]]:
        """The keys that a batch needs from each sparse table, with repeats. Any thread may call it."""

    def run(self, step: Step, lookups: Mapping[str, Lookup]) -> None:
        """Run forward and backward, adding to each lookup's `grads` in place. Raises JobError if training diverges."""


def lookup_for(model: StepModel, table: str, values: Floats, inverse: NDArray[np.int32]) -> Lookup:
    """Wrap pulled rows, with zeroed gradients if the model trains their table."""
    return Lookup(values, inverse, np.zeros(values.shape, np.float32) if table in model.pushed_tables else None)


class LookupAdapter:
    """Shows a net the tables as it expects them: without counters that it did not ask for, or as zeros."""

    def __init__(self, spec: ModelSpec, net: Net) -> None:
        self._net = net
        self._unread = spec.unread_tables
        self._hidden_counters = spec.counted_tables - net.counted_tables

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


def compiled_for(spec: JobSpec, net: Net, trained_tables: frozenset[str]) -> CompiledNet | None:
    """Lower a job's net, unless the job wants something that only the graph gives, such as a layer's output."""
    model = spec.model
    is_plain_pass = model.pass_type == PASS_TRAIN and not model.cd_steps
    if not (model.compiled and is_plain_pass) or model.unread_tables or spec.logging.fetched or spec.logging.debug:
        return None
    uses = {
        name: TableUse(name in trained_tables, name in model.summed_tables, COUNTERS * (name in model.counted_tables))
        for name in net.tables
    }
    return compile_net(net, spec.input.batch, uses)


class TrainStep:
    """The `StepModel` of a layer graph, run as a compiled program, layer by layer, or through PyTorch."""

    def __init__(self, spec: JobSpec, context: TrainerContext, all_to_all: AllToAll) -> None:
        self._spec = spec.model
        self._group = context.group
        self._all_to_all = all_to_all
        self.net = spec.model.net(partition=Partition(context.group_rank, spec.cluster.group_size, all_to_all.exchange))
        device = spec.device_of(context.world_rank)
        if module := self.net.module_layer:
            runner = module.runner  # made now, so that the first batch does not wait for PyTorch
            if device:
                runner.use_device(device)
        elif device:
            from ...nets.torch.backend.net import on_device

            self.net = on_device(self.net, device, spec.model.precision)
        self._adapter = LookupAdapter(spec.model, self.net)
        self.pushed_tables = frozenset(self.net.tables) - spec.model.frozen_tables - spec.model.unread_tables
        self._counted = spec.model.counted_tables & self.pushed_tables
        self._summed = spec.model.summed_tables & self.pushed_tables
        self.log = LoggingHook(spec.logging, self.net, is_chief=context.world_rank == 0)
        self.after_step: Callable[[], None] | None = None
        self.losses: deque[tuple[float, int]] = deque()  # each step's sum and rows, until any thread takes them
        self._diverged_steps = 0
        self._is_stream = spec.is_stream
        self._outcomes: deque[tuple[Outcome, Batch]] = deque()
        self.compiled = None if device else compiled_for(spec, self.net, self.pushed_tables)

    def take_progressive(self) -> Metrics | None:
        """Measure a stream's rows since the last call, by the scores that they got before they were learned."""
        if not self._is_stream:
            return None
        metrics = Metrics()
        for outcome, batch in take_all(self._outcomes):
            metrics.add(outcome, batch.labels, batch.weights)
        return metrics

    @property
    def dense_grads(self) -> Floats:
        return self.net.grads

    def bind(self, weights: Floats) -> None:
        self.net.bind(weights)

    def keys(self, batch: Batch) -> dict[str, NDArray[np.uint64]]:
        return self._adapter.keys(batch)

    def run(self, step: Step, lookups: Mapping[str, Lookup]) -> None:
        if self.compiled and len(step.batch):
            self.record(step, self.compiled.run(step.batch, lookups, step.rows))
        else:
            self.record(step, self._run_graph(step, lookups))

    def _run_graph(self, step: Step, lookups: Mapping[str, Lookup]) -> Outcome:
        seen = self._adapter.for_net(step.batch, lookups)
        means = {name: np.zeros(seen[name].values.shape, np.float32) for name in self._summed}
        redirected = {name: seen[name]._replace(grads=grads) for name, grads in means.items()}
        self.net.reseed(step.at.step, self._group)
        self._all_to_all.begin(step.at.step)
        outcome = self.net.run(
            step.batch if step.inputs is None else step.inputs,
            seen | redirected,
            self._spec.pass_type,
            divisor=step.rows,
            cd_k=self._spec.cd_steps,
            first_row=step.first_row,
        )
        if self.after_step:
            self.after_step()
        for name, mean in means.items():
            np.add(seen[name].grads, step.rows * mean, out=seen[name].grads)  # type: ignore[arg-type]
        if self._counted:
            self._count_shows_and_clicks(step.batch, lookups)
        return outcome

    def record(self, step: Step, outcome: Outcome) -> None:
        """Take note of a step's loss and scores. Raises JobError if training has diverged."""
        if math.isfinite(outcome.loss):
            self._diverged_steps = 0
            self.losses.append((outcome.loss, outcome.rows))
            if self._is_stream:
                self._outcomes.append((outcome, step.batch))
        else:
            self._diverged_steps += 1
        if self._diverged_steps >= _MOST_DIVERGED_STEPS:
            other = ", or see to it that the module never divides by an empty sequence's length" * bool(
                self.net.module_layer
            )
            raise JobError(f"training has diverged: by step {step.at.step:,} the loss is not finite. Lower --lr{other}")
        self.log.add(step.at.step, outcome, step.batch)

    def _count_shows_and_clicks(self, batch: Batch, lookups: Mapping[str, Lookup]) -> None:
        """Add shows and clicks to the first two columns of the gradients. A rule divides the rest by the shows."""
        labels = np.zeros(len(batch)) if batch.labels is None else batch.labels
        if labels.ndim > 1:
            labels = labels[:, 0]
        clicked = np.repeat(labels > 0.5, batch.counts().sum(axis=1)).astype(np.uint64)
        clicks = self.net.keys(replace(batch, keys=clicked))  # for each key of each table, its row's label
        for name in self._counted:
            _, inverse, grads = lookups[name]
            assert grads is not None
            grads[:, 0] += np.bincount(inverse, minlength=len(grads))
            grads[:, 1] += np.bincount(inverse, clicks[name], len(grads))
