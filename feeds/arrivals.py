"""The files in folders that are still being filled, and which of them have been written to their end."""

from __future__ import annotations

import fcntl
import glob
import os
import signal
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..protos.errors import InputError
from ..tables.filesystem.files import find_files, is_address, is_in_a_store
from ..tables.filesystem.path import StoragePath

UNENDED_LINE_S = 15  # how long a text file whose last line has no end must rest

_HIDDEN = (".", "_")
_TEMPORARY = (".tmp", ".temp", ".part", ".partial", ".inprogress", ".crdownload", "._copying_", ".draft", "~")


class FileState(NamedTuple):
    size: int
    time_ns: int  # when it was last written or renamed


def list_files(patterns: Sequence[str], own_folders: Sequence[str] = ()) -> set[str]:
    """List the files below these folders, globs and addresses. There may be none.

    Hidden and temporary files are left out, as are those in `own_folders`, which the job itself writes.
    """
    own = tuple(folder.partition("?")[0].rstrip("/") + "/" for folder in own_folders if folder)
    found = (path for pattern in patterns for path in (_at_address if is_address(pattern) else _local)(pattern))
    return {path for path in found if not (path.startswith(own) or path.partition("?")[0].lower().endswith(_TEMPORARY))}


def _at_address(pattern: str) -> list[str]:
    if "*" not in pattern.partition("?")[0] and not StoragePath(pattern).info().type:
        return []  # on an object store, a folder exists only once it has a file
    return find_files(pattern)


def _local(pattern: str) -> Iterator[str]:
    for match in [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True):
        if os.path.isfile(match) and not os.path.basename(match).startswith(_HIDDEN):
            yield match
        for folder, folders, names in os.walk(match, onerror=_raise_unless_gone, followlinks=True):
            folders[:] = [name for name in folders if not name.startswith(_HIDDEN)]
            yield from (os.path.join(folder, name) for name in names if not name.startswith(_HIDDEN))


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise InputError(f"cannot list {error.filename}: {error.strerror}")


def state_of(path: str) -> FileState | None:
    """Return a file's size and time, or None if it has gone."""
    if is_in_a_store(path):
        info = StoragePath(path).info()
        return FileState(info.size, info.mtime_ns or 0) if info.is_file else None
    try:
        status = os.stat(_on_disk(path))
    except FileNotFoundError:
        return None
    return FileState(status.st_size, max(status.st_mtime_ns, status.st_ctime_ns))  # a move or a copy may keep the first


class Settling:
    """Tells which files are whole, from looking at them again and again. docs/streams.md states the rule."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._seen: dict[str, tuple[FileState, float]] = {}  # each file's state, and since when it has had it

    def whole(self, paths: set[str]) -> dict[str, FileState]:
        """Return those of the files that are ready to be read, oldest first. It forgets any that are not given."""
        now = time.monotonic()
        before = self._seen
        self._seen = {}
        for path in paths:
            if state := state_of(path):
                self._seen[path] = before[path] if path in before and before[path][0] == state else (state, now)
        ready = [
            (state.time_ns, path)
            for path, (state, since) in self._seen.items()
            if self._is_whole(path, state, now - since)
        ]
        return {path: self._seen[path][0] for _, path in sorted(ready)}

    def _is_whole(self, path: str, state: FileState, rested_s: float) -> bool:
        if not state.size:
            return False
        if path.startswith(("s3://", "gs://", "gcs://")):  # an object appears all at once
            return True
        if rested_s < self._seconds:
            return False
        if is_in_a_store(path):
            return True
        try:
            with open(_on_disk(path), "rb", buffering=0) as file:
                if _is_open_for_writing(file.fileno()):
                    return False
                head = file.read(4)
                tail = os.pread(file.fileno(), 4, max(state.size - 4, 0))
        except FileNotFoundError:
            return False
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        if head == b"PAR1":
            return tail == head and state.size > len(head)
        return head.startswith(b"\x1f\x8b") or tail.endswith(b"\n") or rested_s >= UNENDED_LINE_S


def _on_disk(path: str) -> str:
    return StoragePath(path).path if is_address(path) else path


def _is_open_for_writing(descriptor: int) -> bool:
    """Ask Linux for a read lease, which it refuses while any process here can write. It tells only a file's owner."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # a writer's arrival would otherwise end this process
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
