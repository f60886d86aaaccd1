"""Lowering a net's training pass to instructions, and running them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...feeds.batch import Batch
from ...tables.kernels.lookup import Lookup
from ...tables.kernels.program import Inputs, Instruction, Program, Variable, address, row_addresses
from ..graph import Net
from ..layer import Layer, Outcome
from ..layers.activations import ReLU
from ..layers.embedding import SequenceEmbedding, SparseEmbedding
from ..layers.inputs import SlotInput
from ..layers.interactions import FM, Cross
from ..layers.linear import InnerProduct, Sum
from ..layers.losses import LogisticLoss, SquaredLoss
from ..layers.retrieval import RetrievalLoss
from ..layers.sequences import Attention, RecencyPooling
from ..layers.tasks import Mixture, TaskLoss
from ..layers.vectors import Add, Multiply, Normalize
from ..params import Param
from .embedding import LoweredEmbedding, LoweredInput, count_shows_and_clicks
from .interactions import LoweredCross, LoweredFM, LoweredMixture
from .linear import LoweredInnerProduct, LoweredReLU, LoweredSum
from .losses import LoweredLogisticLoss, LoweredSquaredLoss, LoweredTaskLoss
from .lowering import CannotLower, LoweredLayer, LoweredLoss, Lowering, TableOperands, TableUse, require
from .retrieval import LoweredRetrievalLoss
from .sequences import LoweredAttention, LoweredRecencyPooling, LoweredSequence
from .vectors import LoweredAdd, LoweredMultiply, LoweredNormalize

LOWERED: dict[type[Layer], type[LoweredLayer]] = {
    SlotInput: LoweredInput,
    SparseEmbedding: LoweredEmbedding,
    InnerProduct: LoweredInnerProduct,
    ReLU: LoweredReLU,
    Sum: LoweredSum,
    FM: LoweredFM,
    Cross: LoweredCross,
    Mixture: LoweredMixture,
    SequenceEmbedding: LoweredSequence,
    RecencyPooling: LoweredRecencyPooling,
    Attention: LoweredAttention,
    Add: LoweredAdd,
    Multiply: LoweredMultiply,
    Normalize: LoweredNormalize,
    RetrievalLoss: LoweredRetrievalLoss,
    LogisticLoss: LoweredLogisticLoss,
    SquaredLoss: LoweredSquaredLoss,
    TaskLoss: LoweredTaskLoss,
}


class CompiledNet:
    """Does what `Net.run` does in a PASS_TRAIN, up to rounding, for batches of 1 to `most_rows` rows.

    It reads the weights that the net is bound to, and overwrites the net's `grads`, but fills none of its layers'
    outputs. Its `instructions` may be part of a longer program. Get one from `compile_net`.
    """

    def __init__(self, net: Net, most_rows: int, uses: Mapping[str, TableUse]) -> None:
        *layers, last = net.steps
        params = [param for layer in net.steps for param in layer.params]
        require(all(type(layer) in LOWERED for layer in net.steps) and not net.needs_exchange)
        require(all(type(param) is Param for param in params))
        require(sum(param.size for param in params) == net.size and not any(each.proto.share_from for each in params))
        tables = {name: TableOperands(features, uses[name]) for name, features in last.context.tables.items()}
        self._net = net
        self._lowering = lowering = Lowering(most_rows, last.context.gemm, net.grads, tables)
        lowered = []
        for layer in layers:
            require(not issubclass(LOWERED[type(layer)], LoweredLoss))
            lowered.append(LOWERED[type(layer)](layer, lowering))
            lowering.outputs[layer] = lowered[-1].output
        loss = LOWERED[type(last)](last, lowering)
        if not isinstance(loss, LoweredLoss):
            raise CannotLower
        self._loss = loss
        self.instructions = [instruction for each in (*lowered, loss) for instruction in each.forward()]
        for each in reversed(lowered):
            if each.output.has_grad:
                self.instructions += each.backward()
            else:
                require(not each.layer.params)
        labels = lowering.labels, max(len(last.context.schema.labels if last.context.schema else ()), 1)
        for table in tables.values():
            if table.use.is_trained and table.use.hidden_counters:
                cells = lowering.rows, len(table.features.slots), table.inverse, table.offsets
                self.instructions.append(
                    Instruction(count_shows_and_clicks, *cells, table.grads, table.grads_step, *labels)
                )

    def run(self, batch: Batch, lookups: Mapping[str, Lookup], divisor: int) -> Outcome:
        """Train on one batch, as a program of its own."""
        self._program.run(1, self.begin([batch], [lookups], [divisor]))
        return self.outcome(0)

    def begin(
        self, batches: Sequence[Batch], lookups: Sequence[Mapping[str, Lookup]], divisors: Sequence[int]
    ) -> Inputs:
        """Return the variables' values for a step on each batch. They hold until this is called again."""
        lowering = self._lowering
        rows = [len(batch) for batch in batches]
        assert min(rows) > 0 and max(rows) <= lowering.most_rows and self._net.weights is not None
        assert not self._loss.needs_labels or all(batch.labels is not None for batch in batches)
        self._batches = batches
        self._scores = np.empty((len(batches), lowering.most_rows * self._loss.scores_a_row), np.float32)
        self._sums = np.zeros((len(batches), self._loss.sum_count))
        self._alive: list[object] = [lookups]
        inputs: dict[Variable, Any] = {
            lowering.rows: rows,
            lowering.divisor: divisors,
            lowering.numbers: [address(batch.dense) for batch in batches],
            lowering.labels: [address(batch.labels) for batch in batches],
            lowering.row_weights: [address(batch.weights) for batch in batches],
            lowering.weights: address(self._net.weights),
            lowering.scores: row_addresses(self._scores),
            lowering.sums: row_addresses(self._sums),
        }
        for name, table in lowering.tables.items():
            selected = [table.features.select(batch) for batch in batches]
            self._alive.append(selected)
            inputs |= _table_inputs(table, selected, [each[name] for each in lookups])
        return inputs

    def outcome(self, step: int) -> Outcome:
        """Return the loss, metrics and scores of one of the steps since `begin`, once it has run."""
        batch = self._batches[step]
        outcome = Outcome(len(batch), weight=None if batch.weights is None else float(batch.weights.sum(dtype=float)))
        self._loss.fill(outcome, self._scores[step, : len(batch) * self._loss.scores_a_row], self._sums[step].tolist())
        return outcome

    @cached_property
    def _program(self) -> Program:
        return Program(self.instructions)


def compile_net(net: Net, most_rows: int, uses: Mapping[str, TableUse]) -> CompiledNet | None:
    """Lower a net, or return None if it has a layer or a setting that only the graph runs."""
    try:
        return CompiledNet(net, most_rows, uses)
    except CannotLower:
        return None


def _table_inputs(table: TableOperands, batches: Sequence[Batch], lookups: Sequence[Lookup]) -> dict[Variable, Any]:
    assert all(len(lookup.inverse) == len(batch.keys) for batch, lookup in zip(batches, lookups, strict=True))
    first = lookups[0]  # a window's steps share their values and gradients
    assert all(lookup.values is first.values and lookup.grads is first.grads for lookup in lookups)
    assert first.values.shape[1] == table.use.hidden_counters + table.features.width
    assert (first.grads is not None) == table.use.is_trained
    return {
        table.keys: [address(batch.keys) for batch in batches],
        table.offsets: [address(batch.offsets) for batch in batches],
        table.key_weights: [address(batch.values) for batch in batches],
        table.inverse: [address(lookup.inverse) for lookup in lookups],
        table.values: address(first.values),
        table.values_step: first.values.strides[0],
        table.grads: address(first.grads),
        table.grads_step: 0 if first.grads is None else first.grads.strides[0],
    }
