"""Losses: the layers at which a backward pass starts."""

from __future__ import annotations

import math

from ...tables.kernel import kernel
from ..blob import Buffer, Floats, Shape
from ..layer import Layer, Pass

# Smaller gradients move no weight, and their products are denormal numbers, on which processors crawl.
NEGLIGIBLE = 1e-15


class Loss(Layer):
    source_counts = (2, 2)
    differentiable = skippable = False

    def labels(self, run: Pass) -> Floats | None:
        """The labels that the second source carries. Only a pass that does not train may go without."""
        labels = self.sources[1].labels
        if labels is None and run.training:
            raise self.error(f"training needs labels, and its source {self.proto.srclayers[1]!r} has none")
        if labels is not None and len(labels) != len(self.sources[0].data):
            raise self.error(f"it has {len(self.sources[0].data)} rows of scores, and {len(labels)} labels")
        return labels

    def wants_backward(self, run: Pass) -> bool:
        return not run.cd_k


class LogisticLoss(Loss):
    """Cross-entropy of a logit against a label from 0 to 1. The output is the probability."""

    def setup(self) -> Shape:
        if self.sources[0].size != 1:
            raise self.error(f"its first source must give one logit a row, and gives {list(self.sources[0].shape)}")
        self._grad = Buffer(())
        return (1,)

    def forward(self, run: Pass) -> None:
        logits, labels, outcome = self.sources[0].data.ravel(), self.labels(run), run.outcome
        scores = self.output.allocate(len(logits)).ravel()
        known = scores[:0] if labels is None else labels
        loss, right, wrong_label = _logistic(logits, known, run.scale, scores, self._grad(len(logits)))
        if wrong_label >= 0:
            raise self.error(f"labels must lie from 0 to 1, and one is {known[wrong_label]:g}")
        outcome.loss += loss
        if outcome.scores is None:  # of several logistic losses, the first is the one that scores
            outcome.scores = scores.copy()
            if labels is not None:
                outcome.count("logloss", loss)
                outcome.count("accuracy", right)

    def backward(self, run: Pass) -> None:
        self.sources[0].give(self._grad(len(self.output.data)))


@kernel
def _logistic(logits, labels, scale, scores, grad):  # type: ignore[no-untyped-def]
    """Returns the loss, the rows that are on the right side of a half, and a row whose label is out of range or -1."""
    loss, right, product = 0.0, 0, 1.0
    for row in range(len(logits)):
        logit = 1.0 * logits[row]
        odds = math.exp(-abs(logit))
        probability = (1 if logit >= 0 else odds) / (1 + odds)
        scores[row] = probability
        if len(labels):
            label = labels[row]
            if not 0 <= label <= 1:
                return loss, right, row
            loss += max(logit, 0) - logit * label
            product *= 1 + odds  # one logarithm serves many rows
            if product > 1e300:
                loss, product = loss + math.log(product), 1.0
            right += (logit > 0) == (label > 0.5)
            grad[row] = 0 if abs(probability - label) < NEGLIGIBLE else (probability - label) * scale
    return loss + math.log(product), right, -1
