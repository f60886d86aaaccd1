"""Layers that judge a net's scores. A backward pass starts at the losses among them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos import net_pb2 as pb
from ...tables.kernel import kernel
from ..blob import NO_FLOATS, Buffer, Floats, Shape, flat
from ..layer import Layer, Pass
from .activations import softmax

# Smaller gradients move no weight, and their products are denormal numbers, on which processors crawl.
NEGLIGIBLE = 1e-15


class Judge(Layer):
    """Compares its first source with its second."""

    source_counts = (2, 2)
    differentiable = skippable = False

    def require_labels(self) -> None:
        if not self.source_layers[1].has_labels:
            raise self.error(f"its second source must be an input layer, and {self.proto.srclayers[1]!r} has no labels")

    def labels(self, run: Pass) -> Floats | None:
        """The labels that the second source carries. Only a pass that does not train may go without."""
        labels = self.sources[1].labels
        if labels is None and run.training:
            raise self.error(f"training needs labels, and its source {self.proto.srclayers[1]!r} has none")
        if labels is not None and len(labels) != len(self.sources[0].data):
            raise self.error(f"it has {len(self.sources[0].data)} rows of scores, and {len(labels)} labels")
        return labels

    def weights(self, run: Pass) -> Floats | None:
        if run.weights is not None and run.weights.shape != (rows := len(self.sources[0].data),):
            raise self.error(f"it has {rows} rows of scores, and weights of shape {[*run.weights.shape]}")
        return run.weights

    def total(self, run: Pass, by_row: NDArray[Any]) -> float:
        weights = self.weights(run)
        return float((by_row if weights is None else by_row * weights).sum(dtype=np.float64))

    def row_scale(self, run: Pass) -> Any:
        """What multiplies each row of the gradient."""
        return np.float32(run.scale) * (1 if run.weights is None else run.weights[:, None])

    def classes(self, run: Pass) -> NDArray[np.intp] | None:
        labels, count = self.labels(run), self.sources[0].size
        if labels is None:
            return None
        if len(wrong := labels[~((labels >= 0) & (labels < count) & (labels == np.floor(labels)))]):
            raise self.error(f"labels must be whole numbers from 0 to {count - 1}, and one is {wrong[0]:g}")
        return labels.astype(np.intp)


class Loss(Judge):
    def wants_backward(self, run: Pass) -> bool:
        return not run.cd_k


class _Scoring(Loss):
    """Compares one number a row with its label."""

    def setup(self) -> Shape:
        if self.sources[0].size != 1:
            raise self.error(f"its first source must give one number a row, and gives {list(self.sources[0].shape)}")
        self.require_labels()
        self._grad = Buffer(())
        return (1,)

    def backward(self, run: Pass) -> None:
        self.sources[0].give(self._grad(len(self.output.data)))


class LogisticLoss(_Scoring):
    """Cross-entropy of a logit against a label from 0 to 1. The output is the probability."""

    def forward(self, run: Pass) -> None:
        logits, labels, outcome = self.sources[0].data.ravel(), self.labels(run), run.outcome
        scores = self.output.allocate(len(logits)).ravel()
        known, weights = (NO_FLOATS if array is None else array for array in (labels, self.weights(run)))
        loss, right, wrong_label = _logistic(logits, known, weights, run.scale, scores, self._grad(len(logits)))
        if wrong_label >= 0:
            raise self.error(f"labels must lie from 0 to 1, and one is {known[wrong_label]:g}")
        outcome.loss += loss
        if outcome.scores is None:  # of several losses, the first is the one that scores
            outcome.scores = scores.copy()
        if labels is not None:
            self.report(run, "logloss", loss)
            self.report(run, "accuracy", right)


@kernel
def _logistic(logits: Any, labels: Any, weights: Any, scale: float, scores: Any, grad: Any) -> tuple[float, float, int]:
    """Returns the loss, the rows that are on the right side of a half, and a row whose label is out of range or -1."""
    loss, right, product = 0.0, 0.0, 1.0
    for row in range(len(logits)):
        logit = 1.0 * logits[row]
        odds = math.exp(-abs(logit))
        probability = (1 if logit >= 0 else odds) / (1 + odds)
        scores[row] = probability
        if len(labels):
            label = labels[row]
            if not 0 <= label <= 1:
                return loss, right, row
            weight = weights[row] if len(weights) else 1.0
            loss += weight * (max(logit, 0) - logit * label)
            if weight == 1:
                product *= 1 + odds  # one logarithm serves many rows
            else:
                loss += weight * math.log1p(odds)
            if product > 1e300:
                loss, product = loss + math.log(product), 1.0
            right += weight * ((logit > 0) == (label > 0.5))
            grad[row] = 0 if abs(probability - label) < NEGLIGIBLE else (probability - label) * scale * weight
    return loss + math.log(product), right, -1


class SquaredLoss(_Scoring):
    """Half the squared difference of a prediction and a label, in units of `spread`. The output is the prediction."""

    confs = ("squaredloss_conf",)

    def setup(self) -> Shape:
        self._center, self._spread = self.proto.squaredloss_conf.center, self.proto.squaredloss_conf.spread
        if not (math.isfinite(self._center) and 0 < self._spread < math.inf):
            raise self.error("squaredloss_conf needs a finite center, and a finite spread above 0")
        return super().setup()

    def forward(self, run: Pass) -> None:
        self.output.data = self._center + self._spread * flat(self.sources[0].data)
        predictions, labels, outcome = self.output.data.ravel(), self.labels(run), run.outcome
        if outcome.scores is None:
            outcome.scores, outcome.regression = predictions.copy(), True
        if labels is not None:
            if not np.isfinite(labels).all():
                raise self.error("labels must be finite")
            difference = np.subtract(predictions, labels, out=self._grad(len(labels)))
            error = self.total(run, np.square(difference, dtype=np.float64))
            outcome.loss += error / self._spread**2 / 2
            self.report(run, "squared_error", error)
            difference[:, None] *= self.row_scale(run) / self._spread


class SoftmaxLoss(Loss):
    """Cross-entropy of a row's scores against its class. The output is the probabilities."""

    confs = ("softmaxloss_conf",)

    def setup(self) -> Shape:
        self.require_labels()
        self._topk = _topk(self, "softmaxloss_conf.topk", self.proto.softmaxloss_conf.topk)
        self._scale = self.proto.softmaxloss_conf.scale
        if not math.isfinite(self._scale):
            raise self.error("softmaxloss_conf.scale must be finite")
        return (self.sources[0].size,)

    def forward(self, run: Pass) -> None:
        scores, self._classes = flat(self.sources[0].data), self.classes(run)
        log_totals = softmax(scores, self.output.allocate(len(scores)))
        if self._classes is not None:
            loss = self.total(run, log_totals - scores[np.arange(len(scores)), self._classes])
            run.outcome.loss += self._scale * loss
            self.report(run, "logloss", loss)
            self.report(run, "accuracy", self.total(run, _hits(scores, self._classes, self._topk)))

    def backward(self, run: Pass) -> None:
        self.sources[0].give(_softmax_grad(self.output.data, self._classes, self._scale * self.row_scale(run)))


class EuclideanLoss(Loss):
    """Half the squared distance from the second source, which gets no gradient. The output is the difference."""

    def setup(self) -> Shape:
        return (_same_size(self),)

    def forward(self, run: Pass) -> None:
        prediction, target = (flat(source.data) for source in self.sources)
        difference = np.subtract(prediction, target, out=self.output.allocate(self.rows()))
        if self.source_layers[1].proto.type == pb.kLabel and self.labels(run) is None:
            return
        error = self.total(run, np.square(difference).sum(1, dtype=np.float64))
        run.outcome.loss += error / 2
        self.report(run, "squared_error", error)

    def backward(self, run: Pass) -> None:
        self.sources[0].give(self.output.data * self.row_scale(run))


class ContrastiveLoss(Loss):
    """For two towers. Each query must pick its own row's item out of the batch, by a softmax over cosines.

    Every row is a true pair, so there are no labels. The output is each pair's cosine.
    """

    confs = ("contrastiveloss_conf",)
    needs_all_rows = True

    def setup(self) -> Shape:
        conf = self.proto.contrastiveloss_conf
        if not 0 < conf.temperature < math.inf:
            raise self.error(f"contrastiveloss_conf.temperature is {conf.temperature:g}; set it above 0")
        self._sharpness = np.float32(1 / conf.temperature)
        self._topk = self.positive("contrastiveloss_conf.topk", conf.topk)
        _same_size(self)
        return (1,)

    def forward(self, run: Pass) -> None:
        if run.weights is not None:
            raise self.error("it cannot weigh rows; train it without a weight column")
        rows = self.rows()
        vectors = [flat(source.data) for source in self.sources]
        self._norms = [np.sqrt(np.square(x).sum(1, keepdims=True) + np.float32(1e-12)) for x in vectors]
        queries, items = self._units = [x / norm for x, norm in zip(vectors, self._norms, strict=True)]
        self.output.allocate(rows)[:, 0] = cosines = (queries * items).sum(1)
        if run.type == pb.PASS_METRIC or not rows:  # only vectors are wanted, and what follows is rows squared
            self._shares = np.zeros((0, 0), np.float32)
            return
        scores = (queries * self._sharpness) @ items.T
        if run.type in (pb.PASS_TEST, pb.PASS_METRIC_TRAIN):
            # A tie counts against the query, or a net that maps everything to one point would be perfect.
            # So does NaN. An item that several rows hold counts once, unless it is the only one.
            firsts, kinds = _distinct(items)
            distinct, own = scores[:, firsts], kinds.reshape(rows, 1)
            rivals = (~(distinct < np.take_along_axis(distinct, own, 1))).sum(1) - 1
            if len(firsts) == 1:
                rivals += rows - 1
            self.report(run, "nearest_neighbour_error", (rivals > 0).sum())
            self.report(run, f"recall@{self._topk}", (rivals < self._topk).sum())
        self._shares = scores
        run.outcome.loss += float((softmax(scores, self._shares) - cosines * self._sharpness).sum())

    def backward(self, run: Pass) -> None:
        grad = _softmax_grad(self._shares, np.arange(len(self._shares)), self._sharpness * run.scale)
        unit_grads = grad @ self._units[1], grad.T @ self._units[0]
        for source, unit, norm, unit_grad in zip(self.sources, self._units, self._norms, unit_grads, strict=True):
            source.give((unit_grad - unit * (unit * unit_grad).sum(1, keepdims=True)) / norm)


class Accuracy(Judge):
    """Counts the rows whose class is among the `topk` highest scores. The output is the scores."""

    confs = ("argsort_conf",)

    def setup(self) -> Shape:
        self.require_labels()
        self._topk = _topk(self, "argsort_conf.topk", self.proto.argsort_conf.topk)
        return (self.sources[0].size,)

    def forward(self, run: Pass) -> None:
        self.output.data = flat(self.sources[0].data)
        if (classes := self.classes(run)) is not None:
            self.report(run, "accuracy", self.total(run, _hits(self.output.data, classes, self._topk)))


class ArgSort(Layer):
    confs = ("argsort_conf",)
    differentiable = False

    def setup(self) -> Shape:
        return (_topk(self, "argsort_conf.topk", self.proto.argsort_conf.topk),)

    def forward(self, run: Pass) -> None:
        descending = np.argsort(flat(self.sources[0].data), axis=1, kind="stable")[:, ::-1]
        self.output.allocate(len(descending))[...] = descending[:, : self.output.size]


def _distinct(units: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """One row of each distinct unit vector, and for every row which of those it is.

    BLAS may round the same item differently in another row, so neighbours along one direction are compared loosely.
    """
    order = np.argsort(units @ np.sin(np.arange(1, units.shape[1] + 1)))
    starts = np.append(True, ~(np.abs(np.diff(units[order], axis=0)) < 1e-5).all(1))
    return order[starts], (np.cumsum(starts) - 1)[np.argsort(order)]


def _topk(layer: Layer, name: str, topk: int) -> int:
    if not 1 <= topk <= layer.sources[0].size:
        raise layer.error(f"{name} is {topk}; set it from 1 to {layer.sources[0].size}")
    return topk


def _same_size(layer: Layer) -> int:
    first, second = layer.sources
    if first.size != second.size:
        raise layer.error(f"its sources must be of one size, and are {list(first.shape)} and {list(second.shape)}")
    return first.size


def _hits(scores: Floats, classes: NDArray[np.intp], topk: int) -> NDArray[np.bool_]:
    """Of equal scores the higher class wins, as in SINGA."""
    own = scores[np.arange(len(scores)), classes][:, None]
    ahead = np.where(np.arange(scores.shape[1]) > classes[:, None], ~(scores < own), ~(scores <= own))
    return ahead.sum(1) < topk


def _softmax_grad(probabilities: Floats, classes: NDArray[np.intp] | None, scale: Any) -> Floats:
    grad = np.where(probabilities < NEGLIGIBLE, np.float32(0), probabilities)
    grad[np.arange(len(grad)), classes] -= 1
    grad *= scale
    return grad
