"""Cutting a job's input from what inspection has shown, without opening it.

Plain text and shared tables can be read anywhere, so a split of them lists its ranges. A gzip file, a command's output
and a Parquet row group can be read only from their start. Such parts are dealt into streams, and a split of those is
known only by its number in its stream.

Saved positions count these splits, so a change to the rows that they hold needs a new field in `Cut`.
"""

from __future__ import annotations

import heapq
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from ...protos.input_pb2 import InputProto
from ...tables.filesystem.files import is_address
from ..detection.file_format import FileFormat
from ..sources import RowGroups, SharedTable, is_piped
from .splits import (
    OPEN_STREAMS,
    Part,
    Split,
    Splitter,
    Subset,
    deal,
    equal_runs,
    generators,
    readable,
    split_rows,
    splits,
)
from .table_ranges import KEPT_BYTES, TableRanges
from .text_blocks import BLOCK_BYTES, BLOCKS_PER_SPLIT
from .text_ranges import TextRanges

_BUFFERED_ROWS = 1 << 18  # about what one stream mixes wholly
_STREAM_ROWS = 1 << 21  # longer streams are divided if they can be, since a new reader must start at the beginning
_SCALING_ROWS = 1 << 25  # splits grow by their usual size for every so many rows, since each costs a call to deal
_LARGEST_SCALE = 4
_DOUBLING_ROWS = 400_000  # for each group: from here, half the calls save more than a longer last split costs
_DECODED_BYTES = 20 << 20  # a column's dictionary stays in the cache only while that column is being decoded
_LARGE_FILE_BYTES = 1 << 23
_REQUESTS_PER_SPLIT = 4  # of large files at addresses


class SplitStream(Protocol):
    """Splits that can be made only in order. They are the same whenever and wherever they are made."""

    @property
    def rows(self) -> int:
        """About how many rows it has, to weigh it against the input's other streams."""

    def splits(self) -> Iterator[Split]:
        """Yield its splits, from the first."""


class Cut(NamedTuple):
    """The choices that decide, with the data and the seed, which rows each split holds. A saved position has them."""

    streams: int  # 0: every split lists its ranges
    table_rows: int  # in a range of a shared table
    scale: int  # how many times the usual rows a split has
    decoded_bytes: int = 0  # of Parquet at once. It changes the blocks' sizes, and so where a shuffle's buffer is full


@dataclass(frozen=True)
class WholeInput:
    """The `SplitStream` of all the input, which its reader inspects and cuts."""

    sources: Sequence[Any]
    spec: InputProto
    pipe_command: str
    shuffle_seed: int | None
    subset: Subset
    inline: bool
    rows: int = 1  # it has no others to be weighed against

    def splits(self) -> Iterator[Split]:
        sources = [each.parts[0].result() if isinstance(each, SharedTable) else each for each in self.sources]
        return splits(
            sources,
            self.spec,
            shuffle_seed=self.shuffle_seed,
            inline=self.inline,
            pipe_command=self.pipe_command,
            subset=self.subset,
        )


@dataclass(frozen=True)
class _RangeSplitter(Splitter):
    """Cuts what can be read anywhere into ranges, which it does not read."""

    table_rows: int = 1

    def seekable(self, source: Any, file_format: FileFormat) -> TextRanges | TableRanges:
        if isinstance(source, _TableSpan):
            return TableRanges(source.table, file_format, source.rows, self.table_rows)
        return TextRanges(file_format, self.rows)


class _TableSpan(NamedTuple):
    """A source that is some of the rows of a shared table."""

    table: SharedTable
    rows: range


@dataclass(frozen=True)
class _PartStream:
    """The `SplitStream` of some of the input's parts."""

    parts: Sequence[Part]
    splitter: Splitter
    shuffle_seed: int | None
    subset: Subset

    @property
    def rows(self) -> int:
        return sum(file_format.rows for _, file_format in self.parts)

    def splits(self) -> Iterator[Split]:
        return deal(self.parts, self.splitter, self.shuffle_seed, self.subset)


class Plan:
    """Cuts inspected files and shared tables. Raises InputError if the job cannot read one of them."""

    def __init__(self, sources: Sequence[Part], spec: InputProto, pipe_command: str = "") -> None:
        self._spec = spec
        self._pipe_command = pipe_command
        self._names: dict[tuple[str, ...], tuple[str, ...]] = {}  # one copy of each, so a lease holds it once
        self._parts = [self._part(*each) for each in readable(sources, spec)]
        self._rows = sum(file_format.rows for _, file_format in self._parts)
        self._tables = [source.table for source, _ in self._parts if isinstance(source, _TableSpan)]
        self._has_long_requests = self._is_large_and_remote()
        self._usual_blocks = _REQUESTS_PER_SPLIT if self._has_long_requests else BLOCKS_PER_SPLIT  # in a split
        self._usual_block_rows = split_rows(self._rows) // self._usual_blocks

    @property
    def is_seekable(self) -> bool:
        """Whether all of the input can be read from anywhere."""
        return not any(file_format.streamed for _, file_format in self._parts)

    def choose_cut(self, groups: int, *, in_order: bool = False, mixed: bool = True) -> Cut:
        """Choose a cut for so many groups of trainers. Only input that `is_seekable` can be dealt `in_order`.

        Splits that need not be `mixed`, as in a test, can come from more streams.
        """
        # A large dataset is dealt into streams too, or every node would fetch all of it.
        dataset_bytes = sum(table.nbytes for table in self._tables if len(table.parts) > 1)
        lists_ranges = self.is_seekable and (in_order or dataset_bytes <= KEPT_BYTES)
        streams = 0 if lists_ranges else self._count_streams(groups, mixed)
        # Held-out rows follow from the splits, and should not depend on the number of groups.
        least_scale = 2 if self._rows >= groups * _DOUBLING_ROWS and not self._spec.holdout else 1
        scale = min(max(self._rows // _SCALING_ROWS, least_scale), _LARGEST_SCALE)
        _, block_rows = self._split_shape(streams, scale)
        fitting = [int(BLOCK_BYTES * table.shape[0] // max(table.nbytes, 1)) for table in self._tables]
        table_rows = max(min([block_rows, *fitting]), 1)
        return Cut(streams, table_rows, scale, _DECODED_BYTES)

    def splits(self, cut: Cut, shuffle_seed: int | None = None, subset: Subset = Subset.ALL) -> Iterator[Split]:
        """Yield the splits of a cut that has no streams. Each lists its ranges."""
        return deal(self._parts, self._splitter(cut), shuffle_seed, subset)

    def streams(self, cut: Cut, shuffle_seed: int | None = None, subset: Subset = Subset.ALL) -> list[SplitStream]:
        """Deal the parts into streams of about equal length, each with parts from all over the input."""
        mixing, order = generators(self._spec, shuffle_seed, subset)
        shares = _deal_parts(self._divided(cut.streams), cut.streams, mixing)
        if order:
            order.shuffle(shares)
        streams: list[SplitStream] = []
        for number, parts in enumerate(shares):
            seed = None if shuffle_seed is None else shuffle_seed + (number << 64)
            streams.append(_PartStream(parts, self._splitter(cut, parts), seed, subset))
        return streams

    def _part(self, source: Any, file_format: FileFormat) -> Part:
        """Return a source as a part, which is `streamed` only if it cannot be read by ranges."""
        if isinstance(source, SharedTable):
            return _TableSpan(source, range(file_format.rows)), replace(file_format, streamed=False)
        streamed = file_format.format == "parquet" or file_format.gzipped or is_piped(self._pipe_command)
        names = self._names.setdefault(file_format.names, file_format.names)
        return source, replace(file_format, streamed=streamed, names=names)

    def _count_streams(self, groups: int, mixed: bool) -> int:
        """Return how many streams to make: the same number for each group that reads, and none too short of parts."""
        if mixed and self._rows <= _BUFFERED_ROWS:
            return 1
        parts = len(self._divided(groups))
        most = max(parts // OPEN_STREAMS, 1) if mixed else parts
        readers = min(groups, most)
        streams_each = min(most, self._rows // _STREAM_ROWS) // readers
        return readers * max(streams_each, 1)

    def _is_large_and_remote(self) -> bool:
        """Whether the input is large plain files at addresses, which are worth fewer and longer requests."""
        sizes = [each.size for _, each in self._parts if is_address(each.path) and not each.streamed]
        is_large = self._rows > _BUFFERED_ROWS and sum(sizes) >= _LARGE_FILE_BYTES * len(sizes)
        return len(sizes) == len(self._parts) and is_large

    def _split_shape(self, streams: int, scale: int) -> tuple[int, int]:
        """Return the blocks in a split, and the rows in a block.

        Ranges grow longer, which keeps a lease small. Requests and a stream's blocks are as long as they may be.
        """
        if streams or self._has_long_requests:
            return self._usual_blocks * scale, self._usual_block_rows
        return self._usual_blocks, self._usual_block_rows * scale

    def _splitter(self, cut: Cut, parts: Sequence[Part] = ()) -> Splitter:
        """Return the splitter of a cut, or of its stream that has these parts."""
        blocks, block_rows = self._split_shape(cut.streams, cut.scale)
        # A few parts are all read at once. Otherwise the last would be left to go on alone, and unmixed.
        at_once = len(parts) if OPEN_STREAMS < len(parts) < 2 * OPEN_STREAMS else OPEN_STREAMS
        return _RangeSplitter(
            self._spec,
            block_rows,
            inline=False,
            pipe_command=self._pipe_command,
            blocks_per_split=blocks,
            open_streams=at_once,
            decoded_bytes=cut.decoded_bytes,
            table_rows=cut.table_rows,
        )

    def _divided(self, streams: int) -> list[Part]:
        """Return the parts, with Parquet files and tables divided so that this many streams can have several each."""
        stream_rows = min(self._rows / streams, _STREAM_ROWS)
        piece_rows = max(stream_rows / OPEN_STREAMS, self._usual_block_rows)
        pieces: list[Part] = []
        for source, file_format in self._parts:
            count = math.ceil(file_format.rows / piece_rows)
            if isinstance(source, _TableSpan):
                pieces += _table_pieces(source.table, file_format, count)
            elif file_format.format == "parquet":
                sections = max(round(OPEN_STREAMS * file_format.rows / self._rows), 1)
                pieces += _parquet_pieces(file_format, count, sections)
            else:
                pieces.append((source, file_format))
        return pieces


def _deal_parts(parts: list[Part], streams: int, mixing: random.Random | None) -> list[list[Part]]:
    """Deal the parts out in rounds of neighbours, each to the stream that has the fewest rows so far."""
    shares: list[list[Part]] = [[] for _ in range(streams)]
    lengths = [(0, number) for number in range(streams)]  # a heap
    for first in range(0, len(parts), streams):
        neighbours = parts[first : first + streams]
        if mixing:
            mixing.shuffle(neighbours)
        for source, file_format in neighbours:
            rows, shortest = lengths[0]
            shares[shortest].append((source, file_format))
            heapq.heapreplace(lengths, (rows + file_format.rows, shortest))
    return shares


def _table_pieces(table: SharedTable, file_format: FileFormat, count: int) -> Iterator[Part]:
    """Divide a table into `count` equal spans of rows."""
    for span in equal_runs(range(file_format.rows), count):
        yield _TableSpan(table, span), replace(file_format, rows=len(span))


def _parquet_pieces(file_format: FileFormat, count: int, sections: int) -> Iterator[Part]:
    """Divide a Parquet file into at least `count` sets of row groups, or fewer if it has fewer groups.

    The file is first cut into `sections`. A piece takes every nth group of one, so that it is a fair sample of that
    section even if the rows are sorted.
    """
    step = math.ceil(count / sections)
    for section in equal_runs(range(len(file_format.row_groups)), sections):
        for first in range(step):
            groups = section[first::step]
            if rows := sum(file_format.row_groups[group] for group in groups):
                yield RowGroups(groups), replace(file_format, rows=rows, row_groups=())
