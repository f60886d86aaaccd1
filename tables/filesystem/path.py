"""A folder on any file system that Arrow knows, whose files are written durably and checked when read."""

import contextlib
import os
import posixpath
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from ...protos.credentials import escape_passwords, redacted
from ...protos.errors import InputError, JobError
from .retries import best_effort, call_storage, file_system_of, retry, storage_errors

T = TypeVar("T")

_READ_BYTES = 1 << 20


class MissingFile(InputError):
    """The storage answered that there is no such file."""


class SavedFile(NamedTuple):
    name: str
    rows: int
    bytes: int
    crc32: int


class _CheckedStream:
    """Sums what passes through it."""

    closed = False

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.bytes = 0
        self.crc32 = 0

    def write(self, data: Any) -> None:
        self.bytes = self.bytes + len(data)
        self.crc32 = zlib.crc32(data, self.crc32)
        self._stream.write(data)


class StoragePath:
    """A folder at a local path or an address. `address` keeps its credentials, and `str` gives it without them.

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
        if self._system.type_name != other._system.type_name:
            raise InputError(f"{other} must be on the same file system as {self}, which builds on it")
        return posixpath.relpath(f"/{other.path}", f"/{self.path}")

    def join(self, way: str) -> "StoragePath":
        """Return the place at a relative path from this one, with the same credentials and options."""
        if "://" not in self.address:
            return StoragePath(posixpath.join(self.path, way))
        scheme, rest = self.address.split("://", 1)
        location, mark, query = rest.partition("?")
        login, at, _ = location.partition("/")[0].rpartition("@")
        path = posixpath.normpath(posixpath.join(location.removeprefix(login + at), quote(way)))
        return StoragePath(f"{scheme}://{login}{at}{path}{mark}{query}")

    def has_file(self, name: str) -> bool:
        """Return whether the folder has this file."""
        info = call_storage(f"read {self}/{name}", lambda: self._system.get_file_info(self._at(name)))
        return bool(info.is_file)

    def names(self) -> list[str]:
        """List the files and folders in this folder. An absent folder has none."""
        return [info.base_name for info in self._list(recursive=False)]

    def tree(self) -> list[str]:
        """List everything below this folder, by relative path. The path of a folder ends with a slash."""
        return [
            posixpath.relpath(f"/{info.path}", f"/{self.path}") + ("/" if info.type == fs.FileType.Directory else "")
            for info in self._list(recursive=True)
        ]

    def create(self) -> None:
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
        return self._read_with(name, lambda file: bytes(file.read()))

    def write_atomic(self, name: str, content: bytes) -> None:
        """Write a file that appears whole or not at all."""
        draft = f"{name}.draft"

        def publish_once() -> None:
            with self._writing(draft) as stream:
                stream.write(content)
            self._sync("")
            self._system.move(self._at(draft), self._at(name))
            self._sync("")

        call_storage(f"write {self}/{name}", publish_once, JobError)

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

    def _list(self, *, recursive: bool) -> list[Any]:
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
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
        if self.is_local:
            descriptor = os.open(self._at(name), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
