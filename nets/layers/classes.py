"""Layers that read a row as one score for each class."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..blob import Floats, Shape, flat
from ..layer import Layer, PassContext
from .activations import softmax
from .losses import NEGLIGIBLE, Loss, MetricLayer


class SoftmaxLoss(Loss):
    """The cross-entropy of a row's scores against its class. The output is the probabilities."""

    confs = ("softmaxloss_conf",)

    def setup(self) -> Shape:
        self.require_labels()
        self._topk = _topk(self, "softmaxloss_conf.topk", self.proto.softmaxloss_conf.topk)
        self._scale = self.proto.softmaxloss_conf.scale
        if not math.isfinite(self._scale):
            raise self.error("softmaxloss_conf.scale must be finite")
        return (self.sources[0].size,)

    def forward(self, run: PassContext) -> None:
        scores = flat(self.sources[0].data)
        self._classes = _classes(self, run)
        log_totals = softmax(scores, self.output.allocate(len(scores)))
        if self._classes is not None:
            loss = self.total(run, log_totals - scores[np.arange(len(scores)), self._classes])
            run.outcome.loss += self._scale * loss
            self.report(run, "logloss", loss)
            self.report(run, "accuracy", self.total(run, _hits(scores, self._classes, self._topk)))

    def backward(self, run: PassContext) -> None:
        self.sources[0].give(softmax_grad(self.output.data, self._classes, self._scale * self.row_scale(run)))


class Accuracy(MetricLayer):
    """Counts the rows whose class is among the `topk` highest scores. The output is the scores."""

    confs = ("argsort_conf",)

    def setup(self) -> Shape:
        self.require_labels()
        self._topk = _topk(self, "argsort_conf.topk", self.proto.argsort_conf.topk)
        return (self.sources[0].size,)

    def forward(self, run: PassContext) -> None:
        self.output.data = flat(self.sources[0].data)
        if (classes := _classes(self, run)) is not None:
            self.report(run, "accuracy", self.total(run, _hits(self.output.data, classes, self._topk)))


class ArgSort(Layer):
    """Outputs the indices of each row's `topk` largest values, the largest first."""

    confs = ("argsort_conf",)
    differentiable = False

    def setup(self) -> Shape:
        return (_topk(self, "argsort_conf.topk", self.proto.argsort_conf.topk),)

    def forward(self, run: PassContext) -> None:
        descending = np.argsort(flat(self.sources[0].data), axis=1, kind="stable")[:, ::-1]
        self.output.allocate(len(descending))[...] = descending[:, : self.output.size]


def softmax_grad(probabilities: Floats, classes: NDArray[np.intp] | None, scale: Any) -> Floats:
    """Return the cross-entropy's gradient with respect to the scores, [rows, classes], times `scale`."""
    grad = np.where(probabilities < NEGLIGIBLE, np.float32(0), probabilities)
    grad[np.arange(len(grad)), classes] -= 1
    grad *= scale
    return grad


def _classes(layer: MetricLayer, run: PassContext) -> NDArray[np.intp] | None:
    """Return the labels as class numbers, or None if there are none. Raises InputError if one is not a class."""
    labels = layer.labels(run)
    count = layer.sources[0].size
    if labels is None:
        return None
    valid = (labels >= 0) & (labels < count) & (labels == np.floor(labels))
    if not valid.all():
        raise layer.error(f"labels must be whole numbers from 0 to {count - 1}, and one is {labels[~valid][0]:g}")
    return labels.astype(np.intp)


def _topk(layer: Layer, name: str, topk: int) -> int:
    if not 1 <= topk <= layer.sources[0].size:
        raise layer.error(f"{name} is {topk}; set it from 1 to {layer.sources[0].size}")
    return topk


def _hits(scores: Floats, classes: NDArray[np.intp], topk: int) -> NDArray[np.bool_]:
    """Say of each row whether its class is among the `topk`. Of equal scores the higher class wins, as in SINGA."""
    label_scores = scores[np.arange(len(scores)), classes][:, None]
    ahead = np.where(np.arange(scores.shape[1]) > classes[:, None], ~(scores < label_scores), ~(scores <= label_scores))
    return ahead.sum(1) < topk
