"""Finding the user's files and frames, and opening them."""

from __future__ import annotations

import glob
import gzip
import os
import signal
import stat
import subprocess
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any, TypeAlias, cast

from ..protos.errors import InputError
from ..tables.filesystem.retries import call_storage, status_of
from . import addresses, limits
from .bad_rows import TOO_LONG

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq


@dataclass(frozen=True)
class TableStream:
    """Tables that arrive one after another, as a Ray Data dataset's blocks do.

    `tables` starts again from the first at each call, and must repeat the order of the rows if any are held out.
    """

    tables: Callable[[], Iterable[Any]]
    rows: int = 0  # about how many there are in all, if that is known

    @cached_property
    def first(self) -> tuple[tuple[str, ...], int]:
        """The column names and the length of the first table that has any rows."""
        filled = (table for table in map(as_table, self.tables()) if len(table))
        return next(((tuple(table.column_names), len(table)) for table in filled), ((), 0))

    @property
    def shape(self) -> tuple[int, int]:
        """As a table's, but the rows are an estimate, and 0 only if there are none."""
        names, rows = self.first
        return rows and max(rows, self.rows), len(names)


Source: TypeAlias = "str | pa.Table | TableStream"


def expand(paths: Sequence[str]) -> list[str]:
    """Files, folders and globs as absolute paths or addresses: in the order given, and by name within each.

    A folder's hidden files and markers such as `_SUCCESS` are left out.
    """
    files = []
    for given in paths:
        found = addresses.files_at(given) if addresses.is_address(given) else _local_files(given)
        if not found:
            raise InputError(f"{given}: there are no data files in this folder")
        files += found
    return files


def _local_files(given: str) -> list[str]:
    path = os.path.expanduser(given)
    matches = [path] if status_of(path) else _matches_of(path)
    if not matches:
        raise InputError(f"{given}: no such file or folder")
    markers = "_" if matches != [path] and os.path.basename(path).startswith("*") else ()
    matches = [match for match in matches if not os.path.basename(match).startswith(markers)]
    return list(dict.fromkeys(file for match in matches for file in _files_under(os.path.abspath(match))))


def _matches_of(pattern: str) -> list[str]:
    """Return what a glob matches, by name. Raises InputError if a folder that it must search cannot be read."""
    # glob passes over such a folder in silence, so each step of its search is tried here first.
    parts = pattern.split("/")
    for depth, part in enumerate(parts):
        searched = "".join(f"{earlier}/" for earlier in parts[: depth + (part == "**")])
        for folder in glob.glob(searched, recursive=True) if searched else ["."]:
            if glob.escape(part) == part:
                status_of(os.path.join(folder, part))
            else:
                _names_in(folder)
    return sorted(glob.glob(pattern, recursive=True))


def _names_in(folder: str) -> list[str]:
    return sorted(call_storage(f"list {folder}", lambda: os.listdir(folder)))


def _files_under(path: str) -> Iterator[str]:
    status = status_of(path)
    if status and stat.S_ISREG(status.st_mode):
        yield path
    elif status and stat.S_ISDIR(status.st_mode):
        for name in _names_in(path):
            if not name.startswith((".", "_")):
                yield from _files_under(os.path.join(path, name))
    else:
        raise InputError(
            f"{path} is a pipe, a device or a broken link; rayps reads its input twice, so save it to a file"
        )


def as_table(frame: Any) -> pa.Table:
    """A pandas, Polars or Arrow table as an Arrow table. A pandas index is left out."""
    import pyarrow as pa

    try:
        if type(frame).__module__.partition(".")[0] == "pandas":
            return pa.Table.from_arrays(
                [_from_pandas(each) for _, each in frame.items()], list(map(str, frame.columns))
            )
        return pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"cannot read this {type(frame).__name__} as a table: {error}") from None


def _from_pandas(column: Any) -> pa.Array:
    import pyarrow as pa

    with suppress(pa.ArrowException, OverflowError):
        cells = pa.array(column, from_pandas=True)
        kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        if not isinstance(kind, pa.ExtensionType):
            return cells
    # Numbers among words, integers past 64 bits, intervals, periods: as a CSV file would have them.
    return pa.array(column.astype(object).map(str, na_action="ignore"), pa.large_string(), from_pandas=True)


def file_size(path: str) -> int:
    return (
        addresses.size_at(path)
        if addresses.is_address(path)
        else call_storage(f"read {path}", lambda: os.path.getsize(path))
    )


def is_piped(pipe_command: str) -> bool:
    return pipe_command.strip() not in ("", "cat")


@contextmanager
def open_bytes(path: str, pipe_command: str = "") -> Iterator[IO[bytes]]:
    """A file's bytes, gunzipped if need be, or what the shell command makes of them."""
    remote = addresses.is_address(path)
    if remote and is_piped(pipe_command):
        raise InputError(f"{path}: pipe_command reads only local files; copy the file, or leave the command out")
    try:
        with addresses.open_buffered(path) if remote else open(path, "rb") as file:
            zipped = (cast(Any, file).peek(2)[:2] if remote else os.pread(file.fileno(), 2, 0)) == b"\x1f\x8b"
            if is_piped(pipe_command):
                with _piped(file, pipe_command) as output:
                    yield output
            else:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is cut short or corrupt ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


@contextmanager
def _piped(file: IO[bytes], command: str) -> Iterator[IO[bytes]]:
    with (
        tempfile.TemporaryFile() as complaints,
        subprocess.Popen(
            command, shell=True, stdin=file, stdout=subprocess.PIPE, stderr=complaints, process_group=0
        ) as shell,
    ):
        assert shell.stdout is not None
        try:
            yield shell.stdout
            # A reader that wanted only a sample leaves output unread, and the command's fate is then of no account.
            if not shell.stdout.read(1) and shell.wait():
                complaints.seek(max(complaints.seek(0, os.SEEK_END) - 500, 0))
                said = complaints.read().decode(errors="replace").strip()
                raise InputError(f"{file.name}: pipe_command {command!r} ended with status {shell.returncode}: {said}")
        finally:
            if shell.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)


def finish_line(stream: IO[bytes], path: str) -> bytes:
    rest = stream.readline(limits.LINE_BYTES + 1)
    if len(rest) > limits.LINE_BYTES:
        raise InputError(f"{path}: {TOO_LONG}")
    return rest


@contextmanager
def open_parquet(path: str) -> Iterator[pq.ParquetFile]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    remote = addresses.is_address(path)
    try:
        with addresses.RetryingFile(path) if remote else pa.OSFile(path) as source:
            yield pq.ParquetFile(source, buffer_size=1 << (20 if remote else 16), pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: the Parquet file is cut short or corrupt ({error})") from None
