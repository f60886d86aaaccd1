"""Layers that work on each value by itself."""

from __future__ import annotations

import numpy as np

from ...tables.kernel import kernel
from ..layer import Layer, Pass


class ReLU(Layer):
    confs = ("relu_conf",)

    def forward(self, run: Pass) -> None:
        x = self.sources[0].data
        _rectify(x.ravel(), self.proto.relu_conf.negative_slope, self.output.allocate(len(x)).ravel())

    def backward(self, run: Pass) -> None:
        source, slope = self.sources[0], self.proto.relu_conf.negative_slope
        target, add = source.grad_target()
        _rectify_back(source.data.ravel(), slope, self.output.grad.ravel(), target.ravel(), add)


@kernel
def _rectify(x, slope, out):  # type: ignore[no-untyped-def]
    for i in range(len(x)):
        out[i] = x[i] if x[i] > 0 else np.float32(slope) * x[i] + np.float32(0)  # adding 0 turns -0 into 0


@kernel
def _rectify_back(x, slope, grad, target, add):  # type: ignore[no-untyped-def]
    for i in range(len(x)):
        value = grad[i] * (np.float32(1) if x[i] > 0 else np.float32(slope))
        target[i] = target[i] + value if add else value
