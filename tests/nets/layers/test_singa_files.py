"""The nets of SINGA's own job files."""

import numpy as np
import pytest

from rayps.nets.gradcheck import check_gradients
from rayps.nets.graph import Net
from rayps.protos import net_pb2 as pb
from rayps.protos.reading import read_job

from ..kit import random_batch
from ..twin import assert_agrees

LENET = 20 * 26 + 50 * 501 + 500 * 801 + 10 * 501
CIFAR = 32 * 76 + 32 * 801 + 64 * 801 + 10 * 577
ENCODERS = np.cumsum([1000 * 785, 500 * 1001, 250 * 501, 30 * 251])

WEIGHTS = {
    "mnist/job": 2500 * 785 + 2000 * 2501 + 1500 * 2001 + 1000 * 1501 + 500 * 1001 + 10 * 501,
    **dict.fromkeys(("mnist/conv", "aug2015/conv", "aug2015/conv_multiplier"), LENET),
    **dict.fromkeys(("cifar10/job", "cifar10/cudnn", "cifar10/hybrid", "cifar10/cudnn_hybrid"), CIFAR),
    **{f"rbm/rbm{i + 1}": ENCODERS[i] + visible for i, visible in enumerate((784, 1000, 500, 250))},
    "rbm/autoencoder": ENCODERS[3] + 784 + 1000 + 500 + 250,
}


def net_of(shared, name, phase):
    job = read_job(shared / "compat" / "singa" / f"{name}.conf")
    net = Net(job.neuralnet, None, phase=phase, shapes={"data": (28, 28)})
    rng = np.random.default_rng(0)
    saved = {p.name: 0.05 * rng.standard_normal(p.shape) for p in net.params if not p.proto.HasField("init")}
    net.bind(net.initial_weights(saved))
    return net


@pytest.mark.parametrize("name", WEIGHTS)
def test_builds_and_runs(shared, name):
    train, test = (net_of(shared, name, phase) for phase in (pb.kTrain, pb.kTest))
    assert train.size == test.size == WEIGHTS[name]
    batch = random_batch(train, 3)
    assert test.run(batch, {}, pb.PASS_TEST).metrics
    if "rbm/rbm" in name:
        train.run(batch, {}, pb.PASS_TRAIN, cd_k=1)
        assert np.isfinite(train.grads).all() and train.grads.any()
    else:
        assert_agrees(train, batch, {}, tolerance=1e-3)


@pytest.mark.parametrize("name", ["mnist/conv", "cifar10/job", "rbm/autoencoder"])
def test_passes_the_gradient_check_at_its_first_weights(shared, name):
    net = net_of(shared, name, pb.kTrain)
    assert [check for check in check_gradients(net, random_batch(net, 2), {}) if not check.passed] == []


def test_the_shape_of_old_records_is_unknown_without_the_data(shared):
    net = Net(read_job(shared / "compat/singa/aug2015/conv.conf").neuralnet, None)
    shapes = {row.layer: (row.shape, row.params) for row in net.summary()}
    assert shapes["conv1"] == (None, None) and shapes["ip2"] == ((10,), 5010)
