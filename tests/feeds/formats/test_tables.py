"""CSV, Parquet and frames, which share one parser."""

import csv
import datetime
import decimal
import io
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rayps.feeds import limits
from rayps.feeds.frames import as_table
from rayps.feeds.sources import TableStream
from rayps.feeds.values import arrow_convert
from rayps.protos.errors import InputError
from rayps.protos.input_pb2 import Column, InputProto

CITIES = ["Zürich", "São Paulo", "", 'The "Big" Apple', "Paris, TX", "a;b", "two\nlines"]
HEADER = ["city", "click", "price", "user_id"]
ROWS = [[CITIES[i % 7], i % 3 % 2, i * 1.25 if i % 9 else "", 250 + i % 11] for i in range(60)]


def text(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


def one_column(role, **fields):
    return InputProto(format="csv", column=[Column(name="x", role=role, **fields)])


FORMS = {
    "clean": text([HEADER, *ROWS]),
    "accents apart": normalize("NFD", text([HEADER, *ROWS])),
    "many empty lines first": "\r\n" * 300 + text([HEADER, *ROWS]),
    "tabs": text([HEADER, *ROWS], delimiter="\t"),
    "pipes": text([HEADER, *ROWS], delimiter="|").rstrip(),
    "excel": "\ufeff" + text([HEADER, *ROWS], lineterminator="\r\n"),
    "excel's separator line": "sep=;\n" + text([HEADER, *ROWS], delimiter=";"),
    "all quoted": text([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "spaces before quotes": text([HEADER, *ROWS], quoting=csv.QUOTE_ALL).replace('","', '",  "'),
    "decimal commas": text([HEADER, *([*r[:2], str(r[2]).replace(".", ","), r[3]] for r in ROWS)], delimiter=";"),
    "title": text([["Clicks", "", "", ""], [], HEADER, *ROWS]),
    "empty rows": text([HEADER, [], *ROWS[:5], [""] * 4, *ROWS[5:], [""] * 4, []]),
    "letter case": text([[f" {name.upper()} " for name in HEADER], *ROWS]),
    "other order": text(row[::-1] for row in [HEADER, *ROWS]),
    "pandas index": text([["", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]),
    "missing as NA": text([HEADER, *([*r[:2], "NA" if r[2] == "" else r[2], r[3]] for r in ROWS)]),
    "floats": text([HEADER, *([r[0], 2.0 * r[1] - 1, r[2], float(r[3])] for r in ROWS)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms(write, described, read, key, form):
    spec, path = described(write(FORMS["clean"], "clean")), write(FORMS[form])
    assert {(c.name.lower(), c.role) for c in described(path).column} == {(c.name, c.role) for c in spec.column}
    batch, price = read(path, spec), spec.column[2]
    assert batch.labels.tolist() == [row[1] for row in ROWS]
    assert batch.keys.tolist() == [
        k for row in ROWS for k in (key("city", normalize("NFD", row[0])), key("user_id", str(row[3])))
    ]
    expected = [0 if row[2] == "" else (row[2] - price.center) / price.spread for row in ROWS]
    np.testing.assert_allclose(batch.dense[:, 0], expected, atol=1e-6)
    assert abs(np.mean(expected)) < 0.01 and abs(np.std(expected) - 1) < 0.1


@pytest.mark.parametrize("kind", ["parquet", "pandas", "categorical", "polars", "polars categorical", "stream"])
def test_every_container_reads_as_the_csv_does(tmp_path, write, described, read, plain, kind):
    path = write(FORMS["clean"])
    frame = pd.read_csv(path).set_axis(np.arange(60)[::-1])
    if kind == "parquet":
        frame.to_parquet(source := str(tmp_path / "misleading.csv"), row_group_size=25)
    elif kind == "stream":
        source = TableStream(lambda: [frame[:0], frame[:7], frame[7:40].astype({"user_id": float}), frame[40:]])
    else:
        frame = frame.astype({"city": "category"}) if "categorical" in kind else frame
        source = as_table(pytest.importorskip("polars").from_pandas(frame) if "polars" in kind else frame)
    assert plain(read(source, described(path))) == plain(read(source)) == plain(read(path))


def test_real_csv(shared, described, read, key):
    path = str(shared / "data/avazu/test.csv.gz")
    frame = pd.read_csv(path, dtype=str)
    batch = read(path, described(str(shared / "data/avazu/train.csv.gz")))
    assert batch.labels.tolist() == frame.pop("click").astype(int).tolist()
    assert batch.keys.tolist() == [key(*cell) for row in frame.to_dict("records") for cell in row.items()]


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        (pa.array([260, None, -7], pa.int16()), ["260", "", "-7"]),
        (pa.array([260.0, np.nan, -7, 0.1, 1e15]), ["260", "", "-7", "0.1", "1000000000000000"]),
        (pa.array([260.0, None, 0.1], pa.float32()), ["260", "", "0.1"]),
        (pa.array(["260.0", None, " -7.00 ", "007"]), ["260", "", "-7", "007"]),
        (pa.array([b"260", b"\xff"]), [b"260", b"\xff"]),
        (pa.array([decimal.Decimal("260.00")]), ["260"]),
        (pa.array([True, False, None]), ["TRUE", "False", ""]),
        (pa.array([None, None]), ["", ""]),
        (pa.array([datetime.date(2024, 2, 1)]), ["2024-02-01"]),
        (pa.array([datetime.datetime(2024, 2, 1, 9, 30)], pa.timestamp("ns")), ["2024-02-01 09:30:00"]),
        (pa.array([0, 2**31, 2**53, 2**53 + 1, 2**63, 2**64 - 1], pa.uint64()), None),
        (pa.array([-(2**63), 2**63 - 1, 99999999, 100000000, -9999999]), None),
        (as_table(pd.DataFrame({"x": pd.cut([1, 7, 99], [0, 5, 10])}))["x"], ["(0, 5]", "(5, 10]", ""]),
        (as_table(pd.DataFrame({"x": [260, "a", None, 2**70]}))["x"], ["260", "a", "", str(2**70)]),
    ],
)
def test_the_same_value_is_the_same_key(read, key, cells, texts):
    keys = read(pa.table({"x": cells}), one_column(Column.category), labelled=False).keys.tolist()
    assert keys == [key("x", each) for each in texts or map(str, cells.to_pylist())]
    assert len(set(keys)) == len(set(texts or cells.to_pylist()))


LISTS = [["Drama"], ["Comedy", "Drama"], [], ["War", "Drama", "Noir"], ["Noir", "War"], ["Comedy"], ["War"]] * 5


@pytest.mark.parametrize(
    "save", [list, "|".join, str, lambda items: str(np.array(items)), lambda x: str(x).replace("'", '"')]
)
def test_lists_however_they_are_saved(read, plain, key, save):
    frame = pa.table({"genres": [save(items) for items in LISTS], "click": [0, 1, 1, 0, 1] * 7})
    assert [row[2] for row in plain(read(frame))] == [[[key("genres", each) for each in items]] for items in LISTS]


@pytest.mark.parametrize("separator", ["; ", ",", "  "])
def test_a_column_can_be_declared_multi_valued(read, plain, key, separator):
    frame = pa.table({"tags": [f"1{separator}2", "3", None], "click": [0, 1, 0]})
    expected = [[[key("tags", "1"), key("tags", "2")]], [[key("tags", "3")]], [[]]]
    assert [row[2] for row in plain(read(frame, multi_valued=["tags"]))] == expected
    assert len(read(frame, category=["tags"]).keys) == 3


def test_polars_lists(read, plain):
    columns = {"genres": LISTS, "click": [0, 1, 1, 0, 1] * 7}
    assert plain(read(as_table(pytest.importorskip("polars").DataFrame(columns)))) == plain(read(pa.table(columns)))


def test_vectors(write, described, read):
    frame = pd.DataFrame({"v": [[0.5, 1.5], None, [2.5, -1.0]], "click": [0, 1, 0]})
    spec = described(as_table(frame))
    expected = np.nan_to_num(
        (np.array([[0.5, 1.5], [np.nan] * 2, [2.5, -1]]) - spec.column[0].center) / spec.column[0].spread
    )
    for source in (as_table(frame), write(frame.to_csv(index=False))):
        np.testing.assert_allclose(read(source, spec).dense, expected, rtol=1e-6)
    with pytest.raises(InputError, match=r"row 2: column 'v'.* as long as those of the training data"):
        read(pa.table({"v": [[1.0, 2.0], [1.0]], "click": [0, 1]}), spec)


def test_weights_groups_and_regression(tmp_path, described, read, key):
    table = pa.table({"user": [7, 8, 7], "item": list("abc"), "stars": [4.5, -1, 0], "W": [0.5, 2, 0]})
    pq.write_table(table, path := str(tmp_path / "ratings"))
    spec = described(path, label="stars", weight="w", group="User", ignore=["user"], regression=True)
    batch = read(path, spec)
    assert (batch.labels.tolist(), batch.weights.tolist(), batch.slots) == ([4.5, -1, 0], [0.5, 2, 0], 1)
    assert batch.groups.tolist() == [key("user", each) for each in "787"]
    assert read(table.drop_columns("W"), spec).weights is None
    assert read(table.select(["item"]), spec, labelled=False).keys.tolist() == batch.keys.tolist()
    for name, wrong in [("W", -1), ("W", None), ("W", 1e30), ("stars", None), ("stars", np.inf)]:
        with pytest.raises(InputError, match=f"row 2: column '{name}'"):
            read(table.drop_columns(name).append_column(name, [[1.0, wrong, 1.0]]), spec)
    with pytest.raises(InputError, match=r"row 1: column 'stars': '4\.5' is not a label.* regression"):
        read(path, label="stars")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Rome,yes,1,250", "column 'click': 'yes' is not a label"),
        ("Rome,,1,250", "column 'click': '' is not a label"),
        ("Rome,1,cheap,250", "column 'price': 'cheap' is not a number"),
        ("Rome,1,1e30,250", "column 'price': '1e30' is not a number"),
        ("Rome,1,inf,250", "column 'price': 'inf' is not a number"),
        ("Rome,1", "the row has 2 fields, but the header has 4"),
        ("Rome,1,1,250,9", "the row has 5 fields, but the header has 4"),
    ],
)
def test_a_bad_row_below_fields_of_two_lines(write, described, read, plain, line, message):
    clean, before = write(FORMS["clean"], "clean"), text([HEADER, *ROWS[:40]])
    path = write(f"{before}{line}\n{text(ROWS[40:])}")
    with pytest.raises(InputError, match=f"data, line {len(before.splitlines()) + 1}: {message}"):
        read(path)
    assert plain(read(path, described(clean, skip_bad_rows=True))) == plain(read(clean))


@pytest.mark.parametrize(
    ("content", "fields", "message"),
    [
        ("click,a\n1,x\n0,caf\xe9\n".encode("latin-1"), {}, "line 3: this is not UTF-8"),
        ("Caf\xe9\nclick,caf\xe9\n1,x\n0,y\n".encode("latin-1"), {}, "line 2: the header is not UTF-8"),
        (b"click,a\n\xef\xbb\xbf1,x\n\xe9,y\n", {}, "line 3: this is not UTF-8"),
        ("click,a\n1,x\n".encode("utf-16"), {}, "UTF-16"),
        (b"PK\x03\x04...", {}, "a zip archive or a workbook"),
        ("click,a\r1,x\r0,y\r", {}, "bare carriage return"),
        ('click,a\n1,"x\n0,y\n1,z\n', {}, "line 2: a quote opens here and is not closed"),
        ("click,a\n", {}, "no rows to train on"),
        ("", {}, "no rows to train on"),
        ("a,b\n1,x\n", {}, "name the label's column with --label; the header has 'a', 'b'"),
        ("click,a\n1,x\n", {"label": "clik"}, "did you mean 'click'"),
        ("click,a,a\n1,x,y\n", {}, "2 columns named 'a'"),
        ("click,a\n1,x\n", {"dense": ["a"], "ignore": ["a"]}, "two roles"),
        ("click,a\n1,x\n", {"ignore": ["a"]}, "no column is left"),
        ("click,a\n1,x\n", {"group": "click"}, "cannot give the groups"),
        ("click,a\n" + "".join(f"1,${i}.50\n" for i in range(20)), {}, "numbers written like"),
        (b"PAR1\0\0 cut", {}, "Parquet file is cut short or corrupt"),
        pytest.param(
            "click" + ",a" * limits.COLUMNS + "\n1" + ",1" * limits.COLUMNS, {}, "the limit is 10,000", id="wide"
        ),
    ],
)
def test_a_refusal_names_the_cause(write, read, content, fields, message):
    with pytest.raises(InputError, match=message):
        read(write(content), **fields)


def test_cells_that_cannot_be_read(read):
    with pytest.raises(InputError, match="column 'x' holds struct"):
        read(pa.table({"x": [{"a": 1}], "click": [1]}))
    with pytest.raises(InputError, match="more than the limit of 100,000 ids"):
        read(pa.table({"x": [[1] * (limits.IDS_PER_SLOT + 1)], "click": [1]}))
    with pytest.raises(InputError, match="cannot read this int as a table"):
        as_table(3)


def test_a_comma_between_ids_is_no_decimal_comma(write, described, read, plain, key):
    path = write('click,tags,price\n1,"1,2",1.250\n0,3,0.5\n')
    spec = described(path, multi_valued=["tags"])
    assert spec.column[2].center == pytest.approx(0.875)
    assert [row[2] for row in plain(read(path, spec))] == [[[key("tags", "1"), key("tags", "2")]], [[key("tags", "3")]]]


@pytest.mark.parametrize(
    ("cells", "values"),
    [("7 1.250 2.174", [7, 1250, 2174]), ("1.033.222 77.516", [1033222, 77516]), ("1.250 2.174", [1.25, 2.174])],
)
def test_points_that_mark_thousands(write, read, cells, values):
    path = write("click;x\n" + "".join(f"1;{cell}\n" for cell in cells.split()))
    np.testing.assert_allclose(read(path, one_column(Column.number), labelled=False).dense[:, 0], values)


@pytest.mark.parametrize("kind", [pa.int8(), pa.int64()])
def test_integer_labels_are_read_as_their_text_is(kind):
    cells = pa.array([1, 0, -1, 2, -2, None, -128], kind)
    expected = [1, 0, 0, np.nan, np.nan, np.nan, np.nan]
    for stored in cells, cells.cast(pa.string()):
        np.testing.assert_array_equal(arrow_convert.labels(stored, regression=False), expected)
