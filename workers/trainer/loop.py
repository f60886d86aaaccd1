"""The training loop. It is the same in every mode: `workers/modes.py` says which parts each gives it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ..messages import Progress
from ..model.train_step import Step, StepModel
from ..sync.interfaces import DenseSync, PulledWindow, SparseAccess
from ..sync.node_state import NodeState


class DataSource(Protocol):
    """Where a trainer's steps come from."""

    def next_window(self, start: Progress, steps: int, *, end_of_pass: bool) -> list[Step]:
        """Take up to that many steps, from `start` on. Returns none if the rows in hand are too few.

        At the `end_of_pass` it takes them however few, and the last batch may be short.
        """


class Parts(NamedTuple):
    """The four parts that make a mode's loop."""

    data: DataSource
    sparse: SparseAccess
    model: StepModel
    dense: DenseSync


class TrainingLoop:
    """One trainer's loop, from `start` on. `rank` is its place in the node's `state`."""

    def __init__(
        self, parts: Parts, state: NodeState, rank: int, start: Progress, after_step: Callable[[], None] | None = None
    ) -> None:
        self.data, self.sparse, self.model, self.dense = parts
        self.dispatched = start  # the end of the last step that was taken from the data source
        self._state = state
        self._rank = rank
        self._after_step = after_step
        self._skipped_to = start
        self._inherited_step = int(state.committed_step[rank])  # a dead trainer of this rank got that far
        state.working[rank] = False

    @property
    def committed(self) -> Progress:
        """The end of the last step that need not be trained again if this trainer dies."""
        return max(self._skipped_to, min(self.sparse.committed, self.dense.committed))

    def train(self, until: int, *, end_of_pass: bool, drain: bool) -> None:
        """Train the whole windows that the data source has, up to step `until`.

        The last may still be waiting for their rows, and gradients be on their way, unless it is told to `drain`.
        """
        while steps := self._next_window(until, end_of_pass):
            self._state.working[self._rank] = True
            self._advance(steps)
        if drain:
            while self._is_busy():
                self._advance([])
            self.dense.drain()
            self._record_committed()
        if drain or self.dispatched.step >= until:
            self._state.working[self._rank] = False

    def _advance(self, steps: Sequence[Step]) -> None:
        window = self.sparse.pull(steps)
        self._record_committed()
        if window:
            self._train_window(window)
            self.sparse.push(window)

    def _train_window(self, window: PulledWindow) -> None:
        for index, step in enumerate(window.steps):
            self.dense.pull(step)
            rows = window.rows(index)
            self._record_committed()  # a synchronous pull's reply says that the last step has been applied
            self.model.run(step, rows)
            self.dense.push(step)
            self._count(step)
            window.step_done(index)
            self._record_committed()

    def _is_busy(self) -> bool:
        return self.sparse.is_busy

    def _next_window(self, until: int, end_of_pass: bool) -> list[Step]:
        """Take the next steps from the data source, but for those that this rank has committed before a restart."""
        while True:
            wanted = min(self.sparse.window_steps, until - self.dispatched.step)
            steps = self.data.next_window(self.dispatched, wanted, end_of_pass=end_of_pass)
            if not steps:
                return steps
            self.dispatched = steps[-1].end
            while steps and steps[0].end.step <= self._inherited_step:
                self._skipped_to = steps.pop(0).end
            if steps:
                return steps

    def _count(self, step: Step) -> None:
        self._state.steps[self._rank] += 1
        self._state.rows[self._rank] += len(step.batch)
        if self._after_step:
            self._after_step()

    def _record_committed(self) -> None:
        self._state.committed_step[self._rank] = max(self.committed.step, self._inherited_step)
