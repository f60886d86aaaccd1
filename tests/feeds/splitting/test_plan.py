import gzip
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rayps.feeds.detection.inspect import inspect_file
from rayps.feeds.splitting import parquet_blocks, plan, splits
from rayps.feeds.splitting.parquet_blocks import stream_parquet
from rayps.feeds.splitting.plan import Plan
from rayps.protos.input_pb2 import InputProto

ROWS = 16_000
SPEC = InputProto(shuffle=True)


def written(folder, labels, files, row_groups):
    """Write Parquet files or, with no row groups, gzip files. Returns their paths."""
    paths = [str(folder / f"{number}.data") for number in range(files)]
    for path, part in zip(paths, np.split(labels.astype(int), files), strict=True):
        if row_groups:
            pq.write_table(pa.table({"click": part}), path, row_group_size=len(part) // row_groups)
        else:
            with gzip.open(path, "wt") as file:
                file.write("click,id\n" + "".join(f"{label},{row:05}\n" for row, label in enumerate(part)))
    return paths


def plan_of(paths):
    return Plan([(path, inspect_file(path)) for path in paths], SPEC)


def labels_of(block):
    if block.file_format.format == "parquet":
        return block.table["click"].to_pylist()
    return [int(line[:1]) for line in block.data.splitlines()]


def labels_by_split(streams):
    every = (split for stream in streams for split in stream.splits())
    return [[label for block in split.blocks for label in labels_of(block)] for split in every]


@pytest.mark.parametrize(
    ("files", "row_groups", "trainers", "sorted_rows", "buffered_rows", "streams", "most"),
    [
        pytest.param(1, 4, 8, ROWS, 2000, 1, 0.06, id="few row groups"),
        pytest.param(8, 0, 12, ROWS, 2000, 2, 0.06, id="few gzip files"),
        pytest.param(1, 64, 8, ROWS, 2000, 8, 0.06, id="many row groups"),
        pytest.param(8, 16, 8, ROWS, 2000, 8, 0.06, id="a file for each trainer"),
        pytest.param(8, 16, 8, ROWS // 8, 2000, 8, 0.16, id="each file sorted"),
        pytest.param(8, 0, 12, ROWS // 2, 2 * ROWS, 1, 0.06, id="all in one buffer"),
    ],
)
def test_sorted_parts_are_mixed_however_many_trainers_there_are(
    tmp_path, monkeypatch, files, row_groups, trainers, sorted_rows, buffered_rows, streams, most
):
    monkeypatch.setattr(plan, "_BUFFERED_ROWS", buffered_rows)
    monkeypatch.setattr(splits, "_SHUFFLED_BYTES", 16 * buffered_rows)
    cutting = plan_of(written(tmp_path, np.arange(ROWS) % sorted_rows < sorted_rows // 4, files, row_groups))
    cut = cutting.choose_cut(trainers)
    labels = labels_by_split(cutting.streams(cut, 0))
    assert (cut.streams, sum(map(len, labels))) == (streams, ROWS)
    assert np.std([np.mean(each) for each in labels]) < most


@pytest.mark.parametrize(("files", "trainers"), [(1, 5), (5, 8), (10, 3), (25, 8)])
def test_parquet_files_of_many_row_groups_give_each_trainer_a_stream(tmp_path, monkeypatch, files, trainers):
    monkeypatch.setattr(plan, "_BUFFERED_ROWS", 2000)
    assert plan_of(written(tmp_path, np.zeros(ROWS), files, 32)).choose_cut(trainers).streams == trainers


def test_rows_that_need_no_mixing_are_read_by_as_many_trainers_as_there_are_parts(tmp_path):
    assert plan_of(written(tmp_path, np.zeros(80), 8, 0)).choose_cut(12, mixed=False).streams == 8


@pytest.mark.parametrize(("groups", "holdout", "split_rows"), [(2, 0, 2000), (3, 0, 1000), (2, 0.1, 1000)])
def test_splits_are_doubled_only_where_each_group_has_many(tmp_path, monkeypatch, groups, holdout, split_rows):
    monkeypatch.setattr(plan, "_DOUBLING_ROWS", ROWS // 2)
    (path := tmp_path / "rows.csv").write_text("click,id\n" + "1,00000\n" * ROWS)
    cutting = Plan([(str(path), inspect_file(str(path)))], InputProto(shuffle=True, holdout=holdout))
    sizes = [sum(block.size for block in split.blocks) // 8 for split in cutting.splits(cutting.choose_cut(groups))]
    assert np.median(sizes) == pytest.approx(split_rows, 0.02)


@pytest.mark.parametrize("decoded_bytes", [0, 1 << 21])
def test_a_parquet_block_travels_with_its_own_rows_alone(tmp_path, decoded_bytes):
    cutting = plan_of(written(tmp_path, np.arange(ROWS), 1, 2))
    (stream,) = cutting.streams(cutting.choose_cut(1)._replace(decoded_bytes=decoded_bytes), 0)
    blocks = [block for split in stream.splits() for block in split.blocks]
    assert sum(block.size for block in blocks) == ROWS
    for block in blocks:
        sent = pickle.loads(pickle.dumps(block))
        assert pa.ipc.open_stream(sent.data).read_all()["click"].to_pylist() == list(range(block.start, block.stop))
        assert block.carried_bytes == len(sent.data) < 8 * block.size + 500  # saved positions depend on these sizes


def test_a_row_group_that_is_decoded_a_few_columns_at_a_time_comes_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_blocks, "_STORED_BYTES_AT_ONCE", 1)
    rows = np.arange(3000)
    field = pa.field("day", pa.int64(), metadata={"ARROW:extension:name": "unknown.kind"})
    schema = pa.schema([("click", pa.int64()), ("tags", pa.list_(pa.string())), field, ("click", pa.int64())])
    table = pa.table([rows % 2, [[str(row)] * (row % 3) for row in rows], rows, -rows], schema=schema)
    pq.write_table(table, path := str(tmp_path / "wide.parquet"))
    read = pa.concat_tables(
        block.table for block in stream_parquet(inspect_file(path), 256, SPEC, None, range(1), 1 << 20)
    )
    assert read.equals(table.select([0, 3, 1, 2]))
    assert read.field("day").metadata[b"ARROW:extension:name"] == b"unknown.kind"


def test_a_column_that_is_named_like_the_field_of_another_brings_no_second_one(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_blocks, "_STORED_BYTES_AT_ONCE", 1)
    table = pa.table({"v": [{"data": 1, "shape": 2}], "v.shape": [3]})
    pq.write_table(table, path := str(tmp_path / "dotted.parquet"))
    (block,) = stream_parquet(inspect_file(path), 256, SPEC, None, range(1), 0)
    assert block.table.equals(table)


@pytest.mark.parametrize("kind", ["text", "dictionary", "vector"])
def test_large_cells_that_are_stored_small_are_decoded_a_few_at_a_time(tmp_path, kind):
    choices = pa.array([[0.0] * 128] * 2 if kind == "vector" else ["a" * 1024, "b" * 1024])
    picks = pa.array(np.arange(60_000, dtype=np.int32) % 2)
    cells = pa.DictionaryArray.from_arrays(picks, choices) if kind == "dictionary" else choices.take(picks)
    pq.write_table(pa.table({"click": picks, "cells": cells}), path := str(tmp_path / "large.parquet"))
    blocks = stream_parquet(inspect_file(path), 1024, SPEC, None, range(1), 20 << 20)
    assert 16 << 20 < next(blocks).table.get_total_buffer_size() < 24 << 20
