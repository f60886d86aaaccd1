"""What a finished run gives back."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from ..workers.display import metrics_line
from .model import Model, load


class Result:
    """A finished run. Each figure of `--json` is an attribute: `rows`, `seconds`, `samples_per_s`, `keys` and so on.

    `test` holds the metrics on the test data, and is empty without any. `out` is the run's folder.
    """

    test: dict[str, Any]
    out: str

    def __init__(self, figures: dict[str, Any]) -> None:
        self._figures = figures
        vars(self).update({"test": {}, **figures})

    @cached_property
    def model(self) -> Model:
        """The trained model, read from the run's folder."""
        return load(self.out)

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
