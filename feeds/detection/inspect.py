"""A quick look at a file or table, to learn its format and about how many rows it has."""

from __future__ import annotations

import gzip
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import IO

from ...protos.errors import InputError
from ...protos.input_pb2 import InputProto
from ...tables.filesystem.files import file_size, is_address
from ...tables.filesystem.ranges import map_paths
from .. import limits
from ..sources import SharedTable, Source, TableStream, finish_line, is_piped, open_bytes, open_parquet
from .detect import detect_format
from .file_format import TABLE, FileFormat
from .foreign import refuse_foreign_file
from .json_keys import keys_in

_HEAD_BYTES = 1 << 18
_PROBE_BYTES = 1 << 14
_PROBES = 16
_LINES_JUDGED = 200
_PREAMBLE = re.compile(rb"(\xef\xbb\xbf)?([\r\n]*\n)?")  # a byte order mark, and empty lines
_ANY_FORMAT = InputProto()


def inspect_files(
    sources: Sequence[Source], spec: InputProto = _ANY_FORMAT, pipe_command: str = ""
) -> list[FileFormat]:
    """Inspect each source. Those at addresses are read many at a time."""
    return map_paths(lambda source: inspect_file(source, spec, pipe_command), sources)


def inspect_file(source: Source, spec: InputProto = _ANY_FORMAT, pipe_command: str = "") -> FileFormat:
    """Read a small part of a source, and return how it is written. Raises InputError if rayps cannot read it.

    Text is taken to have the format, separator and header that `spec` gives. What it does not give is detected.
    """
    if isinstance(source, str):
        file_format = _inspect_path(source, spec, pipe_command)
    elif isinstance(source, TableStream):
        file_format = FileFormat("the dataset", TABLE, names=source.first[0], streamed=True, rows=source.shape[0])
        file_format = replace(file_format, fields=source.fields)
    elif isinstance(source, SharedTable):
        file_format = FileFormat(source.name, TABLE, names=source.column_names, rows=source.shape[0])
    else:
        file_format = FileFormat("the table", TABLE, names=tuple(source.column_names), rows=source.num_rows)
        file_format = replace(file_format, fields=tuple(source.schema))
    columns = len(file_format.names)
    if columns > limits.COLUMNS:
        raise InputError(f"{file_format.path} has {columns:,} columns, and the limit is {limits.COLUMNS:,}")
    return file_format


def _inspect_path(path: str, spec: InputProto, pipe_command: str) -> FileFormat:
    with open_bytes(path, pipe_command) as stream:
        head = stream.read(_HEAD_BYTES)
        if head.startswith(b"PAR1") and b"\0" in head:
            return _inspect_parquet(path)
        refuse_foreign_file(path, head)
        whole = len(head) < _HEAD_BYTES
        head += finish_line(stream, path)
        skipped = _PREAMBLE.match(head).end()  # type: ignore[union-attr]
        lines = head[skipped:].split(b"\n", _LINES_JUDGED)[:_LINES_JUDGED]
        file_format = detect_format(path, lines, spec)
        start = min(skipped + file_format.start, len(head))
        gzipped = isinstance(stream, gzip.GzipFile)
        streamed = gzipped or is_piped(pipe_command) or is_address(path)
        stored = len(head) if whole and not gzipped else file_size(path)
        file_format = replace(file_format, start=start, streamed=streamed, size=stored, gzipped=gzipped)
        if whole and not head[start:].strip():
            return file_format
        size, probes = (len(head), []) if whole else _probe(stream, file_format, len(head))
    if file_format.format == "jsonl":  # a key may first come anywhere
        file_format = replace(file_format, names=keys_in(b"\n".join([head[start:], *probes]).split(b"\n")))
    row_bytes = [max(len(part), 1) / (part.count(b"\n", 0, -1) + 1) for part in (head[start:], *probes)]
    rows = (size - start) * sum(1 / each for each in row_bytes) / len(row_bytes)
    return replace(file_format, rows=max(round(rows), 1), row_bytes=min(row_bytes))


def _inspect_parquet(path: str) -> FileFormat:
    with open_parquet(path) as file:
        groups = tuple(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
        schema = file.schema_arrow
    file_format = FileFormat(path, "parquet", names=tuple(schema.names), fields=tuple(schema), streamed=True)
    return replace(file_format, rows=sum(groups), row_groups=groups)


def _probe(stream: IO[bytes], file_format: FileFormat, read: int) -> tuple[int, list[bytes]]:
    """Return about how many bytes the stream holds in all, and some further runs of its lines."""
    size = file_format.size
    if isinstance(stream, gzip.GzipFile):
        more = stream.read(8 * _HEAD_BYTES)  # enough that the decompressor's read-ahead hardly counts
        return (read + len(more)) * size // stream.fileobj.tell(), []  # type: ignore[union-attr]
    if file_format.streamed:
        return max(size, read), []
    probes = []
    for index in range(1, _PROBES):
        stream.seek(size * index // _PROBES)
        finish_line(stream, file_format.path)
        probes.append(stream.read(_PROBE_BYTES) + finish_line(stream, file_format.path))
    return max(size, read), [probe for probe in probes if probe]
