"""The ops of losses and metrics. The device makes the gradients; the layer checks labels and reports, on the CPU."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from ....protos import net_pb2 as pb
from ...layer import PassContext
from .op import DevicePass, Op, Staged, random_counter, uniform


class MetricLayer(Op):
    """Fetches its sources, on which the layer's own forward pass then computes the metrics."""

    reads_second: ClassVar[bool] = False  # its values, and not just its labels

    def __call__(self, state: DevicePass, first: Tensor, second: Tensor) -> Tensor:
        state.to_fetch[self, 0] = first
        if self.reads_second:
            state.to_fetch[self, 1] = second
        return self.compare(state, first.flatten(1), second.flatten(1))

    def compare(self, state: DevicePass, first: Tensor, second: Tensor) -> Tensor:
        """Return the output from the flattened sources. A loss also starts the backward pass here."""
        return first

    def finish(self, run: PassContext, fetched: Mapping[Any, NDArray[Any]]) -> None:
        for index in (0, 1) if self.reads_second else (0,):
            self.layer.sources[index].data = fetched[self, index]
        self.layer.forward(run)


class _RowLoss(MetricLayer):
    """A loss whose gradient in each row follows from that row's output and label."""

    def stage(self, run: PassContext) -> Staged:
        if not run.training or run.cd_k:
            return {}
        labels = self.layer.sources[1].labels
        if labels is None and not self.reads_second:
            self.layer.labels(run)  # which says that they are missing
        return {"labels": None if self.reads_second else labels, "weights": run.weights}

    def compare(self, state: DevicePass, first: Tensor, second: Tensor) -> Tensor:
        output = self.output(first.detach(), second.detach())
        weights = self.staged(state, "weights")
        if state.training and not state.cd_k:
            if weights is not None and len(weights) != len(first):
                raise self.layer.error(f"it has {len(first)} rows of scores, and weights of shape {[*weights.shape]}")
            scale = state.scale if weights is None else state.scale * weights[:, None]
            state.start_backward(first, self.grad(output, self.staged(state, "labels")) * scale)
        return output

    def output(self, first: Tensor, second: Tensor) -> Tensor:
        raise NotImplementedError

    def grad(self, output: Tensor, labels: Tensor) -> Tensor:
        """Return the gradient of each row's loss with respect to the first source."""
        return output - labels[:, None]


class SquaredLoss(_RowLoss):
    def output(self, first: Tensor, second: Tensor) -> Tensor:
        conf = self.layer.proto.squaredloss_conf
        return conf.center + conf.spread * first

    def grad(self, output: Tensor, labels: Tensor) -> Tensor:
        return super().grad(output, labels) / self.layer.proto.squaredloss_conf.spread


class LogisticLoss(_RowLoss):
    def output(self, first: Tensor, second: Tensor) -> Tensor:
        return first.sigmoid()


class SoftmaxLoss(_RowLoss):
    def output(self, first: Tensor, second: Tensor) -> Tensor:
        return first.softmax(1)

    def grad(self, output: Tensor, labels: Tensor) -> Tensor:
        """Subtract one-hot labels. Indexing by a wrong one would end the CUDA context before `finish` could name it."""
        one_hot = labels[:, None] == torch.arange(output.shape[1], device=output.device)
        return (output - one_hot.float()) * self.layer.proto.softmaxloss_conf.scale


class EuclideanLoss(_RowLoss):
    reads_second = True

    def output(self, first: Tensor, second: Tensor) -> Tensor:
        return first - second

    def grad(self, output: Tensor, labels: Tensor) -> Tensor:
        return output


class ContrastiveLoss(MetricLayer):
    """The two-tower loss. Its work is rows squared, so the CPU repeats it only for a pass that wants its metrics."""

    reads_second = True

    def compare(self, state: DevicePass, first: Tensor, second: Tensor) -> Tensor:
        queries, items = (x * (x.square().sum(1, keepdim=True) + 1e-12).rsqrt() for x in (first, second))
        cosines = (queries * items).sum(1)
        sharpness = 1 / self.layer.proto.contrastiveloss_conf.temperature
        if state.training:
            loss = ((queries * sharpness @ items.T).logsumexp(1) - cosines * sharpness).sum()
            state.to_fetch[self, "loss"] = loss
            if not state.cd_k:
                state.start_backward(loss, state.scale)
        return cosines

    def finish(self, run: PassContext, fetched: Mapping[Any, NDArray[Any]]) -> None:
        if run.training and run.type != pb.PASS_METRIC_TRAIN and run.weights is None:
            run.outcome.loss += float(fetched[self, "loss"])
        else:
            super().finish(run, fetched)


class RBMHidden(Op):
    """Runs the Gibbs chain, and gives the params of both of an RBM's layers their contrastive divergence."""

    def stage(self, run: PassContext) -> Staged:
        if run.training:
            self.layer.wants_backward(run)  # which refuses any other algorithm
        if run.type == pb.PASS_METRIC:
            return {}
        steps = run.cd_k if run.training else 1
        return {draw: random_counter(self.layer, run, self.layer.output.size, draw) for draw in range(2 * steps)}

    def __call__(self, state: DevicePass, data: Tensor) -> Tensor:
        weight, *bias = self.params(state)
        visible_bias = [state.params[param] for param in self.layer.source_layers[0].params[1:]]
        gaussian = self.layer.proto.rbm_conf.gaussian

        def up(visible: Tensor) -> Tensor:
            sums = sum(bias, visible @ weight.T)
            return sums if gaussian else sums.sigmoid()

        with torch.no_grad():
            first = hidden = up(data)
            visible = data
            step = 0
            while (draw := self.staged(state, 2 * step)) is not None:
                draws = uniform(draw, hidden.shape)
                if gaussian:
                    angles = uniform(self.staged(state, 2 * step + 1), hidden.shape) * (2 * math.pi)
                    sample = hidden + (-2 * (-draws).log1p()).sqrt() * angles.cos()
                else:
                    sample = (draws < hidden).float()
                visible = sum(visible_bias, sample @ weight).sigmoid()
                if step == 0:
                    state.to_fetch[self, "error"] = (data - visible).square().sum(dtype=torch.float64)
                hidden = up(visible)
                step += 1
        if state.training:
            state.start_backward(weight, (hidden.T @ visible - first.T @ data) * state.scale)
            for biases, change in ((bias, hidden - first), (visible_bias, visible - data)):
                for param in biases:
                    state.start_backward(param, change.sum(0) * state.scale)
        return first

    def finish(self, run: PassContext, fetched: Mapping[Any, NDArray[Any]]) -> None:
        if (self, "error") in fetched:
            error = float(fetched[self, "error"])
            run.outcome.loss += error
            self.layer.report(run, "squared_error", error)
