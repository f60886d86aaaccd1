"""A small process on each node that removes a job's mapped files if the job is killed before it can.

It runs as a script, with the standard library alone, and outside the job's process group.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import sys
import time
from pathlib import Path

DISK_LINK = ".disk"  # the suffix of a link to a table's folder on disk

_POLL_S = 0.1
# Away from the coordinator, the only holder may be a shard that is being restarted.
_GRACE_WITH_COORDINATOR_S = 1
_GRACE_ELSEWHERE_S = 30


def start_cleaner(job_id: str, *, with_coordinator: bool = False) -> object:
    """Start the node's cleaner, unless the job has one here. The files are safe while the result is kept.

    `with_coordinator` says that this is the coordinator's node, where the cleaner waits less long.
    """
    import subprocess

    from .shm_dir import ShmDir, remove_abandoned_shm_dirs, roots

    folder = ShmDir(job_id, "cleaner")
    try:
        (folder.path / "started").touch(exist_ok=False)
    except FileExistsError:
        return folder
    remove_abandoned_shm_dirs()
    grace_s = _GRACE_WITH_COORDINATOR_S if with_coordinator else _GRACE_ELSEWHERE_S
    command = [sys.executable, "-I", "-S", __file__, job_id, str(grace_s), *map(str, roots())]
    quiet = subprocess.DEVNULL
    subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True, check=True)
    return folder


def remove_file(path: Path) -> None:
    """Remove one of a shard's files. If it links to a folder on disk, remove that first."""
    if path.suffix == DISK_LINK and (on_disk := path.resolve()).name.startswith(path.parent.name):
        shutil.rmtree(on_disk, ignore_errors=True)
    path.unlink(missing_ok=True)


def remove_folder(folder: Path) -> None:
    """Remove a folder of mapped files and its tables' folders on disk, as far as that can be done."""
    with contextlib.suppress(OSError):
        for link in folder.glob(f"*{DISK_LINK}"):
            remove_file(link)
    shutil.rmtree(folder, ignore_errors=True)


def _is_held(folder: Path) -> bool:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def _watch(job_id: str, grace_s: float, roots: list[Path]) -> None:
    """Remove the job's folders once no process has held any of them for `grace_s`. Returns when they are gone."""
    last_held = time.monotonic()
    while folders := [folder for root in roots for folder in root.glob(f"rayps-{job_id}-*")]:
        if any(map(_is_held, folders)):
            last_held = time.monotonic()
        elif time.monotonic() - last_held > grace_s:
            for folder in folders:
                remove_folder(folder)
            return
        time.sleep(_POLL_S)


if __name__ == "__main__" and not os.fork():  # Ray ends the children of a worker that dies
    _watch(sys.argv[1], float(sys.argv[2]), [Path(root) for root in sys.argv[3:]])
