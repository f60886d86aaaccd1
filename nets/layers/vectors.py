"""Layers without params that add, multiply and normalise vectors."""

from __future__ import annotations

import numpy as np

from ..blob import Blob, Floats, Shape, flat
from ..layer import MAX_SOURCES, Layer, PassContext
from .losses import same_size

LEAST_LENGTH = np.float32(0.01)  # so that a vector of zeros stays one, and its gradient is of a usual size


class VectorsLayer(Layer):
    """A layer whose sources are each one vector, [dim], or several, [vectors, dim], all of one width."""

    source_counts = (1, MAX_SOURCES)
    cpu_only = True

    def common_dim(self) -> int:
        """Return the vectors' width. Raises InputError unless the sources agree on one."""
        dim = self.sources[0].shape[-1]
        if not dim or any(source.shape[-1] != dim for source in self.sources):
            shapes = ", ".join(str(list(source.shape)) for source in self.sources)
            raise self.error(f"its sources must hold vectors of one width, and are {shapes}")
        return dim

    @staticmethod
    def vectors(source: Blob) -> Floats:
        """View a source's data as [rows, vectors, dim]."""
        dim = source.shape[-1]
        return source.data.reshape(len(source.data), source.size // dim, dim)


class Add(VectorsLayer):
    """The sum of all the vectors of all its sources."""

    def setup(self) -> Shape:
        return (self.common_dim(),)

    def forward(self, run: PassContext) -> None:
        out = self.output.allocate(self.rows())
        np.sum(self.vectors(self.sources[0]), axis=1, out=out)
        for source in self.sources[1:]:
            out += self.vectors(source).sum(1)

    def backward(self, run: PassContext) -> None:
        for source in self.sources:
            source.give(self.output.grad[:, None].repeat(source.size // self.output.size, axis=1))


class Multiply(Layer):
    """The elementwise product of two sources of one size."""

    source_counts = (2, 2)
    cpu_only = True

    def setup(self) -> Shape:
        return (same_size(self),)

    def forward(self, run: PassContext) -> None:
        left, right = self.sources
        np.multiply(flat(left.data), flat(right.data), out=self.output.allocate(self.rows()))

    def backward(self, run: PassContext) -> None:
        left, right = self.sources
        left.give(self.output.grad * flat(right.data))
        right.give(self.output.grad * flat(left.data))


class Normalize(Layer):
    """Scales each row to a length of 1. One that is shorter than 0.01 is only made 100 times as long."""

    cpu_only = True

    def setup(self) -> Shape:
        return (self.sources[0].size,)

    def forward(self, run: PassContext) -> None:
        x = flat(self.sources[0].data)
        lengths = np.sqrt(row_dots(x, x))[:, None]
        self._is_unit = lengths > LEAST_LENGTH
        self._scales = 1 / np.maximum(lengths, LEAST_LENGTH)
        np.multiply(x, self._scales, out=self.output.allocate(len(x)))

    def backward(self, run: PassContext) -> None:
        units = self.output.data
        grad = self.output.grad
        along = np.where(self._is_unit, row_dots(units, grad)[:, None], np.float32(0))
        self.sources[0].give((grad - units * along) * self._scales)


def row_dots(left: Floats, right: Floats) -> Floats:
    """Return the dot product of each row of one matrix with the same row of another, [rows]."""
    return np.einsum("ij,ij->i", left, right)
