"""What a model says of the data that it scores: unknown keys, rows with no score, and ids beside scores."""

import numpy as np
import pandas as pd
import pytest

import rayps
from rayps.jobs.cli import main


def rows(count, seed):
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2024-01-13") + pd.to_timedelta(rng.integers(15, size=count), "D")
    return pd.DataFrame(
        {
            "click": rng.integers(2, size=count),
            "zip": [f"{code:05}" for code in 37 * rng.integers(200, size=count)],
            "user_id": 2**60 + 1_000_003 * rng.integers(100, size=count),
            "day": days.strftime("%d.%m.%Y"),
            "country": rng.choice(["NA", "FR", "DE"], count),
            "session_id": rng.zipf(1.2, count) % 10**9,
        }
    )


FUTURE = rows(1000, 1)
DAMAGE = {
    "zip": (FUTURE["zip"].astype(int), "Leading zeros"),
    "user_id": (FUTURE["user_id"].astype(float), "rounded by floats"),
    "day": (pd.to_datetime(FUTURE["day"], dayfirst=True), "Dates are written differently"),
    "country": (FUTURE["country"].replace("NA", None), "Missing values are written differently"),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return rayps.train(train=rows(5000, 0), model="lr", passes=1, local=True, out=tmp_path_factory.mktemp("run"))


def test_healthy_data_draws_no_warning(run, capsys):
    run.model.predict(FUTURE)
    run.model.evaluate(FUTURE)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("column", DAMAGE)
@pytest.mark.parametrize("call", ["predict", "evaluate"])
def test_a_misread_column_is_named_with_its_cause(run, column, call, capsys):
    cells, cause = DAMAGE[column]
    getattr(rayps.load(run.out), call)(FUTURE.assign(**{column: cells}))
    (line,) = capsys.readouterr().err.splitlines()
    assert f"Column {column!r}" in line
    assert cause in line


def test_a_run_warns_of_its_test_data(tmp_path, capsys):
    test = FUTURE.assign(zip=DAMAGE["zip"][0])
    rayps.train(train=rows(5000, 0), test=test, model="lr", passes=1, local=True, out=tmp_path)
    assert "Column 'zip' of the test data is 100% unknown" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["criteo", "avazu", "adult"])
def test_real_data_draws_no_warning_of_unknown_keys(name, shared, tmp_path, capsys):
    train, test = (next((shared / "data" / name).glob(f"{part}.*")) for part in ("train", "test"))
    label = "income_over_50k" if name == "adult" else None
    rayps.train(train=train, test=test, label=label, model="lr", passes=1, local=True, out=tmp_path)
    assert "unknown to the model" not in capsys.readouterr().err


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_kept_columns_stand_beside_their_scores_as_written(run, form, tmp_path):
    data = FUTURE.assign(note=['a\tb "c"', *map(str, range(999))])
    getattr(data, f"to_{form}")(tmp_path / "data", index=False)
    assert not main(["predict", run.out, f"{tmp_path}/data", "--keep", "note,zip,user_id", "--out", f"{tmp_path}/out"])
    kept = pd.read_csv(tmp_path / "out", sep="\t", names=["note", "zip", "user_id", "score"], dtype=str)
    assert kept.iloc[:, :3].to_numpy().tolist() == data[["note", "zip", "user_id"]].astype(str).to_numpy().tolist()
    assert np.allclose(kept["score"].astype(float), run.model.predict(FUTURE))


def test_an_empty_row_that_has_no_score_is_named(run, tmp_path, capsys):
    header, *lines = FUTURE[:5].to_csv(index=False).splitlines()
    (tmp_path / "gap.csv").write_text("\n".join([header, *lines[:2], ",,,,,", *lines[2:]]))
    assert len(run.model.predict(tmp_path / "gap.csv")) == 5
    assert f"1 empty row has no score: {tmp_path}/gap.csv, line 4" in capsys.readouterr().err
