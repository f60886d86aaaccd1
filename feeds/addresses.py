"""Files at `pyarrow.fs` addresses, such as `s3://bucket/clicks/*.parquet`."""

from __future__ import annotations

import io
import re
from fnmatch import fnmatchcase
from typing import IO, Any
from urllib.parse import quote

from ..protos.credentials import escape_passwords
from ..protos.errors import InputError
from ..tables.filesystem.retries import call_storage, file_system_of

_SCHEME = re.compile(r"[A-Za-z][\w+.-]+://")
_BUFFER_BYTES = 1 << 20


def is_address(path: str) -> bool:
    return bool(_SCHEME.match(path))


def files_at(address: str) -> list[str]:
    """The addresses of a file, of the files under a folder, or of those under whatever matches `*` in an address."""
    from pyarrow import fs

    address = escape_passwords(address)  # a * or ? in one is no pattern and begins no options
    place, mark, options = address.partition("?")
    folder = place[: place.rindex("/", 0, place.index("*")) + 1] if "*" in place else place
    pattern = place[len(folder) :].rstrip("/").split("/") if "*" in place else []
    system, path = file_system_of(folder + mark + options)
    if call_storage(f"read {address}", lambda: system.get_file_info(path)).is_file:
        return [address]
    found = call_storage(f"read {address}", lambda: system.get_file_info(fs.FileSelector(path, recursive=True)))
    names = sorted(each.path[len(path) :].strip("/").split("/") for each in found if each.is_file)
    return [
        f"{folder.removesuffix('/')}/{quote('/'.join(name))}{mark}{options}"
        for name in names
        if _matches(name, pattern)
    ]


def _matches(name: list[str], pattern: list[str]) -> bool:
    if not pattern:
        return not any(part.startswith((".", "_")) for part in name)
    if not name or (pattern[0].startswith("*") and name[0].startswith((".", "_"))):
        return False
    if pattern[0] == "**":
        return _matches(name, pattern[1:]) or _matches(name[1:], pattern)
    return fnmatchcase(name[0], pattern[0]) and _matches(name[1:], pattern[1:])


def open_buffered(address: str) -> IO[bytes]:
    return io.BufferedReader(RetryingFile(address), _BUFFER_BYTES)


def size_at(address: str) -> int:
    """Return a file's size in bytes. Raises InputError if it is missing."""
    system, path = file_system_of(address)
    info = call_storage(f"read {address}", lambda: system.get_file_info(path))
    if not info.is_file:
        raise InputError(f"{address}: no such file")
    return int(info.size)


class RetryingFile(io.RawIOBase):
    """A file at an address, open for reading. A read whose error may pass is retried; others raise InputError."""

    def __init__(self, address: str) -> None:
        self._action = f"read {address}"
        self._position = 0
        system, path = file_system_of(address)
        self._file = call_storage(self._action, lambda: system.open_input_file(path))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += call_storage(self._action, self._file.size)
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        def read_once() -> int:
            self._file.seek(self._position)  # a failed read may have moved it
            return int(self._file.readinto(buffer))

        count = call_storage(self._action, read_once)
        self._position += count
        return count
