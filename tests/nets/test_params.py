"""First values, shared params, and the user's own initialisers and param classes."""

import numpy as np
import pytest
from scipy import stats

from rayps.nets.params import Param
from rayps.nets.registry import register_initialiser, register_param
from rayps.protos import net_pb2 as pb
from rayps.protos import param_pb2
from rayps.protos.errors import InputError

from .cases import CASES, HEAD
from .kit import Net, bound, build, dense, describe, random_batch, records

OUTPUTS, INPUTS = 100, 300

DISTRIBUTIONS = {
    "kGaussian mean: 1 std: 3 value: 2": stats.norm(2, 6),
    "kUniform low: 1 high: 4 value: 2": stats.uniform(2, 6),
    "kGaussianSqrtFanIn std: 3 value: 2": stats.norm(0, 6 / INPUTS**0.5),
    "kUniformSqrtFanIn": stats.uniform(-0.1, 0.2),
    "kUniformSqrtFanInOut value: 4": stats.uniform(-0.2, 0.4),
}


def with_weight(param, **options):
    return build(
        records(INPUTS), dense("it", "data", OUTPUTS, fields=f"param {{ {param} }}", params=1), HEAD, **options
    )


def test_the_table_holds_every_method():
    assert {init.split()[0] for init in DISTRIBUTIONS} == {*param_pb2.InitMethod.keys()} - {"kConstant", "kUserInit"}


@pytest.mark.parametrize("init", DISTRIBUTIONS)
def test_a_random_method_draws_from_its_distribution(init):
    values = with_weight(f"init {{ type: {init} }}").params[0].value.ravel()
    assert stats.kstest(values, DISTRIBUTIONS[init].cdf).statistic < 0.012


@pytest.mark.parametrize(("field", "value"), [("", 1), ("value: -0.5", -0.5)])
def test_a_constant(field, value):
    assert (with_weight(f"init {{ type: kConstant {field} }}").params[0].value == value).all()


def test_first_values_follow_from_the_seed_and_the_name():
    def drawn(name, seed):
        return with_weight(f"name: '{name}' init {{ type: kUniform }}", seed=seed).params[0].value

    assert (drawn("w", 1) == drawn("w", 1)).all()
    assert (drawn("w", 1) != drawn("w", 2)).any() and (drawn("w", 1) != drawn("v", 1)).any()


def test_saved_values_are_taken_by_name_and_their_shape_is_checked():
    net = Net(describe(records(3), dense("fc", "data", 2, fields="param { name: 'w' }", params=1)), None)
    saved = np.arange(6).reshape(2, 3)
    assert net.initial_weights({"w": saved, "stranger": [1]})[:6].tolist() == [0, 1, 2, 3, 4, 5]
    with pytest.raises(InputError, match=r"'w' is \[2, 3\], but was saved as \[3, 2\]"):
        net.initial_weights({"w": saved.T})
    with pytest.raises(InputError, match="'w' has no init"):
        net.initial_weights()


def test_a_shared_param_is_stored_once():
    net = bound(Net(CASES["tied autoencoder"], None))
    assert net.size == 3 * 7 + 3 + 7
    assert np.shares_memory(net.layers["code"].weight.value, net.layers["again"].weight.value)


def test_a_registered_initialiser():
    register_initialiser("eye", lambda init, shape, rng: init.value * np.eye(*shape))
    assert (with_weight("init { user_type: 'eye' value: 3 }").params[0].value == 3 * np.eye(OUTPUTS, INPUTS)).all()
    register_initialiser("short", lambda init, shape, rng: [1, 2])
    with pytest.raises(InputError, match=r"finite numbers of shape \[100, 300\]"):
        with_weight("init { user_type: 'short' }")


def test_a_registered_param_class():
    class Triangular(Param):
        def initial_value(self, rng):
            return np.triu(super().initial_value(rng))

        def adjust_grad(self):
            self.grad[...] = np.triu(self.grad)

    register_param("triangular", Triangular)
    net = with_weight("type: kUser user_type: 'triangular' init { type: kGaussian std: 0.01 }")
    net.run(random_batch(net), {}, pb.PASS_TRAIN)
    for matrix in (net.params[0].value, net.params[0].grad):
        assert ((matrix != 0) == np.triu(np.ones(matrix.shape, bool))).all()
