"""What a finished run gives back."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from ..workers.display import metrics_line
from .forms import metric_rows, run_rows
from .markup import card, table
from .model import Model, load


class Result:
    """A finished run. Each figure of `--json` is an attribute: `rows`, `seconds`, `samples_per_s`, `keys` and so on.

    `test` holds the metrics on the test data, and is empty without any. `model` is the trained model.
    `out` is the run's folder, which also holds `report.html` and `metrics.jsonl`.
    """

    test: dict[str, Any]
    out: str

    def __init__(self, figures: dict[str, Any], open_model: Callable[[], Model] | None = None) -> None:
        self._figures, self._open_model = figures, open_model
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
        if self.test:
            lines.append(f"Test: {metrics_line(self.test)}")
        return "\n".join([*lines, f"Saved in {self.out}"])

    def _repr_html_(self) -> str:
        tested = [table(metric_rows(self.test), ("Test", ""))] if self.test else []
        trained = table([*run_rows(self._figures), ("Model and report.html", self.out)], ("Training", ""))
        return card("rayps.Result", *tested, trained)
