"""Hogwild, and Downpour on the shards' own node: rows are read and updated where they lie, with no call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tables.kernels.unique import UniqueKeys
from ...tables.storage.sparse import SparsePartition
from ..messages import Progress
from ..model.train_step import Step, TrainStep
from ..spec import NodeContext, Plan, TrainerContext
from ..trainer.loop import Loop

Tables = Mapping[str, Sequence[SparsePartition]]

_MOST_STEPS_AHEAD = 16
_MOST_ROWS_AHEAD = 8192


class _Located(NamedTuple):
    """One step's keys in one table."""

    distinct: UniqueKeys
    rows_by_shard: list[NDArray[np.int64]]


class InPlaceLoop(Loop):
    def __init__(self, plan: Plan, site: NodeContext, seat: TrainerContext, mark: Progress) -> None:
        super().__init__(plan, site, seat, mark)
        self._parts = {name: self.sparse.mapped_parts(name) or [] for name in self.learner.net.tables}
        self.window_steps = _steps_ahead(plan, self._parts)

    def feed(self, window: Sequence[Step]) -> None:
        train_in_place(self, window, self._parts, finishes=True)


def train_in_place(loop: Loop, window: Sequence[Step], tables: Tables, *, finishes: bool = False) -> None:
    """Several steps' rows are found or made at once, under one lock. Each step still reads the latest values.

    If it `finishes` them, because these are the shards' own rows, it moves `loop.done` past each.
    """
    ahead = _steps_ahead(loop.plan, tables)
    for first in range(0, len(window), ahead):
        steps = window[first : first + ahead]
        for step, located in zip(steps, _locate(loop.learner, steps, tables), strict=True):
            _train_step(loop, step, located, tables)
            if finishes:
                loop.done = step.end


def _locate(learner: TrainStep, steps: Sequence[Step], tables: Tables) -> list[dict[str, _Located]]:
    keys = [learner.tables.keys(step.batch) for step in steps]
    located: list[dict[str, _Located]] = [{} for _ in steps]
    for name in keys[0]:
        sets = [UniqueKeys.of(own[name], len(tables[name])) for own in keys]
        rows = [_rows(part, shard, sets, name in learner.pushed) for shard, part in enumerate(tables[name])]
        for of_step, distinct, *by_shard in zip(located, sets, *rows, strict=True):
            of_step[name] = _Located(distinct, by_shard)
    return located


def _train_step(loop: Loop, step: Step, located: Mapping[str, _Located], tables: Tables) -> None:
    lookups = {}
    updates = []
    for name, (distinct, rows_by_shard) in located.items():
        parts = tables[name]
        values = np.empty((len(distinct.keys), parts[0].table.dim), np.float32)
        lookup = lookups[name] = loop.learner.lookup(name, values, distinct.inverse)
        for part, own, rows in zip(parts, distinct.by_shard, rows_by_shard, strict=True):
            part.rows.read(rows, values[own])
            if lookup.grads is not None:
                updates.append((part, rows, lookup.grads[own]))
    loop.step(step, lookups)
    for part, rows, grads in updates:
        part.rows.update_in_place(rows, grads, step.at)


def _steps_ahead(plan: Plan, tables: Tables) -> int:
    if not tables or not all(part.may_create_early for parts in tables.values() for part in parts):
        return 1
    return min(max(_MOST_ROWS_AHEAD // plan.job.input.batch, 1), _MOST_STEPS_AHEAD)


def _rows(part: SparsePartition, shard: int, by_step: Sequence[UniqueKeys], create: bool) -> list[NDArray[np.int64]]:
    """For each step, the rows of its keys on this shard."""
    runs = [distinct.of_shard(shard) for distinct in by_step]
    if not create:
        return [part.index.find(run) for run in runs]
    if len(runs) == 1:
        return [part.resolve(runs[0], by_step[0].counts()[by_step[0].by_shard[shard]] if part.selective else None)]
    rows = part.resolve_repeated(np.concatenate(runs))
    return [rows[start:stop] for start, stop in pairwise(accumulate(map(len, runs), initial=0))]
