"""Jobs and Clusters on nodes that come, drain and die. `benchmarks/faults.py` does it on hosts, at random moments."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import ray
from ray._raylet import GcsClient
from ray.cluster_utils import Cluster

import rayps

from ..jobs.stream_kit import Background
from ..waiting import wait_for

ROWS = 100_000
REPEATS_BOUND = 2 * 16_384 + 4 * 8 * 256  # two leases and four windows


@pytest.fixture
def cluster():
    ray.shutdown()
    quick = {
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 300,
    }  # else a raylet's death takes 15 s to be known
    head = {"num_cpus": 1, "include_dashboard": False, "_system_config": quick}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    ray.init(cluster.address, log_to_driver=False)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


def drain(cluster, node):
    """Give Ray's notice of preemption, and wait for the node to end, which it does once nothing runs there."""
    deadline_ms = int(1000 * (time.time() + 120))
    assert GcsClient(address=cluster.address).drain_node(node.node_id, 2, "spot", deadline_ms)[0]
    wait_for(lambda: not any(each["Alive"] for each in ray.nodes() if each["NodeID"] == node.node_id), 60)
    cluster.remove_node(node, allow_graceful=False)


class CountedJob(Background):
    """A job that goes round its rows until it is finished."""

    def __init__(self, job, **options):
        self.options = {**job, "batch": 256, "set": ["window=8"], **options}
        super().__init__(**self.options, passes=10**6, local=False)

    def resized_to(self, **size):
        def last():
            self.last("resize", "rows")  # which raises if the job has failed
            return next((event for event in self.events[::-1] if event["event"] == "resize"), {})

        wait_for(lambda: size.items() <= last().items(), 90)
        self.wait_for_rows(last()["rows"] + 1)

    def counts(self, saved_rows):
        """End the job and its last pass. Returns the result, and how often each row was trained beyond the passes."""
        self.ending = True
        result = self.result()
        position = json.loads(Path(result.out, "model/manifest.json").read_text())["extra"]["position"]
        passes = position["pass"] + 1
        rayps.train(out=result.out, resume=True, passes=passes, local=True)
        shows = saved_rows(result.out)["value"][:, 0]
        assert len(shows) == ROWS
        return result, shows - passes


@pytest.mark.slow
def test_a_job_grows_outlives_a_node_and_leaves_a_draining_one(cluster, counted_job, saved_rows):
    doomed = cluster.add_node(num_cpus=1)
    job = CountedJob(counted_job(ROWS), trainers=3, replicas=2)
    job.wait_for_rows(1)
    draining = cluster.add_node(num_cpus=1)
    job.resized_to(trainers=3, shards=3, copies=2)
    cluster.remove_node(doomed, allow_graceful=False)
    job.resized_to(trainers=2, shards=2, copies=2)
    drain(cluster, draining)
    job.resized_to(trainers=1, shards=1, copies=1)
    result, extra = job.counts(saved_rows)
    assert (result.rollbacks, result.resizes, result.trainers) == (0, 3, 1)
    assert extra.min() == 0 and extra.sum() <= REPEATS_BOUND


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["downpour", "sync", "geo"])
def test_joins_and_drains_repeat_no_row(mode, cluster, counted_job, saved_rows):
    job = CountedJob(counted_job(ROWS), mode=mode, trainers=2, min_trainers=1)
    job.wait_for_rows(1)
    node = cluster.add_node(num_cpus=1)
    job.resized_to(trainers=2, shards=2)
    drain(cluster, node)
    job.resized_to(trainers=1, shards=1)
    result, extra = job.counts(saved_rows)
    assert result.rollbacks == 0 and not extra.any()


@pytest.mark.slow
def test_a_synchronous_job_with_replicas_repeats_nothing_after_a_death(cluster, counted_job, saved_rows):
    node = cluster.add_node(num_cpus=1)
    job = CountedJob(counted_job(ROWS), mode="sync", trainers=2, min_trainers=1, replicas=2)
    job.wait_for_rows(1)
    cluster.remove_node(node, allow_graceful=False)
    job.resized_to(trainers=1)
    result, extra = job.counts(saved_rows)
    assert result.rollbacks == 0 and not extra.any()


@pytest.mark.slow
@pytest.mark.parametrize("replicas", [1, 2])
def test_a_clusters_rows_leave_a_node_that_drains_or_outlive_one_that_dies(replicas, cluster):
    first = cluster.add_node(num_cpus=1)
    keys = np.arange(5000)
    with rayps.Cluster(2, replicas=replicas) as tables:
        table = tables.sparse_table("t", 2, optimizer="sum", init=0.0)
        dense = tables.dense_table("w", np.zeros(9000), optimizer="sum")
        for pushes, node in enumerate([first, cluster.add_node(num_cpus=1)], 1):
            wait_for(lambda: tables.copies == replicas)
            table.push(keys, np.ones((5000, 2)))
            dense.push(np.ones(9000))
            cluster.remove_node(node, allow_graceful=False) if replicas > 1 else drain(cluster, node)
            assert {*table.pull(keys).ravel(), *dense.pull()} == {pushes}


@pytest.mark.slow
def test_faults_on_hosts_that_share_no_memory():
    if subprocess.run(
        ["unshare", "--net", "ip", "link", "add", "probe", "type", "bridge"], capture_output=True
    ).returncode:
        pytest.skip("needs the right to make network namespaces")
    ray.shutdown()
    command = [
        "unshare",
        "--net",
        sys.executable,
        "-m",
        "benchmarks.faults",
        "--faults",
        "3",
        "--only",
        "cluster,downpour",
    ]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_a_node_that_drains_before_the_job_has_grown_onto_it_is_let_go(cluster, counted_job):
    job = CountedJob(counted_job(ROWS), trainers=2, min_trainers=1)
    job.wait_for_rows(1)
    node = cluster.add_node(num_cpus=1)
    wait_for(lambda: [group["state"] for group in ray.util.placement_group_table().values()].count("CREATED") == 2)
    drain(cluster, node)
    job.ending = True
    assert job.result().rollbacks == 0
