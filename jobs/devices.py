"""Whether a job's nets run on GPUs."""

from ..protos.errors import InputError
from ..protos.job_pb2 import JobProto
from .flags import Settings
from .progress import say


def choose_devices(job: JobProto, settings: Settings, *, gpus: int | None) -> None:
    """`gpus` is how many the cluster has, or None for a local run."""
    if settings.get("gpu"):
        raise InputError("--gpu needs a GPU, and there is none")
    if job.gpu:
        say("The job names GPUs and there is none, so it runs on the CPU.")
