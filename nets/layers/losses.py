"""Losses on numbers, and the base classes of all losses and metrics. A backward pass starts at the losses."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos import net_pb2 as pb
from ...protos.errors import InputError
from ...tables.kernels.jit import kernel
from ..blob import NO_FLOATS, Buffer, Floats, Shape, flat
from ..layer import Layer, PassContext

# Smaller gradients move no weight, and their products are denormal numbers, on which processors crawl.
NEGLIGIBLE = 1e-15


class MetricLayer(Layer):
    """A layer that compares its first source with its second, and reports metrics."""

    source_counts = (2, 2)
    differentiable = skippable = False

    def require_labels(self) -> None:
        if not self.source_layers[1].has_labels:
            raise self.error(f"its second source must be an input layer, and {self.proto.srclayers[1]!r} has no labels")
        if self.context.schema and self.context.schema.labels:
            raise self.error("it takes one label, and the data has several; use a kTaskLoss")

    def labels(self, run: PassContext) -> Floats | None:
        """Return the second source's labels, [rows]. Only a pass that does not train may have None."""
        labels = self.sources[1].labels
        if labels is None and run.training:
            raise self.error(f"training needs labels, and its source {self.proto.srclayers[1]!r} has none")
        if labels is not None and len(labels) != len(self.sources[0].data):
            raise self.error(f"it has {len(self.sources[0].data)} rows of scores, and {len(labels)} labels")
        return labels

    def weights(self, run: PassContext) -> Floats | None:
        """Return the rows' weights, [rows], or None if they have none."""
        rows = len(self.sources[0].data)
        if run.weights is not None and run.weights.shape != (rows,):
            raise self.error(f"it has {rows} rows of scores, and weights of shape {[*run.weights.shape]}")
        return run.weights

    def total(self, run: PassContext, by_row: NDArray[Any]) -> float:
        """Sum one number a row, each times its row's weight."""
        weights = self.weights(run)
        return float((by_row if weights is None else by_row * weights).sum(dtype=np.float64))

    def row_scale(self, run: PassContext) -> Any:
        """Return what multiplies each row of the gradient: a scalar, or [rows, 1] if the rows have weights."""
        return np.float32(run.scale) * (1 if run.weights is None else run.weights[:, None])


class Loss(MetricLayer):
    """A metric layer that adds to the pass's loss, and starts a backward pass."""

    def wants_backward(self, run: PassContext) -> bool:
        return not run.cd_k


class _ScalarLoss(Loss):
    """A loss that compares one number a row with its label. Its forward pass also computes the gradient."""

    def setup(self) -> Shape:
        if self.sources[0].size != 1:
            raise self.error(f"its first source must give one number a row, and gives {list(self.sources[0].shape)}")
        self.require_labels()
        self._grad = Buffer(())
        return (1,)

    def backward(self, run: PassContext) -> None:
        self.sources[0].give(self._grad(len(self.output.data)))


class LogisticLoss(_ScalarLoss):
    """The cross-entropy of a logit against a label from 0 to 1. The output is the probability."""

    def forward(self, run: PassContext) -> None:
        logits = self.sources[0].data.ravel()
        labels = self.labels(run)
        outcome = run.outcome
        scores = self.output.allocate(len(logits)).ravel()
        known, weights = (NO_FLOATS if array is None else array for array in (labels, self.weights(run)))
        loss, right, wrong_label = logistic(logits, known, weights, run.scale, scores, self._grad(len(logits)))
        if wrong_label >= 0:
            raise self.label_error(known[wrong_label])
        outcome.loss += loss
        if outcome.scores is None:  # of several losses, the first is the one that scores
            outcome.scores = scores.copy()
        if labels is not None:
            self.report(run, "logloss", loss)
            self.report(run, "accuracy", right)

    def label_error(self, label: float) -> InputError:
        return self.error(f"labels must lie from 0 to 1, and one is {label:g}")


@kernel
def logistic(logits: Any, labels: Any, weights: Any, scale: float, scores: Any, grad: Any) -> tuple[float, float, int]:
    """Fill `scores` with probabilities and, if there are labels, `grad` with the loss's gradient.

    Returns the loss, the rows that are on the right side of a half, and a row whose label is out of range or -1.
    """
    loss = 0.0
    right = 0.0
    product = 1.0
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
                loss = loss + math.log(product)
                product = 1.0
            right += weight * ((logit > 0) == (label > 0.5))
            grad[row] = 0 if abs(probability - label) < NEGLIGIBLE else (probability - label) * scale * weight
    return loss + math.log(product), right, -1


class SquaredLoss(_ScalarLoss):
    """Half the squared difference of a prediction and a label, in units of `spread`. The output is the prediction."""

    confs = ("squaredloss_conf",)

    def setup(self) -> Shape:
        self._center = self.proto.squaredloss_conf.center
        self._spread = self.proto.squaredloss_conf.spread
        if not (math.isfinite(self._center) and 0 < self._spread < math.inf):
            raise self.error("squaredloss_conf needs a finite center, and a finite spread above 0")
        return super().setup()

    def forward(self, run: PassContext) -> None:
        self.output.data = self._center + self._spread * flat(self.sources[0].data)
        predictions = self.output.data.ravel()
        labels = self.labels(run)
        outcome = run.outcome
        if outcome.scores is None:
            outcome.scores = predictions.copy()
            outcome.regression = True
        if labels is not None:
            if not np.isfinite(labels).all():
                raise self.label_error()
            difference = np.subtract(predictions, labels, out=self._grad(len(labels)))
            error = self.total(run, np.square(difference, dtype=np.float64))
            outcome.loss += error / self._spread**2 / 2
            self.report(run, "squared_error", error)
            difference[:, None] *= self.row_scale(run) / self._spread

    def label_error(self) -> InputError:
        return self.error("labels must be finite")


class EuclideanLoss(Loss):
    """Half the squared distance from the second source, which gets no gradient. The output is the difference."""

    def setup(self) -> Shape:
        return (same_size(self),)

    def forward(self, run: PassContext) -> None:
        prediction, target = (flat(source.data) for source in self.sources)
        difference = np.subtract(prediction, target, out=self.output.allocate(self.rows()))
        if self.source_layers[1].proto.type == pb.kLabel and self.labels(run) is None:
            return
        error = self.total(run, np.square(difference).sum(1, dtype=np.float64))
        run.outcome.loss += error / 2
        self.report(run, "squared_error", error)

    def backward(self, run: PassContext) -> None:
        self.sources[0].give(self.output.data * self.row_scale(run))


def same_size(layer: Layer) -> int:
    """Return the size of a row of the layer's two sources. Raises InputError if they differ."""
    first, second = layer.sources
    if first.size != second.size:
        raise layer.error(f"its sources must be of one size, and are {list(first.shape)} and {list(second.shape)}")
    return first.size
