"""Dealing the input out as splits, in order or shuffled."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from ..protos.errors import InputError
from ..protos.input_pb2 import InputProto
from .cuts import Split, TableCuts, TextCuts, stream_parquet, stream_text
from .layout import TABLE, Layout
from .survey import survey

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["Split", "estimate_rows", "splits"]

_USUAL_ROWS, _FEWEST_ROWS, _FEWEST_SPLITS = 16_384, 512, 16
_OPEN_STREAMS = 4
_SHUFFLED_BYTES = 1 << 26


def estimate_rows(paths: Sequence[str | pa.Table], spec: InputProto, *, pipe_command: str = "") -> int:
    """About how many rows these files or tables hold, from a small part of each."""
    return sum(survey(path, spec.format, pipe_command).rows for path in paths)


def splits(
    paths: Sequence[str | pa.Table],
    spec: InputProto,
    *,
    shuffle_seed: int | None = None,
    inline: bool = False,
    pipe_command: str = "",
) -> Iterator[Split]:
    """Every row of these files or tables in exactly one split: in order, or shuffled repeatably by a seed.

    With `inline` every split carries its bytes, for a node that cannot see the files.
    """
    sources = [(path, layout) for path in paths if (layout := survey(path, spec.format, pipe_command)).rows]
    total = sum(layout.rows for _, layout in sources)
    rows = min(max(total // _FEWEST_SPLITS, _FEWEST_ROWS), _USUAL_ROWS)
    chance = None if shuffle_seed is None else random.Random(shuffle_seed)
    streams: list[Iterator[Split]] = []
    pieces: list[tuple[TableCuts | TextCuts, int]] = []
    for source, layout in sources:
        _require_format(layout, spec)
        if layout.format == "parquet":
            streams.append(stream_parquet(layout, rows, spec, chance))
        elif layout.streamed:
            streams.append(stream_text(layout, rows, pipe_command))
        else:
            cuts = TableCuts(source, layout, rows, spec) if layout.format == TABLE else TextCuts(layout, rows, inline)
            pieces += [(cuts, index) for index in range(cuts.count)]
        if chance is None:
            yield from streams.pop() if streams else _cut(pieces)
            pieces.clear()
    if chance is not None:
        chance.shuffle(streams)
        chance.shuffle(pieces)
        streamed_share = sum(layout.rows for _, layout in sources if layout.streamed) / rows / max(len(pieces), 1)
        yield from _merged(_cut(pieces), _shuffled(_interleaved(streams), chance), streamed_share)


def _require_format(layout: Layout, spec: InputProto) -> None:
    """Formats with named columns can stand in for each other. Those with ready-made keys cannot."""
    named = {"criteo", "csv", "parquet", TABLE}
    if spec.format not in ("", layout.format) and not {spec.format, layout.format} <= named:
        raise InputError(f"{layout.path} is in the {layout.format} format, but this job reads {spec.format}")


def _cut(pieces: Iterable[tuple[TableCuts | TextCuts, int]]) -> Iterator[Split]:
    return (split for cuts, index in pieces if (split := cuts.split(index)).start < split.stop)


def _merged(first: Iterator[Split], second: Iterator[Split], second_per_first: float) -> Iterator[Split]:
    owed = 0.0
    for split in first:
        yield split
        owed += second_per_first
        while owed >= 1 and (other := next(second, None)):
            owed -= 1
            yield other
    yield from second


def _interleaved(streams: Sequence[Iterator[Split]]) -> Iterator[Split]:
    reading, waiting = deque(streams[:_OPEN_STREAMS]), deque(streams[_OPEN_STREAMS:])
    while reading:
        if split := next(reading[0], None):
            reading.rotate(-1)
            yield split
        else:
            reading.popleft()
            if waiting:
                reading.append(waiting.popleft())


def _shuffled(arriving: Iterable[Split], chance: random.Random) -> Iterator[Split]:
    held: list[Split] = []
    size = 0
    for split in arriving:
        held.insert(chance.randint(0, len(held)), split)
        size += len(split.data or b"")
        while size > _SHUFFLED_BYTES:
            leaving = held.pop(chance.randrange(len(held)))
            size -= len(leaving.data or b"")
            yield leaving
    yield from held
