"""Deciding who reads a lease, and having others than its trainer do so while that is busy with the one before."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field

from ..coordinator.worker_group import WorkerGroup
from ..messages import Lease


@dataclass
class ReadAhead:
    """Starts the reading of leases, and adds references to its results to them. It waits for nothing.

    The trainers take leases in groups of `group_size`, numbered in the order of their ranks.
    """

    workers: WorkerGroup
    group_size: int
    is_visible: bool  # whether every trainer can read the input
    is_remote: bool  # whether any of it is at an address
    uses_streamer: bool  # whether the streamer reads the streams, and not the groups' first trainers
    patience_s: float = math.inf  # for a stream to reach a lease, before that is handed back
    _turns: Counter[int] = field(default_factory=Counter)

    @property
    def readers(self) -> int:
        """How many streams can be read at once."""
        return 1 if self.uses_streamer else len(self.workers.trainers) // self.group_size

    @property
    def names_following(self) -> bool:
        """Whether a lease of ranges should name its trainer's next. Local files are quick enough without."""
        return self.is_remote and self.is_visible and self.group_size == 1

    def reader_for(self, group: int) -> int:
        """Return the number of the reader that would begin a stream for this group."""
        return 0 if self.uses_streamer else group

    def of_ranges(self, lease: Lease, group: int) -> Lease:
        """Start on a lease that lists its ranges."""
        if not self.is_visible:
            lease = lease._replace(fetched=self.workers.streamer.fetch(lease.split, True, math.inf))
        return self._parsed_once(lease, group)

    def of_stream(self, lease: Lease, group: int, reader: int, *, by_reference: bool) -> Lease:
        """Start on a lease of a stream that this reader has begun.

        Unless `by_reference`, a lone trainer reads its own stream unasked, which saves a call.
        """
        if reader == group and self.group_size == 1 and not (self.uses_streamer or by_reference):
            return lease
        stub = self.workers.streamer if self.uses_streamer else self.workers.reader(reader * self.group_size)
        fetched = stub.fetch(lease.split, not self.is_visible, self.patience_s)
        return self._parsed_once(lease._replace(fetched=fetched), group)

    def _parsed_once(self, lease: Lease, group: int) -> Lease:
        """Have the trainers of a group take turns to parse a lease for all of them."""
        if self.group_size == 1:
            return lease
        rank = group * self.group_size + self._turns[group] % self.group_size
        self._turns[group] += 1
        return lease._replace(parsed=self.workers.reader(rank).parse(lease))
