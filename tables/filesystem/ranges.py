"""Reading byte ranges of files at addresses, many at a time, since each request to an object store takes a while."""

from __future__ import annotations

import io
import os
from bisect import bisect_right, insort
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

from .files import is_address

T = TypeVar("T")

_REQUESTS_AT_ONCE = 16


def map_paths(function: Callable[[Any], T], sources: Sequence[Any]) -> list[T]:
    """Apply a function to each source, and return the results in order. If any are addresses, many run at a time."""
    if sum(isinstance(source, str) and is_address(source) for source in sources) < 2:
        return list(map(function, sources))
    with ThreadPoolExecutor(2 * _REQUESTS_AT_ONCE, "rayps files") as pool:
        return list(pool.map(function, sources))


def in_background(request: Callable[..., T], *arguments: Any) -> Future[T]:
    """Start a function on this process's pool for requests. It must not wait for another that runs there."""
    return _pool(os.getpid()).submit(copy_context().run, request, *arguments)  # which says whether to retry


@cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """One for each process, because a fork inherits no threads."""
    return ThreadPoolExecutor(_REQUESTS_AT_ONCE, "rayps requests")


class _Run:
    """A range that will be read from its start to its end, in chunks of which a few are requested ahead."""

    def __init__(self, read_at: Callable[[int, int], bytes], span: range, ahead: int) -> None:
        self.span = span  # its step is the size of a chunk
        self._read_at = read_at
        self._ahead = ahead
        self._chunks: dict[int, Future[bytes]] = {}
        self._request_from(0)

    def rest_of_chunk(self, offset: int) -> memoryview:
        """Wait for the chunk that holds an offset, and return it from there on. Earlier chunks are dropped."""
        number, within = divmod(offset - self.span.start, self.span.step)
        self._request_from(number)
        return memoryview(self._chunks[number].result())[within:]

    def _request_from(self, first: int) -> None:
        wanted = range(first, min(first + 1 + self._ahead, len(self.span)))
        self._chunks = {number: self._chunks.get(number) or self._request(self.span[number]) for number in wanted}

    def _request(self, start: int) -> Future[bytes]:
        return in_background(self._read_at, start, min(self.span.step, self.span.stop - start))


class PrefetchingFile(io.RawIOBase):
    """A file at an address, which requests the ranges that it is told to `expect` before they are read.

    Any other read is one request. Errors that may pass are retried, and others raise InputError.
    """

    def __init__(self, address: str) -> None:
        from .path import StoragePath

        self._file = StoragePath(address).open()
        self.size = self._file.seek(0, io.SEEK_END)
        self._position = 0
        self._runs: list[_Run] = []

    def expect(self, start: int, stop: int, *, chunk_bytes: int, ahead: int = 1) -> None:
        """Begin to request a range that will be read in order. It holds one chunk, and `ahead` more."""
        run = _Run(self._file.read_at, range(start, min(stop, self.size), chunk_bytes), ahead)
        insort(self._runs, run, key=lambda each: each.span.start)

    def forget(self, start: int) -> None:
        """Free the expected range that begins here."""
        self._runs = [run for run in self._runs if run.span.start != start]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        filled = 0
        while filled < len(view) and (part := self._next_part(len(view) - filled)):
            view[filled : filled + len(part)] = part
            filled += len(part)
            self._position += len(part)
        return filled

    def _next_part(self, most: int) -> memoryview | bytes:
        if self._position >= self.size:
            return b""
        before = bisect_right(self._runs, self._position, key=lambda run: run.span.start)
        if before and self._position < self._runs[before - 1].span.stop:
            return self._runs[before - 1].rest_of_chunk(self._position)[:most]
        return self._file.read_at(self._position, most)
