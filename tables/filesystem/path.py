"""A path on any file system that Arrow knows. Saved files are written durably, and checked when read."""

import contextlib
import io
import os
import posixpath
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from ...protos.credentials import escape_passwords, redacted
from ...protos.errors import InputError, JobError
from .retries import best_effort, call_storage, retry, storage_errors

T = TypeVar("T")

_READ_BYTES = 1 << 20


class MissingFile(InputError):
    """The storage answered that there is no such file."""


class SavedFile(NamedTuple):
    """What a manifest records of a file, so that `StoragePath.verify` can tell if it is damaged."""

    name: str
    rows: int
    bytes: int
    crc32: int


def file_system_of(address: str) -> tuple[Any, str]:
    """Return Arrow's file system for an address, and the path in it. Raises InputError if Arrow refuses the address."""
    address = escape_passwords(address)
    try:
        return call_storage(f"open {address}", lambda: _from_uri(address))
    except (pa.ArrowException, ImportError, ValueError) as error:
        raise InputError(f"cannot open {address}: {error}") from None


def _from_uri(address: str) -> tuple[Any, str]:
    """As Arrow's `from_uri`, but the files of an S3 bucket share one client, and so its connections and its region."""
    if not address.startswith("s3://"):
        return fs.FileSystem.from_uri(address)  # type: ignore[no-any-return]
    parts = urlsplit(address)
    settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))
    system, bucket = _bucket(parts._replace(path="").geturl(), os.getpid(), settings)
    return system, bucket + unquote(parts.path)


@lru_cache(16)
def _bucket(address: str, pid: int, settings: tuple[tuple[str, str], ...]) -> tuple[Any, str]:
    """A fork, or a change of the environment's credentials, gets a new client."""
    return fs.FileSystem.from_uri(address)  # type: ignore[no-any-return]


class RetryingFile(io.RawIOBase):
    """A file that is open for reading. A read whose error may pass is retried; others raise InputError."""

    def __init__(self, file: pa.NativeFile, action: str) -> None:
        self._file = file
        self._action = action
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += call_storage(self._action, self._file.size)
        elif whence == io.SEEK_CUR:
            offset += self._position
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        def read_once() -> int:
            self._file.seek(self._position)  # a failed read may have moved it
            return int(self._file.readinto(buffer))

        count = call_storage(self._action, read_once)
        self._position += count
        return count

    def read_at(self, offset: int, size: int) -> bytes:
        """Read a range in one request, or as much of it as there is. Any thread may call it."""
        return call_storage(self._action, lambda: self._file.read_at(size, offset))  # type: ignore[no-any-return]


class _CheckedStream:
    """Counts and checksums the bytes that are written through it."""

    closed = False

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.bytes = 0
        self.crc32 = 0

    def write(self, data: Any) -> None:
        self.bytes += len(data)
        self.crc32 = zlib.crc32(data, self.crc32)
        self._stream.write(data)


class StoragePath:
    """A folder or file at a local path or an address. `address` keeps its credentials, and `str` omits them.

    A method that takes a `name` works on that file in this folder.

    Only "not found" means that a file is absent. An error that may pass is retried for a while. Any other is raised:
    as JobError if a file was being written or removed, and else as InputError.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.address = os.fspath(folder)
        if "://" in self.address:
            self.address = escape_passwords(self.address)
            self._system, path = file_system_of(self.address)
            self.path = path.rstrip("/")
        else:
            self.address = os.path.abspath(os.path.expanduser(self.address))  # a shard works in another folder
            self._system = fs.LocalFileSystem()
            self.path = self.address
        self.is_local = "://" not in self.address or self.address.startswith("file://")

    def __reduce__(self) -> tuple[Any, ...]:
        return StoragePath, (self.address,)

    def __str__(self) -> str:
        if "://" not in self.address:
            return self.address
        return redacted(self.address).partition("?")[0].rstrip("/")

    def relative_path_to(self, other: "StoragePath") -> str:
        """Return the path that `join` takes from here to `other`. Raises InputError across file systems."""
        if self._system.type_name != other._system.type_name:
            raise InputError(f"{other} must be on the same file system as {self}, which builds on it")
        return posixpath.relpath(f"/{other.path}", f"/{self.path}")

    def join(self, relative: str) -> "StoragePath":
        """Return what lies at a relative path from this folder, with the same credentials and options."""
        if "://" not in self.address:
            return StoragePath(posixpath.join(self.path, relative))
        scheme, rest = self.address.split("://", 1)
        location, mark, query = rest.partition("?")
        login, at, _ = location.partition("/")[0].rpartition("@")
        path = posixpath.normpath(posixpath.join(location.removeprefix(login + at), quote(relative)))
        return StoragePath(f"{scheme}://{login}{at}{path}{mark}{query}")

    def info(self) -> fs.FileInfo:
        """Return the type and size of what lies at this path itself. The type is NotFound if nothing does."""
        return call_storage(f"read {self.address}", lambda: self._system.get_file_info(self.path))

    def size(self) -> int:
        """Return the size in bytes of the file at this path itself. Raises InputError if there is none."""
        info = self.info()
        if not info.is_file:
            raise InputError(f"{self.address}: no such file")
        return int(info.size)

    def open(self) -> RetryingFile:
        """Open the file at this path itself for unbuffered reading. Each read is retried on its own."""
        action = f"read {self.address}"
        return RetryingFile(call_storage(action, lambda: self._system.open_input_file(self.path)), action)

    def has_file(self, name: str) -> bool:
        """Return whether the folder has this file."""
        info = call_storage(f"read {self}/{name}", lambda: self._system.get_file_info(self._at(name)))
        return bool(info.is_file)

    def names(self) -> list[str]:
        """List the files and folders in this folder. An absent folder has none."""
        return [info.base_name for info in self._list(recursive=False)]

    def tree(self, *, missing_ok: bool = True) -> list[str]:
        """List everything below this folder, by relative path. The path of a folder ends with a slash.

        An absent folder has nothing below it or, unless `missing_ok`, raises InputError.
        """
        return [
            posixpath.relpath(f"/{info.path}", f"/{self.path}") + ("/" if info.type == fs.FileType.Directory else "")
            for info in self._list(recursive=True, missing_ok=missing_ok)
        ]

    def create(self) -> None:
        """Make this folder and its parents, if they are absent."""
        call_storage(f"make the folder {self}", lambda: self._system.create_dir(self.path))

    def remove(self, name: str) -> None:
        """Remove a file if it is there. A name that ends with a slash is a folder, which goes with its contents."""

        def remove_once() -> None:
            delete = self._system.delete_dir if name.endswith("/") else self._system.delete_file
            with contextlib.suppress(FileNotFoundError):
                delete(self._at(name.rstrip("/")))

        call_storage(f"remove {self}/{name}", remove_once, JobError)

    def delete(self, names: Sequence[str]) -> None:
        """Tidy up: remove these in order, and stop silently at the first that cannot be removed."""
        with best_effort():
            for name in names:
                self.remove(name)

    def read(self, name: str) -> bytes:
        """Return a whole file. Raises MissingFile if it is absent."""
        return self._read_with(name, lambda file: bytes(file.read()))

    def write_atomic(self, name: str, content: bytes) -> None:
        """Write a file that appears whole or not at all."""
        temporary = f"{name}.draft"

        def write_once() -> None:
            with self._writing(temporary) as stream:
                stream.write(content)
            self._sync("")
            self._system.move(self._at(temporary), self._at(name))
            self._sync("")

        call_storage(f"write {self}/{name}", write_once, JobError)

    def write_parquet(self, name: str, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> SavedFile:
        """Write a file in one attempt. After a TransientError the caller may `retry`, with the batches made anew."""
        rows = 0
        with storage_errors(f"write {self}/{name}", JobError), self._writing(name) as stream:
            # Trained floats and hashed keys do not compress.
            plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
            with pq.ParquetWriter(stream, schema, write_batch_size=1 << 14, **plain) as writer:
                for batch in batches:
                    writer.write_batch(batch)
                    rows += len(batch)
        return SavedFile(name, rows, stream.bytes, stream.crc32)

    def read_parquet(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Yield a row group at a time, with those of `columns` that the file has."""

        def open_once() -> pq.ParquetFile:
            with self._reading(name):
                return pq.ParquetFile(self._system.open_input_file(self._at(name)))

        def read_once(group: int) -> pa.Table:
            with self._reading(name):
                return reader.read_row_group(group, wanted, use_threads=False)

        reader = retry(open_once, InputError)
        try:
            wanted = [column for column in reader.schema_arrow.names if columns is None or column in columns]
            for group in range(reader.num_row_groups):
                yield retry(partial(read_once, group), InputError)
        finally:
            with contextlib.suppress(OSError):  # nothing was written, so nothing is lost
                reader.close(force=True)

    def verify(self, file: SavedFile) -> None:
        """Raise InputError unless the file has the size and checksum that it was saved with."""

        def checksum(stream: Any) -> int:
            if (size := stream.size()) != file.bytes:
                raise InputError(f"{self}/{file.name} has {size} bytes, but was saved with {file.bytes}: it is damaged")
            crc32 = 0
            buffer = memoryview(bytearray(min(size, _READ_BYTES)))
            while count := stream.readinto(buffer):
                crc32 = zlib.crc32(buffer[:count], crc32)
            return crc32

        if self._read_with(file.name, checksum) != file.crc32:
            raise InputError(f"{self}/{file.name} is damaged: its checksum is not the one that was saved")

    def _at(self, name: str) -> str:
        return f"{self.path}/{name}"

    def _list(self, *, recursive: bool, missing_ok: bool = True) -> list[Any]:
        selector = fs.FileSelector(self.path, allow_not_found=missing_ok, recursive=recursive)
        return call_storage(f"list {self}", lambda: list(self._system.get_file_info(selector)))

    def _read_with(self, name: str, read: Callable[[Any], T]) -> T:
        def read_once() -> T:
            with self._reading(name), self._system.open_input_file(self._at(name)) as file:
                return read(file)

        return retry(read_once, InputError)

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        with storage_errors(f"read {self}/{name}"):
            try:
                yield
            except (FileNotFoundError, NotADirectoryError):
                raise MissingFile(f"{self}/{name} is missing") from None
            except pa.ArrowInvalid as error:
                raise InputError(f"cannot read {self}/{name}: {error}") from None

    @contextlib.contextmanager
    def _writing(self, name: str) -> Iterator[_CheckedStream]:
        with self._system.open_output_stream(self._at(name), compression=None) as stream:
            yield _CheckedStream(stream)
        self._sync(name)

    def _sync(self, name: str) -> None:
        """Flush a local file to the disk. The empty name means the folder itself."""
        if self.is_local:
            descriptor = os.open(self._at(name), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
