"""One version of a trained model, which any number of threads may score data with at once."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...feeds.batch import Batch
from ...feeds.detection.file_format import GENERAL_FORMATS
from ...feeds.frames import arrays_of
from ...feeds.splitting.splits import Split
from ...feeds.values.column_names import ColumnNames
from ...nets.click_plan import click_plan
from ...nets.graph import Net
from ...nets.kernels.blas import one_blas_thread
from ...nets.metrics import Metrics
from ...nets.user_module import UserModule
from ...protos import net_pb2
from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from ...protos.job_pb2 import JobProto
from ...tables.filesystem.path import StoragePath
from ...tables.memory.process_lock import ProcessLock
from ...tables.saved.inference import Snapshot
from ...workers.model.evaluator import Evaluator, pull_distinct
from ...workers.singa import records
from ...workers.spec import DENSE
from .. import option_parsers
from ..compat import singa
from ..compiler.paddle import pipe_command_of
from ..compiler.spec import model_of
from ..report.summary import model_name
from ..saved_addresses import asking_for_credentials, restore_credentials
from ..saves import job_in
from .data_reading import DataReading
from .id_keys import id_keys
from .importance import added_losses
from .requests import RequestReader

Floats = NDArray[np.float32]

_ROWS_PULLED = 4096  # at once: their keys and vectors stay in the cache
_SMALL_FRAME_ROWS = 512  # which is one split
_WEIGHTS_WORTH_THREADS = 1 << 18  # a smaller net's products are over before BLAS's threads have woken
_LONGEST_TURN_S = 0.0005  # nobody waits longer for a large request, or for one whose rows are on shards

_reading_request = ProcessLock()
_writing_outputs = ProcessLock()  # output layers write to the files that the job names, whoever runs it


@contextmanager
def _in_turn() -> Iterator[None]:
    """Let one thread at a time read its request, while the others score theirs.

    Reading is many short kernels. Two threads in it would trade the interpreter's lock at each, and both be slower.
    """
    lock = _reading_request.here()
    has_turn = lock.acquire(timeout=_LONGEST_TURN_S)
    try:
        yield
    finally:
        if has_turn:
            lock.release()


class Code(NamedTuple):
    """The code that a model's user has given or allowed, since a save holds none."""

    allow_pipe_command: bool = False
    module: UserModule | None = None


class ModelVersion:
    """A save's job, dense weights and rows, none of which ever changes. `folder` is the save as the user named it."""

    def __init__(self, tables: Snapshot, folder: str, code: Code) -> None:
        self.tables = tables
        self.path = StoragePath(folder)
        self.job = job_in(tables.manifest, folder)
        self._reading = DataReading(pipe_command_of(self.job), code.allow_pipe_command, self._evaluator)
        self._model = model_of(self.job, tables.manifest.extra.get("shapes", {}), code.module)
        self._pull = pull_distinct(tables.pull_all)
        evaluator = Evaluator(self._model, tables.dense(DENSE), self._pull)
        if layer := evaluator.net.module_layer:
            layer.runner  # noqa: B018  a missing or different module is refused now, and not at the first score
        elif code.module:
            raise InputError(f"model= is for a run of your own module, and {self.path} holds {model_name(self.job)}")
        assert evaluator.net.weights is not None
        self.weights = evaluator.net.weights
        self.layer_names = list(evaluator.net.layers)
        self._idle_evaluators = deque([evaluator])  # its append and pop need no lock
        self.number: int | None = tables.manifest.extra.get("version")  # if it was published
        self._has_named_columns = self.job.input.format in (*GENERAL_FORMATS, "criteo")
        self._requests = RequestReader(self.job.input)
        is_plain = self._has_named_columns and not (
            self._model.skipped_layers or self._model.counted_tables or self._model.unread_tables
        )
        self._plan = click_plan(evaluator.net) if is_plain else None

    def predict(self, data: Any, layer: str | None) -> Floats:
        if layer is None and (rows := self._requests.rows_in(data)):
            return self.rank({}, rows)
        if layer is None and (scores := self._of_small_frame(data)) is not None:
            return scores
        parts = list(self.stream(data, layer))
        return np.concatenate(parts) if parts else self._no_scores()

    def rank(self, context: Any, candidates: Any) -> Floats:
        if not self._has_named_columns:
            raise InputError(
                f"this model reads files in the {self.job.input.format or 'record'} format, and no rows by name"
            )
        with _in_turn():
            request = self._requests.read(context, candidates)
            plan = self._plan
            if not len(request.candidates):
                return self._no_scores()
            keys = np.concatenate([request.context.keys, request.candidates.keys])
            is_planned = plan and plan.is_faster(len(request.candidates), request.places)
            rows = self.tables.pull(plan.table, keys) if plan and plan.table and is_planned else None
        if plan and rows is not None:
            return plan.scores(rows, *request)
        with self._evaluator() as evaluator:
            return np.concatenate(list(_outputs(evaluator, request.rows(), None)))

    def warm(self) -> None:
        """Load the kernels that a request needs."""
        if self._has_named_columns:
            names = self._requests.whole.values.names
            lists = {column.name for column in self.job.input.column if column.separator}
            self.rank({}, [{name: [] if name in lists else None for name in names}])

    def _of_small_frame(self, data: Any) -> Floats | None:
        """Score a frame of plain columns without cutting it into splits. Returns None for any other data."""
        if not self._has_named_columns or (arrays := arrays_of(data, _SMALL_FRAME_ROWS)) is None:
            return None
        if (rows := self._requests.whole.values.of_arrays(arrays, len(data))) is None:
            return None
        with self._evaluator() as evaluator:
            if not self._reading.looks_usual(rows, evaluator.knows(rows)):
                return None
            return np.concatenate(list(_outputs(evaluator, rows, None)))

    def stream(self, data: Any, layer: str | None) -> Iterator[Floats]:
        """Yield the scores of the data's rows, or a layer's vectors for them, some rows at a time."""
        self._check_layer(layer)
        if self._model.reads_records:
            yield from self._stream_records(data, layer)
        else:
            yield from (scores for _, scores in self.scored_splits(data, layer))

    def scored_splits(self, data: Any, layer: str | None, keep: Sequence[str] = ()) -> Iterator[tuple[Split, Floats]]:
        """Yield each split that has rows, with what `stream` gives for them. It also holds the columns to `keep`."""
        self._check_layer(layer)
        wanted = InputProto.FromString(self.job.input.SerializeToString())
        wanted.column.extend(Column(name=name, role=Column.category) for name in keep)
        for split, chunk in self._reading.parsed(self._reading.splits(data, wanted), self.job.input, labelled=False):
            if len(chunk):
                with self._evaluator() as evaluator:
                    parts = [part for rows in _slices(chunk) for part in _outputs(evaluator, rows, layer)]
                yield split, np.concatenate(parts)

    def evaluate(self, data: Any) -> dict[str, Any]:
        """Measure labelled data or, with None, the job's own test files."""
        if self._model.reads_records:
            net = self._net_over(data)
            with _writing_outputs.here() if net.outputs else nullcontext():
                return records.measure(net, count=self.job.test_steps if data is None else 0).report()
        return self._measure(self._own_test_chunks() if data is None else self._chunks(data)).report()

    def importance(self, data: Any) -> dict[str, float]:
        if self._model.reads_records:
            raise InputError("importance is for a model over columns, and this one reads records")
        return added_losses(self.job.input, self._chunks(data), lambda rows: self._measure([rows]).loss)

    def vectors(self, name: str, ids: Any) -> Floats:
        spec = self.job.input
        column = spec.column[ColumnNames([each.name for each in spec.column], "the model").index(str(name))]
        place = self._model.vector_columns(column.name) if column.role == Column.category else None
        if place is None:
            raise InputError(f"column {column.name!r} has no vectors, since the model does not read it as a category")
        table, columns = place
        keys, shape = id_keys(spec, column, ids)
        values, inverse, _ = self._pull({table: keys})[table]
        return values[inverse, columns].reshape(*shape, columns.stop - columns.start)

    def _no_scores(self) -> Floats:
        """Return what `stream` would give for no rows."""
        labels = self._model.schema.labels if self._model.schema else ()
        return np.empty((0, len(labels)) if labels else 0, np.float32)

    def _measure(self, chunks: Iterable[Batch]) -> Metrics:
        total = Metrics()
        for chunk in chunks:
            with self._evaluator() as evaluator:
                for rows in _slices(chunk):
                    total.merge(evaluator.measure(rows))
        if total.has_no_weight:
            raise InputError(f"column {self.job.input.weight!r} gives every row a weight of 0, so nothing is measured")
        return total

    def _check_layer(self, layer: str | None) -> None:
        if layer is not None and layer not in self.layer_names:
            raise InputError(f"the net has no layer {layer!r}; it has {', '.join(self.layer_names)}")

    @contextmanager
    def _evaluator(self) -> Iterator[Evaluator]:
        """Lend out an evaluator that no other call is using. All of them share the weights and the rows."""
        try:
            evaluator = self._idle_evaluators.pop()
        except IndexError:
            evaluator = Evaluator(self._model, self.weights, self._pull)
        with one_blas_thread() if len(self.weights) < _WEIGHTS_WORTH_THREADS else nullcontext():
            yield evaluator
        self._idle_evaluators.append(evaluator)  # not after an error, which may have left it half way through a pass

    def _net_over(self, records_file: Any) -> Net:
        """Build a new net for one call, which reads this file or, with None, the job's own."""
        job = JobProto.FromString(self.job.SerializeToString())
        if records_file is not None:
            singa.read_from(job, net_pb2.kTest, option_parsers.data(records_file))
        return Evaluator(model_of(job, self._model.shapes), self.tables.dense(DENSE), self._pull).net

    def _stream_records(self, data: Any, layer: str | None) -> Iterator[Floats]:
        """Yield a layer's vectors: by default, those that the last loss or accuracy layer is given."""
        net = self._net_over(data)
        last = list(net.layers.values())[-1].proto
        layer = layer or (last.srclayers[0] if len(last.srclayers) > 1 else last.name)
        for inputs in records.batches(net):
            net.run(inputs, {}, net_pb2.PASS_METRIC)
            yield net.output(layer).reshape(len(net.output(layer)), -1).copy()

    def _own_test_chunks(self) -> Iterator[Batch]:
        if not self.job.input.test:
            raise InputError("there is no data to test on; name it with --test PATH")
        job = JobProto(input=InputProto(test=self.job.input.test))
        restore_credentials(job, self.path.address)
        with asking_for_credentials(job):
            return self._chunks(list(job.input.test))

    def _chunks(self, data: Any) -> Iterator[Batch]:
        """Parse labelled data as the job's was, a split at a time."""
        spec = self.job.input
        return (rows for _, rows in self._reading.parsed(self._reading.splits(data, spec), spec, labelled=True))


def _slices(chunk: Batch) -> Iterator[Batch]:
    return (chunk.slice(start, start + _ROWS_PULLED) for start in range(0, len(chunk), _ROWS_PULLED))


def _outputs(evaluator: Evaluator, rows: Batch, layer: str | None) -> Iterator[Floats]:
    """Run the net on the rows, and yield a copy of each batch's scores or of a layer's vectors."""
    net = evaluator.net
    for batch, outcome in evaluator.run(rows, net_pb2.PASS_TEST if layer is None else net_pb2.PASS_METRIC):
        if layer is not None:
            yield net.output(layer).reshape(len(batch), -1).copy()
        elif outcome.scores is None:
            raise InputError(f"this net gives no score; name one of its layers: {', '.join(net.layers)}")
        else:
            yield outcome.scores.copy()
