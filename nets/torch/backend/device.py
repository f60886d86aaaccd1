"""Moving arrays to and from a device, and recording its work. No other file tells CUDA from the CPU's device."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ....protos.errors import InputError

Key = TypeVar("Key")
Result = TypeVar("Result")

_CAPTURING = threading.Lock()  # PyTorch allows a process one capture at a time


def gpu_count() -> int:
    return torch.cuda.device_count()


def has_cuda() -> bool:
    """Say whether this build of PyTorch could use a GPU, if it had one."""
    return torch.backends.cuda.is_built()


class Device:
    """A PyTorch device, such as "cpu" or "cuda:0". Raises InputError if there is no such GPU."""

    def __init__(self, name: str) -> None:
        self.torch_device = torch.device(name)
        self.is_gpu = self.records = self.torch_device.type == "cuda"
        if self.is_gpu:
            self.torch_device = torch.device("cuda", self.torch_device.index or 0)
            if self.torch_device.index >= gpu_count():
                raise InputError(
                    f"PyTorch {torch.__version__} sees {gpu_count()} GPUs here, so it has no {self.torch_device}; "
                    "install a build for CUDA, or train with --gpu 0"
                )

    def warm(self) -> None:
        """Load what the first product and backward pass would, so that a job's first batch does not wait."""
        with torch.enable_grad():
            x = torch.ones(2, 2, device=self.torch_device, requires_grad=True)
            torch.autograd.grad(x @ x, x, x.detach())

    def pin(self, array: NDArray[Any]) -> Tensor:
        """Copy an array to pinned memory, which a GPU reads while the CPU goes on. PyTorch reuses it once read."""
        kind = torch.from_numpy(np.empty(0, array.dtype)).dtype
        tensor = torch.empty(array.shape, dtype=kind, device="cpu", pin_memory=self.is_gpu)
        tensor.numpy()[...] = array
        return tensor

    def upload(self, array: NDArray[Any] | Tensor) -> Tensor:
        """Start to copy an array to the device, and return its tensor there without waiting."""
        return (array if isinstance(array, Tensor) else self.pin(array)).to(self.torch_device, non_blocking=True)

    def download(self, tensors: Mapping[Key, Tensor]) -> dict[Key, NDArray[Any]]:
        """Copy all the tensors to new arrays on the host, with a single wait for the device."""
        copies = {}
        for key, tensor in tensors.items():
            pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=self.is_gpu)
            copies[key] = pinned.copy_(tensor.detach(), non_blocking=True)
        if self.is_gpu:
            torch.cuda.current_stream(self.torch_device).synchronize()
        return {key: copy.numpy() for key, copy in copies.items()}

    def record(self, work: Callable[[], Result]) -> tuple[Result, Callable[[], None]]:
        """Capture a CUDA graph. Each call of the function returned does the work again, into the same result."""
        with _CAPTURING, torch.cuda.device(self.torch_device):
            graph = torch.cuda.CUDAGraph()
            aside = torch.cuda.Stream()
            aside.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(aside):  # libraries set up their workspace for a stream when they first meet it
                work()
            torch.cuda.current_stream().wait_stream(aside)
            with torch.cuda.graph(graph, stream=aside, capture_error_mode="thread_local"):
                result = work()
        return result, graph.replay
