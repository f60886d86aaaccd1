"""Whether a job's nets run on GPUs. The command line demands them; a job file or a saved run only prefers them."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Protocol

from ...nets.build.builder import unpack_prefetch
from ...nets.graph import needs_exchange
from ...nets.registry import layer_class
from ...protos.errors import InputError
from ...protos.job_pb2 import JobProto
from ...protos.net_pb2 import LayerProto, LayerType, NetProto, kModule
from ..compiler.paddle import threads_of
from ..options import Options
from ..presets import MODULE
from .mode_traits import traits_of


class Hardware(Protocol):
    """Where the trainers will run: this machine, or a cluster."""

    name: str  # for messages
    can_grow: bool  # whether nodes may yet join
    shares_gpus: bool  # whether several trainers may use one

    def gpus(self) -> int:
        """Count the GPUs that are there now."""

    def torch_builds(self, *, with_gpus: bool) -> set[str | None]:
        """Name the builds of PyTorch on the nodes that train, or have GPUs: "cuda", "cpu", or None for none."""


class Machine:
    """The `Hardware` of a local run."""

    name = "this machine"
    can_grow = False
    shares_gpus = True

    def gpus(self) -> int:
        from ...nets.torch.backend.device import gpu_count

        return gpu_count()

    def torch_builds(self, *, with_gpus: bool) -> set[str | None]:
        if not find_spec("torch"):
            return {None}
        from ...nets.torch.backend.device import has_cuda

        return {"cuda" if has_cuda() else "cpu"}


def choose_devices(job: JobProto, options: Options, hardware: Hardware) -> list[str]:
    """Set the job's `torch_device` and `gpu`, in place, and return any notices.

    A job on GPUs that names no number of trainers gets one for each. Raises InputError for a demand that cannot be met.
    """
    if job.torch_device not in ("", "cpu", "cuda"):
        raise InputError(f"torch_device must be cuda or cpu, not {job.torch_device!r}")
    asked = options.get("gpu")
    by_name = any(text.split("=")[0].strip() == "torch_device" for text in options.get("set", ()))
    if asked is not None and by_name and (job.torch_device == "cuda") != (asked > 0):
        raise InputError(f"--gpu {asked} and torch_device={job.torch_device} disagree; keep one")
    if asked is not None:
        job.gpu[:] = job.gpu if len(set(job.gpu)) == asked else range(asked)
        if asked or job.torch_device == "cuda":
            job.torch_device = "cuda" if asked else ""
    notices = []
    if job.torch_device == "cpu":
        check_pytorch(job, hardware)
    elif job.torch_device or (job.gpu and not by_name):
        demand = "torch_device=cuda" if by_name else ""
        if asked:
            demand = f"--gpu {asked}"
        if not hardware.shares_gpus:
            job.gpu[:] = dict.fromkeys(job.gpu)
        notices += _take_gpus(job, demand, *_usable(job, hardware, demanded=bool(demand)))
    if job.torch_device and needs_exchange(job.neuralnet):
        notices.append("Through PyTorch a group divides its work by rows, so partition_dim 1 is read as 0.")
        for message in _net_and_layers(job.neuralnet):
            if message.partition_dim == 1:
                message.partition_dim = 0
    return notices


def check_pytorch(job: JobProto, hardware: Hardware) -> None:
    """Raise InputError if the nodes that are up cannot run the job's `torch_device`, or its module."""
    if job.torch_device and (problem := _net_problem(job) or _pytorch_problem(hardware, job.torch_device)):
        raise InputError(f"torch_device is {job.torch_device}, and {problem}")
    if job.model == MODULE and (problem := _pytorch_problem(hardware, "cpu")):
        raise InputError(f"the model is a PyTorch module, and {problem}")


def _usable(job: JobProto, hardware: Hardware, *, demanded: bool) -> tuple[int, str]:
    """Return how many GPUs a job can have, and why no more. A cluster that can grow may meet any demand."""
    if not traits_of(job).by_batches:
        return 0, "mode owlqn can use none"
    if problem := _net_problem(job) or _pytorch_problem(hardware, "cuda"):
        return 0, problem
    gpus = hardware.gpus()
    if demanded and hardware.can_grow:
        gpus = max(gpus, len(job.gpu), 1)
    return gpus, f"{hardware.name} has {gpus or 'no GPU'}"


def _net_problem(job: JobProto) -> str | None:
    """Say which of the net's layers cannot run through PyTorch, if any."""
    layers = unpack_prefetch(job.neuralnet).layer
    if any(layer.type == kModule for layer in layers):  # it alone moves to the device
        return None
    for layer in layers:
        if layer_class(layer).cpu_only:
            owner = f"the model {job.model}" if job.model else f"layer {layer.name!r}"
            return f"{owner} runs only in rayps's own CPU kernels, which alone have {LayerType.Name(layer.type)}"
    return None


def _pytorch_problem(hardware: Hardware, device: str) -> str | None:
    builds = hardware.torch_builds(with_gpus=device == "cuda")
    if None in builds:
        return f"PyTorch is not installed on {hardware.name} (pip install 'rayps[torch]')"
    if device == "cuda" and "cpu" in builds:
        return f"PyTorch on {hardware.name} is built without CUDA, so it finds no GPU"
    return None


def _take_gpus(job: JobProto, demand: str, usable: int, reason: str) -> list[str]:
    """Put a usable card in `job.gpu` for each of the first trainers, who may share one. Returns any notices."""
    named = list(job.gpu) or [0]
    cards = list(dict.fromkeys(named))
    if demand and len(cards) > usable:
        raise InputError(f"{demand} needs {'a GPU' if len(cards) == 1 else f'{len(cards)} GPUs'}, and {reason}")
    if not usable:
        job.ClearField("torch_device")
        return [f"The job names GPUs and {reason}; it runs on the CPU."]
    trainers = job.trainers or threads_of(job)
    if demand and 0 < trainers < len(cards):
        raise InputError(f"{demand} needs a trainer for each GPU, and the job has {trainers}; raise --trainers")
    if not all(0 <= card < usable for card in cards):
        named = [cards.index(card) for card in named if card in cards[:usable]]
    job.torch_device = "cuda"
    job.gpu[:] = named[: trainers or None]
    if not trainers:
        job.trainers = len(named)
    if len(cards) > usable:
        return [f"The job names {len(cards)} GPUs and {reason}; any other trainers run on the CPU."]
    return []


def _net_and_layers(net: NetProto) -> Iterator[NetProto | LayerProto]:
    yield net
    for layer in net.layer:
        yield layer
        yield from layer.prefetch_conf.sublayers
