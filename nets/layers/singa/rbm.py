"""A restricted Boltzmann machine: a visible and a hidden layer that name each other and share one weight."""

from __future__ import annotations

import numpy as np

from ....protos.net_pb2 import PASS_METRIC
from ...blob import Floats, Shape, flat
from ...layer import Layer, PassContext
from ...params import Param
from ..activations import sigmoid


class _RBMLayer(Layer):
    """What the visible and the hidden layer share: their params, and their activation."""

    confs = ("rbm_conf",)
    differentiable = skippable = False

    def add_params(self, visible: int, biases: int) -> None:
        conf = self.proto.rbm_conf
        self.weight = self.add_param(self.positive("rbm_conf.hdim", conf.hdim), visible, role="weight")
        self.bias: Param | None = self.add_param(biases, role="bias") if conf.bias_term else None

    def activate(self, sums: Floats) -> Floats:
        """Add the bias to `sums` and, unless the units are gaussian, take the sigmoid, all in place."""
        if self.bias is not None:
            sums += self.bias.value
        return sums if self.proto.rbm_conf.gaussian else sigmoid(sums, sums)

    def wants_backward(self, run: PassContext) -> bool:
        if not run.cd_k:
            raise self.error("it is trained by contrastive divergence; set train_one_batch { alg: kCD }")
        return True

    def set_bias_grad(self, run: PassContext, first: Floats, last: Floats) -> None:
        if self.bias is not None:
            self.bias.grad[...] = (last - first).sum(0) * run.scale


class Visible(_RBMLayer):
    """An RBM's visible layer, which outputs its input. The hidden one leaves its last reconstruction in `last`."""

    source_counts = (2, 2)

    def setup(self) -> Shape:
        hidden = self.source_layers[1]
        if not isinstance(hidden, Hidden) or hidden.source_layers != [self]:
            raise self.error("its sources must be its input, and then a kRBMHid layer that reads it")
        if self.proto.rbm_conf.gaussian:
            raise self.error("only hidden units can be gaussian")
        self.add_params(self.sources[0].size, self.sources[0].size)
        self.last: Floats
        return (self.sources[0].size,)

    def forward(self, run: PassContext) -> None:
        self.output.data = flat(self.sources[0].data)

    def backward(self, run: PassContext) -> None:
        self.weight.grad.fill(0)  # the hidden layer's use of the weight holds the whole gradient
        self.set_bias_grad(run, self.output.data, self.last)


class Hidden(_RBMLayer):
    """An RBM's hidden layer, which runs the Gibbs chain.

    Its output is the hidden units' probabilities given the input, or their means if they are gaussian.
    """

    def setup(self) -> Shape:
        visible = self.source_layers[0]
        units = self.proto.rbm_conf.hdim
        if not isinstance(visible, Visible) or visible.source_layers[1] is not self:
            raise self.error("its source must be the kRBMVis layer that names it")
        if units != visible.proto.rbm_conf.hdim:
            raise self.error(f"its hdim is {units}, and that of {visible.name!r} is {visible.proto.rbm_conf.hdim}")
        self._visible = visible
        self.add_params(self.sources[0].size, units)
        if len({param.proto.share_from or param.name for param in (self.weight, visible.weight)}) > 1:
            raise self.error(f"its weight must have share_from: {visible.weight.name!r}")
        return (units,)

    def forward(self, run: PassContext) -> None:
        data = self.sources[0].data
        weight = self.weight.value
        hidden = self.output.data = self.activate(data @ weight.T)
        if run.type == PASS_METRIC:
            return
        for step in range(max(run.cd_k, 1) if run.training else 1):
            visible = self._visible.last = self._visible.activate(self._sample(hidden, run, step) @ weight)
            if step == 0:
                error = float(np.square(data - visible).sum(dtype=np.float64))
                run.outcome.loss += error
                self.report(run, "squared_error", error)
            if run.training:
                hidden = self._last = self.activate(visible @ weight.T)

    def _sample(self, hidden: Floats, run: PassContext, step: int) -> Floats:
        draws = self.uniform(run, np.empty_like(hidden), 2 * step)
        if not self.proto.rbm_conf.gaussian:
            return (draws < hidden).astype(np.float32)
        angles = self.uniform(run, np.empty_like(hidden), 2 * step + 1) * np.float32(2 * np.pi)
        return hidden + np.sqrt(-2 * np.log1p(-draws)) * np.cos(angles)  # Box and Muller's normal numbers

    def backward(self, run: PassContext) -> None:
        hidden = np.concatenate((self._last, -self.output.data)) * np.float32(run.scale)
        np.matmul(hidden.T, np.concatenate((self._visible.last, self.sources[0].data)), out=self.weight.grad)
        self.set_bias_grad(run, self.output.data, self._last)
