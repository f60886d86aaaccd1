import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rayps.feeds import limits
from rayps.feeds.batch import Batch
from rayps.feeds.reader import Reader
from rayps.feeds.sources import TableStream
from rayps.feeds.splitting import splits as dealing
from rayps.feeds.splitting.splits import Subset, estimate_rows, splits
from rayps.protos.errors import InputError
from rayps.protos.input_pb2 import Column, InputProto

ROWS = 20_000
KINDS = ["plain", "gzip", "quoted", "quoted gzip", "parquet", "table", "stream", "two files", "all sorts"]


def job(**fields):
    """Each row's number is its one feature."""
    return InputProto(
        format="csv", column=[Column(name="click", role="label"), Column(name="n", role="number")], **fields
    )


@pytest.fixture
def sorted_by_label(tmp_path, write):
    def sources(kind, start=0, stop=ROWS):
        if kind == "two files":
            return [*sources("gzip", 0, ROWS // 4), *sources("gzip", ROWS // 4)]
        if kind == "all sorts":
            return [each for i in range(5) for each in sources(KINDS[i + 1], i * ROWS // 5, (i + 1) * ROWS // 5)]
        numbers = np.arange(start, stop)
        table = pa.table({"n": numbers, "click": numbers < ROWS // 4})
        if kind == "parquet":
            pq.write_table(table, tmp_path / "table", row_group_size=1500)
            return [str(tmp_path / "table")]
        if kind in ("table", "stream"):
            return [table if kind == "table" else TableStream(lambda: table.to_batches(777), len(table))]
        note = '"5,1,""a""\n6,0,b\n"' if "quoted" in kind else "a"
        lines = [f"{n},{int(n < ROWS // 4)},{note if n % 3 else ''}" for n in numbers]
        return [write("\n".join(["n,click,note", *lines]), f"{start:05d}" + (".gz" if "gzip" in kind else ""))]

    return sources


def batches(sources, spec, **how):
    """As three trainers would read them, each with its own reader and a copy of the split."""
    readers = [Reader(spec) for _ in range(3)]
    return [
        readers[i % 3].read(pickle.loads(pickle.dumps(each))) for i, each in enumerate(splits(sources, spec, **how))
    ]


def numbers(sources, spec, **how):
    return Batch.join(batches(sources, spec, **how)).dense[:, 0].astype(int).tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_every_row_is_read_exactly_once(sorted_by_label, kind, monkeypatch):
    monkeypatch.setattr(dealing, "_SHUFFLED_BYTES", 40_000)
    sources, spec = sorted_by_label(kind), job()
    assert numbers(sources, spec) == numbers(sources, spec, inline=True) == list(range(ROWS))
    first, again, other = (numbers(sources, spec, shuffle_seed=seed) for seed in (1, 1, 2))
    assert first == again != other and sorted(first) == sorted(other) == list(range(ROWS))
    assert len(list(splits(sources, spec))) >= 10


@pytest.mark.parametrize("kind", KINDS)
def test_input_sorted_by_label_gives_mixed_splits(sorted_by_label, kind):
    shares = [batch.labels.mean() for batch in batches(sorted_by_label(kind), job(), shuffle_seed=1)]
    assert len(shares) >= 10 and min(shares) > 0.05 and max(shares) < 0.45


@pytest.mark.parametrize("kind", ["parquet", "two files"])
def test_row_groups_and_files_are_mixed_though_larger_than_the_buffer(sorted_by_label, kind, monkeypatch):
    monkeypatch.setattr(dealing, "_SHUFFLED_BYTES", 30_000)
    shares = [batch.labels.mean() for batch in batches(sorted_by_label(kind), job(), shuffle_seed=1)]
    assert np.mean([0 < share < 1 for share in shares]) > 0.7


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("kind", ["plain", "gzip", "parquet", "table", "all sorts"])
def test_held_out_rows_are_never_trained(sorted_by_label, kind, shuffle, monkeypatch):
    monkeypatch.setattr(dealing, "_SHUFFLED_BYTES", 40_000)
    sources, spec = sorted_by_label(kind), job(holdout=0.1, shuffle=shuffle)
    held = numbers(sources, spec, subset=Subset.HELD_OUT)
    np.testing.assert_allclose(np.bincount(np.array(held) // 2000), 200, rtol=0.2)
    assert len(held) == pytest.approx(2000, rel=0.02)
    for seed in (None, 1, 2):
        assert sorted(held + numbers(sources, spec, shuffle_seed=seed, subset=Subset.TRAINING)) == list(range(ROWS))
    assert numbers(sources, spec) == list(range(ROWS))


def test_holding_out_nothing_or_too_much(sorted_by_label):
    sources = sorted_by_label("table")
    assert not list(splits(sources, job(), subset=Subset.HELD_OUT))
    assert numbers(sources, job(), subset=Subset.TRAINING) == list(range(ROWS))
    with pytest.raises(InputError, match="holdout is a share"):
        next(splits(sources, job(holdout=10)))


def test_where_a_streams_tables_end_changes_nothing(sorted_by_label):
    (table,), spec = sorted_by_label("table"), job(holdout=0.1)
    streams = [TableStream(lambda size=size: table.to_batches(size), ROWS) for size in (50, 9000)]
    assert numbers(streams[:1], spec, subset=Subset.HELD_OUT) == numbers(streams[1:], spec, subset=Subset.HELD_OUT)


def test_a_stream_is_read_only_a_little_ahead(sorted_by_label, monkeypatch):
    monkeypatch.setattr(dealing, "_SHUFFLED_BYTES", 40_000)
    (table,), taken = sorted_by_label("table"), []
    stream, rows = TableStream(lambda: (taken.append(len(t)) or t for t in table.to_batches(100)), ROWS), 0
    for split in splits([stream], job(), shuffle_seed=1):
        rows += sum(block.size for block in split.blocks)
        assert sum(taken) - rows < ROWS / 5
    assert rows == ROWS


@pytest.mark.parametrize("name", ["data", "data.gz"])
@pytest.mark.parametrize("seed", [None, 1])
def test_a_bad_row_deep_in_a_file(write, name, seed):
    lines = ["Title", "n,click", *(f"{n},{'?' if n == 15_000 else 1}" for n in range(ROWS))]
    path = write("\r\n".join(lines), name)
    with pytest.raises(InputError, match=f"{name}, line 15003: column 'click'"):
        batches([path], job(), shuffle_seed=seed)
    spec = job(skip_bad_rows=True, holdout=0.5)
    reader, parts = Reader(spec), (Subset.TRAINING, Subset.HELD_OUT)
    rows = sum(
        len(reader.read(each)) for part in parts for each in splits([path], spec, shuffle_seed=seed, subset=part)
    )
    assert (rows, reader.skipped_rows) == (ROWS - 1, 1)


def test_inline_splits_need_no_file(sorted_by_label, tmp_path):
    inline, bare = (list(splits(sorted_by_label("plain"), job(), inline=flag)) for flag in (True, False))
    (tmp_path / "00000").write_text("n,click\n")
    assert sum(len(Reader(job()).read(split)) for split in inline) == ROWS
    with pytest.raises(InputError, match="became shorter"):
        Reader(job()).read(bare[0])


@pytest.mark.parametrize("kind", ["plain", "gzip", "parquet", "table", "stream"])
def test_estimates(sorted_by_label, kind):
    assert estimate_rows(sorted_by_label(kind, 10**5, 5 * 10**5), job()) == pytest.approx(4 * 10**5, rel=0.1)


@pytest.mark.parametrize("name", ["data", "data.gz"])
def test_rows_of_very_unequal_length(write, name):
    lines = [f"{n},1,{'x' * 300_000 * (n < 3 or n == 70_000)}" for n in range(200_000)]
    read = batches([write("\n".join(["n,click,note", *lines]), name)], job(), shuffle_seed=1)
    assert np.array_equal(np.sort(Batch.join(read).dense[:, 0]), np.arange(200_000))
    assert max(map(len, read)) <= 65_536


@pytest.mark.parametrize("name", ["data", "data.gz"])
@pytest.mark.parametrize("rows_before", [0, 100_000])
def test_the_limit_of_a_lines_length(write, name, rows_before):
    def content(size):
        return "n,click,note\n" + "1,1,x\n" * rows_before + "2,1,".ljust(size, "x") + "\n3,0,x\n"

    assert len(numbers([write(content(limits.LINE_BYTES - 1), name)], job())) == rows_before + 2
    with pytest.raises(InputError, match="longer than the limit of 4,194,304 bytes"):
        numbers([write(content(limits.LINE_BYTES + 1), name)], job())


def test_formats_with_ready_made_keys_do_not_mix(sorted_by_label):
    with pytest.raises(InputError, match="in the parquet format, but this job reads libsvm"):
        next(splits(sorted_by_label("parquet"), InputProto(format="libsvm")))
