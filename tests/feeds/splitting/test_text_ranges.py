import csv
import io
from itertools import accumulate

import numpy as np
import pytest

from rayps.feeds import limits
from rayps.feeds.detection.file_format import FileFormat
from rayps.feeds.splitting import text_ranges
from rayps.feeds.splitting.text_ranges import RangeReader, TextRanges
from rayps.protos.errors import InputError

CELLS = {
    "plain": ["a", "bc", ""],
    "line ends in quotes": ["a", "1,2\n3,4\n", 'say "hi"\n', "\n", '"', ","],
    "only line ends": ["\n"],
    "rare quotes": ["abcdefgh"] * 2000 + ["x\n" * 3000],
    "long fields": ["a", '{"key": "value",\n' * 6000],
}


def blocks_of(path, size, block_bytes):
    """Each range is read on its own, as by a trainer that has seen no other."""
    ranges = TextRanges(FileFormat(path, "csv", separator=",", size=size), block_bytes)
    every = map(ranges.block, range(ranges.count))
    return [block for each in every for block in RangeReader().with_whole_rows([each], inline=True)]


def written(rows, quoting):
    lines = []
    for row in rows:
        csv.writer(text := io.StringIO(), quoting=quoting, lineterminator="\n").writerow(row)
        lines.append(text.getvalue().encode())
    return lines


@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("cells", [*list(CELLS)[:-1], pytest.param("long fields", marks=pytest.mark.slow)])
def test_ranges_end_where_pythons_csv_writer_ended_rows(write, cells, quoting, scheme):
    random = np.random.default_rng(0)
    rows = random.integers(len(CELLS[cells]), size=(5 if cells == "long fields" else 4000, 3))
    lines = written([[CELLS[cells][cell] for cell in row] for row in rows], quoting)
    content = b"".join(lines)
    blocks = blocks_of(scheme + write(content), len(content), len(content) // 29)
    assert b"".join(block.data for block in blocks) == content
    assert len(blocks) > 2 and {block.stop for block in blocks} <= set(accumulate(map(len, lines)))


def test_a_range_may_begin_far_before_the_quotes_of_its_line(write):
    line = b"x" * 200_000 + b',"a\nb"\n'
    blocks = blocks_of(write(line * 3), len(line) * 3, 90_000)
    assert [block.data for block in blocks] == [line] * 3


@pytest.mark.parametrize("line", ['"1","ab"\n', '1,"",ab\n', "1,ab\n"])
def test_finding_a_rows_end_reads_only_around_it(write, monkeypatch, line):
    content = line * 300_000
    offsets = []
    pread = text_ranges._pread
    monkeypatch.setattr(text_ranges, "_pread", lambda file, at, size: offsets.append(at) or pread(file, at, size))
    last = TextRanges(FileFormat(write(content), "csv", separator=",", size=len(content)), 1000)
    (block,) = RangeReader().with_whole_rows([last.block(last.count - 1)])
    assert block.start % len(line) == 0 and min(offsets) > len(content) - 10_000


@pytest.mark.parametrize(
    ("content", "missing", "error"),
    [
        ("a\n" * 1000, 500, "became shorter"),
        ("x" * 3 * limits.LINE_BYTES, 0, "longer than the limit"),
        ('a,"b\n' + ('c""d' * 1000 + "\n") * 3000, 0, "quote is not closed"),
    ],
    ids=["cut", "long", "open quote"],
)
def test_what_has_no_rows_end_is_an_error(write, content, missing, error):
    with pytest.raises(InputError, match=error):
        blocks_of(write(content), len(content) + missing, len(content) // 9)
