"""Geo: train a private copy of the rows met so far, and trade changes with the shards once a window."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...protos.table_pb2 import SparseTableProto
from ...tables.kernels.unique import UniqueKeys
from ...tables.optim.config import updater_for
from ...tables.optim.schedules import Timestep
from ...tables.service.clients import ShardFuture
from ...tables.service.shards import SparseShard
from ...tables.storage.dedup import RequestId
from ...tables.storage.sparse import SparsePartition
from ..messages import Progress
from ..model.train_step import Step
from ..spec import NodeContext, Plan, TrainerContext
from ..trainer.loop import Loop
from .mapped import train_in_place
from .windows import WindowKeys

Keys = NDArray[np.uint64]
Floats = NDArray[np.float32]


class Trade(NamedTuple):
    trainer: int
    request_id: RequestId
    at: Timestep | None
    deltas: dict[str, tuple[Keys, Floats]]
    met: dict[str, Keys]  # for the first time, by a window that is yet to be trained


def trade(shard: Any, _folder: Path, call: Trade) -> dict[str, tuple[Keys, Floats]]:
    """Add a trainer's deltas. Return distinct keys, and their values, of its rows that others have changed or made.

    A repeated call adds nothing twice, and leaves out nothing that its first reply held.
    """
    news = {}
    for name, (keys, deltas) in call.deltas.items():
        shard.part(name).push_from(call.trainer, keys, deltas, call.request_id, call.at, 1)
    for name, keys in call.met.items():
        changed, values = shard.part(name).pull_changed(call.trainer, call.request_id)
        existed, first_values = shard.part(name).subscribe(call.trainer, keys)
        # A newly met key is among the changed ones too if a dead trainer, or this call's first try, followed it.
        older = ~np.isin(changed, keys)
        news[name] = np.concatenate([changed[older], keys[existed]]), np.concatenate([values[older], first_values])
    return news


class LocalCopy:
    """`rows` is trained. `known` holds what the shards would, if no other trainer had changed them since."""

    def __init__(self, table: SparseTableProto) -> None:
        self.rows = SparsePartition(None, table)
        plain = SparseTableProto.FromString(table.SerializeToString())
        plain.updater.CopyFrom(updater_for("sum"))
        self._known = SparsePartition(None, plain)

    def meet(self, keys: Keys) -> Keys:
        """Those of the keys that are new here. They start as they would on a shard."""
        new = keys[self._known.index.find(keys) < 0]
        self._known.resolve(new)
        if len(loaded := new[self.rows.index.find(new) >= 0]):  # of a checkpoint, only the optimizer state counts
            self.rows.restore(loaded, self._known.pull(loaded, create=False))
        return new

    def take_deltas(self, keys: Keys) -> Floats:
        values = self.rows.pull(keys, create=True)
        known = self._known.pull(keys, create=False)
        deltas = values - known
        self._known.restore(keys, known + deltas)
        return deltas

    def take_in(self, keys: Keys, theirs: Floats) -> None:
        """Add the others' changes, and keep what has been learned here since the last trade. Keys are distinct.

        The shards also report the rows that a dead trainer of this number followed. Those that have not been met here
        are ignored: there is no known value to measure their change from, and meeting them will bring their values.
        """
        met = self._known.index.find(keys) >= 0
        keys = keys[met]
        theirs = theirs[met]
        own = self.rows.pull(keys, create=True)
        self.rows.restore(keys, own + (theirs - self._known.pull(keys, create=False)))
        self._known.restore(keys, theirs)


class _CopiesAsShard(SparseShard):
    """So that they are saved and loaded as any table is."""

    def __init__(self, copies: Mapping[str, LocalCopy]) -> None:
        self._parts = {name: copy.rows for name, copy in copies.items()}

    def describe(self, name: str) -> Any:
        return self._parts[name].table if name in self._parts else None


class GeoLoop(Loop):
    """Dense weights need nothing of it: they are the node's replica, reconciled at the same interval."""

    def __init__(self, plan: Plan, site: NodeContext, seat: TrainerContext, mark: Progress) -> None:
        super().__init__(plan, site, seat, mark)
        self.window_steps = plan.job.geo_steps
        self._copies = {table.name: LocalCopy(table) for table in plan.job.sparse_table}
        self._parts = {name: [copy.rows] for name, copy in self._copies.items()}
        self.as_shard = _CopiesAsShard(self._copies)
        self._trade: tuple[ShardFuture, Progress] | None = None
        self._coming: WindowKeys | None = None
        self._trained: WindowKeys | None = None

    def feed(self, window: Sequence[Step]) -> None:
        self._advance(WindowKeys(self, window))

    def settle(self) -> None:
        while self._coming or self._trained or self._trade:
            self._advance(None)
        super().settle()

    def _advance(self, coming: WindowKeys | None) -> None:
        """Take in the last trade, send the next, and train the window whose rows have come while that one travels."""
        if self._trade:
            (pending, self.done) = self._trade
            self._trade = None
            for reply in pending.replies():
                for name, (keys, values) in reply.items():
                    self._copies[name].take_in(keys, values)
        if coming or self._trained:
            self._send(coming)
        self._trained = self._coming
        self._coming = coming
        if self._trained:
            train_in_place(self, self._trained.steps, self._parts)

    def _send(self, coming: WindowKeys | None) -> None:
        trained = self._trained
        request_id = next(self.sparse.request_ids)
        changed = {name: keys for name, keys in trained.sets.items() if name in self.learner.pushed} if trained else {}
        deltas = {name: self._copies[name].take_deltas(keys.keys) for name, keys in changed.items()}
        wanted: dict[str, UniqueKeys] = coming.sets if coming else {}
        last = trained.steps[-1] if trained else None
        calls = [
            Trade(
                self.seat.number,
                request_id,
                last.at if last else None,
                {name: (keys.of_shard(shard), deltas[name][keys.by_shard[shard]]) for name, keys in changed.items()},
                {name: self._copies[name].meet(keys.of_shard(shard)) for name, keys in wanted.items()},
            )
            for shard in range(len(self.sparse.links))
        ]
        self._trade = self.sparse.send("visit", [(trade, (call,)) for call in calls]), last.end if last else self.done
