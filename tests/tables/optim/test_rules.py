"""Every rule, on sparse and dense tables, against a float64 twin written from the formulas, and against PyTorch."""

from types import SimpleNamespace

import numpy as np
import pytest

from rayps.protos import updater_pb2 as pb
from rayps.protos.errors import InputError
from rayps.protos.table_pb2 import DenseTableProto, SparseTableProto
from rayps.tables.optim.config import updater_for
from rayps.tables.optim.rules import RULES, Rule
from rayps.tables.optim.schedules import Timestep, schedule_of
from rayps.tables.storage.dedup import request_ids
from rayps.tables.storage.dense import DensePartition, DenseState
from rayps.tables.storage.sparse import SparsePartition

WIDTH = 13  # a register of eight lanes, one of four, and one of one
LR, MU, RHO, EPS, B1, B2 = 0.05, 0.8, 0.9, 1e-4, 0.9, 0.999
KEY, OTHER = np.array([5], np.uint64), np.array([6], np.uint64)


def momentum(w, g, s):
    s.a = MU * s.a - LR * g
    return w + s.a


def nesterov(w, g, s):
    s.a = MU * s.a - LR * g
    return w + MU * s.a - LR * g


def adagrad(w, g, s):
    s.a += g**2
    return w - LR * g / np.sqrt(s.a + EPS)


def rowwise_adagrad(w, g, s):
    s.a += np.mean(g**2)
    return w - LR * g / np.sqrt(s.a + EPS)


def ctr(w, g, s):
    w = np.clip(w - LR * g * np.sqrt(3 / (3 + s.a)), -10, 10)
    s.a += np.mean(g**2)
    return w


def rmsprop(w, g, s):
    s.a = RHO * s.a + (1 - RHO) * g**2
    return w - LR * g / np.sqrt(s.a + EPS)


def decayed_adagrad(w, g, s):
    s.a = g**2 if s.t == 1 else RHO ** (s.idle + 1) * s.a + (1 - RHO) * g**2
    return w - LR * g / np.sqrt(s.a + EPS)


def centered_rmsprop(w, g, s):
    decayed_adagrad(w, g, s)
    s.b = RHO ** (s.idle + 1) * s.b + (1 - RHO) * g
    return w - LR * g / np.sqrt(s.a - s.b**2 + EPS)


def adadelta(w, g, s):
    s.a = RHO * s.a + (1 - RHO) * g**2
    step = np.sqrt((s.b + EPS) / (s.a + EPS)) * g
    s.b = RHO * s.b + (1 - RHO) * step**2
    return w - LR * step


def uncorrected_adam(w, g, s):
    s.a, s.b = B1 * s.a + (1 - B1) * g, B2 * s.b + (1 - B2) * g**2
    return w - LR * s.a / np.sqrt(s.b + EPS)


def adam(w, g, s):
    uncorrected_adam(w, g, s)
    return w - LR * s.a / (1 - B1**s.t) / (np.sqrt(s.b / (1 - B2**s.t)) + EPS)


def uncorrected_adamax(w, g, s):
    s.a, s.b = B1 * s.a + (1 - B1) * g, np.maximum(B2 * s.b, abs(g)) + EPS
    return w - LR * s.a / s.b


def adamax(w, g, s):
    s.a, s.b = B1 * s.a + (1 - B1) * g, np.maximum(B2 * s.b, abs(g) + EPS)
    return w - LR / (1 - B1**s.t) * s.a / s.b


def ftrl(w, g, s, l1=0, l2=0):
    before, s.a = (0 if s.t == 1 else np.sqrt(s.a + EPS)), s.a + g**2
    s.b += g - (np.sqrt(s.a + EPS) - before) / LR * w
    return np.where(abs(s.b) <= l1, 0, (np.sign(s.b) * l1 - s.b) / (np.sqrt(s.a + EPS) / LR + l2))


TWINS = {"sgd": lambda w, g, s: w - LR * g, "sum": lambda w, g, s: w + g, "sparse_momentum": momentum} | {
    twin.__name__: twin
    for twin in (
        *(momentum, nesterov, adagrad, rowwise_adagrad, ctr, rmsprop, decayed_adagrad, centered_rmsprop, adadelta),
        *(uncorrected_adam, adam, uncorrected_adamax, adamax, ftrl),
    )
}
IN_TORCH = {  # the class, its settings, and ours
    "sgd": ("SGD", {"weight_decay": 0.1}, {"weight_decay": 0.1}),
    "momentum": ("SGD", {"momentum": MU}, {}),
    "sparse_momentum": ("SGD", {"momentum": MU}, {}),
    "nesterov": ("SGD", {"momentum": MU, "nesterov": True}, {}),
    "adagrad": ("Adagrad", {"eps": 1e-10}, {"delta": 1e-20}),
    "ftrl": ("Adagrad", {"eps": 1e-10}, {"delta": 1e-20}),
    "rmsprop": ("RMSprop", {"alpha": RHO, "eps": 1e-10}, {"delta": 1e-20}),
    "adadelta": ("Adadelta", {"rho": RHO, "eps": EPS}, {}),
    "adam": ("Adam", {"eps": EPS, "weight_decay": 0.1}, {"weight_decay": 0.1}),
    "adamax": ("Adamax", {"eps": EPS}, {}),
}
FIRST = np.random.default_rng(0).normal(size=WIDTH).astype(np.float32)
GRADS = np.random.default_rng(1).normal(size=(25, WIDTH)).astype(np.float32)


def settings(rule, lr=LR, **fields):
    return updater_for(rule, lr, **{"momentum": 0 if rule == "sgd" else MU, "rho": RHO, "delta": EPS} | fields)


def new_state():
    return SimpleNamespace(a=0, b=0, t=0, idle=0)


class SparseRow:
    def __init__(self, updater, in_place):
        self.partition = SparsePartition(None, SparseTableProto(dim=WIDTH, updater=updater, init={"type": "kConstant"}))
        self.partition.restore(KEY, FIRST[None])
        self._in_place, self._request_ids = in_place, request_ids()

    def step(self, grad, key=KEY):
        if self._in_place:
            self.partition.rows.update_in_place(
                self.partition.resolve(key), grad[None], Timestep(self.partition.rows.time[0])
            )
        else:
            self.partition.push(key, grad[None], next(self._request_ids))

    def value(self, served=False):
        return self.partition.pull(KEY, create=False, served=served)[0]


class DenseRow:
    def __init__(self, updater, in_place, **scales):
        self.partition = DensePartition(None, DenseTableProto(updater=updater, param=[{"shape": [WIDTH], **scales}]))
        self.partition.restore(DenseState({pb.PARAMETER_VALUE: FIRST}, {}))
        self._in_place, self._request_ids = in_place, request_ids()

    def step(self, grad):
        if self._in_place:
            self.partition.step_in_place(grad, Timestep(self.partition.rows.time[0]))
        else:
            self.partition.push(grad, next(self._request_ids))

    def value(self, served=False):
        return self.partition.pull(served=served)


@pytest.fixture(params=["sparse exact", "sparse in place", "dense exact", "dense in place"])
def row_of(request):
    kind = SparseRow if "sparse" in request.param else DenseRow
    return lambda updater: kind(updater, "in place" in request.param)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5)


def test_every_rule_has_a_twin():
    assert set(TWINS) == {name for name, rule in RULES.items() if rule.__module__ == Rule.__module__}


@pytest.mark.parametrize("rule", TWINS)
def test_a_rule_follows_its_formula_with_clipping_and_decay(rule, row_of):
    row = row_of(settings(rule, clip_low=-1, clip_high=1.5, weight_decay=0.01))
    value, state = FIRST.astype(float), new_state()
    for state.t, grad in enumerate(GRADS, 1):
        row.step(grad)
        value = TWINS[rule](value, grad.clip(-1, 1.5) + 0.01 * value, state)
        assert_close(row.value(), value)


@pytest.mark.parametrize("rule", IN_TORCH)
def test_a_rule_agrees_with_torch(rule, row_of):
    torch = pytest.importorskip("torch")
    name, theirs, ours = IN_TORCH[rule]
    row, weight = row_of(settings(rule, **ours)), torch.tensor(FIRST, dtype=torch.float64, requires_grad=True)
    optimizer = getattr(torch.optim, name)([weight], lr=LR, **theirs)
    for grad in GRADS:
        row.step(grad)
        weight.grad = torch.tensor(grad, dtype=torch.float64)
        optimizer.step()
    assert_close(row.value(), weight.detach().numpy())


@pytest.mark.parametrize("rule", TWINS)
def test_a_row_that_updates_pass_by(rule):
    row, value, state = SparseRow(settings(rule), in_place=False), FIRST.astype(float), new_state()
    moves_while_idle = RULES[rule].drift is not Rule.drift
    for state.t, grad in enumerate(GRADS[:8], 1):
        state.idle = state.t * 2 % 5
        for _ in range(state.idle):
            row.step(grad, OTHER)
            value = TWINS[rule](value, 0, state) if moves_while_idle else value
        assert_close(row.value(), value)
        row.step(grad)
        value = TWINS[rule](value, grad.astype(float), state)
    assert_close(row.value(), value)


@pytest.mark.parametrize("rule", TWINS)
def test_a_param_with_lr_scale_0_is_frozen(rule):
    row = DenseRow(settings(rule, weight_decay=0.1, weight_bound=0.5), in_place=True, lr_scale=0)
    for grad in GRADS[:3]:
        row.step(grad)
    assert np.array_equal(row.value(), FIRST)


def test_a_frozen_param_is_neither_penalised_nor_averaged():
    row = DenseRow(settings("sgd", l1=0.1, average_window=0.5), in_place=False, lr_scale=0)
    row.step(GRADS[0])
    assert np.array_equal(row.value(served=True), FIRST)


@pytest.mark.parametrize("rule", sorted(TWINS.keys() - {"sum"}))
def test_a_rate_of_zero_moves_nothing(rule):
    row = SparseRow(settings(rule, lr=0), in_place=True)
    for grad in GRADS[:3]:
        row.step(grad)
    assert np.array_equal(row.value(), FIRST)


@pytest.mark.parametrize("rule", TWINS)
def test_zero_gradients_and_bad_ones_leave_a_row_finite(rule, row_of):
    row = row_of(updater_for(rule))
    row.step(np.zeros(WIDTH, np.float32))
    assert_close(row.value(), FIRST)
    for bad in np.nan, np.inf, -1e30:
        row.step(np.where(np.arange(WIDTH) == 12, np.float32(bad), GRADS[0]))
    assert_close(row.value(), FIRST)
    assert row.partition.rows.skipped == 3


def test_scales_multiply_the_rate_and_the_decay():
    row = DenseRow(settings("sgd", weight_decay=0.1), in_place=False, lr_scale=2, wd_scale=3)
    row.step(GRADS[0])
    assert_close(row.value(), FIRST - 2 * LR * (GRADS[0] + 0.3 * FIRST))


def test_ftrl_makes_exact_zeros(row_of):
    row, value, state = row_of(settings("ftrl", l1=12, l2=2)), FIRST.astype(float), new_state()
    for state.t, grad in enumerate(GRADS, 1):
        row.step(grad)
        value = ftrl(value, grad.astype(float), state, 12, 2)
    assert_close(row.value(), value)
    assert 0 < (value == 0).sum() < WIDTH and np.array_equal(row.value() == 0, value == 0)


def test_an_idle_row_catches_up_on_l1_and_l2():
    def decayed(value, updates):
        return np.sign(value) * np.maximum(abs(value) - updates * LR * 0.5, 0) / (1 + updates * LR * 0.2)

    row = SparseRow(settings("sgd", l1=0.5, l2=0.2), in_place=False)
    for _ in range(7):
        row.step(GRADS[0], OTHER)
    assert_close(row.value(), decayed(FIRST, 7))
    row.step(GRADS[1])
    assert_close(row.value(), decayed(decayed(FIRST, 7) - LR * GRADS[1], 1))


@pytest.mark.parametrize("pushed", [1.0, 0.3, 0.05])
def test_the_served_value_is_the_mean_over_the_last_window_and_this_one(pushed):
    rng, history = np.random.default_rng(2), []
    row = SparseRow(settings("sgd", average_window=0.5, min_average_window=6, max_average_window=6), in_place=False)
    for step in range(80):
        row.step(GRADS[step % 25], KEY if rng.random() < pushed else OTHER)
        history.append(row.value())
        assert_close(row.value(served=True), np.mean(history[max(step // 6 - 1, 0) * 6 :], axis=0))


def test_counters_add_up_and_the_gradient_is_a_mean_over_shows(tables):
    ours = tables().create(dim=5, rule="ctr", lr=LR, counters=True)
    first, rest, states = np.zeros(1), np.zeros(2), (new_state(), new_state())
    for grad in GRADS[:3]:
        ours.push([1], [4, 1, *grad[:3]])
        first, rest = ctr(first, grad[:1] / 4, states[0]), ctr(rest, grad[1:3] / 4, states[1])
    assert_close(ours.pull([1])[0], [12, 3, *first, *rest])


def test_a_new_rule_is_one_class(row_of, monkeypatch):
    monkeypatch.setitem(RULES, "sign", None)

    class Sign(Rule):
        name = "sign"

        def step(self, x, g, s):
            x.value -= s.rate * g.if_above(0, 1, -1)

    row = row_of(settings("sign"))
    row.step(GRADS[0])
    assert_close(row.value(), FIRST - LR * np.sign(GRADS[0]))


def test_the_schedule_sets_each_update_s_rate(row_of):
    updater = settings("sgd", lr=1)
    updater.learning_rate.MergeFrom(pb.LRGenProto(type=pb.kExponential, exponential_conf={"change_freq": 1}))
    row = row_of(updater)
    for _ in range(3):
        row.step(np.ones(WIDTH, np.float32))
    assert_close(row.value(), FIRST - 1.75)


@pytest.mark.parametrize(
    ("fields", "rate"),
    [
        ({"type": "kFixed"}, 2),
        ({"type": "kStep", "step_conf": {"gamma": 0.5, "change_freq": 4}}, 0.5),
        ({"type": "kFixedStep", "fixedstep_conf": {"step": [0, 10, 11], "step_lr": [3, 4, 5]}}, 4),
        ({"type": "kLinear", "linear_conf": {"final_lr": 1, "change_freq": 40}}, 1.75),
        ({"type": "kExponential", "exponential_conf": {"change_freq": 5}}, 0.5),
        ({"type": "kInverse", "inverse_conf": {"gamma": 0.3, "pow": 0.5}}, 1),
        ({"type": "kInverseT", "inverset_conf": {"final_lr": 2.5}}, 0.4),
        ({"schedule": "poly", "decay_a": 0.03, "decay_b": 2}, 0.125),
        ({"schedule": "caffe_poly", "decay_a": 200, "decay_b": 2}, 0.5),
        ({"schedule": "caffe_poly", "decay_a": 50, "decay_b": 2}, 0),
        ({"schedule": "exp", "decay_a": 0.25, "decay_b": 200}, 1),
        ({"schedule": "discexp", "decay_a": 0.5, "decay_b": 60}, 1),
        ({"schedule": "linear", "decay_a": 0.01, "decay_b": 0.5}, 1),
        ({"schedule": "manual", "args": "50:1,100:0.5,200:0.1"}, 1),
        ({"schedule": "pass_manual", "args": "1:1,2:0.25"}, 0.5),
    ],
)
def test_a_schedule_at_step_10_sample_100_and_pass_3(fields, rate):
    assert schedule_of(pb.LRGenProto(base_lr=2, **fields))(Timestep(10, 100, 3)) == pytest.approx(rate)


@pytest.mark.parametrize(
    "fields", [{"momentum": 1}, {"l1": -1}, {"delta": 0}, {"rho": np.nan}, {"clip_high": -1}, {"weight_decay": np.inf}]
)
def test_a_bad_setting_is_refused_by_name(fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        SparseRow(settings("adam", **fields), in_place=False)


@pytest.mark.parametrize(("rule", "width"), [("rowwise_adagrad", 1), ("rowwise_adagrad", 16), ("adam", 9)])
def test_a_build_for_one_width_follows_the_formula(rule, width):
    partition = SparsePartition(None, SparseTableProto(dim=width, updater=settings(rule), init={"type": "kConstant"}))
    keys, rng = np.arange(3, dtype=np.uint64), np.random.default_rng(2)
    values, states = np.ones((3, width)), [new_state() for _ in keys]
    for step in range(1, 6):
        grads = rng.normal(size=(3, width)).astype(np.float32)
        partition.rows.update_in_place(partition.resolve(keys), grads, Timestep())
        for row, state in enumerate(states):
            state.t = step
            values[row] = TWINS[rule](values[row], grads[row], state)
    assert_close(partition.pull(keys, create=False), values)
