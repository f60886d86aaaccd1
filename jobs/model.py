"""A trained model in this process: scores, metrics and vectors, without Ray."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..feeds.batch import Batch
from ..feeds.reader import Reader
from ..feeds.sources import is_piped
from ..feeds.splits import splits
from ..nets.metrics import Metrics
from ..protos import net_pb2
from ..protos.errors import InputError
from ..protos.input_pb2 import InputProto
from ..tables.saved import open_served
from ..workers.plan import DENSE, Plan
from ..workers.scorer import Scorer, pull_each
from . import flags
from .resolve import parts_of
from .run_folder import job_in, saved_in

Floats = NDArray[np.float32]


class Model:
    """A trained model, from `rayps.load` or `Result.model`. One thread uses it at a time."""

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
        for chunk in self._chunks(data, labelled=False):
            for batch, outcome in self._scorer.run(chunk, net_pb2.PASS_TEST if layer is None else net_pb2.PASS_METRIC):
                if layer is not None:
                    yield net.output(layer).reshape(len(batch), -1).copy()
                elif outcome.scores is None:
                    raise InputError(f"this net gives no score; name one of its layers: {', '.join(net.layers)}")
                else:
                    yield outcome.scores.copy()

    def evaluate(self, data: Any) -> dict[str, Any]:
        """The metrics over labelled paths or frames, as in `Result.test`."""
        total = Metrics()
        for chunk in self._chunks(data, labelled=True):
            total.merge(self._scorer.measure(chunk))
        return total.report()

    def update(self, folder: str | os.PathLike[str]) -> None:
        """Move on to a later export. Of a delta that follows this one, only the changes are read."""
        self._served.update(saved_in(flags.path(folder)))
        self._folder = flags.path(folder)
        self._bind()

    def __repr__(self) -> str:
        keys = sum(self._served.size(table.name) for table in self._job.sparse_table)
        kind = self._job.model or self._job.name or "net"
        return f"<rayps.Model {kind}: {keys:,} keys, {self._scorer.net.size:,} dense weights, from {self._folder}>"

    def _bind(self) -> None:
        manifest = self._served.manifest
        self._job = job_in(manifest, self._folder)
        plan = Plan(self._job, shapes=manifest.extra.get("shapes", {}))
        self._scorer = Scorer(plan, self._served.dense(DENSE), pull_each(self._served.pull))

    def _chunks(self, data: Any, *, labelled: bool) -> Iterator[Batch]:
        spec, command = InputProto(), self._job.trainer.data_desc.pipe_command
        spec.CopyFrom(self._job.input)
        spec.skip_bad_rows &= labelled  # a skipped row would shift every later score
        if is_piped(command) and not self._allow_pipe_command:
            raise InputError(
                f"this model reads its files through {command!r}; if you trust it, add --allow-pipe-command"
            )
        reader = Reader(spec, labelled=labelled)
        return map(reader.read, splits(parts_of(flags.data(data)), spec, pipe_command=command))


def load(folder: str | os.PathLike[str], *, allow_pipe_command: bool = False) -> Model:
    """Open a run's folder, one of its checkpoints or an export, on disk or at a `pyarrow.fs` address. Needs no Ray."""
    return Model(flags.path(folder), allow_pipe_command=allow_pipe_command)
