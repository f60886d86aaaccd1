"""Matrix products against NumPy in float64, at every edge of a tile, a panel and a block."""

import itertools
import tracemalloc

import numpy as np
import pytest

from rayps.jobs.presets import MODELS, preset_net
from rayps.nets.gradcheck import check_gradients
from rayps.nets.graph import Net
from rayps.nets.kernels import gemm
from rayps.nets.kernels.gemm import NO_GATE, Gemm, has_feature
from rayps.protos import net_pb2 as pb
from rayps.protos.errors import InputError

from ..cases import CASES
from ..kit import SCHEMA, bound, lookups_for, random_batch
from ..twin import assert_agrees

needs_bf16 = pytest.mark.skipif(not has_feature("avx512bf16"), reason="the processor has no bfloat16 arithmetic")

ROWS, DEPTHS, WIDTHS = (0, 1, 7, 25, 50), (0, 1, 4, 13, 32, 513, 1100), (1, 2, 16, 17, 48, 49, 64, 65, 400)


def framed(values, transposed):
    """The values as a view into a larger array of NaNs, which would show in any sum that read past an edge."""
    frame = np.full(np.add(values.shape, (2, 40) if not transposed else (40, 2)), np.nan, np.float32, "CF"[transposed])
    view = frame[1 : 1 + len(values), 1 : 1 + values.shape[1]]
    view[...] = values
    return view, frame


def assert_exact_on_small_integers(multiply):
    """They are exact in bfloat16, and their sums in float32."""
    rng = np.random.default_rng(0)
    for rows, depth, width in itertools.product(ROWS, DEPTHS, WIDTHS):
        values = [
            rng.integers(-9, 9, shape).astype(np.float32) for shape in [(rows, depth), (depth, width), (rows, width)]
        ]
        for layout in itertools.product((False, True), repeat=3):
            (a, _), (b, _), (out, frame) = map(framed, values, layout)
            multiply(a, b, out, add := bool(rng.integers(2)))
            assert (out == values[0] @ values[1] + add * values[2]).all(), (rows, depth, width, layout)
            assert np.isnan(frame).sum() == frame.size - out.size
        (a, b, out), bias = values, rng.integers(-9, 9, width).astype(np.float32)
        expected, gate = a @ b + out + bias, rng.integers(-1, 2, out.shape).astype(np.float32)
        for rectify, gated in itertools.product((False, True), repeat=2):
            multiply(a, b, result := out.copy(), True, bias, rectify, gate if gated else NO_GATE)
            assert (result == expected * ((expected > 0) | (not rectify)) * ((gate > 0) | (not gated))).all()


def test_every_shape_and_layout(multiplier):
    assert_exact_on_small_integers(Gemm().multiply)


@needs_bf16
def test_every_shape_and_layout_in_bf16():
    assert_exact_on_small_integers(Gemm("bf16").multiply)


@needs_bf16
def test_bf16_rounds_to_nearest_and_keeps_nan():
    nan = np.uint32(0x7FFFFFFF).view(np.float32)  # adding a half to its bits would make it zero
    a, out = np.float32([[1 + 3 / 512], [-1 - 1 / 512], [np.inf], [nan]]), np.empty((4, 2), np.float32)
    Gemm("bf16").multiply(a, np.ones((1, 2), np.float32), out)
    np.testing.assert_array_equal(out[:, 0], [1 + 1 / 128, -1, np.inf, np.nan])


def test_a_relu_lets_nan_through(multiplier):
    out = np.empty((1, 2), np.float32)
    Gemm().multiply(np.float32([[np.nan]]), np.ones((1, 2), np.float32), out, rectify=True)
    assert np.isnan(out).all()


@needs_bf16
@pytest.mark.parametrize("case", ["inner product", "convolution, padded", "cross", "dnn"])
def test_a_bf16_net_is_near_pytorch(case):
    net = bound(Net(CASES[case], SCHEMA, precision="bf16"))
    batch = random_batch(net)
    assert_agrees(net, batch, lookups_for(net, batch), tolerance=0.05)
    with pytest.raises(AssertionError):
        assert_agrees(net, batch, lookups_for(net, batch), tolerance=1e-4)
    with pytest.raises(InputError, match="in float32"):
        check_gradients(net, batch, lookups_for(net, batch))


def test_without_the_arithmetic_bf16_is_float32(monkeypatch):
    monkeypatch.setattr(gemm, "has_feature", lambda name: False)
    assert Net(CASES["dnn"], SCHEMA, precision="bf16").precision == "float32"
    with pytest.raises(InputError, match="choose float32 or bf16"):
        Net(CASES["dnn"], SCHEMA, precision="half")


@pytest.mark.parametrize("model", MODELS)
def test_a_preset_allocates_only_its_scores(multiplier, model):
    net, rows = bound(Net(preset_net(model, SCHEMA, dim=4, hidden=(64, 32)), SCHEMA)), 20_000
    batch = random_batch(net, rows)
    lookups = lookups_for(net, batch)
    net.run(batch, lookups, pb.PASS_TRAIN)
    tracemalloc.start()
    net.run(batch, lookups, pb.PASS_TRAIN)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * 4 * rows
