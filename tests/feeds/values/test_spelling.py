"""One value gives one key, whoever wrote it down."""

import datetime
import decimal
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from rayps.feeds.frames import as_table
from rayps.feeds.values.categories import items_of, keys_of
from rayps.protos.input_pb2 import Column

COLUMN = Column(name="c", role=Column.category, key_rule=Column.by_value)
LIST = Column(name="c", role=Column.category, key_rule=Column.by_value, separator=",")
AN_ID = uuid.UUID("a1b2c3d4-0000-4abc-8def-0123456789ab")

# Each row spells one value, and no two rows the same one.
SPELLINGS = [
    ["1", "1.0", "+1", "1.000", "True", "TRUE", "true", "1e+00", "1.000000000000000000e+00", " 1 "],
    ["0", "0.0", "-0.0", "False", "0.000000000000000000e+00"],
    ["100000", "1e+05", "1.0E5", "100000.00"],
    ["-25", "-25.0", "-2.5e1"],
    ["0.1", ".1", "0.10", "1e-01", "1.000000000000000056e-01"],
    ["007"],
    ["7"],
    ["12e45678"],
    ["", "nan", "NaN", "NaT", "<NA>"],
    ["NA"],
    ["2024-01-31", "2024/01/31", "2024-01-31 00:00:00", "2024-01-31T00:00:00.000Z", "2024-01-31 01:00:00+01:00"],
    ["2024-01-31 09:30:00", "2024-01-31T09:30", "2024-01-31 09:30:00.000000 UTC"],
    ["2024-01-31 09:30:00.5"],
    ["1 days 02:00:00", "1 day, 2:00:00", "P1DT2H", "26:00:00", "1560 minutes", "93600000 milliseconds"],
    ["-1 days +23:58:30", "-90 seconds", "P-1DT23H58M30S", "-PT90S"],
    ["09:30:00", "9:30", "0 days 09:30:00", "09:30:00.000000000"],
    [str(AN_ID), str(AN_ID).upper(), repr(AN_ID.bytes)],
    ["shop", "b'shop'"],
    ["Shop"],
]
VALUES = {
    "dates": [datetime.date(2024, 1, 31), None, datetime.date(1969, 12, 31)],
    "midnights": pd.to_datetime(["2024-01-31", None, "1999-03-01"]),
    "instants": pd.to_datetime(["2024-01-31 09:30:00.250", None, "2024-02-29 23:59:59.000"]),
    "zoned": pd.to_datetime(["2024-01-31 09:30", None, "2024-07-01 00:00"]).tz_localize("Europe/Paris"),
    "times": [datetime.time(9, 30), None, datetime.time(23, 59, 59, 500)],
    "durations": pd.to_timedelta(["26h", None, "-90s"]),
    "months": pd.PeriodIndex(["2024-01", None, "1999-12"], freq="M"),
    "days": pd.PeriodIndex(["2024-01-31", None, "1999-12-01"], freq="D"),
    "booleans": [True, None, False],
    "gapped": [260, None, 10**15],
    "fractions": np.array([0.1, np.nan, 2.5], np.float32),
    "decimals": [decimal.Decimal("10.00"), None, decimal.Decimal("0.50")],
    "uuids": [AN_ID, None, uuid.UUID(int=5)],
    "categorical": pd.Categorical([3, None, 40]),
}


def test_the_spellings_of_a_value_share_a_key_that_no_other_value_has():
    keys = [set(keys_of(COLUMN, pa.array(row)).tolist()) for row in SPELLINGS]
    assert [row for row, found in zip(SPELLINGS, keys, strict=True) if len(found) > 1] == []
    assert len(set.union(*keys)) == len(SPELLINGS)


def test_a_short_value_has_the_key_that_it_has_after_a_blank():
    """The blank keeps a value from the short cut for plain words."""
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("019aeNPT-.:_"), size)) for size in rng.integers(0, 11, 3000)]
    texts += ["true", "TRUE", "False", "nan", "NaN", "NaT", "<NA>", "P1D", "9:30"]
    assert keys_of(COLUMN, pa.array(texts)).tolist() == keys_of(COLUMN, pa.array([f" {t}" for t in texts])).tolist()


def test_the_earlier_rule_still_makes_its_own_keys(key):
    texts = ["True", "1", "1e+05", "2024-01-31 00:00:00", "nan"]
    assert keys_of(Column(name="c"), pa.array(texts)).tolist() == [key("c", text) for text in texts]


@pytest.mark.parametrize("kind", VALUES)
def test_a_frame_its_csv_and_its_parquet_give_the_same_keys(kind, tmp_path, described, read):
    frame = pd.DataFrame({"click": [1, 0, 1], "c": VALUES[kind]})
    frame.to_csv(tmp_path / "pandas.csv", index=False)
    frame.to_parquet(tmp_path / "pandas.parquet")
    if kind not in ("months", "days", "uuids", "durations", "categorical"):
        pl.from_pandas(frame).write_csv(tmp_path / "polars.csv")
    spec = described(as_table(frame), category=["c"])
    keys = read(as_table(frame), spec).keys.tolist()
    assert len(set(keys)) == 3
    for path in tmp_path.iterdir():
        assert read(str(path), spec).keys.tolist() == keys, path.name


@pytest.mark.parametrize(
    ("items", "cells"),
    [
        ([3, 40, 5], ["[3, 40, 5]", "[ 3 40  5]", "[ 3. 40.  5.]", "(3, 40, 5)", "{3,40,5}", "3,40,5", "c(3, 40, 5)"]),
        ([3, 40], ["[np.int64(3), np.int64(40)]", "array([ 3, 40], dtype=int32)", "[3\n 40]"]),
        (["a b", "it's"], ["['a b', \"it's\"]", "['a b' \"it's\"]", '["a b","it\'s"]', "[a b, it's]"]),
        (["é, ü"], ['["\\u00e9, \\u00fc"]', "['é, ü']"]),
        ([], ["[]", "", "nan", "set()"]),
    ],
)
def test_a_list_has_the_same_keys_however_it_is_printed(items, cells):
    expected = keys_of(LIST, pa.array(items)).tolist() if items else []
    for cell in cells:
        found = items_of(LIST, pa.array([cell, "[9]"]))
        assert keys_of(LIST, found.values).tolist()[:-1] == expected, cell


def test_a_list_that_numpy_has_shortened_is_damaged():
    cells = pa.array([str(np.arange(2000)), "['and ...', 'so on']"])
    assert items_of(LIST, cells).damaged.tolist() == [True, False]
