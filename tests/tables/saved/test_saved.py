import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from rayps.protos import updater_pb2 as pb
from rayps.protos.errors import InputError, JobError
from rayps.tables.filesystem.path import StoragePath
from rayps.tables.optim.config import updater_for
from rayps.tables.optim.rules import RULES
from rayps.tables.saved import open_served, read_manifest
from rayps.tables.service.shards import SparseShard

UNIFORM = {"type": "kUniform"}


def train(ours, steps):
    for step in steps:
        rng = np.random.default_rng(step)
        ours.push(rng.integers(50, size=20), rng.normal(size=(20, 4)))
        ours.dense.push_pull(grads={"w": rng.normal(size=7).astype(np.float32)}).results()
    return ours


def dense_contents(ours):
    state = ours.dense.state("w")
    return [(kind, cells.tobytes()) for kind, cells in (*state.buffers.items(), *state.block_buffers.items())], state[
        2:
    ]


def assert_same(ours, theirs):
    assert ours.contents() == theirs.contents() and dense_contents(ours) == dense_contents(theirs)


@pytest.fixture
def trained(tables):
    return train(tables(2).create(rule="adam", init=UNIFORM).create_dense(rule="adam", shapes=[(2, 3), ()]), range(3))


@pytest.mark.parametrize("shards", [1, 2, 3, 5])
def test_a_save_loads_on_any_number_of_shards(tables, trained, tmp_path, shards):
    trained.push(np.arange(4091), 1)
    loaded = tables(shards, mapped=False).load(trained.save(tmp_path, extra={"position": [1, 2]}))
    assert_same(loaded, trained)
    manifest = read_manifest(str(tmp_path))
    assert manifest.extra == {"position": [1, 2]} and sum(manifest.sparse_tables["t"].rows_by_shard) == 4091


@pytest.mark.parametrize("rule", [*RULES, "penalised", "averaged"])
def test_resuming_is_bit_for_bit(tables, tmp_path, rule):
    special = {"penalised": {"l1": 0.01, "l2": 0.1}, "averaged": {"average_window": 0.5, "min_average_window": 4}}
    updater = updater_for("sgd", **special[rule]) if rule in special else updater_for(rule)
    updater.learning_rate.MergeFrom(pb.LRGenProto(type=pb.kExponential, exponential_conf={"change_freq": 9}))
    unbroken, broken = (tables(2).create(updater=updater, init=UNIFORM).create_dense(updater=updater) for _ in range(2))
    resumed = train(tables(3).load(train(broken, range(10)).save(tmp_path)), range(10, 20))
    assert_same(resumed, train(unbroken, range(20)))
    served, keys = open_served(str(tmp_path)), np.arange(60, dtype=np.uint64)
    assert np.array_equal(served.pull("t", keys), broken.pull(keys, served=True))
    assert np.array_equal(served.dense("w")["p0"], broken.dense.push_pull(pulls=["w"], served=True).values()["w"])


def test_the_files_are_plain_parquet(tables, tmp_path):
    ours = tables().create(dim=2, rule="rowwise_adagrad")
    ours.push([2**64 - 1], [3, 3])
    (file,) = Path(ours.save(tmp_path)).glob("sparse-*.parquet")
    row = {"key": 2**64 - 1, "value": [-1, -1], "block_gradient_squresum": [9], "stamp": 1}
    assert pq.read_table(file).to_pylist() == [row]


def test_loading_replaces_what_a_table_held(trained, tmp_path):
    before = trained.contents(), dense_contents(trained)
    trained.save(tmp_path)
    train(trained, [7]).push(np.arange(30_000), 1)
    assert (trained.load(tmp_path).contents(), dense_contents(trained)) == before


def test_a_warm_start_under_another_rule_keeps_the_values(tables, trained, tmp_path):
    other = tables().create(rule="adagrad", lr=0.5).load(trained.save(tmp_path), only=["t"])
    assert np.array_equal(other.pull(np.arange(50)), trained.pull(np.arange(50))) and not other.dense.describe("w")
    key = next(iter(trained.contents()))
    other.push([key], 1)
    np.testing.assert_allclose(other.pull([key]), trained.pull([key]) - 0.5, atol=1e-6)


def test_a_table_of_another_shape_is_refused(tables, trained, tmp_path):
    trained.save(tmp_path)
    with pytest.raises(InputError, match=r"'t' has dim 5, but was saved in .* with 4"):
        tables().create(dim=5).load(tmp_path)
    with pytest.raises(InputError, match="param 'p0' has shape"):
        tables().create_dense(shapes=[(3, 2), ()]).load(tmp_path)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9]), flip_a_bit])
@pytest.mark.parametrize("pattern", ["sparse-0-rows-1-*", "dense-*", "manifest.json"])
def test_a_missing_or_damaged_file_is_named_and_nothing_is_loaded(tables, trained, tmp_path, harm, pattern):
    (path,) = Path(trained.save(tmp_path)).glob(pattern)
    harm(path)
    fresh, before = tables(), train(trained, [9]).contents()
    for load in fresh.load, trained.load, lambda folder: open_served(str(folder)):
        with pytest.raises(InputError, match=path.name):
            load(tmp_path)
    assert trained.contents() == before and fresh.sparse.describe("t") is None


def test_a_newer_format_is_refused(tables, trained, tmp_path):
    path = Path(trained.save(tmp_path)) / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 3}))
    with pytest.raises(InputError, match=r"format version 3.*upgrade"):
        tables().load(tmp_path)


def test_saving_again_leaves_only_the_new_save_and_other_people_s_files(tables, trained, tmp_path):
    (tmp_path / "notes.txt").touch()
    trained.save(tmp_path)
    assert_same(tables().load(train(trained, [5]).save(tmp_path)), trained)
    names = {file.name for file in read_manifest(str(tmp_path)).files}
    assert {path.name for path in tmp_path.iterdir()} == {*names, "manifest.json", "notes.txt"}


FULL_DISK = """
import os, sys
import numpy as np
from rayps.protos.errors import JobError
from rayps.protos.table_pb2 import SparseTableProto
from rayps.tables.service.clients import DenseClient, SparseClient
from rayps.tables.service.remote import InProcess, ShardLocation
from rayps.tables.saved import open_served, save_tables
from rayps.tables.service.shards import SparseShard

folder, job_id = sys.argv[1:]
sparse = SparseClient([ShardLocation(InProcess(SparseShard(job_id, 0, 1)), "", job_id)], None)
arguments = sparse, DenseClient([], None), [sparse.describe("t")]
save_tables(folder, *arguments)
names = sorted(os.listdir(folder))
sparse.restore("t", np.arange(100_000, dtype=np.uint64), np.ones((100_000, 4), np.float32))
try:
    save_tables(folder, *arguments)
except JobError as error:
    print(error)
assert open_served(folder).size("t") == 3 and sorted(os.listdir(folder)) == names
"""


def test_a_full_disk_leaves_the_last_save_whole(tables, on_a_small_device, tmp_path):
    ours = tables().create()
    ours.push([1, 2, 3], 1)
    assert "No space left on device" in on_a_small_device(tmp_path, "256k", FULL_DISK, tmp_path, ours.job_id)


def test_no_row_is_torn_while_others_push(tables, tmp_path):
    ours, stop = tables(2), threading.Event()
    ours.create("c", dim=6, rule="adagrad", counters=True)

    def push(seed):
        client, rng = ours.sparse_client(), np.random.default_rng(seed)
        for step in range(10**6):
            keys = client.unique_keys(rng.integers(100 + 10 * step, size=300, dtype=np.uint64))
            client.push_pull({"c": (keys, np.ones((len(keys.keys), 6), np.float32))}, {}).results()
            if stop.is_set():
                return

    with ThreadPoolExecutor(2) as pool:
        pushers = [pool.submit(push, seed) for seed in range(2)]
        try:
            folders = [Path(ours.save(tmp_path / str(number))) for number in range(20)]
        finally:
            stop.set()
    assert [pusher.result() for pusher in pushers] == [None, None]
    saves = [pq.read_table(sorted(folder.glob("sparse-*"))) for folder in folders]
    assert len(saves[-1]) > len(saves[0])
    after = np.r_[0, -np.cumsum(np.arange(1, 10**6) ** -0.5)]  # the value after each number of pushes
    for saved in filter(len, saves):
        values, squares = (np.stack(saved[name].to_numpy()) for name in ("value", "gradient_squresum"))
        assert (squares[:, 2:] == values[:, :1]).all()
        np.testing.assert_allclose(values[:, 5], after[values[:, 0].astype(int)], rtol=1e-4)


def test_a_base_and_its_increments_are_the_whole(tables, tmp_path):
    ours = tables(2).create(dim=1, lr=0.01, init=1.0)
    last = ours.save(tmp_path / "run/base")
    for key, steps in enumerate([20, 40, 30, 10]):
        for _ in range(steps):
            ours.push([key], 1)
        last = ours.save(tmp_path / f"run/{key}", last)
        assert sum(file.rows for file in read_manifest(last).files) == 1
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert tables(3).load(moved / "3").pull(range(4)).ravel() == pytest.approx([0.8, 0.6, 0.7, 0.9], abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_increments_follow_any_pushes_removals_and_reloads(tables, tmp_path, seed):
    rng, ours, last = np.random.default_rng(seed), tables(2).create(rule="adam"), None
    for number in range(8):
        for _ in range(2):
            ours.push(rng.integers(100, size=25), 1)
            ours.remove(rng.choice(100, rng.integers(2) * 20, replace=False))
        last = ours.save(tmp_path / str(number), last)
        assert read_manifest(last).sparse_tables["t"].incremental == (number > 0)
        loaded, served = tables(int(rng.integers(1, 4))).load(last), open_served(last)
        assert loaded.contents() == ours.contents() and served.size("t") == ours.size().keys
        assert np.array_equal(served.pull("t", np.arange(100, dtype=np.uint64)), ours.pull(range(100)))
        ours = loaded if rng.random() < 0.5 else ours


def test_changes_that_a_failed_save_took_are_not_lost(tables, trained, tmp_path, monkeypatch):
    base = trained.save(tmp_path / "base")
    train(trained, [8])

    def write_atomic(folder, name, content, write=StoragePath.write_atomic):
        if name == "manifest.json":
            raise JobError("the disk is full")
        write(folder, name, content)

    with monkeypatch.context() as patch, pytest.raises(JobError):
        patch.setattr(StoragePath, "write_atomic", write_atomic)
        trained.save(tmp_path / "failed", base)
    assert not list((tmp_path / "failed").iterdir())
    assert_same(tables().load(trained.save(tmp_path / "next", base)), trained)


def test_an_increment_whose_base_is_gone_or_replaced_is_refused(tables, trained, tmp_path):
    increment = trained.save(tmp_path / "b", trained.save(tmp_path / "a"))
    with pytest.raises(InputError, match="name another folder"):
        trained.save(tmp_path / "a", increment)
    trained.save(tmp_path / "a")
    with pytest.raises(InputError, match="has been replaced"):
        tables().load(increment)
    shutil.rmtree(tmp_path / "a")
    with pytest.raises(InputError, match="only the changes since"):
        tables().load(increment)


def test_rows_are_streamed_to_and_from_a_shard_that_cannot_see_the_folder(tables, tmp_path, monkeypatch):
    monkeypatch.setattr(SparseShard, "sees", sees_nothing)
    ours = tables(2).create(rule="adam", admit_count=2)
    ours.pull([1, 1, 2, 2, 3, 4, 4], create=True)
    base = ours.save(tmp_path / "a")
    ours.remove([1])
    ours.push([2], 1)
    loaded = tables(3).load(ours.save(tmp_path / "b", base))
    assert loaded.contents() == ours.contents() and set(loaded.contents(store="waiting")) == {3}


def sees_nothing(*_):
    return False


def test_s3(tables, trained, monkeypatch):
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server.start()
    try:
        query = f"endpoint_override=127.0.0.1:{server.get_host_and_port()[1]}&scheme=http&region=us-east-1"
        a, b, c = (f"s3://user:secret@models/run/{name}?{query}&allow_bucket_creation=true" for name in "abc")
        trained.save(a)
        assert_same(tables(3).load(train(trained, [4]).save(b, a)), trained)
        with pytest.raises(InputError, match=r"s3://models/run/c/manifest\.json is missing"):
            tables().load(c)
    finally:
        server.stop()
