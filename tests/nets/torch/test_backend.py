"""The PyTorch back end against our own kernels, on PyTorch's CPU device."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rayps.nets.graph import Net, Partition
from rayps.nets.layer import Layer
from rayps.nets.params import Param
from rayps.nets.registry import LAYERS, register_layer, register_param
from rayps.nets.torch.backend.device import Device
from rayps.nets.torch.backend.net import OPS, DeviceNet, on_device
from rayps.protos import net_pb2 as pb
from rayps.protos.errors import InputError

from ..cases import CASES, HEAD, SHAPES, judged
from ..kit import SCHEMA, dense, describe, layer, lookups_for, random_batch, records

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
torch.backends.cudnn.allow_tf32 = False


def rbm(hidden_conf=""):
    weight = "param { name: 'w' init { type: kGaussian std: 0.4 } }"
    return describe(
        records(6),
        dense("below", "data", 5),
        layer("vis", "kRBMVis", "below hid", f"rbm_conf {{ hdim: 4 }} {weight}", 1),
        layer("hid", "kRBMHid", "vis", f"rbm_conf {{ hdim: 4 {hidden_conf} }} param {{ share_from: 'w' }}", 1),
    )


NETS = CASES | {
    "scaled squared loss": judged("kSquaredLoss", 1, "squaredloss_conf { center: 2 spread: 3 }"),
    "rbm": rbm(),
    "rbm, gaussian": rbm("gaussian: true"),
    "random values and gradient": describe(
        records(1),
        layer("noise", "kDummy", fields="dummy_conf { input: true shape: [4, 3] }"),
        dense("it", "noise", 2),
        layer("sink", "kDummy", "it", "dummy_conf { output: true }"),
    ),
}
every_case = pytest.mark.parametrize("case", NETS)


def built_in_only(proto):
    """A product takes the place of the user's layer that many cases have, so that all the work is the device's."""
    proto = copy.deepcopy(proto)
    for gain in [each for each in proto.layer if each.user_type]:
        shape = proto.layer[0].store_conf.shape
        gain.ClearField("user_type")
        if len(shape) == 1:
            gain.type, gain.innerproduct_conf.num_output, gain.innerproduct_conf.bias_term = pb.kInnerProduct, *shape, 0
        elif len(shape) == 3:
            gain.type, gain.convolution_conf.num_filters, gain.convolution_conf.pad = pb.kConvolution, shape[0], 1
        else:
            gain.type = pb.kSigmoid
            gain.ClearField("param")
    return proto


def pair(proto, device="cpu", precision="float32", **options):
    ours, other = (Net(proto, SCHEMA, shapes=SHAPES, **options) for _ in range(2))
    other = DeviceNet(other, Device(device) if isinstance(device, str) else device, precision)
    weights = ours.initial_weights() + 0.05 * np.random.default_rng(2).standard_normal(ours.size, np.float32)
    for net in (ours, other):
        net.bind(weights)
    return ours, other


def assert_close(found, expected, name, tolerance):
    bound = tolerance * max(np.abs(expected).max(initial=0), 0.01)
    if np.ndim(expected) > 0:
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name
    np.testing.assert_allclose(found, expected, rtol=0, atol=bound, err_msg=name)


def assert_same_pass(ours, other, batch, pass_type=pb.PASS_TRAIN, tolerance=1e-4, **how):
    if any(proto.type == pb.kRBMHid for proto in (each.proto for each in ours.layers.values())):
        how["cd_k"] = 2
    lookups = [lookups_for(ours, batch) for _ in range(2)]
    expected, found = (net.run(batch, own, pass_type, **how) for net, own in zip((ours, other), lookups, strict=True))
    assert list(found.metrics) == list(expected.metrics)
    assert (found.rows, found.weight, found.regression) == (expected.rows, expected.weight, expected.regression)
    compared = [
        ("loss", found.loss, expected.loss),
        *[("scores", found.scores, expected.scores)] * (expected.scores is not None),
        *((name, found.metrics[name], total) for name, total in expected.metrics.items()),
        *((name, other.output(name), ours.output(name)) for name in ours.layers),
        *((name, lookups[1][name].grads, own.grads) for name, own in lookups[0].items()),
        ("grads", other.grads, ours.grads),
    ]
    for name, value, wanted in compared:
        assert_close(value, wanted, name, tolerance)


def test_every_layer_type_has_a_case_and_runs_on_the_device():
    layers = {number: kind for number, kind in LAYERS.items() if not kind.cpu_only}
    assert layers.keys() <= {proto.type for net in NETS.values() for proto in net.layer}
    assert [kind for kind in layers.values() if not issubclass(kind, tuple(OPS))] == []


@every_case
@pytest.mark.parametrize("device", DEVICES)
def test_agrees_with_our_kernels(case, device):
    ours, other = pair(NETS[case], device)
    for rows, ragged in [(6, False), (22, True), (0, False)]:
        batch = random_batch(ours, rows, ragged=ragged, weighted=ragged and "tower" not in case, seed=rows)
        assert_same_pass(ours, other, batch, divisor=rows + 3, first_row=rows)
    batch = random_batch(ours, 8, ragged=True)
    for pass_type in (pb.PASS_TEST, pb.PASS_METRIC_TRAIN):
        assert_same_pass(ours, other, batch, pass_type)
    if "data" not in case:  # there the missing labels read as NaN
        assert_same_pass(ours, other, replace(batch, labels=None), pb.PASS_METRIC)


class Tape(TorchDispatchMode):
    """What a CUDA graph keeps: the kernels, with the tensors and the numbers that they had."""

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        reads_back = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags)
        assert not reads_back or (kwargs or {}).get("output_size") is not None, f"{op} would wait for the GPU"
        assert op is not torch.ops.aten.lift_fresh.default, "a tensor would be sent from the CPU"
        result = op(*args, **kwargs or {})
        if not op.is_view and op is not torch.ops.aten._unsafe_view.default:
            self.calls.append((op, args, kwargs or {}, result))
        return result

    def replay(self):
        self.replays += 1
        with torch.no_grad():
            for op, args, kwargs, result in self.calls:
                for kept, new in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=True):
                    if kept is not None:
                        kept.data.copy_(new)


class Taping(Device):
    def __init__(self):
        super().__init__("cpu")
        self.records, self.tapes = True, []

    def record(self, work):
        with Tape() as tape:
            result = work()
        self.tapes.append(tape)
        return result, tape.replay


@every_case
@pytest.mark.parametrize("device", [Taping, *DEVICES[1:]])
def test_a_recorded_pass_serves_other_batches_and_weights(case, device):
    ours, other = pair(built_in_only(NETS[case]), device if isinstance(device, str) else device())
    for step, rows in enumerate([6, 6, 6, 6, 2, 6]):
        ours.weights *= 1.05
        batch = random_batch(ours, rows, weighted="tower" not in case, seed=step)
        assert_same_pass(ours, other, replace(batch, labels=np.roll(batch.labels, step)), divisor=step + 1)
    if device is Taping:
        assert [tape.replays for tape in other.device.tapes] == [3]


class Shapes(Device):
    """PyTorch's meta device, which like a GPU refuses to mix its tensors with the CPU's."""

    def download(self, tensors):
        assert all(tensor.is_meta for tensor in tensors.values())
        return {key: np.zeros(tensor.shape, np.float32) for key, tensor in tensors.items()}


@every_case
def test_all_the_arithmetic_is_on_the_device(case):
    _, net = pair(built_in_only(NETS[case]), Shapes("meta"), "bf16")
    batch = random_batch(net, ragged=True, weighted="tower" not in case)
    net.run(batch, lookups_for(net, batch), pb.PASS_TRAIN, cd_k=int("rbm" in case))
    assert all(net.output(name).shape[1:] == each.shape for name, each in net.layers.items())


@pytest.mark.parametrize("case", ["inner product", "convolution", "cross"])
def test_bf16_is_close_but_not_the_same(case):
    ours, other = pair(NETS[case], precision="bf16")
    assert_same_pass(ours, other, random_batch(ours), tolerance=0.05)
    assert np.abs(other.grads - ours.grads).max() > 1e-4


def test_skipped_layers_are_the_identity():
    ours, other = pair(NETS["dropout"], skip=["dropout", "gain"])
    assert_same_pass(ours, other, random_batch(ours))
    assert (other.output("it") == other.output("data")).all()


class Penalty(Layer):
    """A loss of a user's own, on the product of two sources."""

    source_counts, differentiable = (2, 2), False

    def forward(self, run):
        self.output.data = self.sources[0].data * self.sources[1].data
        run.outcome.loss += float(self.output.data.sum())

    def wants_backward(self, run):
        return True

    def backward(self, run):
        for source, other in (self.sources, self.sources[::-1]):
            source.give(other.data * np.float32(run.scale))


class Doubled(Param):
    def adjust_grad(self):
        self.grad *= 2


def test_a_users_loss_and_param_class_work():
    register_layer("penalty", Penalty)
    register_param("doubled", Doubled)
    first = dense("it", "data", 3, fields="param { user_type: 'doubled' init { type: kGaussian } }", params=1)
    ours, other = pair(describe(records(4), first, layer("size", "penalty", "it it"), HEAD))
    assert_same_pass(ours, other, random_batch(ours))


@pytest.mark.parametrize(
    ("case", "change", "message"),
    [
        ("softmax loss", {"labels": np.float32([0, 9])}, "whole numbers from 0 to 3"),
        ("logistic loss", {"labels": None}, "training needs labels"),
        ("logistic loss", {"weights": np.ones(3, np.float32)}, "weights of shape"),
        ("two towers", {"weights": np.ones(2, np.float32)}, "cannot weigh rows"),
        ("relu", {"dense": np.ones((2, 1), np.float32)}, "float32s a row"),
        ("rbm", {}, "contrastive divergence"),
    ],
)
def test_a_bad_batch_gets_the_same_error(case, change, message):
    for net in pair(NETS[case]):
        batch = replace(random_batch(net, 2), **change)
        with pytest.raises(InputError, match=message):
            net.run(batch, lookups_for(net, batch), pb.PASS_TRAIN)


def test_what_a_device_cannot_do_is_refused():
    with pytest.raises(InputError, match="has no cuda:99"):
        on_device(Net(NETS["lr"], SCHEMA), "cuda:99")
    by_features = copy.deepcopy(NETS["inner product"])
    by_features.partition_dim = 1
    with pytest.raises(InputError, match="partition_dim"):
        on_device(Net(by_features, SCHEMA, partition=Partition(0, 2, list)), "cpu")
