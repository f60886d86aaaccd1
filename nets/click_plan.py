"""Scoring a few rows of a click model in one kernel, with the work for a shared context done once.

The layer graph spends more on calling its layers than on one row's arithmetic. A logit of linear, FM and MLP terms is
built up column by column, so the context's columns give a partial sum that each candidate only adds to.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..feeds.batch import Batch
from ..protos import net_pb2 as pb
from ..tables.kernels.jit import inline, kernel
from .blob import NO_FLOATS, Floats
from .graph import Net
from .layer import Layer

_NO_OFFSETS = np.empty(0, np.int64)
_NO_PAIRS, _OF_SLOTS, _OF_KEYS = range(3)
_LITTLE_WORK = 1 << 24  # multiplications; the graph's matrix products are about three times as fast


class Places(NamedTuple):
    """Where the slots and numbers of some columns lie among those of all."""

    slots: NDArray[np.int64]
    numbers: NDArray[np.int64]


class _OtherNet(Exception):
    """The net has a layer or a setting that a plan does not."""


class ClickPlan:
    """What a kernel needs to know of a bound net. Any number of threads may use it. Get one from `click_plan`."""

    def __init__(self, net: Net) -> None:
        *_, loss = net.layers.values()
        _expect(
            loss.proto.type in (pb.kLogisticLoss, pb.kSquaredLoss) and len(net.tables) <= 1 and not net.counted_tables
        )
        logit, self._data = loss.source_layers
        _expect(logit.proto.type == pb.kSum and not self._data.proto.slot_input_conf.numbers)
        assert net.weights is not None and loss.context.schema is not None
        self.table = next(iter(net.tables), None)
        self._weights = net.weights
        self._slots = len(loss.context.schema.slots)
        self._dim = 0
        self._pairs = _NO_PAIRS
        self._first_order = -1  # a column of the table
        self._slopes = np.zeros(self._data.output.size, np.float32)
        self._layers: list[tuple[int, int, int, int]] = []  # the offsets of a weight and its bias, inputs and outputs
        for term in logit.source_layers:
            self._add_term(term)
        self._mlp = np.array(self._layers, np.int64).reshape(-1, 4)
        self._bias = float(logit.params[0].value[0]) if logit.params else 0.0
        conf = loss.proto.squaredloss_conf
        self._output = (loss.proto.type == pb.kLogisticLoss, conf.center, conf.spread)

    def is_faster(self, rows: int, places: Places) -> bool:
        """Whether the plan beats the graph for so many rows that differ in these columns."""
        whole = sum(inputs * outputs for *_, inputs, outputs in self._layers)
        shared = (self._slots - len(places.slots)) * self._dim * (self._layers[0][3] if self._layers else 0)
        return rows * (whole - shared) <= max(_LITTLE_WORK, rows * whole // 3)

    def scores(self, rows: Floats, context: Batch, of_context: Places, candidates: Batch, places: Places) -> Floats:
        """Score each candidate beside the context's one row. `rows` are for the context's keys, then theirs."""
        scores = np.empty(len(candidates), np.float32)
        shape = self._slots, self._dim, self._pairs, self._first_order
        parts = _part(context, of_context), _part(candidates, places)
        _score(rows, *parts, shape, self._weights, self._slopes, self._mlp, self._bias, self._output, scores)
        return scores

    def _add_term(self, layer: Layer) -> None:
        conf = layer.proto.sparse_embedding_conf
        if layer.proto.type == pb.kFM or (layer.proto.type == pb.kSparseEmbedding and conf.pooling == conf.PAIRS):
            of_slots = layer.proto.type == pb.kFM
            _expect(self._pairs == _NO_PAIRS)
            self._pairs = _OF_SLOTS if of_slots else _OF_KEYS
            self._use_vectors(layer.source_layers[0] if of_slots else layer, joined=not of_slots)
        elif layer.proto.type == pb.kSparseEmbedding:
            _expect(self._first_order < 0 and conf.dim == 1 and conf.pooling == conf.SUM and not conf.slots)
            self._first_order = conf.first_column
        elif layer.source_layers == [self._data] and len(layer.params) == 1 and layer.output.size == 1:
            _expect(layer.proto.type == pb.kInnerProduct)
            self._slopes += layer.params[0].value.ravel()
        else:
            _expect(not self._layers and layer.output.size == 1)
            self._add_mlp(layer)

    def _add_mlp(self, layer: Layer) -> None:
        """Add a fully connected layer, after those that lead to it."""
        _expect(layer.proto.type == pb.kInnerProduct and layer.proto.innerproduct_conf.transpose)
        first, *others = layer.source_layers
        if first.proto.type == pb.kReLU and not (others or first.proto.relu_conf.negative_slope):
            self._add_mlp(first.source_layers[0])
        else:
            _expect(others == [self._data] * bool(len(self._slopes)))
            self._use_vectors(first, joined=False)
        weight, *bias = layer.params
        self._layers.append((weight.offset, bias[0].offset if bias else -1, weight.shape[0], weight.shape[1]))

    def _use_vectors(self, layer: Layer, *, joined: bool) -> None:
        conf = layer.proto.sparse_embedding_conf
        _expect(layer.proto.type == pb.kSparseEmbedding and not (conf.slots or conf.first_column))
        _expect(conf.join_slots == joined and conf.pooling == (conf.PAIRS if joined else conf.SUM))
        _expect(self._dim in (0, conf.dim))
        self._dim = conf.dim


def click_plan(net: Net) -> ClickPlan | None:
    """Return the plan of a net like those of `lr`, `fm`, `dnn`, `wide_deep` and `deepfm`, and None for any other."""
    try:
        return ClickPlan(net)
    except _OtherNet:
        return None


def _expect(holds: object) -> None:
    if not holds:
        raise _OtherNet


def _part(batch: Batch, places: Places) -> tuple[Any, ...]:
    offsets = _NO_OFFSETS if batch.offsets is None else batch.offsets
    return offsets, NO_FLOATS if batch.values is None else batch.values, batch.dense, *places


@inline
def _add_product(x: Any, weights: Any, at: Any, out: Any) -> None:
    """Add `x` times the matrix that begins at `weights[at]` to `out`. Four rows at once save most of its stores."""
    width = np.uint64(len(out))
    for i in range(0, len(x) - 3, 4):
        p, q, r, s = x[i], x[i + 1], x[i + 2], x[i + 3]
        first = np.uint64(at + i * len(out))
        for j in range(width):
            k = first + j
            out[j] += (p * weights[k] + q * weights[k + width]) + (
                r * weights[k + width + width] + s * weights[k + width + width + width]
            )
    for i in range(len(x) - len(x) % 4, len(x)):
        first = np.uint64(at + i * len(out))
        for j in range(width):
            out[j] += x[i] * weights[first + j]


@inline
def _add_row(rows: Any, part: Any, row: Any, shape: Any, weights: Any, slopes: Any, mlp: Any, sums: Any) -> Any:
    """Add one row's columns to the first hidden layer and the FM's sum. Returns what they add to the logit directly."""
    offsets, key_weights, numbers, slots, places = part
    all_slots, dim, pairs, first_order = shape
    hidden, total, pooled = sums
    logit = 0.0
    for slot in range(len(slots)):
        cell = row * len(slots) + slot
        start, stop = (offsets[cell], offsets[cell + 1]) if len(offsets) else (cell, cell + 1)
        pooled[:] = 0
        for key in range(start, stop):
            weight = key_weights[key] if len(key_weights) else np.float32(1)
            if first_order >= 0:
                logit += weight * rows[key, first_order]
            for j in range(dim):
                pooled[j] += weight * rows[key, j]
            for j in range(dim if pairs == _OF_KEYS else 0):
                logit -= (np.float64(weight) * rows[key, j]) ** 2 / 2
        for j in range(dim if pairs else 0):
            total[j] += pooled[j]
            logit -= np.float64(pooled[j]) ** 2 / 2 if pairs == _OF_SLOTS else 0.0
        if len(mlp):
            _add_product(pooled, weights, mlp[0, 0] + slots[slot] * dim * len(hidden), hidden)
    for i in range(len(places)):
        logit += slopes[places[i]] * numbers[row, i]
        if len(mlp):
            _add_product(
                numbers[row, i : i + 1], weights, mlp[0, 0] + (all_slots * dim + places[i]) * len(hidden), hidden
            )
    return logit


@inline
def _begin(weights: Any, layer: Any, out: Any) -> None:
    for j in range(len(out)):
        out[j] = weights[layer[1] + j] if layer[1] >= 0 else np.float32(0)


@kernel
def _score(
    rows: Any,
    context: Any,
    candidates: Any,
    shape: Any,
    weights: Any,
    slopes: Any,
    mlp: Any,
    bias: float,
    output: Any,
    scores: Any,
) -> None:
    dim = shape[1]
    widest = 0
    for layer in mlp:
        widest = max(widest, layer[3])
    shared_hidden = np.empty(mlp[0, 3] if len(mlp) else 0, np.float32)
    shared_total = np.zeros(dim, np.float64)
    total = np.empty(dim, np.float64)
    pooled = np.empty(dim, np.float32)
    layers = np.empty((2, widest), np.float32)
    if len(mlp):
        _begin(weights, mlp[0], shared_hidden)
    shared = bias + _add_row(rows, context, 0, shape, weights, slopes, mlp, (shared_hidden, shared_total, pooled))
    own_rows = rows[context[0][-1] if len(context[0]) else len(context[3]) :]
    is_probability, center, spread = output
    for row in range(len(scores)):
        hidden = layers[0, : len(shared_hidden)]
        for j in range(len(hidden)):
            hidden[j] = shared_hidden[j]
        for j in range(dim):
            total[j] = shared_total[j]
        logit = shared + _add_row(own_rows, candidates, row, shape, weights, slopes, mlp, (hidden, total, pooled))
        for j in range(dim):
            logit += total[j] ** 2 / 2
        for number in range(1, len(mlp)):
            for j in range(len(hidden)):
                hidden[j] = max(hidden[j], np.float32(0))
            following = layers[number % 2, : mlp[number, 3]]
            _begin(weights, mlp[number], following)
            _add_product(hidden, weights, mlp[number, 0], following)
            hidden = following
        logit += hidden[0] if len(mlp) else 0.0
        scores[row] = 1 / (1 + math.exp(-logit)) if is_probability else center + spread * logit
