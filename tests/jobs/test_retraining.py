"""Tomorrow's data: a warm start over other columns, a resumed run over more files, and the user's validation rows."""

import numpy as np
import pandas as pd
import pytest

import rayps
from rayps.jobs.presets import PRESETS

OPTIONS = {
    "din": {"sequence": "history", "share": [["item_id", "history"]]},
    "two_tower": {"item": "item_id", "sequence": "history"},
}


def day(count, seed):
    rng = np.random.default_rng(seed)
    shop, colour, item = rng.integers(6, size=(3, count))
    price, size = rng.normal(size=(2, count))
    logit = (shop - 2.5) / 3 + price / 2 + 3 * (colour % 2 - 0.5) + size
    return pd.DataFrame(
        {
            "click": logit + rng.logistic(size=count) > 0,
            "shop_id": shop,
            "price": price,
            "item_id": item,
            "history": rng.integers(50, size=(count, 3)).tolist(),
            "colour_id": colour,
            "size": size,
        }
    )


OLD = day(2000, 0).drop(columns=["colour_id", "size"])
NEW = day(4000, 1).iloc[:, ::-1]
TEST = day(1000, 2)


@pytest.mark.parametrize("model", [name for name in PRESETS if name != "esmm"])  # which needs several labels
@pytest.mark.sampled(every=3)
def test_a_new_column_has_no_effect_at_first_and_is_then_learned(model, tmp_path, capsys):
    old = rayps.train(train=OLD, model=model, passes=2, local=True, out=tmp_path / "old", **OPTIONS.get(model, {}))
    again = {"train": NEW, "warm_start": old.out, "local": True}
    unmoved = rayps.train(**again, lr=0, out=tmp_path / "unmoved")
    assert "New to the model, and learned from here on: 'size', 'colour_id'" in capsys.readouterr().err
    assert np.allclose(unmoved.model.predict(TEST), old.model.predict(TEST), atol=1e-5)
    learned = rayps.train(**again, passes=6, out=tmp_path / "learned").model
    if model == "two_tower":
        assert not np.allclose(learned.predict(TEST), learned.predict(TEST.assign(colour_id=0)), atol=1e-3)
    else:
        assert learned.evaluate(TEST)["auc"] > old.model.evaluate(TEST)["auc"] + 0.1


def test_a_missing_column_is_dropped_with_a_notice(tmp_path, capsys):
    old = rayps.train(train=NEW, passes=3, dim=4, local=True, out=tmp_path / "old")
    gone = ["shop_id", "price"]
    new = rayps.train(train=NEW.drop(columns=gone), warm_start=old.out, lr=0, local=True, out=tmp_path / "new")
    assert "'price', 'shop_id'" in next(line for line in capsys.readouterr().err.splitlines() if "Dropped" in line)
    assert new.model.evaluate(TEST.drop(columns=gone))["auc"] > 0.75


def test_a_warm_start_keeps_the_shape(tmp_path):
    old = rayps.train(train=OLD, passes=1, local=True, out=tmp_path / "old")
    with pytest.raises(rayps.InputError, match="a warm start keeps the dim"):
        rayps.train(train=NEW, warm_start=old.out, dim=3, local=True, out=tmp_path / "new")


def test_a_resumed_run_names_the_columns_that_it_leaves_out(tmp_path, capsys):
    rayps.train(train=OLD, passes=1, local=True, out=tmp_path)
    rayps.train(train=NEW, resume=True, local=True, out=tmp_path)
    assert "leaves out 'size', 'colour_id'" in capsys.readouterr().err


def test_a_resumed_run_trains_only_the_files_that_its_folder_has_gained(counted_job, saved_rows, tmp_path):
    job = counted_job(300, 200, 100)
    folder = tmp_path / "data"
    folder.mkdir()
    first, *later = job.pop("train")
    first.rename(folder / "b")
    rayps.train(job.pop("job"), **job, train=folder, passes=1, local=True)
    for name, path in zip("ac", later, strict=True):
        path.rename(folder / name)
        result = rayps.train(out=job["out"], resume=True, local=True)
    assert result.rows == 600
    assert saved_rows(job["out"])["value"][:, 0].tolist() == [1] * 600


@pytest.mark.parametrize("local", [True, pytest.param(False, marks=pytest.mark.ray)])
def test_early_stopping_goes_by_the_validation_rows(local, tmp_path, request):
    if not local:
        request.getfixturevalue("ray_cluster")
    reversed_ = TEST.assign(click=~TEST["click"])
    result = rayps.train(train=NEW, validation=reversed_, model="lr", local=local, out=tmp_path)
    assert result.validation["rows"] == len(TEST)
    assert result.validation["auc"] < 0.3
    assert result.best_pass == 1


def test_a_column_that_was_empty_and_the_only_partition_are_learned_once_they_vary(tmp_path, caplog):
    for part, frame in (("a", OLD.assign(size=np.nan)), ("b", NEW.drop(columns="colour_id"))):
        (tmp_path / f"logs/part={part}").mkdir(parents=True)
        frame.to_parquet(tmp_path / f"logs/part={part}/rows.parquet")
        earlier = {"warm_start": tmp_path / "a"} if part == "b" else {}
        rayps.train(train=tmp_path / "logs", passes=1, local=True, out=tmp_path / part, **earlier)
    assert "New to the model, and learned from here on: 'size', 'part'" in caplog.text
    rayps.train(out=tmp_path / "a", resume=True, local=True)
    assert "it leaves out 'part'" in caplog.text


def test_validation_files_in_the_training_folder_are_not_trained(tmp_path):
    (tmp_path / "week").mkdir()
    for number in range(3):
        day(300, number).to_csv(tmp_path / f"week/{number}.csv", index=False)
    result = rayps.train(
        train=tmp_path / "week", validation=tmp_path / "week/2.csv", passes=1, local=True, out=tmp_path / "run"
    )
    assert (result.rows, result.validation["rows"]) == (600, 300)
