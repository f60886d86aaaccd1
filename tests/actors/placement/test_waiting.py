"""Jobs on a cluster whose head has no CPUs, and whose workers come and go."""

import logging
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
from ray.cluster_utils import Cluster
from ray.core.generated import autoscaler_pb2
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

import rayps
from rayps.actors.placement.placer import Placer
from rayps.actors.runtime import ray_internals
from rayps.jobs.config import devices
from rayps.jobs.run.progress import ProgressBar
from rayps.workers.runtime.launcher import ResourceRequest


@pytest.fixture(scope="module")
def head():
    ray.shutdown()
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    ray.init(cluster.address, log_to_driver=False)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture
def cluster(head, eventually):
    yield head
    eventually(lambda: not groups("PENDING") and not groups("CREATED"), 30)
    for node in list(head.worker_nodes):
        head.remove_node(node)


def groups(state):
    """The bundles of the placement groups in a state. Those that are pending are what the autoscaler sees."""
    return [list(own["bundles"].values()) for own in ray.util.placement_group_table().values() if own["state"] == state]


@pytest.mark.slow
def test_a_job_waits_for_its_first_worker_and_for_the_next(cluster, counted_job, saved_rows, monkeypatch):
    job, demands, workers = counted_job(20_000), [], []

    def hear(line):
        if line.startswith("Waiting for 2 CPUs for 2 trainers: the cluster has no node with CPUs"):
            demands.append(groups("PENDING"))
            workers.append(cluster.add_node(num_cpus=2))

    def show(_, event):
        hear(event.get("text", ""))
        if event["event"] == "checkpoint" and workers[0] in cluster.worker_nodes:
            cluster.remove_node(workers[0])
        elif event["event"] == "checkpoint" and len(workers) == 2:
            workers.append(None)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(logging.getLogger("rayps"), "warning", hear)
    monkeypatch.setattr(ProgressBar, "show", show)
    with pytest.raises(KeyboardInterrupt, match="--resume"):
        rayps.train(**job, trainers=2, min_trainers=2, passes=10**6, batch=256, checkpoint_every=1, wait=200)
    assert demands == [[[{"CPU": 1}, {"CPU": 1}]]] * 2
    monkeypatch.undo()
    passes = int(saved_rows(max((job["out"] / "checkpoints").iterdir()))["value"][:, 0].max()) + 1
    assert rayps.train(out=job["out"], resume=True, passes=passes, local=True).rollbacks == 1
    assert saved_rows(job["out"])["value"][:, 0].tolist() == [passes] * 20_000


def test_a_job_gives_up_after_wait_and_withdraws_its_demand(cluster, clicks, tmp_path):
    with pytest.raises(rayps.InputError, match=r"after 1 s .* 1 CPU and 1 GPU for 1 trainer: .* no node .*--wait"):
        rayps.train(train=clicks["train"], gpu=1, wait=1, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_caller_whose_group_is_too_small_asks_the_cluster(cluster):
    @ray.remote(num_cpus=1)
    def trial():
        placer = Placer(60)
        trainers = placer.place(lambda _: ResourceRequest(9), print).trainers
        placer.release()
        return [trainer.options["num_cpus"] for trainer in trainers]

    cluster.add_node(num_cpus=10)
    group = ray.util.placement_group([{"CPU": 1}])
    strategy = PlacementGroupSchedulingStrategy(group, placement_group_capture_child_tasks=True)
    assert ray.get(trial.options(scheduling_strategy=strategy).remote()) == [1] * 9
    asks = ray.remote(num_cpus=1)(ray_internals.has_autoscaler)
    assert ray.get(asks.options(scheduling_strategy=strategy).remote()) is False
    ray.util.remove_placement_group(group)


def test_default_trainers_fill_the_worker_that_comes(cluster, eventually):
    placer = Placer(200)
    with ThreadPoolExecutor() as pool:
        placing = pool.submit(placer.place, lambda free: ResourceRequest(max(sum(free), 1)), print)
        eventually(lambda: groups("PENDING") == [[{"CPU": 1}]])
        worker = cluster.add_node(num_cpus=3)
        assert [trainer.node for trainer in placing.result().trainers] == [worker.node_id] * 3
    placer.release()


def test_packed_trainers_take_one_node_where_others_take_all(cluster, eventually):
    for _ in range(2):
        cluster.add_node(num_cpus=2)
    nodes = []
    for packed in True, False:
        eventually(lambda: ray.available_resources().get("CPU") == 4 and not groups("CREATED"))
        time.sleep(1)  # Ray's scheduler hears of freed CPUs a little later
        placer = Placer(60)
        trainers = placer.place(lambda _, packed=packed: ResourceRequest(2, packed=packed), print).trainers
        nodes.append(len({trainer.node for trainer in trainers}))
        placer.release()
    assert nodes == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["time is up", "interrupt"])
def test_a_rollback_that_finds_no_worker_ends_at_its_checkpoint(cluster, counted_job, monkeypatch, ending):
    job, worker = counted_job(20_000), cluster.add_node(num_cpus=1)

    def show(_, event):
        if event["event"] == "checkpoint" and worker in cluster.worker_nodes:
            cluster.remove_node(worker)
        if ending == "interrupt" and event.get("text", "").startswith("Waiting for"):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(ProgressBar, "show", show)
    kind, wait = (KeyboardInterrupt, 200) if ending == "interrupt" else (rayps.JobError, 3)
    with pytest.raises(kind, match=r"checkpoints/\d+-step-\d+") as caught:
        rayps.train(**job, passes=10**6, checkpoint_every=0.2, wait=wait)
    assert "--resume" in str(caught.value)


@pytest.mark.slow
def test_a_draining_node_is_passed_over(cluster, clicks, tmp_path, eventually):
    draining = cluster.add_node(num_cpus=4)
    tenant = ray.remote(num_cpus=1)(type("Tenant", (), {})).remote()  # an idle node would end at once
    ray.get(tenant.__ray_ready__.remote())
    cluster.add_node(num_cpus=1)
    preemption = autoscaler_pb2.DrainNodeReason.Value("DRAIN_NODE_REASON_PREEMPTION")
    accepted, _ = ray._private.worker.global_worker.gcs_client.drain_node(draining.node_id, preemption, "test", 2**62)
    assert accepted
    eventually(ray._private.state.state.get_draining_nodes)
    result = rayps.train(train=clicks["train"], model="lr", passes=1, shards=2, wait=30, out=tmp_path / "run")
    assert result.rows == 4000
    with rayps.Cluster() as tables:
        assert tables.shards == 1


@pytest.mark.slow
def test_gpus_are_judged_by_the_nodes_pytorch_and_not_the_drivers(cluster, clicks, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    if torch.backends.cuda.is_built():
        pytest.skip("needs nodes whose PyTorch is built without CUDA")
    monkeypatch.setattr(devices, "find_spec", lambda name: None)
    cluster.add_node(num_cpus=1, num_gpus=1)
    with pytest.raises(rayps.InputError, match="PyTorch on the cluster is built without CUDA"):
        rayps.train(train=clicks["train"], gpu=1, out=tmp_path / "run")
    assert rayps.train(train=clicks["train"], passes=1, set="torch_device=cpu", out=tmp_path / "run").rows == 4000
