"""Layers that multiply features with one another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ...tables.kernels.jit import kernel
from ...tables.kernels.simd import Lanes, Span, add_row, address_of, clear_row, dot_rows, operation, spans, sum_over
from ..blob import Buffer, Shape
from ..layer import Layer, PassContext
from .linear import MultiSourceLayer


class FM(Layer):
    """A factorisation machine's second-order term: the sum of the dot products of all pairs of a row's vectors."""

    def setup(self) -> Shape:
        shape = self.sources[0].shape
        if len(shape) != 2:
            raise self.error(f"its source must be [slots, dim], as an embedding is, and is {list(shape)}")
        self._sums = Buffer(shape[1:])
        return (1,)

    def forward(self, run: PassContext) -> None:
        vectors = self.sources[0].data
        _fm(vectors, self._sums(len(vectors)), self.output.allocate(len(vectors)))

    def backward(self, run: PassContext) -> None:
        source = self.sources[0]
        _fm_back(source.data, self._sums(len(source.data)), self.output.grad, *source.grad_target())


def emit_pair_products(
    span: Span, total: Any, vectors: Any, step: Any, slots: Any, place_of: Callable[[Any], Any]
) -> Lanes:
    """Emit one span of a row's work: write its vectors' sum to `total`, and return the summed products of their pairs.

    The vectors lie `step` bytes apart, and `place_of` emits the number of a slot's.
    """
    builder = span.builder
    sums = [cgutils.alloca_once_value(builder, ir.VectorType(ir.FloatType(), span.count)(None)) for _ in range(2)]
    with cgutils.for_range(builder, slots) as slot:
        value = span[builder.add(vectors, builder.mul(place_of(slot.index), step))]
        before, products = (Lanes(builder, builder.load(place)) for place in sums)
        builder.store((before + value).value, sums[0])
        builder.store((products + before * value).value, sums[1])
    span[total] = Lanes(builder, builder.load(sums[0]))
    return Lanes(builder, builder.load(sums[1]))


def emit_sum_pairs(builder: Any, total: Any, vectors: Any, slots: Any, dim: Any, place_of: Callable[[Any], Any]) -> Any:
    """Emit code that writes the sum of a row's vectors to `total`, and returns the sum of their pairs' dot products.

    `place_of` emits the number of a slot's vector among those at the address `vectors`.
    """

    def pairs(span: Span) -> Lanes:
        return emit_pair_products(span, total, vectors, builder.mul(dim, dim.type(4)), slots, place_of)

    return sum_over(builder, dim, pairs).first()


def emit_pairs_grad(
    builder: Any, target: Any, total: Any, vectors: Any, slots: Any, dim: Any, grad: Any, place_of: Callable[[Any], Any]
) -> None:
    """Emit code that adds the gradient of `emit_sum_pairs` to `target`, which is laid out as the vectors are."""
    for span in spans(builder, dim):
        every = span[total]
        with cgutils.for_range(builder, slots) as slot:
            offset = builder.mul(place_of(slot.index), builder.mul(dim, dim.type(4)))
            span[builder.add(target, offset)] += (every - span[builder.add(vectors, offset)]) * Lanes.of(builder, grad)


@operation(types.float32, *[types.int64] * 4)
def _sum_pairs(builder: Any, total: Any, vectors: Any, slots: Any, dim: Any) -> Any:
    return emit_sum_pairs(builder, total, vectors, slots, dim, lambda slot: slot)


@operation(types.void, *[types.int64] * 5, types.float32)
def _add_pairs_grad(builder: Any, target: Any, total: Any, vectors: Any, slots: Any, dim: Any, grad: Any) -> None:
    emit_pairs_grad(builder, target, total, vectors, slots, dim, grad, lambda slot: slot)


@kernel
def _fm(vectors: Any, sums: Any, out: Any) -> None:
    rows, slots, dim = vectors.shape
    for row in range(rows):
        out[row, 0] = _sum_pairs(
            address_of(sums) + 4 * row * dim, address_of(vectors) + 4 * row * slots * dim, slots, dim
        )


@kernel
def _fm_back(vectors: Any, sums: Any, grad: Any, target: Any, add: bool) -> None:
    rows, slots, dim = vectors.shape
    for row in range(rows):
        offset = 4 * row * slots * dim
        total = address_of(sums) + 4 * row * dim
        if not add:
            clear_row(address_of(target) + offset, slots * dim)
        _add_pairs_grad(address_of(target) + offset, total, address_of(vectors) + offset, slots, dim, grad[row, 0])


class Cross(MultiSourceLayer):
    """The cross network of DCN, x' = x0 (x . w) + b + x several times over, and then a linear map.

    Every x is `gain * x0 + shift`, with one gain for each row and one shift for all. So a single product of x0 with
    all the weights is enough, and no x is ever stored.
    """

    confs = ("cross_conf",)

    def setup(self) -> Shape:
        conf = self.proto.cross_conf
        width = self.join()
        self._depth = self.positive("cross_conf.num_layers", conf.num_layers)
        columns = self._depth + self.positive("cross_conf.num_output", conf.num_output)
        self.weight = self.add_param(columns, width, role="weight")
        self.bias = self.add_param(self._depth, width, role="bias")
        self._dots = Buffer((columns,))
        self._dot_grads = Buffer((columns,))
        self._gains = Buffer((self._depth + 1,))
        return (conf.num_output,)

    def forward(self, run: PassContext) -> None:
        rows = self.rows()
        self.project(self.weight.value.T, self._dots(rows))
        cross(self._dots(rows), self.weight.value, self.bias.value, self._gains(rows), self.output.allocate(rows))

    def backward(self, run: PassContext) -> None:
        rows = len(self.output.grad)
        weight = self.weight
        shift_grads = cross_back(self._dots(rows), self._gains(rows), self.output.grad, self._dot_grads(rows))
        self.project_back(self._dot_grads(rows), weight.value.T, weight.grad.T)
        shifts_back(shift_grads, weight.value, self.bias.value, weight.grad, self.bias.grad)


@kernel
def cross(dots: Any, weight: Any, bias: Any, gains: Any, out: Any) -> None:
    """Fill `gains` and `out` from `dots`, the products of x0 with all the weights."""
    depth, width = bias.shape
    shift_dots = np.zeros(len(weight), np.float32)
    for column in range(len(weight)):
        for layer in range(min(column, depth)):
            shift_dots[column] += dot_rows(
                address_of(weight) + 4 * column * width, address_of(bias) + 4 * layer * width, width
            )
    for row in range(len(dots)):
        gain = gains[row, 0] = np.float32(1)
        for layer in range(depth):
            gain = gains[row, layer + 1] = gain + gain * dots[row, layer] + shift_dots[layer]
        for column in range(depth, len(weight)):
            out[row, column - depth] = gain * dots[row, column] + shift_dots[column]


@kernel
def cross_back(dots: Any, gains: Any, grad: Any, dot_grads: Any) -> Any:
    """Fill `dot_grads`, and return the gradient of each weight's product with its shift."""
    depth = gains.shape[1] - 1
    shift_grads = np.zeros(dots.shape[1])
    for row in range(len(dots)):
        gain_grad = np.float32(0)
        for column in range(depth, dots.shape[1]):
            dot_grads[row, column] = gains[row, depth] * grad[row, column - depth]
            shift_grads[column] += grad[row, column - depth]
            gain_grad += dots[row, column] * grad[row, column - depth]
        for layer in range(depth - 1, -1, -1):
            dot_grads[row, layer] = gains[row, layer] * gain_grad
            shift_grads[layer] += gain_grad
            gain_grad += gain_grad * dots[row, layer]
    return shift_grads


@kernel
def shifts_back(shift_grads: Any, weight: Any, bias: Any, weight_grad: Any, bias_grad: Any) -> None:
    """Overwrite `bias_grad`, and add to `weight_grad` the part that comes through the shifts."""
    depth, width = bias.shape
    clear_row(address_of(bias_grad), depth * width)
    for column in range(len(weight)):
        for layer in range(min(column, depth)):
            at_column = 4 * column * width
            at_layer = 4 * layer * width
            add_row(address_of(weight_grad) + at_column, address_of(bias) + at_layer, width, shift_grads[column])
            add_row(address_of(bias_grad) + at_layer, address_of(weight) + at_column, width, shift_grads[column])
