"""The rows that a trainer has been leased and has not yet trained."""

from collections import deque

import numpy as np

from ..feeds.batch import Batch
from ..feeds.reader import Reader
from ..protos.job_pb2 import JobProto
from .orders import Lease


class Backlog:
    """Batches run across the ends of chunks and files, so how the input is cut changes no step."""

    def __init__(self, job: JobProto) -> None:
        self._job, self.reader = job, Reader(job.input)
        self._chunks: deque[Batch] = deque()
        self.rows = 0

    def add(self, lease: Lease) -> tuple[int, int]:
        """Return how many rows the lease added, and how many bad ones were left out of it."""
        skipped = self.reader.skipped_rows
        chunk = self.reader.read(lease.split)
        if self._job.input.shuffle:
            chance = np.random.default_rng([self._job.seed, lease.pass_number, lease.number])
            chunk = chunk.take(chance.permutation(len(chunk)))
        chunk = chunk.slice(lease.skip, len(chunk))
        if len(chunk):
            self._chunks.append(chunk)
            self.rows += len(chunk)
        return len(chunk), self.reader.skipped_rows - skipped

    def take(self, rows: int) -> Batch:
        """The next rows, or all that there are."""
        parts = []
        while rows and self._chunks:
            chunk = self._chunks.popleft()
            if len(chunk) > rows:
                self._chunks.appendleft(chunk.slice(rows, len(chunk)))
                chunk = chunk.slice(0, rows)
            parts.append(chunk)
            rows -= len(chunk)
            self.rows -= len(chunk)
        return Batch.join(parts)
