"""A trained model in this process: scores, metrics and vectors, without Ray."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from ..feeds.batch import Batch
from ..feeds.reader import Reader
from ..feeds.sources import is_piped
from ..feeds.splits import splits
from ..nets.graph import Net
from ..nets.metrics import Metrics
from ..protos import net_pb2
from ..protos.errors import InputError
from ..protos.input_pb2 import InputProto
from ..protos.job_pb2 import JobProto
from ..tables.saved import open_served, read_manifest
from ..tables.saved.manifest import MANIFEST
from ..tables.saved.place import Place
from ..workers import records
from ..workers.plan import DENSE, Plan, reads_records
from ..workers.scorer import Scorer, pull_each
from . import flags, singa
from .forms import column_table, kind_of
from .inputs import parts_of
from .markup import card, table
from .saves import folder_named, job_in, saved_in

Floats = NDArray[np.float32]

_ROWS_PULLED = 4096  # at once: their keys and vectors stay in the cache
_WEIGHTS_WORTH_THREADS = 1 << 18


class Model:
    """A trained model, from `rayps.load` or `Result.model`, held in this process. One thread uses it at a time.

    Data is paths, or pandas, Polars or Arrow tables, or Ray Data datasets. A value that training never saw adds nothing
    to a score. Bad data raises InputError, with the row and the column.
    """

    def __init__(self, folder: str, *, allow_pipe_command: bool = False) -> None:
        self._served, self._folder = open_served(saved_in(folder)), folder
        self._allow_pipe_command = allow_pipe_command
        self._bind()

    def predict(self, data: Any, *, layer: str | None = None) -> Floats:
        """A score for each row of some paths or frames, in order. Columns are matched by name, and no label is needed.

        With `layer`, that layer's vector for each row instead.
        """
        parts = list(self.stream(data, layer=layer))
        return np.concatenate(parts) if parts else np.empty(0, np.float32)

    def stream(self, data: Any, *, layer: str | None = None) -> Iterator[Floats]:
        """What `predict` gives, some rows at a time, so that memory stays flat."""
        net = self._scorer.net
        if layer is not None and layer not in net.layers:
            raise InputError(f"the net has no layer {layer!r}; it has {', '.join(net.layers)}")
        if reads_records(self._job):
            yield from self._stream_records(data, layer)
            return
        for chunk in filter(len, self._chunks(data, labelled=False)):
            with self._blas_threads():
                parts = [part for rows in _slices(chunk) for part in self._outputs(rows, layer)]
            yield np.concatenate(parts)

    def evaluate(self, data: Any = None) -> dict[str, Any]:
        """The metrics over labelled paths or frames, as in `Result.test`. By default, over the job's own test files."""
        if reads_records(self._job):
            return records.measure(self._net_over(data), count=0 if data is not None else self._job.test_steps).report()
        if data is None and not (data := list(self._job.input.test)):
            raise InputError("there is no data to test on; name it with --test PATH")
        total = Metrics()
        for chunk in self._chunks(data, labelled=True):
            with self._blas_threads():
                for rows in _slices(chunk):
                    total.merge(self._scorer.measure(rows))
        return total.report()

    def update(self, folder: str | os.PathLike[str]) -> None:
        """Move on to a later export. Of a delta that follows this one, only the changes are read."""
        self._served.update(saved_in(folder_named(folder)))
        self._folder = folder_named(folder)
        self._bind()

    def __reduce__(self) -> tuple[Any, ...]:
        """It pickles as its folder, which the receiver must see."""
        load_again = functools.partial(load, allow_pipe_command=self._allow_pipe_command)
        return load_again, (Place(self._folder).address,)

    def __repr__(self) -> str:
        keys, weights = sum(self._served.size(own.name) for own in self._job.sparse_table), self._scorer.net.size
        return (
            f"<rayps.Model {kind_of(self._job)}: {keys:,} keys, {weights:,} dense weights, from {Place(self._folder)}>"
        )

    def _repr_html_(self) -> str:
        job, net = self._job, self._scorer.net
        facts = [
            (f"Table {own.name}", f"{self._served.size(own.name):,} keys of {own.dim}") for own in job.sparse_table
        ]
        facts += [
            ("Dense weights", f"{net.size:,}"),
            ("Layers", ", ".join(net.layers)),
            ("From", str(Place(self._folder))),
        ]
        return card(f"rayps.Model: {kind_of(job)}", table(facts), column_table(job))

    def _bind(self) -> None:
        manifest = self._served.manifest
        self._job = job_in(manifest, self._folder)
        self._scorer = self._scorer_of(self._job)

    def _outputs(self, rows: Batch, layer: str | None) -> Iterator[Floats]:
        net = self._scorer.net
        for batch, outcome in self._scorer.run(rows, net_pb2.PASS_TEST if layer is None else net_pb2.PASS_METRIC):
            if layer is not None:
                yield net.output(layer).reshape(len(batch), -1).copy()
            elif outcome.scores is None:
                raise InputError(f"this net gives no score; name one of its layers: {', '.join(net.layers)}")
            else:
                yield outcome.scores.copy()

    def _blas_threads(self) -> AbstractContextManager[Any]:
        """A small net's products are over before BLAS's threads have woken, and those then spin."""
        return _blas().limit(limits=1) if self._scorer.net.size < _WEIGHTS_WORTH_THREADS else nullcontext()

    def _scorer_of(self, job: JobProto) -> Scorer:
        plan = Plan(job, shapes=self._served.manifest.extra.get("shapes", {}))
        return Scorer(plan, self._served.dense(DENSE), pull_each(self._served.pull))

    def _net_over(self, records_file: Any) -> Net:
        job = JobProto.FromString(self._job.SerializeToString())
        if records_file is not None:
            singa.read_from(job, net_pb2.kTest, flags.data(records_file))
        return self._scorer_of(job).net

    def _stream_records(self, data: Any, layer: str | None) -> Iterator[Floats]:
        """Without a layer, what the last loss or accuracy layer is given."""
        net = self._net_over(data)
        last = list(net.layers.values())[-1].proto
        layer = layer or (last.srclayers[0] if len(last.srclayers) > 1 else last.name)
        for inputs in records.batches(net):
            net.run(inputs, {}, net_pb2.PASS_METRIC)
            yield net.output(layer).reshape(len(net.output(layer)), -1).copy()

    def _chunks(self, data: Any, *, labelled: bool) -> Iterator[Batch]:
        spec, command = InputProto(), self._job.trainer.data_desc.pipe_command
        spec.CopyFrom(self._job.input)
        spec.skip_bad_rows &= labelled  # a skipped row would shift every later score
        if is_piped(command) and not self._allow_pipe_command:
            raise InputError(
                f"this model reads its files through {command!r}; if you trust it, add --allow-pipe-command"
            )
        reader = Reader(spec, labelled=labelled)
        return map(reader.read, splits(parts_of(flags.data(data), counted=False), spec, pipe_command=command))


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _slices(chunk: Batch) -> Iterator[Batch]:
    return (chunk.slice(start, start + _ROWS_PULLED) for start in range(0, len(chunk), _ROWS_PULLED))


def load(folder: str | os.PathLike[str], *, allow_pipe_command: bool = False) -> Model:
    """Open a run's folder, one of its checkpoints or an export, on disk or at a `pyarrow.fs` address. Needs no Ray."""
    return Model(folder_named(folder), allow_pipe_command=allow_pipe_command)


def load_unchanged(folder: str, save_id: str, allow_pipe_command: bool) -> Model:
    """A run's model, unless the folder has since been removed, resumed or given to another run."""
    if not Place(folder).holds(MANIFEST):
        raise InputError(f"this run's model is no longer in {Place(folder)}; if it was moved, open it with rayps.load")
    if read_manifest(folder).id != save_id:
        raise InputError(
            f"a later run has replaced this run's model in {Place(folder)}; rayps.load opens the one that is there now"
        )
    return Model(folder, allow_pipe_command=allow_pipe_command)
