"""Our parsers against plain Python ones, on damaged text. test_fuzz.py runs this with Numba's bounds checks on."""

import csv
import io
import math
import re

import numba
import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from rayps.feeds.detection.file_format import CRITEO_COLUMNS, FileFormat
from rayps.feeds.formats.arrow import TableParser
from rayps.feeds.formats.csv import split_cells
from rayps.feeds.formats.csv_fast import FastCsvParser
from rayps.feeds.reader import Reader
from rayps.feeds.splitting.splits import Split
from rayps.feeds.splitting.text_blocks import Block
from rayps.feeds.values.tokens import padded, text_kernel, word_at
from rayps.protos.errors import InputError
from rayps.protos.input_pb2 import Column, InputProto

seeded = settings(
    max_examples=200, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

SCRAPS = [
    *'\t\n\r "#:,;.-+e019x\0ß',
    "",
    "\t" * 40,
    "9" * 25,
    "1e999",
    "nan",
    "True",
    "qid:",
    "18446744073709551615",
    ".0",
]
COUNTS, CATEGORIES = "1\t-2\t70000\t3.0" + "\t" * 9, "68fd1e64\t\ttrue\t" * 8 + "a\tb"
SOUND = {
    "criteo": "".join(f"{label}\t{COUNTS}\t{CATEGORIES}\n" for label in "01"),
    "libsvm": "+1 3:0.5 7:1\n-1 qid:2 0:2e1 # note\n0",
    "libffm": "1 0:3:0.5 1:7:1\n0 1:0:2 0:3:1",
    "slot": "click:1 x:0.5 x:1.5 a:3 b:7 b:8\nclick:0 b:0 a:4",
    "multislot": "1 1 2 0.5 1.5 1 3 2 7 8\n1 0 0 1 4 0",
    "csv": 'click,x,a\n1,0.5,"p,""q"""\n0,,r\n1,-3,"s\nt"\n',
}
SLOTS = [Column(name="x", role="number", width=2), Column(name="a", role="category"), Column(name="b", role="category")]


@st.composite
def damaged(draw, text):
    for _ in range(draw(st.integers(0, 4))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(st.sampled_from(SCRAPS)) + text[at + draw(st.sampled_from([0, 0, 1, 2, 30])) :]
    return text


def need(condition):
    if not condition:
        raise ValueError


def number(word, most=1e19):
    need(re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", word) and abs(float(word)) <= most)
    return float(word)


def label(word):
    value = {"true": 1, "false": 0}[word.lower()] if word.lower() in ("true", "false") else number(word)
    need(value in (0, 1, -1))
    return max(value, 0)


def whole(word):
    need(re.fullmatch("[0-9]+", word) and int(word) < 2**64)
    return int(word)


def words(line, comments=True):
    found = re.findall(r"[^ \t\r]+", line)
    return found[: next((i for i, word in enumerate(found) if comments and word[0] == "#"), None)]


def criteo(line, key):
    cells = line.removesuffix("\r").split("\t")
    if not line.strip('\t\r "'):
        return None
    need(len(cells) >= 14 and (len(cells) >= 40 or cells[-1]) and not "".join(cells[40:]).strip('\r "'))
    need(not any(re.fullmatch(r'(?s) *"(.*[^"])?', cell.strip(" \r")) for cell in cells[14:40]))
    cells = [re.sub(r'(?s)\A"(.*)"\Z', r"\1", cell.strip(" \r")) for cell in [*cells, *[""] * 40][:40]]
    counts = [number(cell or "0", 1e18) for cell in cells[1:14]]
    need(all(count.is_integer() for count in counts))
    slots = [[(key(f"C{i}", cell), 1)] for i, cell in enumerate(cells[14:], 1)]
    return label(cells[0]), [math.log1p(max(count, 0)) for count in counts], slots


def libsvm(line, key):
    if not (found := words(line)):
        return None
    pairs = [word.split(":") for word in found[1:] if not word.startswith("qid:")]
    return label(found[0]), [], [[(whole(index), number(value)) for index, value in pairs]]


def libffm(line, key):
    if not (found := words(line)):
        return None
    slots = [[], []]
    for field, index, value in (word.split(":") for word in found[1:] if not word.startswith("qid:")):
        slots[[key("", "0"), key("", "1")].index(key("", field))].append(
            (key(str(int(float(field))), whole(index)), number(value))
        )
    return label(found[0]), [], slots


def slot(line, key):
    if not (found := words(line)):
        return None
    values = {"click": [], "x": [], "a": [], "b": []}
    for name, value in (word.split(":") for word in found):
        need(name in values)
        values[name].append(value)
    return row_of(*values.values())


def multislot(line, key):
    if not (found := words(line, comments=False)):
        return None
    slots = []
    while found:
        need(whole(found[0]) < len(found))
        slots.append(found[1 : 1 + int(found[0])])
        del found[: 1 + int(found[0])]
    need(len(slots) == 4)
    return row_of(*slots)


def row_of(click, x, a, b):
    need(len(click) == 1 and len(x) in (0, 2))
    return label(click[0]), [number(word) for word in x] or [0, 0], [[(whole(id), 1) for id in ids] for ids in (a, b)]


COLUMNS = {
    criteo: [Column(name=name, role="category" if name[0] == "C" else "number") for name in CRITEO_COLUMNS[1:]],
    libsvm: [Column(name="features", role="category")],
    libffm: [Column(name=name, role="category") for name in "01"],
    slot: SLOTS,
    multislot: SLOTS,
}


def parsed(format, columns, text, names=()):
    spec = InputProto(format=format, column=[Column(name="click", role="label"), *columns], skip_bad_rows=True)
    reader, data = Reader(spec), text.encode()
    file_format = FileFormat("text", format, separator="," if format == "csv" else "\t", names=names)
    return reader.read(Split((Block(file_format, 0, len(data), data, 0),))), reader.skipped_rows


def check(rows, expected):
    assert len(rows) == len(expected)
    for ours, theirs in zip(rows, expected, strict=True):
        assert [[item[0] for item in slot] for slot in ours[2]] == [[item[0] for item in slot] for slot in theirs[2]]
        numbers = ([row[0], *row[1], *(item[1] for slot in row[2] for item in slot)] for row in (ours, theirs))
        np.testing.assert_allclose(*numbers, rtol=1e-6, atol=1e-37)


def test_bounds_are_checked():
    assert numba.config.BOUNDSCHECK
    with pytest.raises(IndexError):
        text_kernel(lambda text: word_at(text, 1, 8))(np.zeros(8, np.uint8))


@pytest.mark.parametrize("reference", COLUMNS)
@seeded
@given(data=st.data())
def test_each_line_is_read_rightly_or_counted_as_bad(reference, key, plain, data):
    text, expected, bad = data.draw(damaged(SOUND[reference.__name__])), [], 0
    for line in text.split("\n"):
        try:
            expected += filter(None, [reference(line, key)])
        except ValueError:
            bad += 1
    batch, skipped = parsed(reference.__name__, COLUMNS[reference], text)
    check(plain(batch, values=True), expected)
    assert skipped == bad


@seeded
@given(text=damaged(SOUND["csv"].partition("\n")[2]))
def test_csv_agrees_with_pythons(key, plain, text):
    try:
        batch, skipped = parsed("csv", [Column(name="x", role="category"), SLOTS[1]], text, ("click", "x", "a"))
    except InputError as error:
        assert "a quote opens here" in str(error)
        with pytest.raises(csv.Error):
            list(csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, strict=True))
        return
    expected, bad = [], 0
    for cells in csv.reader(io.StringIO(text, newline=""), skipinitialspace=True):
        try:
            if "".join(cells).strip(" \t\r\n" if len(cells) == 3 else ' \t\r\n",'):
                click, x, a = cells
                expected.append((label(click.strip(" \t\r")), [], [[(key("x", x), 1)], [(key("a", a), 1)]]))
        except ValueError:
            bad += 1
    check(plain(batch, values=True), expected)
    assert skipped >= bad


PLAIN_CSV = '1,0.5,"p q",2,unused\r\n0,NA,260.0,"1",\n\n-1,12345678,0123456789abc,0,"z"'


@settings(seeded, max_examples=400)
@given(text=damaged(PLAIN_CSV), labelled=st.booleans(), regression=st.booleans())
@example(text=PLAIN_CSV, labelled=True, regression=False)
def test_the_short_cut_for_csv_agrees_with_arrow(plain, text, labelled, regression):
    roles = {"click": "label", "x": "number", "a": "category", "w": "weight", "z": "ignored"}
    spec = InputProto(column=[Column(name=name, role=role) for name, role in roles.items()], regression=regression)
    file_format, padded_text = FileFormat("text", "csv", separator=",", names=tuple(roles)), padded(text.encode())
    quick = FastCsvParser(spec, labelled).parse(padded_text, file_format)
    if quick is None:
        assert text != PLAIN_CSV
        return
    cells = split_cells(padded_text, file_format, [])
    general, bad = TableParser(spec, labelled).parse(cells.table, file_format)
    assert bad is None and not cells.misshapen and plain(quick) == plain(general)
    np.testing.assert_array_equal(quick.weights, general.weights)


@pytest.mark.parametrize("format", SOUND)
@settings(seeded, max_examples=60)
@given(data=st.data(), tail=st.binary(max_size=4), fields=st.fixed_dictionaries({"bucket_numbers": st.booleans()}))
def test_any_file_is_read_or_refused(write, described, read, format, data, tail, fields):
    path = write(data.draw(damaged(SOUND[format])).encode() + tail)
    try:
        spec = described(path, format=data.draw(st.sampled_from(["", format])), skip_bad_rows=True, **fields)
        batch = read(path, spec, labelled=data.draw(st.booleans()))
    except InputError as error:
        assert path in str(error)
    else:
        assert np.isfinite(batch.dense).all() and batch.counts().sum() == len(batch.keys)


@seeded
@given(
    values=st.lists(st.floats(-1e19, 1e19), min_size=1), style=st.sampled_from(["{!r}", "{:.3f}", "{:+E}", "{:.40f}"])
)
def test_numbers_are_those_of_python(values, style):
    written = [style.format(value) for value in values]
    batch, _ = parsed("libsvm", COLUMNS[libsvm], "1 1:2 " + " ".join(f"1:{word}" for word in written))
    np.testing.assert_array_max_ulp(batch.values[1:], np.float32([float(word) for word in written]), 1)
