"""The rows that a trainer has been leased and has not yet trained."""

from collections import deque

import numpy as np

from ...feeds.batch import Batch
from ...feeds.reader import Reader
from ...nets.sharding import share_of
from ...tables.optim.schedules import Timestep
from ..messages import Lease, Progress
from ..model.train_step import Step
from ..spec import Plan, TrainerContext


class Batcher:
    """Batches run across the ends of chunks and files, so how the input is cut changes no step."""

    def __init__(self, plan: Plan, seat: TrainerContext) -> None:
        self._plan = plan
        self._seat = seat
        self._job = plan.job
        self.reader = Reader(plan.job.input)
        self._pass_number = 0
        self._chunks: deque[Batch] = deque()
        self.rows = 0

    def add(self, lease: Lease) -> tuple[int, int]:
        """Return how many rows the lease added, and how many bad ones were left out of it."""
        self._pass_number = lease.pass_number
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

    def window(self, start: Progress, steps: int, *, flush: bool) -> list[Step]:
        """That many steps or, if there are too few rows, none. To `flush` is to take them however few."""
        size = self._plan.group_size
        step_rows = self._job.input.batch * size
        if self.rows < steps * step_rows:
            steps = -(-self.rows // step_rows) if flush else 0
        window = []
        for _ in range(steps):
            batch = self._take(step_rows)
            at = Timestep(start.step, start.rows * self._plan.groups, self._pass_number)
            start = Progress(start.step + 1, start.rows + len(batch))
            own = share_of(len(batch), self._seat.rank, size)
            share = batch.slice(own.start, own.stop) if size > 1 else batch
            window.append(Step(share, step_rows if self._job.input.full_divisor else len(batch), at, start, own.start))
        return window

    def _take(self, rows: int) -> Batch:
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
