"""Where mapped files go: beside Ray's object store only as far as that leaves room, or where the user says."""

import os
import signal
import subprocess
import sys
import time

import pytest

from rayps.protos.errors import InputError
from rayps.tables.memory import object_store, shm_dir

MIB = 1 << 20

# The script's own process plays the raylet: it takes that name, and holds sparse files that it has unlinked.
BESIDE_STORES = """
import os, sys
from pathlib import Path
import numpy as np
from rayps.tables.memory import shm_dir
from rayps.tables.memory.mapped_file import MappedFile, OutOfMemory
from rayps.tables.memory.array_files import write_arrays

MIB = 1 << 20
Path("/proc/self/comm").write_text("raylet")

def store(name, size_mib, touched_mib=0):
    descriptor = os.open(f"/dev/shm/plasma{name}", os.O_RDWR | os.O_CREAT)
    os.unlink(f"/dev/shm/plasma{name}")
    os.ftruncate(descriptor, size_mib * MIB)
    os.write(descriptor, bytes(touched_mib * MIB))
    return descriptor

def grow_until_refused():
    shm_dir._ROOMY_BYTES = -1 << 40
    file = MappedFile(shm_dir.ShmDir("0" * 12, "shard").path / "t", ".rows")
    try:
        for size in range(MIB, 1000 * MIB, MIB):
            file.reserve(size)
    except OutOfMemory as error:
        print(error)
    print(file.allocated_bytes() // MIB)
"""


def test_a_table_leaves_every_object_store_what_it_has_not_yet_touched(on_a_small_device):
    script = """
stores = store("AAAAAA", 40, 30), store("BBBBBB", 20)
os.dup(stores[1])
grow_until_refused()
try:
    write_arrays(Path("/dev/shm/parcel"), [np.zeros(20 * MIB, np.uint8)])
except OutOfMemory as error:
    print(error)
for descriptor in stores:
    os.posix_fallocate(descriptor, 0, os.fstat(descriptor).st_size)
"""
    message, table_mib, of_parcel = on_a_small_device("/dev/shm", "100m", BESIDE_STORES + script).splitlines()
    assert "30 MiB there must stay free for Ray's object store" in message and "RAYPS_TMPDIR" in message
    assert "Ray's object store" in of_parcel
    assert 20 <= int(table_mib) <= 40


def test_stores_that_could_never_all_be_filled_do_not_stop_a_small_table(on_a_small_device):
    script = 'store("AAAAAA", 60); store("BBBBBB", 50); grow_until_refused()'
    _, table_mib = on_a_small_device("/dev/shm", "100m", BESIDE_STORES + script).splitlines()
    assert 20 <= int(table_mib) <= 40


def test_a_new_folder_goes_to_the_disk_once_a_store_counts_on_the_room(on_a_small_device, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    script = """
print(shm_dir.ShmDir("0" * 12, "first").path.parent)
descriptor = store("AAAAAA", 1500)
print(shm_dir.ShmDir("0" * 12, "second").path.parent)
print(shm_dir.ShmDir("0" * 12, "first").path.parent)
os.close(descriptor)
print(shm_dir.ShmDir("0" * 12, "third").path.parent)
"""
    places = on_a_small_device("/dev/shm", "2g", BESIDE_STORES + script).split()
    assert places == ["/dev/shm", str(tmp_path), "/dev/shm", "/dev/shm"]


def test_a_real_raylet_s_store_is_found(ray_cluster):
    (node,) = ray_cluster.nodes()
    object_store._search()
    sizes = [os.stat(link).st_size for link in object_store._links if os.path.exists(link)]
    assert any(size == pytest.approx(node["Resources"]["object_store_memory"], abs=MIB) for size in sizes)


def test_the_chosen_folder_is_made_and_holds_the_files(tables, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAYPS_TMPDIR", "new/folder")
    ours = tables().create(rule="sum").create_dense()
    ours.push([1], 2)
    assert (ours.pull([1]) == 2).all()
    assert len(list(tmp_path.glob(f"new/folder/rayps-{ours.job_id}-*/*.rows"))) == 2
    assert not list(shm_dir.roots()[0].glob(f"rayps-{ours.job_id}-*"))
    shm_dir.remove_shm_dirs(ours.job_id)
    assert not list((tmp_path / "new/folder").iterdir())


@pytest.mark.parametrize("chosen", ["file", "file/below", "/proc", "/proc/rayps"])
def test_a_folder_that_cannot_be_written_is_refused_by_name(tmp_path, monkeypatch, chosen):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RAYPS_TMPDIR", str(tmp_path / chosen))
    with pytest.raises(InputError, match=f"cannot keep files in {tmp_path / chosen} on .*Set RAYPS_TMPDIR"):
        shm_dir.ShmDir("0" * 12, "shard")
    shm_dir.remove_shm_dirs("0" * 12)  # a failed job's clean-up must not fail too


def test_the_cleaner_clears_the_chosen_folder_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYPS_TMPDIR", str(tmp_path))
    script = """
import os
from rayps.tables.memory.shm_dir import ShmDir
from rayps.tables.memory.cleaner import start_cleaner
held = start_cleaner("abcdef012345", with_coordinator=True), ShmDir("abcdef012345", "shard")
assert len(os.listdir(os.environ["RAYPS_TMPDIR"])) == 2
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    deadline = time.monotonic() + 30
    while list(tmp_path.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not list(tmp_path.iterdir())
