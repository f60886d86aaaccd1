"""Whole jobs through PyTorch, against the same jobs on our own kernels, and the choice of a device."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from google.protobuf.text_format import Parse

import rayps
from rayps.feeds.records.convert import convert
from rayps.jobs.config import devices
from rayps.jobs.presets import MODELS
from rayps.nets.torch.backend import device as torch_device
from rayps.protos.job_pb2 import JobProto

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
PADDLE = Path(rayps.__file__).parent / "jobs/examples/paddle_ctr.conf"
OVERLAP = ["trainer.downpour_param.sparse_table.0.push_sparse_wait_times=2"]
torch.backends.cudnn.allow_tf32 = False


@pytest.fixture
def train(clicks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    usual = {"local": True, "transport": "rpc", "batch": 200, "passes": 1, "trainers": 1, **clicks}
    return lambda job, *sets, **more: rayps.train(job, set=["window=3", *sets], **usual | more)


def assert_same_model(found, expected, clicks):
    assert (found.rows, found.keys) == (expected.rows, expected.keys)
    scores = expected.model.predict(clicks["test"])
    np.testing.assert_allclose(found.model.predict(clicks["test"]), scores, atol=2e-3 * scores.std())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("job", "sets", "settings"),
    [
        *(pytest.param(None, [], {"model": model}, id=model) for model in MODELS),
        pytest.param(None, [], {"mode": "sync", "trainers": 2}, id="sync"),
        pytest.param(None, [], {"mode": "geo"}, id="geo"),
        pytest.param(PADDLE, ["trainer.thread_num=1"], {}, id="counters"),
        pytest.param(PADDLE, ["trainer.thread_num=1", *OVERLAP], {}, id="overlapping windows"),
    ],
)
@pytest.mark.sampled(every=3)
def test_a_job_trains_the_model_that_our_kernels_do(train, clicks, device, job, sets, settings):
    assert_same_model(train(job, *sets, f"torch_device={device}", **settings), train(job, *sets, **settings), clicks)


@pytest.mark.parametrize("device", DEVICES)
def test_a_checkpoint_moves_to_the_device_and_back(train, clicks, device):
    for passes, name in enumerate(["", device, ""], 1):
        moved = train(None, f"torch_device={name}", passes=passes, out="moved", resume=passes > 1)
    unmoved = train(None, passes=3)
    assert moved.test["logloss"] == pytest.approx(unmoved.test["logloss"], abs=1e-4)
    np.testing.assert_allclose(moved.model.predict(clicks["test"]), unmoved.model.predict(clicks["test"]), atol=1e-3)


def test_lines_from_the_devices_thread_are_all_shown(train, capfd):
    train(PADDLE, "trainer.thread_num=1", "trainer.batch_per_print=2", "torch_device=cpu")
    assert capfd.readouterr().err.count("Batch ") == 4000 // 200 // 2


def test_hogwild_on_a_device_trains_by_windows(train, clicks):
    assert_same_model(train(None, "torch_device=cpu", transport="auto", mode="hogwild"), train(None), clicks)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["cudnn", "cudnn_hybrid"])
def test_singas_cudnn_jobs_train(shared, tmp_path, monkeypatch, device, name):
    monkeypatch.chdir(tmp_path)
    data, folder = shared / "data/cifar10", "examples/cifar10"
    convert([f"{data}/data_batch_1.bin"], f"{folder}/train_data.bin", mean=f"{folder}/image_mean.bin")
    convert([f"{data}/test_batch.bin"], f"{folder}/test_data.bin")
    job, short = shared / f"compat/singa/cifar10/{name}.conf", ["test_steps=1", "test_freq=0", "gpu=0"]
    start, ours, other = (
        rayps.train(job, set=[*short, f"train_steps={steps}", f"torch_device={where}"], local=True).model.predict(
            f"{folder}/test_data.bin"
        )
        for steps, where in ((1, ""), (4, ""), (4, device))
    )
    assert np.abs(other - ours).max() < 0.01 * np.abs(start - ours).max()


def choose(monkeypatch, text, gpus, *, local=True, can_grow=False, **settings):
    """As if there were that many GPUs."""
    monkeypatch.setattr(torch_device, "gpu_count", lambda: gpus)
    monkeypatch.setattr(torch_device, "has_cuda", lambda: True)
    job = Parse(text, JobProto())
    hardware = devices.Machine()
    if not local:
        vars(hardware).update(name="the cluster", shares_gpus=False, can_grow=can_grow)
    for notice in devices.choose_devices(job, settings, hardware):
        print(notice, file=sys.stderr)
    return job.torch_device, list(job.gpu), job.trainers


@pytest.mark.parametrize("local", [True, False])
@pytest.mark.parametrize(
    ("text", "settings", "gpus", "chosen", "notice"),
    [
        ("", {}, 2, ("", [], 0), ""),
        ("", {"gpu": 2}, 4, ("cuda", [0, 1], 2), ""),
        ("trainers: 3", {"gpu": 1}, 1, ("cuda", [0], 3), ""),
        ("gpu: 1", {}, 2, ("cuda", [1], 1), ""),
        ("gpu: 5", {}, 2, ("cuda", [0], 1), ""),
        ("gpu: [0, 1] trainers: 1", {}, 2, ("cuda", [0], 1), ""),
        ("gpu: [0, 1] trainers: 2", {}, 1, ("cuda", [0], 2), "other trainers run on the CPU"),
        ("gpu: 0", {}, 0, ("", [0], 0), "runs on the CPU"),
        ("gpu: 0 torch_device: 'cuda'", {}, 0, ("", [0], 0), "runs on the CPU"),
        ("gpu: 0 torch_device: 'cuda'", {"gpu": 0}, 1, ("", [], 0), ""),
        ("gpu: 0 torch_device: 'cpu'", {}, 1, ("cpu", [0], 0), ""),
        ("torch_device: 'cuda'", {"set": ["torch_device=cuda"]}, 1, ("cuda", [0], 1), ""),
        (
            "torch_device: 'cpu' neuralnet { partition_dim: 1 layer { name: 'a' type: kReLU } }",
            {},
            0,
            ("cpu", [], 0),
            "by rows",
        ),
    ],
)
def test_the_choice_of_devices(monkeypatch, capfd, local, text, settings, gpus, chosen, notice):
    assert choose(monkeypatch, text, gpus, local=local, **settings) == chosen
    said = capfd.readouterr().err
    assert notice in said and bool(said) == bool(notice)


@pytest.mark.parametrize(
    ("text", "settings", "gpus", "message"),
    [
        ("", {"gpu": 1}, 0, "--gpu 1 needs a GPU, and this machine has no GPU"),
        ("", {"gpu": 2, "local": False}, 1, "--gpu 2 needs 2 GPUs, and the cluster has 1"),
        ("trainers: 1", {"gpu": 2}, 2, "a trainer for each GPU"),
        ("torch_device: 'cuda'", {"set": ["torch_device=cuda"]}, 0, "torch_device=cuda needs a GPU"),
        ("torch_device: 'cpu'", {"set": ["torch_device=cpu"], "gpu": 1}, 1, "disagree"),
        ("mode: owlqn", {"gpu": 1}, 1, "owlqn can use none"),
        ("torch_device: 'tpu'", {}, 0, "must be cuda or cpu"),
    ],
)
def test_a_demand_that_cannot_be_met_is_refused(monkeypatch, text, settings, gpus, message):
    with pytest.raises(rayps.InputError, match=message):
        choose(monkeypatch, text, gpus, **settings)


def test_gpus_that_may_yet_come_are_waited_for_only_on_demand(monkeypatch):
    assert choose(monkeypatch, "", 0, local=False, can_grow=True, gpu=2) == ("cuda", [0, 1], 2)
    assert choose(monkeypatch, "gpu: 0", 0, local=False, can_grow=True) == ("", [0], 0)


def test_only_local_trainers_share_a_card(monkeypatch):
    assert choose(monkeypatch, "gpu: [0, 0, 0]", 1, gpu=1) == ("cuda", [0, 0, 0], 3)
    assert choose(monkeypatch, "gpu: [0, 0, 0]", 1, local=False) == ("cuda", [0], 1)


def test_without_pytorch_the_remedy_is_named(monkeypatch, capfd):
    monkeypatch.setattr(devices, "find_spec", lambda name: None)
    with pytest.raises(rayps.InputError, match=r"rayps\[torch\]"):
        choose(monkeypatch, "", 1, gpu=1)
    assert choose(monkeypatch, "gpu: 0", 1)[0] == "" and "rayps[torch]" in capfd.readouterr().err


def test_a_users_rule_and_schedule_come_from_rayps_nets(train):
    class Halved(rayps.nets.Rule):
        name = "halved_sgd"

        def step(self, x, g, s):
            x.value -= s.rate * g * 0.5

    rayps.nets.register_schedule("doubled", lambda conf: lambda at: 2 * conf.base_lr)
    sets = [
        f"{rule}.{field}"
        for rule in ("updater", "sparse_table.0.updater")
        for field in ("rule=halved_sgd", "learning_rate.user_type=doubled")
    ]
    own, plain = (train(None, *each, model="lr", optimizer="sgd", lr=0.1) for each in (sets, []))
    assert own.test["logloss"] == pytest.approx(plain.test["logloss"], abs=1e-6)
