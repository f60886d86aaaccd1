"""Requesting the row groups of a Parquet file at an address before they are decoded."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

import pyarrow.parquet as pq

from ...tables.filesystem.ranges import PrefetchingFile

_REQUEST_BYTES = 1 << 22
_HELD_BYTES = 1 << 25  # of whole groups; a larger one's columns are read side by side, in chunks that add up to this
_GROUPS_AHEAD = 8
_SMALLEST_CHUNK_BYTES = 1 << 18


def prefetched(
    source: PrefetchingFile, metadata: pq.FileMetaData, groups: Sequence[int], names: Sequence[str]
) -> Iterator[int]:
    """Yield each group's number, once its named columns and the next small groups have been requested."""
    upcoming = deque((group, _spans(metadata.row_group(group), names)) for group in groups)
    requested: deque[tuple[int, list[range]]] = deque()
    while upcoming or requested:
        while upcoming and (not requested or _has_room([*requested, upcoming[0]])):
            requested.append(upcoming.popleft())
            for span in requested[-1][1]:
                source.expect(span.start, span.stop, chunk_bytes=span.step)
        group, spans = requested.popleft()
        yield group
        for span in spans:
            source.forget(span.start)


def _has_room(groups: Sequence[tuple[int, list[range]]]) -> bool:
    size = sum(span.stop - span.start for _, spans in groups for span in spans)
    return len(groups) <= _GROUPS_AHEAD and size <= _HELD_BYTES


def _spans(group: pq.RowGroupMetaData, names: Sequence[str]) -> list[range]:
    """Return the ranges of bytes that hold these columns. The step of each is the size of its requests."""
    wanted = set(names)
    nested = tuple(f"{name}." for name in names)
    chunks = []
    for column in map(group.column, range(group.num_columns)):
        if column.path_in_schema in wanted or column.path_in_schema.startswith(nested):
            start = min(column.dictionary_page_offset or column.data_page_offset, column.data_page_offset)
            chunks.append((start, start + column.total_compressed_size))
    if not chunks:
        return []
    first = min(start for start, _ in chunks)
    last = max(stop for _, stop in chunks)
    needed = sum(stop - start for start, stop in chunks)
    if last - first <= min(_HELD_BYTES, 2 * needed + _SMALLEST_CHUNK_BYTES):
        starts = range(first, last, _REQUEST_BYTES)
        return [range(start, min(start + _REQUEST_BYTES, last), _REQUEST_BYTES) for start in starts]
    step = min(max(_HELD_BYTES // len(chunks), _SMALLEST_CHUNK_BYTES), _REQUEST_BYTES)
    return [range(start, stop, step) for start, stop in chunks]
