"""Running a function of tensors from a recording, once its arguments have kept their shapes for a few calls.

A step of a click model is dozens of kernels, each shorter than the Python that launches it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from .device import Device

Result = TypeVar("Result")

CALLS_BEFORE_RECORDING = 3


class _Recording(NamedTuple):
    signature: Hashable
    inputs: dict[Any, Tensor]
    result: Any
    replay: Callable[[], None]


class GraphReplayer(Generic[Result]):
    """Records a function as a CUDA graph, and replays it. It keeps one, so a short last batch costs no new capture."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._recording: _Recording | None = None
        self._last_signature: Hashable = None
        self._streak = 0

    def __call__(
        self, work: Callable[[dict[Any, Tensor]], Result], inputs: Mapping[Any, Tensor], settings: Hashable
    ) -> Result:
        """Return `work(inputs)`, from the recording if that has these shapes and `settings`.

        `work` must depend on nothing but `inputs` and `settings`. The next call may overwrite its result.
        """
        signature = settings, tuple((key, tensor.shape) for key, tensor in inputs.items())
        self._streak = self._streak + 1 if signature == self._last_signature else 1
        self._last_signature = signature
        recording = self._recording
        if recording and recording.signature == signature:
            for key, tensor in inputs.items():
                recording.inputs[key].copy_(tensor, non_blocking=True)
        elif self._streak >= CALLS_BEFORE_RECORDING:
            recording = self._recording = None  # frees its memory
            kept = {key: torch.clone(self._device.upload(tensor)) for key, tensor in inputs.items()}
            recording = self._recording = _Recording(signature, kept, *self._device.record(lambda: work(kept)))
        else:
            return work({key: self._device.upload(tensor) for key, tensor in inputs.items()})
        recording.replay()
        return recording.result
