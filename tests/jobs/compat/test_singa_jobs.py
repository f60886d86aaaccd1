"""Jobs in SINGA's form, on records that the tests write."""

from pathlib import Path

import numpy as np
import pytest

import rayps
from rayps.protos.records_pb2 import BlobProtos

NET = """
train_steps: 12 test_steps: 2
train_one_batch { alg: kBP }
updater { type: kSGD momentum: 0.5 learning_rate { type: kFixed base_lr: 0.2 } }
cluster { workspace: "space" }
neuralnet {
  layer { name: "data" type: kCSVInput include: kTrain
          store_conf { backend: "textfile" path: "train.csv" batchsize: 12 shape: 4 std_value: 2 } }
  layer { name: "data" type: kCSVInput exclude: kTrain
          store_conf { backend: "textfile" path: "test.csv" batchsize: 25 shape: 4 std_value: 2 } }
  layer { name: "hidden" type: kInnerProduct srclayers: "data" innerproduct_conf { num_output: 7 }
          param { name: "w1" init { type: kGaussian std: 0.5 } }
          param { name: "b1" init { type: kConstant value: 0 } } }
  layer { name: "squash" type: kSigmoid srclayers: "hidden" }
  layer { name: "scores" type: kInnerProduct srclayers: "squash" innerproduct_conf { num_output: 3 }
          param { name: "w2" init { type: kGaussian std: 0.5 } }
          param { name: "b2" init { type: kConstant value: 0 } } }
  layer { name: "loss" type: kSoftmaxLoss srclayers: "scores" srclayers: "data" }
}
"""


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, sets = np.random.default_rng(0), {}
    for name, rows in ("train", 100), ("test", 50):
        labels = rng.integers(0, 3, rows)
        sets[name] = (4 * np.eye(3, 4)[labels] + rng.normal(size=(rows, 4))).round(3), labels
        np.savetxt(f"{name}.csv", np.column_stack([labels, sets[name][0]]), "%g", ",")
    Path("job.conf").write_text(NET)
    return sets


def train(*sets, **settings):
    return rayps.train("job.conf", set=sets, **{"local": True, **settings})


def params(path):
    blobs = BlobProtos.FromString(Path(path).read_bytes())
    return {name: np.reshape(blob.data, blob.shape) for name, blob in zip(blobs.name, blobs.blob, strict=True)}


def by_pytorch(first, data, steps):
    import torch

    weights = {name: torch.tensor(np.float64(value), requires_grad=True) for name, value in first.items()}
    optimizer, (x, y) = torch.optim.SGD(weights.values(), 0.2, momentum=0.5), map(torch.tensor, data["train"])

    def scores(x):
        return torch.sigmoid(x / 2 @ weights["w1"].T + weights["b1"]) @ weights["w2"].T + weights["b2"]

    for step in range(steps):
        rows = torch.arange(12 * step, 12 * step + 12) % 100
        optimizer.zero_grad(), torch.nn.functional.cross_entropy(scores(x[rows]), y[rows]).backward(), optimizer.step()
    return {name: w.detach().numpy() for name, w in weights.items()}, scores(
        torch.tensor(data["test"][0])
    ).detach().numpy()


BY_FEATURES = ["neuralnet.layer.hidden.partition_dim=1", "neuralnet.layer.squash.partition_dim=1"]
SYNCHRONOUS = {
    "one worker": [],
    "AllReduce": ["cluster.nworkers_per_group=3", "cluster.nservers_per_group=3"],
    "Sandblaster": ["cluster.nworkers_per_group=5", "cluster.server_worker_separate=true"],
    "by features": ["cluster.nworkers_per_group=2", *BY_FEATURES],
}


@pytest.mark.parametrize("topology", SYNCHRONOUS.values(), ids=SYNCHRONOUS)
def test_one_group_gives_pytorchs_numbers(topology, data):
    result = train("checkpoint_freq=100", *topology)
    expected, scores = by_pytorch(params("space/checkpoint/step0-worker0"), data, 12)
    for name, value in params("space/checkpoint/step12-worker0").items():
        np.testing.assert_allclose(value, expected[name], atol=1e-5)
    assert (result.rows, result.test["rows"]) == (144, 50)
    assert result.test["accuracy"] == pytest.approx((scores.argmax(1) == data["test"][1]).mean())
    np.testing.assert_allclose(result.model.predict("test.csv"), scores, atol=1e-4)
    assert result.model.evaluate() == pytest.approx(result.test)


ASYNCHRONOUS = {
    "Downpour": ["cluster.nworker_groups=2"],
    "Downpour without shared memory": ["cluster.nworker_groups=2", "cluster.share_memory=false"],
    "Downpour of groups": ["cluster.nworker_groups=2", "cluster.nworkers_per_group=2", *BY_FEATURES],
    "distributed Hogwild": ["cluster.nworker_groups=2", "cluster.nserver_groups=2", "cluster.sync_freq=5"],
    "server groups of groups": ["cluster.nworker_groups=2", "cluster.nserver_groups=2", "cluster.nworkers_per_group=2"],
}


@pytest.mark.parametrize("topology", ASYNCHRONOUS.values(), ids=ASYNCHRONOUS)
def test_two_groups_add_up_to_twice_the_steps_on_different_rows(topology):
    gentle = [
        "updater.momentum=0",
        "updater.learning_rate.base_lr=0.001",
        "checkpoint_freq=100",
    ]  # order hardly matters
    result = train(*gentle, *topology, out="two")
    train(*gentle, "train_steps=24", out="one")
    first, one, two = (
        params(f"{run}-worker0") for run in ("one/checkpoint/step0", "one/checkpoint/step24", "two/checkpoint/step12")
    )
    assert result.rows == 288
    for name, value in first.items():
        assert np.abs(two[name] - one[name]).max() < 0.02 * np.abs(one[name] - value).max()


def test_sync_freq_sets_how_often_server_groups_meet():
    apart = ["cluster.nworker_groups=2", "cluster.nserver_groups=2"]
    pulls = [train(*apart, f"cluster.sync_freq={steps}", out=f"run{steps}").dense_pulls for steps in (1, 6)]
    assert pulls == [2 * (1 + 12), 2 * (1 + 2)]


@pytest.mark.slow
def test_by_features_on_real_actors_with_a_users_own_layer(ray_cluster):
    class Doubling(rayps.nets.Layer):
        def setup(self):
            return self.sources[0].shape

        def forward(self, run):
            self.output.data = 2 * self.sources[0].data

        def backward(self, run):
            self.sources[0].give(2 * self.output.grad)

    rayps.nets.register_layer("doubling", Doubling)
    own = "neuralnet.layer.squash.user_type=doubling"
    train(own, out="here"), train(own, "cluster.nworkers_per_group=2", BY_FEATURES[0], out="there", local=False)
    here, there = (params(f"{run}/checkpoint/step12-worker0") for run in ("here", "there"))
    for name, value in here.items():
        np.testing.assert_allclose(there[name], value, atol=1e-5)


def test_the_schedule_displays_tests_validates_and_saves(capfd):
    periods = ["disp_freq=5", "test_freq=4", "test_after=3", "validate_freq=6", "validate_steps=1", "checkpoint_freq=7"]
    train(*periods, "checkpoint_after=2")
    said = [line.partition(":")[0] for line in capfd.readouterr().err.splitlines()]
    for action, steps in {"Train": [0, 5, 10], "Test": [3, 7, 11], "Validate": [0, 6]}.items():
        assert [line for line in said if line.startswith(f"{action} @")] == [
            f"{action} @ step {step}" for step in steps
        ]
    assert {path.name for path in Path("space/checkpoint").iterdir()} == {f"step{t}-worker0" for t in (2, 9, 12)}


@pytest.mark.parametrize("topology", ["one worker", "by features"])
def test_a_resumed_job_is_the_unbroken_one(topology):
    sets = [*SYNCHRONOUS[topology], "neuralnet.layer.0.store_conf.random_skip=50"]
    train(*sets, out="whole"), train(*sets, "train_steps=5")
    assert train(*sets, resume=True).rows == 144
    assert Path("whole/checkpoint/step12-worker0").read_bytes() == Path("space/checkpoint/step12-worker0").read_bytes()


@pytest.mark.parametrize("source", ["first", "first/checkpoint/step12-worker0"])
def test_checkpoint_path_loads_params_by_name(source):
    train(out="first")
    train(f"checkpoint_path={source}", "train_steps=0", "neuralnet.layer.scores.param.0.name=fresh")
    first, second = params("first/checkpoint/step12-worker0"), params("space/checkpoint/step0-worker0")
    assert np.array_equal(first["w1"], second["w1"])
    assert not np.allclose(first["w2"], second["fresh"])


def test_the_pieces_that_singas_workers_save_are_joined():
    whole = np.arange(24.0).reshape(6, 4)
    for worker, piece in enumerate(np.split(whole, 2)):
        blobs = BlobProtos(name=["0#w1"], version=[3], blob=[{"shape": [3, 4], "data": piece.ravel()}])
        Path(f"worker{worker}").write_bytes(blobs.SerializeToString())
    train("checkpoint_path=worker0,worker1", "train_steps=0", "neuralnet.layer.hidden.innerproduct_conf.num_output=6")
    assert np.array_equal(params("space/checkpoint/step0-worker0")["w1"], whole)


def test_output_layers_write_the_test_or_else_the_training(data):
    layers = [
        'neuralnet.layer.6={ name: "a" type: kCSVOutput srclayers: "scores" store_conf { path: "scores.csv" } }',
        'neuralnet.layer.7={ name: "b" type: kCSVOutput srclayers: "data" include: kTrain '
        'store_conf { path: "seen.csv" } }',
    ]
    result = train(*layers)
    np.testing.assert_allclose(
        np.loadtxt("scores.csv", delimiter=","), result.model.predict("test.csv", layer="scores"), atol=1e-5
    )
    assert np.loadtxt("seen.csv", delimiter=",")[:, 0].tolist() == np.resize(data["train"][1], 144).tolist()


def test_a_workspace_is_used_again_and_loses_nothing():
    Path("space").mkdir()
    Path("space/job.conf").write_text("mine")
    first = train().model.predict("test.csv")
    train("train_steps=1")
    assert Path("space/job.conf").read_text() == "mine"
    assert np.array_equal(rayps.load(next(Path("space").glob("earlier-*"))).predict("test.csv"), first)


def test_flags_reach_the_input_layers():
    result = train(train="test.csv", test="train.csv", batch=10, passes=3, trainers=2, mode="sync")
    assert (result.rows, result.steps) == (150, 15)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("neuralnet.layer.0.store_conf.path=absent.csv", "layer 'data'.*absent.csv"),
        ("neuralnet.layer.0.store_conf.batchsize=0", "batchsize"),
        ("neuralnet.layer.squash.srclayers=nothing", "squash"),
        ("cluster.nserver_groups=2", "multiple"),
        ("train_one_batch.alg=kCD", "kRBMVis"),
        ("train_one_batch.user_alg=mine", "mine"),
        ("checkpoint_path=absent", "absent is missing"),
        ("checkpoint_path=train.csv", "train.csv"),
    ],
)
def test_a_wrong_job_is_refused_by_name(change, named):
    with pytest.raises(rayps.InputError, match=named):
        train(change)
