"""Pretrained vectors, a model's vectors by id, the importance of columns, and NDCG."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import rayps

ITEMS = 400


@pytest.fixture(scope="module")
def vectors():
    return np.random.default_rng(1).normal(0, 0.5, (ITEMS, 6)).round(4).astype(np.float32)


@pytest.fixture(scope="module")
def rows(vectors):
    """An item's first value and the price decide the click. `noise` and `tags` say nothing."""
    rng = np.random.default_rng(0)
    item = rng.integers(ITEMS, size=8000)
    price = rng.normal(size=len(item))
    return pd.DataFrame(
        {
            "click": 1 * (rng.random(len(item)) < 1 / (1 + np.exp(price - 5 * vectors[item, 0]))),
            "item_id": item,
            "price": price,
            "noise": rng.choice(list("abc"), len(item)),
            "tags": [list("xyz"[:count]) for count in rng.integers(4, size=len(item))],
        }
    )


@pytest.fixture
def train(rows, tmp_path_factory):
    return lambda **options: rayps.train(
        **{"train": rows, "local": True, "out": tmp_path_factory.mktemp("run")} | options
    )


@pytest.mark.parametrize("form", ["lists", "columns", "printed", "parquet"])
def test_pretrained_vectors_are_the_first_rows(form, vectors, train, tmp_path):
    table = pd.DataFrame({"vector": list(vectors), "ITEM_ID": np.arange(ITEMS)})
    given = {"item_id": table}
    if form != "lists":
        given = f"item_id={tmp_path / 'vectors'}"
        if form == "columns":
            table = pd.DataFrame(vectors).add_prefix("v").rename_axis("sku").reset_index()
        (table.to_parquet if form == "parquet" else table.to_csv)(tmp_path / "vectors")
    model = train(pretrained=given, lr=0, passes=1, shards=3).model
    np.testing.assert_allclose(model.vectors("item_id", np.arange(ITEMS)), vectors, atol=1e-6)


def test_items_that_training_never_saw_keep_their_vectors_and_are_scored_by_them(rows, vectors, train):
    table = pd.DataFrame({"id": np.arange(ITEMS), "vector": list(vectors)})
    cold = rows.item_id >= 300
    result = train(train=rows[~cold], test=rows[cold], pretrained={"item_id": table}, ignore="price")
    np.testing.assert_allclose(result.model.vectors("item_id", range(300, ITEMS)), vectors[300:], atol=1e-5)
    assert result.test["auc"] > 0.8


@pytest.mark.parametrize(
    ("column", "table", "options", "message"),
    [
        ("item_id", {"id": [1], "v": [[0.5, 0.1]]}, {"dim": 8}, "have 2 values, and the model reads 8"),
        ("price", {"id": [1], "v": [[0.5, 0.1]]}, {}, "--pretrained price: .*not read as a category"),
        ("item", {"id": [1], "v": [[0.5, 0.1]]}, {}, "did you mean 'item_id'"),
        ("item_id", {"id": [1]}, {}, "a column of ids and then vectors"),
        ("item_id", {"id": [1, 2, 3], "v": [[0.5, 0.1], [0.5, 0.1], [0.5]]}, {}, "row 3"),
    ],
)
def test_wrong_pretrained_vectors_are_named(column, table, options, message, train):
    with pytest.raises(rayps.InputError, match=message):
        train(pretrained={column: pd.DataFrame(table)}, passes=1, **options)


def test_vectors_go_by_the_users_own_ids(rows, train):
    model = train(passes=1).model
    first = rows[:5]
    expected = model.predict(first, layer="embedding").reshape(5, -1, model.vectors("item_id", 0).size)[:, 0]
    assert expected.any()
    for ids in (first.item_id, first.item_id.tolist(), first.item_id.astype(str), first.item_id.astype(float)):
        np.testing.assert_array_equal(model.vectors("Item_ID", ids), expected)
    assert model.vectors("item_id", [[1, 2, 3]]).shape == (1, 3, expected.shape[1])
    assert not model.vectors("item_id", [2**64 - 1, "unknown"]).any()
    with pytest.raises(rayps.InputError, match="'price' has no vectors"):
        model.vectors("price", [1])


def test_importance_is_the_loss_that_shuffling_a_column_adds(rows, train):
    model = train(passes=3).model
    found = model.importance(rows)
    assert list(found)[:2] == ["item_id", "price"]
    for name, added in found.items():
        shuffled = rows.assign(**{name: np.random.default_rng(5).permutation(rows[name].to_numpy())})
        losses = [metrics.log_loss(rows.click, model.predict(frame)) for frame in (shuffled, rows)]
        assert added == pytest.approx(losses[0] - losses[1], abs=0.003, rel=0.15)


@pytest.mark.parametrize("regression", [False, True])
def test_ndcg_by_group_is_scikit_learns(regression, rows, train):
    rows = rows.assign(user=np.arange(len(rows)) % 900, click=rows.click * (1 + regression * (rows.item_id % 4)))
    rows = rows.assign(item_id=rows.item_id % 7).drop(columns=["price", "tags"])  # so that scores tie
    result = train(train=rows, test=rows, group="user", ignore="user", regression=regression, passes=1)
    groups = [group for _, group in rows.assign(score=result.model.predict(rows)).groupby("user")]
    each = [metrics.ndcg_score([group.click], [group.score]) for group in groups if group.click.nunique() > 1]
    assert result.test["ndcg"] == pytest.approx(np.mean(each), 1e-3)
