"""Dealing the input out as splits, in order or shuffled."""

from __future__ import annotations

import enum
import heapq
import random
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, islice
from typing import Any, Protocol

from ...protos.errors import InputError
from ...protos.input_pb2 import InputProto
from ...tables.filesystem.files import is_address
from ..detection.file_format import GENERAL_FORMATS, TABLE, FileFormat
from ..detection.inspect import inspect_files
from ..sources import RowGroups, Source, TableStream
from .read_ahead import opened_ahead
from .text_blocks import BLOCKS_PER_SPLIT, Block, Stream, TextBlocks, stream_text

OPEN_STREAMS = 4

_USUAL_ROWS = 16_384
_FEWEST_ROWS = 512
_FEWEST_SPLITS = 16
_SHUFFLED_BYTES = 1 << 25

Blocks = tuple[Block, ...]
Part = tuple[Any, FileFormat]  # a source, or a piece of one


class Subset(enum.Enum):
    """Which of the rows to read, where `InputProto.holdout` keeps some back."""

    ALL = enum.auto()
    TRAINING = enum.auto()
    HELD_OUT = enum.auto()

    @property
    def counts_bad_rows(self) -> bool:
        """Whether its reader counts a split's bad rows. Training has counted those of a split with held-out rows."""
        return self is not Subset.HELD_OUT


@dataclass(frozen=True)
class Split:
    """The blocks that a reader turns into one batch, and which of their rows it keeps."""

    blocks: Blocks
    subset: Subset = Subset.ALL


class _Seekable(Protocol):
    """A source whose `count` blocks can be taken in any order."""

    count: int

    def block(self, index: int) -> Block: ...


def estimate_rows(paths: Sequence[Source], spec: InputProto, *, pipe_command: str = "") -> int:
    """Estimate how many rows these files or tables hold, from a small part of each. Held-out rows count."""
    return sum(file_format.rows for file_format in inspect_files(paths, spec, pipe_command))


def splits(
    paths: Sequence[Source],
    spec: InputProto,
    *,
    shuffle_seed: int | None = None,
    inline: bool = False,
    pipe_command: str = "",
    subset: Subset = Subset.ALL,
) -> Iterator[Split]:
    """Yield splits that hold each row of these files or tables once: in order, or shuffled repeatably by a seed.

    A shuffled split is made of blocks from all over the input, so sorted input gives mixed splits.
    With `inline` every split carries its bytes, for a node that cannot see the files.
    Each row is in the same `subset` whatever the seed, given the same paths and spec.
    """
    if subset is Subset.HELD_OUT and not spec.holdout:
        return
    sources = readable(list(zip(paths, inspect_files(paths, spec, pipe_command), strict=True)), spec)
    rows = split_rows(sum(file_format.rows for _, file_format in sources))
    yield from deal(sources, Splitter(spec, rows // BLOCKS_PER_SPLIT, inline, pipe_command), shuffle_seed, subset)


def readable(sources: Sequence[Part], spec: InputProto) -> list[Part]:
    """Return the sources that have rows, without their `fields`. Raises InputError if the job cannot read them."""
    if not 0 <= spec.holdout < 1:
        raise InputError(f"input.holdout is a share of the rows, at least 0 and below 1, not {spec.holdout:g}")
    filled = [(source, replace(file_format, fields=())) for source, file_format in sources if file_format.rows]
    for _, file_format in filled:
        _require_format(file_format, spec)
    return filled


def split_rows(total: int) -> int:
    """Return about how many rows a split has, in input of that many."""
    return min(max(total // _FEWEST_SPLITS, _FEWEST_ROWS), _USUAL_ROWS)


def equal_runs(numbers: range, count: int) -> list[range]:
    """Cut a range into `count` consecutive ones, whose lengths differ by at most 1."""
    return [numbers[len(numbers) * run // count : len(numbers) * (run + 1) // count] for run in range(count)]


def generators(
    spec: InputProto, shuffle_seed: int | None, subset: Subset
) -> tuple[random.Random | None, random.Random | None]:
    """Return the generator that decides what the splits hold, and the one that decides their order."""
    order = None if shuffle_seed is None else random.Random(shuffle_seed)
    if subset is Subset.ALL or not spec.holdout:
        return order, order
    # A row is held out by its position in its split, so then the seed may change only the order of the splits.
    return random.Random(0) if spec.shuffle else None, order


def deal(sources: Sequence[Part], splitter: Splitter, shuffle_seed: int | None, subset: Subset) -> Iterator[Split]:
    """Yield splits of the blocks that `splitter` cuts these sources into."""
    mixing, order = generators(splitter.spec, shuffle_seed, subset)
    dealt = _in_order(sources, splitter) if mixing is None else _mixed(sources, splitter, mixing, order)
    return (Split(blocks, subset if splitter.spec.holdout else Subset.ALL) for blocks in dealt if blocks)


def _require_format(file_format: FileFormat, spec: InputProto) -> None:
    """Raise InputError unless the job can read this file.

    Formats with named columns can stand in for each other. Those with ready-made keys cannot.
    """
    named = {"criteo", *GENERAL_FORMATS}
    if spec.format not in ("", file_format.format) and not {spec.format, file_format.format} <= named:
        raise InputError(f"{file_format.path} is in the {file_format.format} format, but this job reads {spec.format}")


@dataclass(frozen=True)
class Splitter:
    """Cuts sources into blocks. It imports Arrow on demand, so a job that reads only text never waits for it."""

    spec: InputProto
    rows: int  # of a block
    inline: bool
    pipe_command: str
    blocks_per_split: int = BLOCKS_PER_SPLIT
    open_streams: int = OPEN_STREAMS
    decoded_bytes: int = 0  # of Parquet at once, if that is more than a few blocks

    def seekable(self, source: Any, file_format: FileFormat) -> _Seekable:
        if file_format.format != TABLE:
            return TextBlocks(file_format, self.rows, self.inline)
        from .arrow_blocks import TableBlocks

        return TableBlocks(source, file_format, self.rows, self.spec)

    def streams(self, source: Any, file_format: FileFormat, rng: random.Random | None, lanes: int) -> list[Stream]:
        if file_format.format not in (TABLE, "parquet"):
            return [(stream_text(file_format, self.rows, self.pipe_command), file_format.rows)]
        from .arrow_blocks import stream_tables
        from .parquet_blocks import stream_parquet

        if isinstance(source, TableStream):
            return [(stream_tables(source, file_format, self.rows, self.spec), file_format.rows)]
        groups = source.numbers if isinstance(source, RowGroups) else range(len(file_format.row_groups))
        file_format = replace(file_format, row_groups=())  # every split would carry them
        read = partial(stream_parquet, file_format, self.rows, self.spec, rng, decoded_bytes=self.decoded_bytes)
        return [(read(run), file_format.rows / lanes) for run in equal_runs(groups, lanes)]


def _in_order(sources: Sequence[Part], splitter: Splitter) -> Iterator[Blocks]:
    streamed = [source for source in sources if source[1].streamed]
    streams = iter(_prepared([splitter.streams(*each, None, 1)[0] for each in streamed], streamed, 1))

    def blocks_of(source: Source, file_format: FileFormat) -> Iterator[Block]:
        if file_format.streamed:
            return next(streams)[0]
        seekable = splitter.seekable(source, file_format)
        return filter(None, map(seekable.block, range(seekable.count)))

    blocks = chain.from_iterable(blocks_of(*source) for source in sources)
    return iter(lambda: tuple(islice(blocks, splitter.blocks_per_split)), ())


def _prepared(streams: list[Stream], sources: Sequence[Part], at_once: int) -> list[Stream]:
    is_remote = any(is_address(file_format.path) for _, file_format in sources)
    return opened_ahead(streams, at_once) if is_remote else streams


def _mixed(
    sources: Sequence[Part],
    splitter: Splitter,
    mixing: random.Random,
    order: random.Random | None,
) -> Iterator[Blocks]:
    """Make splits of blocks from all over the sources. `mixing` decides their contents, and `order` their order."""
    streamed = [source for source in sources if source[1].streamed]
    # Each stream has a generator of its own, so that what it draws does not depend on when it is read.
    lanes = max(OPEN_STREAMS // max(len(streamed), 1), 1)
    streams = [lane for each in streamed for lane in splitter.streams(*each, random.Random(mixing.random()), lanes)]
    mixing.shuffle(streams)
    seekables = [splitter.seekable(source, file_format) for source, file_format in sources if not file_format.streamed]
    starts = list(accumulate((seekable.count for seekable in seekables), initial=0))

    def block(number: int) -> Block:
        source = bisect_right(starts, number) - 1
        return seekables[source].block(number - starts[source])

    strides = _strides(starts[-1], order, splitter.blocks_per_split)
    from_seekables = (tuple(filter(None, map(block, numbers))) for numbers in strides)
    streamed_ratio = sum(rows for _, rows in streams) / splitter.rows / max(starts[-1], 1)
    if lanes == 1:  # the lanes of a file share its generator, so they must begin in turn
        streams = _prepared(streams, streamed, splitter.open_streams)
    arriving = _interleaved(streams, splitter.open_streams)
    from_streams = _buffered_shuffle(arriving, order, splitter.blocks_per_split)
    return _merged(from_seekables, from_streams, streamed_ratio)


def _strides(blocks: int, order: random.Random | None, per_split: int) -> Iterator[range]:
    """Deal blocks out like cards, so that each split has some from every part of the run."""
    firsts = list(range(-(-blocks // per_split)))
    if order is not None:
        order.shuffle(firsts)
    return (range(first, blocks, len(firsts)) for first in firsts)


def _merged(first: Iterator[Blocks], second: Iterator[Blocks], second_per_first: float) -> Iterator[Blocks]:
    """Yield the splits of both, with `second_per_first` of the second's after each of the first's."""
    owed = 0.0
    for split in first:
        yield split
        owed += second_per_first
        while owed >= 1 and (other := next(second, None)):
            owed -= 1
            yield other
    yield from second


def _interleaved(streams: Sequence[Stream], at_once: int) -> Iterator[Block]:
    """Yield the blocks of a few streams at a time, each at a pace that suits its length."""
    reading = [(0.0, number) for number in range(min(len(streams), at_once))]
    waiting = deque(range(len(reading), len(streams)))
    while reading:
        time, number = heapq.heappop(reading)
        blocks, rows = streams[number]
        if block := next(blocks, None):
            heapq.heappush(reading, (time + 1 / rows, number))
            yield block
        elif waiting:
            heapq.heappush(reading, (time, waiting.popleft()))


def _buffered_shuffle(arriving: Iterable[Block], order: random.Random | None, per_split: int) -> Iterator[Blocks]:
    """Mix as much as a buffer holds. The next buffer fills as this one leaves, so splits come at a steady pace."""
    leaving: deque[Blocks] = deque()
    filling: list[Block] = []
    size = 0

    def dealt() -> list[Blocks]:
        filling.sort(key=lambda block: (block.file_format.path, block.start))
        return [tuple(filling[number] for number in numbers) for numbers in _strides(len(filling), order, per_split)]

    for block in arriving:
        filling.append(block)
        size += block.carried_bytes
        if size >= _SHUFFLED_BYTES:
            while leaving:
                yield leaving.popleft()
            leaving.extend(dealt())
            filling = []
            size = 0
        if leaving and len(filling) % per_split == 0:
            yield leaving.popleft()
    yield from leaving
    yield from dealt()
