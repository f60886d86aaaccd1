"""Hogwild, and Downpour on the shards' own node: rows are read and updated where they lie, with no call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ...tables.keyset import KeySet
from ...tables.sparse import SparsePart
from ..learner import Step
from ..orders import Mark
from ..plan import Plan, Seat, Site
from .base import Loop


class InPlaceLoop(Loop):
    def __init__(self, plan: Plan, site: Site, seat: Seat, mark: Mark) -> None:
        super().__init__(plan, site, seat, mark)
        self._parts = {name: self.sparse.mapped_parts(name) or [] for name in self.learner.net.tables}

    def feed(self, window: Sequence[Step]) -> None:
        for step in window:
            step_in_place(self, step, self._parts)
            self.done = step.end


def step_in_place(loop: Loop, step: Step, tables: Mapping[str, Sequence[SparsePart]]) -> None:
    lookups, updates = {}, []
    for name, keys in loop.learner.tables.keys(step.batch).items():
        parts = tables[name]
        distinct = KeySet.of(keys, len(parts))
        values = np.empty((len(distinct.keys), parts[0].table.dim), np.float32)
        lookup = lookups[name] = loop.learner.lookup(name, values, distinct.inverse)
        for part, own in zip(parts, distinct.by_shard, strict=True):
            if lookup.grads is None:
                rows = part.index.find(distinct.keys[own])
            else:
                rows = part.resolve(distinct.keys[own], distinct.counts()[own] if part.selective else None)
                updates.append((part, rows, lookup.grads[own]))
            part.rows.read(rows, values[own])
    loop.step(step, lookups)
    for part, rows, grads in updates:
        part.rows.update_in_place(rows, grads, step.at)
