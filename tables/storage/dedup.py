"""Remembers which pushes a shard has applied, in fixed space, because retries repeat and reorder calls."""

import itertools
import secrets
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SENDERS = 4096
MAX_IN_FLIGHT = 32
DEDUP_WORDS = 3 * SENDERS

_WINDOW = (1 << MAX_IN_FLIGHT) - 1


class RequestId(NamedTuple):
    """Names one push. A sender has at most MAX_IN_FLIGHT unanswered, so any older one has been applied."""

    sender: int
    sequence: int


def request_ids() -> Iterator[RequestId]:
    """The request_ids of a new sender."""
    return map(RequestId, itertools.repeat(secrets.randbits(63) | 1), itertools.count(1))


class DedupLog:
    """For each recent sender, one word: its highest sequence number, and a bit for that and each of the 31 before."""

    def __init__(self, words: NDArray[np.uint64]) -> None:
        self._senders, self._marks, self._last_heard = words.reshape(3, SENDERS)

    def contains(self, request_id: RequestId) -> bool:
        place = self._place_of(request_id.sender)
        if place is None:
            return False
        age, seen = self._age(place, request_id)
        return age >= MAX_IN_FLIGHT or (age >= 0 and bool(seen >> age & 1))

    def record(self, request_id: RequestId) -> None:
        """May be repeated, or cut short and then repeated."""
        place = self._place_of(request_id.sender)
        if place is None:
            place = int(self._last_heard.argmin())
            self._senders[place] = 0
            self._marks[place] = (request_id.sequence & _WINDOW) << MAX_IN_FLIGHT
            self._senders[place] = request_id.sender
        age, seen = self._age(place, request_id)
        highest, seen = (request_id.sequence + age, seen) if age >= 0 else (request_id.sequence, seen << min(-age, 64))
        self._marks[place] = (highest & _WINDOW) << MAX_IN_FLIGHT | (seen | 1 << max(age, 0)) & _WINDOW
        self._last_heard[place] = time.monotonic_ns()

    def _place_of(self, sender: int) -> int | None:
        place = int((self._senders == sender).argmax())
        return place if self._senders[place] == sender else None

    def _age(self, place: int, request_id: RequestId) -> tuple[int, int]:
        """How far the request_id lies behind the highest (the numbers wrap), and the bits."""
        highest, seen = divmod(int(self._marks[place]), 1 << MAX_IN_FLIGHT)
        half = 1 << MAX_IN_FLIGHT - 1
        return (highest - request_id.sequence + half & _WINDOW) - half, seen
