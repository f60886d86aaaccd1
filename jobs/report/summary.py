"""The tables of stats that a notebook and the report both show."""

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
    "ndcg": "NDCG by group",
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


def model_name(job: JobProto) -> str:
    """Return what to call the job's model: its module's class, its preset, or else the job's name."""
    module = next((layer.module_conf.name for layer in job.neuralnet.layer if layer.module_conf.name), "")
    return module or job.model or job.name or "net"


def sections(stats: Mapping[str, Any]) -> dict[str, Rows]:
    """Return a run's stats as rows of (title, value), by heading."""
    measured = {}
    for name in ("test", "validation", "progressive"):
        if metrics := dict(stats.get(name) or {}):
            tasks = metrics.pop("labels", {})
            measured[name.capitalize()] = _metric_rows(metrics)
            measured |= {f"{name.capitalize()} of {label}": _metric_rows(task) for label, task in tasks.items()}
    return {**measured, "Training": _run_rows(stats)}


def _metric_rows(metrics: Mapping[str, Any]) -> Rows:
    """List the known metrics in their usual order, and then any others."""
    return [(_METRICS.get(name, name), metrics[name]) for name in {**_METRICS, **metrics} if name in metrics]


def _run_rows(stats: Mapping[str, Any]) -> Rows:
    return [
        ("Rows trained", stats["rows"]),
        ("Seconds", f"{stats['seconds']:,.2f}"),
        ("Rows a second", round(stats["samples_per_s"])),
        *((title, stats[name]) for name, title in _UNLESS_ZERO.items() if stats.get(name)),
    ]


def column_table(job: JobProto) -> Markup:
    """Build a table of the job's columns, by role."""
    return table(line.split(": ", 1) for line in role_lines(job.input))
