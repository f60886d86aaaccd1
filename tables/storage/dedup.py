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
    """Return the request ids of a new sender, in order."""
    return map(RequestId, itertools.repeat(secrets.randbits(63) | 1), itertools.count(1))


class DedupLog:
    """The pushes that have been applied, in DEDUP_WORDS words of the caller's, who also does the locking.

    Each recent sender has one word: its highest sequence number, and a bit for that and each of the 31 before. A new
    sender takes the slot of the one that has been silent longest.
    """

    def __init__(self, words: NDArray[np.uint64]) -> None:
        self._senders, self._windows, self._last_heard = words.reshape(3, SENDERS)

    def contains(self, request_id: RequestId) -> bool:
        """Return whether this push has been applied."""
        slot = self._slot_of(request_id.sender)
        if slot is None:
            return False
        age, seen = self._age(slot, request_id)
        return age >= MAX_IN_FLIGHT or (age >= 0 and bool(seen >> age & 1))

    def record(self, request_id: RequestId) -> None:
        """Note that a push has been applied. May be repeated, or cut short and then repeated."""
        slot = self._slot_of(request_id.sender)
        if slot is None:
            slot = int(self._last_heard.argmin())
            self._senders[slot] = 0
            self._windows[slot] = (request_id.sequence & _WINDOW) << MAX_IN_FLIGHT
            self._senders[slot] = request_id.sender
        age, seen = self._age(slot, request_id)
        if age < 0:  # a new highest number, to which the window slides
            seen <<= min(-age, 64)
            age = 0
        highest = request_id.sequence + age
        self._windows[slot] = (highest & _WINDOW) << MAX_IN_FLIGHT | (seen | 1 << age) & _WINDOW
        self._last_heard[slot] = time.monotonic_ns()

    def entries(self) -> NDArray[np.uint64]:
        """Return a copy of the senders and their words, [2, senders], the longest silent first."""
        used = np.flatnonzero(self._senders)
        used = used[self._last_heard[used].argsort()]
        return np.stack([self._senders[used], self._windows[used]])

    def replace(self, entries: NDArray[np.uint64]) -> None:
        """Take on another log's `entries`."""
        count = entries.shape[1]
        self._senders[count:] = 0
        self._last_heard[count:] = 0
        self._senders[:count], self._windows[:count] = entries
        self._last_heard[:count] = np.arange(1, count + 1)  # another machine's times mean nothing here

    @classmethod
    def of(cls, entries: NDArray[np.uint64]) -> "DedupLog":
        log = cls(np.zeros(DEDUP_WORDS, np.uint64))
        log.replace(entries)
        return log

    def _slot_of(self, sender: int) -> int | None:
        slot = int((self._senders == sender).argmax())
        return slot if self._senders[slot] == sender else None

    def _age(self, slot: int, request_id: RequestId) -> tuple[int, int]:
        """Return how far a request lies behind its sender's highest (the numbers wrap), and the sender's bits."""
        highest, seen = divmod(int(self._windows[slot]), 1 << MAX_IN_FLIGHT)
        half = 1 << MAX_IN_FLIGHT - 1
        return (highest - request_id.sequence + half & _WINDOW) - half, seen
