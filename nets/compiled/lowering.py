"""What the layers of one net share while they are lowered to instructions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tables.kernels.program import Instruction, Operand, Shifted, Variable, address
from ..blob import Floats, aligned
from ..features import TableFeatures
from ..kernels.gemm import Gemm
from ..layer import Layer, Outcome
from ..params import Param

Instructions = Iterator[Instruction]

MOST_BYTES = 1 << 30  # the buffers suit the largest batch and the longest sequences; the graph's, those that come


class CannotLower(Exception):
    """The net has a layer or a setting that only the graph runs."""


def require(holds: object) -> None:
    if not holds:
        raise CannotLower


class Matrix(NamedTuple):
    """Where a matrix lies, and the bytes from one of its rows, and of its columns, to the next."""

    start: Any  # an operand
    row_step: int
    column_step: int = 4

    def transposed(self) -> Matrix:
        return Matrix(self.start, self.column_step, self.row_step)

    def from_row(self, row: int) -> Matrix:
        return self._replace(start=self.start + row * self.row_step)


@dataclass
class Values:
    """A layer's output, of `size` floats for each row, and its gradient."""

    size: int
    data: Operand
    grad: Floats | None  # None where nothing that leads to it is trained
    gated: bool = False  # it is a ReLU's, and its readers clear their gradient wherever it is zero
    has_grad: bool = False  # an earlier instruction has written `grad`

    def begin_grad(self) -> bool:
        """Note that the next instruction gives its gradient, and say whether that must add to what is there."""
        earlier = self.has_grad
        self.has_grad = True
        return earlier


@dataclass(kw_only=True)
class SlotVectors(Values):
    """An embedding's output in which a vector that several rows have in one slot is held only once.

    `data` and `grad` are [vectors, dim]. Slot s has those from `starts[s]` to `starts[s + 1]`, and `places`,
    [rows, slots], says which each row has. A slot that has as many vectors as there are rows has them in that order.
    """

    slots: int
    dim: int
    starts: NDArray[np.int64]
    places: NDArray[np.int32]


class TableUse(NamedTuple):
    """How a job trains one of a net's tables."""

    is_trained: bool = True
    is_summed: bool = False  # it gets the gradient of a batch's summed loss, and not of its mean
    hidden_counters: int = 0  # columns of shows and clicks before those that the net reads


@dataclass(frozen=True)
class TableOperands:
    """One step's keys in a table, as a `Batch` holds them, and their `Lookup`. An absent array has the address 0."""

    features: TableFeatures
    use: TableUse
    keys: Variable = field(default_factory=Variable)
    offsets: Variable = field(default_factory=Variable)
    key_weights: Variable = field(default_factory=Variable)
    inverse: Variable = field(default_factory=Variable)
    values: Variable = field(default_factory=Variable)
    values_step: Variable = field(default_factory=Variable)
    grads: Variable = field(default_factory=Variable)
    grads_step: Variable = field(default_factory=Variable)


class Lowering:
    """The variables of a net's step, and memory for batches of up to `most_rows`."""

    def __init__(self, most_rows: int, gemm: Gemm, grads: Floats, tables: dict[str, TableOperands]) -> None:
        self.most_rows = most_rows
        self.gemm = gemm
        self.float32_gemm = gemm if gemm.precision == "float32" else Gemm()  # for products too small to repay rounding
        self.tables = tables
        self.outputs: dict[Layer, Values] = {}
        self.rows = Variable()
        self.divisor = Variable()  # of the summed loss
        self.numbers = Variable()
        self.labels = Variable()
        self.row_weights = Variable()
        self.weights = Variable()  # the flat dense ones
        self.scores = Variable()  # where the loss writes them
        self.sums = Variable()  # and its float64 sums over the rows
        self._grads = grads
        self._scratch = aligned(0)
        self._bytes = 0

    @property
    def loss_operands(self) -> tuple[Variable, ...]:
        """The operands with which the routine of every loss begins."""
        return self.rows, self.divisor, self.labels, self.row_weights, self.scores, self.sums

    def buffer(self, size: int) -> Floats:
        """Allocate so many floats for each row. Raises CannotLower once the buffers would pass MOST_BYTES."""
        self._bytes += 4 * self.most_rows * size
        require(self._bytes <= MOST_BYTES)
        return aligned(self.most_rows * size)

    def scratch(self, size: int) -> Floats:
        """Return so many floats that other instructions use too, and which therefore stay in the cache."""
        if size > len(self._scratch):
            self._scratch = aligned(size)
        return self._scratch

    def new_output(self, layer: Layer) -> Values:
        size = layer.output.size
        return Values(size, self.buffer(size), self.buffer(size) if layer.output.needs_grad else None)

    def value_of(self, param: Param) -> Shifted:
        return self.weights + 4 * param.offset

    def grad_of(self, param: Param) -> int:
        return address(self._grads) + 4 * param.offset

    def product(
        self,
        shape: tuple[int | Variable, int | Variable, int | Variable],
        a: Matrix,
        b: Matrix,
        out: Matrix,
        *,
        add: bool = False,
        bias: Operand = None,
        rectify: bool = False,
        gate: Operand = None,
    ) -> Instruction:
        """Do as `Gemm.multiply` does. `shape` is the rows and columns of `out`, and the depth."""
        scratch = self.gemm.scratch_for(*(size if isinstance(size, int) else self.most_rows for size in shape))
        return Instruction(self.gemm.routine, *shape, *a, *b, *out, add, bias, rectify, gate, scratch)


class LoweredLayer:
    """One layer's part of a training pass. Making it raises CannotLower if the layer has a setting that it lacks.

    `forward` and `backward` are called once each, in the order of a pass, and yield the instructions for it.
    """

    output: Values
    reads: tuple[type[Values], ...] = ()  # the kinds of source that it takes besides plain values

    def __init__(self, layer: Any, lowering: Lowering) -> None:
        self.layer = layer
        self.lowering = lowering
        self.sources: Sequence[Values] = [lowering.outputs[source] for source in layer.source_layers]
        require(all(type(source) in (Values, *self.reads) for source in self.sources))
        self.setup()

    def setup(self) -> None:
        """Check the layer's settings, and allocate `output` and any other memory."""
        self.output = self.lowering.new_output(self.layer)

    def forward(self) -> Instructions:
        yield from ()

    def backward(self) -> Instructions:
        yield from ()


class LoweredLoss(LoweredLayer):
    """A loss, which for each step writes `scores_a_row` floats a row and `sum_count` sums."""

    scores_a_row = 1
    sum_count = 2
    needs_labels = True

    def fill(self, outcome: Outcome, scores: Floats, sums: list[float]) -> None:
        """Give a step's outcome what the graph's layer would have."""
        raise NotImplementedError
