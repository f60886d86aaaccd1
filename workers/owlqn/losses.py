"""A block's loss and gradients: through the net, or for a linear model in float64.

Raw columns that lie far from zero make a narrow valley, in which float32 logits cannot tell which point is lower.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...feeds.batch import Batch
from ...nets.blob import Floats, aligned
from ...nets.graph import Net
from ...nets.layers.losses import NEGLIGIBLE
from ...nets.params import Param
from ...protos import net_pb2 as pb
from ...tables.history.partition import Doubles
from ...tables.kernels.jit import kernel
from ...tables.kernels.lookup import Lookup
from ..spec import ModelSpec

Inverses = Mapping[str, NDArray[np.int32]]

_NONE = np.empty(0, np.float32)
_NO_PLACES = np.empty(0, np.int32)


class NetLoss:
    """The loss of any net, by its own forward and backward pass."""

    def __init__(self, net: Net) -> None:
        self.net = net
        self.weights = aligned(net.size)
        net.bind(self.weights)

    def run(
        self, batch: Batch, rows: Mapping[str, Floats], inverses: Inverses, dense: Doubles
    ) -> tuple[float, Mapping[str, NDArray[Any]]]:
        """Add the gradient of `weights` to `dense`. Return the summed loss, and the gradients of the rows."""
        grads = {name: np.zeros_like(values) for name, values in rows.items()}
        lookups = {name: Lookup(rows[name], inverses[name], grads[name]) for name in rows}
        loss = self.net.run(batch, lookups, pb.PASS_TRAIN, divisor=1).loss
        dense += self.net.grads
        return loss, grads


class LinearLoss(NetLoss):
    """The loss of a linear model, in float64.

    Its dense weights are one for each number, and then the intercept if there is one.
    """

    def __init__(self, net: Net) -> None:
        super().__init__(net)
        self._squared = any(layer.proto.type == pb.kSquaredLoss for layer in net.layers.values())
        self._table = next(iter(net.tables), "")
        self.run(Batch(np.zeros((0, 0), np.float32), np.zeros(0, np.uint64), 0), {}, {}, np.zeros(net.size))  # warm up

    def run(
        self, batch: Batch, rows: Mapping[str, Floats], inverses: Inverses, dense: Doubles
    ) -> tuple[float, Mapping[str, NDArray[Any]]]:
        sparse = rows.get(self._table, _NONE).ravel()
        inverse = inverses.get(self._table, _NO_PLACES).view(np.uint32)
        starts = np.arange(len(batch) + 1) * batch.slots
        keys = (starts if batch.offsets is None else batch.offsets[starts]).view(np.uint64), inverse
        values, labels, weights = (_NONE if a is None else a for a in (batch.values, batch.labels, batch.weights))
        grads = np.zeros(len(sparse))
        loss = _linear(*keys, values, batch.dense, labels, weights, self._squared, sparse, self.weights, grads, dense)
        return loss, dict.fromkeys(rows, grads.reshape(-1, 1))


@kernel
def _linear(
    starts: Any,
    inverse: Any,
    values: Any,
    numbers: Any,
    labels: Any,
    weights: Any,
    squared: bool,
    sparse: Any,
    dense: Any,
    sparse_grads: Any,
    dense_grads: Any,
) -> float:
    rows, columns = numbers.shape
    valued = len(values) > 0
    biased = len(dense) > columns
    slopes = np.empty(rows)
    for row in range(rows):
        logit = np.float64(dense[columns]) if biased else 0.0
        for k in range(starts[row], starts[row + 1]):
            logit += np.float64(sparse[inverse[k]]) * values[k] if valued else sparse[inverse[k]]
        for column in range(columns):
            logit += np.float64(dense[column]) * numbers[row, column]
        slopes[row] = logit
    loss = 0.0
    for row in range(rows):
        logit = slopes[row]
        label = labels[row]
        weight = weights[row] if len(weights) else 1.0
        if squared:
            slope = logit - label
            loss += weight * slope * slope / 2
        else:
            odds = math.exp(-abs(logit))
            slope = (1 if logit >= 0 else odds) / (1 + odds) - label
            slope *= abs(slope) >= NEGLIGIBLE
            loss += weight * (max(logit, 0) - logit * label + math.log(1 + odds))
        slopes[row] = weight * slope
    for row in range(rows):
        slope = slopes[row]
        for k in range(starts[row], starts[row + 1]):
            sparse_grads[inverse[k]] += slope * values[k] if valued else slope
        for column in range(columns):
            dense_grads[column] += slope * numbers[row, column]
    if biased:
        dense_grads[columns] += slopes.sum()
    return loss


def loss_of(spec: ModelSpec) -> NetLoss:
    net = spec.net()
    return LinearLoss(net) if _is_linear(net, spec) else NetLoss(net)


def _is_linear(net: Net, spec: ModelSpec) -> bool:
    """Whether it is the preset `lr`, under whatever names: a sum over all the slots and all the numbers."""
    assert spec.schema
    data, *terms = (layer.proto for layer in net.layers.values())
    inputs = {pb.kSparseEmbedding: spec.schema.slots, pb.kInnerProduct: spec.schema.numbers}
    kinds = [kind for kind, columns in inputs.items() if columns]
    if [layer.type for layer in terms] not in ([*kinds, pb.kSum, end] for end in (pb.kLogisticLoss, pb.kSquaredLoss)):
        return False
    *terms, total, loss = terms
    numbers = sum(count for _, count in spec.schema.numbers)
    weight_sizes = [numbers] if numbers else []
    return (
        not (spec.skipped_layers or data.slot_input_conf.numbers)
        and all(layer.srclayers == [data.name] for layer in terms)
        and total.srclayers == [layer.name for layer in terms]
        and loss.srclayers == [total.name, data.name]
        and all(conf.pooling == conf.SUM and not conf.slots for conf in (t.sparse_embedding_conf for t in terms))
        and all(width == 1 for width in net.tables.values())
        and [param.size for param in net.params] == weight_sizes + [1] * len(total.param)
        and all(type(param) is Param for param in net.params)
    )
