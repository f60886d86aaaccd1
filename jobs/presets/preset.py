"""What a preset states: its net, and its defaults. docs/defaults.md gives the reasons for the numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from ...feeds.batch import Schema
from ...protos.errors import InputError
from ...protos.input_pb2 import InputProto
from ...protos.net_pb2 import NetProto
from ...protos.param_pb2 import ParamGenProto, kUniform

TINY_ROWS = 2_000
LARGE_BATCH_ROWS = 200_000
_ROWS_A_KEY = 500
_FIRST_SQUARES = 0.25  # of the gradient of one row's loss


@dataclass(frozen=True)
class NetOptions:
    """The options that shape a preset's net."""

    dim: int
    hidden: Sequence[int]
    bias: bool = True  # whether the logit has an intercept; hidden layers always have theirs
    regression: bool = False  # the logit is itself the prediction, under a squared loss
    item: Sequence[str] = ()  # the item's columns

    def __post_init__(self) -> None:
        if self.dim < 1 or any(width < 1 for width in self.hidden):
            raise InputError(f"dim and every hidden width must be 1 or more, and are {self.dim} and {[*self.hidden]}")


class Workload(NamedTuple):
    """What a preset's rates go by."""

    rows: int  # an estimate, for one pass
    stops_early: bool
    input: InputProto
    keys: float = 0  # in a mean row; 0 if there is no data

    @property
    def can_learn_interactions(self) -> bool:
        """Whether the job makes many passes over enough rows. On fewer, a bolder model only memorises its rare keys."""
        return self.stops_early and self.rows >= max(TINY_ROWS, _ROWS_A_KEY * self.keys)


class Preset:
    """A model that `--model` names. A subclass writes `net`, and overrides the defaults that do not suit it.

    The defaults here suit a click model with hidden layers, and are also those of a job that has its own net.
    """

    dim: ClassVar[int] = 8
    searching_dim: ClassVar[int] = 16  # the least, where the job can learn interactions
    hidden: ClassVar[tuple[int, ...]] = (64, 32)
    unused_options: ClassVar[tuple[str, ...]] = ("item",)  # keywords that have no effect on it
    bucket_numbers: ClassVar[bool] = True
    has_first_order: ClassVar[bool] = True  # each key has a weight that goes straight into the logit
    takes_paddle_tables: ClassVar[bool] = True  # jobs/compat/paddle/preset.py can divide its table into several
    takes_several_labels: ClassVar[bool] = False
    row_bound: ClassVar[float] = 0.01  # a new row's values are drawn from within this distance of zero

    # Early stopping is for data of fewer than `small_rows`, and for a longer table of fewer than `small_cells`, whose
    # few columns leave much to their interactions. On more, one pass learns enough, and further ones are dear.
    small_rows: ClassVar[int] = 500_000
    small_cells: ClassVar[int] = 10_000_000
    most_passes: ClassVar[int] = 50
    held_out_rows: ClassVar[int] = 20_000
    most_held_out: ClassVar[float] = 0.2  # as a share
    least_patience: ClassVar[int] = 3
    refits: ClassVar[bool] = True  # or else it ends with the best model itself

    def net(self, schema: Schema, options: NetOptions) -> NetProto:
        """Build the net. Raises InputError if the columns or options do not suit it.

        The intercept of a layer named `logit`, or `LABEL.logit` for one of several, is started from the labels.
        """
        raise NotImplementedError

    def before_columns(self, spec: InputProto) -> None:
        """Change how the data is read, in place, before its columns are described."""

    def after_columns(self, spec: InputProto) -> None:
        """Change the columns that have just been described, in place."""

    def row_initialiser(self) -> ParamGenProto:
        """Choose how the new rows of a sparse table start."""
        return ParamGenProto(type=kUniform, low=-self.row_bound, high=self.row_bound)

    def batch(self, rows: int) -> int:
        """Choose the rows of one step, for data of so many."""
        if rows < TINY_ROWS:
            return 32
        return 128 if rows < LARGE_BATCH_ROWS else 512

    def dense_rate(self, work: Workload) -> float:
        """Choose Adam's rate for the dense weights."""
        memorises = work.stops_early and work.rows >= TINY_ROWS and not work.can_learn_interactions
        return 0.0003 if memorises else 0.001

    def sparse_rate(self, work: Workload) -> float:
        """Choose row-wise Adagrad's rate for the sparse rows."""
        if work.stops_early:
            return searching_rate(work)
        if self.has_first_order:  # that weight has most of its row's gradient, and so about three times the rate
            return 0.01
        return 0.05 if work.rows >= LARGE_BATCH_ROWS else 0.02

    def sparse_settings(self, work: Workload) -> dict[str, float]:
        """Choose the other fields of the sparse rows' updater."""
        if work.stops_early and work.input.pretrained:  # a penalty would wipe out the vectors of keys that are rare
            return {}
        if work.stops_early:
            return {"l2": penalty / max(work.rows, 1)} if (penalty := self.penalty(work.rows)) else {}
        if self.has_first_order or work.rows < LARGE_BATCH_ROWS:
            return {}
        # Most keys come once or twice. With a floor under the sum of squares, their first steps are not full ones.
        return {"delta": _FIRST_SQUARES / (work.input.batch or self.batch(work.rows)) ** 2}

    def penalty(self, rows: int) -> float:
        """Choose the L2 penalty of the sparse rows, on the summed loss, for a job that stops early."""
        # Hidden layers can scale small embeddings up again, so they bear much more than a shallow model.
        return 20 if rows < TINY_ROWS else min(max(rows / 1250, 5), 100)


def searching_rate(work: Workload) -> float:
    """Choose the sparse rate of a job that stops early.

    Interactions are learned only with long steps, whose noise the averaging of the weights removes. The steps of a
    row's keys add up in its score, so where it has many, each must be shorter.
    """
    keys = work.keys or math.inf
    if work.can_learn_interactions:
        return round(min(max(0.9 / keys, 0.03), 0.25), 3)
    return round(min(max(0.14 / math.sqrt(keys), 0.03), 0.1), 3)
