"""The training loop that runs a whole window as one program, with no Python between its steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...nets.compiled.net import CompiledNet
from ...tables.kernels.program import Instruction, Program, Variable
from ...tables.kernels.routines import Routine, int64_at, set_int64
from ...tables.storage.compiled_rows import CompiledRows
from ...tables.storage.dense import THE_ROW
from ..messages import Progress
from ..model.train_step import TrainStep
from ..spec import NEVER
from ..sync.interfaces import CompiledAccess, InPlaceDenseSync, PulledWindow
from ..sync.node_state import NodeState
from .loop import Parts, TrainingLoop


class CompiledParts(NamedTuple):
    """A loop's parts, in the forms that a program needs."""

    model: TrainStep
    net: CompiledNet
    sparse: CompiledAccess
    dense: InPlaceDenseSync
    steps_until_poll: Callable[[], int] = lambda: NEVER  # until the loop's `after_step` has anything to do


@Routine
def count_step(steps: int, rows: int, committed: int, batch_rows: int, committed_now: int) -> None:
    """Add a step to a trainer's three counters in the node's state."""
    set_int64(steps, 0, int64_at(steps, 0) + 1)
    set_int64(rows, 0, int64_at(rows, 0) + batch_rows)
    set_int64(committed, 0, committed_now)


class CompiledLoop(TrainingLoop):
    """Trains as the plain loop does, and commits the same steps at the same moments."""

    def __init__(
        self,
        compiled: CompiledParts,
        parts: Parts,
        state: NodeState,
        rank: int,
        start: Progress,
        after_step: Callable[[], None] | None = None,
    ) -> None:
        super().__init__(parts, state, rank, start, after_step)
        self._compiled = compiled
        self._dense_rows = CompiledRows(compiled.dense.partition.rows)
        self._batch_rows = Variable()
        self._committed_step = Variable()
        counters = (counter[rank:] for counter in (state.steps, state.rows, state.committed_step))
        self._program = Program(
            [
                *compiled.sparse.before_step,
                *compiled.net.instructions,
                self._dense_rows.step(),
                *compiled.sparse.after_step,
                Instruction(count_step, *counters, self._batch_rows, self._committed_step),
            ]
        )

    def _train_window(self, window: PulledWindow) -> None:
        model, net, sparse, dense, steps_until_poll = self._compiled
        steps = window.steps
        count = len(steps)
        dense.pull(steps[0])
        committed = max(self.committed.step, self._inherited_step)
        on_dense = [step.at for step in steps], [THE_ROW] * count, [0] * count, None, model.dense_grads[None]
        with sparse.open(window) as (lookups, sparse_inputs), self._dense_rows.inputs(*on_dense) as dense_inputs:
            inputs = {
                **net.begin([step.batch for step in steps], lookups, [step.rows for step in steps]),
                **sparse_inputs,
                **dense_inputs,
                self._batch_rows: [len(step.batch) for step in steps],
                self._committed_step: [step.end.step for step in steps] if sparse.commits_steps else committed,
            }
            table = self._program.tabulate(count, inputs)
            start = 0
            while start < count:
                stop = min(start + min(dense.steps_until_needed(), steps_until_poll()), count)
                self._program.run_part(table, start, stop)
                dense.stepped(steps[start:stop])
                for index in range(start, stop):
                    model.record(steps[index], net.outcome(index))
                if self._after_step:
                    self._after_step()
                start = stop
