"""A layer with no counterpart on the device, such as a user's: its own code runs on the CPU, between two copies."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...blob import NO_FLOATS
from ...layer import PassContext
from .op import DevicePass, Op, Staged


class CpuFallback(Op):
    """Runs the layer's own `forward` and `backward` on the CPU, inside autograd."""

    recordable = False

    def stage(self, run: PassContext) -> Staged:
        self.run = run
        return {}

    def __call__(self, state: DevicePass, *sources: Tensor) -> tuple[Tensor, ...]:
        handle, *outputs = _RunOnCpu.apply(self, *sources, *self.params(state))
        state.start_backward(handle, handle)  # a loss wants a backward pass though nothing reads it
        return tuple(outputs)


class _RunOnCpu(torch.autograd.Function):
    """Downloads a layer's sources or gradients, runs the layer, and uploads its results."""

    @staticmethod
    def forward(ctx: Any, op: CpuFallback, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.op = op
        layer = op.layer
        ctx.set_materialize_grads(False)
        for source, data in op.device.download(dict(zip(layer.sources, inputs, strict=False))).items():
            source.data = data
        layer.forward(op.run)
        return torch.empty(0, device=op.device.torch_device), *(op.device.upload(blob.data) for blob in layer.blobs())

    @staticmethod
    def backward(ctx: Any, _: Tensor, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        op = ctx.op
        layer = op.layer
        given = op.device.download({b: grad for b, grad in zip(layer.blobs(), grads, strict=True) if grad is not None})
        for blob in (*layer.sources, *layer.blobs()):
            blob.grad = given.get(blob, NO_FLOATS)
        if not layer.wants_backward(op.run):
            return (None,) * len(ctx.needs_input_grad)
        layer.backward(op.run)
        found: list[Tensor | None] = []
        for holder in (*layer.sources, *layer.params):
            found.append(None if holder.grad is NO_FLOATS else op.device.upload(holder.grad))
            if holder in layer.sources:
                holder.grad = NO_FLOATS  # a source that is named twice holds the sum already
        return None, *found
