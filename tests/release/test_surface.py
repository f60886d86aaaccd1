"""Programs written for release dcb7373 must keep working: today's surface holds all that `record.py` found there."""

import importlib.metadata
import importlib.util
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from google.protobuf.text_format import Parse

import rayps
from rayps.feeds.batch import Batch
from rayps.jobs.cli import main
from rayps.nets.gradcheck import check_gradients
from rayps.nets.graph import Net
from rayps.nets.layer import Layer
from rayps.nets.params import Param
from rayps.nets.registry import register_initialiser, register_layer, register_param
from rayps.protos.net_pb2 import NetProto
from rayps.tables.saved import export_tables, open_served

from . import surface
from .steps import command

RELEASE = Path(__file__).with_name("dcb7373")
RECORDED = json.loads((RELEASE / "surface.json").read_text())
ROWS = str(RELEASE / "rows.csv")

CHOICES = {
    "model": "lr fm dnn wide_deep deepfm dcn",
    "mode": "hogwild downpour geo sync owlqn",
    "transport": "auto rpc",
    "precision": "float32 bf16",
    "optimizer": "sgd sum momentum nesterov sparse_momentum adagrad rowwise_adagrad ctr rmsprop decayed_adagrad "
    "centered_rmsprop adadelta adam adamax uncorrected_adam uncorrected_adamax ftrl",
}


def assert_nothing_is_gone(recorded, today):
    gone = [
        f"{group}: {name}" for group, names in recorded.items() for name in names if name not in today.get(group, [])
    ]
    assert not gone


def test_names_import_and_take_the_same_arguments():
    today = surface.signatures()
    for name, old in RECORDED["signatures"].items():
        new = today[name]
        if old is not None:
            assert new["positional"][: len(old["positional"])] == old["positional"], name
            assert set(new["keywords"]) >= set(old["keywords"]), name
            assert set(new["required"]) <= set(old["required"]), name


def test_the_entry_points_are_there():
    (script,) = importlib.metadata.entry_points(group="console_scripts", name="rayps")
    assert script.load() is main
    assert importlib.util.find_spec("rayps.__main__")
    assert importlib.util.find_spec("rayps.jobs.examples.ray_train_ddp")


def test_commands_have_their_flags():
    assert_nothing_is_gone(RECORDED["flags"], {name: surface.flags(name) for name in RECORDED["flags"]})


def test_job_fields_keep_their_names_and_numbers():
    assert_nothing_is_gone(RECORDED["job_fields"], surface.job_fields())


def test_results_keep_their_keys(tmp_path):
    assert_nothing_is_gone(RECORDED["outputs"], surface.outputs(ROWS, tmp_path))


@pytest.mark.parametrize("flag", CHOICES)
def test_flags_keep_their_choices(flag):
    for choice in CHOICES[flag].split():
        command("check", "--format", "criteo", f"--{flag}", choice)


def test_bad_input_ends_a_command_with_status_2(tmp_path):
    assert main(["predict", str(tmp_path), ROWS]) == 2


def test_train_takes_every_flag_as_a_keyword(tmp_path):
    keywords = {flag[2:].replace("-", "_") for flag in RECORDED["flags"]["train"]} - {"help", "json"}
    frame = pd.read_csv(ROWS).assign(importance=1.0)
    data = {"train": frame, "test": [ROWS], "label": "click", "weight": "importance", "group": "shop"}
    roles = {"dense": ["age", "price"], "category": "item_id", "multi_valued": ["tags"], "ignore": ["place"]}
    model = {"model": "wide_deep", "dim": 2, "hidden": [4], "no_bias": True, "precision": "float32"}
    learning = {"optimizer": "adagrad", "lr": 0.1, "l1": 0, "l2": 0, "batch": 16, "passes": 3, "seed": 1}
    running = {"mode": "downpour", "trainers": 1, "shards": 2, "transport": "auto", "local": True, "gpu": 0}
    saving = {"out": tmp_path / "run", "checkpoint_every": 600, "memory": "1GB", "set": {"input.shuffle": False}}
    result = rayps.train(**dict.fromkeys(keywords) | data | roles | model | learning | running | saving)
    assert result.rows == 3 * len(frame)
    assert len(result.keys_by_shard) == 2
    assert result.test["auc"] > 0.7
    assert result.model.evaluate(frame)["auc"] == pytest.approx(result.test["auc"])
    np.testing.assert_array_equal(np.concatenate(list(result.model.stream(ROWS))), result.model.predict(frame))
    assert result.model.predict(frame, layer="fc1").shape == (len(frame), 4)
    with pytest.raises(rayps.InputError, match="no_such_keyword"):
        rayps.train(no_such_keyword=None)


def test_a_cluster_trains_saves_and_exports_its_tables(tmp_path):
    saved, monday = str(tmp_path / "saved"), str(tmp_path / "monday")
    with rayps.Cluster(shards=2, local=True) as cluster:
        items = cluster.sparse_table("items", dim=2, optimizer="sgd", lr=0.1, init=0.0, memory="64MB")
        items.push([7, 7, 9], np.ones((3, 2)))
        items.prefetch([7, 9])
        np.testing.assert_allclose(items.pull([7, 9]), [[-0.2, -0.2], [-0.1, -0.1]])
        assert len(items) == 2
        weights = cluster.dense_table("w", np.zeros(4), optimizer="momentum", lr=0.5, momentum=0.9)
        weights.push(np.ones(4))
        assert cluster.table("w").pull().tolist() == [-0.5] * 4
        geo = cluster.geo_table("geo", 1, trainers=2, init=1.0)
        geo.push_sparse([3], [[2.0]])
        assert [part.tolist() for part in geo.pull_geo_param(trainer_id=1)] == [[3], [[3.0]]]
        cluster.save(saved)
    export_tables(saved, monday, prune=0.15)
    np.testing.assert_allclose(open_served(monday).pull("items", np.uint64([7, 9])), [[-0.2, -0.2], [0, 0]])


def test_a_pytorch_layer_trains_its_rows():
    with rayps.Cluster(local=True) as cluster:
        items = cluster.sparse_table("items", dim=1, optimizer="sgd", lr=0.5, init=1.0)
        bags = rayps.nets.torch.EmbeddingBag(items, mode="sum")([[3, 4], [3, 5]])
        assert bags.tolist() == [[2], [2]]
        bags.sum().backward()
        assert items.pull([3, 4]).tolist() == [[0], [0.5]]


def test_a_layer_of_ones_own_passes_its_gradient_check():
    class Scale(Layer):
        def setup(self):
            self.factors = self.add_param(*self.sources[0].shape, role="factors")
            return self.sources[0].shape

        def forward(self, run):
            np.multiply(self.sources[0].data, self.factors.value, out=self.output.allocate(self.rows()))

        def backward(self, run):
            self.factors.grad[...] = (self.output.grad * self.sources[0].data).sum(0)
            self.sources[0].give(self.output.grad * self.factors.value)

    class Clipped(Param):
        def adjust_grad(self):
            np.clip(self.grad, -100, 100, out=self.grad)

    register_layer("release_scale", Scale)
    register_param("release_clipped", Clipped)
    register_initialiser("release_near_one", lambda init, shape, rng: rng.normal(1, init.std, shape))
    description = """
        layer { name: "data" type: kCSVInput store_conf { shape: 3 } }
        layer {
          name: "scaled" user_type: "release_scale" srclayers: "data"
          param { user_type: "release_clipped" init { user_type: "release_near_one" std: 0.1 } }
        }
        layer { name: "loss" type: kSoftmaxLoss srclayers: ["scaled", "data"] }
    """
    batch = Batch(np.float32([[1, 2, 3], [2, 0, 1]]), np.uint64([]), slots=0, labels=np.float32([0, 2]))
    checks = check_gradients(Net(Parse(description, NetProto()), None), batch, {})
    assert [check.passed for check in checks] == [True]
