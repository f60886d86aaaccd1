"""Choosing which lease of a pass each group of trainers gets next, at a cost that does not grow with their number."""

from __future__ import annotations

import heapq
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, Protocol, cast

from ...feeds.references import Reference
from ...feeds.splitting.cursors import Absent, StreamSplit
from ...feeds.splitting.plan import SplitStream
from ...feeds.splitting.splits import Split
from ..messages import Lease
from .read_ahead import ReadAhead

_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly between 0 and 1


class Dealer(Protocol):
    """Deals one pass, or what a saved position leaves of it."""

    def take(self, group: int) -> Lease | None:
        """Return the next lease for a group, or None if none is left."""

    def note(self, lease: Lease, absent: Absent | None) -> None:
        """Take note of a lease's reply."""

    def is_dry(self) -> bool:
        """Whether it is known that no lease is left."""

    def position(self) -> dict[str, Any]:
        """Return how many leases were `dealt`, and the `unfinished` ones to deal again, each with its rows to skip."""


class RangeDealer:
    """The `Dealer` of splits that list their ranges, which any group can read.

    Where reading takes a while, each group's next lease is reserved for it. At the end of the pass any may take those.
    """

    def __init__(
        self, splits: Iterator[Split], pass_number: int, position: Mapping[str, Any], read_ahead: ReadAhead
    ) -> None:
        self._read_ahead = read_ahead
        self._dealt = position.get("dealt", 0)
        self._returned: dict[int, int] = dict(position.get("unfinished", ()))  # the rows to skip, by lease number
        self._leases = (
            Lease(pass_number, number, split, self._returned.get(number, 0))
            for number, split in enumerate(splits)
            if number >= self._dealt or number in self._returned
        )
        self._next = next(self._leases, None)
        self._reserved: dict[int, Lease] = {}  # by the group that has been told to fetch it

    def take(self, group: int) -> Lease | None:
        lease = self._reserved.pop(group, None) or self._draw()
        if lease is None and self._reserved:
            lease = self._reserved.popitem()[1]
        if lease is None:
            return None
        del self._returned[lease.number]
        if self._read_ahead.names_following and (following := self._draw()):
            self._reserved[group] = following
            lease = lease._replace(following=cast(Split, following.split))
        return self._read_ahead.of_ranges(lease, group)

    def note(self, lease: Lease, absent: Absent | None) -> None:
        """Do nothing, since no such split is ever absent."""

    def is_dry(self) -> bool:
        return self._next is None and not self._reserved

    def position(self) -> dict[str, Any]:
        return {"dealt": self._dealt, "unfinished": sorted(self._returned.items())}

    def _draw(self) -> Lease | None:
        """Return the pass's next lease, which counts as unfinished until a group has it."""
        lease = self._next
        if lease and lease.number >= self._dealt:
            self._dealt = lease.number + 1
            self._returned[lease.number] = 0
        self._next = next(self._leases, None)
        return lease


class _Stream:
    """How far one stream has been dealt."""

    def __init__(self, number: int, rows: int, dealt: int) -> None:
        self.number = number
        self.rows = max(rows, 1)
        self.dealt = dealt
        self.returned: list[tuple[int, int]] = []  # a heap of splits to deal again, with the rows to skip
        self.has_ended = False  # a lease has proved to lie past its end
        self.is_open = False  # it has been begun, and is not dry
        self.is_seeking = dealt > 0  # its reader is still on the way to a saved position
        self.reader = 0  # the group that reads it
        self.feeds_others = False  # a group other than its reader has taken a lease
        self.reference: Reference[SplitStream] | None = None  # by which leases name it

    @property
    def is_dry(self) -> bool:
        return self.has_ended and not self.returned

    def next_split(self) -> tuple[int, int]:
        """Return the index of the split to deal now, and its rows to skip. Returned splits come first."""
        if self.returned:
            return heapq.heappop(self.returned)
        self.dealt += 1
        return self.dealt - 1, 0


class StreamDealer:
    """The `Dealer` of streams. Split i of stream s is lease `i * streams + s`.

    A group reads one stream after another. Once all have been begun, a group without one takes leases from the open
    streams in turn, so that all groups finish together. A stream's length is known only when a lease proves to lie
    past its end.
    """

    def __init__(
        self,
        streams: Sequence[SplitStream],
        pass_number: int,
        position: Mapping[str, Any],
        read_ahead: ReadAhead,
        *,
        key: Hashable,
        share: Callable[[SplitStream], Reference[SplitStream]],
    ) -> None:
        self._sources = streams
        self._pass_number = pass_number
        self._read_ahead = read_ahead
        self._key = key
        self._share = share
        dealt = position.get("dealt_by_stream") or [position.get("dealt", 0)] * len(streams)
        self._streams = [_Stream(number, streams[number].rows, count) for number, count in enumerate(dealt)]
        for lease_number, skip in sorted(position.get("unfinished", ())):
            index, number = divmod(lease_number, len(streams))
            self._streams[number].returned.append((index, skip))
        for number in position.get("ended_streams", ()):
            self._streams[number].has_ended = not self._streams[number].returned
        self._waiting = deque(stream for stream in self._streams if not stream.is_dry)  # for a reader
        self._open: list[_Stream] = []
        self._own: dict[int, _Stream] = {}  # by reader
        self._running_rows: list[int] = []  # running totals over the open streams; emptied when those change
        self._turns = 0

    def take(self, group: int) -> Lease | None:
        stream = self._stream_for(group)
        if stream is None:
            return None
        index, skip = stream.next_split()
        self._open_or_close(stream)
        if stream.reference is None:
            stream.reference = self._share(self._sources[stream.number])
        if group != stream.reader:
            stream.feeds_others = True
        split = StreamSplit((self._key, stream.number), stream.reference, index)
        lease = Lease(self._pass_number, index * len(self._streams) + stream.number, split, skip)
        # Where others wait for the stream, its reader must wait in line: it would pass their splits and drop them.
        # A seeking stream answers by the clock, and only a reference repeats that answer to a restarted trainer.
        by_reference = stream.feeds_others or stream.is_seeking
        return self._read_ahead.of_stream(lease, group, stream.reader, by_reference=by_reference)

    def note(self, lease: Lease, absent: Absent | None) -> None:
        index, number = divmod(lease.number, len(self._streams))
        stream = self._streams[number]
        if absent is Absent.NOT_YET:
            heapq.heappush(stream.returned, (index, lease.skip))
        elif absent is Absent.PAST_THE_END:
            stream.has_ended = True
        else:
            stream.is_seeking = False
        self._open_or_close(stream)

    def is_dry(self) -> bool:
        return not (self._open or self._waiting)

    def position(self) -> dict[str, Any]:
        count = len(self._streams)
        returned = [(index * count + each.number, skip) for each in self._streams for index, skip in each.returned]
        return {
            "dealt": sum(stream.dealt for stream in self._streams),
            "unfinished": sorted(returned),
            "dealt_by_stream": [stream.dealt for stream in self._streams],
            "ended_streams": [stream.number for stream in self._streams if stream.has_ended],
        }

    def _stream_for(self, group: int) -> _Stream | None:
        """Return the stream that a group's next lease comes from, or None if all are dry."""
        reader = self._read_ahead.reader_for(group)
        own = self._own.get(reader)
        if (own is None or own.is_dry) and self._waiting:
            return self._begin_next(reader)
        # Where streams are fewer than readers, every group takes from all of them, so that they end together.
        if own and not own.is_dry and len(self._streams) >= self._read_ahead.readers:
            return own
        return self._next_in_turn() if self._open else None

    def _begin_next(self, reader: int) -> _Stream:
        stream = self._waiting.popleft()
        stream.reader = reader
        self._own[reader] = stream
        return stream

    def _next_in_turn(self) -> _Stream:
        """Choose each open stream as often as its length asks, so that they stay mixed until they end together."""
        self._running_rows = self._running_rows or list(accumulate(stream.rows for stream in self._open))
        self._turns += 1
        row = self._turns * _GOLDEN_RATIO % 1 * self._running_rows[-1]
        return self._open[bisect_right(self._running_rows, row)]

    def _open_or_close(self, stream: _Stream) -> None:
        """Keep a begun stream among the open ones for as long as it has leases."""
        has_leases = not stream.is_dry
        if stream.is_open == has_leases:
            return
        stream.is_open = has_leases
        self._running_rows = []
        if stream.is_open:
            self._open.append(stream)
        else:
            self._open.remove(stream)
