"""Histories, `din` and `two_tower` as whole jobs, on walks whose next step follows from the last."""

import numpy as np
import pandas as pd
import pytest

import rayps
from rayps.jobs.examples import transformer

ITEMS = 60
HISTORY = {"sequence": "history", "share": [["item", "history"]]}


def walks(rows, seed):
    """The next item is one or two after the history's last. The earlier ones say nothing."""
    rng = np.random.default_rng(seed)
    histories = [rng.integers(ITEMS, size=rng.integers(1, 5)).tolist() for _ in range(rows)]
    items = (np.array([history[-1] for history in histories]) + rng.integers(1, 3, rows)) % ITEMS
    return pd.DataFrame({"history": histories, "item": items})


def with_negatives(pairs):
    negatives = pairs.assign(item=np.random.default_rng(0).permutation(pairs.item), click=0)
    return pd.concat([pairs.assign(click=1), negatives], ignore_index=True)


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    return lambda **options: rayps.train(**{"local": True, "out": tmp_path_factory.mktemp("run")} | options)


@pytest.fixture(scope="module")
def retriever(train):
    return train(train=walks(8000, 0), test=walks(500, 1), model="two_tower", item="item", dim=16, **HISTORY)


def test_shared_columns_have_the_same_rows_and_a_sequence_keeps_its_last_items(train):
    rows = with_negatives(walks(500, 0))
    result = train(train=rows, model="din", passes=1, sequence_length=2, dim=4, **HISTORY)
    model = result.model
    assert result.keys == ITEMS
    np.testing.assert_array_equal(model.vectors("history", range(ITEMS)), model.vectors("item", range(ITEMS)))
    given = pd.DataFrame({"history": [[5, 6, 7], [8], []], "item": 1})
    expected = model.vectors("item", [[6, 7], [8, -1], [-1, -1]])
    np.testing.assert_array_equal(model.predict(given, layer="history.sequence").reshape(3, 2, 4), expected)


def test_din_learns_which_item_of_the_history_counts(train):
    result = train(
        train=with_negatives(walks(5000, 0)), test=with_negatives(walks(1000, 1)), model="din", passes=15, **HISTORY
    )
    assert result.test["auc"] > 0.95


def test_the_transformer_example_learns_and_takes_an_empty_history(tmp_path):
    rows, test = (with_negatives(walks(count, seed)) for count, seed in ((3000, 0), (500, 1)))
    result = transformer.train(rows, test, local=True, out=tmp_path, passes=8, lr=0.1)
    assert result.test["auc"] > 0.8
    assert np.isfinite(result.model.predict(pd.DataFrame({"history": [[], [3]], "item": 4}))).all()


def test_recommend_is_the_exact_top_of_the_towers_dot_products(retriever):
    model = retriever.model
    queries, items = walks(300, 2), pd.DataFrame({"item": np.arange(ITEMS)[::-1]})
    scores = model.embed(queries[["history"]], tower="query") @ model.embed(items, tower="item").T
    np.testing.assert_allclose(model.predict(queries), scores[np.arange(300), ITEMS - 1 - queries.item], atol=1e-5)
    assert (model.recommend(queries, items, k=5) == np.argsort(-scores, kind="stable")[:, :5]).all()
    for row, history in enumerate(queries.history):
        scores[row, items.item.isin(history)] = -np.inf
    best = model.recommend(queries, items, k=ITEMS, exclude="history")
    assert (best == np.where(np.isinf(np.sort(-scores)), -1, np.argsort(-scores, kind="stable"))).all()
    queries["seen"] = ["|".join(map(str, history)) for history in queries.history]
    assert (model.recommend(queries, items, k=ITEMS, exclude="seen") == best).all()


def test_a_test_ranks_among_all_the_items_but_the_history(retriever):
    test, model = walks(500, 1), retriever.model
    scores = model.embed(test, tower="query") @ model.embed(pd.DataFrame({"item": range(ITEMS)}), tower="item").T
    own = scores[np.arange(500), test.item]
    for row, history in enumerate(test.history):
        scores[row, history] = -np.inf
    ranks = (scores > own[:, None]).sum(1)
    expected = {"recall@10": np.mean(ranks < 10), "ndcg@10": np.mean((ranks < 10) / np.log2(ranks + 2)), "items": ITEMS}
    for metrics in (retriever.test, model.evaluate(test)):
        assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=0.003)
    assert np.mean(ranks < 2) > 0.9


@pytest.mark.parametrize("model", ["din", "two_tower", "dcn_v2", "dlrm", "mmoe", "esmm"])
@pytest.mark.sampled(every=2)
def test_a_resumed_run_equals_an_unbroken_one_and_a_warm_start_keeps_its_scores(model, train):
    rows = with_negatives(walks(300, 0)).assign(
        price=lambda frame: np.sin(frame.index), buy=lambda frame: frame.click * (frame.item % 2)
    )
    how = {"two_tower": {"item": "item,price"}, "mmoe": {"label": "click,buy"}, "esmm": {"label": "click,buy"}}
    options = {"train": rows, "model": model, "dim": 4, **HISTORY, **how.get(model, {})}
    whole, first = train(**options, passes=2), train(**options, passes=1)
    scores = whole.model.predict(rows)
    np.testing.assert_array_equal(train(**options, passes=2, out=first.out, resume=True).model.predict(rows), scores)
    later = rows.assign(city=rows.index % 3, age=np.cos(rows.index)).iloc[:, ::-1]
    np.testing.assert_allclose(train(train=later, warm_start=whole.out, lr=0).model.predict(later), scores, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "din"}, "--sequence history --share item_id,history"),
        ({"model": "two_tower"}, "--item item_id"),
        ({"model": "two_tower", "item": "item,history"}, "the query tower has none"),
        ({"share": "item,histories"}, "did you mean 'history'"),
    ],
)
def test_a_refusal_names_the_remedy(options, message, train):
    with pytest.raises(rayps.InputError, match=message):
        train(train=with_negatives(walks(50, 0)), **options)


@pytest.mark.ray
@pytest.mark.slow
def test_two_tower_trains_by_calls_on_ray(ray_cluster, train):
    how = {"trainers": 2, "shards": 2, "transport": "rpc", "local": None, "dim": 16, "passes": 12, "batch": 128}
    result = train(train=walks(8000, 0), test=walks(500, 1), model="two_tower", item="item", **HISTORY, **how)
    assert result.test["recall@10"] > 0.9
    assert result.model.evaluate(walks(500, 1)) == pytest.approx(result.test, abs=0.003)
