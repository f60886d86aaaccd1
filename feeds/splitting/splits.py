"""Dealing the input out as splits, in order or shuffled."""

from __future__ import annotations

import enum
import heapq
import random
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from typing import Protocol

from ...protos.errors import InputError
from ...protos.input_pb2 import InputProto
from ..detection.file_format import TABLE, FileFormat
from ..detection.inspect import inspect_file
from ..sources import Source, TableStream
from .text_blocks import PIECES, Block, TextCuts, stream_text

_USUAL_ROWS = 16_384
_FEWEST_ROWS = 512
_FEWEST_SPLITS = 16
_OPEN_STREAMS = 4
_SHUFFLED_BYTES = 1 << 25

Pieces = tuple[Block, ...]
Stream = tuple[Iterator[Block], float]  # with about how many rows it has


class Subset(enum.Enum):
    """Which of the rows to read, where `InputProto.holdout` keeps some back."""

    ALL = enum.auto()
    TRAINING = enum.auto()
    HELD_OUT = enum.auto()


@dataclass(frozen=True)
class Split:
    """What a reader turns into one batch."""

    pieces: Pieces
    part: Subset = Subset.ALL


class _Cuts(Protocol):
    count: int

    def piece(self, index: int) -> Block: ...


def estimate_rows(paths: Sequence[Source], spec: InputProto, *, pipe_command: str = "") -> int:
    """About how many rows these files or tables hold, from a small part of each. Held-out rows count."""
    return sum(inspect_file(path, spec.format, pipe_command).rows for path in paths)


def splits(
    paths: Sequence[Source],
    spec: InputProto,
    *,
    shuffle_seed: int | None = None,
    inline: bool = False,
    pipe_command: str = "",
    part: Subset = Subset.ALL,
) -> Iterator[Split]:
    """Every row of these files or tables in exactly one split: in order, or shuffled repeatably by a seed.

    A shuffled split is made of pieces from all over the input, so sorted input gives mixed splits.
    With `inline` every split carries its bytes, for a node that cannot see the files.
    Each row is in the same `part` whatever the seed, given the same paths and spec.
    """
    if not 0 <= spec.holdout < 1:
        raise InputError(f"input.holdout is a share of the rows, at least 0 and below 1, not {spec.holdout:g}")
    if part is Subset.HELD_OUT and not spec.holdout:
        return
    part = part if spec.holdout else Subset.ALL
    order = None if shuffle_seed is None else random.Random(shuffle_seed)
    # A row is held out by its place in its split, so then the seed may change only the order of the splits.
    mixing = order if part is Subset.ALL else random.Random(0) if spec.shuffle else None
    sources = [(path, layout) for path in paths if (layout := inspect_file(path, spec.format, pipe_command)).rows]
    for _, layout in sources:
        _require_format(layout, spec)
    total = sum(layout.rows for _, layout in sources)
    cutter = _Cutter(spec, min(max(total // _FEWEST_SPLITS, _FEWEST_ROWS), _USUAL_ROWS) // PIECES, inline, pipe_command)
    dealt = _in_order(sources, cutter) if mixing is None else _mixed(sources, cutter, mixing, order)
    yield from (Split(pieces, part) for pieces in dealt if pieces)


def _require_format(layout: FileFormat, spec: InputProto) -> None:
    """Formats with named columns can stand in for each other. Those with ready-made keys cannot."""
    named = {"criteo", "csv", "parquet", TABLE}
    if spec.format not in ("", layout.format) and not {spec.format, layout.format} <= named:
        raise InputError(f"{layout.path} is in the {layout.format} format, but this job reads {spec.format}")


@dataclass(frozen=True)
class _Cutter:
    """Arrow is imported on demand: a job that reads only text never waits for it."""

    spec: InputProto
    rows: int  # of a piece
    inline: bool
    pipe_command: str

    def cuts(self, source: Source, layout: FileFormat) -> _Cuts:
        if layout.format != TABLE:
            return TextCuts(layout, self.rows, self.inline)
        from .arrow_blocks import TableCuts

        return TableCuts(source, layout, self.rows, self.spec)

    def streams(self, source: Source, layout: FileFormat, chance: random.Random | None, lanes: int) -> list[Stream]:
        if layout.format not in (TABLE, "parquet"):
            return [(stream_text(layout, self.rows, self.pipe_command), layout.rows)]
        from .arrow_blocks import stream_parquet, stream_tables

        if isinstance(source, TableStream):
            return [(stream_tables(source, layout, self.rows, self.spec), layout.rows)]
        job = layout, self.rows, self.spec, chance
        return [(stream_parquet(*job, lane, lanes), layout.rows / lanes) for lane in range(lanes)]


def _in_order(sources: Sequence[tuple[Source, FileFormat]], cutter: _Cutter) -> Iterator[Pieces]:
    def pieces_of(source: Source, layout: FileFormat) -> Iterator[Block]:
        if layout.streamed:
            return cutter.streams(source, layout, None, 1)[0][0]
        cuts = cutter.cuts(source, layout)
        return filter(None, map(cuts.piece, range(cuts.count)))

    pieces = chain.from_iterable(pieces_of(*source) for source in sources)
    return iter(lambda: tuple(islice(pieces, PIECES)), ())


def _mixed(
    sources: Sequence[tuple[Source, FileFormat]], cutter: _Cutter, mixing: random.Random, order: random.Random | None
) -> Iterator[Pieces]:
    streamed = [source for source in sources if source[1].streamed]
    # Each stream has a generator of its own, so that what it draws does not depend on when it is read.
    lanes = max(_OPEN_STREAMS // max(len(streamed), 1), 1)
    streams = [lane for each in streamed for lane in cutter.streams(*each, random.Random(mixing.random()), lanes)]
    mixing.shuffle(streams)
    every = [cutter.cuts(source, layout) for source, layout in sources if not layout.streamed]
    starts = list(accumulate((cuts.count for cuts in every), initial=0))

    def piece(number: int) -> Block:
        source = bisect_right(starts, number) - 1
        return every[source].piece(number - starts[source])

    sought = (tuple(filter(None, map(piece, numbers))) for numbers in _strides(starts[-1], order))
    streamed_per_sought = sum(rows for _, rows in streams) / cutter.rows / max(starts[-1], 1)
    return _merged(sought, _windows(_interleaved(streams), order), streamed_per_sought)


def _strides(pieces: int, order: random.Random | None) -> Iterator[range]:
    """Deal pieces out like cards, so that each split has some from every part of the run."""
    firsts = list(range(-(-pieces // PIECES)))
    if order is not None:
        order.shuffle(firsts)
    return (range(first, pieces, len(firsts)) for first in firsts)


def _merged(first: Iterator[Pieces], second: Iterator[Pieces], second_per_first: float) -> Iterator[Pieces]:
    owed = 0.0
    for split in first:
        yield split
        owed += second_per_first
        while owed >= 1 and (other := next(second, None)):
            owed -= 1
            yield other
    yield from second


def _interleaved(streams: Sequence[Stream]) -> Iterator[Block]:
    """A few streams at a time, each at a pace that suits its length."""
    reading = [(0.0, number) for number in range(min(len(streams), _OPEN_STREAMS))]
    waiting = deque(range(len(reading), len(streams)))
    while reading:
        time, number = heapq.heappop(reading)
        pieces, rows = streams[number]
        if piece := next(pieces, None):
            heapq.heappush(reading, (time + 1 / rows, number))
            yield piece
        elif waiting:
            heapq.heappush(reading, (time, waiting.popleft()))


def _windows(arriving: Iterable[Block], order: random.Random | None) -> Iterator[Pieces]:
    """Mix as much as a buffer holds. The next window fills as this one leaves, so splits come at a steady pace."""
    leaving: deque[Pieces] = deque()
    window: list[Block] = []
    size = 0

    def dealt() -> list[Pieces]:
        window.sort(key=lambda piece: (piece.layout.path, piece.start))
        return [tuple(window[number] for number in numbers) for numbers in _strides(len(window), order)]

    for piece in arriving:
        window.append(piece)
        size += len(piece.data or b"")
        if size >= _SHUFFLED_BYTES:
            while leaving:
                yield leaving.popleft()
            leaving.extend(dealt())
            window = []
            size = 0
        if leaving and len(window) % PIECES == 0:
            yield leaving.popleft()
    yield from leaving
    yield from dealt()
