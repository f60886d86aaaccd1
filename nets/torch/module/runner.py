"""A user's module, run forward and backward over arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ....protos.errors import InputError
from ...blob import Floats
from ...user_module import Signature, State
from ..backend.device import Device
from .batch import ModuleBatch
from .state import ModuleState

_TRIAL_ROWS = 3


class TorchRunner:
    """The `Runner` of a `torch.nn.Module`. Making one tries the module, which also gives lazy layers their sizes."""

    def __init__(self, module: nn.Module, loss: Callable[..., Any] | None, signature: Signature) -> None:
        self.name = type(module).__name__
        self._module = module.eval()
        self._loss = loss
        self._signature = signature
        self._device = torch.device("cpu")
        self._own_loss: Tensor | None = None
        inputs = [np.zeros((_TRIAL_ROWS, *each.shape), np.float32) for each in signature.inputs]
        sequences = [name for each in signature.inputs if each.kind == "sequence" for name in each.columns]
        with torch.no_grad():
            self._run(inputs, dict.fromkeys(sequences, np.ones(_TRIAL_ROWS, np.int64)), training=False)
        self._state = ModuleState(module)

    def state(self) -> dict[str, State]:
        return self._state.describe()

    def use_device(self, device: str) -> None:
        self._device = Device(device).torch_device
        self._state.move_to(self._device)

    def forward(
        self, values: Sequence[Floats], inputs: Sequence[Floats], lengths: Mapping[str, Any], seed: int | None
    ) -> Floats:
        training = seed is not None
        self._rows = len(inputs[0])
        self._own_loss = None
        if not self._rows:
            return np.empty((0, self._signature.outputs), np.float32)
        self._state.read(values)
        if self._module.training != training:
            self._module.train(training)
        if training and self._rows == 1:  # batch normalisation refuses a single row
            inputs = [each.repeat(2, axis=0) for each in inputs]
            lengths = {name: each.repeat(2) for name, each in lengths.items()}
        with torch.set_grad_enabled(training), self._seeded(seed):
            self._run(inputs, lengths, training)
        return np.array(self._logits.numpy(force=True)[: self._rows], order="C").reshape(self._rows, -1)

    def loss(self, labels: Floats, weights: Floats | None) -> float:
        assert self._loss is not None
        if not self._rows:
            return 0
        given_rows = len(self._logits)
        copies = given_rows // self._rows
        batch = self._batch
        batch.weights = None if weights is None else self._tensor(weights.repeat(copies))
        with torch.set_grad_enabled(self._module.training):
            loss = self._loss(self._logits, self._tensor(labels.repeat(copies, axis=0)), batch)
            if not isinstance(loss, Tensor) or (loss.dim() and len(loss) not in (1, given_rows)):
                raise InputError(f"loss must return a tensor of the mean, or of each row's loss, not {_shown(loss)}")
            if loss.dim() and len(loss) == given_rows:
                by_row = loss.reshape(given_rows, -1).sum(1)
                self._own_loss = (by_row if batch.weights is None else by_row * batch.weights).sum() / copies
            else:
                self._own_loss = loss.sum() * self._rows
        return self._own_loss.item()

    def backward(self, grad: Floats, scale: float, state_grads: Sequence[Floats]) -> list[Floats | None]:
        trained = self._state.trained
        # A loss over pairs of rows may be a plain 0 where the batch has none.
        if not self._rows or (self._own_loss is not None and not self._own_loss.requires_grad and not self._own_loss):
            self._state.write([None] * len(trained), self._rows * scale, state_grads)
            return [None] * len(self._signature.inputs)
        if self._own_loss is None:
            start = self._logits
            first = torch.zeros_like(start)
            first[: self._rows] = self._tensor(grad).view(-1, *start.shape[1:])
        else:
            start = self._own_loss
            first = torch.full_like(start, scale)
        if not start.requires_grad:
            raise InputError(
                f"the loss of {self.name} has no gradient; do not detach the logits, or turn them into NumPy"
            )
        leaves = [leaf for leaf in self._leaves if leaf.requires_grad]
        grads = torch.autograd.grad(start, [*trained, *leaves], first, allow_unused=True)
        self._state.write(grads[: len(trained)], self._rows * scale, state_grads)
        remaining = iter(grads[len(trained) :])
        return [self._input_grad(next(remaining) if leaf.requires_grad else None) for leaf in self._leaves]

    def _run(self, inputs: Sequence[Floats], lengths: Mapping[str, Any], training: bool) -> None:
        """Make the batch, and keep the module's logits: [rows], or [rows, labels] for several."""
        self._leaves = []
        columns: dict[str, Tensor] = {}
        for (widths, kind, _), array in zip(self._signature.inputs, inputs, strict=True):
            leaf = self._tensor(array).requires_grad_(training and kind != "numbers")
            self._leaves.append(leaf)
            # One split has a far cheaper gradient than a slice for each column. This kind lets its parts be changed
            # in place, which is safe since nothing else reads the whole.
            parts = (
                [leaf.clone()] if kind == "sequence" else leaf.flatten(1).unsafe_split_with_sizes([*widths.values()], 1)
            )
            columns.update(zip(widths, parts, strict=True))
        ordered = {name: columns[name] for name in self._signature.order}
        self._batch = ModuleBatch(ordered, {name: self._tensor(each) for name, each in lengths.items()})
        logits = self._module(self._batch)
        rows = len(inputs[0])
        outputs = self._signature.outputs
        shape = (rows, outputs) if outputs > 1 else (rows,)
        squeezed = tuple(size for size in shape if size > 1)
        if not isinstance(logits, Tensor) or logits.shape not in (shape, (rows, outputs), squeezed):
            wanted = f"[rows, {outputs}], a logit for each label" if outputs > 1 else "[rows]"
            raise InputError(
                f"{self.name}.forward must return a tensor of {wanted}; for {rows} rows it gave {_shown(logits)}"
            )
        self._logits = logits.float().reshape(shape)

    def _tensor(self, array: Any) -> Tensor:
        """Copy an array to the device. A module may change what it is given, and the net's arrays must not change."""
        return torch.from_numpy(array.copy()).to(self._device)

    def _input_grad(self, grad: Tensor | None) -> Floats | None:
        if grad is None:
            return None
        if len(grad) > self._rows:
            grad = grad.sum(0, keepdim=True)
        return grad.contiguous().numpy(force=True)

    @contextmanager
    def _seeded(self, seed: int | None) -> Iterator[None]:
        """Make dropout repeat with the job's seed, and leave the user's own random numbers as they were."""
        if seed is None:
            yield
            return
        is_gpu = self._device.type == "cuda"
        generator = torch.cuda.default_generators[self._device.index] if is_gpu else torch.default_generator
        before = generator.get_state()
        generator.manual_seed(seed)
        try:
            yield
        finally:
            generator.set_state(before)


def _shown(value: Any) -> str:
    return f"one of {list(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
