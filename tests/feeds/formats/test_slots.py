"""The formats whose rows hold ready-made ids: LIBSVM, libffm, named slots and MultiSlot."""

import numpy as np
import pytest
from google.protobuf import text_format
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from rayps.feeds import limits
from rayps.feeds.schema.columns import schema
from rayps.protos.errors import InputError
from rayps.protos.trainer_pb2 import DataFeedDesc

WIDE_IDS = [0, 2**31, 2**53, 2**53 + 1, 2**63, 2**64 - 1]
CLEAN = {
    "libsvm": "+1 3:0.5 7:1\n-1 0:2\n-1\n1 9:-1.5e1\n",
    "libffm": "1 0:3:0.5 1:7:1\n0 1:0:2 0:3:1\n0 1:4:1\n",
    "slot": "click:1 x:0.5 x:1.5 user:3 tags:7 tags:8\nclick:0 tags:0 x:0.25 x:2 user:4\nclick:0 user:5\n",
    "multislot": "1 1 2 0.5 1.5 1 3 2 7 8\n1 0 2 0.25 2 1 4 1 0\n1 0 0 1 5 0\n",
}


def check_against_scikit_learn(batch, path):
    matrix, labels = load_svmlight_file(path, zero_based=True)
    np.testing.assert_array_equal(batch.keys, matrix.indices)
    np.testing.assert_array_equal(batch.offsets, matrix.indptr)
    np.testing.assert_array_equal(1 if batch.values is None else batch.values, np.float32(matrix.data))
    return labels


def test_libsvm_with_ratings_comments_and_queries(tmp_path, read):
    random, path = np.random.default_rng(0), str(tmp_path / "ratings")
    matrix = (
        random.normal(size=(3000, 20)) * 10.0 ** random.integers(-9, 9, (3000, 20)) * (random.random((3000, 20)) < 0.3)
    )
    dump_svmlight_file(
        matrix, random.integers(-4, 11, 3000) / 2, path, comment="Ratings", query_id=np.arange(3000) // 9
    )
    batch = read(path, regression=True)
    np.testing.assert_array_equal(batch.labels, check_against_scikit_learn(batch, path))
    with pytest.raises(InputError, match=r"line \d+: .* is not a label.* regression"):
        read(path)


@pytest.mark.parametrize("name", ["a9a", "reuters"])
def test_real_libsvm(shared, read, name):
    path = str(shared / f"data/{name}/test.libsvm.gz")
    batch = read(path)
    np.testing.assert_array_equal(batch.labels, check_against_scikit_learn(batch, path) > 0)


def test_real_libffm(shared, read, plain, key):
    path = shared / "data/criteo/libffm_train.txt"
    for line, (label, _, slots) in zip(path.read_text().splitlines(), plain(read(str(path)), values=True), strict=True):
        words = sorted((word.split(":") for word in line.split()[1:]), key=lambda word: int(word[0]))
        found = [(str(field), *item) for field, items in enumerate(slots) for item in items]
        assert found == [(field, key(field, int(index)), np.float32(value)) for field, index, value in words]
        assert label == int(line[0])


def test_real_named_slots(shared, read, plain):
    path = shared / "data/criteo/paddle_slots.txt"
    for line, (label, dense, slots) in zip(path.read_text().splitlines(), plain(read(str(path))), strict=True):
        values = [word.split(":")[1] for word in line.split()]
        assert (label, dense, slots) == (
            int(values[0]),
            list(np.float32(values[1:14])),
            [[int(x)] for x in values[14:]],
        )


def test_paddles_own_multislot_file(shared, read, plain, key):
    desc = text_format.Parse((shared / "compat/paddle/mixed_slots.prototxt").read_text(), DataFeedDesc())
    rows = plain(read(str(shared / "compat/paddle/mixed_slots.txt"), labelled=False, data_desc=desc), values=True)
    floats = [(key("float_sparse_slot", i), np.float32(x)) for i, x in enumerate([3.14, 2.718])]
    assert len(rows) == 3 and rows[2] == (None, [np.float32(2.236)], [[(19260827, 1)], floats, [(27, 1)]])


@pytest.mark.parametrize("format", ["slot", "multislot"])
def test_an_empty_slot_holds_nothing_and_0_is_a_key(write, described, read, plain, format):
    path = write(CLEAN[format])
    rows = [(1, [0.5, 1.5], [[3], [7, 8]]), (0, [0.25, 2], [[4], [0]]), (0, [0, 0], [[5], []])]
    if format == "slot":
        assert schema(described(path)).slots == ("tags", "user")
        rows = [(label, dense, slots[::-1]) for label, dense, slots in rows]
    assert plain(read(path)) == rows


@pytest.mark.parametrize("format", CLEAN)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", " \n\n  ").replace(" ", " \t"),
        lambda text: text.rstrip(),
    ],
)
def test_saved_forms(write, described, read, plain, format, save):
    clean, saved = write(CLEAN[format]), write(save(CLEAN[format]), "saved.csv.gz")
    assert described(saved).format == format
    assert plain(read(saved), values=True) == plain(read(clean), values=True)


@pytest.mark.parametrize("line", ["{label} {id}:1", "{label} 0:{id}:1", "click:{label} a:{id}", "1 {label} 1 {id}"])
def test_wide_ids_stay_apart(write, read, key, line):
    path = write("".join(line.format(label=i % 2, id=id) + "\n" for i, id in enumerate(WIDE_IDS)))
    assert read(path).keys.tolist() == [
        key("0", id) if line.count(":") == 2 and "click" not in line else id for id in WIDE_IDS
    ]


@pytest.mark.parametrize(
    ("format", "line", "message"),
    [
        ("libsvm", "1 3:nan", "slot 'features': 'nan' is not a number"),
        ("libsvm", "1 3:1e30", "slot 'features': '1e30' is not a number"),
        ("libsvm", f"1 {2**64}:1", f"slot 'features': '{2**64}' is not an id"),
        ("libsvm", "1 3", "'3' lacks a colon"),
        ("libsvm", "3:1", "the row has no label"),
        ("libffm", "1 0:3", "'3' lacks a colon"),
        ("libffm", "1 0:-3:1", "slot '0': '-3' is not an id"),
        ("slot", "click:1 item:3", "'item' is a slot that the sample of the training data lacks"),
        ("slot", "click:1 x:0.5", "slot 'x' has a fixed number of values"),
        ("multislot", "1 1 2 0.5 1.5 1 3", "slot 'slot3': the line ends before"),
        ("multislot", "1 1 0 0 0 9", "the line goes on after slot 'slot3'"),
        ("multislot", "1 1 1 0.5 0 0", "slot 'slot1': the count is '1'"),
        ("multislot", "1 1 2 inf 0 0 0", "slot 'slot1': 'inf' is not a number"),
        ("multislot", "1 7 0 0 0", "slot 'slot0': '7' is not a label"),
    ],
)
def test_a_bad_third_line(write, described, read, plain, format, line, message):
    clean, lines = write(CLEAN[format]), CLEAN[format].splitlines()
    bad = write("\n".join([*lines[:2], line, *lines[2:]]), "bad")
    with pytest.raises(InputError, match=f"bad, line 3: {message}"):
        read(bad, described(clean))
    assert plain(read(bad, described(clean, skip_bad_rows=True)), values=True) == plain(read(clean), values=True)


@pytest.mark.parametrize("format", ["libsvm", "slot", "multislot"])
def test_the_limit_of_ids_in_a_slot(write, described, read, format):
    def line(ids):
        return {"libsvm": "1" + " 5:1" * ids, "slot": "click:1" + " tags:5" * ids}.get(
            format, f"1 1 0 0 {ids}" + " 5" * ids
        )

    spec = described(write(CLEAN[format]))
    assert len(read(write(line(limits.IDS_PER_SLOT)), spec).keys) == limits.IDS_PER_SLOT
    with pytest.raises(InputError, match=r"line 1: .* more than the limit of 100,000 ids"):
        read(write(line(limits.IDS_PER_SLOT + 1)), spec)


def test_the_limit_of_fields(write, described):
    with pytest.raises(InputError, match="the limit is 10,000"):
        described(write("1 0:1:1 99999999999:1:1\n"))


def test_groups_ratings_and_prediction(write, described, read, plain):
    spec = described(write(CLEAN["slot"].replace("click:1", "click:4.5")), group="TAGS", regression=True)
    batch = read(spec.train[0], spec)
    assert batch.labels.tolist() == [4.5, 0, 0] and batch.groups[:2].tolist() == [7, 0] and batch.groups[2] > 8
    assert plain(read(write("user:9\n"), spec, labelled=False)) == [(None, [0, 0], [[], [9]])]
    spec = described(write(CLEAN["multislot"]))
    assert plain(read(write("0 1 9 0\n"), spec, labelled=False)) == [(None, [0, 0], [[9], []])]
    with pytest.raises(InputError, match=r"input\.weight is for CSV, Parquet and frames"):
        described(write(CLEAN["slot"]), weight="x")
