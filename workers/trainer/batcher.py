"""The rows that a trainer has been leased and has not yet trained, cut into batches."""

from collections import deque

import numpy as np

from ...feeds.batch import Batch
from ...nets.sharding import share_of
from ...tables.optim.schedules import Timestep
from ..messages import Chunk, Lease, Progress, TrainerContext
from ..model.train_step import Step
from ..reading import LeaseReader
from ..spec import JobSpec


class Batcher:
    """The `DataSource` of leases. Batches run across the ends of chunks and files, so the cuts change no step."""

    def __init__(self, spec: JobSpec, context: TrainerContext, reader: LeaseReader) -> None:
        self._spec = spec
        self._rank = context.group_rank
        self._reader = reader
        self._pass_number = 0
        self._chunks: deque[Batch] = deque()
        self._rows = 0

    def add(self, lease: Lease) -> Chunk:
        """Add the rows of a lease that have not been trained yet, and return them."""
        self._pass_number = lease.pass_number
        chunk = self._reader.for_training(lease)
        rows = chunk.batch.slice(lease.skip, len(chunk.batch))
        if len(rows):
            self._chunks.append(rows)
            self._rows += len(rows)
        return chunk._replace(batch=rows)

    def next_window(self, start: Progress, steps: int, *, end_of_pass: bool) -> list[Step]:
        cluster = self._spec.cluster
        step_rows = self._spec.input.batch * cluster.group_size
        if self._rows < steps * step_rows:
            steps = -(-self._rows // step_rows) if end_of_pass else 0
        window = []
        for _ in range(steps):
            batch = self._take(step_rows)
            at = Timestep(start.step, start.rows * cluster.groups, self._pass_number)
            start = Progress(start.step + 1, start.rows + len(batch))
            span = share_of(len(batch), self._rank, cluster.group_size)
            # A share is copied, because the rows that another trainer has parsed are read-only.
            share = batch.take(np.arange(span.start, span.stop)) if cluster.group_size > 1 else batch
            divisor = step_rows if self._spec.input.full_divisor else len(batch)
            window.append(Step(share, divisor, at, start, span.start))
        return window

    def _take(self, rows: int) -> Batch:
        """Remove the next rows, or all that there are."""
        parts = []
        while rows and self._chunks:
            chunk = self._chunks.popleft()
            if len(chunk) > rows:
                self._chunks.appendleft(chunk.slice(rows, len(chunk)))
                chunk = chunk.slice(0, rows)
            parts.append(chunk)
            rows -= len(chunk)
            self._rows -= len(chunk)
        return Batch.join(parts)
