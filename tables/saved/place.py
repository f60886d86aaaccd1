"""A folder on any file system that Arrow knows, whose files are written durably and checked when read."""

import contextlib
import os
import posixpath
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from ...protos.errors import InputError, JobError

_READ_BYTES = 1 << 20


class SavedFile(NamedTuple):
    name: str
    rows: int
    bytes: int
    crc32: int


class _CheckedStream:
    """Sums what passes through it."""

    closed = False

    def __init__(self, stream: Any) -> None:
        self._stream, self.bytes, self.crc32 = stream, 0, 0

    def write(self, data: Any) -> None:
        self.bytes, self.crc32 = self.bytes + len(data), zlib.crc32(data, self.crc32)
        self._stream.write(data)


class Place:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.address = os.fspath(folder)
        if "://" not in self.address:
            self.address = os.path.abspath(os.path.expanduser(self.address))  # a shard works in another folder
            self._system, self.path = fs.LocalFileSystem(), self.address
            return
        try:
            self._system, path = fs.FileSystem.from_uri(self.address)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"cannot open {self}: {str(error).replace(self.address, str(self))}") from None
        self.path = path.rstrip("/")

    def __reduce__(self) -> tuple[Any, ...]:
        return Place, (self.address,)

    def __str__(self) -> str:
        """Without a password."""
        if "://" not in self.address:
            return self.address
        parts = urlsplit(self.address)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"

    def way_to(self, other: "Place") -> str:
        if self._system.type_name != other._system.type_name:
            raise InputError(f"{other} must be on the same file system as {self}, which builds on it")
        return posixpath.relpath(f"/{other.path}", f"/{self.path}")

    def follow(self, way: str) -> "Place":
        if "://" not in self.address:
            return Place(posixpath.join(self.path, way))
        scheme, rest = self.address.split("://", 1)
        location, mark, query = rest.partition("?")
        user, at, path = location.rpartition("@")
        return Place(f"{scheme}://{user}{at}{posixpath.normpath(posixpath.join(path, way))}{mark}{query}")

    def holds(self, name: str) -> bool:
        try:
            return bool(self._system.get_file_info(self._at(name)).is_file)
        except OSError:
            return False

    def names(self) -> list[str]:
        return [info.base_name for info in self._system.get_file_info(fs.FileSelector(self.path, allow_not_found=True))]

    def create(self) -> None:
        try:
            self._system.create_dir(self.path)
        except OSError as error:
            raise InputError(f"cannot make the folder {self}: {error}") from None

    def delete(self, names: Sequence[str]) -> None:
        """Tidying up: a file that stays does no harm."""
        for name in names:
            with contextlib.suppress(OSError):
                self._system.delete_file(self._at(name))

    def read(self, name: str) -> bytes:
        with self._reading(name) as file:
            return bytes(file.read())

    def publish(self, name: str, content: bytes) -> None:
        """Write a file that appears whole or not at all."""
        draft = f"{name}.draft"
        with self._writing(draft) as stream:
            stream.write(content)
        with self._failing_as_job(name):
            self._sync("")
            self._system.move(self._at(draft), self._at(name))
            self._sync("")

    def write_parquet(self, name: str, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> SavedFile:
        rows = 0
        with self._writing(name) as stream:
            # Trained floats and hashed keys do not compress.
            plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
            with pq.ParquetWriter(stream, schema, write_batch_size=1 << 14, **plain) as writer:
                for batch in batches:
                    writer.write_batch(batch)
                    rows += len(batch)
        return SavedFile(name, rows, stream.bytes, stream.crc32)

    def read_parquet(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """A row group at a time, with those of `columns` that the file has."""
        with self._reading(name) as file:
            reader = pq.ParquetFile(file)
            wanted = [column for column in reader.schema_arrow.names if columns is None or column in columns]
            for group in range(reader.num_row_groups):
                yield reader.read_row_group(group, wanted, use_threads=False)

    def verify(self, file: SavedFile) -> None:
        with self._reading(file.name) as stream:
            if (size := stream.size()) != file.bytes:
                raise InputError(f"{self}/{file.name} has {size} bytes, but was saved with {file.bytes}: it is damaged")
            crc32, buffer = 0, memoryview(bytearray(min(size, _READ_BYTES)))
            while count := stream.readinto(buffer):
                crc32 = zlib.crc32(buffer[:count], crc32)
        if crc32 != file.crc32:
            raise InputError(f"{self}/{file.name} is damaged: its checksum is not the one that was saved")

    def _at(self, name: str) -> str:
        return f"{self.path}/{name}"

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[Any]:
        try:
            with self._system.open_input_file(self._at(name)) as file:
                yield file
        except FileNotFoundError:
            raise InputError(f"{self}/{name} is missing") from None
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(f"cannot read {self}/{name}: {error}") from None

    @contextlib.contextmanager
    def _writing(self, name: str) -> Iterator[_CheckedStream]:
        with self._failing_as_job(name):
            with self._system.open_output_stream(self._at(name), compression=None) as stream:
                yield _CheckedStream(stream)
            self._sync(name)

    @contextlib.contextmanager
    def _failing_as_job(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise JobError(f"cannot write {self}/{name}: {error}") from None

    def _sync(self, name: str) -> None:
        if isinstance(self._system, fs.LocalFileSystem):
            descriptor = os.open(self._at(name), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
