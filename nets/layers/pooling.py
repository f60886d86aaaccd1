"""The maximum or the mean of a window that slides over each channel."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...protos.net_pb2 import kCudnnPool
from ...tables.kernel import inline, kernel
from ..blob import Buffer, Floats, Shape, flat
from ..layer import Layer, Pass
from ..shares import Spread
from .window import read_window


class Pooling(Layer):
    confs = ("pooling_conf",)

    def setup(self) -> Shape:
        conf = self.proto.pooling_conf
        self._image = self.image_shape()
        self.window = window = read_window(self, conf)
        if window.pad_y >= window.height or window.pad_x >= window.width:
            raise self.error("pad must be less than kernel, or a window would hold nothing")
        self._maximum, self._counts_padding = conf.pool == conf.MAX, self.proto.type != kCudnnPool
        self._winners = Buffer((window.places_y, window.places_x), np.uint32)
        return self._image[0], window.places_y, window.places_x

    def sources_for_share(self) -> Spread | None:
        return Spread.FEATURES if len(self.source_shape()) == 3 else None

    def _planes(self, images: Floats, results: Floats) -> tuple[Floats, tuple[int, ...], Floats]:
        return images.reshape(-1, *self._image[1:]), tuple(self.window), results.reshape(-1, *results.shape[2:])

    def forward(self, run: Pass) -> None:
        planes, window, out = self._planes(self.sources[0].data, self.output.allocate(self.rows()))
        if self._maximum and run.probing:
            out[...] = np.take_along_axis(flat(planes), flat(self._winners(len(out))), 1).reshape(out.shape)
        elif self._maximum:
            _maximum(planes, window, out, self._winners(len(out)))
        else:
            _mean(planes, window, out, self._counts_padding, False)

    def backward(self, run: Pass) -> None:
        target, add = self.sources[0].grad_target()
        if not add:
            target.fill(0)
        planes, window, grad = self._planes(target, self.output.grad)
        if self._maximum:
            _maximum_back(planes.reshape(-1, planes.shape[1] * planes.shape[2]), grad, self._winners(len(grad)))
        else:
            _mean(planes, window, grad, self._counts_padding, True)


@inline
def _cells(place: int, size: int, pad: int, stride: int, length: int) -> Any:
    """The part of a window that lies on the image, along one axis. Unsigned indices need no check for wrapping."""
    start = place * stride - pad
    return np.uint64(max(start, 0)), np.uint64(min(start + size, length))


@kernel
def _maximum(planes: Any, window: Any, out: Any, winners: Any) -> None:
    height, width, pad_y, pad_x, stride_y, stride_x, places_y, places_x = window
    length = np.uint64(planes.shape[2])
    for plane in range(len(planes)):
        for y in range(places_y):
            top, bottom = _cells(y, height, pad_y, stride_y, planes.shape[1])
            for x in range(places_x):
                left, right = _cells(x, width, pad_x, stride_x, planes.shape[2])
                best, winner = planes[plane, top, left], top * length + left
                for i in range(top, bottom):
                    for j in range(left, right):
                        value = planes[plane, i, j]
                        # Arithmetic, since a branch here would be mispredicted half the time.
                        winner += np.uint64(value > best) * (i * length + j - winner)
                        best = value if value > best else best
                out[plane, y, x], winners[plane, y, x] = best, winner


@kernel
def _maximum_back(planes: Any, grad: Any, winners: Any) -> None:
    for plane in range(len(planes)):
        for y in range(grad.shape[1]):
            for x in range(grad.shape[2]):
                planes[plane, winners[plane, y, x]] += grad[plane, y, x]


@kernel
def _mean(planes: Any, window: Any, means: Any, counts_padding: bool, back: bool) -> None:
    """Fill `means` from the planes or, going back, spread them over the planes."""
    height, width, pad_y, pad_x, stride_y, stride_x, places_y, places_x = window
    for plane in range(len(planes)):
        for y in range(places_y):
            top, bottom = _cells(y, height, pad_y, stride_y, planes.shape[1])
            for x in range(places_x):
                left, right = _cells(x, width, pad_x, stride_x, planes.shape[2])
                count = np.float32(height * width if counts_padding else np.int64((bottom - top) * (right - left)))
                if back:
                    share = means[plane, y, x] / count
                    for i in range(top, bottom):
                        for j in range(left, right):
                            planes[plane, i, j] += share
                else:
                    total = np.float32(0)
                    for i in range(top, bottom):
                        for j in range(left, right):
                            total += planes[plane, i, j]
                    means[plane, y, x] = total / count
