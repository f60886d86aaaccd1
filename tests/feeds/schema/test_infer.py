import numpy as np
import pyarrow as pa
import pytest

from rayps.feeds.schema.summary import role_lines, warning_lines
from rayps.protos.input_pb2 import Column

ROWS = 5000


@pytest.fixture(scope="module")
def columns():
    random = np.random.default_rng(0)
    shop = random.integers(0, 200, ROWS)
    return {
        "click": random.random(ROWS) < random.beta(0.5, 1, 200)[shop],
        "age": random.normal(40, 10, ROWS).round().astype(int),
        "price": random.lognormal(3, 3, ROWS),
        "shop": shop,  # known as a category by the label alone
        "page": random.permutation(10_000)[random.zipf(1.3, ROWS) % 10_000],  # and this by how often its values occur
        "userId": random.integers(0, 3000, ROWS),
        "stars": random.integers(1, 6, ROWS),
        "postcode": [f"{code:05d}" for code in random.integers(0, 20_000, ROWS)],
        "tags": ["|".join(random.choice(list("abcdefg"), count)) for count in random.integers(1, 4, ROWS)],
        "Unnamed: 0": np.arange(ROWS),
    }


def test_roles_by_themselves(described, columns):
    spec = described(pa.table(columns))
    assert role_lines(spec) == [
        "Label: click",
        "Categories (5): shop, page, userId, stars, postcode",
        "Lists: tags (split at '|')",
        "Numbers (2): age, price",
        "Ignored: Unnamed: 0",
    ]
    assert not warning_lines(spec)


def test_roles_can_be_overridden(described, columns):
    fields = {"dense": ["shop"], "category": ["age", "tags"], "ignore": ["page"], "weight": "price", "group": "userid"}
    assert role_lines(described(pa.table(columns), label="stars", regression=True, **fields)) == [
        "Label: stars (regression)",
        "Weight: price",
        "Group: userId",
        "Categories (5): click, age, userId, postcode, tags",
        "Numbers: shop",
        "Ignored (2): page, Unnamed: 0",
    ]


def test_numbers_are_scaled_and_bucketed_in_order(described, read, columns):
    table = pa.table({name: columns[name] for name in ("click", "age", "price")})
    spec = described(table, bucket_numbers=True)
    assert [column.scaling for column in spec.column[1:]] == [Column.standard, Column.log_standard]
    batch, order = read(table, spec), np.argsort(columns["price"])
    np.testing.assert_allclose([batch.dense.mean(0), batch.dense.std(0)], [[0, 0], [1, 1]], atol=0.05)
    assert (np.diff(batch.dense[order, 1]) >= 0).all()
    buckets = batch.keys[1::2][order]
    sizes = np.unique(buckets, return_counts=True)[1]
    assert np.count_nonzero(np.diff(buckets)) + 1 == len(sizes) > 10 and sizes.max() < 1.1 * sizes.min()


def test_warnings(described, columns):
    click, price = columns["click"], columns["price"]
    suspects = {
        "request": [f"r{row}" for row in range(ROWS)],
        "outcome": np.where(click, "bought", "left"),
        "score": click + np.linspace(0, 0.5, ROWS),
        "dwell": np.where(click, price, np.nan),
        "revenue": click * price,
    }
    lines = warning_lines(described(pa.table(columns | suspects)))
    assert [line.split("'")[1] for line in lines] == list(suspects)
    assert "every row" in lines[0] and all("gives the label away" in line for line in lines[1:])
    (line,) = warning_lines(described(pa.table(columns | {"tax": price / 5}), label="price", regression=True))
    assert line.startswith("Column 'tax' gives the label away")


def test_a_name_cannot_steer_the_terminal(described):
    assert role_lines(described(pa.table({"click": [1], "a\x1b[2J": ["x"]})))[1] == r"Categories: 'a\x1b[2J'"


def test_a_label_that_never_varies(described, columns):
    (line,) = warning_lines(described(pa.table({"click": [0] * ROWS, "age": columns["age"]})))
    assert line.startswith("Column 'click' has a single value")
