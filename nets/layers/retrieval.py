"""The loss of a retrieval model: a softmax over the batch's items, corrected for how often each is in a batch."""

from __future__ import annotations

import math

import numpy as np

from ...protos.net_pb2 import PASS_GC
from ..blob import NO_FLOATS, Floats, Shape, flat
from ..features import ItemColumns, ItemFrequencies
from ..layer import PassContext
from .activations import softmax
from .inputs import SlotInput
from .losses import Loss
from .vectors import row_dots


class RetrievalLoss(Loss):
    """A loss by which each query must pick its own row's item out of the distinct items of the batch.

    Its sources are the query tower, the item tower and a kSlotInput layer. The output is each pair's dot product.

    Popular items are negatives in more batches, so the log of the number of batches that have held an item is taken off
    its logit (the logQ correction). Those numbers are a sparse table's rows, which all trainers share and saves hold.
    Only a pass that trains has a loss: a test ranks all the items instead, which no single batch can do.
    """

    confs = ("retrievalloss_conf",)
    source_counts = (3, 3)
    needs_all_rows = True
    cpu_only = True

    def setup(self) -> Shape:
        conf = self.proto.retrievalloss_conf
        query, item, _ = self.sources
        data = self.source_layers[2]
        if not isinstance(data, SlotInput):
            raise self.error(f"its third source must be a kSlotInput layer, and {data.name!r} is not")
        if query.size != item.size:
            raise self.error(f"its towers must be of one size, and are {list(query.shape)} and {list(item.shape)}")
        if not 0 < conf.temperature < math.inf:
            raise self.error(f"retrievalloss_conf.temperature is {conf.temperature:g}; set it above 0")
        self.positive("retrievalloss_conf.topk", conf.topk)
        known = [*data.schema.slots, *dict(data.schema.numbers)]
        if not conf.item or not set(conf.item) <= set(known):
            raise self.error(f"retrievalloss_conf.item must name the item's columns, among {', '.join(known)}")
        if not conf.frequency_table or conf.frequency_table in self.context.tables:
            raise self.error("retrievalloss_conf.frequency_table must name a table that no other layer reads")
        self._table = conf.frequency_table
        self.context.tables[self._table] = ItemFrequencies(item=ItemColumns(data.schema, conf.item))
        self._sharpness = np.float32(1 / conf.temperature)
        self._scratch = NO_FLOATS
        return (1,)

    def forward(self, run: PassContext) -> None:
        rows = self.rows()
        queries, items = (flat(source.data) for source in self.sources[:2])
        scores = self.output.allocate(rows)[:, 0] = row_dots(queries, items)
        if not run.training:
            run.outcome.scores = scores
        elif rows:
            self._add_loss(run, queries, items)

    def _add_loss(self, run: PassContext, queries: Floats, items: Floats) -> None:
        counts, inverse, count_grads = run.lookups[self._table]
        present, self._firsts, self._own = np.unique(inverse, return_index=True, return_inverse=True)
        if count_grads is not None and run.type != PASS_GC:
            count_grads[present, 0] += 1
        corrections = -np.log1p(np.maximum(counts[present, 0], 0))  # the 1 is this batch
        self._items = items[self._firsts] * self._sharpness
        size = len(queries) * len(present)
        if len(self._scratch) < size:
            self._scratch = np.empty(size, np.float32)
        logits = self._probabilities = self._scratch[:size].reshape(len(queries), -1)
        self.context.gemm.multiply(queries, self._items.T, logits, bias=corrections)
        own_logits = logits[np.arange(len(queries)), self._own]
        self._weights = pair_weights(self.sources[2].labels, self.weights(run), len(queries))
        run.outcome.loss += float((softmax(logits, logits) - own_logits) @ self._weights)
        run.outcome.weight = float(self._weights.sum(dtype=np.float64))

    def wants_backward(self, run: PassContext) -> bool:
        return super().wants_backward(run) and len(self.output.data) > 0

    def backward(self, run: PassContext) -> None:
        multiply = self.context.gemm.multiply
        query, item, _ = self.sources
        queries = flat(query.data)
        errors = self._probabilities
        errors[np.arange(len(errors)), self._own] -= 1
        scales = (self._weights * np.float32(run.scale))[:, None]  # applied to the small matrices, not to `errors`
        query_grads = np.empty_like(queries)
        multiply(errors, self._items, query_grads)
        query.give(query_grads * scales)
        distinct_grads = np.empty_like(self._items)
        multiply(errors.T, queries * (scales * self._sharpness), distinct_grads)
        item_grads = np.zeros_like(queries)
        item_grads[self._firsts] = distinct_grads
        item.give(item_grads)


def pair_weights(labels: Floats | None, weights: Floats | None, rows: int) -> Floats:
    """Return how much each row counts as a true pair, [rows]: its label times its weight, where it has those."""
    counted = np.ones(rows, np.float32)
    for factors in (labels, weights):
        if factors is not None:
            counted *= factors
    return counted
