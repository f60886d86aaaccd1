"""The roles of categoricals, amounts, times, lists and vectors, and the warnings about columns."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rayps.feeds.frames import as_table
from rayps.feeds.schema.columns import describe, schema
from rayps.protos.input_pb2 import Column, InputProto

ROWS = 3000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def column_of(described, rng):
    def column_of(values, click=None, **fields):
        click = rng.integers(2, size=len(values)) if click is None else click
        spec = described(as_table(pd.DataFrame({"click": click, "c": values})), **fields)
        return spec.column[1]

    return column_of


def test_a_categorical_of_numbers_is_a_category_also_in_parquet(column_of, described, rng, tmp_path):
    numbers = rng.normal(500, 100, ROWS).round()
    assert column_of(numbers).role == Column.number
    frame = pd.DataFrame({"click": numbers > 500, "c": pd.Categorical(numbers)})
    frame.to_parquet(tmp_path / "c.parquet")
    assert column_of(frame["c"]).role == described(str(tmp_path / "c.parquet")).column[1].role == Column.category


def test_amounts_are_numbers_and_ids_are_not(column_of, rng):
    popularity = rng.permutation(1 / np.arange(1, 201))
    drawn = rng.choice(200, 20_000, p=popularity / popularity.sum())
    amounts = rng.lognormal(8, 1.2, 200).astype(int)
    assert column_of(np.where(rng.random(20_000) < 0.7, 0, amounts[drawn])).role == Column.number
    assert column_of(drawn).role == Column.category


def test_the_amounts_of_the_census_are_numbers(shared, described):
    spec = described(str(next((shared / "data/census").glob("train*"))), label="over_50k")
    roles = {column.name: column.role for column in spec.column}
    assert {roles[name] for name in ("wage_per_hour", "capital_gains", "dividends", "age")} == {Column.number}


@pytest.mark.parametrize("written", [lambda times: times, lambda times: times.astype(str), lambda times: times.asi8])
def test_a_time_of_event_gives_its_hour_and_weekday(written, described, read, rng):
    times = pd.to_datetime(1_700_000_000 + rng.integers(30 * 86400, size=ROWS), unit="s")
    table = as_table(pd.DataFrame({"click": rng.integers(2, size=ROWS), "event_time": written(times)}))
    spec = described(table)
    assert list(schema(spec).slots) == ["event_time:hour", "event_time:weekday"]
    keys = read(table, spec).keys.reshape(ROWS, 2)
    for slot, part in enumerate((times.hour, times.day_of_week)):
        assert pd.factorize(keys[:, slot])[0].tolist() == pd.factorize(part)[0].tolist()


def test_an_outcome_draws_a_warning_and_a_strong_feature_none(column_of, rng):
    click = rng.random(ROWS) < 0.2
    bought = click & (rng.random(ROWS) < 0.2)
    assert "looks like an outcome" in column_of(bought, click).warning[0]
    assert not column_of(click ^ (rng.random(ROWS) < 0.1), click).warning


def test_labels_with_three_values_draw_a_warning(described, write):
    for text in ("click,c\n" + "-1,a\n0,b\n1,c\n" * 9, "-1 1:1\n0 2:1\n1 3:1\n" * 9):
        assert "-1" in described(write(text)).column[0].warning[0]


def test_large_libsvm_values_are_scaled_and_named(read, write):
    path = write("".join(f"{i % 2} 1:{1000 * i} 2:0.5\n" for i in range(1, 5)))
    spec = InputProto(train=[path])
    describe(spec, rescale=True)
    assert "unscaled values, up to 4000" in spec.column[1].warning[0]
    assert read(path, spec).values.tolist() == [0.25, 0.5, 0.5, 0.5, 0.75, 0.5, 1, 0.5]


@pytest.mark.parametrize("separator", [",", " ", ";", "|", "^", ", ", "#", "::"])
def test_a_list_is_split_where_its_cells_are(separator, read, rng):
    lists = [rng.integers(1, 400, rng.integers(1, 6)).tolist() for _ in range(500)]
    click = rng.integers(2, size=500)
    text = pa.table({"click": click, "c": [separator.join(map(str, items)) for items in lists]})
    assert read(text, multi_valued=["c"]).keys.tolist() == read(pa.table({"click": click, "c": lists})).keys.tolist()


@pytest.mark.parametrize("printed", [str, lambda row: str(row.tolist()), lambda row: ";".join(map(str, row))])
def test_a_vector_written_as_text_is_read_as_its_numbers(printed, read, rng):
    vectors = rng.normal(size=(200, 4)).round(3)
    click = rng.integers(2, size=200)
    text = read(pa.table({"click": click, "v": list(map(printed, vectors))}), dense=["v"])
    assert np.allclose(text.dense, (vectors - vectors.mean()) / vectors.std(), atol=0.02)


def test_a_tensor_column_is_read_as_its_lists(read, rng):
    click = rng.integers(2, size=200)
    for values in (rng.normal(size=(200, 4)), rng.integers(500, size=(200, 3))):
        lists = read(pa.table({"click": click, "v": values.tolist()}))
        tensors = read(pa.table({"click": click, "v": pa.FixedShapeTensorArray.from_numpy_ndarray(values)}))
        assert (tensors.dense == lists.dense).all()
        assert tensors.keys.tolist() == lists.keys.tolist()


def test_weighted_tags_are_keys_with_values(read, rng):
    tags = rng.integers(20, size=(500, 2))
    weights = rng.random((500, 2)).round(3)
    cells = [f"t{a}:{x}|t{b}:{y}" for (a, b), (x, y) in zip(tags, weights, strict=True)]
    batch = read(pa.table({"click": rng.integers(2, size=500), "c": cells}))
    assert pd.factorize(batch.keys)[0].tolist() == pd.factorize(tags.ravel())[0].tolist()
    assert np.allclose(batch.values, weights.ravel(), atol=0.03)


def test_ragged_fractions_draw_a_warning(column_of, rng):
    assert "lists of fractions" in column_of([rng.random(rng.integers(1, 5)) for _ in range(300)]).warning[0]
