"""A net whose arithmetic runs through PyTorch. Its weights and gradients are the same flat arrays as on the CPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....protos.errors import InputError
from ...blob import Blob, Floats
from ...graph import Net
from ...layer import Identity, Layer, PassContext
from ...layers import activations, classes, connections, contrastive, embedding, interactions, linear
from ...layers import inputs as input_layers
from ...layers import losses as loss_layers
from ...layers.singa import convolution, images, lrn, pooling, rbm
from ...params import Param
from . import input_ops, layer_ops, loss_ops
from .cpu_fallback import CpuFallback
from .cuda_graph import GraphReplayer
from .device import Device
from .op import DevicePass, Op

# A class stands for its subclasses too.
OPS: dict[type[Layer], type[Op]] = {
    input_layers.Input: input_ops.Input,
    input_layers.Label: input_ops.Label,
    input_layers.Dummy: input_ops.Dummy,
    images.Mnist: input_ops.Mnist,
    images.ImagePreprocess: input_ops.ImagePreprocess,
    embedding.SparseEmbedding: input_ops.SparseEmbedding,
    Identity: layer_ops.Identity,
    linear.InnerProduct: layer_ops.InnerProduct,
    linear.SparseInnerProduct: layer_ops.SparseInnerProduct,
    linear.Sum: layer_ops.Sum,
    interactions.FM: layer_ops.FM,
    interactions.Cross: layer_ops.Cross,
    activations.ReLU: layer_ops.ReLU,
    activations.Sigmoid: layer_ops.Sigmoid,
    activations.Tanh: layer_ops.Tanh,
    activations.Softmax: layer_ops.Softmax,
    activations.Dropout: layer_ops.Dropout,
    convolution.Convolution: layer_ops.Convolution,
    pooling.Pooling: layer_ops.Pooling,
    lrn.LRN: layer_ops.LRN,
    connections.Slice: layer_ops.Slice,
    connections.Concate: layer_ops.Concate,
    classes.ArgSort: layer_ops.ArgSort,
    classes.Accuracy: loss_ops.MetricLayer,
    loss_layers.LogisticLoss: loss_ops.LogisticLoss,
    loss_layers.SquaredLoss: loss_ops.SquaredLoss,
    classes.SoftmaxLoss: loss_ops.SoftmaxLoss,
    loss_layers.EuclideanLoss: loss_ops.EuclideanLoss,
    contrastive.ContrastiveLoss: loss_ops.ContrastiveLoss,
    rbm.Visible: layer_ops.Identity,
    rbm.Hidden: loss_ops.RBMHidden,
}

_WEIGHTS = "weights"
_SCALE = "scale"


def on_device(net: Net, device: str, precision: str | None = None) -> DeviceNet:
    """Return a net that runs on `device`. It takes over the layers of `net`, which must not be run again.

    `precision` is by default the net's.
    """
    return DeviceNet(net, Device(device), precision or net.precision)


class DeviceNet(Net):
    """A `Net` that runs through PyTorch, and takes and gives the same arrays on the host.

    A lookup's arrays may all be tensors on `device` instead, and then stay there.
    """

    def __init__(self, net: Net, device: Device, precision: str) -> None:
        if net._partition:
            raise InputError("through PyTorch a group divides its work by rows; set every partition_dim to 0")
        vars(self).update(vars(net))
        self.device = device
        self.precision = precision
        device.warm()
        self._program = _Program(self, net.steps)
        self.steps = [self._program]  # type: ignore[list-item]

    def output(self, layer_name: str) -> Floats:
        if layer_name not in self._program.outputs:
            return super().output(layer_name)
        return self.device.download({0: self._program.outputs[layer_name]})[0]

    def probe(self) -> float:
        raise InputError("the gradient check runs on rayps's own kernels, not through PyTorch")

    def _backward(self, run: PassContext) -> None:
        """Only adjust the gradients: `_Program.forward` has already computed them."""
        for owner in self.params:
            owner.adjust_grad()


class _Results(NamedTuple):
    outputs: dict[str, Tensor]  # by layer
    to_fetch: dict[Any, Tensor]  # what the CPU needs of this pass
    row_grads: dict[str, Tensor]  # by table: one for each key


class _Program:
    """Runs all of a net's layers as one step, forward and backward, with a single wait for the device."""

    def __init__(self, net: DeviceNet, steps: Sequence[Layer]) -> None:
        net._require_shapes()
        self._net = net
        self._device = net.device
        self._ops = [_op_class(step)(step, net.device, bf16=net.precision == "bf16") for step in steps]
        self._replayer: GraphReplayer[_Results] = GraphReplayer(net.device)
        self.outputs: dict[str, Tensor] = {}

    def forward(self, run: PassContext) -> None:
        net = self._net
        device = self._device
        grads = net.grads if run.training else None  # which also gives a layer on the CPU its params' room
        given = self._stage(run)
        positions = {name: device.upload(run.lookups[name].inverse) for name in net.tables}
        for name, inverse in positions.items():
            given["rows", name] = device.upload(run.lookups[name].values).index_select(0, inverse)
        table_grads = {name: run.lookups[name].grads for name in net.tables} if run.training else {}
        trained = {name: array for name, array in table_grads.items() if array is not None}
        settings = run.training, run.cd_k, tuple(trained)
        work = partial(self._compute, *settings)
        if device.records and all(op.recordable for op in self._ops):
            results = self._replayer(work, given, settings)
        else:
            results = work({key: device.upload(tensor) for key, tensor in given.items()})
        self.outputs = results.outputs
        to_fetch = dict(results.to_fetch)
        for name, row_grads in results.row_grads.items():
            sums: Any = trained[name]
            if not isinstance(sums, Tensor):
                sums = to_fetch["sums", name] = row_grads.new_zeros(sums.shape)
            sums.index_add_(0, positions[name], row_grads)
        fetched = device.download(to_fetch)
        for op in self._ops:
            op.finish(run, fetched)
        for name in trained:
            if ("sums", name) in fetched:
                trained[name] += fetched["sums", name]
        if grads is not None:
            grads[...] = fetched.get(_WEIGHTS, 0)

    def _stage(self, run: PassContext) -> dict[Any, Tensor]:
        """Copy the weights, the scale and what each op needs of the batch to pinned memory."""
        arrays: dict[Any, Any] = {_WEIGHTS: self._net.weights, _SCALE: np.array(run.scale, np.float32)}
        for op in self._ops:
            if op.layer.passes_labels and op.layer.sources:
                op.layer.output.labels = op.layer.sources[0].labels
            arrays |= {(op, name): array for name, array in op.stage(run).items() if array is not None}
        return {key: self._device.pin(array) for key, array in arrays.items()}

    def _compute(self, training: bool, cd_k: int, trained: Sequence[str], given: Mapping[Any, Tensor]) -> _Results:
        """Run forward and backward on the device. This is the part that a CUDA graph records."""
        net = self._net
        with torch.set_grad_enabled(training):
            weights = given[_WEIGHTS].detach().requires_grad_(training)
            rows = {name: given["rows", name].detach().requires_grad_(name in trained) for name in net.tables}
            state = DevicePass(given, self._views(weights), rows, given[_SCALE], training, cd_k)
            outputs = self._run_ops(state)
        row_grads = {}
        if state.roots:
            starts, start_grads = zip(*state.roots, strict=True)
            leaves = [weights, *(rows[name] for name in trained)]
            grad, *others = torch.autograd.grad(starts, leaves, start_grads, allow_unused=True)
            row_grads = {name: other for name, other in zip(trained, others, strict=True) if other is not None}
            if grad is not None:
                state.to_fetch[_WEIGHTS] = grad
        return _Results(outputs, {key: tensor.detach() for key, tensor in state.to_fetch.items()}, row_grads)

    def _views(self, weights: Tensor) -> dict[Param, Tensor]:
        """View the flat weights as params, by one split, whose backward pass joins all the gradients in one kernel."""
        owners = self._net.params
        views = dict(zip(owners, weights.split([owner.size for owner in owners]), strict=True)) if owners else {}
        return {param: views[owner].view(param.shape) for param, owner in self._net._owners.items()}

    def _run_ops(self, state: DevicePass) -> dict[str, Tensor]:
        values: dict[Blob, Tensor] = {}
        outputs = {}
        for op in self._ops:
            layer = op.layer
            sources = [values[blob] for blob in layer.sources]
            rows = sorted({len(x) for x in sources})
            if len(rows) > 1 and not layer.changes_rows():
                raise layer.error(f"one source has {rows[0]} rows, and another {rows[-1]}")
            result = op(state, *sources)
            for blob, x in zip(layer.blobs(), result if isinstance(result, tuple) else (result,), strict=True):
                shaped = x.reshape(len(x), *blob.shape)
                values[blob] = shaped if blob.needs_grad else shaped.detach()
            outputs[layer.name] = values[layer.blobs()[0]].detach()
        return outputs


def _op_class(step: Layer) -> type[Op]:
    if step.proto.user_type and type(step) is not Identity:  # that is what stands in for a skipped layer
        return CpuFallback
    return next((OPS[kind] for kind in type(step).__mro__ if kind in OPS), CpuFallback)
