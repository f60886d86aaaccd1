"""Building a net: order, phases, and what is said of a wrong one."""

import numpy as np
import pytest

from rayps.nets.graph import Net
from rayps.protos import net_pb2 as pb
from rayps.protos.errors import InputError

from ..cases import HEAD, SLOTS
from ..kit import SCHEMA, build, dense, describe, embedding, layer, lookups_for, random_batch, records

DATA = records(2, 4, 4)


def bad(kind, sources="data", fields="", params=0):
    return DATA + layer("bad", kind, sources, fields, params)


WRONG = {
    "source 'nowhere' is not a layer": bad("kReLU", "nowhere"),
    "cycle: bad -> other -> bad": bad("kReLU", "other") + layer("other", "kReLU", "bad"),
    "cycle: bad -> bad": bad("kReLU", "bad"),
    "two layers of this name": bad("kReLU") + layer("bad", "kSigmoid", "data"),
    "2 srclayers, and takes 1": bad("kReLU", "data data"),
    r"one size, and are \[3\] and \[2, 4, 4\]": bad("kEuclideanLoss", "fc data") + dense("fc", "data", 3),
    "may differ only on axis 1": bad("kConcate", "fc data", "concate_conf { concate_dim: 1 }") + dense("fc", "data", 3),
    "one number a row": bad("kLogisticLoss", "data data"),
    "'fc' has no labels": bad("kSoftmaxLoss", "data fc") + dense("fc", "data", 3),
    "larger than its padded source": bad("kConvolution", fields="convolution_conf { num_filters: 1 kernel: 5 }"),
    "kernel and kernel_x disagree": bad("kPooling", fields="pooling_conf { kernel: 2 kernel_x: 3 }"),
    "its bias, is missing": DATA + dense("bad", "data", 3, params=1),
    "lists 3 params, and uses 2": DATA + dense("bad", "data", 3, params=3),
    "num_output is 0": DATA + dense("bad", "data", 0),
    "the limit is": DATA + dense("bad", "data", 2**30),
    "share_from 'ghost'": bad("gain", fields="param { share_from: 'ghost' }"),
    "takes its values from 'w'": bad("gain", fields="param { share_from: 'w' }")
    + dense("fc", "data", 3, fields="param { name: 'w' }", params=1),
    "two params are named 'w'": DATA + dense("bad", "data", 3, fields="param { name: 'w' }" * 2, params=0),
    "does not read std": bad("gain", fields="param { init { type: kUniform std: 2 } }"),
    "needs a matrix": bad("gain", fields="param { init { type: kUniformSqrtFanIn } }"),
    "register_layer": bad("unheard of"),
    "register_param": bad("gain", fields="param { user_type: 'unheard of' }"),
    "register_initialiser": bad("gain", fields="param { init { user_type: 'unheard of' } }"),
    "lacks kGRU": bad("kGRU"),
    "unroll_len is for recurrent nets": bad("kReLU", fields="unroll_len: 4"),
    "does not read lrn_conf": bad("kReLU", fields="lrn_conf { local_size: 3 }"),
    "both include and exclude": bad("kReLU", fields="include: kTrain exclude: kTest"),
    "partition_dim is 2": bad("kReLU", fields="partition_dim: 2"),
    "dropout_ratio is 1": bad("kDropout", fields="dropout_conf { dropout_ratio: 1 }"),
    "make it odd": bad("kLRN", fields="lrn_conf { local_size: 2 }"),
    "num_slices is 2, but 0 layers": bad("kSlice", fields="slice_conf { num_slices: 2 }"),
    "no slot 'shop'; it has user, item, tags": SLOTS + embedding("bad", "dim: 2 slots: 'shop'"),
}


@pytest.mark.parametrize("problem", WRONG)
def test_a_wrong_net_names_its_layer(problem):
    with pytest.raises(InputError, match=f"^layer 'bad'.*{problem}"):
        build(WRONG[problem])


@pytest.mark.parametrize("kind", [name for name in pb.LayerType.keys() if name != "kUserLayer"])  # noqa: SIM118
def test_any_type_left_without_settings_builds_or_is_refused_by_name(kind):
    for sources in ("", "data", "data data"):
        try:
            assert "bad" in build(bad(kind, sources)).layers
        except InputError as error:
            assert str(error).startswith("layer 'bad'")


@pytest.mark.parametrize(("label", "problem"), [(3, "from 0 to 2"), (0.5, "whole"), (np.nan, "nan"), (-1, "-1")])
def test_a_wrong_class_names_the_loss(label, problem):
    net = build(records(4), layer("it", "kReLU", "data"), HEAD)
    batch = random_batch(net)
    batch.labels[2] = label
    with pytest.raises(InputError, match=f"layer 'loss'.*{problem}"):
        net.run(batch, {}, pb.PASS_TRAIN)


def test_layers_run_after_their_sources_whatever_their_order_in_the_file():
    net = build(HEAD, layer("it", "kReLU", "data"), records(4))
    assert [(row.layer, row.shape, row.params) for row in net.summary()] == [
        ("data", (4,), 0), ("it", (4,), 0), ("scores", (3,), 15), ("loss", (3,), 0),
    ]  # fmt: skip


def test_phases_choose_their_layers_and_share_one_array_of_weights():
    proto = describe(
        records(4),
        dense("only_test", "data", 2, fields="include: kTest"),
        layer("it", "kSigmoid", "data", "exclude: [kTest, kVal]"),
        layer("it", "kReLU", "data", "include: [kTest, kVal]"),
        HEAD,
    )
    train, test, validate = (Net(proto, None, phase=phase) for phase in (pb.kTrain, pb.kTest, pb.kVal))
    assert [net.layers["it"].type_name for net in (train, test, validate)] == ["kSigmoid", "kReLU", "kReLU"]
    assert ["only_test" in net.layers for net in (train, test, validate)] == [False, True, False]
    assert (train.initial_weights() == test.initial_weights()).all()
    assert train.layers["scores"].weight.offset == test.layers["scores"].weight.offset


def test_prefetch_stands_for_its_sublayers():
    inner = records(4).replace("layer {", "sublayers {")
    net = build(layer("ahead", "kPrefetch", fields=f"prefetch_conf {{ {inner} }}"), layer("it", "kReLU", "data"), HEAD)
    assert [proto.name for proto in net.inputs] == ["data"] and "ahead" not in net.layers


@pytest.mark.parametrize("word", ["relu", "IT"])
def test_a_skipped_layer_is_the_identity(word):
    start = records(4), dense("fc", "data", 5)
    skipping = build(*start, layer("it", "kReLU", "fc"), HEAD, skip=[word])
    plain = build(*start, layer("it", "kSplit", "fc"), HEAD)
    for net in (skipping, plain):
        net.run(random_batch(net), {}, pb.PASS_TRAIN)
    assert (skipping.grads == plain.grads).all() and skipping.output("it").min() < 0


def test_an_empty_slot_pools_to_zeros_and_key_0_is_a_key():
    net = build(SLOTS, embedding("it", "dim: 4 pooling: MEAN"), HEAD)
    batch = random_batch(net, 30, ragged=True)
    batch.keys[:], batch.values[:] = 0, 1
    lookups = lookups_for(net, batch)
    net.run(batch, lookups, pb.PASS_TEST)
    expected = (batch.counts() > 0)[..., None] * lookups["embedding"].values[0]
    np.testing.assert_allclose(net.output("it"), expected, 1e-5)


def test_dropout_is_seeded_and_only_in_training():
    net = build(records(2000), layer("it", "kDropout", "data", "dropout_conf { dropout_ratio: 0.3 }"), HEAD)
    batch = random_batch(net)

    def dropped(pass_type, *seed):
        net.reseed(*seed)
        net.run(batch, {}, pass_type)
        return net.output("it") == 0

    assert dropped(pb.PASS_TRAIN, 1).mean() == pytest.approx(0.3, abs=0.02)
    assert (dropped(pb.PASS_TRAIN, 1) == dropped(pb.PASS_METRIC_TRAIN, 1)).all()
    assert (dropped(pb.PASS_TRAIN, 1) & dropped(pb.PASS_TRAIN, 2)).mean() == pytest.approx(0.09, abs=0.02)
    assert not dropped(pb.PASS_TEST).any() and not dropped(pb.PASS_METRIC).any()


def test_outside_training_the_crop_is_central():
    net = build(records(1, 6, 8), layer("it", "kImagePreprocess", "data", "rgbimage_conf { cropsize: 4 mirror: true }"))
    net.run(random_batch(net), {}, pb.PASS_TEST)
    assert (net.output("it") == net.output("data")[..., 1:5, 2:6]).all()


def test_a_sparse_inner_product_connects_each_output_to_distinct_inputs():
    def pattern(seed):
        conf = f"sparse_innerproduct_conf {{ num_output: 400 fan_in: 5 pattern_seed: {seed} }}"
        return build(records(20), layer("it", "kSparseInnerProduct", "data", conf, 1)).layers["it"].columns

    assert (np.diff(pattern(0)) > 0).all()
    assert np.bincount(pattern(0).ravel()) == pytest.approx([100] * 20, abs=35)
    assert (pattern(0) == pattern(0)).all() and (pattern(0) != pattern(1)).any()


def test_a_net_needs_weights_of_its_size():
    net = Net(describe(records(4), dense("fc", "data", 2)), SCHEMA)
    with pytest.raises(InputError, match="call bind"):
        net.run(random_batch(net), {}, pb.PASS_TEST)
    with pytest.raises(InputError, match="needs 10 contiguous float32s"):
        net.bind(np.zeros(9, np.float32))
