"""What a finished run gives back."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from ...workers.model.logging_hook import metrics_line
from ..report.markup import card, table, tag
from ..report.summary import sections
from .model import Model, load


class Result:
    """A finished run. Each figure of `--json` is an attribute: `rows`, `seconds`, `samples_per_s`, `keys` and so on.

    `test` holds the metrics on the test data, and is empty without any. `model` is the trained model.
    `out` is the run's folder, which also holds `report.html` and `metrics.jsonl`.
    """

    test: dict[str, Any]
    out: str

    def __init__(self, figures: dict[str, Any], open_model: Callable[[], Model] | None = None) -> None:
        self._figures = figures
        self._open_model = open_model
        vars(self).update({"test": {}, **figures})

    @cached_property
    def model(self) -> Model:
        """This run's model, read from its folder on first use. Raises InputError if it is no longer there."""
        return self._open_model() if self._open_model else load(self.out)

    def as_dict(self) -> dict[str, Any]:
        """The figures, as `--json` prints them."""
        return dict(self._figures)

    def __repr__(self) -> str:
        figures = self._figures
        lines = [
            f"Trained {figures['rows']:,} rows in {figures['seconds']:.2f} s ({figures['samples_per_s']:,.0f} a second)"
        ]
        lines[0] += f", over {figures['keys']:,} keys" if figures["keys"] else ""
        if figures["skipped_rows"]:
            lines.append(f"Skipped {figures['skipped_rows']:,} bad rows")
        if "objective" in figures:
            lines.append(
                f"Objective {figures['objective']:.6g}, with {figures['nonzeros']:,} weights that are not zero"
            )
        if validation := figures.get("validation"):
            best = f" after pass {figures['best_pass']}" if "best_pass" in figures else ""
            lines.append(f"Validation{best}: {metrics_line(validation)}")
        if self.test:
            lines.append(f"Test: {metrics_line(self.test)}")
        return "\n".join([*lines, f"Saved in {self.out}"])

    def _repr_html_(self) -> str:
        tables = (table(rows, (title, "")) for title, rows in sections(self._figures).items())
        side_by_side = tag("div", *tables, style="display:flex;flex-wrap:wrap;gap:0 2em;align-items:flex-start")
        return card("rayps.Result", side_by_side, tag("p", "The model and report.html are in ", tag("code", self.out)))
