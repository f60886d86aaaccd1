"""Jobs over two nodes, one of which is lost."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
from ray.cluster_utils import Cluster

import rayps


@pytest.fixture(scope="module")
def cluster():
    ray.shutdown()
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    ray.init(cluster.address, log_to_driver=False)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture
def second_node(cluster):
    node = cluster.add_node(num_cpus=1)
    yield node
    if node in cluster.worker_nodes:
        cluster.remove_node(node)


def lose(cluster, node, mapped_folders):
    folders = [folder for folder in mapped_folders() if folder.name.endswith("-1")]
    cluster.remove_node(node)
    for folder in folders:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(folder)


@pytest.mark.slow
def test_a_job_spreads_over_two_nodes(second_node, clicks, tmp_path):
    alone = rayps.train(**clicks, passes=2, local=True, out=tmp_path / "alone")
    spread = rayps.train(**clicks, passes=2, trainers=2, out=tmp_path / "spread")
    assert (spread.rows, spread.keys, len(spread.keys_by_shard)) == (8000, alone.keys, 2)
    assert spread.calls > 0
    assert spread.test["auc"] == pytest.approx(alone.test["auc"], abs=0.02)


def test_a_lost_node_means_a_rollback(cluster, second_node, counted_job, saved_rows, mapped_folders, eventually):
    job = counted_job(20_000)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(
            rayps.train, **job, trainers=2, passes=40, batch=256, set=["checkpoint_freq=400", "window=8"]
        )
        eventually(lambda: running.done() or len(list(job["out"].glob("checkpoints/*/manifest.json"))) > 1)
        lose(cluster, second_node, mapped_folders)
        result = running.result()
    assert result.rollbacks == 1
    assert result.rows >= 800_000
    assert saved_rows(result.out)["value"][:, 0].tolist() == [40] * 20_000


@pytest.mark.slow
def test_without_a_checkpoint_the_job_fails_naming_the_shard(
    cluster, second_node, counted_job, mapped_folders, eventually
):
    job = counted_job(20_000)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(rayps.train, **job, trainers=2, passes=10**6)
        metrics = job["out"] / "metrics.jsonl"
        eventually(lambda: running.done() or (metrics.exists() and "progress" in metrics.read_text()))
        lose(cluster, second_node, mapped_folders)
        with pytest.raises(rayps.JobError, match=r"(sparse|dense) shard \d.*no checkpoint"):
            running.result()
    eventually(lambda: not mapped_folders())
