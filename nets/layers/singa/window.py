"""The geometry that convolution and pooling share."""

from __future__ import annotations

from typing import Any, NamedTuple

from ....protos.net_pb2 import ConvolutionProto, PoolingProto
from ...layer import MAX_SIZE, Layer


class Window(NamedTuple):
    """A window that slides over an image: its size, the padding, the stride, and how many places it takes."""

    height: int
    width: int
    pad_y: int
    pad_x: int
    stride_y: int
    stride_x: int
    places_y: int
    places_x: int


def read_window(layer: Layer, conf: ConvolutionProto | PoolingProto) -> Window:
    """Work out a layer's window from its settings and its source. Raises InputError if it does not fit."""
    channels, *image = layer.image_shape()
    size, pad, stride = (_both_axes(layer, conf, name) for name in ("kernel", "pad", "stride"))
    if min(*size, *stride) < 1 or min(pad) < 0:
        raise layer.error("kernel and stride must be 1 or more, and pad 0 or more")
    padded = [length + 2 * margin for length, margin in zip(image, pad, strict=True)]
    if size[0] > padded[0] or size[1] > padded[1]:
        raise layer.error(f"its kernel, {list(size)}, is larger than its padded source, {padded}")
    if channels * padded[0] * padded[1] > MAX_SIZE:
        raise layer.error(f"its padded source, {padded}, is above the limit of {MAX_SIZE} values")
    return Window(*size, *pad, *stride, *((padded[axis] - size[axis]) // stride[axis] + 1 for axis in (0, 1)))


def _both_axes(layer: Layer, conf: Any, name: str) -> tuple[int, int]:
    """Return a setting's values for y and x, whether it was given for both at once or for each."""
    y = f"{name}_y"
    x = f"{name}_x"
    if not conf.HasField(name):
        return getattr(conf, y), getattr(conf, x)
    for axis in (y, x):
        if conf.HasField(axis) and getattr(conf, axis) != getattr(conf, name):
            raise layer.error(f"{name} and {axis} disagree; keep one")
    return getattr(conf, name), getattr(conf, name)
