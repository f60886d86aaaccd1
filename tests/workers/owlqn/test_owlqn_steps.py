"""OWL-QN's decisions, against BFGS's own formula, and its calls to shards, which may repeat."""

from contextlib import closing

import numpy as np
import pytest

from rayps.protos.table_pb2 import SparseTableProto
from rayps.tables.service.remote import Via
from rayps.tables.service.shards import SparseShard
from rayps.tables.service.stubs import HistoryStub
from rayps.workers.owlqn.line_search import LineSearch, two_loop
from rayps.workers.runtime.local import LocalLauncher


def bfgs_direction(pairs, gradient):
    identity = np.eye(len(gradient))
    inverse = identity * (pairs[-1][0] @ pairs[-1][1] / (pairs[-1][1] @ pairs[-1][1]) if pairs else 1)
    for s, y in pairs:
        turn = identity - np.outer(s, y) / (s @ y)
        inverse = turn @ inverse @ turn.T + np.outer(s, s) / (s @ y)
    return -inverse @ gradient


@pytest.mark.parametrize("curvatures", [[], [1], [1] * 10, [1, -1, 1, 0], [-1]])
def test_two_loop_is_bfgs_over_the_pairs_that_curve_upward(curvatures):
    rng = np.random.default_rng(0)
    steps, gradient = rng.normal(size=(len(curvatures), 15)), rng.normal(size=15)
    changes = steps * rng.uniform(0.1, 5, steps.shape) * np.reshape(curvatures, (-1, 1))
    basis = np.vstack([steps, changes, gradient])
    sound = [(s, y) for s, y in zip(steps, changes, strict=True) if s @ y > 0]
    np.testing.assert_allclose(two_loop(basis @ basis.T) @ basis, bfgs_direction(sound, gradient))


@pytest.mark.parametrize("worse", [11.0, np.inf, np.nan])
def test_a_worse_point_is_never_accepted(worse):
    search, lengths = LineSearch(), []
    assert search.accept_or_backtrack(10.0, 0, np.ones((1, 1)))
    while not search.converged:
        lengths.append(-search.step[-1])
        assert not search.accept_or_backtrack(worse, -lengths[-1], np.eye(3))
    assert search.history == [0] and lengths == sorted(set(lengths), reverse=True)


def test_calls_count_once_and_a_new_shard_goes_on():
    table = SparseTableProto(
        name="t", dim=1, updater={"rule": "sgd", "l1": 1, "l2": 0.5}, init={"type": "kConstant", "value": 0}
    )
    keys = np.array([7, 8, 9], np.uint64)
    with closing(LocalLauncher()) as launcher:
        SparseShard(launcher.job_id, 0, 1).create(table)

        def twice(call):
            """Each time on a shard that has just started."""
            return [SparseShard(launcher.job_id, 0, 1, must_exist=True).in_history(call) for _ in range(2)][-1]

        history = HistoryStub(Via(twice))
        history.register(0, 0, {"t": (keys, np.full(3, 2.0))})
        history.register(0, 1, {"t": (keys[::-1], np.full(3, 1.0))})
        history.start(1, 2, 0, {"t": (1, True)})  # the curvature is 2 + 1 + 2 * 0.5
        history.deposit(1, 0, {"t": np.array([-2, 0.25, 1])})
        history.deposit(1, 1, {"t": np.array([4, 0.25, -1])})
        history.deposit(0, 1, {"t": np.full(3, 99.0)})  # from a trainer that was given up for dead
        # The gradient is -3, 0.5 and 5, of which L1 leaves -2, 0 and 4.
        assert history.measure(2, ["t"], 2, [0])["t"].products == (4 + 16) / 4
        assert history.move(3, ["t"], [0], np.array([-1.0]), 1) == {"t": -5}
        assert history.read(3, ["t"], 1, 1)["t"].tolist() == [-1, 0, 0.5]
        at_trial = history.measure(4, ["t"], 2, [0, 1])["t"]
        assert (at_trial.penalty, at_trial.nonzeros) == (1.5 + 0.5 * 1.25, 2)
        history.publish(5, ["t"], 1)
        pulled = SparseShard(launcher.job_id, 0, 1).partition("t").pull(keys, create=False, served=True)
        assert pulled.ravel().tolist() == [0.5, 0, -1]
