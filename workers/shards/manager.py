"""The one authority over a shard map: it resizes, empties draining nodes, promotes backups and makes new ones.

Every change ends alike. The shards are given their roles under a new version, and only then is that version published.
Rows move while the shards are sealed: they have a version that no client knows yet, so all clients wait. The old owners
keep their rows until the new map is in place, and so a change that fails can be given up.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial

from ...tables.kernels.buckets import BucketMap
from ...tables.service.remote import ShardLocation, Via
from ...tables.service.shards import DenseShard, SparseShard
from ...tables.service.stubs import ShardStub, SparseShardStub
from ...tables.storage.dedup import RequestId, request_ids
from ...tables.storage.updates import Counters
from ..runtime.launcher import ActorLostError, ClusterNodes, Launcher
from . import layout
from .processes import ShardProcesses, assign_roles, results
from .push_records import PushRecords
from .shard_map import Copies, Kind, ShardMap

_MOST_LOSSES = 8  # during one change
_POLL_S = 0.01


class ShardManager:
    """Starts so many shards on the `nodes` in turn, and is their `ResizingDirectory`. Any thread may call it.

    Its methods raise ActorLostError once rows have been lost. Without replicas, it does not wait for the start.
    """

    def __init__(self, launcher: Launcher, sparse: int, dense: int, nodes: Sequence[str], replicas: int = 1) -> None:
        def started(kind: Kind, count: int) -> tuple[Copies, ...]:
            return tuple(
                Copies(kind, self._processes.start(kind, number, count, nodes[number % len(nodes)]))
                for number in range(count)
            )

        self._launcher = launcher
        self._processes = ShardProcesses(launcher)
        self._lock = threading.Lock()
        self._map = ShardMap(started(SparseShard, sparse), started(DenseShard, dense), BucketMap.even(sparse), replicas)
        self._has_foreign_rows = False  # some shard may hold rows of buckets that it does not own
        self._inherited: list[tuple[dict[str, Counters], RequestId]] = []  # of retired shards, for the first to add
        self._live: frozenset[str] = frozenset()
        self.published = self._map
        self.records = PushRecords()
        if replicas > 1:
            self.add_backups()

    def shard_map(self, node: str | None, newer_than: int) -> ShardMap:
        while self.published.version <= newer_than:
            if self._lock.acquire(timeout=_POLL_S):
                try:
                    if self.published.version <= newer_than:
                        self._mend()
                finally:
                    self._lock.release()
                break
        if node and node not in self._launcher.cluster().live:
            raise ActorLostError(f"node {node[:12]}", "the cluster has given it up, so its processes cannot write")
        return self.published

    def applied(self, resizes: int, table: str, request_id: RequestId) -> list[bool]:
        return self.records.applied(resizes, table, request_id)

    def wait_until_up(self) -> None:
        self._processes.wait_until_up()

    def holders_first(self, nodes: Sequence[str]) -> list[str]:
        return layout.holders_first(nodes, (copies.primary.node for copies in self._map.sparse))

    def arrange(self, sparse: int, nodes: Sequence[str] | None = None) -> None:
        """Have so many sparse shards, spread evenly over the first of these nodes, and the dense ones among them too.

        By default they may be on any node that takes work.
        """
        self._change(lambda: self._move(sparse, nodes))
        self.add_backups()

    def add_backups(self) -> None:
        """Give every shard a filled backup on another node, as far as there are nodes. Clients go on meanwhile."""
        self._change(self._add_backups)

    def evacuate(self, *, replace: bool = True) -> None:
        """Move the primaries off draining nodes. Unless they are `replace`d, their buckets go to the others."""
        usable = self._launcher.cluster().usable
        if any(copies.primary.node not in usable for copies in (*self._map.sparse, *self._map.dense)):
            count = len(self._map.sparse)
            staying = sum(copies.primary.node in usable for copies in self._map.sparse)
            self._change(lambda: self._move(count if replace else staying or min(count, 1), None))

    def mend(self) -> None:
        """Replace lost primaries by their backups. With replicas, the map is new even if none was lost."""
        with self._lock:
            self._mend(renew=self._map.replicas > 1)

    def tend(self) -> None:
        """Do what the nodes that have died, come or begun to drain call for. Call it every second or so."""
        cluster = self._launcher.cluster()
        has_lost_a_node = not self._live | self.nodes() <= cluster.live
        self._live = cluster.live
        if has_lost_a_node:
            self.mend()
        if not self.nodes() <= cluster.usable:
            self.evacuate()
        if self.wants_backups(cluster):
            self.add_backups()

    def nodes(self) -> set[str]:
        """Return the nodes that hold a primary or a backup."""
        return {location.node for location in self._map.processes().values()}

    def wants_backups(self, nodes: ClusterNodes) -> bool:
        """Whether some backup is to be made, filled, or taken off a draining node."""
        return any(
            self._backup_node(each, nodes) or _is_draining(each.backup, nodes) or (each.backup and not each.is_filled)
            for each in (*self._map.sparse, *self._map.dense)
        )

    def renew(self) -> None:
        """Publish a new version, so that no earlier client can write unless the directory lets it."""
        self._change(self._commit)

    def _change(self, work: Callable[[], None]) -> None:
        """Do some work that starts from the map as it is. If a process is lost meanwhile, mend that and begin again."""
        with self._lock:
            for losses in range(1, _MOST_LOSSES + 1):
                try:
                    work()
                    return
                except BaseException as error:
                    self._mend(renew=True)
                    if not isinstance(error, ActorLostError) or losses == _MOST_LOSSES:
                        raise

    def _mend(self, *, renew: bool = False) -> None:
        for losses in range(1, _MOST_LOSSES + 1):
            lost = self._processes.lost(self._map, has_roles=self.published.version > 0)
            if not (lost or renew):
                return
            self._map = self._map.mapped(partial(_without, lost))
            try:
                self._commit()
                return
            except ActorLostError:
                if losses == _MOST_LOSSES:
                    raise

    def _commit(self) -> None:
        """Give every shard its role under a new version, publish that, and end the processes that have none."""
        self._assign()
        if self._has_foreign_rows:
            results(self._served(copies).drop_foreign_rows() for copies in self._map.sparse)
            self._has_foreign_rows = False
        results(self._served(self._map.sparse[0]).add_counters(*each) for each in self._inherited)
        self._inherited = []
        self.published = self._map
        self._processes.retire_all_but(self._map)

    def _assign(self) -> None:
        self._map = now = self._map._replace(version=self._map.version + 1)
        assign_roles(enumerate(now.sparse), now.buckets, now.version)
        assign_roles(enumerate(now.dense), BucketMap.even(len(now.dense)), now.version)

    def _seal(self) -> None:
        self._map = now = self._map._replace(version=self._map.version + 1)
        results(ShardStub(copies.primary.channel).seal(now.version) for copies in (*now.sparse, *now.dense))

    def _move(self, count: int, wanted_nodes: Sequence[str] | None) -> None:
        cluster = self._launcher.cluster()
        nodes = [node for node in wanted_nodes or () if node in cluster.usable] or self.holders_first(cluster.homes)
        if not nodes:  # every node is draining
            return
        kept, new_nodes = layout.spread([copies.primary.node for copies in self._map.sparse], count, nodes)
        moves_buckets = bool(new_nodes) or len(kept) < len(self._map.sparse)
        leaving = [number for number, copies in enumerate(self._map.dense) if copies.primary.node not in nodes]
        if not (moves_buckets or leaving):
            return
        joining = [self._new_sparse(len(kept) + place, count, node, cluster) for place, node in enumerate(new_nodes)]
        successors = {number: self._with_successor(number, nodes, cluster) for number in leaving}
        self._processes.wait_until_up()
        self._create_tables_on(joining)  # early too, so that they have loaded their kernels before clients wait
        self._seal()
        if leaving:
            self._move_dense(successors)
        if moves_buckets:
            self._move_buckets(kept, joining)
        self._commit()

    def _new_sparse(self, number: int, count: int, node: str, cluster: ClusterNodes) -> Copies:
        """Start an empty shard. Its backup is there from the first row on."""
        copies = Copies(SparseShard, self._processes.start(SparseShard, number, count, node))
        if backup_node := self._backup_node(copies, cluster):
            return copies._replace(
                backup=self._processes.start(SparseShard, number, count, backup_node), is_filled=True
            )
        return copies

    def _with_successor(self, number: int, nodes: Sequence[str], cluster: ClusterNodes) -> Copies:
        """Return a dense shard that must leave its node, with the backup that will take its place."""
        dense = self._map.dense
        copies = dense[number]
        if copies.backup and copies.is_filled and copies.backup.node in cluster.usable:
            return copies
        node = nodes[number % len(nodes)]
        return Copies(DenseShard, copies.primary, self._processes.start(DenseShard, number, len(dense), node))

    def _move_dense(self, successors: dict[int, Copies]) -> None:
        assign_roles(successors.items(), BucketMap.even(len(self._map.dense)), self._map.version)
        results(self._served(copies).fill_backup() for copies in successors.values())
        moved = {number: copies._replace(is_filled=True).promoted() for number, copies in successors.items()}
        self._map = self._map._replace(dense=tuple(moved.get(*each) for each in enumerate(self._map.dense)))

    def _move_buckets(self, kept: Sequence[int], joining: Sequence[Copies]) -> None:
        old = self._map
        shards = (*(old.sparse[number] for number in kept), *joining)
        buckets = old.buckets.resized(kept, len(shards))
        assign_roles(enumerate(joining, len(kept)), buckets, old.version)
        self._create_tables_on(joining)
        results(self._served(copies).fill_backup() for copies in joining)  # which starts their journals
        records = results(self._served(copies).records() for copies in old.sparse)
        self._has_foreign_rows = True
        results(
            self._served(source).send_rows(moving, target.primary.channel)
            for source, held in zip(old.sparse, map(old.buckets.of, range(len(old.sparse))), strict=True)
            for target, wanted in zip(shards, list(map(buckets.of, range(len(shards)))), strict=True)
            if target is not source and (moving := held & wanted)
        )
        self.records.add(old.resizes, [{name: pushes for name, (pushes, _) in each.items()} for each in records])
        retired = [each for number, each in enumerate(records) if number not in kept]
        counters = [{name: counted for name, (_, counted) in each.items()} for each in retired]
        self._inherited += zip(counters, request_ids(), strict=False)
        self._map = old._replace(sparse=shards, buckets=buckets, resizes=old.resizes + 1)

    def _create_tables_on(self, joining: Sequence[Copies]) -> None:
        if joining:
            listing = ShardStub(self._map.sparse[0].primary.channel).listing().result()
            channels = [location.channel for copies in joining for _, location in copies.processes()]
            results(ShardStub(channel).adopt_listing(listing) for channel in channels)

    def _add_backups(self) -> None:
        if self._map.replicas == 1:
            return
        cluster = self._launcher.cluster()
        wanted = self._map
        taken = [copies.backup.node for copies in (*wanted.sparse, *wanted.dense) if copies.backup]

        def with_backup(copies: Copies) -> Copies:
            if (node := self._backup_node(copies, cluster, taken)) is None:
                return Copies(copies.kind, copies.primary) if _is_draining(copies.backup, cluster) else copies
            taken.append(node)
            of_kind = wanted.of(copies.kind)
            backup = self._processes.start(copies.kind, of_kind.index(copies), len(of_kind), node)
            return Copies(copies.kind, copies.primary, backup)

        wanted = wanted.mapped(with_backup)
        empty = [copies for copies in (*wanted.sparse, *wanted.dense) if copies.backup and not copies.is_filled]
        if not empty and wanted == self._map:
            return
        self._processes.wait_until_up()
        self._map = wanted
        self._commit()
        results(self._served(copies).fill_backup() for copies in empty)
        self.published = self._map = self._map.mapped(lambda copies: copies._replace(is_filled=bool(copies.backup)))

    def _backup_node(self, copies: Copies, cluster: ClusterNodes, taken: Sequence[str] = ()) -> str | None:
        """Choose a node for a shard's new backup. Returns None if it needs none, or there is no other node."""
        if self._map.replicas == 1 or (copies.backup and copies.backup.node in cluster.usable):
            return None
        own = copies.primary.node
        return layout.emptiest(cluster.homes, taken, own) or layout.emptiest(sorted(cluster.usable), taken, own)

    def _served(self, copies: Copies) -> SparseShardStub:
        """Reach a primary under the newest version, so that its backup gets what the call changes."""
        return SparseShardStub(Via(partial(ShardStub(copies.primary.channel).serve, self._map.version)))


def _is_draining(process: ShardLocation | None, cluster: ClusterNodes) -> bool:
    return process is not None and process.node not in cluster.usable


def _without(lost: dict[str, ActorLostError], copies: Copies) -> Copies:
    """Return a shard without its lost processes. Raises the primary's error if no copy of its rows is left."""
    primary, *backup = (name for name, _ in copies.processes())
    has_backup = any(name not in lost for name in backup)
    if primary not in lost:
        return copies if has_backup else Copies(copies.kind, copies.primary)
    if not (has_backup and copies.is_filled):
        raise lost[primary]
    return copies.promoted()
