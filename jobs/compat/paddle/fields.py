"""The fields of Paddle's descriptions that the rest of a job's resolution reads or fills in."""

from collections.abc import MutableSequence

from ....protos.job_pb2 import JobProto
from ....protos.trainer_pb2 import DataFeedDesc
from ...compiler.paddle import threads_of


def is_described(job: JobProto) -> bool:
    """Tell whether the job has one of Paddle's descriptions, of the trainer or of the data."""
    return bool(job.trainer.class_name) or job.trainer.HasField("data_desc")


def data_desc(job: JobProto) -> DataFeedDesc:
    """Return the data description, for the readers in `feeds`. It is empty if the job has none."""
    return job.trainer.data_desc


def batch_size(job: JobProto) -> int:
    """Return the data description's batch size, or 0 without a description."""
    return job.trainer.data_desc.batch_size if job.trainer.HasField("data_desc") else 0


def declared_slots(job: JobProto) -> list[str]:
    """Name the slots of a line, in order, as the data description declares them."""
    return [slot.name for slot in job.trainer.data_desc.multi_slot_desc.slots]


def file_list(job: JobProto) -> MutableSequence[str]:
    """Return the trainer's list of files. It is the job's own, not a copy."""
    return job.trainer.filelist


def slots_by_table(job: JobProto) -> list[MutableSequence[str]]:
    """Return the slots that each of the trainer's sparse tables names. The lists are the job's own, not copies."""
    return [table.sparse_key_name for table in job.trainer.downpour_param.sparse_table]


def label_name(job: JobProto) -> str:
    """Return the first label that one of the trainer's sparse tables names, or the empty string."""
    return next((table.label_var_name for table in job.trainer.downpour_param.sparse_table if table.label_var_name), "")


def has_fetches(job: JobProto) -> bool:
    """Tell whether the trainer names any variable to print."""
    return bool(job.trainer.fetch_var_names)


def lower_threads(job: JobProto, threads: int) -> str:
    """Give each node only so many trainers, in place. Returns the notice that says so."""
    asked = threads_of(job)
    job.trainer.thread_num = threads
    return f"thread_num {asked} is more than these CPUs can hold, so each node gets {threads}."
