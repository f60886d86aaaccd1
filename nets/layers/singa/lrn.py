"""Local response normalisation, across channels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....tables.kernels.jit import kernel
from ....tables.kernels.simd import add_row, address_of, clear_row
from ...blob import Buffer, Floats, Shape
from ...layer import Layer, PassContext


class LRN(Layer):
    """Computes x * norm ** -beta, where norm = knorm + alpha * (the mean of x ** 2 over `local_size` channels)."""

    confs = ("lrn_conf",)

    def setup(self) -> Shape:
        conf = self.proto.lrn_conf
        shape = self.sources[0].shape
        if conf.local_size < 1 or conf.local_size % 2 == 0:
            raise self.error(f"lrn_conf.local_size is {conf.local_size}; make it odd and positive")
        if not (0 < conf.knorm < math.inf and 0 <= conf.alpha < math.inf and math.isfinite(conf.beta)):
            raise self.error("lrn_conf needs a knorm above 0, an alpha of 0 or more, and a finite beta")
        self._channels, height, width = self.image_shape()
        self._cells = height * width
        self._norms, self._factors, self._terms, self._sums = (Buffer(shape) for _ in range(4))
        return shape

    def _sum_neighbours(self, terms: Floats, scale: float, out: Floats) -> Floats:
        grouped = terms.reshape(-1, self._channels, self._cells)
        _sum_neighbours(grouped, self.proto.lrn_conf.local_size // 2, scale, out.reshape(grouped.shape))
        return out

    def forward(self, run: PassContext) -> None:
        conf = self.proto.lrn_conf
        x = self.sources[0].data
        rows = self.rows()
        squares = np.square(x, out=self._terms(rows))
        norms = self._sum_neighbours(squares, conf.alpha / conf.local_size, self._norms(rows))
        norms += conf.knorm
        factors = np.log(norms, out=self._factors(rows))  # NumPy vectorises log and exp on more processors than power
        factors *= -conf.beta
        np.multiply(x, np.exp(factors, out=factors), out=self.output.allocate(rows))

    def backward(self, run: PassContext) -> None:
        conf = self.proto.lrn_conf
        grad = self.output.grad
        rows = self.rows()
        terms = np.multiply(grad, self.output.data, out=self._terms(rows))
        terms /= self._norms(rows)
        x_grad = self._sum_neighbours(terms, -2 * conf.beta * conf.alpha / conf.local_size, self._sums(rows))
        x_grad *= self.sources[0].data
        x_grad += np.multiply(grad, self._factors(rows), out=terms)
        self.sources[0].give(x_grad)


@kernel
def _sum_neighbours(terms: Any, reach: int, scale: float, out: Any) -> None:
    """Fill each channel of `out` with `scale` times the sum of the channels of `terms` within `reach` of it."""
    rows, channels, cells = terms.shape
    for row in range(rows):
        for channel in range(channels):
            target = address_of(out) + 4 * (row * channels + channel) * cells
            clear_row(target, cells)
            for other in range(max(channel - reach, 0), min(channel + reach + 1, channels)):
                add_row(target, address_of(terms) + 4 * (row * channels + other) * cells, cells, np.float32(scale))
