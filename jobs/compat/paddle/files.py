"""A job from its file and from Paddle's descriptions."""

from ....protos.compat.paddle import detect_kind, name_worker_as_in_2019, read_data_desc, read_trainer_desc
from ....protos.errors import InputError
from ....protos.job_pb2 import JobProto
from ....protos.reading import read_job
from ....protos.trainer_pb2 import TrainerDesc
from ...options import Options

_NOT_IN_DUMPS = ("filelist", "data_desc", "binding_cpu", "pass_type")


def read_files(job_file: str | None, options: Options, notices: list[str]) -> JobProto:
    """Read the job file, and the descriptions that flags name. A description may also stand in for the job file."""
    files = {"trainer": options.get("trainer_desc"), "data": options.get("data_desc")}
    if job_file:
        kind = detect_kind(job_file)
        if files.get(kind):
            raise InputError(f"{job_file} is a {kind} description, and so is --{kind}-desc; keep one")
        files[kind] = job_file
    job = read_job(path) if (path := files.get("job")) else JobProto()
    if path := files["trainer"]:
        trainer = read_trainer_desc(path)
        _replace_trainer(job.trainer, trainer.desc)
        notices += trainer.notices
    if path := files["data"]:
        job.trainer.data_desc.CopyFrom(read_data_desc(path))
    name_worker_as_in_2019(job.trainer)
    return job


def _replace_trainer(trainer: TrainerDesc, given: TrainerDesc) -> None:
    """Replace the job's trainer description, in place, but keep what Paddle's later dumps cannot say."""
    said = {field.name for field, _ in given.ListFields()}
    for field, _ in trainer.ListFields():
        if field.name in said or field.name not in _NOT_IN_DUMPS:
            trainer.ClearField(field.name)
    trainer.MergeFrom(given)
