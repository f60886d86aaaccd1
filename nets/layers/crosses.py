"""The feature crosses of DCN-V2 and DLRM."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...tables.kernels.jit import kernel
from ...tables.kernels.simd import add_row, address_of, clear_row, dot_rows
from ..blob import Buffer, Floats, Shape, flat
from ..kernels.gemm import sum_rows
from ..layer import PassContext
from .linear import MultiSourceLayer
from .vectors import VectorsLayer

_MOST_CROSSES = 64


class MatrixCross(MultiSourceLayer):
    """The cross network of DCN-V2: x' = x0 * (x W + b) + x, several times over. With a `rank`, W is a product U V."""

    confs = ("matrix_cross_conf",)
    cpu_only = True

    def setup(self) -> Shape:
        conf = self.proto.matrix_cross_conf
        width = self.join()
        depth = conf.num_layers
        if not (1 <= depth <= _MOST_CROSSES and conf.rank >= 0):
            raise self.error(f"matrix_cross_conf needs num_layers from 1 to {_MOST_CROSSES}, and a rank of 0 or more")
        self.down = self.add_param(depth, width, conf.rank, role="first factor") if conf.rank else None
        self.weight = self.add_param(depth, conf.rank or width, width, role="weight")
        self.bias = self.add_param(depth, width, role="bias")
        self._states = [Buffer((width,)) for _ in range(depth)]  # each layer's x
        self._reduced = [Buffer((conf.rank,)) for _ in range(depth)]  # x U
        self._gains = [Buffer((width,)) for _ in range(depth)]  # x W + b
        return (width,)

    def forward(self, run: PassContext) -> None:
        multiply = self.context.gemm.multiply
        rows = self.rows()
        states = [*(buffer(rows) for buffer in self._states), self.output.allocate(rows)]
        np.concatenate([flat(source.data) for source, _ in self._inputs], axis=1, out=states[0])
        for layer, gains in enumerate(buffer(rows) for buffer in self._gains):
            if self.down:
                multiply(states[layer], self.down.value[layer], self._reduced[layer](rows))
            multiply(self._factor(layer, rows), self.weight.value[layer], gains, bias=self.bias.value[layer])
            np.multiply(states[0], gains, out=states[layer + 1])
            states[layer + 1] += states[layer]

    def backward(self, run: PassContext) -> None:
        multiply = self.context.gemm.multiply
        grad = self.output.grad.copy()
        rows = len(grad)
        first = self._states[0](rows)
        first_grad = np.zeros_like(grad)
        for layer in reversed(range(len(self._gains))):
            first_grad += grad * self._gains[layer](rows)
            gain_grads = grad * first
            sum_rows(gain_grads, self.bias.grad[layer])
            multiply(self._factor(layer, rows).T, gain_grads, self.weight.grad[layer])
            if self.down:
                reduced_grads = np.empty_like(self._reduced[layer](rows))
                multiply(gain_grads, self.weight.value[layer].T, reduced_grads)
                multiply(self._states[layer](rows).T, reduced_grads, self.down.grad[layer])
                multiply(reduced_grads, self.down.value[layer].T, grad, add=True)
            else:
                multiply(gain_grads, self.weight.value[layer].T, grad, add=True)
        grad += first_grad
        for source, columns in self._inputs:
            source.give(np.ascontiguousarray(grad[:, columns]))

    def _factor(self, layer: int, rows: int) -> Floats:
        """Return what a layer's `weight` multiplies."""
        return (self._reduced if self.down else self._states)[layer](rows)


class DotInteraction(VectorsLayer):
    """The interaction of DLRM: the dot product of each pair of vectors, in the order (1, 0), (2, 0), (2, 1), ..."""

    def setup(self) -> Shape:
        dim = self.common_dim()
        counts = [source.size // dim for source in self.sources]
        count = sum(counts)
        if count < 2:
            raise self.error("it needs two vectors or more, and has one")
        self._cuts = np.cumsum(counts)[:-1]
        self._joined = Buffer((count, dim))
        self._joined_grads = Buffer((count, dim))
        return (count * (count - 1) // 2,)

    def forward(self, run: PassContext) -> None:
        joined = self._joined(self.rows())
        np.concatenate([self.vectors(source) for source in self.sources], axis=1, out=joined)
        _pair_dots(joined, self.output.allocate(len(joined)))

    def backward(self, run: PassContext) -> None:
        rows = len(self.output.grad)
        grads = self._joined_grads(rows)
        _pair_dots_back(self._joined(rows), self.output.grad, grads)
        for source, part in zip(self.sources, np.split(grads, self._cuts, axis=1), strict=True):
            source.give(np.ascontiguousarray(part))


@kernel
def _pair_dots(vectors: Any, out: Any) -> None:
    rows, count, dim = vectors.shape
    for row in range(rows):
        first = address_of(vectors) + 4 * row * count * dim
        pair = 0
        for one in range(count):
            for other in range(one):
                out[row, pair] = dot_rows(first + 4 * one * dim, first + 4 * other * dim, dim)
                pair += 1


@kernel
def _pair_dots_back(vectors: Any, grad: Any, vector_grads: Any) -> None:
    rows, count, dim = vectors.shape
    for row in range(rows):
        first = address_of(vectors) + 4 * row * count * dim
        target = address_of(vector_grads) + 4 * row * count * dim
        clear_row(target, count * dim)
        pair = 0
        for one in range(count):
            for other in range(one):
                add_row(target + 4 * one * dim, first + 4 * other * dim, dim, grad[row, pair])
                add_row(target + 4 * other * dim, first + 4 * one * dim, dim, grad[row, pair])
                pair += 1
