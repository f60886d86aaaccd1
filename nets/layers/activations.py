"""Nonlinear functions without weights, and dropout."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos import net_pb2 as pb
from ...tables.kernels.jit import kernel
from ..blob import Buffer, Floats, Shape
from ..layer import Elementwise, Layer, PassContext

STANH_HEIGHT = 1.7159047
STANH_SLOPE = 0.66666667


class ReLU(Elementwise):
    """Multiplies negative values by `negative_slope`. `fuse_relus` may fold it into a product."""

    confs = ("relu_conf",)
    fused = False  # its source writes its output, except in a gradient check

    def setup(self) -> Shape:
        self.slope = self.proto.relu_conf.negative_slope
        if not math.isfinite(self.slope):
            raise self.error("relu_conf.negative_slope must be finite")
        return self.sources[0].shape

    def forward(self, run: PassContext) -> None:
        x = self.sources[0].data
        if run.probing:
            np.multiply(x, self._gains, out=self.output.allocate(len(x)))
            return
        if run.type == pb.PASS_GC:
            self._gains: Floats = np.where(x > 0, np.float32(1), np.float32(self.slope))
        elif self.fused:
            return
        _rectify(x.ravel(), self.slope, self.output.allocate(len(x)).ravel())

    def backward(self, run: PassContext) -> None:
        source = self.sources[0]
        if self.output.gated:
            source.give(self.output.grad)
            return
        target, add = source.grad_target()
        signs = self.output.data if self.fused else source.data
        _rectify_back(signs.ravel(), self.slope, self.output.grad.ravel(), target.ravel(), add)


@kernel
def _rectify(x: Any, slope: float, out: Any) -> None:
    for i in range(len(x)):
        out[i] = x[i] if x[i] > 0 else np.float32(slope) * x[i] + np.float32(0)  # adding 0 turns -0 into 0


@kernel
def _rectify_back(x: Any, slope: float, grad: Any, target: Any, add: bool) -> None:
    for i in range(len(x)):
        value = grad[i] * (np.float32(1) if x[i] > 0 else np.float32(slope))
        target[i] = target[i] + value if add else value


class Sigmoid(Elementwise):
    """Computes 1 / (1 + exp(-x))."""

    def forward(self, run: PassContext) -> None:
        sigmoid(self.sources[0].data, self.output.allocate(self.rows()))

    def backward(self, run: PassContext) -> None:
        _back_by_output(self, 0, 1, -1)


class Tanh(Elementwise):
    """Computes height * tanh(slope * x)."""

    height = 1.0
    slope = 1.0

    def forward(self, run: PassContext) -> None:
        out = np.multiply(self.sources[0].data, self.slope, out=self.output.allocate(self.rows()))
        np.tanh(out, out=out)
        out *= self.height

    def backward(self, run: PassContext) -> None:
        _back_by_output(self, self.height * self.slope, 0, -self.slope / self.height)


class STanh(Tanh):
    """LeCun's scaled tanh."""

    height = STANH_HEIGHT
    slope = STANH_SLOPE


# What `activation_conf.type` chooses.
ACTIVATIONS: dict[int, type[Layer]] = {
    kind: type(layer.__name__, (layer,), {"confs": ("activation_conf",)})
    for kind, layer in {pb.RELU: ReLU, pb.SIGMOID: Sigmoid, pb.TANH: Tanh, pb.STANH: STanh}.items()
}


def sigmoid(x: Floats, out: Floats) -> Floats:
    """Fill `out`, which may be `x`, with the sigmoid of `x`, and return it."""
    np.clip(x, -40, 40, out=out)  # beyond, exp overflows or the result is on its way to being denormal
    np.exp(np.negative(out, out=out), out=out)
    out += 1
    return np.reciprocal(out, out=out)


def _back_by_output(layer: Layer, constant: float, linear: float, square: float) -> None:
    """Run the backward pass of a function whose derivative is this polynomial of its output."""
    target, add = layer.sources[0].grad_target()
    terms = np.float32(constant), np.float32(linear), np.float32(square)
    _polynomial_back(layer.output.data.ravel(), terms, layer.output.grad.ravel(), target.ravel(), add)


@kernel
def _polynomial_back(y: Any, terms: Any, grad: Any, target: Any, add: bool) -> None:
    for i in range(len(y)):
        value = grad[i] * (terms[0] + y[i] * (terms[1] + y[i] * terms[2]))
        target[i] = target[i] + value if add else value


class Softmax(Layer):
    """Flattens each row, and takes a softmax over each of `num_softmax_per_instance` equal parts."""

    confs = ("softmax_conf",)

    def setup(self) -> Shape:
        size = self.sources[0].size
        groups = self.proto.softmax_conf.num_softmax_per_instance
        if groups < 1 or not size or size % groups:
            raise self.error(f"num_softmax_per_instance is {groups}, which does not divide the source's {size} values")
        self._grouped = -1, size // groups
        return (size,)

    def forward(self, run: PassContext) -> None:
        softmax(self.sources[0].data.reshape(self._grouped), self.output.allocate(self.rows()).reshape(self._grouped))

    def backward(self, run: PassContext) -> None:
        y = self.output.data.reshape(self._grouped)
        grad = self.output.grad.reshape(self._grouped)
        self.sources[0].give(y * (grad - (grad * y).sum(1, keepdims=True)))


def softmax(scores: Floats, out: Floats) -> NDArray[np.float64]:
    """Fill `out`, which may be `scores`, with each row's softmax. Returns the log of each row's sum of exponentials."""
    highest = scores.max(1, keepdims=True)
    np.subtract(scores, highest, out=out)
    np.maximum(out, -60, out=out)  # no denormal numbers
    np.exp(out, out=out)
    totals = out.sum(1, keepdims=True)
    out /= totals
    return (np.log(totals, dtype=np.float64) + highest).ravel()


class Dropout(Elementwise):
    """Zeroes random values in training and scales the rest up, so that every other pass is the identity."""

    confs = ("dropout_conf",)

    def setup(self) -> Shape:
        self._ratio = self.proto.dropout_conf.dropout_ratio
        if not 0 <= self._ratio < 1:
            raise self.error(f"dropout_ratio is {self._ratio:g}; set it from 0 to below 1")
        self._mask = Buffer(self.sources[0].shape)
        return self.sources[0].shape

    def forward(self, run: PassContext) -> None:
        x = self.output.data = self.sources[0].data
        if run.training and not run.cd_k:
            mask = self.uniform(run, self._mask(len(x)))
            np.multiply(mask >= self._ratio, np.float32(1 / (1 - self._ratio)), out=mask)
            np.multiply(x, mask, out=self.output.allocate(len(x)))

    def backward(self, run: PassContext) -> None:
        self.sources[0].give(self.output.grad * self._mask(len(self.output.grad)))
