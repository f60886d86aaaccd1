"""A benchmark's results against its targets, as Markdown tables and as JSON."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from .rounds import Contender, Results


@dataclass(frozen=True)
class Column:
    title: str
    figure: str
    style: str  # a format specification


@dataclass(frozen=True)
class Target:
    """A bound on a contender's median figure or, with `against`, on its ratio to another contender's."""

    title: str
    contender: str
    figure: str
    bound: float
    against: str | None = None
    at_most: bool = False
    their_figure: str | None = None  # if it is not the same one
    as_difference: bool = False  # and not as a ratio

    def measure(self, results: Results) -> float | None:
        ours = results.median(self.contender, self.figure)
        theirs = results.median(self.against, self.their_figure or self.figure) if self.against else 1
        if ours is None or not theirs:
            return None
        return ours - theirs if self.as_difference else ours / theirs

    def is_met(self, value: float | None) -> bool | None:
        if value is None:
            return None
        return value <= self.bound if self.at_most else value >= self.bound


def print_report(
    setting: str,
    contenders: dict[str, Contender],
    results: Results,
    columns: Sequence[Column],
    targets: Sequence[Target],
) -> None:
    """Print the tables, and then every run's figures as one line of JSON."""
    setting = f"{setting}, on {len(os.sched_getaffinity(0))} cores of {processor()}"
    print(f"{setting}. Medians, with ranges in brackets.\n")
    _print_table(
        ["Contender", "Runs", *(column.title for column in columns)],
        [
            [contenders[name].title, str(len(runs)), *(_spread(results, name, column) for column in columns)]
            for name, runs in results.runs.items()
        ],
    )
    for name, reason in results.skipped.items():
        print(f"Skipped {contenders[name].title}: {reason}.\n")

    rows, verdicts = [], []
    for target in targets:
        value = target.measure(results)
        met, unit = target.is_met(value), " times" if target.against and not target.as_difference else ""
        bound = f"{'at most' if target.at_most else 'at least'} {target.bound:g}{unit}"
        shown = "" if value is None else f"{value:.4g}{unit}"
        rows.append([target.title, bound, shown, {True: "yes", False: "no", None: "not run"}[met]])
        verdicts.append({"title": target.title, "bound": target.bound, "value": value, "met": met})
    _print_table(["", "Target", "Measured", "Met"], rows)
    print(json.dumps({"setting": setting, **asdict(results), "targets": verdicts}))


def processor() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return name[1] if name else os.uname().machine


def _spread(results: Results, name: str, column: Column) -> str:
    values = results.values(name, column.figure)
    if not values:
        return ""
    low, median, high = (
        format(x, column.style) for x in (min(values), results.median(name, column.figure), max(values))
    )
    return median if low == high else f"{median} ({low} to {high})"


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(cells)} |")
    print()
