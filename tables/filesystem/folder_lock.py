"""Keeping a second writer out of a folder on a local disk."""

import contextlib
import fcntl
import os
from pathlib import Path

from ...protos.errors import InputError
from .path import StoragePath
from .retries import call_storage

_MOST_RACES = 5


class FolderLock:
    """Makes the folder if need be, and locks it until `release`. Raises InputError if another holds the lock.

    An object store has no locks, nor have some network disks. There `held` is False.
    """

    def __init__(self, path: StoragePath) -> None:
        self.held = False
        self._path = path
        self._descriptor: int | None = None
        self._made: list[Path] = []  # innermost first
        self._vanished = 0
        if not path.is_local:
            return
        try:
            while not call_storage(f"make the folder {path}", self._acquire):
                pass
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        """Remove the folders that were made for the lock and are still empty, and unlock."""
        for folder in self._made:
            with contextlib.suppress(OSError):
                folder.rmdir()
        self._made = []
        self._close()

    def _acquire(self) -> bool:
        """Make, open and lock the folder. Return False if the lock's last holder removed it meanwhile."""
        self._close()
        folder = Path(self._path.path)
        self._made = self._made or [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            self._lock(self._descriptor)
            return os.path.samestat(os.fstat(self._descriptor), folder.stat())
        except FileExistsError as error:
            raise InputError(f"cannot make the folder {self._path}: {error.filename} is not a folder") from None
        except FileNotFoundError:
            self._vanished += 1
            if self._vanished > _MOST_RACES:  # as under /proc, where no folder can be made
                raise
            return False

    def _lock(self, descriptor: int) -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._made = []  # they are the holder's now
            raise InputError(f"another run is using {self._path}; end it, or name another folder") from None
        except OSError:  # this disk has no locks
            return
        self.held = True

    def _close(self) -> None:
        if self._descriptor is None:
            return
        with contextlib.suppress(OSError):  # closing alone would leave the lock with any forked child
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        os.close(self._descriptor)
        self._descriptor = None
        self.held = False
