"""What a job takes from a sample of its parsed rows: the scales of its weights and labels, and how new its keys are."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...feeds.batch import Batch
from ...feeds.reader import Reader
from ...feeds.splitting.splits import splits
from ...feeds.unknown_keys.expected import fit_unseen_shares
from ...feeds.values.labels import is_regression, label_columns
from ...feeds.weights import fit_weights, weight_column
from ...protos import job_pb2 as pb
from ...protos.errors import InputError
from ...protos.input_pb2 import InputProto
from ...protos.table_pb2 import SparseTableProto
from ...workers.spec import is_stream
from ..compiler.paddle import pipe_command_of
from .mode_traits import stops_early, traits_of
from .outputs import fit_outputs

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
        is_whole = not (job.HasField("train_steps") or is_stream(job.input))
        if self._batches and is_whole and all(map(_keeps_all_keys, job.sparse_table)):
            fit_unseen_shares(job.input, self._batches)

    def keys_per_row(self) -> float:
        """Return how many keys a mean row has, or 0 if there is no data. Only early stopping goes by it."""
        if not stops_early(self._job):
            return 0
        rows = sum(map(len, self._batches))
        return sum(len(batch.keys) for batch in self._batches) / rows if rows else 0

    def fit_outputs(self) -> list[str]:
        """Fit a preset's new net to the labels, in place. Returns any notices."""
        return fit_outputs(self._job, self._rows) if traits_of(self._job).by_batches and self._batches else []

    @cached_property
    def _rows(self) -> Batch:
        return Batch.join(self._batches)

    @cached_property
    def _batches(self) -> list[Batch]:
        """A few splits, or more where one class is rare."""
        spec = self._job.input
        has_classes = np.array([not is_regression(spec, column) for column in label_columns(spec)], bool)
        classes = np.zeros((2, has_classes.sum()))
        batches = []
        rows = 0
        for batch in filter(len, self._read()):
            batches.append(batch)
            rows += len(batch)
            if batch.labels is not None:
                labels = batch.labels.reshape(len(batch), -1)[:, has_classes]
                classes += np.nansum([1 - labels, labels], axis=1)
            if rows >= (_SAMPLED_ROWS if (classes >= _RARE_LABELS).all() else _MOST_SAMPLED_ROWS):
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
