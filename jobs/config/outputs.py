"""Starting a preset's new net from the best constant guess, and giving a regression the scale of its labels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...feeds.batch import Batch
from ...feeds.schema.columns import schema
from ...protos import net_pb2
from ...protos.job_pb2 import JobProto

Doubles = NDArray[np.float64]


def fit_outputs(job: JobProto, sample: Batch) -> list[str]:
    """Set the intercepts and scales, in place, from a sample of labelled rows. Returns any notices."""
    layers = {layer.name: layer for layer in job.neuralnet.layer}
    if sample.labels is None or any(layer.type == net_pb2.kModuleLoss for layer in layers.values()):
        return []  # the user's own loss sees the labels as they are written
    labels = sample.labels.astype(np.float64)
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights.astype(np.float64)
    if layers["loss"].type == net_pb2.kTaskLoss:
        return _fit_tasks(job, layers, labels, weights)
    if job.input.regression:
        _fit_scale(layers["loss"].squaredloss_conf, labels, weights, centered=job.bias)
    else:
        _fit_intercept(layers.get("logit"), labels, weights)
    return []


def _fit_tasks(job: JobProto, layers: dict[str, net_pb2.LayerProto], labels: Doubles, weights: Doubles) -> list[str]:
    notices = []
    described = schema(job.input).labels
    by_name = {label.name: values for label, values in zip(described, labels.T, strict=True)}
    for task, label in zip(layers["loss"].taskloss_conf.task, described, strict=True):
        values = by_name[label.name]
        counted = ~np.isnan(values)
        if not counted.any():
            notices.append(f"The label {label.name!r} is missing in every sampled row.")
        if task.given:
            ruled_out = by_name[task.given] == 0
            # Where a log leaves such labels out, they are zeros. Where it has some, the rest may be missing by chance.
            task.zero_if_not_given = not counted[ruled_out].any()
            if broken := int((values[ruled_out] > 0).sum()):
                notices.append(
                    f"esmm takes {label.name!r} to imply {task.given!r}, but {broken:,} of {len(values):,} sampled "
                    "rows have it without; name the labels in that order, or use --model mmoe."
                )
            counted &= by_name[task.given] > 0
        if label.regression:
            _fit_scale(task, values[counted], weights[counted], centered=job.bias)
        else:
            _fit_intercept(layers.get(f"{label.name}.logit"), values[counted], weights[counted])
    return notices


def _fit_scale(conf: Any, labels: Doubles, weights: Doubles, *, centered: bool) -> None:
    if weights.any():
        conf.center = np.average(labels, weights=weights) if centered else 0
        conf.spread = math.sqrt(np.average(np.square(labels - conf.center), weights=weights)) or 1


def _fit_intercept(logit: net_pb2.LayerProto | None, labels: Doubles, weights: Doubles) -> None:
    """Start an intercept at the weighted log-odds, with one more row of the least weight in each class."""
    if logit is not None and logit.param and weights.any():
        least = weights[weights > 0].min()
        logit.param[0].init.value = math.log((weights @ labels + least) / (weights @ (1 - labels) + least))
