"""What the loops that work by windows share: a window's keys, and the call that pushes one and pulls the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tables.kernels.lookup import Lookup
from ...tables.kernels.unique import UniqueKeys
from ...tables.service.clients import ShardFuture
from ..model.train_step import Step
from ..spec import Plan
from ..trainer.loop import Loop


class WindowKeys:
    """The distinct keys of several steps, by table, and where each step's keys lie among them."""

    def __init__(self, loop: Loop, window: Sequence[Step]) -> None:
        self.steps = window
        by_step = [loop.learner.tables.keys(step.batch) for step in window]
        self.sets: dict[str, UniqueKeys] = {}
        self._spans: dict[str, list[slice]] = {}
        for name in by_step[0]:
            runs = [keys[name] for keys in by_step]
            self.sets[name] = loop.sparse.unique_keys(np.concatenate(runs))
            self._spans[name] = [slice(*pair) for pair in pairwise([0, *np.cumsum([len(run) for run in runs])])]

    def by_step(self, whole: Mapping[str, Lookup]) -> Iterator[tuple[Step, dict[str, Lookup]]]:
        """Each step with its view of the window's lookups. All add to the same gradients."""
        for index, step in enumerate(self.steps):
            yield step, {name: x._replace(inverse=x.inverse[self._spans[name][index]]) for name, x in whole.items()}


class Trained(NamedTuple):
    sums: dict[str, tuple[UniqueKeys, NDArray[np.float32]]]
    steps: Sequence[Step]


def overlaps(plan: Plan) -> bool:
    """One process has no latency to hide, and without overlap a pause changes nothing that a run computes."""
    return (plan.program.sparse_wait or (1 if plan.local else 2)) > 1


def push_and_pull(loop: Loop, trained: Trained | None, pulls: dict[str, UniqueKeys]) -> ShardFuture:
    return loop.sparse.exchange(
        trained.sums if trained else {},
        pulls,
        create=loop.learner.pushed,
        at=trained.steps[-1].at if trained else None,
        batches=len(trained.steps) if trained else 1,
    )
