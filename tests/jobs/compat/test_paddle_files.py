"""Paddle's own descriptions and saved tables, through the command line."""

import json

import numpy as np
import pytest

import rayps

from ..paddle_kit import DATA_DESC, ROWS, Bench, command, program, rows

TRAINERS = [f"{name}_train_desc.prototxt" for name in ("async_run", "downpour", "hogwild")]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture
def paddles(shared):
    return shared / "compat" / "paddle"


def trained(capsys, bench, *arguments):
    usual = ("--local", "--json", "--passes", 3, "--out", bench.folder / "run")
    return json.loads(command(capsys, "train", *arguments, *usual).out.splitlines()[-1])


@pytest.mark.parametrize("name", [*TRAINERS, "ctr_data_feed.prototxt", "mixed_slots.prototxt"])
def test_check_takes_a_description_by_itself(paddles, capsys, name):
    flag, field = ("--trainer-desc", "class_name") if name in TRAINERS else ("--data-desc", "multi_slot_desc")
    printed = command(capsys, "check", paddles / name).out
    assert field in printed and command(capsys, "check", flag, paddles / name).out == printed


@pytest.mark.parametrize("flag", ["--trainer-desc", "--data-desc"])
def test_a_fleet_description_is_named_as_such(bench, capsys, flag):
    assert "is a fleet description" in command(capsys, "check", flag, bench.file("server_param {}"), status=2).err


def test_checking_without_data_leaves_no_made_up_column_in_the_job(bench, capsys):
    desc = 'filelist: "/no/such/part-0" downpour_param { sparse_table { sparse_key_name: "user" emb_dim: 4 } }'
    printed, said = command(capsys, "check", bench.file(desc))
    assert "filelist cannot be read" in said and "made-up columns" in said
    assert "l2: 0.25" in command(capsys, "check", bench.file(desc), "--set", "updater.l2=0.25").out
    result = bench.train(bench.file(printed), data_desc=bench.file(DATA_DESC))
    assert (result.tables.size("embedding"), rows(result, "embedding", [1]).shape) == (6, (1, 4))
    assert "trainer.filelist" in command(capsys, "train", bench.file(desc), "--local", status=2).err


def test_with_no_slot_switched_on_the_named_ones_are_used(bench):
    job = bench.file('trainer { downpour_param { sparse_table { sparse_key_name: "item" } } }')
    result = bench.train(job, data_desc=bench.file(DATA_DESC.replace("is_used: true", "")), model="dnn")
    assert (result.rows, result.keys) == (ROWS, 4)


@pytest.mark.parametrize("name", TRAINERS)
def test_a_real_dump_trains(paddles, bench, capsys, name):
    ids = np.random.default_rng(0).integers(1, 9, (640, 100)) + 10 * np.arange(100)
    data = bench.file("".join(f"1 1 1 {row[1] % 2} {' '.join(f'1 {key}' for key in row)}\n" for row in ids))
    descriptions = ("--trainer-desc", paddles / name, "--data-desc", paddles / "ctr_data_feed.prototxt")
    figures = trained(capsys, bench, bench.file("dim: 4"), *descriptions, "--train", data, "--test", data)
    assert figures["rows"] == 3 * 640 and figures["test"]["auc"] > 0.9
    assert figures["keys"] == (16 if "downpour" in name else 800)


def test_mixed_slots_train_once_they_have_a_label(paddles, bench, capsys):
    files = ("--data-desc", paddles / "mixed_slots.prototxt", "--train", paddles / "mixed_slots.txt")
    assert "--label" in command(capsys, "check", *files, status=2).err
    assert trained(capsys, bench, *files, "--label", "float_dense_slot", "--regression")["rows"] == 9


def test_a_job_and_a_cluster_start_from_imported_rows(bench, capsys):
    values = np.random.default_rng(0).uniform(-1, 1, (6, 4)).round(3)
    parts = [bench.folder / "000" / f"part-000-0000{shard}" for shard in (0, 1)]
    parts[0].parent.mkdir()
    for shard, part in enumerate(parts):
        lines = (f"{key} 0 0 0 9 2 {w} 0.5 {x} {y} {z} 0.25\n" for key, (w, x, y, z) in enumerate(values, 1))
        part.write_text("".join(list(lines)[shard::2]))
    out, expected = bench.folder / "imported", np.float32(np.column_stack([np.full((6, 2), (9, 2)), values]))
    assert "6 rows" in command(capsys, "import", *parts, "--embedx-dim", 3, "--out", out).out
    with rayps.Cluster(local=True) as cluster:
        cluster.load(out)
        np.testing.assert_array_equal(cluster.table("embedding").pull(np.arange(1, 7)), expected)

    def job(widths):
        table = f'sparse_table {{ table_id: 0 sparse_key_name: "user" {widths} }} {program([0], [], [], [])}'
        return bench.job(table, rest=f'checkpoint_path: "{out}"')

    result = bench.train(job("emb_dim: 4 fea_dim: 6"))
    np.testing.assert_array_equal(rows(result, "embedding", range(1, 7)), expected)
    assert "has show, click and 4 weights" in command(capsys, "check", job("emb_dim: 4"), status=2).err


def test_a_table_of_paddle_2_0_is_imported_by_name(paddles, bench, capsys):
    for name in ("embedding", "other"):
        command(capsys, "import", paddles / "emb_0.block0.txt", "--out", bench.folder / name, "--table", name)
    how = {"data_desc": bench.file(DATA_DESC), "model": "dnn", "dim": 3}
    result = bench.train(**how, set={"checkpoint_path": bench.folder / "embedding"})
    np.testing.assert_array_equal(rows(result, "embedding", [572112]), np.float32([[35e-6, 48e-6, 134e-6]]))
    with pytest.raises(rayps.InputError, match="rayps import --table"):
        bench.train(**how, set={"checkpoint_path": bench.folder / "other"})
