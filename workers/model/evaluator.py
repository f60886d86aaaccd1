"""Running a net without training it, over live shards or a saved model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...feeds.batch import Batch
from ...nets.graph import Outcome
from ...nets.metrics import Metrics
from ...protos import net_pb2
from ...protos.table_pb2 import DenseTableProto
from ...tables.kernels.lookup import Lookup
from ...tables.kernels.unique import UniqueKeys
from ..spec import ModelSpec
from .train_step import LookupAdapter

Floats = NDArray[np.float32]
Pull = Callable[[Mapping[str, NDArray[np.uint64]]], Mapping[str, Lookup]]

_BATCH_ROWS = 1024


def split_by_param(table: DenseTableProto, values: Floats) -> dict[str, Floats]:
    """Divide a dense table's flat values into its params, by name."""
    params = table.param
    ends = np.cumsum([np.prod(param.shape, dtype=np.int64) for param in params], dtype=np.int64)
    return {param.name: part.reshape(param.shape) for param, part in zip(params, np.split(values, ends), strict=False)}


def pull_distinct(pull: Callable[[Mapping[str, NDArray[np.uint64]]], Mapping[str, Floats]]) -> Pull:
    """Make a `Pull` from a function that reads each table's distinct keys."""

    def pull_all(keys: Mapping[str, NDArray[np.uint64]]) -> dict[str, Lookup]:
        sets = {name: UniqueKeys.of(table_keys, 1) for name, table_keys in keys.items()}
        rows = pull({name: distinct.keys for name, distinct in sets.items()})
        return {name: Lookup(rows[name], distinct.inverse) for name, distinct in sets.items()}

    return pull_all


class Evaluator:
    """A net with its weights and a way to pull rows. The net keeps scratch memory, so one thread uses it at a time.

    `params` is each param's values by name, which are copied, or another evaluator's `net.weights`, which are shared.
    """

    def __init__(
        self, spec: ModelSpec, params: Mapping[str, Floats] | Floats, pull: Pull, phase: int = net_pb2.kTest
    ) -> None:
        self.net = spec.net(phase)
        self.net.bind(params if isinstance(params, np.ndarray) else self.net.initial_weights(params))
        self._pull = pull
        self._numbers = sum(width for _, width in spec.schema.numbers) if spec.schema else 0
        self._tables = LookupAdapter(spec, self.net)

    def run(self, chunk: Batch, pass_type: int = net_pb2.PASS_TEST) -> Iterator[tuple[Batch, Outcome]]:
        """Pull the chunk's rows at once, and run its batches. `net.output` holds the one last yielded."""
        whole = self._pull(self._tables.keys(chunk))
        taken = dict.fromkeys(self.net.tables, 0)
        for start in range(0, len(chunk), _BATCH_ROWS):
            batch = chunk.slice(start, start + _BATCH_ROWS)
            lookups = {}
            for name, keys in self._tables.keys(batch).items():
                lookups[name] = Lookup(whole[name].values, whole[name].inverse[taken[name] : taken[name] + len(keys)])
                taken[name] += len(keys)
            yield batch, self.net.run(batch, self._tables.for_net(batch, lookups), pass_type)

    def measure(self, chunk: Batch) -> Metrics:
        metrics = Metrics()
        for batch, outcome in self.run(chunk):
            metrics.add(outcome, batch.labels, batch.weights, batch.groups)
        return metrics

    def knows(self, batch: Batch) -> NDArray[np.bool_]:
        """Mark each of the batch's keys that has a row with any weight, or that the net does not read.

        The batch needs no numbers.
        """
        batch = replace(batch, dense=np.zeros((len(batch), self._numbers), np.float32))
        keys = {name: keys for name, keys in self._tables.keys(batch).items() if name not in self.net.frequency_tables}
        positions = self._tables.keys(replace(batch, keys=np.arange(len(batch.keys), dtype=np.uint64)))
        known = np.ones(len(batch.keys), bool)
        for name in keys:
            known[positions[name]] = False
        for name, (values, inverse, _) in self._pull(keys).items():
            known[positions[name]] |= (np.count_nonzero(values, axis=1) > 0)[inverse]
        return known
