"""Where a job's mapped files live on a node, and how they are removed."""

import fcntl
import os
import tempfile
import time
import weakref
from pathlib import Path

from ...protos.errors import InputError, JobError
from .cleaner import remove_folder
from .object_store import spare_bytes_in

FOLDER_VARIABLE = "RAYPS_TMPDIR"

_SHARED_MEMORY = Path("/dev/shm")
_ROOMY_BYTES = 1 << 30
_ABANDONED_AFTER_S = 120  # far longer than an actor takes to restart


def chosen_root() -> Path | None:
    """Return the folder that the user has named for all mapped files, as an absolute path, or None."""
    chosen = os.environ.get(FOLDER_VARIABLE)
    return Path(os.path.abspath(os.path.expanduser(chosen))) if chosen else None


def roots() -> list[Path]:
    """Return where a job's folders may lie: shared memory, and the chosen folder or else the disk's temporary one."""
    return [_SHARED_MEMORY, chosen_root() or Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir())]


def make_disk_root() -> Path:
    """Create the second of the `roots` if need be, and return it. Raises InputError if it cannot be written."""
    root = roots()[1]
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError as error:
        reason = "Not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(
            f"cannot keep files in {root} on {os.uname().nodename}: {reason}. "
            f"Set {FOLDER_VARIABLE} to a folder that can be written on every node."
        ) from None
    return root


class ShmDir:
    """Opens or creates one owner's private folder of mapped files, which is in use while this object is kept.

    With `must_exist`, raises JobError instead of creating it.
    """

    def __init__(self, job_id: str, owner: str, *, must_exist: bool = False) -> None:
        name = f"rayps-{job_id}-{owner}"
        found = _find(name)
        if must_exist and not found:
            raise JobError(
                f"the mapped files of {owner} are gone, and with them its rows: there is no {name} in "
                f"{' or '.join(map(str, roots()))}. If its cluster has {FOLDER_VARIABLE} set, set it here too."
            )
        self.path = found or _create(name)
        descriptor = os.open(self.path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        (self.path / "unheld").unlink(missing_ok=True)


def _find(name: str) -> Path | None:
    return next((root / name for root in roots() if os.path.isdir(root / name)), None)


def _create(name: str) -> Path:
    """Make a folder in shared memory if that has room beside Ray's object stores, and the user has chosen no other."""
    if chosen_root() or not os.access(_SHARED_MEMORY, os.R_OK | os.W_OK):
        return _create_in(make_disk_root(), name)
    root = _SHARED_MEMORY if spare_bytes_in(_SHARED_MEMORY) >= _ROOMY_BYTES else make_disk_root()
    # Processes that open one folder at the same time may judge the room differently. The first decides.
    descriptor = os.open(_SHARED_MEMORY, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return _find(name) or _create_in(root, name)
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not do, if another thread has forked meanwhile
        os.close(descriptor)


def _create_in(root: Path, name: str) -> Path:
    (root / name).mkdir(mode=0o700, exist_ok=True)
    return root / name


def remove_shm_dirs(job_id: str) -> None:
    """Remove all of a job's folders on this node."""
    for root in roots():
        for path in root.glob(f"rayps-{job_id}-*"):
            remove_folder(path)


def remove_abandoned_shm_dirs() -> None:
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
                remove_folder(path)
        except OSError:
            unheld.unlink(missing_ok=True)
        finally:
            os.close(descriptor)
