"""The contrastive loss in each kind of pass, and a two-tower net that learns."""

import numpy as np
import pytest
from sklearn.metrics import top_k_accuracy_score
from sklearn.metrics.pairwise import cosine_similarity

from rayps.feeds.batch import Batch, Schema
from rayps.jobs.presets import two_tower_net
from rayps.nets.graph import Net
from rayps.nets.metrics import Metrics
from rayps.protos import net_pb2 as pb
from rayps.protos.errors import InputError
from rayps.tables.kernels.lookup import Lookup

from ..kit import NO_KEYS, SCHEMA, bound, build, layer, records

RANKS = {"nearest_neighbour_error", "recall@3"}


def compare(queries, items, pass_type=pb.PASS_TEST):
    loss = layer("loss", "kContrastiveLoss", "queries items", "contrastiveloss_conf { topk: 3 }")
    net = build(records(4, name="queries"), records(4, name="items"), loss)
    batches = {name: Batch(np.float32(x), NO_KEYS, 0) for name, x in {"queries": queries, "items": items}.items()}
    return net.run(batches, {}, pass_type)


def pairs():
    queries, noise = np.random.default_rng(0).standard_normal((2, 50, 4))
    return queries, queries + 0.5 * noise


def test_recall_and_error_agree_with_scikit_learn():
    cosines, rows = cosine_similarity(*pairs()), np.arange(50)
    first, among_three = (top_k_accuracy_score(rows, cosines, k=k, normalize=False) for k in (1, 3))
    assert compare(*pairs()).metrics == {"nearest_neighbour_error": 50 - first, "recall@3": among_three}


@pytest.mark.parametrize(
    ("pass_type", "metrics", "has_loss"),
    [
        (pb.PASS_TRAIN, set(), True),
        (pb.PASS_METRIC_TRAIN, RANKS, True),
        (pb.PASS_METRIC_TRAIN_WITH_NOERROR, set(), True),
        (pb.PASS_METRIC, set(), False),
    ],
)
def test_what_each_pass_reports(pass_type, metrics, has_loss):
    outcome = compare(*pairs(), pass_type)
    assert outcome.metrics.keys() == metrics and outcome.loss == has_loss * compare(*pairs()).loss


def test_a_repeated_item_is_no_rival_but_a_collapsed_tower_is_wrong():
    repeated = np.eye(4)[[0, 0, 0, 0, 1, 2]]
    assert compare(repeated, repeated).metrics == {"nearest_neighbour_error": 0, "recall@3": 6}
    rounded = repeated + 1e-7 * np.random.default_rng(0).standard_normal((6, 4))
    assert compare(repeated, rounded).metrics["nearest_neighbour_error"] == 0
    second_best = repeated + 2 * np.eye(4)[0]
    assert compare(second_best, repeated).metrics == {"nearest_neighbour_error": 2, "recall@3": 6}
    for queries, items in [(repeated, np.ones((6, 4))), (0 * repeated, np.eye(4)[[0, 1, 2, 3, 1, 2]])]:
        assert compare(queries, items).metrics == {"nearest_neighbour_error": 6, "recall@3": 0}


def test_two_towers_learn_which_item_a_user_likes(multiplier):
    schema, rng = Schema(("user", "item"), ()), np.random.default_rng(0)
    net = bound(Net(two_tower_net(schema, items=["item"], dim=8, hidden=(16, 8), topk=1), schema))
    table, recalls = 0.3 * rng.standard_normal((60, 8), np.float32), []
    for _ in range(300):
        users = rng.integers(0, 40, 32)
        keys = np.column_stack([users, 40 + users % 20]).ravel()
        batch = Batch(np.empty((32, 0), np.float32), keys.astype(np.uint64), 2)
        lookup, metrics = Lookup(table, keys.astype(np.int32), np.zeros_like(table)), Metrics()
        metrics.add(net.run(batch, {"embedding": lookup}, pb.PASS_METRIC_TRAIN), None)
        recalls.append(metrics.report()["recall@1"])
        net.weights -= 0.05 * net.grads
        table -= 0.3 * lookup.grads
    assert recalls[0] < 0.3 and np.mean(recalls[-10:]) > 0.95
    assert net.output("query").shape == net.output("item").shape == (32, 8)


@pytest.mark.parametrize(
    ("items", "problem"),
    [(["shop"], "no column 'shop'"), ([], "each tower"), ([*SCHEMA.slots, "age", "place"], "each tower")],
)
def test_wrong_towers(items, problem):
    with pytest.raises(InputError, match=problem):
        two_tower_net(SCHEMA, items=items, dim=4, hidden=())
