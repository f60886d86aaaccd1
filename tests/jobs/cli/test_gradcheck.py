import json
from importlib.resources import files

import pytest

from rayps.nets.layers.embedding import SparseEmbedding
from rayps.nets.layers.linear import InnerProduct

from ..paddle_kit import command

EXAMPLES = files("rayps.jobs") / "examples"
RECORDS = """
train_steps: 1 updater { type: kSGD learning_rate { base_lr: 0.1 } }
neuralnet {
  layer { name: "data" type: kCSVInput store_conf { backend: "textfile" path: "%s" batchsize: 2 shape: 3 } }
  layer {
    name: "fc1" type: kInnerProduct srclayers: "data" innerproduct_conf { num_output: 5 }
    param { name: "w1" init { type: kGaussian } } param { name: "b1" }
  }
  layer { name: "drop" type: kDropout srclayers: "fc1" }
  layer {
    name: "fc2" type: kInnerProduct srclayers: "drop" innerproduct_conf { num_output: 3 bias_term: false }
    param { name: "w2" init { type: kConstant value: 0 } }
  }
  layer { name: "loss" type: kSoftmaxLoss srclayers: ["fc2", "data"] }
}"""


def wrong(capsys, *arguments, status):
    report = json.loads(command(capsys, "gradcheck", *arguments, "--json", status=status).out)
    assert report["checks"] and report["passed"] == (status == 0)
    return [check["name"] for check in report["checks"] if not check["passed"]]


@pytest.mark.parametrize("name", ["two_tower.conf", "paddle_ctr.conf"])
def test_the_examples_pass_on_made_up_rows(capsys, name):
    assert wrong(capsys, EXAMPLES / name, status=0) == []


def test_a_wrong_gradient_of_a_table_is_caught_on_real_rows(capsys, clicks, monkeypatch):
    assert wrong(capsys, "--train", clicks["test"], status=0) == []
    backward = SparseEmbedding.backward
    monkeypatch.setattr(SparseEmbedding, "backward", lambda own, run: own.name == "embedding" and backward(own, run))
    assert wrong(capsys, "--train", clicks["test"], status=1) == ["embedding"]


@pytest.mark.parametrize("real", [True, False])
def test_a_wrong_gradient_below_zero_weights_is_caught(capsys, tmp_path, monkeypatch, real):
    job, backward = tmp_path / "job.conf", InnerProduct.backward
    job.write_text(RECORDS % (tmp_path / "rows.csv"))
    if real:
        (tmp_path / "rows.csv").write_text("0,1,2,3\n1,-1,0,2\n2,0.5,1,0\n")
    printed, said = command(capsys, "gradcheck", job)
    assert "3 of 3" in printed and ("made-up records" in said) != real

    def planted(layer, run):
        backward(layer, run)
        layer.weight.grad *= 1.05 if layer.name == "fc1" else 1

    monkeypatch.setattr(InnerProduct, "backward", planted)
    assert wrong(capsys, job, status=1) == ["w1"]
