"""Synchronous steps: every step pulls from the shards, which apply a group's gradients once they have all come.

A step's gradients travel with the next step's pull, so a step costs one call to each shard.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...tables.kernels.lookup import Lookup
from ...tables.kernels.unique import UniqueKeys
from ...tables.service.clients import Arrays, DenseClient, Pushes, ShardFuture, SparseClient
from ...tables.service.requests import SyncStep
from ..messages import Progress, TrainerContext
from ..model.train_step import Step, StepModel, lookup_for
from ..spec import DENSE, JobSpec
from .interfaces import PulledWindow


class StepNumbering:
    """Tells the shards where a trainer's call belongs. `first_step` is where its group began at these shards."""

    def __init__(self, spec: JobSpec, context: TrainerContext, first_step: int) -> None:
        cluster = spec.cluster
        self._staleness = spec.sync.staleness
        self._first = SyncStep(
            context.group,
            context.group_rank,
            cluster.group_size,
            cluster.groups,
            first_step,
            None,
            0,
            spec.sync.max_lag,
        )

    def of(self, pushed: Step | None, pulled_for: Step | None) -> SyncStep:
        """Number a call that pushes one step's gradients, pulls for another, or both. With no pull, it drains."""
        needs = pushed.end.step if pushed else 0
        if pulled_for:
            needs = pulled_for.at.step - self._staleness
        return self._first._replace(step=pushed.at.step if pushed else None, needs=needs)


class _OneStep:
    """A `PulledWindow` that waits for its rows only when they are needed, so the dense call can go out first."""

    def __init__(self, access: SyncAccess, step: Step, keys: dict[str, UniqueKeys]) -> None:
        self.steps = [step]
        self._access = access
        self._keys = keys
        self._lookups: dict[str, Lookup] = {}

    def rows(self, index: int) -> dict[str, Lookup]:
        values = self._access.collect()
        model = self._access.model
        self._lookups = {name: lookup_for(model, name, values[name], keys.inverse) for name, keys in self._keys.items()}
        return self._lookups

    def step_done(self, index: int) -> None:
        """Do nothing. The gradients stay where they are until the next pull."""

    def gradients(self) -> Pushes:
        return {name: (self._keys[name], rows.grads) for name, rows in self._lookups.items() if rows.grads is not None}


class SyncAccess:
    """The synchronous `SparseAccess`."""

    window_steps = 1

    def __init__(self, model: StepModel, client: SparseClient, numbering: StepNumbering, start: Progress) -> None:
        self.model = model
        self.committed = start
        self._client = client
        self._numbering = numbering
        self._unpushed: _OneStep | None = None
        self._call: tuple[ShardFuture[Arrays], Progress] | None = None

    @property
    def is_busy(self) -> bool:
        return self._unpushed is not None

    def pull(self, steps: Sequence[Step]) -> PulledWindow | None:
        step = steps[0] if steps else None
        needed = self.model.keys(step.batch) if step else {}
        keys = {name: self._client.unique_keys(repeated) for name, repeated in needed.items()}
        trained = self._unpushed
        self._unpushed = None
        pushed = trained.steps[0] if trained else None
        reply = self._client.push_pull(
            trained.gradients() if trained else {},
            keys,
            create=self.model.pushed_tables,
            at=pushed.at if pushed else None,
            sync=self._numbering.of(pushed, step),
        )
        self._call = reply, pushed.end if pushed else self.committed
        if step:
            return _OneStep(self, step, keys)
        self.collect()
        return None

    def push(self, window: PulledWindow) -> None:
        assert isinstance(window, _OneStep)
        self._unpushed = window

    def collect(self) -> Arrays:
        """Wait for the last pull's rows."""
        assert self._call is not None
        reply, pushed_up_to = self._call
        values = reply.values()
        self.committed = pushed_up_to
        return values


class SyncDense:
    """The synchronous `DenseSync`."""

    def __init__(self, model: StepModel, client: DenseClient, numbering: StepNumbering, start: Progress) -> None:
        self.committed = start
        self._model = model
        self._client = client
        self._numbering = numbering
        self._unpushed: Step | None = None  # whose gradients the model still holds

    def pull(self, step: Step | None) -> None:
        pushed = self._unpushed
        self._unpushed = None
        reply = self._client.push_pull(
            grads={DENSE: self._model.dense_grads} if pushed else {},
            pulls=[DENSE],
            at=pushed.at if pushed else None,
            sync=self._numbering.of(pushed, step),
        )
        self._model.bind(reply.values()[DENSE])
        if pushed:
            self.committed = pushed.end

    def push(self, step: Step) -> None:
        self._unpushed = step

    def drain(self) -> None:
        if self._unpushed:
            self.pull(None)
