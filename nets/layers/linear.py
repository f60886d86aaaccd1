"""Layers that are linear in their sources."""

from __future__ import annotations

import numpy as np

from ..blob import Blob, Floats, Shape, flat
from ..layer import ANY, Layer, Pass
from ..products import multiply, sum_rows


class Joining(Layer):
    """Reads several sources as if they were flattened and laid side by side, without copying them."""

    source_counts = (1, ANY)

    def join(self) -> int:
        """Work out each source's columns, and return how many there are in all."""
        self._parts: list[tuple[Blob, slice]] = []
        width = 0
        for source in self.sources:
            if source.size:
                self._parts.append((source, slice(width, width + source.size)))
                width += source.size
        if not width:
            raise self.error("its sources hold no values")
        return width

    def project(self, weight: Floats, out: Floats, bias: Floats | None = None) -> None:
        """out = sources @ weight + bias"""
        for source, columns in self._parts:
            first = columns.start == 0
            multiply(flat(source.data), weight[columns], out, add=not first, bias=bias if first else None)

    def project_back(self, grad: Floats, weight: Floats, weight_grad: Floats) -> None:
        for source, columns in self._parts:
            multiply(flat(source.data).T, grad, weight_grad[columns])
            if source.needs_grad:
                target, add = source.grad_target()
                multiply(grad, weight[columns].T, flat(target), add=add)


class InnerProduct(Joining):
    confs = ("innerproduct_conf",)

    def shape_without_sources(self) -> Shape:
        return (self.positive("innerproduct_conf.num_output", self.proto.innerproduct_conf.num_output),)

    def setup(self) -> Shape:
        conf, inputs, (outputs,) = self.proto.innerproduct_conf, self.join(), self.shape_without_sources()
        self._transpose = conf.transpose
        self.weight = self.add_param(*((inputs, outputs) if conf.transpose else (outputs, inputs)), role="weight")
        self.bias = self.add_param(outputs, role="bias") if conf.bias_term else None
        return (outputs,)

    def _inputs_first(self, matrix: Floats) -> Floats:
        return matrix if self._transpose else matrix.T

    def forward(self, run: Pass) -> None:
        bias = None if self.bias is None else self.bias.value
        self.project(self._inputs_first(self.weight.value), self.output.allocate(self.rows()), bias)

    def backward(self, run: Pass) -> None:
        self.project_back(self.output.grad, self._inputs_first(self.weight.value), self._inputs_first(self.weight.grad))
        if self.bias is not None:
            sum_rows(self.output.grad, self.bias.grad)


class Sum(Layer):
    """One number a row: the sum of every value of every source, plus a bias if the layer lists a param."""

    source_counts = (1, ANY)

    def setup(self) -> Shape:
        self.bias = self.add_param(1, role="bias") if self.proto.param else None
        return (1,)

    def forward(self, run: Pass) -> None:
        out = self.output.allocate(self.rows())
        out[...] = 0 if self.bias is None else self.bias.value
        for source in self.sources:
            out += flat(source.data) if source.size == 1 else flat(source.data).sum(1, keepdims=True)

    def backward(self, run: Pass) -> None:
        grad = self.output.grad
        for source in self.sources:
            source.give(grad if source.size == 1 else np.repeat(grad, source.size, axis=1))
        if self.bias is not None:
            self.bias.grad[0] = grad.sum()
