"""The cluster's side of a run whose driver shares no disk with it: a scratch folder on the coordinator's node."""

from __future__ import annotations

import contextlib
import os
import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path

from ...protos.errors import InputError, JobError
from ...tables.files.manifest import MANIFEST
from ...tables.filesystem.files import file_size, is_address, local_files
from ...tables.filesystem.ranges import map_paths
from ...tables.filesystem.retries import call_storage
from ...tables.memory.cleaner import start_cleaner
from ...tables.memory.shm_dir import ShmDir, make_disk_root, remove_shm_dirs
from ...tables.service.remote import Stub, blocking, remote
from ...workers.coordinator.checkpoints import CHECKPOINTS, MODEL
from ...workers.runtime.launcher import new_job_id

CHUNK_BYTES = 1 << 24
_SAMPLED_BYTES = 1 << 12

Fingerprint = tuple[int, int]


def file_fingerprint(path: str) -> Fingerprint | None:
    """Return what tells a file from another of the same name on another machine.

    A local file that cannot be read gives None, so that it is copied. An address that cannot raises InputError.
    """
    if is_address(path):
        return file_size(path), 0
    try:
        return call_storage(f"read {path}", lambda: _local_fingerprint(path))
    except InputError:
        return None


def _local_fingerprint(path: str) -> Fingerprint:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        starts = (0, size // 2, max(size - _SAMPLED_BYTES, 0))
        return size, zlib.crc32(b"".join(os.pread(file.fileno(), _SAMPLED_BYTES, start) for start in starts))


class StagingDir:
    """Holds the driver's files on the cluster, and offers it the run's saves.

    A file lies at the driver's own path for it, below the root. The node's cleaner clears up after a kill.
    """

    def __init__(self) -> None:
        self._id = new_job_id()
        self._offered = dict[str, tuple[int, int]]()

    def fingerprints(self, paths: Sequence[str]) -> list[Fingerprint | None]:
        """Return each file's fingerprint as this node sees it."""
        try:
            return map_paths(file_fingerprint, paths)
        except InputError as error:
            raise InputError(
                f"the cluster cannot reach a file of the job ({error}); give its nodes access, "
                "or use a path on this machine"
            ) from None

    def open(self, wanted_bytes: int) -> str:
        """Make the folder, and return its root. Raises InputError if the disk has no room for that many bytes."""
        self._root = make_disk_root() / f"rayps-{self._id}-stage"  # on disk, where a new ShmDir would be in memory
        if wanted_bytes > (free := shutil.disk_usage(self._root.parent).free):
            raise InputError(
                f"the cluster cannot see this machine's files, and has {free / 1e9:.1f} GB of disk for a copy of "
                f"{wanted_bytes / 1e9:.1f} GB; put them on a shared disk or an object store"
            )
        self._root.mkdir(mode=0o700)
        self._hold = ShmDir(self._id, "stage"), start_cleaner(self._id, with_coordinator=True)
        return f"{self._root}/files"

    def append(self, path: str, chunk: bytes) -> None:
        """Add bytes to the copy of a driver's file."""
        target = Path(f"{self._root}/files{path}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("ab") as file:
                file.write(chunk)
            self._offered[path] = _version(target)
        except OSError as error:
            raise JobError(f"cannot copy {path} to the cluster: {error}") from None

    def list_changes(self, out: str) -> tuple[list[str], list[str]]:
        """List the run's new files, and those that are gone. The new are linked, so pruning cannot take them."""
        return call_storage("collect the run's files on the cluster", lambda: self._offer(out), JobError)

    def _offer(self, out: str) -> tuple[list[str], list[str]]:
        folder = Path(f"{self._root}/files{out}")
        outgoing = self._root / "outgoing"
        while True:
            shutil.rmtree(outgoing, ignore_errors=True)
            outgoing.mkdir()
            with contextlib.suppress(FileNotFoundError):  # pruned meanwhile
                now = {f"{out}/{path.relative_to(folder)}": path for path in _finished_files(folder)}
                versions = {name: _version(path) for name, path in now.items()}
                new = sorted((name for name in now if self._offered.get(name) != versions[name]), key=_manifests_last)
                for number, name in enumerate(new):
                    os.link(now[name], outgoing / str(number))
                break
        gone = [name for name in self._offered if name.startswith(f"{out}/") and name not in now]
        self._offered = versions
        return new, sorted(gone, key=_manifests_last, reverse=True)

    def read(self, number: int, start: int) -> bytes:
        """Read a chunk of one of the new files that `list_changes` last gave."""
        with open(self._root / "outgoing" / str(number), "rb") as file:
            return os.pread(file.fileno(), CHUNK_BYTES, start)

    def close(self) -> None:
        remove_shm_dirs(self._id)


class StagingStub(Stub):
    fingerprints = remote(StagingDir.fingerprints)
    open = blocking(StagingDir.open)
    append = blocking(StagingDir.append)
    list_changes = blocking(StagingDir.list_changes)
    read = blocking(StagingDir.read)
    close = blocking(StagingDir.close)


def _finished_files(run: Path) -> list[Path]:
    """List the files of a run but for drafts and unfinished saves. Raises OSError if any folder cannot be read."""
    paths = {Path(path) for path in local_files(str(run)) if not path.endswith(".draft")}

    def is_unfinished_save(folder: Path) -> bool:
        return (folder == run / MODEL or folder.parent == run / CHECKPOINTS) and folder / MANIFEST not in paths

    return [path for path in paths if not is_unfinished_save(path.parent)]


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _manifests_last(name: str) -> tuple[bool, str]:
    return name.endswith(f"/{MANIFEST}"), name
