"""Where a job's mapped files live on a node, and how they are removed."""

import fcntl
import os
import shutil
import tempfile
import time
import weakref
from pathlib import Path

from ..protos.errors import JobError

_SHARED_MEMORY = Path("/dev/shm")
_ROOMY_BYTES = 1 << 30
_ABANDONED_AFTER_S = 120  # far longer than an actor takes to restart


def roots() -> list[Path]:
    return [_SHARED_MEMORY, Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir())]


class Folder:
    """One owner's private folder of mapped files. Keeping this object marks the folder as in use."""

    def __init__(self, job_id: str, owner: str, *, must_exist: bool = False) -> None:
        memory, disk = (root / f"rayps-{job_id}-{owner}" for root in roots())
        found = [path for path in (memory, disk) if path.is_dir()]
        if must_exist and not found:
            raise JobError(f"the mapped files of {owner} are gone ({memory}), and with them its rows")
        roomy = os.access(_SHARED_MEMORY, os.W_OK) and shutil.disk_usage(_SHARED_MEMORY).free >= _ROOMY_BYTES
        self.path = found[0] if found else memory if roomy else disk
        self.path.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        (self.path / "unheld").unlink(missing_ok=True)


def remove_folders(job_id: str) -> None:
    for root in roots():
        for path in root.glob(f"rayps-{job_id}-*"):
            shutil.rmtree(path, ignore_errors=True)


def remove_abandoned_folders() -> None:
    """Remove what killed jobs left on this node: folders that no process has held for some time."""
    for path in (path for root in roots() for path in root.glob(f"rayps-{'[0-9a-f]' * 12}-*")):
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except OSError:  # another user's, or just removed
            continue
        unheld = path / "unheld"
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not unheld.exists():
                unheld.touch()
            elif time.time() - unheld.stat().st_mtime > _ABANDONED_AFTER_S:
                shutil.rmtree(path)
        except OSError:
            unheld.unlink(missing_ok=True)
        finally:
            os.close(descriptor)
