"""A trainer's share of the data in OWL-QN: parsed once, and then run at every trial point."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...feeds.batch import Batch
from ...feeds.splitting.cursors import Absent
from ...tables.history.kernels import add_at, warm_up
from ...tables.history.partition import Doubles
from ...tables.kernels.unique import UniqueKeys
from ...tables.service.remote import Stub, remote
from ...tables.storage.index import KeyIndex
from ..messages import Lease, NodeContext
from ..reading import LeaseReader
from ..spec import JobSpec
from .history_client import HistoryClient, PartitionId
from .losses import loss_of
from .spill_buffer import SpillBuffer

_BLOCK_ROWS = 4096  # a net sums a block in float32, and blocks are summed in float64
_CURVATURE = 0.25  # the most that the logistic loss has


class PassResult(NamedTuple):
    """What one trainer found in a pass at a trial point."""

    loss: float
    traffic: dict[str, int]


class _Block(NamedTuple):
    """Some parsed rows, with their keys numbered by the trainer's vocabularies."""

    batch: Batch
    places: dict[str, NDArray[np.int64]]  # by table: where its distinct keys are among the trainer's
    inverses: dict[str, NDArray[np.int32]]


class _Loaded(NamedTuple):
    """What a lease held."""

    blocks: list[_Block]
    skipped_rows: int
    absent: Absent | None


class _Vocabulary:
    """Numbers a table's keys as they are met."""

    def __init__(self) -> None:
        self._index = KeyIndex(None)
        self._keys = [np.empty(0, np.uint64)]

    def places(self, distinct: NDArray[np.uint64]) -> NDArray[np.int64]:
        places = self._index.find(distinct)
        new = np.flatnonzero(places < 0)
        places[new] = len(self._index) + np.arange(len(new))
        self._index.insert(distinct[new], places[new])
        self._keys.append(distinct[new])
        return places

    def unique_keys(self, shards: int) -> UniqueKeys:
        return UniqueKeys.of(np.concatenate(self._keys), shards)


class TrainerData:
    """Holds a trainer's parsed rows, and sums their loss and gradient.

    A trainer that replaces a dead one starts with an empty one.
    """

    def __init__(self, spec: JobSpec, node: NodeContext, world_rank: int, reader: LeaseReader) -> None:
        self._rank = world_rank
        self._reader = reader
        self._history = HistoryClient(spec, node)
        self._buffer = SpillBuffer()
        self._loss = loss_of(spec.model)
        self._net = self._loss.net
        self._vocabularies = {name: _Vocabulary() for name in self._net.tables}
        self._leases: dict[int, _Loaded] = {}
        self._keys: dict[str, UniqueKeys] = {}
        self.registered = False

    def warm_up(self) -> None:
        """Load the kernels, so that the first pass does not wait."""
        warm_up()

    def load(self, lease: Lease) -> tuple[tuple[int, int], Absent | None]:
        """Parse a lease. Returns its numbers of good and of bad rows, and why any split is absent. May be repeated."""
        if lease.number not in self._leases:
            chunk, skipped, absent = self._reader.read(lease)
            blocks = [self._block(chunk.slice(at, at + _BLOCK_ROWS)) for at in range(0, len(chunk), _BLOCK_ROWS)]
            self._leases[lease.number] = _Loaded(blocks, skipped, absent)
        blocks, skipped, absent = self._leases[lease.number]
        return (sum(len(block.batch) for block in blocks), skipped), absent

    def register_keys(self, serial: int, leases: int) -> bool:
        """Tell the shards its keys, and how sharply the loss may curve along each. False if it lacks some leases."""
        if len(self._leases) == leases and not self.registered:
            self._keys = {
                name: vocabulary.unique_keys(self._history.sparse_shards)
                for name, vocabulary in self._vocabularies.items()
            }
            self._vocabularies.clear()
            sums, dense = self._zeros()
            for _, (batch, places, inverses) in self._blocks():
                weights = _CURVATURE * (np.ones(len(batch)) if batch.weights is None else batch.weights)
                dense += weights.sum()
                squares = np.repeat(weights, batch.counts().sum(axis=1)).astype(np.float64)
                squares *= 1 if batch.values is None else np.square(batch.values, dtype=np.float64)
                for name, used in self._net.keys(replace(batch, keys=np.arange(len(squares), dtype=np.uint64))).items():
                    places[name][:] = self._keys[name].inverse[places[name]]  # from here on they go shard by shard
                    sums[name][places[name]] += np.bincount(inverses[name], squares[used], len(places[name]))[:, None]
            keys = {part: self._keys[part.table].of_shard(part.shard) for part in self._history.sparse}
            own_sums = {part: (keys.get(part), each) for part, each in self._by_part(sums, dense).items()}
            self._history.register(serial, self._rank, own_sums)
            self.registered = True
        return self.registered

    @np.errstate(over="ignore", invalid="ignore")  # the coordinator steps back from a point that overflows
    def evaluate(self, serial: int, slot: int) -> PassResult | None:
        """Sum the loss at a point, and leave its gradient with the shards. None if this trainer has no data yet."""
        if not self.registered:
            return None
        net = self._net
        point = self._history.read(serial, self._rank, slot)
        for part, elements in self._history.dense.items():
            self._loss.weights[elements] = point[part]
        values = {
            name: np.concatenate([point[PartitionId(name, n)] for n in range(self._history.sparse_shards)]).reshape(
                -1, width
            )
            for name, width in net.tables.items()
        }
        loss = 0.0
        sums, dense = self._zeros()
        for numbers, (batch, places, inverses) in self._blocks():
            rows = {name: values[name].take(at, axis=0) for name, at in places.items()}
            net.reseed(*numbers)  # the same dropout in every pass, or there would be no one function to minimise
            block_loss, grads = self._loss.run(batch, rows, inverses, dense)
            loss += block_loss
            for name, grad in grads.items():
                add_at(sums[name], places[name], grad)
        self._history.deposit(serial, self._rank, self._by_part(sums, dense))
        return PassResult(loss, self._history.take_traffic())

    def _block(self, batch: Batch) -> _Block:
        keep = self._buffer.keep
        sets = {name: UniqueKeys.of(keys, 1) for name, keys in self._net.keys(batch).items()}
        kept: dict[str, Any] = {name: keep(part) for name, part in vars(batch).items() if isinstance(part, np.ndarray)}
        return _Block(
            replace(batch, **kept),
            {name: keep(self._vocabularies[name].places(distinct.keys)) for name, distinct in sets.items()},
            {name: keep(distinct.inverse) for name, distinct in sets.items()},
        )

    def _blocks(self) -> Iterator[tuple[tuple[int, int], _Block]]:
        for lease in sorted(self._leases):
            for number, block in enumerate(self._leases[lease].blocks):
                yield (lease, number), block

    def _zeros(self) -> tuple[dict[str, Doubles], Doubles]:
        sums = {name: np.zeros((len(self._keys[name].keys), width)) for name, width in self._net.tables.items()}
        return sums, np.zeros(self._net.size)

    def _by_part(self, sums: dict[str, Doubles], dense: Doubles) -> dict[PartitionId, Doubles]:
        return {part: dense[elements] for part, elements in self._history.dense.items()} | {
            PartitionId(name, shard): sums[name][span].ravel()
            for name, keys in self._keys.items()
            for shard, span in enumerate(keys.by_shard)
        }


class TrainerDataStub(Stub):
    warm_up = remote(TrainerData.warm_up)
    load = remote(TrainerData.load)
    register_keys = remote(TrainerData.register_keys)
    evaluate = remote(TrainerData.evaluate)
