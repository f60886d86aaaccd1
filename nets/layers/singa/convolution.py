"""Convolution as a matrix product.

A few images at a time, so that the work stays in the cache, are padded and turned channels-last. Each line of a window
is then one run of memory, and copying the runs makes a matrix of patches with one row for each place of the window.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ....tables.kernels.jit import kernel
from ....tables.kernels.simd import add_row, address_of, copy_row
from ...blob import NO_FLOATS, Buffer, Floats, Shape, flat
from ...kernels.wide_vectors import transpose, vector_kernel
from ...layer import MAX_SIZE, Layer, PassContext
from ...sharding import ShardingType
from .window import read_window

_PATCH_FLOATS = 1 << 16


class Convolution(Layer):
    """Cross-correlates images with filters, with zero padding. The output is [filters, height, width]."""

    confs = ("convolution_conf",)

    def setup(self) -> Shape:
        conf = self.proto.convolution_conf
        filters = self.positive("convolution_conf.num_filters", conf.num_filters)
        self._image = self.image_shape()
        channels, height, width = self._image
        self.window = window = read_window(self, conf)
        places = window.places_y * window.places_x
        patch = channels * window.height * window.width
        if places * patch > MAX_SIZE:
            raise self.error(f"one image's patches would hold {places * patch} values, and the limit is {MAX_SIZE}")
        self.weight = self.add_param(filters, patch, role="weight")
        self.bias = self.add_param(filters, role="bias") if len(self.proto.param) > 1 else None
        self._filters = self.shard_features(filters)
        self._images_at_once = max(1, _PATCH_FLOATS // (places * patch))
        padded = height + 2 * window.pad_y, width + 2 * window.pad_x, channels
        self._padded = Buffer(padded)
        self._padded_grad = Buffer(padded)
        self._patches = Buffer((places, patch))
        self._results = Buffer((places, self._filters))
        return self._filters, window.places_y, window.places_x

    def source_sharding(self) -> ShardingType:
        return ShardingType.REPLICATED

    def _channels_last(self, weight: Floats) -> Floats:
        """View SINGA's [filter, channel, y, x] as [y, x, channel, filter]."""
        filters = weight[self.local_features].reshape(self._filters, -1, self.window.height, self.window.width)
        return filters.transpose(2, 3, 1, 0)

    def _chunks(self) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield a few rows at a time: their slice, their patches, and room for their results.

        Both arrays are [places of the window in all those rows, features], and the next chunk reuses them.
        """
        images = self.sources[0].data.reshape(-1, *self._image)
        for start in range(0, len(images), self._images_at_once):
            rows = slice(start, start + self._images_at_once)
            count = len(images[rows])
            padded = self._padded(count)  # the margin stays zero
            patches = self._patches(count)
            _swap_channels(images[rows], padded, self.window.pad_y, self.window.pad_x, False, False)
            _move_patches(padded, tuple(self.window), patches, False)
            yield rows, patches.reshape(-1, patches.shape[2]), self._results(count).reshape(-1, self._filters)

    def forward(self, run: PassContext) -> None:
        out = self.output.allocate(self.rows())
        bias = NO_FLOATS if self.bias is None else self.bias.value[self.local_features]
        self._matrix = np.ascontiguousarray(self._channels_last(self.weight.value)).reshape(-1, self._filters)
        for rows, patches, results in self._chunks():
            self.context.gemm.multiply(patches, self._matrix, results, bias=bias)
            _swap_channels(out[rows], self._as_images(results), 0, 0, True, False)

    def backward(self, run: PassContext) -> None:
        source = self.sources[0]
        grad = self.output.grad
        window = self.window
        multiply = self.context.gemm.multiply
        matrix_grad = np.zeros_like(self._matrix)
        transposed = self._matrix.T.copy()
        if source.needs_grad:
            target, add = source.grad_target()
            target = target.reshape(-1, *self._image)
        for rows, patches, results in self._chunks():
            _swap_channels(grad[rows], self._as_images(results), 0, 0, False, False)
            multiply(patches.T, results, matrix_grad, add=True)
            if source.needs_grad:
                multiply(results, transposed, patches)
                padded = self._padded_grad(len(grad[rows]))
                padded.fill(0)
                _move_patches(padded, tuple(window), self._patches(len(padded)), True)
                _swap_channels(target[rows], padded, window.pad_y, window.pad_x, True, add)
        weight_grad = self._channels_last(self.weight.grad)
        weight_grad[...] = matrix_grad.reshape(weight_grad.shape)
        if self.bias is not None:
            flat(grad).sum(0).reshape(self._filters, -1).sum(1, out=self.bias.grad[self.local_features])

    def _as_images(self, results: Floats) -> Floats:
        return results.reshape(-1, self.window.places_y, self.window.places_x, self._filters)


@vector_kernel
def _swap_channels(first: Any, last: Any, top: int, left: int, back: bool, add: bool) -> None:
    """Copy channels-first images into the middle of channels-last ones or, going back, out of them."""
    count, channels, height, width = first.shape
    plane_step = 4 * height * width
    pixel_step = 4 * channels
    lines, run = (height, width) if left else (1, height * width)
    for image in range(count):
        for y in range(lines):
            planes = address_of(first) + image * channels * plane_step + 4 * y * width
            pixels = address_of(last) + ((image * last.shape[1] + top + y) * last.shape[2] + left) * pixel_step
            if back:
                transpose(planes, plane_step, pixels, pixel_step, run, channels, add)
            else:
                transpose(pixels, pixel_step, planes, plane_step, channels, run, add)


@kernel
def _move_patches(padded: Any, window: Any, patches: Any, back: bool) -> None:
    """Copy the patches out of the padded images or, going back, add them in."""
    height, width, _, _, stride_y, stride_x, places_y, places_x = window
    pixel_step = 4 * padded.shape[3]
    line_step = pixel_step * padded.shape[2]
    image_step = pixel_step * padded.shape[2] * padded.shape[1]
    run = width * padded.shape[3]
    patch = address_of(patches)
    for image in range(len(padded)):
        for y in range(places_y):
            for x in range(places_x):
                corner = address_of(padded) + image * image_step + y * stride_y * line_step + x * stride_x * pixel_step
                for line in range(height):
                    if back:
                        add_row(corner + line * line_step, patch, run, np.float32(1))
                    else:
                        copy_row(patch, corner + line * line_step, run)
                    patch += 4 * run
