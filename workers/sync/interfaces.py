"""The two parts of the training loop that differ from mode to mode. `workers/trainer/loop.py` calls them."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from ...tables.kernels.lookup import Lookup
from ...tables.kernels.program import Inputs, Instruction
from ...tables.storage.dense import DensePartition
from ..messages import Progress
from ..model.train_step import Step


class PulledWindow(Protocol):
    """Some steps whose rows are at hand. The loop trains them in order."""

    @property
    def steps(self) -> Sequence[Step]: ...

    def rows(self, index: int) -> Mapping[str, Lookup]:
        """The rows that a step needs, by table. The model adds its gradients to them in place."""

    def step_done(self, index: int) -> None:
        """Take the gradients of the step whose rows were last given."""


class SparseAccess(Protocol):
    """How a trainer pulls and pushes rows. Its methods raise JobError if a shard is lost."""

    window_steps: int  # how many steps it wants at a time
    committed: Progress  # the end of the last step whose gradients the shards have acknowledged

    @property
    def is_busy(self) -> bool:
        """Whether it holds steps or gradients that only further calls of `pull` will move on."""

    def pull(self, steps: Sequence[Step]) -> PulledWindow | None:
        """Ask for these steps' rows, and return a window that is ready: this one, an earlier one, or none yet.

        With no steps, it only moves on what it holds.
        """

    def push(self, window: PulledWindow) -> None:
        """Take a trained window's gradients. They may travel with a later pull."""


class CompiledWindow(NamedTuple):
    """What a program needs to train one window: each step's rows, and the values of the variables that move them."""

    lookups: Sequence[Mapping[str, Lookup]]
    inputs: Inputs


class CompiledAccess(Protocol):
    """What a `SparseAccess`'s windows do in `rows` and `step_done`, as instructions."""

    before_step: list[Instruction]
    after_step: list[Instruction]
    commits_steps: bool  # a step is committed as soon as it has run

    def open(self, window: PulledWindow) -> AbstractContextManager[CompiledWindow]:
        """Make a window ready. All its steps must be run within the block."""


class DenseSync(Protocol):
    """How a trainer's dense weights are read and updated. Its methods raise JobError if a shard is lost."""

    committed: Progress  # the end of the last step that a restarted trainer need not repeat

    def pull(self, step: Step) -> None:
        """Give the model the weights that this step must see."""

    def push(self, step: Step) -> None:
        """Apply or send the model's dense gradients."""

    def drain(self) -> None:
        """Wait until every gradient has been applied."""


class InPlaceDenseSync(DenseSync, Protocol):
    """A `DenseSync` whose `push` is a step in place on `partition`, which a program can make instead."""

    partition: DensePartition

    def steps_until_needed(self) -> int:
        """Return how many such steps may be made before `stepped` must be called."""

    def stepped(self, steps: Sequence[Step]) -> None:
        """Do the rest of `push` for these steps."""
