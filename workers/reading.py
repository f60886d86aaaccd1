"""Reading leases: in the trainer that needs their rows, or ahead of need on a thread or an actor of their own."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import TypeVar
from weakref import WeakValueDictionary

import numpy as np

from ..feeds.detection.file_format import FileFormat
from ..feeds.detection.inspect import inspect_files
from ..feeds.parsed_splits import MOST_BYTES, Parsed, ParsedSplits
from ..feeds.reader import Reader
from ..feeds.references import Reference
from ..feeds.splitting.cursors import Absent, Cursors, StreamSplit
from ..feeds.splitting.splits import Split
from ..feeds.splitting.table_ranges import TableReader
from ..feeds.splitting.text_ranges import RangeReader
from ..protos.errors import InputError
from ..tables.filesystem.retries import best_effort
from ..tables.service.remote import Stub, remote
from .messages import Chunk, Lease
from .runtime.launcher import ActorLostError
from .spec import JobSpec

T = TypeVar("T")


class LeaseReader:
    """Turns leases into rows. Any thread may call it.

    The coordinator calls `fetch` and `parse` by reference, and so never sees what they return. They therefore return
    an InputError, for the trainer that takes the reference to raise.
    """

    def __init__(self, spec: JobSpec) -> None:
        self._spec = spec
        self._tables = TableReader(spec.input)
        self._parsed = ParsedSplits(MOST_BYTES if spec.input.passes > 1 and not spec.is_stream else 0)
        self._parsing = threading.Lock()
        self._ranges = RangeReader()
        self._cursors = Cursors()
        self._streaming = threading.Lock()
        self._background = ThreadPoolExecutor(1, "rayps read-ahead")
        self._following: tuple[Split, Future[Split | None]] | None = None

    def warm(self) -> None:
        """Load the kernels, so that the first lease does not wait for them."""
        with self._parsing:
            self._parser.warm()

    def inspect(self, paths: Sequence[str]) -> list[FileFormat]:
        """Return how each file is written. Raises InputError if one cannot be read."""
        return inspect_files(paths, self._spec.input, self._spec.pipe_command)

    def fetch(self, split: Split | StreamSplit, inline: bool, patience_s: float) -> Split | Absent | InputError:
        """Return a split with the bytes that are slow to get or, if `inline`, with all of them.

        A stream that needs longer than `patience_s` to reach the split answers NOT_YET.
        """
        try:
            return self._fetch(split, inline, patience_s)
        except InputError as error:
            return error

    def parse(self, lease: Lease) -> Chunk | InputError:
        """Return `for_training` of a lease, for all the trainers of a group."""
        try:
            return self.for_training(lease)
        except InputError as error:
            return error

    def for_training(self, lease: Lease) -> Chunk:
        """Return all of a lease's rows, in the order in which they are trained. Raises InputError for a bad one."""
        if (parsed := _if_not_lost(lease.parsed)) is not None:
            return parsed
        chunk = self.read(lease)
        if not self._spec.input.shuffle:
            return chunk
        random = np.random.default_rng([self._spec.model.seed, lease.pass_number, lease.number])
        return chunk._replace(batch=chunk.batch.take(random.permutation(len(chunk.batch))))

    def read(self, lease: Lease) -> Chunk:
        """Return all of a lease's rows, unshuffled. Raises InputError for a bad one."""
        return self._read(lease)[0]

    def read_with_split(self, lease: Lease) -> tuple[Chunk, Split]:
        """Return `read` of a lease, and the split that its rows were parsed from."""
        chunk, split = self._read(lease)
        with self._parsing:
            return chunk, self._with_rows(split)

    def _read(self, lease: Lease) -> tuple[Chunk, Split]:
        fetched: Split | Absent = _if_not_lost(lease.fetched) or self._fetch_own(lease)
        split = Split(()) if isinstance(fetched, Absent) else fetched
        with self._parsing:
            batch, skipped = self._parsed.get(split, self._parse)
            batch = self._parser.subset_of(split, batch)
        skipped *= split.subset.counts_bad_rows
        return Chunk(batch, skipped, fetched if isinstance(fetched, Absent) else None), split

    def _with_rows(self, split: Split) -> Split:
        return replace(split, blocks=self._tables.with_rows(split.blocks))

    def _parse(self, split: Split) -> Parsed:
        skipped_before = self._parser.skipped_rows
        batch = self._parser.read_all(self._with_rows(split))
        return Parsed(batch, self._parser.skipped_rows - skipped_before)

    @cached_property
    def _parser(self) -> Reader:
        """It is made on demand, since a net that reads records has no columns to make one from."""
        return Reader(self._spec.input)

    def _fetch_own(self, lease: Lease) -> Split | Absent:
        """Fetch a lease that no other reader has, and then begin on the next one in the background."""
        split = lease.split
        early = self._following[1].result() if self._following and self._following[0] == split else None
        fetched = early or self._fetch(split, False, math.inf)
        self._following = None
        if lease.following:
            self._following = lease.following, self._background.submit(self._try_to_fetch, lease.following)
        if isinstance(split, StreamSplit):
            self._background.submit(self._prepare_next, split)
        return fetched

    def _try_to_fetch(self, split: Split) -> Split | None:
        """Make one attempt. Retries are left to whoever needs the split, or they could outlast the job."""
        with best_effort():
            return replace(split, blocks=self._ranges.with_whole_rows(split.blocks))
        return None

    def _prepare_next(self, split: StreamSplit) -> None:
        with self._streaming:
            self._cursors.prepare_next(split)

    def _fetch(self, split: Split | StreamSplit, inline: bool, patience_s: float) -> Split | Absent:
        if isinstance(split, StreamSplit):
            with self._streaming:
                taken = self._cursors.take(split, patience_s)
            if isinstance(taken, Absent):
                return taken
            split = taken
        return replace(split, blocks=self._ranges.with_whole_rows(split.blocks, inline=inline))


_of_trainers: WeakValueDictionary[tuple[str, int], LeaseReader] = WeakValueDictionary()


def reader_of_trainer(spec: JobSpec, job_id: str, world_rank: int) -> LeaseReader:
    """Return the one reader that a trainer has in this process, so that it shares its streams with all who call it."""
    found = _of_trainers.get((job_id, world_rank))
    return found or _of_trainers.setdefault((job_id, world_rank), LeaseReader(spec))


def _if_not_lost(reference: Reference[T | InputError] | None) -> T | None:
    """Return a reference's value, or None if there is none or its maker has died. The lease still says what to read."""
    try:
        value = None if reference is None else reference.result()
    except ActorLostError:
        return None
    if isinstance(value, InputError):
        raise value
    return value


class LeaseReaderStub(Stub):
    """The calls that a `LeaseReader` takes. Their replies are only references, with no more than `result`."""

    inspect = remote(LeaseReader.inspect)
    fetch = remote(LeaseReader.fetch)
    parse = remote(LeaseReader.parse)
