"""Rows on the trainer's own node, which it reads and updates where they lie, with no call: Hogwild."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tables.kernels.buckets import BucketMap
from ...tables.kernels.lookup import Lookup
from ...tables.kernels.unique import UniqueKeys
from ...tables.storage.sparse import SparsePartition
from ..messages import Progress
from ..model.train_step import Step, StepModel, lookup_for
from .interfaces import PulledWindow

Tables = Mapping[str, Sequence[SparsePartition]]  # each table's partitions, in the order of their shards

_MOST_STEPS_AHEAD = 16
_MOST_ROWS_AHEAD = 8192


class MappedAccess:
    """A `SparseAccess` that updates rows after every step. It also serves a net without sparse tables."""

    is_busy = False

    def __init__(self, model: StepModel, tables: Tables, buckets: BucketMap, batch_rows: int, start: Progress) -> None:
        self._buckets = buckets
        self._model = model
        self.tables = tables
        self.window_steps = steps_ahead(tables, batch_rows)
        self.committed = start

    def pull(self, steps: Sequence[Step]) -> PulledWindow:
        return MappedWindow(self._model, self.tables, steps, self.window_steps, self._buckets, self._commit)

    def push(self, window: PulledWindow) -> None:
        """Do nothing, since each step has updated its own rows."""

    def _commit(self, step: Step) -> None:
        self.committed = step.end


class Located(NamedTuple):
    """One step's keys in one table."""

    distinct: UniqueKeys
    rows_by_shard: list[NDArray[np.int64]]


class MappedWindow:
    """Finds or makes the rows of `ahead` steps at once, under one lock. Each step still reads the latest values."""

    def __init__(
        self,
        model: StepModel,
        tables: Tables,
        steps: Sequence[Step],
        ahead: int,
        buckets: BucketMap,
        on_done: Callable[[Step], None] | None = None,
    ) -> None:
        self.steps = steps
        self._model = model
        self._tables = tables
        self._ahead = ahead
        self._buckets = buckets
        self._on_done = on_done
        self._located: list[dict[str, Located]] = []
        self._updates: list[tuple[SparsePartition, NDArray[np.int64], NDArray[np.float32]]] = []

    def rows(self, index: int) -> dict[str, Lookup]:
        if index % self._ahead == 0:
            self._located = self.locate(self.steps[index : index + self._ahead])
        lookups = {}
        self._updates = []
        for name, (distinct, rows_by_shard) in self._located[index % self._ahead].items():
            partitions = self._tables[name]
            values = np.empty((len(distinct.keys), partitions[0].table.dim), np.float32)
            lookup = lookups[name] = lookup_for(self._model, name, values, distinct.inverse)
            for partition, span, rows in zip(partitions, distinct.by_shard, rows_by_shard, strict=True):
                partition.rows.read(rows, values[span])
                if lookup.grads is not None:
                    self._updates.append((partition, rows, lookup.grads[span]))
        return lookups

    def step_done(self, index: int) -> None:
        step = self.steps[index]
        for partition, rows, grads in self._updates:
            partition.rows.update_in_place(rows, grads, step.at)
        if self._on_done:
            self._on_done(step)

    def locate(self, steps: Sequence[Step]) -> list[dict[str, Located]]:
        """Find or make the rows of some steps, by table."""
        keys = [self._model.keys(step.batch) for step in steps]
        located: list[dict[str, Located]] = [{} for _ in steps]
        for name in keys[0]:
            partitions = self._tables[name]
            create = name in self._model.pushed_tables
            by_step = [UniqueKeys.of(of_step[name], self._buckets) for of_step in keys]
            rows = [_rows(partition, shard, by_step, create) for shard, partition in enumerate(partitions)]
            for of_step, distinct, *by_shard in zip(located, by_step, *rows, strict=True):
                of_step[name] = Located(distinct, by_shard)
        return located


def steps_ahead(tables: Tables, batch_rows: int) -> int:
    """How many steps' rows may be made at once without changing what is trained."""
    if not tables or not all(partition.may_create_early for partitions in tables.values() for partition in partitions):
        return 1
    return min(max(_MOST_ROWS_AHEAD // batch_rows, 1), _MOST_STEPS_AHEAD)


def _rows(
    partition: SparsePartition, shard: int, by_step: Sequence[UniqueKeys], create: bool
) -> list[NDArray[np.int64]]:
    """Find, for each step, the rows of its keys on this shard."""
    runs = [distinct.of_shard(shard) for distinct in by_step]
    if not create:
        return [partition.resolve_existing(run) for run in runs]
    if len(runs) == 1:
        counts = by_step[0].counts()[by_step[0].by_shard[shard]] if partition.selective else None
        return [partition.resolve(runs[0], counts)]
    rows = partition.resolve_repeated(np.concatenate(runs))
    return [rows[start:stop] for start, stop in pairwise(accumulate(map(len, runs), initial=0))]
