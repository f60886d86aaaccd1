"""Finding the user's files and frames, and opening them."""

from __future__ import annotations

import gzip
import io
import os
import signal
import subprocess
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from ..protos.errors import InputError
from ..protos.utf8 import decode_text
from ..tables.filesystem.files import find_files, is_address, open_file
from ..tables.filesystem.ranges import PrefetchingFile
from . import limits
from .bad_rows import TOO_LONG
from .frames import as_table
from .references import Reference

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_REQUEST_BYTES = 1 << 22  # where a whole file at an address is read
_REQUESTS_AHEAD = 2
_END_ROWS = 8


@dataclass(frozen=True)
class SharedTable:
    """A table whose rows any of a job's processes can take by reference, from the Arrow tables that are its `parts`."""

    name: str  # for errors
    parts: tuple[Reference[Any], ...]
    starts: tuple[int, ...]  # the number of each part's first row
    column_names: tuple[str, ...]
    shape: tuple[int, int]
    nbytes: int
    ends: Sequence[Any] = ()  # its first and last rows, which tell it from another of its shape

    @classmethod
    def of_parts(cls, parts: Sequence[tuple[Reference[Any], int, int]], names: tuple[str, ...]) -> SharedTable:
        """Join the tables of a dataset, each given with its rows and its bytes."""
        filled = [(reference, rows) for reference, rows, _ in parts if rows]
        *starts, total = accumulate((rows for _, rows in filled), initial=0)
        references = tuple(reference for reference, _ in filled)
        nbytes = sum(size for _, _, size in parts)
        return cls("the dataset", references, tuple(starts), names, (total, len(names)), nbytes)

    def tables(self) -> Iterator[Any]:
        """Yield its parts."""
        return (part.result() for part in self.parts)


class RowGroups(NamedTuple):
    """A source that is some of the row groups of a Parquet file."""

    numbers: range


@dataclass(frozen=True)
class TableStream:
    """Tables that arrive one after another, as a Ray Data dataset's blocks do.

    `tables` starts again from the first at each call, and must repeat the order of the rows if any are held out.
    """

    tables: Callable[[], Iterable[Any]]
    rows: int = 0  # about how many there are in all, if that is known
    shared: SharedTable | None = None  # the same rows, if they are all kept

    @cached_property
    def first(self) -> tuple[tuple[str, ...], int, int]:
        """The column names, the length and the bytes of the first table that has any rows."""
        if self.shared:
            return self.shared.column_names, self.shared.shape[0], self.shared.nbytes
        return self._first_table[:3]

    @property
    def fields(self) -> tuple[pa.Field, ...]:
        """The Arrow fields of the columns of `first`, or none once the rows are `shared`."""
        return () if self.shared else self._first_table[3]

    @cached_property
    def _first_table(self) -> tuple[tuple[str, ...], int, int, tuple[pa.Field, ...]]:
        for table in map(as_table, self.tables()):
            if len(table):
                return tuple(table.column_names), len(table), table.nbytes, tuple(table.schema)
        return (), 0, 0, ()

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns. The rows are an estimate, and 0 only if there are none."""
        names, rows, _ = self.first
        return max(rows, self.rows) if rows else 0, len(names)


Source: TypeAlias = "str | pa.Table | TableStream | SharedTable"


def expand(paths: Sequence[str]) -> list[str]:
    """List the files of these paths, folders and globs: in the order given, and by name within each.

    They are absolute paths or addresses. A folder's hidden files and markers such as `_SUCCESS` are left out. Raises
    InputError for a path that gives no file.
    """
    files = []
    for pattern in paths:
        found = find_files(pattern)
        if not found:
            raise InputError(f"{pattern}: there are no data files in this folder")
        files += found
    return files


def ends_of(table: pa.Table) -> list[Any]:
    """Return a table's first and last rows, as Python values."""
    return [table.slice(start, _END_ROWS).to_pylist() for start in (0, max(len(table) - _END_ROWS, 0))]


def is_piped(pipe_command: str) -> bool:
    """Return whether a Paddle `pipe_command` has to be run, which `cat` does not."""
    return pipe_command.strip() not in ("", "cat")


@contextmanager
def open_bytes(path: str, pipe_command: str = "", *, whole: bool = False) -> Iterator[IO[bytes]]:
    """Open a file's bytes, gunzipped if need be, or what the shell command makes of them.

    A file at an address is requested ahead of need if the `whole` of it will be read. An error in opening or reading
    is raised as InputError.
    """
    remote = is_address(path)
    if remote and is_piped(pipe_command):
        raise InputError(f"{path}: pipe_command reads only local files; copy the file, or leave the command out")
    try:
        with _prefetching(path) if remote and whole else open_file(path) as file:
            if is_piped(pipe_command):
                with _piped(file, pipe_command) as output:
                    yield output
            elif (file.peek(2)[:2] if remote else os.pread(file.fileno(), 2, 0)) == b"\x1f\x8b":
                yield cast(IO[bytes], gzip.GzipFile(fileobj=file))
            else:
                yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is cut short or corrupt ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _prefetching(address: str) -> io.BufferedReader:
    file = PrefetchingFile(address)
    file.expect(0, file.size, chunk_bytes=_REQUEST_BYTES, ahead=_REQUESTS_AHEAD)
    return io.BufferedReader(file, 1 << 16)


@contextmanager
def _piped(file: IO[bytes], command: str) -> Iterator[IO[bytes]]:
    """Run a shell command on a file, and yield its output. The command is killed if it outlasts the block."""
    with (
        tempfile.TemporaryFile() as stderr,
        subprocess.Popen(
            command, shell=True, stdin=file, stdout=subprocess.PIPE, stderr=stderr, process_group=0
        ) as shell,
    ):
        assert shell.stdout is not None
        try:
            yield shell.stdout
            # A reader that wanted only a sample leaves output unread, and the command's fate is then of no account.
            if not shell.stdout.read(1) and shell.wait():
                stderr.seek(max(stderr.seek(0, os.SEEK_END) - 500, 0))
                tail = decode_text(stderr.read(), strict=False).strip()
                raise InputError(f"{file.name}: pipe_command {command!r} ended with status {shell.returncode}: {tail}")
        finally:
            if shell.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)


def finish_line(stream: IO[bytes], path: str) -> bytes:
    """Read up to and including the next line end. Raises InputError if the line is past the limit."""
    rest = stream.readline(limits.LINE_BYTES + 1)
    if len(rest) > limits.LINE_BYTES:
        raise InputError(f"{path}: {TOO_LONG}")
    return rest


@contextmanager
def open_parquet(path: str, remote: PrefetchingFile | None = None) -> Iterator[pq.ParquetFile]:
    """Open a Parquet file, through `remote` if that is given. An error in opening or reading is an InputError."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with remote or (PrefetchingFile(path) if is_address(path) else pa.OSFile(path)) as source:
            yield pq.ParquetFile(source, buffer_size=1 << 16, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: the Parquet file is cut short or corrupt ({error})") from None
