"""The routines of fully connected layers, their ReLUs, and sums."""

from __future__ import annotations

import numpy as np

from ...tables.kernels.program import Instruction, Operand
from ...tables.kernels.routines import Routine, float_at, set_float
from ...tables.kernels.simd import add_row, clear_row, copy_row
from ..blob import aligned
from .lowering import Instructions, LoweredLayer, Matrix, SlotVectors, Values, require
from .slot_product import GROUP_VECTORS, PANEL, add_slot_product, slot_product_back


@Routine
def fill_rows(rows: int, width: int, bias: int, out: int) -> None:
    """Set each row of `out` to the bias, or to zeros if there is none."""
    for row in range(rows):
        if bias:
            copy_row(out + 4 * width * row, bias, width)
        else:
            clear_row(out + 4 * width * row, width)


@Routine
def sum_rows(rows: int, width: int, matrix: int, out: int) -> None:
    clear_row(out, width)
    for row in range(rows):
        add_row(out, matrix + 4 * width * row, width, 1)


@Routine
def keep_where_positive(rows: int, width: int, signs: int, values: int) -> None:
    """Clear the values wherever `signs` is 0 or less. That is a ReLU if they are the same, and else its gradient."""
    if signs == values:  # the compiler must see that, to use vectors
        for i in range(rows * width):
            set_float(values, i, np.float32(0) if float_at(values, i) < 0 else float_at(values, i))
    else:
        for i in range(rows * width):
            set_float(values, i, float_at(values, i) if float_at(signs, i) > 0 else np.float32(0))


@Routine
def add_row_sums(rows: int, width: int, matrix: int, out: int) -> None:
    for row in range(rows):
        total = float_at(out, row)
        for i in range(row * width, (row + 1) * width):
            total += float_at(matrix, i)
        set_float(out, row, total)


@Routine
def broadcast_rows(rows: int, width: int, grad: int, target: int, add: int) -> None:
    """Give every column of a row that row's one gradient."""
    for row in range(rows):
        for i in range(row * width, (row + 1) * width):
            set_float(target, i, float_at(grad, row) + (float_at(target, i) if add else np.float32(0)))


class LoweredProjection(LoweredLayer):
    """The twin of `MultiSourceLayer`, whose sources are multiplied by one weight as if they lay side by side."""

    reads = (SlotVectors,)

    def project(self, weight: Matrix, width: int, out: Operand, bias: Operand, *, rectify: bool) -> Instructions:
        """Set `out` to sources @ weight + bias, then apply a ReLU if `rectify`. `weight` is [inputs, width]."""
        lowering = self.lowering
        inputs = self._inputs()
        plain = [(source, first) for source, first in inputs if not isinstance(source, SlotVectors)]
        if not plain:
            yield Instruction(fill_rows, lowering.rows, width, bias, out)
        for number, (source, first) in enumerate(plain, 1):
            yield lowering.product(
                (lowering.rows, width, source.size),
                Matrix(source.data, 4 * source.size),
                weight.from_row(first),
                Matrix(out, 4 * width),
                add=number > 1,
                bias=bias if number == len(plain) else None,
                rectify=rectify and number == len(inputs),
            )
        for source, first in inputs:
            if isinstance(source, SlotVectors):
                yield Instruction(add_slot_product, *self._slot_operands(source, weight.from_row(first), width, out))
        if rectify and len(plain) < len(inputs):
            yield Instruction(keep_where_positive, lowering.rows, width, out, out)

    def project_back(self, weight: Matrix, width: int, grad: Operand, weight_grad: int) -> Instructions:
        """From the gradient of `project`'s result, overwrite the weight's and add to each source's."""
        lowering = self.lowering
        for source, first in self._inputs():
            own_weight = weight.from_row(first)
            own_grad = weight._replace(start=weight_grad).from_row(first)
            if isinstance(source, SlotVectors):
                operands = self._slot_operands(source, own_weight, width, grad)
                yield Instruction(slot_product_back, *operands, own_grad.start, source.grad, source.begin_grad())
                continue
            x = Matrix(source.data, 4 * source.size)
            yield lowering.product(
                (source.size, width, lowering.rows), x.transposed(), Matrix(grad, 4 * width), own_grad
            )
            if source.grad is not None:
                yield lowering.product(
                    (lowering.rows, source.size, width),
                    Matrix(grad, 4 * width),
                    own_weight.transposed(),
                    Matrix(source.grad, 4 * source.size),
                    add=source.begin_grad(),
                    gate=source.data if source.gated else None,
                )

    def _inputs(self) -> list[tuple[Values, int]]:
        """Return each source that has values, with the first of its rows in the weight."""
        firsts = np.cumsum([0, *(source.size for source in self.sources)]).tolist()
        return [(source, first) for source, first in zip(self.sources, firsts, strict=False) if source.size]

    def _slot_operands(self, source: SlotVectors, weight: Matrix, width: int, matrix: Operand) -> list[Operand]:
        lowering = self.lowering
        gemm = lowering.float32_gemm
        products = lowering.scratch(max(GROUP_VECTORS, lowering.most_rows) * PANEL)
        memory = gemm.scratch_for(0, 0, 0), products, aligned(source.slots, np.int64)
        vectors = source.slots, source.dim, source.starts, source.places, source.data
        return [lowering.rows, *vectors, *weight, width, matrix, gemm.routine, *memory]


class LoweredInnerProduct(LoweredProjection):
    """A fully connected layer, which also does the work of a ReLU that is its only reader."""

    def setup(self) -> None:
        super().setup()
        layer = self.layer
        width = self.output.size
        start = self.lowering.value_of(layer.weight)
        is_inputs_first = layer.proto.innerproduct_conf.transpose
        self._weight = Matrix(start, 4 * width) if is_inputs_first else Matrix(start, 4, 4 * layer.weight.shape[1])

    def forward(self) -> Instructions:
        bias = self.layer.bias and self.lowering.value_of(self.layer.bias)
        output = self.output
        return self.project(self._weight, output.size, output.data, bias, rectify=self.layer.rectified is not None)

    def backward(self) -> Instructions:
        lowering = self.lowering
        output = self.output
        yield from self.project_back(self._weight, output.size, output.grad, lowering.grad_of(self.layer.weight))
        if self.layer.bias:
            yield Instruction(sum_rows, lowering.rows, output.size, output.grad, lowering.grad_of(self.layer.bias))


class LoweredReLU(LoweredLayer):
    """A ReLU that its source applies. It shares that layer's memory."""

    def setup(self) -> None:
        require(self.layer.fused)
        self.output = self.sources[0]
        self.output.gated = self.layer.output.gated

    def backward(self) -> Instructions:
        output = self.output
        if not output.gated:
            yield Instruction(keep_where_positive, self.lowering.rows, output.size, output.data, output.grad)


class LoweredSum(LoweredLayer):
    def forward(self) -> Instructions:
        rows = self.lowering.rows
        yield Instruction(
            fill_rows, rows, 1, self.layer.bias and self.lowering.value_of(self.layer.bias), self.output.data
        )
        for source in self.sources:
            yield Instruction(add_row_sums, rows, source.size, source.data, self.output.data)

    def backward(self) -> Instructions:
        rows = self.lowering.rows
        for source in self.sources:
            if source.grad is not None:
                yield Instruction(broadcast_rows, rows, source.size, self.output.grad, source.grad, source.begin_grad())
        if self.layer.bias:
            yield Instruction(sum_rows, rows, 1, self.output.grad, self.lowering.grad_of(self.layer.bias))
