"""Opening files at addresses before their turn, so that many small ones do not cost one round trip after another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from .text_blocks import Block, Stream

_FILES_AHEAD = 16
_ROWS_AHEAD = 1 << 16  # no further file is opened once those that wait have this many


def opened_ahead(streams: Sequence[Stream], at_once: int) -> list[Stream]:
    """Return streams that give the same blocks. Reading from one has threads fetch the first blocks of the next.

    They must be begun in order. The first `at_once` are opened together.
    """
    pool = ThreadPoolExecutor(_FILES_AHEAD, "rayps read-ahead")  # its threads end when nothing refers to it
    firsts: dict[int, Future[list[Block]]] = {}

    def open_from(first: int) -> None:
        rows = 0.0
        for number in range(first, min(first + _FILES_AHEAD, len(streams))):
            if number not in firsts:
                firsts[number] = pool.submit(list, islice(streams[number][0], 1))
            rows += streams[number][1] if number > first else 0
            if rows >= _ROWS_AHEAD and number + 1 >= at_once:
                return

    def blocks(number: int) -> Iterator[Block]:
        open_from(number)
        yield from firsts.pop(number).result()
        yield from streams[number][0]

    return [(blocks(number), rows) for number, (_, rows) in enumerate(streams)]
