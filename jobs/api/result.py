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
    """A finished run: its figures, and the trained `model`.

    Each figure of `--json` is an attribute: `rows`, `seconds`, `samples_per_s`, `keys` and so on. `test` holds the
    metrics on the test data, and is empty without any. `out` is the run's folder, which also holds `report.html` and
    `metrics.jsonl`.

    Only some runs have `passes`, `validation`, `best_pass`, `discarded_steps`, `objective`, `nonzeros` and
    `converged`. Reading a figure that the run lacks raises AttributeError, and `as_dict()` leaves it out.
    """

    out: str
    test: dict[str, Any]

    rows: int  # trained, over all passes
    steps: int
    seconds: float  # from the first read to the last update
    samples_per_s: float
    startup_seconds: float  # from the call to the first read
    skipped_rows: int  # bad rows left out, with `skip_bad_rows`
    rollbacks: int  # returns to a checkpoint, after a shard or a node was lost
    resizes: int  # times that the job followed its cluster, from where it was
    trainers: int  # at the end

    keys: int  # rows in the sparse tables
    keys_by_shard: list[int]
    table_bytes: int  # the memory that the sparse tables have mapped
    keys_on_disk: int  # of the `keys`
    disk_bytes: int
    row_bytes: float  # of a mean row's values and optimizer state
    skipped_gradients: int  # of rows, for not being finite
    evicted: int  # rows that the tables forgot
    turned_away: int  # times that a new key found its table full

    calls: int  # to the shards
    wire_bytes: int  # of the arrays in those calls
    dense_wire_bytes: int  # the dense weights' share of `wire_bytes`
    dense_pulls: int  # exchanges between a node's dense weights and the shards'
    shard_wait_seconds: float  # that a mean trainer has waited for the shards' replies
    lease_wait_seconds: float  # and for rows to train

    paused_seconds: float  # for which training stood still to evict, save and publish

    # Only some runs have these.
    progressive: dict[str, Any]  # of a stream: the metrics of its last rows, each scored before it was learned
    stopped_at: str  # of a stream that was stopped: its last checkpoint
    passes: int  # over a click log; a job that reads records has none
    validation: dict[str, Any]  # with held-out rows: their metrics at the best pass
    best_pass: int  # with held-out rows
    discarded_steps: int  # with `async_lagged_grad_discard_ratio`
    objective: float  # in mode owlqn: the loss plus the penalties
    nonzeros: int  # in mode owlqn: weights that are not zero
    converged: bool  # in mode owlqn

    def __init__(self, figures: dict[str, Any], open_model: Callable[[], Model] | None = None) -> None:
        self._figures = figures
        self._open_model = open_model
        vars(self).update({"test": {}, **figures})

    @cached_property
    def model(self) -> Model:
        """Read this run's model from its folder, on first use. Raises InputError if it is no longer there."""
        return self._open_model() if self._open_model else load(self.out)

    def as_dict(self) -> dict[str, Any]:
        """Return the figures in a new dictionary, as `--json` prints them."""
        return dict(self._figures)

    def __repr__(self) -> str:
        figures = self._figures
        lines = [f"Trained {self.rows:,} rows in {self.seconds:.2f} s ({self.samples_per_s:,.0f} a second)"]
        if figures.get("keys"):
            lines[0] += f", over {self.keys:,} keys"
        if figures.get("skipped_rows"):
            lines.append(f"Skipped {self.skipped_rows:,} bad rows")
        if "objective" in figures:
            lines.append(f"Objective {self.objective:.6g}, with {self.nonzeros:,} weights that are not zero")
        if validation := figures.get("validation"):
            best = f" after pass {self.best_pass}" if "best_pass" in figures else ""
            lines.append(f"Validation{best}: {metrics_line(validation)}")
        if progressive := figures.get("progressive"):
            lines.append(f"The last rows, before they were learned: {metrics_line(progressive)}")
        if self.test:
            lines.append(f"Test: {metrics_line(self.test)}")
        return "\n".join([*lines, f"Saved in {self.out}"])

    def _repr_html_(self) -> str:
        tables = (table(rows, (title, "")) for title, rows in sections(self._figures).items())
        side_by_side = tag("div", *tables, style="display:flex;flex-wrap:wrap;gap:0 2em;align-items:flex-start")
        return card("rayps.Result", side_by_side, tag("p", "The model and report.html are in ", tag("code", self.out)))
