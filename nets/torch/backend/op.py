"""A layer's counterpart on a device, and what it sees of one pass."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ....tables.kernels.hashing import GOLDEN, salt
from ...layer import Layer, PassContext
from ...params import Param
from .device import Device

Staged = dict[Any, NDArray[Any] | None]

_GOLDEN = int(GOLDEN)


@dataclass
class DevicePass:
    """The tensors of one pass on the device: the `state` that each op is called with.

    Whatever changes from batch to batch is a tensor here, so that a recording of one pass serves the next.
    """

    inputs: Mapping[Any, Tensor]  # what each op staged, by (op, name)
    params: Mapping[Param, Tensor]
    rows: Mapping[str, Tensor]  # by table: one for each key
    scale: Tensor  # what a loss multiplies its gradient by
    training: bool
    cd_k: int
    roots: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # where the backward pass starts, with what
    to_fetch: dict[Any, Tensor] = field(default_factory=dict)  # what the ops will `finish` with, by (op, name)

    def start_backward(self, tensor: Tensor, grad: Tensor) -> None:
        """Have the backward pass start at `tensor`, with this gradient, if anything that leads to it is trained."""
        if tensor.requires_grad:
            self.roots.append((tensor, grad.detach().reshape(tensor.shape)))


class Op:
    """A layer's counterpart in PyTorch. Autograd supplies its backward pass.

    A pass has three parts: `stage` on the CPU, the call on the device, and `finish` on the CPU again.
    """

    recordable: ClassVar[bool] = True  # the call neither reads a value back nor sends one

    def __init__(self, layer: Any, device: Device, *, bf16: bool) -> None:
        self.layer = layer
        self.device = device
        self.bf16 = bf16
        self.setup()

    def setup(self) -> None:
        """Send constants to the device."""

    def stage(self, run: PassContext) -> Staged:
        """Return, by name, the arrays of this batch that the call needs on the device."""
        return {}

    def __call__(self, state: DevicePass, *sources: Any) -> Tensor | tuple[Tensor, ...]:
        """Compute a tensor for each of the layer's blobs, from one for each of its sources."""
        raise NotImplementedError

    def finish(self, run: PassContext, fetched: Mapping[Any, NDArray[Any]]) -> None:
        """Add to `run.outcome`, from the host's copies of what the call put in `state.to_fetch`."""

    def staged(self, state: DevicePass, name: Any) -> Any:
        """Return the tensor that `stage` gave under that name, or None."""
        return state.inputs.get((self, name))

    def params(self, state: DevicePass) -> list[Tensor]:
        return [state.params[param] for param in self.layer.params]

    def factor(self, tensor: Tensor) -> Tensor:
        """Round a factor of a matrix product to the net's precision."""
        return tensor.bfloat16() if self.bf16 else tensor


def random_counter(layer: Layer, run: PassContext, width: int, draw: int = 0) -> NDArray[np.int64]:
    """Return the counter from which `uniform` gives the numbers of `Layer.uniform`, for rows of that width."""
    counter = int(salt(*run.seed, layer.name, draw)) + run.first_row * width * _GOLDEN
    return np.array(_signed(counter), np.int64)


def uniform(first: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Draw numbers from [0, 1), from a staged `random_counter` on.

    This is SplitMix64 on signed integers, which wrap as unsigned ones do but shift in their sign.
    """
    x = first + torch.arange(torch.Size(shape).numel(), device=first.device) * _signed(_GOLDEN)
    x = (x ^ _shifted(x, 30)) * _signed(0xBF58476D1CE4E5B9)
    x = (x ^ _shifted(x, 27)) * _signed(0x94D049BB133111EB)
    return (_shifted(x, 40).float() * 2.0**-24).reshape(shape)  # its last step changes none of these bits


def _shifted(x: Tensor, bits: int) -> Tensor:
    return (x >> bits) & ((1 << 64 - bits) - 1)


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63
