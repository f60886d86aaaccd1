"""What a resolved job's trainer description asks of the training loop."""

from collections.abc import Iterable
from dataclasses import dataclass

from ...protos.job_pb2 import JobProto
from ...protos.trainer_pb2 import TableParameter, TrainerDesc


@dataclass(frozen=True)
class Program:
    """What Paddle's trainer description changes in a step: layers to skip, and tables not to pull or push."""

    skip: tuple[str, ...] = ()
    frozen_params: frozenset[str] = frozenset()
    frozen_tables: frozenset[str] = frozenset()  # pulled but never pushed, so no row is created either
    unread_tables: frozenset[str] = frozenset()  # never pulled: the net sees zeros
    summed_tables: frozenset[str] = frozenset()  # pushed the gradient of a batch's summed loss, not of its mean
    # A trainer waits for its pushes once this many are unanswered. None leaves it to the loop.
    sparse_wait: int | None = None
    dense_wait: int | None = None


def program_of(job: JobProto) -> Program:
    """Translate the trainer description of a job whose tables have been bound to its net."""
    trainer = job.trainer
    sparse = job.trainer.downpour_param.sparse_table
    dense = dense_tables(job.trainer)

    def left_out(ids: str, tables: Iterable[TableParameter]) -> frozenset[str]:
        return frozenset(name for t in tables if not is_listed(trainer, ids, t.table_id) for name in t.bound_to)

    unread = left_out("pull_sparse_table_id", sparse)
    summed = [table.name for table in job.sparse_table if table.counters]
    summed += [name for table in sparse for name in table.bound_to if trainer.no_cvm]
    return Program(
        skip=(*trainer.hogwild_param.skip_ops, *trainer.downpour_param.skip_ops),
        frozen_params=left_out("push_dense_table_id", dense),
        frozen_tables=left_out("push_sparse_table_id", sparse) - unread,
        unread_tables=unread,
        summed_tables=frozenset(summed if trainer.scale_sparse_gradient_with_batch_size else ()),
        sparse_wait=_tightest(wait for table in sparse for wait in table.push_sparse_wait_times),
        dense_wait=_tightest(wait for table in dense for wait in table.push_dense_wait_times),
    )


def threads_of(job: JobProto) -> int:
    """Return how many trainers the descriptions ask for on each node, or 0 if they do not say."""
    return job.trainer.thread_num or job.trainer.data_desc.thread_num


def pipe_command_of(job: JobProto) -> str:
    """Return the shell command that the data description reads its files through, or the empty string."""
    return job.trainer.data_desc.pipe_command


def dense_tables(trainer: TrainerDesc) -> list[TableParameter]:
    """List the dense tables of the Downpour worker, and then those of the pull-dense worker."""
    return [*trainer.downpour_param.dense_table, *trainer.pull_dense_param.dense_table]


def is_listed(trainer: TrainerDesc, ids: str, table_id: int) -> bool:
    """Tell whether the list `ids` of `program_config` has the table. Without one, all are pulled and pushed."""
    return all(table_id in getattr(program, ids) for program in trainer.downpour_param.program_config)


def _tightest(waits: Iterable[int]) -> int | None:
    """Return the smallest bound, since all tables travel in one call. Paddle writes -1 for no bound."""
    return min((max(wait, 1) for wait in waits if wait >= 0), default=None)
