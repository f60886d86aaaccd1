"""What a Paddle trainer description asks of the loops."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..protos.job_pb2 import JobProto


@dataclass(frozen=True)
class Program:
    skip: tuple[str, ...] = ()
    frozen_params: frozenset[str] = frozenset()
    frozen_tables: frozenset[str] = frozenset()  # pulled but never pushed, so no row is created either
    unread_tables: frozenset[str] = frozenset()  # never pulled: the net sees zeros
    # A trainer waits for its pushes once this many are unanswered. None leaves it to the loop.
    sparse_wait: int | None = None
    dense_wait: int | None = None


def program_of(job: JobProto) -> Program:
    downpour = job.trainer.downpour_param
    return Program(
        skip=tuple(downpour.skip_ops),
        sparse_wait=_tightest(wait for table in downpour.sparse_table for wait in table.push_sparse_wait_times),
        dense_wait=_tightest(wait for table in downpour.dense_table for wait in table.push_dense_wait_times),
    )


def _tightest(waits: Iterable[int]) -> int | None:
    """All tables travel in one call. Paddle writes -1 for no bound."""
    return min((max(wait, 1) for wait in waits if wait >= 0), default=None)
