"""Tables as people keep them: with no header, as JSON Lines, in partitions, and with columns that come and go."""

import io
import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest

import rayps
from rayps.feeds.frames import as_table

RNG = np.random.default_rng(0)
SHOP = RNG.integers(4, size=600)
FRAME = pd.DataFrame(
    {
        "click": ((SHOP >= 2) ^ (RNG.random(600) < 0.1)).astype(int),
        "shop": [f"s{shop}" for shop in SHOP],
        "price": RNG.random(600).round(3),
        "user_id": RNG.integers(2**60, 2**60 + 20, 600),
    }
)


def lines(separator):
    return "".join(separator.join(map(str, row)) + "\n" for row in FRAME.itertuples(index=False))


def train(data, out, **options):
    return rayps.train(train=data, model="lr", passes=3, local=True, out=out, **options)


@pytest.fixture(scope="module")
def clean(read, plain):
    return plain(read(as_table(FRAME)))


@pytest.mark.parametrize("separator", [",", "\t", " ", "::", "\x01", "~", "<=>", "§"])
def test_a_table_with_no_header_and_any_separator_gives_the_clean_rows(separator, write, read, plain, clean):
    given = {"separator": separator} if separator in ("~", "<=>", "§") else {}
    assert plain(read(write(lines(separator)), header=list(FRAME), **given)) == clean
    assert plain(read(write(separator.join(FRAME) + "\n" + lines(separator)), header=list(FRAME), **given)) == clean


def test_missing_or_miscounted_names_are_asked_for(write, described):
    with pytest.raises(rayps.InputError, match=r"has no header.* name its 4 columns with --columns"):
        described(write(lines(",")))
    with pytest.raises(rayps.InputError, match="has 4 columns, but --columns names 2"):
        described(write(lines(",")), header=["click", "shop"])


def test_the_names_are_saved_and_rows_to_score_may_lack_the_label(write, tmp_path):
    model = train(write(lines(",")), tmp_path / "run", columns=list(FRAME)).model
    unlabelled = write(FRAME.drop(columns="click").to_csv(header=False, index=False), "new.csv")
    assert model.predict(unlabelled).tolist() == model.predict(FRAME).tolist()


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"), str.rstrip])
@pytest.mark.parametrize("name", ["rows.jsonl", "rows.json.gz"])
def test_json_lines_give_the_clean_rows(saved, name, write, read, plain, clean):
    assert plain(read(write(saved(FRAME.to_json(orient="records", lines=True)), name))) == clean


def test_json_values_may_be_nested_absent_or_of_mixed_types(write, read, plain):
    objects = [
        {"click": 1, "user": {"id": 7}, "tags": ["a", "b"]},
        {"tags": [], "click": False, "user": {"id": "7"}},
        {"click": 0},
    ]
    table = pa.table({"click": [1, 0, 0], "user.id": [7, 7, None], "tags": [["a", "b"], [], None]})
    assert plain(read(write("\n".join(map(json.dumps, objects))))) == plain(read(table))


def test_a_bad_or_too_deep_json_line_is_named(write, read):
    good = '{"click": 1, "c": "a"}\n' * 30
    with pytest.raises(rayps.InputError, match="line 31: the line is not a JSON object"):
        read(write(good + '{"click": 1,\n' + good))
    with pytest.raises(rayps.InputError, match="nested deeper than the limit of 32"):
        read(write(good + '{"click": 1, "c": ' + "[" * 100_000 + "]" * 100_000 + "}\n"))


def written_by(save):
    save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (written_by(lambda file: pyarrow.feather.write_feather(FRAME, file)), "Feather"),
        (written_by(FRAME.to_orc), "ORC"),
        (written_by(lambda file: np.save(file, SHOP)), "NumPy"),
        (pickle.dumps([1]), "pickle"),
        (FRAME.to_json(orient="records"), "one JSON document"),
        (FRAME.to_json(), "one JSON document"),
        ("1 |user a b |item c\n-1 |user a |item d\n", "Vowpal Wabbit"),
        ("% weather\n@relation play\n@attribute a numeric\n", "ARFF"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_format_that_is_not_read_is_named(content, named, write, described):
    with pytest.raises(rayps.InputError, match=named):
        described(write(content))


def test_a_partition_is_a_column(tmp_path):
    FRAME.to_parquet(tmp_path / "data", partition_cols=["shop"])
    result = train(tmp_path / "data", tmp_path / "run", test=FRAME)
    assert result.test["auc"] > 0.85
    by_shop = FRAME.sort_values("shop", kind="stable")
    assert result.model.predict(tmp_path / "data").tolist() == result.model.predict(by_shop).tolist()


def test_a_named_index_is_a_column_unless_it_numbers_the_rows(tmp_path, capsys):
    assert train(FRAME.set_index("shop"), tmp_path / "shop", test=FRAME).test["auc"] > 0.85
    train(FRAME.rename_axis("row"), tmp_path / "row")
    assert "Ignored: row" in capsys.readouterr().err


@pytest.mark.parametrize("early", [FRAME.drop(columns="shop"), FRAME.assign(shop=None)], ids=["absent", "null"])
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_column_that_only_later_files_fill_is_used(early, form, tmp_path):
    (tmp_path / "data").mkdir()
    for name, part in (("a", early[:200]), ("b", FRAME[200:])):
        getattr(part, f"to_{form}")(tmp_path / "data" / f"{name}.{form}", index=False)
    assert train(tmp_path / "data", tmp_path / "run", test=FRAME).test["auc"] > 0.85


@pytest.mark.parametrize(("log", "reader"), [("_delta_log/0.json", "delta"), ("metadata/1.metadata.json", "iceberg")])
def test_a_lake_table_is_refused_by_name(log, reader, write, tmp_path):
    write("{}", f"table/{log}")
    write(FRAME.to_parquet(), "table/data/day=1/part-0.parquet")
    for path in (tmp_path / "table", f"{tmp_path}/table/**/*.parquet"):
        with pytest.raises(rayps.InputError, match=f"ray.data.read_{reader}"):
            train(path, tmp_path / "run")
