"""Whether a job's nets run on GPUs. The command line demands them; a job file or a saved run only prefers them."""

from collections.abc import Iterator
from importlib.util import find_spec

from ..nets.graph import needs_exchange
from ..protos.errors import InputError
from ..protos.job_pb2 import JobProto, owlqn
from ..protos.net_pb2 import LayerProto, NetProto
from .flags import Settings
from .progress import say

_NO_PYTORCH = "PyTorch is not installed (pip install 'rayps[torch]')"


def choose_devices(job: JobProto, settings: Settings, *, gpus: int | None) -> None:
    """Set `torch_device` and `gpu`. `gpus` is how many the cluster has, or None for a local run."""
    if job.torch_device not in ("", "cpu", "cuda"):
        raise InputError(f"torch_device must be cuda or cpu, not {job.torch_device!r}")
    asked = settings.get("gpu")
    by_name = any(text.split("=")[0].strip() == "torch_device" for text in settings.get("set", ()))
    if asked is not None and by_name and (job.torch_device == "cuda") != (asked > 0):
        raise InputError(f"--gpu {asked} and torch_device={job.torch_device} disagree; keep one")
    if asked is not None:
        job.gpu[:] = job.gpu if len(set(job.gpu)) == asked else range(asked)
        if asked or job.torch_device == "cuda":
            job.torch_device = "cuda" if asked else ""
    if job.torch_device == "cpu":
        if not settings.get("address") and not find_spec("torch"):
            raise InputError(f"torch_device is cpu, and {_NO_PYTORCH}")
    elif job.torch_device or (job.gpu and not by_name):
        demand = f"--gpu {asked}" if asked else "torch_device=cuda" if by_name else ""
        if gpus is not None:  # Ray gives each trainer a whole one
            job.gpu[:] = dict.fromkeys(job.gpu)
        _take_gpus(job, demand, *_usable(job, gpus, elsewhere=bool(settings.get("address"))))
    if job.torch_device and needs_exchange(job.neuralnet):
        say("Through PyTorch a group divides its work by rows, so partition_dim 1 is read as 0.")
        for part in _parts(job.neuralnet):
            if part.partition_dim == 1:
                part.partition_dim = 0


def _usable(job: JobProto, gpus: int | None, *, elsewhere: bool) -> tuple[int, str]:
    """How many GPUs a job can have, and why no more. What is installed here says nothing of a cluster `elsewhere`."""
    if job.mode == owlqn:
        return 0, "mode owlqn can use none"
    if gpus is None or (gpus and not elsewhere):
        if not find_spec("torch"):
            return 0, _NO_PYTORCH
        from ..nets.torch.device import gpu_count, has_cuda

        if not has_cuda():
            return 0, "this PyTorch is built without CUDA, so it finds no GPU"
        if gpus is None:
            return gpu_count(), f"this machine has {gpu_count() or 'no GPU'}"
    return gpus, f"the cluster has {gpus or 'no GPU'}"


def _take_gpus(job: JobProto, demand: str, usable: int, reason: str) -> None:
    """`job.gpu` has a card for each of the first trainers, who may share one."""
    named = list(job.gpu) or [0]
    cards = list(dict.fromkeys(named))
    if demand and len(cards) > usable:
        raise InputError(f"{demand} needs {'a GPU' if len(cards) == 1 else f'{len(cards)} GPUs'}, and {reason}")
    if not usable:
        job.ClearField("torch_device")
        say(f"The job names GPUs and {reason}; it runs on the CPU.")
        return
    trainers = job.trainers or job.trainer.thread_num or job.trainer.data_desc.thread_num
    if demand and 0 < trainers < len(cards):
        raise InputError(f"{demand} needs a trainer for each GPU, and the job has {trainers}; raise --trainers")
    if len(cards) > usable:
        say(f"The job names {len(cards)} GPUs and {reason}; any other trainers run on the CPU.")
    if not all(0 <= card < usable for card in cards):
        named = [cards.index(card) for card in named if card in cards[:usable]]
    job.torch_device, job.gpu[:] = "cuda", named[: trainers or None]
    if not trainers:
        job.trainers = len(named)


def _parts(net: NetProto) -> Iterator[NetProto | LayerProto]:
    yield net
    for layer in net.layer:
        yield layer
        yield from layer.prefetch_conf.sublayers
