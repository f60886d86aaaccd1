"""SINGA's own job files, unchanged, on real images."""

from pathlib import Path

import pytest

import rayps
from rayps.feeds.records.convert import convert

RBM_CHAIN = ["rbm/rbm1", "rbm/rbm2", "rbm/rbm3", "rbm/rbm4", "rbm/autoencoder"]
OTHERS = ["mnist/job", "mnist/conv", "aug2015/conv", "aug2015/conv_multiplier"]
OTHERS += ["cifar10/job", "cifar10/cudnn", "cifar10/hybrid", "cifar10/cudnn_hybrid"]


@pytest.fixture(scope="module")
def examples(shared, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("singa") / "examples", shared / "data"
    for name, prefix in ("train", "train"), ("test", "t10k"):
        files = sorted(map(str, data.glob(f"mnist/{prefix}-*")))
        convert(files, f"{folder}/mnist/{name}_data.bin")
        convert(files, f"{folder}/mnist/mnist_{name}_shard", wrapped=True)
    convert(
        [f"{data}/cifar10/data_batch_1.bin"],
        f"{folder}/cifar10/train_data.bin",
        mean=f"{folder}/cifar10/image_mean.bin",
    )
    convert([f"{data}/cifar10/test_batch.bin"], f"{folder}/cifar10/test_data.bin")
    return folder


@pytest.fixture
def train(shared, examples, monkeypatch):
    monkeypatch.chdir(examples.parent)
    return lambda name, *sets: rayps.train(shared / f"compat/singa/{name}.conf", set=sets, local=True)


@pytest.mark.parametrize("name", OTHERS)
@pytest.mark.sampled(every=3)
def test_it_trains_some_steps(name, train):
    result = train(name, "train_steps=2", "test_steps=1", "test_freq=0")
    assert result.steps == 2
    assert result.test["rows"] >= 100
    assert result.test["accuracy"] > 0


@pytest.mark.slow
def test_each_job_of_the_rbm_chain_starts_from_the_last(train):
    short = ["step=5980", "train_steps=6000", "test_steps=2", "test_freq=0"]
    for name in RBM_CHAIN[:-1]:
        train(name, *short)
    # With no step of its own, the autoencoder has only the RBMs' weights. Answering 0.5 for every pixel scores 180.
    assert train(RBM_CHAIN[-1], *short, "step=6000").test["squared_error"] < 90


@pytest.mark.slow
@pytest.mark.parametrize("groups", [1, 2])
def test_lenet_reaches_95_percent_in_500_steps(groups, train):
    result = train("mnist/conv", "train_steps=500", "test_freq=0", f"cluster.nworker_groups={groups}")
    assert result.test["accuracy"] >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("name", ["digits_conv", "digits_split"])
def test_our_own_examples_beat_logistic_regression(name, examples, monkeypatch):
    monkeypatch.chdir(examples.parent)
    result = rayps.train(Path(rayps.__file__).parent / f"jobs/examples/{name}.conf", local=True)
    assert result.test["rows"] == 2000
    assert result.test["accuracy"] > 0.91
