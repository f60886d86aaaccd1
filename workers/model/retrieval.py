"""Running the towers of a retrieval model apart, and testing it among all the items."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...feeds.batch import Batch, Schema
from ...feeds.references import Reference
from ...nets.build.builder import in_phase
from ...nets.features import ItemColumns, item_keys, select_slots
from ...nets.graph import Net, Outcome
from ...nets.layers.retrieval import pair_weights
from ...nets.metrics import Metrics
from ...nets.search import ItemIndex, KeyLists
from ...protos import net_pb2 as pb
from ..spec import ModelSpec
from .evaluator import Evaluator, Floats, Pull

TOWERS = ("query", "item")  # in the order of the loss's sources

_ROWS_PULLED = 4096  # at once


def retrieval_loss(net: pb.NetProto) -> pb.LayerProto | None:
    """Return the net's kRetrievalLoss layer, or None if it is no retrieval model."""
    return next((layer for layer in net.layer if layer.type == pb.kRetrievalLoss and in_phase(layer, pb.kTest)), None)


def _loss_of(spec: ModelSpec) -> pb.LayerProto:
    loss = retrieval_loss(spec.neuralnet)
    assert loss is not None
    return loss


def _item_columns(spec: ModelSpec) -> ItemColumns:
    assert spec.schema is not None
    return ItemColumns(spec.schema, _loss_of(spec).retrievalloss_conf.item)


def items_in(spec: ModelSpec, rows: Batch) -> Batch:
    """Return the distinct items of some rows, as a batch of the item's columns."""
    return distinct_items([_item_columns(spec).select(rows)])


def distinct_items(parts: Iterable[Batch]) -> Batch:
    """Join one or more batches of items into one that has each item once, in the order of `item_keys`."""
    held: list[Batch] = []
    waiting = 0
    for part in parts:
        held.append(part)
        waiting += len(part)
        if waiting > 2 * len(held[0]):  # so memory stays in proportion to the distinct items
            held = [_distinct(held)]
            waiting = 0
    return _distinct(held)


def _distinct(parts: list[Batch]) -> Batch:
    items = Batch.join(parts)
    return items.take(np.unique(item_keys(items), return_index=True)[1])


def id_slot(items: Batch, schema: Schema, named: Iterable[str]) -> str | None:
    """Return the slot that best tells these items apart, of those with one key a row. The first `named` wins a tie."""
    single = dict(zip(schema.slots, (items.counts() == 1).all(0), strict=True))
    slots = [name for name in named if single.get(name)]
    return max(slots, key=lambda name: len(np.unique(keys_of(items, schema, [name]).keys)), default=None)


def keys_of(batch: Batch, schema: Schema, names: Iterable[str]) -> KeyLists:
    """List each row's keys in the named slots."""
    return KeyLists.of(select_slots(batch, sorted(map(schema.slots.index, names))))


class Tower:
    """The layers that lead to one tower's vectors, with the weights of the `whole` net. One thread uses it at a time.

    It reads batches of `schema`, which needs only that tower's columns.
    """

    def __init__(self, spec: ModelSpec, whole: Net, pull: Pull, tower: str, schema: Schema) -> None:
        self.schema = schema
        self._name = _loss_of(spec).srclayers[TOWERS.index(tower)]
        self.dim = whole.layers[self._name].output.size
        needed = {self._name}
        for layer in reversed(whole.layers.values()):
            if layer.name in needed:
                needed.update(layer.proto.srclayers)
        layers = [layer for layer in whole.layers.values() if layer.name in needed]
        net = pb.NetProto(layer=[layer.proto for layer in layers])
        for param in (param for layer in net.layer for param in layer.param):
            param.ClearField("share_from")  # its owner may be in the other tower
        params = {param.name: param.value for layer in layers for param in layer.params}
        self._evaluator = Evaluator(replace(spec, neuralnet=net, schema=schema), params, pull)

    def vectors(self, rows: Batch) -> Floats:
        """Return a vector for each row, [rows, dim]."""
        vectors = np.empty((len(rows), self.dim), np.float32)
        done = 0
        for start in range(0, len(rows), _ROWS_PULLED):
            for batch, _ in self._evaluator.run(rows.slice(start, start + _ROWS_PULLED), pb.PASS_METRIC):
                vectors[done : done + len(batch)] = self._evaluator.net.output(self._name).reshape(len(batch), -1)
                done += len(batch)
        return vectors


class Catalog(NamedTuple):
    """The items among which a test ranks, as `distinct_items` gives them. They include those of all the test's rows."""

    id: str  # by which a trainer knows that it has their vectors already
    items: Reference[Batch]


class Ranker:
    """Measures where each row's own item comes among a catalog's. The weights and rows must not change while it lives.

    If the query has a list or a sequence that shares its rows with the items' ids, the items in it are left out of that
    row's ranking, except for its own.
    """

    def __init__(self, spec: ModelSpec, whole: Net, pull: Pull, catalog: Catalog) -> None:
        assert spec.schema is not None
        self.catalog_id = catalog.id
        self._conf = _loss_of(spec).retrievalloss_conf
        self._columns = _item_columns(spec)
        self._queries = Tower(spec, whole, pull, "query", spec.schema)
        items = catalog.items.result()
        schema = self._columns.schema
        self._keys = item_keys(items)
        ids = id_slot(items, schema, self._conf.item)
        shares = dict(spec.schema.shares)
        self._histories = [
            slot for slot in shares if shares[slot] == shares.get(ids or "") and slot not in schema.slots
        ]
        vectors = Tower(spec, whole, pull, "item", schema).vectors(items)
        self._index = ItemIndex(vectors, keys_of(items, schema, [ids] if ids else []))

    def measure(self, rows: Batch) -> Metrics:
        """Measure the rows that are true pairs: all but those with a label or a weight of 0."""
        metrics = Metrics()
        weights = pair_weights(rows.labels, rows.weights, len(rows))
        counted = np.flatnonzero(weights)
        for start in range(0, len(counted), _ROWS_PULLED):
            chosen = counted[start : start + _ROWS_PULLED]
            metrics.add(self._outcome(rows.take(chosen), weights[chosen].astype(np.float64)), None)
        return metrics

    def _outcome(self, rows: Batch, weights: NDArray[np.float64]) -> Outcome:
        topk = self._conf.topk
        own = np.searchsorted(self._keys, item_keys(self._columns.select(rows)))
        queries = self._queries.vectors(rows) / np.float32(self._conf.temperature)
        ranks, losses = self._index.rank(queries, keys_of(rows, self._queries.schema, self._histories), own)
        hits = weights * (ranks < topk)
        weight = float(weights.sum())
        sums = {
            f"recall@{topk}": float(hits.sum()),
            f"ndcg@{topk}": float((hits / np.log2(ranks + 2)).sum()),
            "items": weight * len(self._index),
        }
        return Outcome(len(rows), float(weights @ losses), metrics=sums, weight=weight)
