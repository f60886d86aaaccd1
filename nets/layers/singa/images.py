"""Scaling, cropping and mirroring of images on their way in."""

from __future__ import annotations

import math

import numpy as np

from ...blob import Shape
from ...layer import Layer, PassContext


class Mnist(Layer):
    """Computes x / norm_a - norm_b. A flat source of a square size becomes an image of one channel."""

    confs = ("mnist_conf",)

    def setup(self) -> Shape:
        conf = self.proto.mnist_conf
        for field, value in conf.ListFields():
            if value and field.name not in ("norm_a", "norm_b"):
                raise self.error(f"mnist_conf.{field.name} asks for a distortion, which rayps lacks; remove it")
        if not (conf.norm_a and math.isfinite(conf.norm_a + conf.norm_b)):
            raise self.error("norm_a and norm_b must be finite, and norm_a not 0")
        side = math.isqrt(self.sources[0].size)
        return (1, side, side) if self.sources[0].shape == (side * side,) else self.image_shape()

    def forward(self, run: PassContext) -> None:
        out = self.output.allocate(self.rows())
        np.divide(self.sources[0].data.reshape(out.shape), self.proto.mnist_conf.norm_a, out=out)
        out -= self.proto.mnist_conf.norm_b

    def backward(self, run: PassContext) -> None:
        self.sources[0].give(self.output.grad / self.proto.mnist_conf.norm_a)


class ImagePreprocess(Layer):
    """Crops and mirrors each image at random in training, and otherwise takes its centre; then scales it."""

    confs = ("rgbimage_conf",)

    def setup(self) -> Shape:
        conf = self.proto.rgbimage_conf
        self._image = self.image_shape()
        channels, height, width = self._image
        if not 0 <= conf.cropsize <= min(height, width):
            raise self.error(f"cropsize is {conf.cropsize}; set it from 1 to {min(height, width)}, or 0 for no crop")
        if not math.isfinite(conf.scale):
            raise self.error("rgbimage_conf.scale must be finite")
        self.check_meanfile()
        return channels, conf.cropsize or height, conf.cropsize or width

    def check_meanfile(self) -> None:
        if self.proto.rgbimage_conf.meanfile:
            raise self.error("it does not read meanfile; use the input layer's store_conf.mean_file")

    def forward(self, run: PassContext) -> None:
        conf = self.proto.rgbimage_conf
        out = self.output.allocate(self.rows())
        height, width = out.shape[2:]
        slack = self._image[1] - height, self._image[2] - width
        choices = np.tile((slack[0] // 2, slack[1] // 2, 0), (len(out), 1))
        if run.training:
            draws = self.uniform(run, np.empty(choices.shape, np.float32))
            choices = (draws * np.add((*slack, conf.mirror), 1)).astype(np.int64)
        self._crops = [
            (np.s_[row, :, top : top + height, left : left + width], -1 if mirrored else 1)
            for row, (top, left, mirrored) in enumerate(choices.tolist())
        ]
        images = self.sources[0].data.reshape(-1, *self._image)
        for result, (crop, direction) in zip(out, self._crops, strict=True):
            np.multiply(images[crop][..., ::direction], conf.scale, out=result)

    def backward(self, run: PassContext) -> None:
        images = np.zeros((len(self._crops), *self._image), np.float32)
        for grad, (crop, direction) in zip(self.output.grad, self._crops, strict=True):
            images[crop] = grad[..., ::direction] * self.proto.rgbimage_conf.scale
        self.sources[0].give(images)


class RGBImage(ImagePreprocess):
    """An `ImagePreprocess` that may name a mean image."""

    def check_meanfile(self) -> None:
        """Refuse a meanfile if another layer reads the same features, which would lose the mean too.

        A net reads no file: whoever reads the records subtracts this mean, which `Net.mean_files` names.
        """
        source = self.source_layers[0]
        if self.proto.rgbimage_conf.meanfile and (
            source.source_layers or any(other is not self and not other.passes_labels for other in source.readers)
        ):
            raise self.error("with a meanfile it must be the only parser of an input layer's features")
