"""Finding, sizing and opening single files, at local paths or at addresses such as `s3://bucket/clicks/*.parquet`.

An address goes through `StoragePath`. A local path does not, so a job that reads local text never waits for Arrow.
"""

from __future__ import annotations

import glob
import io
import os
import re
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING
from urllib.parse import quote

from ...protos.credentials import escape_passwords
from ...protos.errors import InputError
from .retries import call_storage

if TYPE_CHECKING:
    from .path import StoragePath

_SCHEME = re.compile(r"[A-Za-z][\w+.-]+://")
_HIDDEN = (".", "_")  # how the names of hidden files, and of markers such as _SUCCESS, begin
_BUFFER_BYTES = 1 << 20


def is_address(path: str) -> bool:
    """Return whether a path begins with a scheme, such as `s3://` or `file://`."""
    return bool(_SCHEME.match(path))


def is_in_a_store(path: str) -> bool:
    """Return whether a path is an address of anything but this machine's own files."""
    return is_address(path) and not path.startswith("file://")


def file_size(path: str) -> int:
    """Return a file's size in bytes. Raises InputError if it is missing or cannot be read."""
    if is_address(path):
        return _storage_path(path).size()
    return call_storage(f"read {path}", lambda: os.path.getsize(path))


def open_file(path: str) -> io.BufferedReader:
    """Open a file for buffered reading. A local file's errors are OSError, and those at an address are InputError."""
    if is_address(path):
        return io.BufferedReader(_storage_path(path).open(), _BUFFER_BYTES)
    return open(path, "rb")


def find_files(pattern: str) -> list[str]:
    """List a file, the files under a folder, or those under whatever a glob matches, in the order of their names.

    They are absolute paths or addresses. Names that begin with `.` or `_` are left out of folders and of `*`. Raises
    InputError if a folder is missing or cannot be read.
    """
    return _find_at_address(pattern) if is_address(pattern) else _find_local(pattern)


def local_files(folder: str) -> list[str]:
    """List the files below a local folder, in order. Raises OSError where os.walk and glob would leave some out."""

    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    paths = [os.path.join(parent, name) for parent, _, names in os.walk(folder, onerror=fail) for name in names]
    return sorted(paths, key=lambda path: path.split("/"))


def _storage_path(address: str) -> StoragePath:
    from .path import StoragePath

    return StoragePath(address)


def _find_at_address(address: str) -> list[str]:
    address = escape_passwords(address)  # a * or ? in one is no pattern and begins no options
    location, mark, options = address.partition("?")
    folder = location
    pattern = []
    if "*" in location:
        folder = location[: location.rindex("/", 0, location.index("*")) + 1]
        pattern = location.removeprefix(folder).rstrip("/").split("/")
    root = _storage_path(folder + mark + options)
    if root.info().is_file:
        return [address]
    paths = sorted(path.split("/") for path in root.tree(missing_ok=False) if not path.endswith("/"))
    matches = ("/".join(path) for path in paths if _matches(path, pattern))
    return [f"{folder.removesuffix('/')}/{quote(path)}{mark}{options}" for path in matches]


def _matches(name: list[str], pattern: list[str]) -> bool:
    """Return whether a relative path is, or lies below, a match of a glob. Both are split at their slashes."""
    if not pattern:
        return not any(part.startswith(_HIDDEN) for part in name)
    if not name or (pattern[0].startswith("*") and name[0].startswith(_HIDDEN)):
        return False
    if pattern[0] == "**":
        return _matches(name, pattern[1:]) or _matches(name[1:], pattern)
    return fnmatchcase(name[0], pattern[0]) and _matches(name[1:], pattern[1:])


def _find_local(given: str) -> list[str]:
    path = os.path.expanduser(given)
    matches = [path] if _status_of(path) else _glob(path)
    if not matches:
        raise InputError(f"{given}: no such file or folder")
    if matches != [path] and os.path.basename(path).startswith("*"):
        matches = [match for match in matches if not os.path.basename(match).startswith("_")]
    return list(dict.fromkeys(file for match in matches for file in _files_under(os.path.abspath(match))))


def _glob(pattern: str) -> list[str]:
    """Return what a glob matches, by name. Raises InputError if a folder that it must search cannot be read."""
    # glob passes over such a folder in silence, so each step of its search is tried here first.
    parts = pattern.split("/")
    for depth, part in enumerate(parts):
        searched = "".join(f"{earlier}/" for earlier in parts[: depth + (part == "**")])
        for folder in glob.glob(searched, recursive=True) if searched else ["."]:
            if glob.escape(part) == part:
                _status_of(os.path.join(folder, part))
            else:
                _names_in(folder)
    return sorted(glob.glob(pattern, recursive=True))


def _names_in(folder: str) -> list[str]:
    return sorted(call_storage(f"list {folder}", lambda: os.listdir(folder)))


def _files_under(path: str) -> Iterator[str]:
    status = _status_of(path)
    if status and stat.S_ISREG(status.st_mode):
        yield path
    elif status and stat.S_ISDIR(status.st_mode):
        for name in _names_in(path):
            if not name.startswith(_HIDDEN):
                yield from _files_under(os.path.join(path, name))
    else:
        raise InputError(
            f"{path} is a pipe, a device or a broken link; rayps reads its input twice, so save it to a file"
        )


def _status_of(path: str) -> os.stat_result | None:
    """Return the status of a local file, or None if there is no such file. Raises InputError for other errors."""

    def status() -> os.stat_result | None:
        try:
            return os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    return call_storage(f"read {path}", status)
