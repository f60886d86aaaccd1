import gzip
import math
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from rayps.feeds.detection.file_format import CRITEO_COLUMNS
from rayps.protos.errors import InputError

COUNTS = ["", "0", "1", "2", "3", "-1", "260", "65535", "65536", "99999999", "123456789012", "7", ""]
ROWS = [
    [str(row % 2), *np.roll(COUNTS, row), *("" if (row + i) % 5 == 0 else f"{row * 977 + i:08x}" for i in range(26))]
    for row in range(30)
]


def text(rows, separator="\t", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def check(batch, rows, key):
    assert batch.labels.tolist() == [int(row[0]) for row in rows]
    np.testing.assert_allclose(
        batch.dense, [[math.log1p(max(int(x or 0), 0)) for x in row[1:14]] for row in rows], 1e-6
    )
    assert batch.keys.tolist() == [key(f"C{i}", x) for row in rows for i, x in enumerate(row[14:], 1)]


FORMS = {
    "clean": text(ROWS),
    "no last line end": text(ROWS)[:-1],
    "bom and crlf": "\ufeff" + text(ROWS, end="\r\n"),
    "empty rows": "\n" + text(ROWS, end="\n\t\t\n \n"),
    "header": text([CRITEO_COLUMNS, *ROWS], ","),
    "title": "Clicks\n\n" + text([CRITEO_COLUMNS, *ROWS], ";"),
    "trimmed": "".join(line.rstrip("\t") + "\n" for line in text(ROWS).splitlines()),
    "quoted": text([[f'"{cell}"' for cell in row] for row in ROWS]),
    "floats": text([[*(x and x + ".0" for x in row[:14]), *row[14:]] for row in ROWS]),
    "true and false": text([[("False", "TRUE")[int(row[0])], *row[1:]] for row in ROWS]),
}


@pytest.mark.parametrize("name", ["data.csv", "data.gz"])
@pytest.mark.parametrize("form", FORMS)
def test_saved_forms(write, described, read, key, form, name):
    path = write(FORMS[form], name)
    assert described(path).format == "criteo"
    check(read(path), ROWS, key)


def test_real_rows(shared, read, key):
    path = shared / "data/criteo/test.tsv.gz"
    check(read(str(path)), [line.split("\t") for line in gzip.decompress(path.read_bytes()).decode().splitlines()], key)


def test_buckets_and_ignored_columns(write, read, key):
    def bucket(x):
        return -(2**62) if not x else int(x) if int(x) <= 2 else int(2 + math.log(int(x)) ** 2)

    batch = read(write(text(ROWS)), bucket_numbers=True, ignore=["i1", "C26"])
    assert batch.dense.shape == (30, 12)
    for row, keys in zip(ROWS, batch.keys.reshape(30, -1).tolist(), strict=True):
        assert keys[:25] == [key(f"C{i}", row[13 + i]) for i in range(1, 26)]
        assert keys[25:] == [key(f"I{i}:bucket", bucket(row[i])) for i in range(2, 14)]


def test_a_frame_of_the_same_rows_reads_alike(write, described, read):
    path = write(text(ROWS))
    spec = described(path, bucket_numbers=True, group="C3")
    cells = [[float(x) if x else None for x in column] for column in list(zip(*ROWS, strict=True))[:14]]
    frame = pa.table([*cells, *list(zip(*ROWS, strict=True))[14:]], CRITEO_COLUMNS)
    ours, theirs = read(path, spec), read(frame, spec)
    for part in ("keys", "dense", "labels", "groups"):
        np.testing.assert_array_equal(getattr(ours, part), getattr(theirs, part))
    np.testing.assert_array_equal(ours.groups, ours.keys.reshape(30, -1)[:, 2])


def test_prediction_needs_no_label(write, described, read):
    path, bare = write(text(ROWS)), write(text([row[1:] for row in ROWS]), "bare")
    np.testing.assert_array_equal(read(bare, described(path), labelled=False).keys, read(path).keys)
    with pytest.raises(InputError, match="no label"):
        read(bare, described(path))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["2", *ROWS[0][1:]], "column label: '2' is not a label"),
        (["1", "nan", *ROWS[0][2:]], "column I1: 'nan' is not an integer"),
        (["1", "0", "1e30", *ROWS[0][3:]], "column I2: '1e30' is not an integer"),
        ([*ROWS[0][:15], '"a', 'b"', *ROWS[0][16:]], "column C2: '\"a' opens a quote"),
        (ROWS[0][:5], "the row ends after column I4"),
        ([*ROWS[0], "more"], "the row goes on after column C26, with 'more'"),
    ],
)
def test_bad_rows(write, read, key, row, message):
    path = write(text([*ROWS[:2], row, *ROWS[2:]]))
    with pytest.raises(InputError, match=f"data, line 3: {message}"):
        read(path)
    check(read(path, skip_bad_rows=True), ROWS, key)


def test_neither_arrow_nor_ray_is_imported(write):
    script = """
import sys
from rayps.feeds import reader, sources
from rayps.feeds.schema import columns, summary
from rayps.feeds.splitting import splits
from rayps.protos.input_pb2 import InputProto
spec = InputProto(train=sources.expand(sys.argv[1:]))
columns.describe(spec)
reading = reader.Reader(spec)
reading.warm()
rows = sum(len(reading.read(split)) for split in splits.splits(spec.train, spec, shuffle_seed=1))
print(rows, *{"pyarrow", "pandas", "ray"} & set(sys.modules))
"""
    paths = write(text(ROWS)), write(text(ROWS), "data.gz")
    assert subprocess.check_output([sys.executable, "-c", script, *paths], text=True) == "60\n"
