"""Files of numbered values: kvfiles, text files and LMDB. Each keeps only an index in memory."""

from __future__ import annotations

import functools
import os
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any, Protocol

from ...protos.errors import InputError
from ...tables.memory.process_lock import ProcessLock
from ..sources import finish_line

_LENGTH = struct.Struct("<Q")
_ENTRY_BYTES = 1 << 26
_KEY_STRIDE = 64

_opening = ProcessLock()


class Store(Protocol):
    """A file of values that are numbered from 0, and read in runs."""

    path: str

    def __len__(self) -> int: ...

    def values(self, start: int, stop: int) -> list[bytes]: ...

    def locate(self, index: int) -> str:
        """Say where a value lies, in words for an error."""


@contextmanager
def opened(path: str, mode: str = "rb") -> Iterator[IO[bytes]]:
    """Open a local file. An error in opening or using it is raised as InputError."""
    try:
        with open(path, mode) as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


class _Indexed:
    """A store that keeps the byte range of each value, and reads a run of them at once."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._starts = array("q")
        self._stops = array("q")

    def __len__(self) -> int:
        return len(self._starts)

    def values(self, start: int, stop: int) -> list[bytes]:
        first = self._starts[start]
        last = self._stops[stop - 1]
        with opened(self.path) as file:
            file.seek(first)
            run = file.read(last - first)
        if len(run) < last - first:
            raise InputError(f"{self.path} became shorter while it was being read")
        return [
            run[a - first : b - first] for a, b in zip(self._starts[start:stop], self._stops[start:stop], strict=True)
        ]


class KvFile(_Indexed):
    """SINGA's kvfile: keys and values in turn, each after its length in 8 bytes. A folder means its `shard.dat`."""

    def __init__(self, path: str) -> None:
        super().__init__(os.path.join(path, "shard.dat") if os.path.isdir(path) else path)
        with opened(self.path) as file:
            size = os.fstat(file.fileno()).st_size
            entry = 0
            while entry < size:
                at = entry
                for field in ("key", "value"):
                    length = int.from_bytes(os.pread(file.fileno(), _LENGTH.size, at), "little")
                    at += _LENGTH.size + length
                    if length > _ENTRY_BYTES:
                        fault = f"corrupt: a {field} of {length:,} bytes is past the limit of {_ENTRY_BYTES:,}"
                    elif at > size:
                        fault = f"cut short: it ends within a {field}"
                    elif field == "value" and not length:
                        fault = "corrupt: a value is empty"
                    else:
                        continue
                    raise InputError(f"{self.path}, entry {len(self)} at offset {entry}: the kvfile is {fault}")
                self._starts.append(at - length)
                self._stops.append(at)
                entry = at

    def locate(self, index: int) -> str:
        return f"{self.path}, entry {index} at offset {self._stops[index - 1] if index else 0}"


def write_kvfile(file: IO[bytes], entries: Iterable[tuple[bytes, bytes]]) -> None:
    for key, value in entries:
        file.write(_LENGTH.pack(len(key)) + key + _LENGTH.pack(len(value)) + value)


class TextFile(_Indexed):
    """A text file with a value on each line that is not blank."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._lines = array("q")
        with opened(path) as file:
            at = 0
            for number, line in enumerate(iter(lambda: finish_line(file, path), b""), 1):
                if line.strip():
                    self._starts.append(at)
                    self._stops.append(at + len(line))
                    self._lines.append(number)
                at += len(line)

    def locate(self, index: int) -> str:
        return f"{self.path}, line {self._lines[index]}"


class Lmdb:
    """An LMDB database, whose values are numbered in the order of their keys."""

    def __init__(self, path: str) -> None:
        self.path = path
        with _opening.here():  # LMDB forbids a second open, which the cache alone would let two threads make
            self._database = _database(os.path.realpath(path))
        with self._cursor() as cursor:
            self._count = int(self._database.stat()["entries"])
            self._keys = list(islice(cursor.iternext(values=False), 0, None, _KEY_STRIDE))

    def __len__(self) -> int:
        return self._count

    def values(self, start: int, stop: int) -> list[bytes]:
        stretch, skipped = divmod(start, _KEY_STRIDE)
        with self._cursor() as cursor:
            cursor.set_key(self._keys[stretch])
            return list(islice(cursor.iternext(keys=False), skipped, skipped + stop - start))

    def locate(self, index: int) -> str:
        return f"{self.path}, entry {index}"

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        import lmdb

        try:
            with self._database.begin() as transaction:
                yield transaction.cursor()
        except lmdb.Error as error:
            raise InputError(f"{self.path}: the LMDB database is corrupt ({error})") from None


@functools.cache  # LMDB forbids opening one database twice in a process
def _database(path: str) -> Any:
    try:
        import lmdb
    except ImportError:
        raise InputError(f"reading {path} needs LMDB: pip install 'rayps[lmdb]'") from None
    try:
        database = lmdb.open(path, subdir=os.path.isdir(path), readonly=True, lock=False, readahead=False)
    except lmdb.Error as error:
        raise InputError(f"{path} cannot be opened as an LMDB database ({error})") from None
    # LMDB maps the file, and touching a page that was cut off would kill the process.
    size = os.path.getsize(os.path.join(path, "data.mdb") if os.path.isdir(path) else path)
    if size < (database.info()["last_pgno"] + 1) * database.stat()["psize"]:
        database.close()
        raise InputError(f"{path}: the LMDB database is cut short at offset {size}")
    return database


BACKENDS: dict[str, Callable[[str], Store]] = {"kvfile": KvFile, "textfile": TextFile, "lmdb": Lmdb}
