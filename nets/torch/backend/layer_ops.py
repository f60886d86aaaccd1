"""The ops between a net's inputs and its losses. Each mirrors the layer of the same name.

A result need only have the right values in each row: the caller reshapes it.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ....protos.net_pb2 import kCudnnPool
from ...layer import PassContext
from .op import DevicePass, Op, Staged, random_counter, uniform


def side_by_side(sources: tuple[Tensor, ...]) -> Tensor:
    """Flatten each source's rows, and join them into [rows, features]."""
    return sources[0].flatten(1) if len(sources) == 1 else torch.cat([x.flatten(1) for x in sources], 1)


class Identity(Op):
    def __call__(self, state: DevicePass, x: Tensor) -> Tensor:
        return x


class InnerProduct(Op):
    def __call__(self, state: DevicePass, *sources: Tensor) -> Tensor:
        x = side_by_side(sources)
        weight, *bias = self.params(state)
        if self.layer.proto.innerproduct_conf.transpose:
            weight = weight.T
        if not self.bf16 or len(weight) == 1:
            return functional.linear(x, weight, *bias)
        return sum(bias, functional.linear(self.factor(x), self.factor(weight)).float())


class SparseInnerProduct(Op):
    def setup(self) -> None:
        self._columns = self.device.upload(self.layer.columns.ravel())

    def __call__(self, state: DevicePass, x: Tensor) -> Tensor:
        weight, *bias = self.params(state)
        return sum(bias, (x.flatten(1).index_select(1, self._columns).unflatten(1, weight.shape) * weight).sum(2))


class Sum(Op):
    def __call__(self, state: DevicePass, *sources: Tensor) -> Tensor:
        return sum(self.params(state), side_by_side(sources).sum(1, keepdim=True))


class FM(Op):
    def __call__(self, state: DevicePass, x: Tensor) -> Tensor:
        return (x.sum(1).square() - x.square().sum(1)).sum(1) / 2


class Cross(Op):
    """The cross network. As on the CPU, every x is `gain * x0 + shift`."""

    def __call__(self, state: DevicePass, *sources: Tensor) -> Tensor:
        weight, bias = self.params(state)
        dots = functional.linear(self.factor(side_by_side(sources)), self.factor(weight)).float()
        gain = dots.new_ones(len(dots))
        shift = torch.zeros_like(bias[0])
        for depth in range(len(bias)):
            gain = gain + gain * dots[:, depth] + weight[depth] @ shift
            shift = shift + bias[depth]
        return gain[:, None] * dots[:, len(bias) :] + weight[len(bias) :] @ shift


class ReLU(Op):
    def __call__(self, state: DevicePass, x: Tensor) -> Tensor:
        return functional.leaky_relu(x, self.layer.slope) if self.layer.slope else x.relu()


class Sigmoid(Op):
    def __call__(self, state: DevicePass, x: Tensor) -> Tensor:
        return x.sigmoid()


class Tanh(Op):
    def __call__(self, state: DevicePass, x: Tensor) -> Tensor:
        return self.layer.height * (self.layer.slope * x).tanh()


class Softmax(Op):
    def __call__(self, state: DevicePass, x: Tensor) -> Tensor:
        return x.flatten(1).unflatten(1, (self.layer.proto.softmax_conf.num_softmax_per_instance, -1)).softmax(2)


class Dropout(Op):
    def stage(self, run: PassContext) -> Staged:
        drops = run.training and not run.cd_k
        return {"first": random_counter(self.layer, run, self.layer.output.size)} if drops else {}

    def __call__(self, state: DevicePass, x: Tensor) -> Tensor:
        first = self.staged(state, "first")
        ratio = self.layer.proto.dropout_conf.dropout_ratio
        return x if first is None else x * ((uniform(first, x.shape) >= ratio) / (1 - ratio))


class Convolution(Op):
    def __call__(self, state: DevicePass, x: Tensor) -> Tensor:
        w = self.layer.window
        weight, *bias = self.params(state)
        images = x.reshape(len(x), *self.layer.image_shape())
        filters = weight.unflatten(1, (-1, w.height, w.width))
        out = functional.conv2d(
            self.factor(images), self.factor(filters), None, (w.stride_y, w.stride_x), (w.pad_y, w.pad_x)
        )
        return out.float() + bias[0][:, None, None] if bias else out.float()


class Pooling(Op):
    """Pools after padding by itself, since PyTorch's pools allow only half a window of padding."""

    def __call__(self, state: DevicePass, x: Tensor) -> Tensor:
        proto = self.layer.proto
        w = self.layer.window
        images = x.reshape(len(x), *self.layer.image_shape())
        size = (w.height, w.width)
        stride = (w.stride_y, w.stride_x)
        margins = (w.pad_x, w.pad_x, w.pad_y, w.pad_y)

        def padded(planes: Tensor, value: float) -> Tensor:
            return functional.pad(planes, margins, value=value) if any(margins) else planes

        if proto.pooling_conf.pool == proto.pooling_conf.MAX:
            return functional.max_pool2d(padded(images, -torch.inf), size, stride)
        means = functional.avg_pool2d(padded(images, 0), size, stride)
        if proto.type != kCudnnPool or not any(margins):
            return means
        return means / functional.avg_pool2d(padded(x.new_ones(1, *images.shape[2:]), 0), size, stride)


class LRN(Op):
    def __call__(self, state: DevicePass, x: Tensor) -> Tensor:
        conf = self.layer.proto.lrn_conf
        images = x.reshape(len(x), *self.layer.image_shape())
        reach = conf.local_size // 2
        squares = functional.pad(images.square().flatten(2), (0, 0, reach, reach))
        means = functional.avg_pool2d(squares[:, None], (conf.local_size, 1), 1).reshape(images.shape)
        return images * (conf.knorm + conf.alpha * means) ** -conf.beta


class Slice(Op):
    def __call__(self, state: DevicePass, x: Tensor) -> tuple[Tensor, ...]:
        conf = self.layer.proto.slice_conf
        if len(x) % conf.num_slices and not conf.slice_dim:
            raise self.layer.error(f"axis 0 has {len(x)} values, which {conf.num_slices} slices do not divide")
        return x.tensor_split(conf.num_slices, conf.slice_dim)


class Concate(Op):
    def __call__(self, state: DevicePass, *sources: Tensor) -> Tensor:
        return torch.cat(sources, self.layer.proto.concate_conf.concate_dim)


class ArgSort(Op):
    def __call__(self, state: DevicePass, x: Tensor) -> Tensor:
        return x.flatten(1).argsort(dim=1, stable=True).flip(1)[:, : self.layer.output.size].float()
