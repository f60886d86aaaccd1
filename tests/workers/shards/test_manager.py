"""Real shards on nodes of this process, so that a node can die before any one call of a change, and after it."""

import itertools
from concurrent.futures import Future

import numpy as np
import pytest

from rayps.jobs.api.cluster_client import ClusterClient
from rayps.jobs.api.tables import DenseTable, SparseTable
from rayps.protos.errors import JobError
from rayps.protos.table_pb2 import DenseTableProto, SparseTableProto
from rayps.tables.optim.config import updater_for
from rayps.tables.service.membership import StaleMapError
from rayps.tables.service.remote import Call
from rayps.workers.runtime.launcher import ActorLostError, ClusterNodes
from rayps.workers.runtime.local import LocalLauncher
from rayps.workers.shards.cluster import start_cluster_shards
from rayps.workers.shards.router import Router

KEYS = np.arange(500)
_launchers = {}


class NodeChannel:
    def __init__(self, job_id, name):
        self.job_id, self.name = job_id, name

    def call(self, method, *arguments):
        launcher, future = _launchers[self.job_id], Future()
        try:
            shard = launcher.reach(self.name)
            reply = getattr(shard, method)(*arguments)
            launcher.reach(self.name)
            future.set_result(reply)
        except JobError as error:
            future.set_exception(error)
        return future


class Nodes(LocalLauncher):
    """A Cluster's launcher, directory and client, with a sparse table and a dense one that add up their pushes."""

    def __init__(self, count, shards, replicas):
        super().__init__()
        _launchers[self.job_id] = self
        self.live, self.draining = [f"node {number}" for number in range(count)], set()
        self.shards, self.doomed, self.countdown, self.pushes = {}, None, -1, 0
        self.manager = start_cluster_shards(self, shards, replicas)
        self.shard_map, self.applied = self.manager.shard_map, self.manager.applied
        self.client = ClusterClient(self, rpc=True)
        sparse = SparseTableProto(name="t", dim=2, updater=updater_for("sum"), init={"type": "kConstant", "value": 0})
        dense = DenseTableProto(name="w", updater=updater_for("sum"), param=[{"shape": [5000]}])
        self.client.run(lambda clients: clients.catalog.create(sparse, "1"))
        self.client.run(lambda clients: clients.catalog.create(dense, "2", np.zeros(5000, np.float32)))
        self.table, self.dense = SparseTable(self.client, sparse), DenseTable(self.client, dense)
        self.push()

    def own_node(self):
        return None

    def cluster(self):
        usable = [node for node in self.live if node not in self.draining]
        return ClusterNodes(frozenset(self.live), frozenset(usable), usable)

    def start(self, kind, name, node, arguments):
        self.shards[name] = node, kind(*arguments)
        return NodeChannel(self.job_id, name)

    def stop(self, name):
        del self.shards[name]

    def reach(self, name):
        self.countdown -= 1
        if self.countdown == 0:
            self.live.remove(self.doomed)
        node, shard = self.shards.get(name, (None, None))
        if node not in self.live:
            raise ActorLostError(name, "it died")
        return shard

    def push(self):
        self.table.push(KEYS, np.ones((500, 2)))
        self.dense.push(np.ones(5000))
        self.pushes += 1

    def check_totals(self):
        assert len(self.table) == 500 and self.client.run(lambda clients: clients.catalog.names()) == ["t", "w"]
        assert {*self.table.pull(KEYS, create=False).ravel(), *self.dense.pull()} == {self.pushes}

    def close(self):
        super().close()
        del _launchers[self.job_id]


@pytest.fixture
def nodes():
    yield Nodes
    for launcher in list(_launchers.values()):
        launcher.close()


def drain(cluster):
    cluster.draining.add("node 0")
    cluster.manager.tend()


CHANGES = {
    "push": Nodes.push,
    "grow": lambda c: c.manager.arrange(3),
    "shrink": lambda c: c.manager.arrange(1),
    "drain": drain,
}


@pytest.mark.parametrize("stride", [13, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("change", CHANGES)
def test_with_replicas_a_node_may_die_at_any_call(change, stride, nodes):
    for moment in itertools.count(1, min(stride, 3) if change == "push" else stride):
        cluster = nodes(4, 2, 2)
        cluster.doomed, cluster.countdown = "node 0" if change == "drain" else f"node {moment % 3}", moment
        CHANGES[change](cluster)
        has_died = cluster.countdown <= 0
        cluster.countdown = -1
        cluster.push()
        cluster.manager.tend()
        assert cluster.manager.published.copies == 2 and len(cluster.shards) == len(
            cluster.manager.published.processes()
        )
        cluster.live.remove(cluster.manager.published.sparse[0].primary.node)  # the new second copies must be whole too
        cluster.check_totals()
        cluster.close()
        if not has_died:
            break
    assert moment > 8


def test_without_replicas_a_drain_loses_nothing_and_a_death_is_named(nodes):
    cluster = nodes(3, 3, 1)
    drain(cluster)
    cluster.live.remove("node 0")
    cluster.push()
    cluster.check_totals()
    cluster.live.remove("node 1")
    with pytest.raises(JobError, match=r"sparse shard \d was lost: its node, node 1, has died"):
        cluster.push()


def test_a_new_shard_that_dies_during_a_move_is_replaced(nodes):
    for moment in range(1, 60, 3):
        cluster = nodes(2, 1, 1)
        cluster.doomed, cluster.countdown = "node 1", moment
        try:
            cluster.manager.arrange(2)
        except ActorLostError:  # it had been given its buckets
            break
        cluster.check_totals()
        cluster.close()
    assert moment > 15


def test_a_node_that_comes_back_cannot_write(nodes):
    cluster = nodes(3, 2, 2)
    old = cluster.manager.published
    _, deposed = cluster.shards["sparse shard 0"]
    client = Router(old, cluster, "node 0").sparse_client()
    cluster.live.remove("node 0")
    cluster.push()
    keys = client.unique_keys(KEYS.astype(np.uint64))
    pushes = {"t": (keys, np.ones((500, 2), np.float32))}
    with pytest.raises(JobError, match="has given it up"):
        client.push_pull(pushes, {}).results()
    with pytest.raises(StaleMapError, match="cannot write to its former backup"):
        deposed.serve(old.version, Call("push_pull", (client.requests(pushes, {}, (), False, None, 1)[0],)))
    cluster.check_totals()


def test_a_backup_has_every_bit_of_its_primary_whatever_changed_it(nodes, tmp_path):
    from rayps.jobs.api.cluster import Cluster

    launcher = nodes(3, 2, 2)
    cluster = Cluster.__new__(Cluster)
    cluster._client = launcher.client
    tables = [
        cluster.sparse_table("adam", 4, optimizer="adam", admit_count=2, precision="bfloat16"),
        cluster.sparse_table("small", 4, memory="1MB", max_idle_updates=5),
        cluster.sparse_table("tiered", 4, memory="1MB", disk=tmp_path / "disk"),
        geo := cluster.geo_table("geo", 4, trainers=1),
    ]
    random = np.random.default_rng(0)

    def change():
        for table in tables * 4:
            keys = random.integers(30_000, size=4000)
            table.pull(keys)
            table.push(keys, random.normal(size=(4000, 4)))
            table.assign(keys[:10], np.ones((10, 4)))

    def saved(name):
        cluster.save(tmp_path / name)
        return sorted(path.read_bytes() for path in (tmp_path / name).glob("dense*")), [
            (sorted(table.keys()), table.pull(np.arange(30_000), create=False)) for table in tables
        ]

    change()
    cluster.save(tmp_path / "early")
    change()
    cluster.load(tmp_path / "early")
    change()
    geo.pull_geo_param(0)
    geo.push([5, 6], np.ones((2, 4)))
    before = saved("before")
    for node in "node 0", "node 1":
        launcher.live.remove(node)
        launcher.manager.tend()
        np.testing.assert_equal(saved(node[-1]), before)
    assert sorted(geo.pull_geo_param(0)[0]) == [5, 6]
