"""A module's parameters and buffers, as float32 arrays that a job can hold, exchange and save."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ....protos.errors import InputError
from ...blob import Floats
from ...user_module import State

_LARGEST = 2.0**24  # of a buffer's values: a float32 holds every whole number up to here


class ModuleState:
    """The tensors of one module, in the order of `describe`. Raises InputError if a parameter is not float32.

    A buffer that starts with infinite or huge values, as an attention mask does, is a constant of the module's code.
    It stays in the module, as do those that PyTorch itself would not save.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._parameters = {name: tensor for name, tensor in module.named_parameters() if tensor.numel()}
        for name, tensor in self._parameters.items():
            if tensor.dtype != torch.float32:
                raise InputError(
                    f"parameter {name!r} is {tensor.dtype}, and a job's weights are float32; call .float()"
                )
        saved = module.state_dict().keys()
        buffers = {name: tensor for name, tensor in module.named_buffers() if name in saved and tensor.numel()}
        self._buffers = [name for name, tensor in buffers.items() if (tensor.double().abs() <= _LARGEST).all()]
        self._constants = {name: tensor.clone() for name, tensor in buffers.items() if name not in self._buffers}
        self._bound: Floats | None = None
        self._copies = False
        self.trained = [tensor for tensor in self._parameters.values() if tensor.requires_grad]

    def describe(self) -> dict[str, State]:
        """Return a copy of each tensor, parameters first. A scalar becomes [1]."""
        tensors = self._parameters | {name: self._module.get_buffer(name) for name in self._buffers}
        return {
            name: State(_on_host(torch.atleast_1d(tensor)).copy(), tensor.requires_grad, name not in self._parameters)
            for name, tensor in tensors.items()
        }

    def move_to(self, device: torch.device) -> None:
        """Keep the tensors on a device, to which `read` then copies the values at every pass."""
        self._module.to(device)
        self._constants = {name: tensor.to(device) for name, tensor in self._constants.items()}
        self._copies = True

    def read(self, values: Sequence[Floats]) -> None:
        """Give the module these values. On the host, its parameters become views of them."""
        if values and (self._copies or values[0] is not self._bound):
            self._bound = values[0]
            for tensor, value in zip(self._parameters.values(), values, strict=False):
                if self._copies:
                    tensor.data.copy_(_view(value, tensor))
                else:
                    tensor.data = _view(value, tensor)
        for name, value in zip(self._buffers, values[len(self._parameters) :], strict=True):
            buffer = self._module.get_buffer(name)
            source = _view(value, buffer)
            buffer.data.copy_(source if buffer.is_floating_point() else source.round())

    def write(self, grads: Sequence[Tensor | None], share: float, out: Sequence[Floats]) -> None:
        """Fill `out` with the gradients of the `trained` parameters, and with each buffer times `share`."""
        remaining = iter(grads)
        for tensor, target in zip(self._parameters.values(), out, strict=False):
            grad = next(remaining) if tensor.requires_grad else None
            target[...] = 0 if grad is None else _on_host(grad.to_dense())
        for name, target in zip(self._buffers, out[len(self._parameters) :], strict=True):
            target[...] = share * _on_host(self._module.get_buffer(name))
        for name, first in self._constants.items():
            if not torch.allclose(self._module.get_buffer(name), first, rtol=0, atol=0, equal_nan=True):
                raise InputError(
                    f"buffer {name!r} changes in training, and so must start with values within ±{_LARGEST:,.0f}"
                )


def _view(value: Floats, like: Tensor) -> Tensor:
    if value.flags.writeable:
        return torch.from_numpy(value).view(like.shape)
    with warnings.catch_warnings(action="ignore"):  # Ray's arrays are read-only, and nothing writes to these
        return torch.from_numpy(value).view(like.shape)


def _on_host(tensor: Tensor) -> Floats:
    return tensor.float().numpy(force=True)
