"""A table takes address space in step with its size, and is mapped again as it grows while others use it."""

import gc
import resource
from pathlib import Path

import numpy as np
import pytest

from rayps.protos.table_pb2 import SparseTableProto
from rayps.tables.memory.mapped_file import MappedFile, OutOfMemory
from rayps.tables.optim.config import updater_for
from rayps.tables.optim.schedules import Timestep
from rayps.tables.storage.dedup import RequestId
from rayps.tables.storage.geo import GeoPartition
from rayps.tables.storage.index import KeyIndex
from rayps.tables.storage.sparse import SparsePartition

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

MIB = 1 << 20


def table_of(dim=4, **fields):
    return SparseTableProto(dim=dim, updater=updater_for("sum"), init={"type": "kConstant", "value": 0}, **fields)


def push(partition, keys, sequence):
    """Add to each row its own key, modulo 100."""
    keys = np.asarray(keys, np.uint64)
    partition.push(keys, np.float32(keys % 100)[:, None].repeat(partition.table.dim, 1), RequestId(1, sequence))


def assert_pushed_once(partition, keys):
    keys = np.asarray(keys, np.uint64)
    assert (partition.pull(keys, create=False) == (keys % 100)[:, None]).all()


def status_bytes(name):
    (line,) = [line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(f"{name}:")]
    return 1024 * int(line.split()[1])


def allow_address_space(more_bytes):
    hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (status_bytes("VmSize") + more_bytes, hard))


def load_kernels(table):
    partition, keys = SparsePartition(None, table), np.arange(3000, dtype=np.uint64)
    push(partition, keys, 1)
    assert_pushed_once(partition, keys)
    partition.rows.update_in_place(partition.resolve(keys), np.ones((len(keys), table.dim), np.float32), Timestep())


def test_hundreds_of_tiny_tables_fit_small_limits_on_address_space_and_open_files(tmp_path, forked):
    def make_tables():
        allow_address_space(512 * MIB)
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        parts = [SparsePartition(tmp_path / str(number), table_of()) for number in range(300)]
        for number, partition in enumerate(parts):
            push(partition, [number], 1)
        for number, partition in enumerate(parts):
            assert_pushed_once(partition, [number])

    load_kernels(table_of())
    assert forked(make_tables).wait() == 0


def test_a_table_that_runs_out_of_address_space_says_so_and_is_whole(forked):
    def fill():
        partition, done = SparsePartition(None, table_of(256)), 0
        allow_address_space(128 * MIB)
        with pytest.raises(OutOfMemory, match=r"address space: raise the limit of `ulimit -v`"):
            for sequence in range(1, 1000):
                push(partition, done + np.arange(500), sequence)
                done += 500
        assert done * 1024 > 48 * MIB
        for keys in np.arange(done).reshape(-1, 500):
            assert_pushed_once(partition, keys)
        allow_address_space(512 * MIB)
        push(partition, done + np.arange(500), sequence)
        assert_pushed_once(partition, done + np.arange(500))

    load_kernels(table_of(256))
    assert forked(fill).wait() == 0


def test_an_array_outlives_its_mapping_s_replacement_and_is_not_resident_twice():
    gc.collect()
    size_before, resident_before = status_bytes("VmSize"), status_bytes("RssShmem")
    file = MappedFile(None, ".bytes")
    file.reserve(16 * MIB)
    early = file.array(np.uint8, 16 * MIB)
    early[:] = 3
    file.reserve(40 * MIB)
    late = file.array(np.uint8, 40 * MIB)
    assert late.ctypes.data != early.ctypes.data
    assert late.sum() == 3 * 16 * MIB
    assert status_bytes("RssShmem") - resident_before < 44 * MIB
    late[5] = 9
    assert early[5] == 9
    del file, early, late
    assert status_bytes("VmSize") - size_before < 8 * MIB


def test_a_reader_follows_an_index_whose_one_part_has_grown_alone(tmp_path):
    writer, reader = KeyIndex(tmp_path / "t"), KeyIndex(tmp_path / "t")
    every_key = KeyIndex(None)
    every_key.insert(np.arange(200_000, dtype=np.uint64), np.arange(200_000))
    keys, rows = every_key.items(40)
    for some in np.array_split(np.argsort(keys), 30):
        writer.insert(keys[some], rows[some])
        assert np.array_equal(reader.find(keys[some]), rows[some])
    assert (reader.find(np.arange(200_000, dtype=np.uint64)) >= 0).sum() == len(keys)


@pytest.mark.parametrize("precision", ["FLOAT32", "FLOAT16"])
def test_others_read_and_train_in_place_while_a_table_grows(tmp_path, forked, precision):
    table, stem = table_of(precision=precision), tmp_path / "t"
    load_kernels(table)
    partition, rounds, at_once = SparsePartition(stem, table), 60, 5000
    progress = MappedFile(None, ".progress")
    progress.reserve(24)
    grown, read, trained = progress.array(np.int64, 3).reshape(3, 1)

    def read_the_newest():
        own = SparsePartition(stem, table)
        while read[0] < rounds:
            if now := int(grown[0]):
                keys = np.arange((now - 1) * at_once + 1, now * at_once, 7, dtype=np.uint64)
                values = np.empty((len(keys), 4), np.float32)
                own.rows.read(own.index.find(keys), values)
                assert (values[keys % at_once > 0] == (keys % 100)[keys % at_once > 0, None]).all()
                read[0] = now

    def train_the_first_row_of_each_round():
        own = SparsePartition(stem, table)
        while trained[0] < rounds:
            if trained[0] < grown[0]:
                rows = own.index.find(np.uint64([trained[0] * at_once]))
                own.rows.update_in_place(rows, np.full((1, 4), 0.5, np.float32), Timestep())
                trained[0] += 1

    children = [forked(read_the_newest), forked(train_the_first_row_of_each_round)]
    for number, keys in enumerate(np.arange(rounds * at_once).reshape(rounds, at_once)):
        push(partition, keys, number + 1)
        grown[0] += 1
    assert [child.wait() for child in children] == [0, 0]
    keys = np.arange(rounds * at_once, dtype=np.uint64)
    assert np.array_equal(partition.pull(keys, create=False)[:, 0], keys % 100 + 0.5 * (keys % at_once == 0))


def test_a_process_that_opened_a_tiny_table_uses_the_free_list_that_another_grew(tmp_path):
    late, grower = SparsePartition(tmp_path / "t", table_of()), SparsePartition(tmp_path / "t", table_of())
    push(grower, np.arange(100_000), 1)
    grower.remove(np.arange(90_000, dtype=np.uint64))
    push(late, np.arange(200_000, 290_000), 2)
    assert late.rows.count == 100_000
    assert_pushed_once(grower, [*range(90_000, 100_000), *range(200_000, 290_000)])


def test_a_process_that_opened_a_tiny_geo_table_reads_the_queue_that_another_grew(tmp_path):
    table = table_of(geo_trainers=2)
    late, grower = GeoPartition(tmp_path / "t", table), GeoPartition(tmp_path / "t", table)
    push(grower, np.arange(100_000), 1)
    keys, values = late.pull_changed(1)
    assert np.array_equal(np.sort(keys), np.arange(100_000))
    assert np.array_equal(values[:, 0], keys % 100)
