"""A version of a trained retrieval model: its towers' vectors, the best items for queries, and its metrics."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...feeds.batch import Batch
from ...feeds.reader import Reader
from ...feeds.references import InMemory
from ...feeds.schema.columns import reading_only, schema
from ...feeds.schema.coverage import FEATURES
from ...feeds.values.column_names import folded, key_name
from ...nets.metrics import Metrics
from ...nets.search import ItemIndex, KeyLists
from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from ...tables.saved.inference import Snapshot
from ...tables.storage.index import SEGMENTS
from ...workers.model.retrieval import (
    TOWERS,
    Catalog,
    Ranker,
    Tower,
    distinct_items,
    id_slot,
    items_in,
    keys_of,
    retrieval_loss,
)
from ..saves import job_in
from .model_version import Code, Floats, ModelVersion


def open_version(tables: Snapshot, folder: str, code: Code) -> ModelVersion:
    """Make the kind of version that suits a save's net."""
    retrieves = retrieval_loss(job_in(tables.manifest, folder).neuralnet) is not None
    return (RetrievalVersion if retrieves else ModelVersion)(tables, folder, code)


class RetrievalVersion(ModelVersion):
    """The `ModelVersion` of a net with a kRetrievalLoss. `Model` describes its methods."""

    def __init__(self, tables: Snapshot, folder: str, code: Code) -> None:
        super().__init__(tables, folder, code)
        loss = retrieval_loss(self.job.neuralnet)
        assert loss is not None
        self._conf = loss.retrievalloss_conf
        features = {column.name for column in self.job.input.column if column.role in FEATURES}
        self._inputs = {
            "query": reading_only(self.job.input, features.difference(self._conf.item)),
            "item": reading_only(self.job.input, self._conf.item),
        }

    def embed(self, data: Any, tower: str) -> Floats:
        if tower not in TOWERS:
            raise InputError(f"tower must be 'query' or 'item', not {tower!r}")
        return np.concatenate(list(map(self._tower(tower).vectors, self._read(data, tower))))

    def recommend(self, queries: Any, items: Any, k: int, exclude: str | None) -> NDArray[np.int64]:
        if not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"k must be a whole number of 1 or more, not {k!r}")
        item_tower = self._tower("item")
        candidates = Batch.join(list(self._read(items, "item")))
        ids, of_excluded = self._exclusion(exclude, candidates, queries)
        index = ItemIndex(item_tower.vectors(candidates), keys_of(candidates, item_tower.schema, ids))

        tower = self._tower("query")
        reader = Reader(self._inputs["query"], labelled=False)
        excluded_reader = Reader(of_excluded, labelled=False)
        both = InputProto.FromString(self._inputs["query"].SerializeToString())
        both.column.extend(column for column in of_excluded.column if column.role == Column.category)
        best = [np.empty((0, k), np.int64)]
        for split in self._reading.splits(queries, both):
            rows = reader.read(split)
            excluded = KeyLists.of(excluded_reader.read(split)) if ids else keys_of(rows, tower.schema, [])
            best.append(index.top(tower.vectors(rows), excluded, int(k)))
        return np.concatenate(best)

    def evaluate(self, data: Any, items: Any = None) -> dict[str, Any]:
        def chunks() -> Iterator[Batch]:
            return self._own_test_chunks() if data is None else self._chunks(data)

        known = self._trained_items() if items is None else self._read(items, "item")
        every = distinct_items(chain(known, (items_in(self._model, chunk) for chunk in chunks())))
        with self._evaluator() as evaluator:
            ranker = Ranker(self._model, evaluator.net, self._pull, Catalog("", InMemory(every)))
        total = Metrics()
        for chunk in chunks():
            total.merge(ranker.measure(chunk))
        return total.report()

    def importance(self, data: Any) -> dict[str, float]:
        raise InputError("importance goes by each row's loss, and a two_tower model has only ranks; use evaluate")

    def _tower(self, tower: str) -> Tower:
        """Build a tower for one call, which reads only its own columns."""
        with self._evaluator() as evaluator:
            return Tower(self._model, evaluator.net, self._pull, tower, schema(self._inputs[tower]))

    def _read(self, data: Any, tower: str) -> Iterator[Batch]:
        """Parse one tower's columns, a split at a time. There is always a batch, if only an empty one."""
        reader = Reader(self._inputs[tower], labelled=False)
        return chain([reader.no_rows()], map(reader.read, self._reading.splits(data, self._inputs[tower])))

    def _trained_items(self) -> Iterator[Batch]:
        """Yield the items that training saw, if an item is only an id. Of any other, a save holds just a hash."""
        spec = self._inputs["item"]
        yield Reader(spec, labelled=False).no_rows()
        first, *others = (column for column in spec.column if column.role in FEATURES)
        if first.role == Column.category and not first.separator and not others:
            for layer in self.tables.rows(self._conf.frequency_table).layers:
                keys = np.concatenate([layer.index.items(segment)[0] for segment in range(SEGMENTS)])
                keys = keys[self.tables.pull(self._conf.frequency_table, keys)[:, 0] > 0]  # not those since deleted
                yield Batch(np.empty((len(keys), 0), np.float32), keys, 1)

    def _exclusion(self, name: str | None, candidates: Batch, queries: Any) -> tuple[list[str], InputProto]:
        """Return the item's slot that the queries' column `name` is matched with, and how to read that column."""
        spec = reading_only(self.job.input, ())
        if name is None:
            return [], spec
        if not isinstance(name, str):
            raise InputError(f"exclude must be the name of one of the queries' columns, not {name!r:.80}")
        categories = {each.name: each for each in self._inputs["item"].column if each.role == Column.category}
        column = next((each for each in spec.column if folded(each.name) == folded(name)), None)
        if column is None:
            column = spec.column.add(name=name, separator=self._reading.separator_in(queries, name, spec))
        sharing = [slot for slot, each in categories.items() if column.shares and each.shares == column.shares]
        named = [slot for slot in self._conf.item if slot in (sharing or categories)]
        ids = id_slot(candidates, schema(self._inputs["item"]), named) or next(iter(sharing), None)
        if ids is None:
            raise InputError(f"exclude={name!r} needs an item column of ids, and the model's item tower has none")
        separator = column.separator or ","
        column.CopyFrom(Column(name=name, role=Column.category, separator=separator, shares=key_name(categories[ids])))
        column.key_rule = categories[ids].key_rule
        return [ids], spec
