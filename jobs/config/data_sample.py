"""What a job takes from a sample of its parsed rows: the scales of its weights and labels, and how new its keys are."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...feeds.batch import Batch
from ...feeds.reader import Reader
from ...feeds.splitting.splits import splits
from ...feeds.unknown_keys.expected import fit_unseen_shares
from ...feeds.weights import fit_weights, weight_column
from ...protos import job_pb2 as pb
from ...protos.errors import InputError
from ...protos.input_pb2 import InputProto
from ...protos.table_pb2 import SparseTableProto
from ..compiler.paddle import pipe_command_of
from .mode_traits import traits_of

_SAMPLED_ROWS = 30_000
_MOST_SAMPLED_ROWS = 500_000
_RARE_LABELS = 100  # so many give the rate of the rarer class to a tenth


class DataSample:
    """Rows from all over a described job's training data. They are read when first needed."""

    def __init__(self, job: pb.JobProto, train: Sequence[Any]) -> None:
        self._job = job
        self._train = train

    def fit_weights(self, *, keep_weights: bool) -> None:
        """Measure the job's weights, in place. Raises InputError if no row has any weight.

        A resumed run must `keep_weights` at the scale that its optimizer's state has.
        """
        column = weight_column(self._job.input)
        if column is None or not self._batches:
            return
        # Where the sample has no weight, other rows still may.
        weighted = self._rows if _has_weight(self._rows) else next(filter(_has_weight, self._read()), None)
        if weighted is None:
            raise InputError(
                f"column {column.name!r} gives every row a weight of 0, so there is nothing to learn from; "
                "mend it, or leave --weight out"
            )
        # OWL-QN's penalties are defined against the weights as they are written.
        if not keep_weights and traits_of(self._job).by_batches and weighted.weights is not None:
            column.ClearField("mean_count")
            fit_weights(column, weighted)

    def fit_unknown_keys(self) -> None:
        """Note how many unknown keys to expect, in place, unless the model will lack many that it has seen."""
        job = self._job
        for column in job.input.column:
            column.ClearField("unseen_share")
        if self._batches and not job.HasField("train_steps") and all(map(_keeps_all_keys, job.sparse_table)):
            fit_unseen_shares(job.input, self._batches)

    def fit_output(self) -> None:
        """Start a preset's new net from the best constant guess, and give a regression the scale of its labels."""
        job = self._job
        if not (traits_of(job).by_batches and self._batches) or self._rows.labels is None:
            return
        labels = self._rows.labels.astype(np.float64)
        weights = _relative_weights(self._rows)
        layers = {layer.name: layer for layer in job.neuralnet.layer}
        if "logit" not in layers:
            return
        if job.input.regression:
            conf = layers["loss"].squaredloss_conf
            conf.center = np.average(labels, weights=weights) if job.bias else 0
            conf.spread = math.sqrt(np.average(np.square(labels - conf.center), weights=weights)) or 1
        elif job.bias:
            layers["logit"].param[0].init.value = _log_odds(labels, weights)

    @cached_property
    def _rows(self) -> Batch:
        return Batch.join(self._batches)

    @cached_property
    def _batches(self) -> list[Batch]:
        """A few splits, or more where one class is rare."""
        batches = []
        rows = 0
        positives = 0
        for batch in filter(len, self._read()):
            batches.append(batch)
            rows += len(batch)
            has_classes = batch.labels is not None and not self._job.input.regression
            positives += int(batch.labels.sum()) if has_classes else 0  # type: ignore[union-attr]
            knows_rate = not has_classes or min(positives, rows - positives) >= _RARE_LABELS
            if rows >= (_SAMPLED_ROWS if knows_rate else _MOST_SAMPLED_ROWS):
                break
        return batches

    def _read(self) -> Iterator[Batch]:
        """Yield all the splits, with weights as they are written. Bad rows are left for training to report."""
        if not self._train:
            return
        spec = InputProto.FromString(self._job.input.SerializeToString())
        spec.skip_bad_rows = True
        if column := weight_column(spec):
            column.ClearField("mean")
        yield from map(
            Reader(spec).read, splits(self._train, spec, shuffle_seed=0, pipe_command=pipe_command_of(self._job))
        )


def _keeps_all_keys(table: SparseTableProto) -> bool:
    admits_all = table.admit_count <= 1 and table.admit_probability >= 1
    return admits_all and not (table.updater.l1 or table.eviction.ListFields())


def _has_weight(batch: Batch) -> bool:
    return bool(len(batch) and (batch.weights is None or batch.weights.any()))


def _relative_weights(batch: Batch) -> NDArray[np.float64]:
    """Return the rows' weights over their mean, or ones if they have no weight."""
    if batch.weights is None or not batch.weights.any():
        return np.ones(len(batch))
    return batch.weights / batch.weights.mean(dtype=np.float64)


def _log_odds(labels: NDArray[np.float64], weights: NDArray[np.float64]) -> float:
    """Return the weighted log-odds. Each class gets one more row of the least weight, so neither is empty."""
    least = weights[weights > 0].min()
    return math.log((weights @ labels + least) / (weights @ (1 - labels) + least))
