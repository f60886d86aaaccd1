"""Taking a stream's splits by their numbers, although it can make them only in order."""

from __future__ import annotations

import enum
import math
import time
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from ..references import Reference
from .plan import SplitStream
from .splits import Split

_KEPT_LENGTHS = 4096
_OPEN_CURSORS = 2  # one for training, and one for a test at a pause
_KEPT_SPLITS = 5


class StreamSplit(NamedTuple):
    """A split that is known by its number in a stream. `key` tells the stream from the job's others."""

    key: Hashable
    stream: Reference[SplitStream]
    number: int


class Absent(enum.Enum):
    """Why a stream did not give a split."""

    PAST_THE_END = enum.auto()
    NOT_YET = enum.auto()  # it is still reading up to there, so ask again


class _Cursor:
    """A place in one stream. It keeps the last splits that it passed over, for requests that come out of order."""

    def __init__(self, stream: SplitStream) -> None:
        self.next = 0
        self.has_ended = False
        self.passed: dict[int, Split] = {}
        self._splits = stream.splits()
        self._awaited: int | None = None  # the first that was answered with NOT_YET
        self._failure: Exception | None = None

    def take(self, number: int, deadline: float) -> Split | Absent:
        wanted = number if self._awaited is None or deadline == math.inf else min(number, self._awaited)
        while self.next <= wanted and not self.has_ended:
            self._advance()
            if self.next < wanted and time.monotonic() > deadline:
                break
        # Later splits wait for the awaited one, so that a slow start does not change the order of training.
        if wanted < number or (self.next <= wanted and not self.has_ended):
            self._awaited = wanted
            return Absent.NOT_YET
        self._awaited = None
        return self.passed.pop(number, Absent.PAST_THE_END)

    def prepare(self, number: int) -> None:
        if self.next == number and not self.has_ended:
            with suppress(Exception):  # `take` will raise it
                self._advance()

    def _advance(self) -> None:
        if self._failure:  # a generator that has raised would seem to have ended
            raise self._failure
        try:
            self.passed[self.next] = next(self._splits)
        except StopIteration:
            self.has_ended = True
            return
        except Exception as error:
            self._failure = error
            raise
        if len(self.passed) > _KEPT_SPLITS:
            del self.passed[min(self.passed)]
        self.next += 1


class Cursors:
    """The streams that one process is reading. It is not thread-safe."""

    def __init__(self) -> None:
        self._open: dict[Hashable, _Cursor] = {}  # the last used comes last
        self._lengths: dict[Hashable, int] = {}

    def take(self, split: StreamSplit, patience_s: float = math.inf) -> Split | Absent:
        """Read a stream up to a split, from its start if need be, or give up for now after `patience_s`.

        Raises InputError if the stream cannot be read.
        """
        if split.number >= self._lengths.get(split.key, math.inf):
            return Absent.PAST_THE_END
        cursor = self._open.pop(split.key, None)
        if cursor is None or (split.number < cursor.next and split.number not in cursor.passed):
            unfinished = [(key, each) for key, each in self._open.items() if not each.has_ended]
            self._open = dict(unfinished[1 - _OPEN_CURSORS :])
            cursor = _Cursor(split.stream.result())
        self._open[split.key] = cursor
        taken = cursor.take(split.number, time.monotonic() + patience_s)
        if cursor.has_ended:
            self._lengths[split.key] = cursor.next
            if len(self._lengths) > _KEPT_LENGTHS:  # a followed folder brings new streams for ever
                del self._lengths[next(iter(self._lengths))]
        return taken

    def prepare_next(self, split: StreamSplit) -> None:
        """Make the split after one that has just been taken, unless that has been done."""
        if cursor := self._open.get(split.key):
            cursor.prepare(split.number + 1)
