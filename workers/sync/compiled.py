"""The kinds of `CompiledAccess`: what a window does around each step, as instructions of the step's program."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ...nets.blob import Buffer
from ...tables.kernels.lookup import Lookup
from ...tables.kernels.program import Instruction, Variable, address, row_addresses
from ...tables.kernels.routines import Routine, call, float_at, int64_at
from ...tables.kernels.simd import add_row, clear_row, copy_row
from ...tables.storage.compiled_rows import CompiledRows, can_compile
from ..model.train_step import Step, StepModel
from .hot_rows import ExtrapolatedAccess, ExtrapolatedWindow, HotRows, ScaledRule
from .interfaces import CompiledAccess, CompiledWindow, PulledWindow, SparseAccess
from .mapped import MappedAccess, MappedWindow
from .windowed import WindowedAccess


def compile_access(access: SparseAccess, model: StepModel, tables: Sequence[str]) -> CompiledAccess | None:
    """Return the compiled form of a loop's access to the net's tables, or None if it has none."""
    if type(access) is MappedAccess:
        if all(can_compile(partition.rows) for name in tables for partition in access.tables[name]):
            return _CompiledMapped(access, model, tables)
    elif type(access) is ExtrapolatedAccess:
        return _CompiledCopies({name: access.rules[name] for name in tables if name in model.pushed_tables})
    elif type(access) is WindowedAccess:
        return _CompiledCopies({})
    return None


class _CompiledMapped:
    """Each step reads its rows from the shards' memory, and updates them there."""

    commits_steps = True

    def __init__(self, access: MappedAccess, model: StepModel, tables: Sequence[str]) -> None:
        self._access = access
        self._trained = model.pushed_tables
        self._rows = {name: [CompiledRows(partition.rows) for partition in access.tables[name]] for name in tables}
        shapes = {name: (access.tables[name][0].table.dim,) for name in tables}
        self._buffers = {name: (Buffer(shape), Buffer(shape)) for name, shape in shapes.items()}
        self.before_step = [shard.read() for shards in self._rows.values() for shard in shards]
        self.after_step = [shard.step() for name in tables if name in self._trained for shard in self._rows[name]]

    @contextmanager
    def open(self, window: PulledWindow) -> Iterator[CompiledWindow]:
        assert isinstance(window, MappedWindow)
        times = [step.at for step in window.steps]
        located = window.locate(window.steps)
        lookups: list[dict[str, Lookup]] = [{} for _ in times]
        inputs: dict[Variable, Any] = {}
        with ExitStack() as stack:
            for name, shards in self._rows.items():
                own = [of_step[name] for of_step in located]
                most = max(len(each.distinct.inverse) for each in own)
                values = self._buffers[name][0](most)
                grads = self._buffers[name][1](most) if name in self._trained else None
                for of_step, each in zip(lookups, own, strict=True):
                    of_step[name] = Lookup(values, each.distinct.inverse, grads)
                for number, shard in enumerate(shards):
                    rows = [each.rows_by_shard[number] for each in own]
                    firsts = [each.distinct.by_shard[number].start for each in own]
                    inputs |= stack.enter_context(shard.inputs(times, rows, firsts, values, grads))
            yield CompiledWindow(lookups, inputs)
        self._access.committed = window.steps[-1].end


@Routine
def _follow(
    count: int, places: int, cells: int, summed: int, values: int, grads: int, changes: int, numbers: int,
    root: int, update: int, layout: int, settings: int,
) -> None:  # fmt: skip
    """Do as `HotRows.follow` does. `changes` is scratch memory, and `numbers` counts from 0."""
    row_cells = int64_at(layout, 0)
    width = int64_at(layout, 1)
    clear_row(changes, count * width)
    for i in range(count):
        before = summed + 4 * width * i
        now = grads + 4 * width * int64_at(places, i)
        add_row(before, now, width, -1)
        add_row(changes + 4 * width * i, before, width, -float_at(root, 0))
        copy_row(before, now, width)
    call(update, cells, numbers, count, changes, layout, settings, 0)
    for i in range(count):
        copy_row(values + 4 * width * int64_at(places, i), cells + 4 * row_cells * i, width)


class _CompiledHotRows:
    """The instruction that moves one table's hot rows after each step."""

    def __init__(self, rule: ScaledRule) -> None:
        self._optimizer = optimizer = rule.optimizer
        self._of_window = [Variable() for _ in range(8)]
        self._settings = Variable()
        how = np.array([rule.root], np.float32), optimizer.update_routine, optimizer.layout
        self.instruction = Instruction(_follow, *self._of_window, *how, self._settings)

    def inputs(self, hot: HotRows, lookup: Lookup, steps: Sequence[Step]) -> dict[Variable, Any]:
        """Return the variables' values, which hold until this is called again."""
        scratch = np.empty_like(hot.summed), np.arange(len(hot.places))
        settings = self._optimizer.settings_for([step.at for step in steps])
        self._alive = scratch, settings
        arrays = hot.places, hot.cells, hot.summed, hot.values, lookup.grads, *scratch
        of_window = zip(self._of_window, [len(hot.places), *map(address, arrays)], strict=True)
        return {**dict(of_window), self._settings: row_addresses(settings)}


class _CompiledCopies:
    """The steps share one pulled copy of their rows, of which only the hot ones move."""

    commits_steps = False

    def __init__(self, rules: dict[str, ScaledRule]) -> None:
        self._hot = {name: _CompiledHotRows(rule) for name, rule in rules.items()}
        self.before_step: list[Instruction] = []
        self.after_step = [hot.instruction for hot in self._hot.values()]

    @contextmanager
    def open(self, window: PulledWindow) -> Iterator[CompiledWindow]:
        lookups = [window.rows(index) for index in range(len(window.steps))]
        inputs: dict[Variable, Any] = {}
        for name, hot in self._hot.items():
            assert isinstance(window, ExtrapolatedWindow)
            inputs |= hot.inputs(window.hot[name], lookups[0][name], window.steps)
        yield CompiledWindow(lookups, inputs)
