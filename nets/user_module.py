"""A user's own module, as the layers and the workers see it. None of them needs PyTorch until one is run."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from .blob import Floats, Shape


class ModuleInput(NamedTuple):
    """The columns that one of a kModule layer's sources gives."""

    columns: Mapping[str, int]  # each name, with its width in a row
    kind: str  # "categories", "sequence" or "numbers"
    shape: Shape  # of a row of the source


class Signature(NamedTuple):
    """What a module takes and gives."""

    inputs: Sequence[ModuleInput]
    order: Sequence[str]  # of the columns in its batch
    outputs: int
    seed: int


class State(NamedTuple):
    """One of a module's parameters or buffers."""

    value: Floats
    is_trained: bool
    is_buffer: bool


class Runner(Protocol):
    """One instance of a user's module, which one thread runs at a time. Arrays are float32, on the host."""

    name: str  # of its class

    def state(self) -> dict[str, State]:
        """Return what a job must hold and save of it, by name, with the values that the module was made with."""

    def use_device(self, device: str) -> None:
        """Run on this PyTorch device from now on."""

    def forward(
        self, values: Sequence[Floats], inputs: Sequence[Floats], lengths: Mapping[str, Any], seed: int | None
    ) -> Floats:
        """Return the logits, [rows, outputs], with these `values` of its state. A pass with a `seed` trains."""

    def loss(self, labels: Floats, weights: Floats | None) -> float:
        """Return the user's own loss of the last pass, summed over the rows. `backward` then starts from it."""

    def backward(self, grad: Floats, scale: float, state_grads: Sequence[Floats]) -> list[Floats | None]:
        """Overwrite `state_grads`, and return each input's gradient. `scale` is one over the rows of the whole step.

        A buffer's entry is its new value, times this pass's share of those rows.
        """


class ModuleCode(Protocol):
    """What makes a user's module, and any loss of their own."""

    @property
    def make(self) -> Callable[..., Any]: ...

    @property
    def loss(self) -> Callable[..., Any] | None: ...

    def runner(self, signature: Signature) -> Runner:
        """Make an instance, and try it on a few rows. Raises InputError if it does not fit the signature."""


@dataclass(frozen=True)
class UserModule:
    """A module's code and first values. Code that is `pickled` stays so in the processes that never run it.

    It only travels from a driver to its own job's actors, and is never written to a save.
    """

    source: ModuleCode | bytes
    first_values: Mapping[str, Floats] = field(default_factory=dict)

    @cached_property
    def code(self) -> ModuleCode:
        return pickle.loads(self.source) if isinstance(self.source, bytes) else self.source

    def pickled(self, dumps: Callable[[ModuleCode], bytes]) -> UserModule:
        return replace(self, source=dumps(self.code))

    def __reduce__(self) -> tuple[Any, ...]:
        return UserModule, (self.source, self.first_values)
