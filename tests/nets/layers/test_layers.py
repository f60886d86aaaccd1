"""Every layer and preset, against PyTorch and against differences of the loss."""

from dataclasses import replace

import numpy as np
import pytest

from rayps.nets.gradcheck import check_gradients
from rayps.nets.graph import Net
from rayps.nets.registry import LAYERS, register_layer
from rayps.protos import net_pb2 as pb

from ..cases import CASES, CPU_CASES, HEAD, SHAPES, one
from ..kit import SCHEMA, Gain, build, layer, lookups_for, random_batch, records
from ..twin import assert_agrees

every_case = pytest.mark.parametrize("case", CASES)


def shaken(case):
    """Presets start with some weights at zero, which would hide a wrong gradient."""
    net = Net(CASES[case], SCHEMA, shapes=SHAPES)
    net.bind(net.initial_weights() + 0.05 * np.random.default_rng(2).standard_normal(net.size, np.float32))
    return net


def test_the_cases_hold_every_layer_type():
    used = {proto.type for net in (CASES | CPU_CASES).values() for proto in net.layer}
    assert LAYERS.keys() - used == {pb.kRBMVis, pb.kRBMHid, pb.kModule, pb.kModuleLoss}  # those have their own suites


@every_case
def test_agrees_with_pytorch_forward_and_backward(multiplier, case):
    net = shaken(case)
    for rows, ragged in [(6, False), (22, True), (2, False)]:  # one net, so its buffers grow and shrink
        weighted = ragged and "tower" not in case
        batch = random_batch(net, rows, ragged=ragged, weighted=weighted, seed=rows)
        assert_agrees(net, batch, lookups_for(net, batch))


@every_case
def test_passes_the_gradient_check(case):
    net = shaken(case)
    batch = random_batch(net, ragged=True)
    weights, checks = net.weights.copy(), check_gradients(net, batch, lookups_for(net, batch))
    assert [check.name for check in checks] == [*(param.name for param in net.params), *net.tables]
    assert [check for check in checks if not check.passed] == []
    assert (net.weights == weights).all()


@every_case
def test_a_batch_of_no_rows_has_no_loss_and_no_gradient(multiplier, case):
    net = shaken(case)
    for rows in (2, 0):
        batch = random_batch(net, rows)
        outcome = net.run(batch, lookups_for(net, batch), pb.PASS_TRAIN)
    assert outcome.loss == 0 and not net.grads.any()


@every_case
def test_a_pass_writes_to_none_of_its_inputs(case):
    net = shaken(case)
    batch = random_batch(net)
    lookups = lookups_for(net, batch)
    inputs = [net.weights, batch.dense, batch.labels, *(lookup.values for lookup in lookups.values())]
    before = [array.copy() for array in inputs]
    net.run(batch, lookups, pb.PASS_TRAIN)
    assert all((now == then).all() for now, then in zip(inputs, before, strict=True))


@every_case
def test_emits_every_layer_without_labels_as_a_test_would(case):
    net = shaken(case)
    batch = random_batch(net)
    net.run(batch, lookups_for(net, batch), pb.PASS_TEST)
    tested = {name: net.output(name).copy() for name, layer in net.layers.items() if layer.proto.type != pb.kLabel}
    net.run(replace(batch, labels=None), lookups_for(net, batch), pb.PASS_METRIC)
    assert all((net.output(name) == values).all() for name, values in tested.items())


@pytest.mark.parametrize("seed", range(30))
def test_random_windows_agree_with_pytorch(multiplier, seed):
    rng = np.random.default_rng(seed)
    shape, window = [int(rng.choice([1, 3, 16, 35]))], ""
    for axis in "yx":
        size = rng.integers(1, 6)
        pad = rng.integers(size // 2 + 1)
        shape.append(int(size - 2 * pad + rng.integers(1, 18)))
        window += f"kernel_{axis}: {size} pad_{axis}: {pad} stride_{axis}: {rng.integers(1, 5)} "
    for kind, fields, params in [
        ("kConvolution", f"convolution_conf {{ num_filters: {rng.choice([1, 5, 17, 70])} {window} }}", 2),
        ("kPooling", f"pooling_conf {{ {window} }}", 0),
        ("kCudnnPool", f"pooling_conf {{ pool: AVG {window} }}", 0),
    ]:
        net = Net(one(kind, fields, params, shape), None)
        net.bind(0.2 * net.initial_weights())
        assert_agrees(net, random_batch(net, 3), {})


def test_the_first_of_tied_maxima_takes_the_gradient():
    net = Net(one("kPooling"), None)
    net.bind(net.initial_weights())
    net.params[0].value[...] = 0
    assert_agrees(net, random_batch(net), {})


FAULTS = {
    "5% too long": lambda grad: grad * 1.05,
    "wrong sign": lambda grad: -grad,
    "missing": lambda grad: grad * 0,
    "misplaced": lambda grad: np.roll(grad, 1),
    "one element missing": lambda grad: grad * (np.arange(len(grad)) != np.abs(grad).argmax()),
    "not finite": lambda grad: grad * np.nan,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_gradient_check_catches_a_planted_fault(fault):
    class Faulty(Gain):
        def backward(self, run):
            super().backward(run)
            self.gain.grad[...] = FAULTS[fault](self.gain.grad)

    register_layer("faulty", Faulty)
    wrong = layer("x", "faulty", "data", "param { name: 'wrong' init { type: kGaussian } }")
    net = build(records(40), wrong, layer("it", "kReLU", "x"), HEAD)
    assert [check.name for check in check_gradients(net, random_batch(net), {}) if not check.passed] == ["wrong"]
