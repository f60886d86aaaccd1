"""The tables of figures that a notebook and the report both show."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...feeds.schema.summary import role_lines
from ...protos.job_pb2 import JobProto
from .markup import Markup, table

Rows = list[tuple[str, Any]]

_METRICS = {
    "rows": "Rows",
    "auc": "AUC",
    "group_auc": "AUC by group",
    "logloss": "Log-loss",
    "baseline_logloss": "Log-loss of the constant guess",
    "rmse": "RMSE",
    "baseline_rmse": "RMSE of the constant guess",
    "calibration": "Mean score over mean label",
    "accuracy": "Accuracy",
    "loss": "Loss",
}
_UNLESS_ZERO = {
    "passes": "Passes",
    "best_pass": "Best pass",
    "keys": "Keys",
    "objective": "Objective",
    "nonzeros": "Weights that are not zero",
    "skipped_rows": "Bad rows skipped",
    "skipped_gradients": "Gradients skipped as not finite",
    "rollbacks": "Returns to a checkpoint",
}


def kind_of(job: JobProto) -> str:
    return job.model or job.name or "net"


def sections(figures: Mapping[str, Any]) -> dict[str, Rows]:
    """A run's figures, by heading."""
    measured = {name.capitalize(): _metric_rows(figures[name]) for name in ("test", "validation") if figures.get(name)}
    return {**measured, "Training": _run_rows(figures)}


def _metric_rows(metrics: Mapping[str, Any]) -> Rows:
    names = [*(name for name in _METRICS if name in metrics), *(name for name in metrics if name not in _METRICS)]
    return [(_METRICS.get(name, name), metrics[name]) for name in names]


def _run_rows(figures: Mapping[str, Any]) -> Rows:
    return [
        ("Rows trained", figures["rows"]),
        ("Seconds", f"{figures['seconds']:,.2f}"),
        ("Rows a second", round(figures["samples_per_s"])),
        *((title, figures[name]) for name, title in _UNLESS_ZERO.items() if figures.get(name)),
    ]


def column_table(job: JobProto) -> Markup:
    return table(line.split(": ", 1) for line in role_lines(job.input))
