"""The maximum or the mean of a window that slides over each channel.

Sixteen planes at a time are transposed, so that a register holds the same cell of each and every window is vector work.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import types

from ....protos.net_pb2 import kCudnnPool
from ....tables.kernels.jit import inline, kernel
from ....tables.kernels.simd import add_row, address_of, clear_row, operation
from ...blob import Buffer, Floats, Shape, flat
from ...kernels.wide_vectors import I32, LANES, VECTOR, VectorBuilder, transpose, vector_kernel
from ...layer import Layer, PassContext
from ...sharding import ShardingType
from .window import read_window

_REGISTER = 4 * LANES  # bytes


class Pooling(Layer):
    """Takes the maximum or the mean of each window of each channel. The output is [channels, height, width]."""

    confs = ("pooling_conf",)

    def setup(self) -> Shape:
        conf = self.proto.pooling_conf
        self._image = self.image_shape()
        self.window = window = read_window(self, conf)
        if window.pad_y >= window.height or window.pad_x >= window.width:
            raise self.error("pad must be less than kernel, or a window would hold nothing")
        self._maximum = conf.pool == conf.MAX
        self._counts_padding = self.proto.type != kCudnnPool
        self._winners = Buffer((window.places_y, window.places_x), np.uint32)
        self._cells = Buffer((LANES,))
        self._places = Buffer((2, LANES))
        return self._image[0], window.places_y, window.places_x

    def source_sharding(self) -> ShardingType | None:
        return ShardingType.FEATURES if len(self.source_shape()) == 3 else None

    def _slide(self, images: Floats, results: Floats, back: bool, add: bool) -> None:
        planes = images.reshape(-1, *self._image[1:])
        results = results.reshape(-1, *results.shape[2:])
        winners = self._winners(len(planes) if self._maximum else 0)
        scratch = self._cells(math.prod(planes.shape[1:])), self._places(math.prod(results.shape[1:]))
        _slide(planes, tuple(self.window), results, winners, *scratch, self._counts_padding, back, add)

    def forward(self, run: PassContext) -> None:
        images = self.sources[0].data
        out = self.output.allocate(self.rows())
        if self._maximum and run.probing:
            planes = images.reshape(-1, math.prod(self._image[1:]))
            out[...] = np.take_along_axis(planes, flat(self._winners(len(planes))), 1).reshape(out.shape)
        else:
            self._slide(images, out, False, False)

    def backward(self, run: PassContext) -> None:
        target, add = self.sources[0].grad_target()
        if self._maximum:
            planes = target.reshape(-1, math.prod(self._image[1:]))
            winners = flat(self._winners(len(planes)))
            _maximum_back(planes, self.output.grad.reshape(winners.shape), winners, add)
        else:
            self._slide(target, self.output.grad, True, add)


@operation(types.void, types.int64, types.int64, types.int64, types.boolean)
def _challenge(builder: Any, place: Any, cell: Any, number: Any, first: Any) -> None:
    """Where a cell beats the best so far, put it at `place`, and its number in the register after that."""
    code = VectorBuilder(builder)
    value = code.load(cell)
    best = code.load(place)
    wins = builder.or_(builder.fcmp_ordered(">", value, best), code.splat(first))
    numbers = builder.bitcast(code.splat(builder.trunc(number, I32)), VECTOR)
    code.store(builder.select(wins, value, best), place)
    code.store(builder.select(wins, numbers, code.load(place, _REGISTER)), place, _REGISTER)


@inline
def _on_image(place: int, size: int, pad: int, stride: int, length: int) -> tuple[int, int]:
    """Return the start and stop of the part of a window that lies on the image, along one axis."""
    start = place * stride - pad
    return max(start, 0), min(start + size, length)


@vector_kernel
def _slide(
    planes: Any,
    window: Any,
    results: Any,
    winners: Any,
    cells: Any,
    places: Any,
    counts_padding: bool,
    back: bool,
    add: bool,
) -> None:
    """Fill `results` with maxima if there is room for `winners`, and else with means. Going back, spread the means."""
    height, width, pad_y, pad_x, stride_y, stride_x, places_y, places_x = window
    length = planes.shape[2]
    cells_at = address_of(cells)
    places_at = address_of(places)
    for first in range(0, len(planes), LANES):
        lanes = min(LANES, len(planes) - first)
        planes_at = address_of(planes) + 4 * first * len(cells)
        offset = 4 * first * len(places)
        results_at = address_of(results) + offset
        place = places_at
        if back:
            transpose(places_at, 2 * _REGISTER, results_at, 4 * len(places), lanes, len(places), False)
            clear_row(cells_at, cells.size)
        else:
            transpose(cells_at, _REGISTER, planes_at, 4 * len(cells), lanes, len(cells), False)
        for y in range(places_y):
            top, bottom = _on_image(y, height, pad_y, stride_y, planes.shape[1])
            for x in range(places_x):
                left, right = _on_image(x, width, pad_x, stride_x, length)
                share = np.float32(1) / np.float32(
                    height * width if counts_padding else (bottom - top) * (right - left)
                )
                if not back:
                    clear_row(place, LANES)
                for i in range(top, bottom):
                    for cell in range(i * length + left, i * length + right):
                        if len(winners):
                            _challenge(place, cells_at + cell * _REGISTER, cell, cell == top * length + left)
                        elif back:
                            add_row(cells_at + cell * _REGISTER, place, LANES, share)
                        else:
                            add_row(place, cells_at + cell * _REGISTER, LANES, share)
                place += 2 * _REGISTER
        if back:
            transpose(planes_at, 4 * len(cells), cells_at, _REGISTER, len(cells), lanes, add)
        else:
            transpose(results_at, 4 * len(places), places_at, 2 * _REGISTER, len(places), lanes, False)
        if len(winners):
            numbers_at = places_at + _REGISTER
            transpose(
                address_of(winners) + offset, 4 * len(places), numbers_at, 2 * _REGISTER, len(places), lanes, False
            )


@kernel
def _maximum_back(planes: Any, grad: Any, winners: Any, add: bool) -> None:
    """Send each window's gradient to the cell that held its maximum."""
    for plane in range(len(planes)):
        if not add:
            clear_row(address_of(planes) + 4 * plane * planes.shape[1], planes.shape[1])
        for place in range(grad.shape[1]):
            planes[plane, winners[plane, place]] += grad[plane, place]
