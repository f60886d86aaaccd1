"""Bringing PaddlePaddle's trainer and data descriptions into a job, and binding their tables to its net."""

from ..protos.job_pb2 import JobProto
from ..protos.paddle import read_data_desc, read_trainer_desc, recognise
from ..protos.reading import read_job
from .flags import Settings


def read_files(job_file: str | None, settings: Settings, notices: list[str]) -> JobProto:
    """The job file, with the descriptions that flags name. A description may also stand in the job file's place."""
    files = {"trainer": settings.get("trainer_desc"), "data": settings.get("data_desc")}
    if job_file:
        files[recognise(job_file)] = job_file
    job = read_job(path) if (path := files.get("job")) else JobProto()
    if path := files["trainer"]:
        trainer = read_trainer_desc(path)
        job.trainer.CopyFrom(trainer.desc)
        notices += trainer.notices
    if path := files["data"]:
        job.trainer.data_desc.CopyFrom(read_data_desc(path))
    return job
