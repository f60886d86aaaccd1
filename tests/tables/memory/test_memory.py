"""Running short of memory is an error that leaves the table whole, and never a signal."""

import os
import secrets

import numpy as np
import pytest

from rayps.tables.memory import monitor, shm_dir
from rayps.tables.memory.mapped_file import OutOfMemory

GIB = 1 << 30

FILL = """
import sys
import numpy as np
from rayps.protos.table_pb2 import SparseTableProto
from rayps.tables.memory import shm_dir
from rayps.tables.storage.dedup import request_ids
from rayps.tables.memory.mapped_file import OutOfMemory
from rayps.tables.service.shards import SparseShard
from rayps.tables.optim.config import updater_for

shm_dir._ROOMY_BYTES = int(sys.argv[1])
table = SparseTableProto(name="t", dim=int(sys.argv[2]), updater=updater_for("sum"), init={"type": "kConstant"})
shard, done = SparseShard("0" * 12, 0, 1), 0
try:
    shard.create(table)
    for keys, request_id in zip(np.arange(500_000, dtype=np.uint64).reshape(100, -1), request_ids()):
        shard.partition("t").push(keys, np.ones((len(keys), table.dim), np.float32), request_id)
        done += len(keys)
except OutOfMemory as error:
    print(error)
if done:
    assert (shard.partition("t").pull(np.arange(done, dtype=np.uint64), create=False) == 2).all()
print(done)
"""


@pytest.mark.parametrize(("size", "dim"), [("64k", 4), ("700k", 1), ("7m", 1), ("9m", 64)])
def test_a_device_that_fills_up_gives_an_error(on_a_small_device, size, dim):
    message, done = on_a_small_device("/dev/shm", size, FILL, 0, dim).splitlines()
    assert "No space left on device" in message and "budget" in message
    assert (int(done) > 0) == (size != "64k")


def test_a_tiny_dev_shm_is_passed_over(on_a_small_device, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    assert on_a_small_device("/dev/shm", "1m", FILL, GIB, 4).split() == ["500000"]
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o700]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes what the kernel would say of a machine of 100 GiB."""
    monkeypatch.setattr(monitor, "MEMINFO", tmp_path / "meminfo")
    monkeypatch.setattr(monitor, "CGROUP", tmp_path)
    monkeypatch.setattr(monitor, "_credit", 0)
    monkeypatch.setattr(monitor, "_TRUSTED_S", 0)
    (tmp_path / "memory").mkdir()

    def say(available_gib, files=()):
        (tmp_path / "meminfo").write_text(f"MemTotal: {100 << 20} kB\nMemAvailable:  {available_gib << 20} kB\n")
        for name in files:
            (tmp_path / name).write_text(f"{files[name]}\n")

    return say


@pytest.mark.parametrize(
    ("files", "gib"),
    [
        ({}, 42),
        ({"memory.max": "max"}, 42),
        ({"memory.max": 25 * GIB, "memory.current": 24 * GIB, "memory.stat": f"inactive_file {4 * GIB}"}, 3),
        ({"memory/memory.limit_in_bytes": 25 * GIB, "memory/memory.usage_in_bytes": 20 * GIB}, 3),
        ({"memory/memory.limit_in_bytes": 2**63 - 4096, "memory/memory.usage_in_bytes": GIB}, 42),
    ],
)
def test_spare_memory_is_the_least_of_the_machine_s_and_the_container_s(machine, files, gib):
    machine(50, files)
    assert monitor.spare_bytes() == gib * GIB


def test_a_node_that_runs_short_refuses_to_grow_and_can_still_save(tables, machine, tmp_path):
    machine(50)
    ours = tables().create(rule="sum")
    ours.push([1, 2], 1)
    machine(7)
    with pytest.raises(OutOfMemory, match=r"nearly used up\. Set a memory budget"):
        ours.push(np.arange(100_000), 1)
    ours.save(tmp_path / "last")
    machine(50)
    assert tables().load(tmp_path / "last").pull([1, 2, 3])[:, 0].tolist() == [1, 1, 0]


def test_only_a_folder_that_nobody_has_held_for_long_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(shm_dir, "_SHARED_MEMORY", tmp_path)
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    held = shm_dir.ShmDir(secrets.token_hex(6), "shard")
    abandoned = shm_dir.ShmDir(secrets.token_hex(6), "shard").path
    shm_dir.remove_abandoned_shm_dirs()
    assert abandoned.exists()
    os.utime(abandoned / "unheld", (0, 0))
    shm_dir.remove_abandoned_shm_dirs()
    assert list(tmp_path.iterdir()) == [held.path]
