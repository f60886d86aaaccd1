"""A program: a fixed list of calls to routines, which one kernel runs for many steps without the interpreter.

A program is data, so making one compiles nothing. What differs from step to step, such as the address of a batch, is
a `Variable`, whose values are all given before the run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import routines
from .jit import kernel
from .routines import Routine, call

MOST_OPERANDS = 18


class Variable:
    """An integer that may differ from step to step. Adding a number to it gives another operand."""

    def __add__(self, offset: int) -> Shifted:
        return Shifted(self, offset)


class Shifted(NamedTuple):
    """A variable plus a constant."""

    variable: Variable
    offset: int

    def __add__(self, offset: int) -> Shifted:  # type: ignore[override]
        return Shifted(self.variable, self.offset + offset)


# An array or a routine stands for its address, and None for 0.
Operand = int | Variable | Shifted | NDArray[Any] | Routine | None
Inputs = Mapping[Variable, int | Sequence[int] | NDArray[np.int64]]  # one value for all the steps, or one for each


class Instruction:
    """A call of a routine. Its operands are kept alive.

    With a `fallback`, the routine may return 1 to leave its work to that function, which gets the number of the step.
    The program then goes on with the next instruction.
    """

    def __init__(self, routine: Routine, *operands: Operand, fallback: Callable[[int], None] | None = None) -> None:
        assert len(operands) == routine.operand_count <= MOST_OPERANDS
        self.routine = routine
        self.operands = operands
        self.fallback = fallback


class Program:
    """Instructions that run in order, once for each step."""

    def __init__(self, instructions: Iterable[Instruction]) -> None:
        self._instructions = list(instructions)
        self._columns: dict[Variable, int] = {}  # of the table of inputs, whose column 0 is zeros
        self._routines = np.array([each.routine.address for each in self._instructions], np.int64)
        self._may_stop = np.array([each.fallback is not None for each in self._instructions], np.bool_)
        self._operands = np.zeros((len(self._instructions), MOST_OPERANDS, 2), np.int64)
        for number, instruction in enumerate(self._instructions):
            for place, operand in enumerate(instruction.operands):
                self._operands[number, place] = self._column_and_offset(operand)

    def run(self, steps: int, inputs: Inputs) -> None:
        """Run so many steps. `inputs` must have each of the program's variables."""
        self.run_part(self.tabulate(steps, inputs), 0, steps)

    def tabulate(self, steps: int, inputs: Inputs) -> NDArray[np.int64]:
        """Return the inputs as `run_part` takes them."""
        table = np.zeros((steps, 1 + len(self._columns)), np.int64)
        for variable, column in self._columns.items():
            table[:, column] = inputs[variable]
        return table

    def run_part(self, table: NDArray[np.int64], start: int, stop: int) -> None:
        """Run the steps from `start` to `stop`."""
        table = table[:stop]
        step, number = _run(self._routines, self._operands, self._may_stop, table, start, 0)
        while step < stop:
            fallback = self._instructions[number].fallback
            assert fallback is not None
            fallback(step)
            step, number = _run(self._routines, self._operands, self._may_stop, table, step, number + 1)

    def _column_and_offset(self, operand: Operand) -> tuple[int, int]:
        if isinstance(operand, Variable):
            operand += 0
        if isinstance(operand, Shifted):
            return self._columns.setdefault(operand.variable, 1 + len(self._columns)), operand.offset
        if isinstance(operand, Routine):
            return 0, operand.address
        return 0, address(operand) if isinstance(operand, np.ndarray) else int(operand or 0)


def address(array: NDArray[Any] | None) -> int:
    """Return the address of an array's first element, or 0 for None."""
    return 0 if array is None else array.ctypes.data


def row_addresses(array: NDArray[Any]) -> NDArray[np.int64]:
    """Return the address of each row of an array, which suits a variable that has a row for each step."""
    return address(array) + array.strides[0] * np.arange(len(array))


def _run_from(addresses: Any, operands: Any, may_stop: Any, inputs: Any, first_step: int, first: int) -> Any:
    """Run to the end, or to an instruction that wants its fallback. Returns the step and the instruction."""
    x = np.empty(MOST_OPERANDS, np.int64)
    for step in range(first_step, len(inputs)):
        for number in range(first if step == first_step else 0, len(addresses)):
            for place in range(MOST_OPERANDS):
                x[place] = inputs[step, operands[number, place, 0]] + operands[number, place, 1]
            result = call(
                addresses[number], x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8],
                x[9], x[10], x[11], x[12], x[13], x[14], x[15], x[16], x[17],
            )  # fmt: skip
            if may_stop[number] and result:
                return step, number
    return len(inputs), 0


_run = kernel(_run_from, inlines=[routines.__file__])
