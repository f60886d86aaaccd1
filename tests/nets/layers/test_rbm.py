"""Contrastive divergence, against its expectation worked out over every hidden state."""

import itertools

import numpy as np
import pytest
from scipy.special import expit

from rayps.feeds.batch import Batch
from rayps.protos import net_pb2 as pb
from rayps.protos.errors import InputError

from ..kit import NO_KEYS, build, dense, layer, records

ROWS = 100_000


def rbm(gaussian=False):
    weight = "param { name: 'w' init { type: kGaussian } }"
    return build(
        records(3),
        dense("below", "data", 4),
        layer("visible", "kRBMVis", "below hidden", f"rbm_conf {{ hdim: 2 }} {weight}", 1),
        layer(
            "hidden",
            "kRBMHid",
            "visible",
            f"rbm_conf {{ hdim: 2 gaussian: {gaussian} }} param {{ share_from: 'w' }}",
            1,
        ),
    )


def states(hidden, gaussian):
    """What the hidden units may be drawn as, each with its probability."""
    if gaussian:
        points, shares = np.polynomial.hermite_e.hermegauss(9)
        units = [list(zip(mean + points, shares / shares.sum(), strict=True)) for mean in hidden]
    else:
        units = [[(1, on), (0, 1 - on)] for on in hidden]
    return [(np.array([a, b]), p * q) for (a, p), (b, q) in itertools.product(*units)]


@pytest.mark.parametrize(("gaussian", "steps"), [(False, 1), (False, 3), (True, 1)])
def test_the_mean_update(gaussian, steps):
    net = rbm(gaussian)
    outcome = net.run(Batch(np.ones((ROWS, 3), np.float32), NO_KEYS, 0), {}, pb.PASS_TRAIN, cd_k=steps)
    *frozen, weight, visible_bias, hidden_bias = net.params

    def up(visible):
        sums = weight.value @ visible + hidden_bias.value
        return sums if gaussian else expit(sums)

    first = net.output("below")[0]
    chains = [(first, 1)]
    for step in range(steps):
        chains = [
            (expit(s @ weight.value + visible_bias.value), p * q) for v, p in chains for s, q in states(up(v), gaussian)
        ]
        if step == 0:
            error = sum(p * np.square(v - first).sum() for v, p in chains)
            assert outcome.metrics["squared_error"] / ROWS == pytest.approx(error, rel=0.02)
    for param, statistic in [(weight, lambda v: np.outer(up(v), v)), (visible_bias, lambda v: v), (hidden_bias, up)]:
        np.testing.assert_allclose(param.grad, sum(p * statistic(v) for v, p in chains) - statistic(first), atol=0.015)
    assert not any(param.grad.any() for param in frozen)


def test_back_propagation_is_refused():
    with pytest.raises(InputError, match=r"layer 'hidden'.*alg: kCD"):
        rbm().run(Batch(np.ones((2, 3), np.float32), NO_KEYS, 0), {}, pb.PASS_TRAIN)
