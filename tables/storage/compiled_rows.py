"""Reading rows and stepping them in place, as instructions of a program."""

from __future__ import annotations

import fcntl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from ..kernels.program import Inputs, Instruction, Variable, address, row_addresses
from ..kernels.routines import Routine, array_at, call, int64_at, set_int64
from ..kernels.simd import call_llvm, clear_row, operation
from ..optim import optimizer
from ..optim.optimizer import AGING_PERIOD, gather_rows, place_in_window
from ..optim.schedules import Timestep
from . import rows as row_array
from .half_rows import HalfRowArray
from .rows import GATE_CLOSED, SKIPPED, TIME, RowArray, RowMemory

_CLOCK = TIME.start


@operation(types.int32, types.int32, types.int32)
def _flock(builder: Any, descriptor: Any, how: Any) -> Any:
    return call_llvm(builder, "flock", ir.IntType(32), descriptor, how)


def _read(
    base: int, head: int, rows: int, count: int, layout: int, settings: int,
    out: int, grads: int, gather: int, catch_up: int,
) -> None:  # fmt: skip
    """Do as `RowArray.read` does, and clear as many `grads` if there are any."""
    cells = int64_at(layout, 0)
    width = int64_at(layout, 1)
    call(gather, base, cells, rows, count, out, width)
    if catch_up:
        call(catch_up, base, rows, count, out, layout, settings, int64_at(head, _CLOCK))
    if grads:
        clear_row(grads, count * width)


def _step(
    base: int, head: int, rows: int, count: int, layout: int, settings: int,
    grads: int, update: int, at: int, marks: int, gate: int, window: int,
) -> int:  # fmt: skip
    """Do as `RowArray.update_in_place` does. Returns 1, with nothing done, if that would do more than usual.

    That is to wait for the gate, to age the rows, or to leave the averaging `window`.
    """
    if _flock(gate, fcntl.LOCK_SH | fcntl.LOCK_NB):
        return 1
    clock = int64_at(head, _CLOCK)
    is_usual = not int64_at(head, GATE_CLOSED) and (clock + 1) % AGING_PERIOD != 0
    if window and not place_in_window(settings, window, clock):
        is_usual = False
    if is_usual:
        set_int64(head, _CLOCK, clock + 1)
        for word in range(3):
            set_int64(head, _CLOCK + 1 + word, int64_at(at, word))
        for i in range(count if marks else 0):
            if int64_at(rows, i) >= 0:
                array_at(marks + int64_at(rows, i), 1, np.uint8)[0] = 1
        skipped = call(update, base, rows, count, grads, layout, settings, clock)
        if skipped:
            set_int64(head, SKIPPED, int64_at(head, SKIPPED) + skipped)
    _flock(gate, fcntl.LOCK_UN)
    return 0 if is_usual else 1


_READ, _STEP = (Routine(function, inlines=[row_array.__file__, optimizer.__file__]) for function in (_read, _step))


def can_compile(rows: RowArray) -> bool:
    """Say whether `CompiledRows` serves these. It lacks 16-bit rows."""
    return not isinstance(rows, HalfRowArray)


class CompiledRows:
    """The instructions that `read` some of an array's rows in each step, and `step` them."""

    def __init__(self, array: RowArray) -> None:
        self._array = array
        self._base, self._head, self._marks, self._gate = (Variable() for _ in RowMemory._fields)
        self._rows, self._count, self._values, self._grads = (Variable() for _ in range(4))
        self._settings_before, self._settings, self._at = (Variable() for _ in range(3))
        self._window = np.zeros(3, np.int64) if array.optimizer.code.averaged else None
        self._step_in_python: Callable[[int], None] | None = None

    def read(self) -> Instruction:
        rule = self._array.optimizer
        which = self._base, self._head, self._rows, self._count, rule.layout, self._settings_before
        return Instruction(_READ, *which, self._values, self._grads, gather_rows, rule.catch_up_routine)

    def step(self) -> Instruction:
        rule = self._array.optimizer
        which = self._base, self._head, self._rows, self._count, rule.layout, self._settings
        how = self._grads, rule.update_routine, self._at, self._marks, self._gate
        return Instruction(_STEP, *which, *how, self._window, fallback=self._fall_back)

    @contextmanager
    def inputs(
        self,
        times: Sequence[Timestep],
        rows: Sequence[NDArray[np.int64]],
        firsts: Sequence[int],
        values: NDArray[np.float32] | None,
        grads: NDArray[np.float32] | None,
    ) -> Iterator[Inputs]:
        """Yield the variables' values, for a step at each of the times, with its row numbers.

        Its values and gradients lie in those two arrays, [any, width], from its one of the `firsts` on.
        """

        def step_in_python(step: int) -> None:
            assert grads is not None
            self._array.update_in_place(rows[step], grads[firsts[step] :][: len(rows[step])], times[step])

        self._step_in_python = step_in_python
        settings = self._array.optimizer.settings_for([self._array.time[1], *times])
        at = np.array(times, np.int64)
        offsets = 4 * self._array.optimizer.width * np.array(firsts)
        with self._array.opened_to_routines() as memory:
            yield {
                self._base: memory.rows,
                self._head: memory.head,
                self._marks: memory.marks,
                self._gate: memory.gate,
                self._rows: [address(each) for each in rows],
                self._count: [len(each) for each in rows],
                self._values: 0 if values is None else address(values) + offsets,
                self._grads: 0 if grads is None else address(grads) + offsets,
                self._settings_before: row_addresses(settings[:-1]),
                self._settings: row_addresses(settings[1:]),
                self._at: row_addresses(at),
            }

    def _fall_back(self, step: int) -> None:
        assert self._step_in_python is not None
        self._step_in_python(step)
        if self._window is not None:
            self._window[:] = self._array.optimizer.window_of(self._array.time[0] + 1)
