"""Files at `pyarrow.fs` addresses, such as `s3://bucket/clicks/*.parquet`."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import IO, Any
from urllib.parse import quote

from ..protos.errors import InputError

_SCHEME = re.compile(r"[A-Za-z][\w+.-]+://")
_BUFFER_BYTES = 1 << 20


def is_address(path: str) -> bool:
    return bool(_SCHEME.match(path))


def files_at(address: str) -> list[str]:
    """The addresses of a file, of the files under a folder, or of those under whatever matches `*` in an address."""
    from pyarrow import fs

    place, mark, options = address.partition("?")
    folder = place[: place.rindex("/", 0, place.index("*")) + 1] if "*" in place else place
    pattern = place[len(folder) :].rstrip("/").split("/") if "*" in place else []
    with _reached(folder + mark + options) as (system, path):
        if system.get_file_info(path).is_file:
            return [address]
        found = system.get_file_info(fs.FileSelector(path, recursive=True))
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


def open_native(address: str) -> Any:
    with _reached(address) as (system, path):
        return system.open_input_file(path)


def open_buffered(address: str) -> IO[bytes]:
    return io.BufferedReader(open_native(address), _BUFFER_BYTES)


def size_at(address: str) -> int:
    with _reached(address) as (system, path):
        return int(system.get_file_info(path).size)


@contextmanager
def _reached(address: str) -> Iterator[tuple[Any, str]]:
    import pyarrow as pa
    from pyarrow import fs

    try:
        yield fs.FileSystem.from_uri(address)
    except (pa.ArrowException, OSError, ImportError) as error:
        raise InputError(f"{address}: {error}") from None
