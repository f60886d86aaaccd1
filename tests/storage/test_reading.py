"""How many requests it takes to read data from S3, and how many of them run at once."""

import gzip
import io
import threading
import time
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rayps
from rayps.feeds import sources
from rayps.feeds.detection.inspect import inspect_files
from rayps.feeds.splitting import row_groups
from rayps.feeds.splitting.arrow_blocks import joined_tables
from rayps.feeds.splitting.plan import Plan
from rayps.feeds.splitting.text_ranges import RangeReader
from rayps.protos.input_pb2 import InputProto


def text_of(first, rows):
    return "".join(f"{row % 2} {row + 1}:1\n" for row in range(first, first + rows)).encode()


def parquet_of(first, rows, group_rows=None):
    numbers = np.arange(first, first + rows)
    table = pa.table({"n": numbers, "list": numbers[:, None].tolist(), "noise": np.sin(numbers)})
    pq.write_table(table, file := io.BytesIO(), row_group_size=group_rows, data_page_size=4096, use_dictionary=False)
    return file.getvalue()


class Overlap:
    """Holds each request for a moment, and notes how many were under way when it came."""

    def __init__(self):
        self.seen = []
        self._held = set()

    def __call__(self, request):
        self._held.add(threading.get_ident())
        self.seen.append(len(self._held))
        time.sleep(0.03)
        self._held.remove(threading.get_ident())


def plan_of(s3, files):
    for number, content in enumerate(files):
        s3.put(f"data/{number:03}", content)
    paths = sources.expand([s3.address("data")])
    plan = Plan(list(zip(paths, inspect_files(paths), strict=True)), InputProto())
    s3.requests.clear()
    return plan


def blocks_of(plan, seed=None):
    cut = plan.choose_cut(1)
    splits = plan.streams(cut, seed)[0].splits() if cut.streams else plan.splits(cut, seed)
    reader = RangeReader()
    return [block for split in splits for block in reader.with_whole_rows(split.blocks)]


def methods(s3):
    return Counter(request.method for request in s3.requests)


def test_cutting_text_takes_no_request_and_reading_a_split_takes_one(s3):
    plan = plan_of(s3, [text_of(0, 50_000)])
    splits = list(plan.splits(plan.choose_cut(1)))
    assert not s3.requests
    assert b"".join(block.data for block in blocks_of(plan)) == text_of(0, 50_000)
    assert methods(s3) == {"HEAD": 1, "GET": len(splits)}


@pytest.mark.parametrize("form", ["text", "gzip", "parquet"])
def test_small_files_are_inspected_and_read_many_at_a_time(s3, form):
    content = {"text": text_of, "gzip": lambda *rows: gzip.compress(text_of(*rows)), "parquet": parquet_of}[form]
    s3.status = inspecting = Overlap()
    plan = plan_of(s3, [content(10 * number, 10) for number in range(24)])
    s3.status = reading = Overlap()
    assert len(blocks_of(plan, seed=1)) == 24
    assert max(inspecting.seen) > 4 and max(reading.seen) > 4
    assert len(s3.requests) <= 3 * 24


def test_a_gzip_file_is_requested_in_chunks_ahead_of_need(s3, monkeypatch):
    content = gzip.compress(text_of(0, 50_000))
    plan = plan_of(s3, [content])
    monkeypatch.setattr(sources, "_REQUEST_BYTES", len(content) // 5 + 1)
    s3.status = reading = Overlap()
    assert b"".join(block.data for block in blocks_of(plan)) == text_of(0, 50_000)
    assert methods(s3) == {"HEAD": 1, "GET": 5} and max(reading.seen) > 1


@pytest.mark.parametrize(("large", "each"), [(False, 1), (True, 3)])
def test_a_row_group_is_one_request_or_one_for_each_column(s3, monkeypatch, large, each):
    plan = plan_of(s3, [parquet_of(0, 40_000, 10_000)])
    if large:
        monkeypatch.setattr(row_groups, "_HELD_BYTES", 30_000)
    tables = [table for _, table in joined_tables(blocks_of(plan))]
    assert pa.concat_tables(tables) == pq.read_table(io.BytesIO(parquet_of(0, 40_000)))
    assert methods(s3)["GET"] == 4 * (1 + each)  # each of the four also reads the footer


def test_a_bad_row_on_s3_is_named_without_the_password(s3, tmp_path):
    s3.put("rows", text_of(0, 3000) + b"1 x:1\n" + text_of(0, 3000))
    with pytest.raises(rayps.InputError, match=r"bucket/rows.*line 3001") as raised:
        rayps.train(train=s3.address("rows"), model="lr", trainers=2, local=True, out=tmp_path / "run")
    assert "secret" not in str(raised.value)
