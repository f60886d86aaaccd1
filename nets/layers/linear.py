"""Layers that are linear in their sources."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos.net_pb2 import PASS_GC
from ...tables.kernels.hashing import mix, salt
from ...tables.kernels.jit import kernel
from ..blob import NO_FLOATS, Blob, Floats, Shape, flat
from ..kernels.gemm import NO_GATE, sum_rows
from ..layer import MAX_SOURCES, Layer, PassContext
from ..sharding import ShardingType


class MultiSourceLayer(Layer):
    """Reads several sources as if they were flattened and laid side by side, without copying them."""

    source_counts = (1, MAX_SOURCES)

    def join(self) -> int:
        """Work out each source's columns, and return how many there are in all."""
        self._inputs: list[tuple[Blob, slice]] = []
        width = 0
        for source in self.sources:
            if source.size:
                self._inputs.append((source, slice(width, width + source.size)))
                width += source.size
        if not width:
            raise self.error("its sources hold no values")
        return width

    def project(self, weight: Floats, out: Floats, bias: Floats = NO_FLOATS, rectify: bool = False) -> None:
        """Set `out` to sources @ weight + bias, then apply a ReLU if `rectify`. `weight` is [inputs, outputs]."""
        multiply = self.context.gemm.multiply
        last = len(self._inputs) - 1
        for index, (source, columns) in enumerate(self._inputs):
            finish = (bias, rectify) if index == last else ()
            multiply(flat(source.data), weight[columns], out, index > 0, *finish)

    def project_back(self, grad: Floats, weight: Floats, weight_grad: Floats) -> None:
        """From the gradient of `project`'s result, overwrite `weight_grad` and add to each source's gradient."""
        multiply = self.context.gemm.multiply
        for source, columns in self._inputs:
            x = flat(source.data)
            multiply(x.T, grad, weight_grad[columns])
            if source.needs_grad:
                target, add = source.grad_target()
                multiply(grad, weight[columns].T, flat(target), add, gate=x if source.gated else NO_GATE)


class InnerProduct(MultiSourceLayer):
    """A fully connected layer. Its weight is [outputs, inputs], or the other way round with `transpose`."""

    confs = ("innerproduct_conf",)
    rectified: Blob | None = None  # the output of a ReLU that is its only reader, which it then writes instead
    _skipped_output = False

    def shape_without_sources(self) -> Shape:
        return (self.positive("innerproduct_conf.num_output", self.proto.innerproduct_conf.num_output),)

    def setup(self) -> Shape:
        conf = self.proto.innerproduct_conf
        inputs = self.join()
        (outputs,) = self.shape_without_sources()
        self._transpose = conf.transpose
        shape = (inputs, outputs) if conf.transpose else (outputs, inputs)
        self.weight = self.add_param(*shape, role="weight")
        self.bias = self.add_param(outputs, role="bias") if conf.bias_term else None
        return (self.shard_features(outputs),)

    def source_sharding(self) -> ShardingType:
        return ShardingType.REPLICATED

    def _inputs_first(self, matrix: Floats) -> Floats:
        """View the weight, or its gradient, as [inputs, this worker's outputs]."""
        return (matrix if self._transpose else matrix.T)[:, self.local_features]

    def forward(self, run: PassContext) -> None:
        out = self.output.allocate(self.rows())
        rectified = None if run.type == PASS_GC else self.rectified
        self._skipped_output = rectified is not None
        self._fill(rectified.allocate(len(out)) if rectified else out, self._skipped_output)

    def values(self) -> Floats:
        if self._skipped_output:
            self._fill(self.output.data, rectify=False)
        return self.output.data

    def _fill(self, out: Floats, rectify: bool) -> None:
        bias = NO_FLOATS if self.bias is None else self.bias.value[self.local_features]
        self.project(self._inputs_first(self.weight.value), out, bias, rectify)

    def backward(self, run: PassContext) -> None:
        self.project_back(self.output.grad, self._inputs_first(self.weight.value), self._inputs_first(self.weight.grad))
        if self.bias is not None:
            sum_rows(self.output.grad, self.bias.grad[self.local_features])


class SparseInnerProduct(Layer):
    """A layer in which each output reads `fan_in` inputs, chosen once by a hash of its name and `pattern_seed`.

    The weight holds only those connections. In CSR terms `columns` is COLS, and ROWS is the multiples of `fan_in`.
    """

    confs = ("sparse_innerproduct_conf",)

    def setup(self) -> Shape:
        conf = self.proto.sparse_innerproduct_conf
        inputs = self.sources[0].size
        outputs = self.positive("sparse_innerproduct_conf.num_output", conf.num_output)
        if not 1 <= conf.fan_in <= inputs:
            raise self.error(f"sparse_innerproduct_conf.fan_in is {conf.fan_in}; set it from 1 to {inputs}")
        self.weight = self.add_param(outputs, conf.fan_in, role="weight")
        self.bias = self.add_param(outputs, role="bias") if len(self.proto.param) > 1 else None
        return (self.shard_features(outputs),)

    def source_sharding(self) -> ShardingType:
        return ShardingType.REPLICATED

    @functools.cached_property
    def columns(self) -> NDArray[np.int32]:
        """The input of each weight. Saved weights depend on it, so it does not rest on NumPy's generators."""
        columns = np.empty(self.weight.shape, np.int32)
        _draw_pattern(salt(self.name, self.proto.sparse_innerproduct_conf.pattern_seed), self.sources[0].size, columns)
        columns.sort()
        return columns

    def forward(self, run: PassContext) -> None:
        out = self.output.allocate(self.rows())
        local = self.local_features
        _sparse_product(flat(self.sources[0].data), self.columns[local], self.weight.value[local], out)
        if self.bias is not None:
            out += self.bias.value[local]

    def backward(self, run: PassContext) -> None:
        source = self.sources[0]
        grad = self.output.grad
        local = self.local_features
        x = flat(source.data)
        x_grad = np.zeros_like(x if source.needs_grad else x[:0])
        self.weight.grad.fill(0)
        _sparse_product_back(x, self.columns[local], self.weight.value[local], grad, self.weight.grad[local], x_grad)
        source.give(x_grad)
        if self.bias is not None:
            sum_rows(grad, self.bias.grad[local])


@kernel
def _draw_pattern(seed: Any, inputs: int, columns: Any) -> None:
    """Fill each output's `columns` with distinct inputs, by the first steps of a Fisher-Yates shuffle."""
    order = np.arange(inputs)
    for output in range(len(columns)):
        for i in range(columns.shape[1]):
            seed += np.uint64(1)
            j = i + np.int64(mix(seed) % np.uint64(inputs - i))
            order[i], order[j] = order[j], order[i]
            columns[output, i] = order[i]


@kernel
def _sparse_product(x: Any, columns: Any, weight: Any, out: Any) -> None:
    for row in range(len(x)):
        for output in range(len(columns)):
            total = np.float32(0)
            for i in range(columns.shape[1]):
                total += weight[output, i] * x[row, columns[output, i]]
            out[row, output] = total


@kernel
def _sparse_product_back(x: Any, columns: Any, weight: Any, grad: Any, weight_grad: Any, x_grad: Any) -> None:
    for row in range(len(x)):
        for output in range(len(columns)):
            for i in range(columns.shape[1]):
                weight_grad[output, i] += grad[row, output] * x[row, columns[output, i]]
                if len(x_grad):
                    x_grad[row, columns[output, i]] += grad[row, output] * weight[output, i]


class Sum(Layer):
    """Sums every value of every source into one number a row, plus a bias if the layer lists a param."""

    source_counts = (1, MAX_SOURCES)

    def setup(self) -> Shape:
        self.bias = self.add_param(1, role="bias") if self.proto.param else None
        self._inputs = [source for source in self.sources if source.size]
        return (1,)

    def forward(self, run: PassContext) -> None:
        out = self.output.allocate(self.rows())
        out.fill(0 if self.bias is None else self.bias.value[0])
        for source in self._inputs:
            _add_row_sums(flat(source.data), out)

    def backward(self, run: PassContext) -> None:
        grad = self.output.grad
        for source in self._inputs:
            if source.size == 1:
                source.give(grad)
            elif source.needs_grad:
                target, add = source.grad_target()
                _broadcast_rows(grad, flat(target), add)
        if self.bias is not None:
            sum_rows(grad, self.bias.grad)


@kernel
def _add_row_sums(matrix: Any, out: Any) -> None:
    for row in range(len(matrix)):
        total = out[row, 0]
        for column in range(matrix.shape[1]):
            total += matrix[row, column]
        out[row, 0] = total


@kernel
def _broadcast_rows(grad: Any, target: Any, add: bool) -> None:
    for row in range(len(target)):
        for column in range(target.shape[1]):
            target[row, column] = grad[row, 0] + (target[row, column] if add else np.float32(0))
