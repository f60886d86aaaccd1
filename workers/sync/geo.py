"""Geo: a trainer trains a private copy of the rows that it has used, and exchanges changes once a window."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...protos.counters import COUNTERS
from ...protos.table_pb2 import SparseTableProto
from ...tables.kernels.buckets import BucketMap
from ...tables.kernels.unique import UniqueKeys
from ...tables.optim.config import updater_for
from ...tables.service.clients import ShardFuture, SparseClient
from ...tables.service.membership import Role
from ...tables.service.requests import Floats, GeoRequest, KeyedRows, Keys
from ...tables.service.shards import SparseShard
from ...tables.storage.sparse import SparsePartition
from ..messages import Progress
from ..model.train_step import Step, StepModel
from ..spec import JobSpec
from .interfaces import PulledWindow
from .mapped import MappedWindow, steps_ahead
from .windowed import WindowKeys

_ONE_SHARD = BucketMap.even(1)
_MOST_TRAINERS_SUMMED = 4  # the whole changes of more overshoot
_MERGING_POWER = 0.6  # between the sum of the trainers' changes, at 0, and their mean, which learns too slowly


class GeoLocalTable:
    """One trainer's copy of a table.

    `rows` is trained. Beside it lies what the shards would hold if no other trainer had changed them since.
    """

    def __init__(self, table: SparseTableProto) -> None:
        self.rows = SparsePartition(None, table)
        plain = copy.deepcopy(table)
        plain.updater.CopyFrom(updater_for("sum"))
        self._known = SparsePartition(None, plain)

    def register_keys(self, keys: Keys) -> Keys:
        """Start the rows of the keys that are new here, as they would start on a shard, and return those keys."""
        new = keys[self._known.index.find(keys) < 0]
        self._known.resolve(new)
        if len(loaded := new[self.rows.index.find(new) >= 0]):  # of a checkpoint, only the optimizer state counts
            self.rows.restore(loaded, self._known.pull(loaded, create=False))
        return new

    def take_deltas(self, keys: Keys, shares: Floats | None = None) -> Floats:
        """Return how these rows have changed since they were last sent, and count that as sent.

        With `shares`, [len(keys)], only so much of each change is kept, here too. Shows and clicks are kept whole.
        """
        known = self._known.pull(keys, create=False)
        deltas = self.rows.pull(keys, create=True) - known
        if shares is not None:
            deltas[:, COUNTERS * self.rows.table.counters :] *= shares[:, None]
            self.rows.restore(keys, known + deltas)
        self._known.restore(keys, known + deltas)
        return deltas

    def apply_remote(self, keys: Keys, theirs: Floats) -> None:
        """Add the others' changes to some distinct keys, and keep what has been learned here meanwhile.

        The shards also report the rows that a dead trainer of this rank subscribed to. Those that are not registered
        here are ignored: there is no known value to measure their change from, and registering brings their values.
        """
        registered = self._known.index.find(keys) >= 0
        keys = keys[registered]
        theirs = theirs[registered]
        ours = self.rows.pull(keys, create=True)
        self.rows.restore(keys, ours + (theirs - self._known.pull(keys, create=False)))
        self._known.restore(keys, theirs)


class _LocalShard(SparseShard):
    """A trainer's local tables as the only shard of their own, so that they are saved and loaded as any table is."""

    def __init__(self, tables: Mapping[str, GeoLocalTable]) -> None:
        self._partitions = {name: table.rows for name, table in tables.items()}

    @property
    def role(self) -> Role:
        return Role(0, 0, _ONE_SHARD)

    def partition(self, name: str) -> SparsePartition:
        return self._partitions[name]

    def _ship(self) -> None:
        """Do nothing, since it has no backup."""

    def describe(self, name: str) -> Any:
        return self._partitions[name].table if name in self._partitions else None


class GeoAccess:
    """The `SparseAccess` of Geo. A window trains while the one before it is sent, and the next one's rows come."""

    def __init__(self, spec: JobSpec, model: StepModel, client: SparseClient, world_rank: int, start: Progress) -> None:
        self.window_steps = spec.sync.window_steps
        self.committed = start
        self._model = model
        self._client = client
        self._rank = world_rank
        self._trainers = spec.cluster.trainers
        self._hot_key_count = spec.sync.hot_key_count
        self._tables = {table.name: GeoLocalTable(table) for table in spec.trained_tables}
        self._partitions = {name: [table.rows] for name, table in self._tables.items()}
        self._steps_ahead = steps_ahead(self._partitions, spec.input.batch)
        self.local_shard = _LocalShard(self._tables)
        self._call: tuple[ShardFuture[KeyedRows], Progress] | None = None
        self._coming: WindowKeys | None = None
        self._trained: WindowKeys | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._coming or self._trained or self._call)

    def pull(self, steps: Sequence[Step]) -> PulledWindow | None:
        coming = WindowKeys(self._model, self._client, steps) if steps else None
        self._collect()
        if coming or self._trained:
            self._send(self._trained, coming)
        ready = self._trained = self._coming
        self._coming = coming
        return (
            MappedWindow(self._model, self._partitions, ready.steps, self._steps_ahead, _ONE_SHARD) if ready else None
        )

    def push(self, window: PulledWindow) -> None:
        """Do nothing. The steps have updated the local tables, whose changes the next pull sends."""

    def _collect(self) -> None:
        if self._call:
            reply, pushed_up_to = self._call
            self._call = None
            for of_shard in reply.results():
                for name, (keys, values) in of_shard.items():
                    self._tables[name].apply_remote(keys, values)
            self.committed = pushed_up_to

    def _shares(self, name: str, keys: UniqueKeys) -> Floats | None:
        """Choose how much of each row's change to send: less, the more trainers have probably corrected it too."""
        is_counting = self._tables[name].rows.table.updater.rule == "sum"  # then every trainer's change is news
        if self._trainers <= _MOST_TRAINERS_SUMMED or not self._hot_key_count or is_counting:
            return None
        chance = np.minimum((keys.counts() - 1) / (self._hot_key_count / 4), 1)  # that another trainer has the key
        sharers = 1 + (self._trainers - 1) * chance
        return np.asarray(sharers**-_MERGING_POWER, np.float32)

    def _send(self, trained: WindowKeys | None, coming: WindowKeys | None) -> None:
        used = trained.distinct if trained else {}
        changed = {name: keys for name, keys in used.items() if name in self._model.pushed_tables}
        deltas = {
            name: self._tables[name].take_deltas(keys.keys, self._shares(name, keys)) for name, keys in changed.items()
        }
        wanted = coming.distinct if coming else {}
        last = trained.steps[-1] if trained else None
        request_id = next(self._client.request_ids)
        requests = [
            GeoRequest(
                self._rank,
                request_id,
                last.at if last else None,
                {name: (keys.of_shard(shard), deltas[name][keys.by_shard[shard]]) for name, keys in changed.items()},
                {name: self._tables[name].register_keys(keys.of_shard(shard)) for name, keys in wanted.items()},
            )
            for shard in range(len(self._client.shards))
        ]
        reply = self._client.scatter(lambda shard, number: shard.geo_sync(requests[number]))
        self._call = reply, last.end if last else self.committed
