"""The loss of a two-tower net, whose negatives are the other rows of the batch."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from ...protos import net_pb2 as pb
from ..blob import Floats, Shape, flat
from ..layer import PassContext
from .activations import softmax
from .classes import softmax_grad
from .losses import Loss, same_size


class ContrastiveLoss(Loss):
    """A loss by which each query must pick its own row's item out of the batch, by a softmax over cosines.

    Its sources are the two towers. Every row is a true pair, so there are no labels. The output is each pair's cosine.
    """

    confs = ("contrastiveloss_conf",)
    needs_all_rows = True

    def setup(self) -> Shape:
        conf = self.proto.contrastiveloss_conf
        if not 0 < conf.temperature < math.inf:
            raise self.error(f"contrastiveloss_conf.temperature is {conf.temperature:g}; set it above 0")
        self._sharpness = np.float32(1 / conf.temperature)
        self._topk = self.positive("contrastiveloss_conf.topk", conf.topk)
        same_size(self)
        return (1,)

    def forward(self, run: PassContext) -> None:
        if run.weights is not None:
            raise self.error("it cannot weigh rows; train it without a weight column")
        rows = self.rows()
        vectors = [flat(source.data) for source in self.sources]
        self._norms = [np.sqrt(np.square(x).sum(1, keepdims=True) + np.float32(1e-12)) for x in vectors]
        queries, items = self._units = [x / norm for x, norm in zip(vectors, self._norms, strict=True)]
        cosines = (queries * items).sum(1)
        self.output.allocate(rows)[:, 0] = cosines
        if run.type == pb.PASS_METRIC or not rows:  # only vectors are wanted, and what follows is rows squared
            self._probabilities = np.zeros((0, 0), np.float32)
            return
        scores = (queries * self._sharpness) @ items.T
        if run.type in (pb.PASS_TEST, pb.PASS_METRIC_TRAIN):
            ranks = _ranks(scores, items)
            self.report(run, "nearest_neighbour_error", (ranks > 0).sum())
            self.report(run, f"recall@{self._topk}", (ranks < self._topk).sum())
        self._probabilities = scores
        run.outcome.loss += float((softmax(scores, self._probabilities) - cosines * self._sharpness).sum())

    def backward(self, run: PassContext) -> None:
        grad = softmax_grad(self._probabilities, np.arange(len(self._probabilities)), self._sharpness * run.scale)
        unit_grads = grad @ self._units[1], grad.T @ self._units[0]
        for source, unit, norm, unit_grad in zip(self.sources, self._units, self._norms, unit_grads, strict=True):
            source.give((unit_grad - unit * (unit * unit_grad).sum(1, keepdims=True)) / norm)


def _ranks(scores: Floats, items: Floats) -> NDArray[np.intp]:
    """Count, for each query, the other items that score at least as high as its true one.

    A tie counts against the query, or a net that maps everything to one point would be perfect. So does NaN.
    An item that several rows hold counts once, unless it is the only one.
    """
    firsts, inverse = _distinct(items)
    distinct = scores[:, firsts]
    true_scores = np.take_along_axis(distinct, inverse[:, None], 1)
    ranks = (~(distinct < true_scores)).sum(1) - 1
    return ranks + len(scores) - 1 if len(firsts) == 1 else ranks


def _distinct(units: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the index of one row for each distinct unit vector, and for every row which of those it equals.

    BLAS may round the same item differently in another row, so neighbours along one direction are compared loosely.
    """
    order = np.argsort(units @ np.sin(np.arange(1, units.shape[1] + 1)))
    starts = np.append(True, ~(np.abs(np.diff(units[order], axis=0)) < 1e-5).all(1))
    return order[starts], (np.cumsum(starts) - 1)[np.argsort(order)]
