"""Rows as dictionaries, one context with many candidates, and small frames: all score as a file of those rows does."""

import datetime
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rayps

ROWS = 600
PLAIN = ["user_id", "shop", "price", "item_id", "flag", "age"]
HISTORY = {"sequence": "history", "sequence_length": 3, "share": "item_id,history"}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "click": rng.integers(2, size=ROWS),
            "user_id": rng.integers(30, size=ROWS),
            "shop": rng.choice(np.array(["a", "b c", "None", " 7.0", None], object), ROWS),
            "price": np.where(rng.random(ROWS) < 0.1, np.nan, rng.lognormal(size=ROWS)),
            "history": [rng.integers(20, size=rng.integers(6)).tolist() for _ in range(ROWS)],
            "item_id": rng.integers(20, size=ROWS),
            "flag": rng.random(ROWS) < 0.5,
            "town": rng.choice(["Zürich", "Zu\u0308rich", "東京", "x"], ROWS),
            "event_time": (pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**6, size=ROWS), "s")).astype(
                str
            ),
            "age": rng.integers(18, 80, ROWS),
        }
    )


@pytest.fixture(scope="module")
def train(rows, tmp_path_factory):
    usual = {"train": rows, "local": True, "passes": 2, "lr": 0.3}
    return lambda **options: rayps.train(**usual | options, out=tmp_path_factory.mktemp("run")).model


@pytest.fixture(scope="module")
def model(train):
    return train()


def from_a_file(model, frame, tmp_path):
    frame.to_parquet(tmp_path / "rows.parquet")
    return model.predict(tmp_path / "rows.parquet")


@pytest.mark.parametrize(
    "options",
    [
        *({"model": name} for name in ("lr", "fm", "dnn", "wide_deep", "deepfm", "dcn")),
        {"model": "deepfm", "dim": 5, "hidden": [7, 3, 2], "label": "age", "regression": True, "ignore": "click"},
        {"model": "dnn", "ignore": ["price", "age", "history"], "no_bias": True},
        {"model": "din", **HISTORY},
        {"model": "two_tower", "item": "item_id,price", **HISTORY},
        {"label": "click,flag"},
    ],
    ids=str,
)
def test_dictionaries_and_candidates_score_as_a_file_does(options, rows, train, tmp_path):
    model = train(**options)
    some = rows[:40].assign(item_id=rows.item_id[:40] + 5)  # some are unknown
    expected = from_a_file(model, some, tmp_path)
    assert expected.std() > 1e-3
    close = {"rtol": 1e-5, "atol": 1e-6}
    np.testing.assert_allclose(model.predict(some.to_dict("records")), expected, **close)
    np.testing.assert_allclose(model.predict(some.to_dict("records")[3]), expected[3:4], **close)

    context = some.to_dict("records")[1]
    for own in (["item_id"], ["item_id", "price", "history", "event_time"], [*some]):
        candidates = some[own]
        expected = from_a_file(model, some.iloc[[1] * 40].reset_index(drop=True).assign(**candidates), tmp_path)
        arrays = {name: cells.to_numpy() for name, cells in candidates.items()}
        for given in (candidates.to_dict("list"), candidates.to_dict("records"), candidates, arrays):
            np.testing.assert_allclose(model.rank(context, given), expected, **close)
    assert len(model.rank(context, {"item_id": []})) == 0


def test_the_short_cuts_are_taken_and_other_values_go_the_usual_way(model, rows):
    version = model._version
    row = rows.to_dict("records")[0] | {"shop": "a", "history": [1, 2]}
    assert version._plan and version._requests.whole.values.of_rows([row]) is not None
    expected = model.predict([row])
    others = [
        {"event_time": datetime.datetime.fromisoformat(row["event_time"])},
        {"history": "[1, 2]"},
        {"user_id": float(row["user_id"]), "age": str(row["age"]), "flag": int(row["flag"])},
        {"unread": {"anything": [1, "a"]}, "history": "1,2"},
    ]
    for other in others:
        np.testing.assert_allclose(model.predict([row | other]), expected, rtol=1e-5)
    np.testing.assert_allclose(
        model.predict([{name.upper(): value for name, value in row.items()}]), expected, rtol=1e-5
    )
    assert model.predict([row | {"shop": "a\x1fb"}]) == pytest.approx(model.predict([row | {"shop": "unknown"}]))
    without = {name: value for name, value in row.items() if name != "price"}
    assert model.predict([row, without])[1] == pytest.approx(model.predict([row | {"price": None}])[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": "cheap"}, "rows, row 2: column 'price'"),
        ({"price": 1e300}, "column 'price'"),
        ({"event_time": "soon"}, "column 'event_time'"),
        ({"shop": {"name": "a"}}, "column 'shop'"),
        ({"age": [1, 2]}, "column 'age'"),
    ],
)
def test_a_bad_value_is_named(change, message, model, rows):
    row = rows.to_dict("records")[0]
    with pytest.raises(rayps.InputError, match=message):
        model.predict([row, row | change])


def test_a_missing_column_is_named(model, rows):
    context = rows.drop(columns=["item_id", "age"]).to_dict("records")[0]
    with pytest.raises(rayps.InputError, match="no column 'age'"):
        model.rank(context, {"item_id": [1, 2]})
    with pytest.raises(rayps.InputError, match="context, row 1: column 'age'"):
        model.rank(context | {"age": "old"}, {"item_id": [1, 2]})


def test_a_small_frame_scores_as_its_file_does_and_is_still_checked(rows, train, tmp_path, caplog):
    plain = rows[PLAIN].assign(flag=1 * rows.flag)
    model = train(train=plain.assign(click=rows.click))
    some = plain[:200]
    expected = from_a_file(model, some, tmp_path)
    for frame in (some, some.astype({"shop": object, "user_id": "Int64"}), pa.table(some), pl.from_pandas(some)):
        assert model._version._of_small_frame(frame) is not None
        np.testing.assert_array_equal(model.predict(frame), expected)
    for _ in range(2):
        caplog.clear()
        model.predict(some.assign(shop=some.shop.str.upper()))
        assert "Column 'shop' of this data" in caplog.text


def test_threads_get_what_one_would(model, rows):
    requests = [[row] for row in rows.to_dict("records")]
    with ThreadPoolExecutor(4) as pool:
        assert np.concatenate(list(pool.map(model.predict, requests))).tolist() == [
            model.predict(each)[0] for each in requests
        ]
