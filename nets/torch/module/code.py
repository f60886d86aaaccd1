"""Making instances of a user's module."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ....protos.errors import InputError
from ...user_module import Signature
from .runner import TorchRunner

_SEEDING = threading.Lock()  # PyTorch has one generator for all threads


@dataclass(frozen=True)
class TorchCode:
    """The `ModuleCode` of PyTorch. `make` takes no arguments and returns a module, or is one, which is then copied."""

    make: Callable[..., Any]
    loss: Callable[..., Any] | None = None

    def runner(self, signature: Signature) -> TorchRunner:
        with _SEEDING, torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            torch.default_generator.manual_seed(signature.seed)
            return TorchRunner(self._own_instance(), self.loss, signature)

    def _own_instance(self) -> nn.Module:
        """Return a module that shares no state with the user's objects, since its weights will be replaced."""
        module = self._made()
        others = self._made()
        theirs = {id(tensor) for tensor in (*others.parameters(), *others.buffers())}
        shares = any(id(tensor) in theirs for tensor in (*module.parameters(), *module.buffers()))
        return (copy.deepcopy(module) if shares else module).cpu()

    def _made(self) -> nn.Module:
        module = self.make if isinstance(self.make, nn.Module) else self.make()
        if not isinstance(module, nn.Module):
            raise InputError(f"model() must return a torch.nn.Module, and returned a {type(module).__name__}")
        return module
