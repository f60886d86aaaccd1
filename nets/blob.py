"""What flows along an edge of the graph: values forward, their gradient back."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float32]
Shape = tuple[int, ...]

NO_FLOATS: Floats = np.empty(0, np.float32)
_CACHE_LINE = 64


def aligned(size: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Allocate a flat array of zeros that starts on a cache line."""
    length = size * np.dtype(dtype).itemsize
    block = np.zeros(length + _CACHE_LINE, np.uint8)
    return block[-block.ctypes.data % _CACHE_LINE :][:length].view(dtype)


def flat(array: NDArray[Any]) -> NDArray[Any]:
    """View an array as [rows, features]."""
    return array if array.ndim == 2 else array.reshape(len(array), math.prod(array.shape[1:]))


class Buffer:
    """Memory for any number of rows of one shape, kept from batch to batch."""

    def __init__(self, shape: Shape, dtype: DTypeLike = np.float32) -> None:
        self._whole = self._view = np.empty((0, *shape), dtype)

    def __call__(self, rows: int) -> NDArray[Any]:
        """Return an array of [rows, *shape]. It keeps its contents unless it has to grow, and then holds zeros."""
        if rows != len(self._view):
            if rows > len(self._whole):
                shape = (rows, *self._whole.shape[1:])
                self._whole = aligned(math.prod(shape), self._whole.dtype).reshape(shape)
            self._view = self._whole[:rows]
        return self._view


class Blob:
    """A layer's output, and the gradient of the loss with respect to it.

    `data` and `grad` are C-contiguous float32 arrays of [rows, *shape], and `size` counts the values in a row. A reader
    never writes to either, but calls `give`. Both are valid only until the next pass. `needs_grad` is false where
    nothing that leads to this output is trained, and a reader may then save itself the work.
    """

    def __init__(self, shape: Shape, *, needs_grad: bool) -> None:
        self.shape = shape
        self.size = math.prod(shape)
        self.needs_grad = needs_grad
        self._data = Buffer(shape)
        self._grad = Buffer(shape)
        self.data: Floats = self._data(0)
        self.labels: Floats | None = None
        self.gated = False  # it is a ReLU's, and its readers clear their gradient wherever it is zero
        self.grad = NO_FLOATS  # the sum of what its readers have given in this pass, if any has

    def allocate(self, rows: int) -> Floats:
        """Make `data` an array of [rows, *shape] for the layer to fill, and return it. It may hold old values."""
        self.data = self._data(rows)
        return self.data

    def grad_target(self) -> tuple[Floats, bool]:
        """Return the array in which a reader is to put its gradient, and whether it must add to what is there.

        This is `give` without a temporary array, for a kernel that writes in place.
        """
        earlier = self.grad
        self.grad = self._grad(len(self.data))
        if earlier is not NO_FLOATS and earlier is not self.grad:
            self.grad[...] = earlier
        return self.grad, earlier is not NO_FLOATS

    def give(self, grad: Floats) -> None:
        """Add a reader's gradient to `grad`. Does nothing unless `needs_grad`.

        `grad` is C-contiguous float32, in any shape of as many values as `data`; another size raises ValueError. The
        first of a pass is kept without a copy and is never written to, so the caller must not change it in that pass.
        """
        if self.needs_grad:
            grad = grad.reshape(self.data.shape)
            self.grad = grad if self.grad is NO_FLOATS else np.add(self.grad, grad, out=self._grad(len(grad)))
