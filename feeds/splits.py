"""Cutting the input into pieces that any trainer can read by itself."""

from __future__ import annotations

import os
import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ..protos.input_pb2 import InputProto
from .layout import Layout, finish_line, survey
from .sources import open_bytes

_USUAL_ROWS, _FEWEST_ROWS, _MOST_ROWS = 16_384, 512, 65_536
_FEWEST_SPLITS = 16
_MOST_BYTES = 1 << 24
_OPEN_STREAMS = 4
_SHUFFLED_BYTES = 1 << 26


@dataclass(frozen=True)
class Split:
    """Whole rows of one file: bytes `start` to `stop` of it, after any decompression."""

    layout: Layout
    start: int
    stop: int
    data: bytes | None = field(default=None, repr=False)  # None: the reader opens the file
    lines_before: int | None = None  # known for streams, which cannot be read again to place an error


def estimate_rows(paths: Sequence[str], spec: InputProto, *, pipe_command: str = "") -> int:
    """About how many rows there are, from the start of each file."""
    return sum(survey(path, spec.format, pipe_command).rows for path in paths)


def splits(
    paths: Sequence[str],
    spec: InputProto,
    *,
    shuffle_seed: int | None = None,
    inline: bool = False,
    pipe_command: str = "",
) -> Iterator[Split]:
    """Every row in exactly one split: in file order, or shuffled repeatably by a seed.

    With `inline` every split carries its bytes, for a node that cannot see the files.
    """
    layouts = [layout for path in paths if (layout := survey(path, spec.format, pipe_command)).rows]
    rows = min(max(sum(layout.rows for layout in layouts) // _FEWEST_SPLITS, _FEWEST_ROWS), _USUAL_ROWS)
    files = [_Stream(each, rows, pipe_command) if each.streamed else _Ranges(each, rows, inline) for each in layouts]
    if shuffle_seed is None:
        for file in files:
            yield from file
        return
    chance = random.Random(shuffle_seed)
    streams = [file for file in files if isinstance(file, _Stream)]
    ranges = [(file, index) for file in files if isinstance(file, _Ranges) for index in range(file.count)]
    chance.shuffle(streams)
    chance.shuffle(ranges)
    streamed_share = sum(file.layout.rows for file in streams) / rows / max(len(ranges), 1)
    streamed, owed = _shuffled(_interleaved(streams), chance), 0.0
    for file, index in ranges:
        owed += streamed_share
        while owed >= 1 and (split := next(streamed, None)):
            owed -= 1
            yield split
        yield from file.split(index)
    yield from streamed


def _bytes_for(layout: Layout, rows: int) -> int:
    return min(round(rows * layout.row_bytes), _MOST_BYTES)


class _Ranges:
    """A plain file, cut at the first row's end after each multiple of a size."""

    def __init__(self, layout: Layout, rows: int, inline: bool) -> None:
        self.layout, self._inline = layout, inline
        self._size = os.path.getsize(layout.path) - layout.start
        self.count = max(round(self._size / _bytes_for(layout, rows)), 1)

    def __iter__(self) -> Iterator[Split]:
        for index in range(self.count):
            yield from self.split(index)

    def split(self, index: int) -> Iterator[Split]:
        """The split of this number, unless one long row covers all of it."""
        start, stop, data = self._cut(index), self._cut(index + 1), None
        if self._inline:
            with open_bytes(self.layout.path) as file:
                file.seek(start)
                data = file.read(stop - start)
        if start < stop:
            yield Split(self.layout, start, stop, data)

    def _cut(self, index: int) -> int:
        place = self.layout.start + self._size * index // self.count
        if index in (0, self.count):
            return place
        with open_bytes(self.layout.path) as file:
            file.seek(place)
            return place + len(finish_line(file, self.layout.path))


@dataclass
class _Stream:
    """A file that can only be read from its start."""

    layout: Layout
    rows: int
    pipe_command: str

    def __iter__(self) -> Iterator[Split]:
        layout, start = self.layout, self.layout.start
        with open_bytes(layout.path, self.pipe_command) as stream:
            lines = stream.read(start).count(b"\n")
            while data := stream.read(_bytes_for(layout, self.rows)) + finish_line(stream, layout.path):
                yield Split(layout, start, start + len(data), data, lines)
                start, lines = start + len(data), lines + data.count(b"\n")


def _interleaved(streams: Sequence[_Stream]) -> Iterator[Split]:
    waiting = deque(streams)
    reading = deque(iter(waiting.popleft()) for _ in streams[:_OPEN_STREAMS])
    while reading:
        if split := next(reading[0], None):
            reading.rotate(-1)
            yield split
        else:
            reading.popleft()
            if waiting:
                reading.append(iter(waiting.popleft()))


def _shuffled(arriving: Iterable[Split], chance: random.Random) -> Iterator[Split]:
    held: list[Split] = []
    size = 0
    for split in arriving:
        held.insert(chance.randint(0, len(held)), split)
        size += split.stop - split.start
        while size > _SHUFFLED_BYTES:
            leaving = held.pop(chance.randrange(len(held)))
            size -= leaving.stop - leaving.start
            yield leaving
    yield from held
