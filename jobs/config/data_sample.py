"""What a job takes from a sample of its parsed rows."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...feeds.reader import Reader
from ...feeds.splitting.splits import splits
from ...protos import job_pb2 as pb
from ...protos.input_pb2 import InputProto
from ..compiler.paddle import pipe_command_of
from .mode_traits import traits_of

_SAMPLED_SPLITS = 4


def fit_output(job: pb.JobProto, train: Sequence[Any]) -> None:
    """Start a preset's new net from the best constant guess, and give a regression the scale of its labels."""
    if not traits_of(job).by_batches:
        return
    if job.input.holdout:
        fill_bias(job, train)
    if job.input.regression and len(labels := _some_labels(job, train)):
        conf = next(layer for layer in job.neuralnet.layer if layer.name == "loss").squaredloss_conf
        conf.center = labels.mean() if job.bias else 0
        conf.spread = math.sqrt(np.square(labels - conf.center).mean()) or 1


def fill_bias(job: pb.JobProto, train: Sequence[Any]) -> None:
    """Start the bias of a preset that classifies at the log-odds of the labels, in place, unless it has a start."""
    biases = [layer.param[0] for layer in job.neuralnet.layer if layer.name == "logit" and layer.param]
    if not (job.model and biases) or job.input.regression or biases[0].init.value:
        return
    if len(labels := _some_labels(job, train)):
        biases[0].init.value = math.log((labels.sum() + 1) / ((1 - labels).sum() + 1))


def _some_labels(job: pb.JobProto, train: Sequence[Any]) -> NDArray[np.float64]:
    """Sample labels from all over the data. Bad rows are left for training to report."""
    spec = InputProto.FromString(job.input.SerializeToString())
    spec.skip_bad_rows = True
    reader = Reader(spec)
    sample = islice(splits(train, spec, shuffle_seed=0, pipe_command=pipe_command_of(job)), _SAMPLED_SPLITS)
    return np.concatenate([np.empty(0), *(reader.read(split).labels for split in sample)])  # type: ignore[list-item]
