"""How many of each column's keys a model did not know, and the warnings that follow."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from ...protos.input_pb2 import Column, InputProto

FEWEST_UNKNOWN = 3  # fewer unknown keys say nothing about a column

_LEAST_EXCESS = 0.25  # of the unknown share, over what training suggests
_NEW_PARTITIONS = 31  # in one sample: a month of days
_CHANCE = 0.001  # that healthy data has so many distinct unknown keys


class Finding(NamedTuple):
    """An unknown value, as a message shows it, and what may have made it so."""

    example: str
    cause: str = ""
    is_certain: bool = False  # worth a warning however few keys are unknown


@dataclass(frozen=True)
class ColumnTally:
    """The sampled keys of one column."""

    keys: int = 0
    unknown: int = 0
    distinct_unknown: int = 0  # the most in one sample
    finding: Finding | None = None

    @property
    def share(self) -> float:
        return self.unknown / max(self.keys, 1)

    def joined(self, other: ColumnTally) -> ColumnTally:
        findings = filter(None, (self.finding, other.finding))
        return ColumnTally(
            self.keys + other.keys,
            self.unknown + other.unknown,
            max(self.distinct_unknown, other.distinct_unknown),
            max(findings, key=lambda finding: (finding.is_certain, bool(finding.cause)), default=None),
        )

    def is_surprising(self, column: Column) -> bool:
        """Tell whether far more keys are unknown than training suggests. Dates and partitions are new by nature."""
        may_be_partition = column.may_be_absent and self.distinct_unknown <= _NEW_PARTITIONS
        if not column.HasField("unseen_share") or column.time_part or may_be_partition:
            return False
        expected = column.unseen_share
        is_far_more = self.share > max(expected + _LEAST_EXCESS, 2 * expected)
        return is_far_more and self.distinct_unknown * math.log(expected) < math.log(_CHANCE)


@dataclass
class UnknownKeys:
    """A tally for each column, by name."""

    columns: dict[str, ColumnTally] = field(default_factory=dict)

    def merge(self, other: UnknownKeys) -> None:
        """Add another's counts to these."""
        for name, tally in other.columns.items():
            self.columns[name] = self.columns.get(name, ColumnTally()).joined(tally)

    def warnings(self, spec: InputProto, data_name: str) -> dict[str, str]:
        """Return a line for each column that is likely to have been misread. `data_name` is as in "the test data"."""
        lines = {}
        for column in spec.column:
            tally = self.columns.get(column.name, ColumnTally())
            if tally.is_surprising(column) or (tally.finding and tally.finding.is_certain):
                lines[column.name] = _warning(column, tally, data_name)
        return lines


def _warning(column: Column, tally: ColumnTally, data_name: str) -> str:
    line = f"Column {column.name!r} of {data_name}"
    if not tally.unknown:
        line += " may name the wrong ids."
    elif tally.is_surprising(column):
        line += f" is {_percent(tally.share)} unknown to the model; training suggests {_percent(column.unseen_share)}."
    else:
        line += f" is {_percent(tally.share)} unknown to the model."
    if tally.finding:
        line += f" An example is {tally.finding.example}."
    return f"{line} {(tally.finding and tally.finding.cause) or 'Check that it is written as in the training data.'}"


def _percent(share: float) -> str:
    return "under 1%" if share < 0.01 else f"{share:.0%}"
