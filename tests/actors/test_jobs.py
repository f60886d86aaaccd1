"""Jobs on real actors, on one node."""

import _thread
import contextlib
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import rayps
from rayps.actors.launcher import RayLauncher
from rayps.actors.placement.placer import Placer
from rayps.tables.service.clients import DenseClient
from rayps.workers.messages import NodeContext
from rayps.workers.runtime.launcher import ResourceRequest
from rayps.workers.shards.manager import ShardManager
from rayps.workers.sync.node_state import NodeState
from rayps.workers.sync.pull_dense import PullDense, PullDenseStub


@pytest.fixture(autouse=True)
def nothing_is_left(ray_cluster, actors, mapped_folders, eventually):
    yield
    eventually(lambda: not actors() and not mapped_folders() and ray_cluster.available_resources().get("CPU") == 2, 30)


@pytest.mark.parametrize("transport", ["auto", pytest.param("rpc", marks=pytest.mark.slow)])
def test_the_main_job_reaches_its_auc(transport, shared, tmp_path):
    data = {name: shared / f"data/criteo/{name}.tsv.gz" for name in ("train", "test")}
    result = rayps.train(**data, model="deepfm", passes=1, trainers=2, shards=2, transport=transport, out=tmp_path)
    assert (result.rows, result.test["rows"]) == (33_346, 8337)
    assert result.test["auc"] >= 0.755
    assert (result.calls > 0) == (transport == "rpc")


@pytest.mark.slow
def test_four_sync_trainers_on_two_cpus_equal_one_local_trainer(clicks, tmp_path, saved_rows):
    same = {"train": clicks["train"], "optimizer": "sgd", "lr": 0.05, "passes": 1}
    alone = saved_rows(rayps.train(**same, batch=256, local=True, out=tmp_path / "alone").out)
    joint = saved_rows(rayps.train(**same, batch=64, mode="sync", trainers=4, shards=2, out=tmp_path / "joint").out)
    for name in "value", "dense value":
        np.testing.assert_allclose(joint[name], alone[name], atol=1e-5)


def test_a_job_that_cannot_be_placed_says_what_it_needs(ray_cluster, clicks, tmp_path):
    with pytest.raises(rayps.InputError, match=r"at least 6\.25 CPUs for 50 trainers, and the cluster has 2 CPUs"):
        rayps.train(train=clicks["train"], trainers=50, out=tmp_path / "run")
    with busy_cpus(ray_cluster, 2), pytest.raises(rayps.InputError, match=r"1 CPU for 1 trainer: .* 0 of them free"):
        rayps.train(train=clicks["train"], wait=0, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@contextlib.contextmanager
def busy_cpus(ray, count):
    group = ray.util.placement_group([{"CPU": count}])
    assert group.wait(60)
    yield
    ray.util.remove_placement_group(group)


def test_default_trainers_take_the_cpus_that_are_free(ray_cluster):
    def trainers_placed():
        placer = Placer(60)
        placement = placer.place(lambda free: ResourceRequest(max(sum(free), 1)), print)
        placer.release()
        return [trainer.threads for trainer in placement.trainers]

    with busy_cpus(ray_cluster, 1):
        assert trainers_placed() == [2]
    assert trainers_placed() == [1, 1]


@pytest.mark.slow
def test_tasks_that_fill_the_cluster_train_on_their_own_cpus(ray_cluster, clicks, tmp_path):
    @ray_cluster.remote(num_cpus=2)
    def train(out):
        return rayps.train(train=clicks["train"], model="lr", passes=1, trainers=2, wait=0, out=out).rows

    assert ray_cluster.get(train.remote(tmp_path / "run")) == 4000


@pytest.mark.slow
def test_the_documented_tune_search_runs_two_trials_on_two_cpus(ray_cluster, clicks, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/cluster.md").read_text()
    code = page.partition("## Ray Tune")[2].partition("```python")[2].partition("```")[0]
    code = code.replace('"/data/past.csv"', repr(clicks["train"])).replace('"/data/future.csv"', repr(clicks["test"]))
    code = code.replace('"/data/searches"', repr(str(tmp_path))).replace('label="click"', "wait=0")
    names = {"__name__": "__main__"}
    monkeypatch.setenv("TUNE_DISABLE_SIGINT_HANDLER", "1")  # Tune would leave it in place, and swallow later interrupts
    exec(code.replace('"cpu": 4', '"cpu": 1'), names)
    assert [trial.metrics["auc"] > 0.6 for trial in names["results"]] == [True, True]


def test_a_killed_coordinator_names_the_checkpoint(counted_job, actors, eventually):
    job = counted_job(4000)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(rayps.train, **job, passes=10**6, checkpoint_every=0.1)
        eventually(lambda: running.done() or list(job["out"].glob("checkpoints/*/manifest.json")))
        actors("Coordinator")[0].kill()
        with pytest.raises(rayps.JobError, match=r"coordinator was lost.*checkpoints/\d+-step-\d+; .* --resume"):
            running.result()


def test_a_failure_inside_an_actor_ends_the_job_with_its_cause(clicks, tmp_path):
    class Faulty(rayps.nets.Layer):
        def setup(self):
            return self.sources[0].shape

        def forward(self, run):
            raise ZeroDivisionError("planted")

    rayps.nets.register_layer("faulty", Faulty)
    with pytest.raises(rayps.JobError, match=r"(?s)trainer 0 failed.*in forward.*planted"):
        rayps.train(train=clicks["train"], set="neuralnet.layer.relu1.user_type=faulty", out=tmp_path / "run")


@pytest.mark.slow
def test_an_interrupted_run_resumes_and_a_second_job_compiles_nothing(counted_job, saved_rows, eventually):
    def kernels():
        return {path: path.stat().st_mtime for path in Path(rayps.__file__).parent.glob("[a-z]*/**/*.nbc")}

    def interrupt():
        eventually(lambda: (job["out"] / "checkpoints").exists())
        _thread.interrupt_main()

    job = counted_job(20_000)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt, match="resume"):
        rayps.train(**job, trainers=2, transport="rpc", passes=10**6, checkpoint_every=0.2)
    passes = int(saved_rows(max((job["out"] / "checkpoints").iterdir()))["value"][:, 0].max()) + 1
    compiled = kernels()
    assert rayps.train(**{**job, "out": job["out"].with_name("next")}, transport="rpc", passes=1).rows == 20_000
    assert kernels() == compiled != {}
    assert rayps.train(out=job["out"], resume=True, passes=passes, local=True).rows == 20_000 * passes
    assert saved_rows(job["out"])["value"][:, 0].tolist() == [passes] * 20_000


def test_pull_dense_keeps_its_rule_as_an_actor_and_after_a_restart(ray_cluster, clicks, compiled, actors, eventually):
    rule = {"trainer.pull_dense_param.threshold": 3, "trainer.pull_dense_param.sleep_time_ms": 1}
    spec, _ = compiled(train=clicks["train"], trainers=2, set=rule)
    launcher = RayLauncher(ray_cluster.get_runtime_context().get_node_id())
    try:
        node = NodeContext(launcher.node, 0, 2, ShardManager(launcher, 0, 1, [launcher.node]).published)
        worker = PullDenseStub(launcher.start(PullDense, "pull-dense", launcher.node, (spec, node)))
        DenseClient(node.dense, None).create(spec.dense_table)
        worker.load().result(), worker.start().result()
        state = NodeState(spec, node)
        state.working[:], state.steps[:] = True, [50, 2]
        worker.poll().result()
        assert state.pulls[0] == 1
        state.steps[1] = 3
        eventually(lambda: state.pulls[0] == 2)
        actors("PullDense")[0].kill()
        state.steps[0], state.working[1] = 53, False
        eventually(lambda: state.pulls[0] == 3)
    finally:
        launcher.close()


def test_a_shard_whose_files_are_gone_says_so(actors, mapped_folders):
    with rayps.Cluster(shards=1, transport="rpc") as cluster:
        table = cluster.sparse_table("items", dim=1)
        table.pull([1])
        shutil.rmtree(next(folder for folder in mapped_folders() if "sparse" in folder.name))
        actors("SparseShard")[0].kill()
        with pytest.raises(rayps.JobError, match="sparse shard 0 was lost"):
            table.pull([1])


def test_a_job_outlives_one_death_of_each_actor(counted_job, saved_rows, actors, eventually, capfd):
    job = counted_job(4000)
    how = {"mode": "sync", "transport": "rpc", "trainers": 2, "batch": 200, "passes": 20}
    with ThreadPoolExecutor() as pool:
        running, metrics = pool.submit(rayps.train, **job, **how), job["out"] / "metrics.jsonl"
        eventually(lambda: running.done() or (metrics.exists() and "progress" in metrics.read_text()))
        for role in "SparseShard", "DenseShard", "PullDense", "Trainer":
            actors(role)[0].kill()
        running.result()
    assert "Another takes over" in capfd.readouterr().err
    assert saved_rows(job["out"])["value"][:, 0].tolist() == [20] * 4000


@pytest.mark.slow
def test_seeded_kills_lose_nothing_and_double_nothing():
    flags = "--kills 5 --shard-kills 1 --jobs sync"
    command = [sys.executable, "-m", "benchmarks.kills", *flags.split()]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "0 rows lost, 0 twice" in done.stdout
