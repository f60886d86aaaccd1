"""SINGA's input and output layers, bound to their files. A step's batch is a pure function of the step."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from ...feeds.batch import Batch
from ...feeds.records import sets
from ...feeds.records.writers import open_output
from ...nets.build.builder import in_phase
from ...nets.graph import Net
from ...nets.layers.inputs import Input
from ...nets.metrics import Metrics
from ...nets.sharding import share_of
from ...protos import net_pb2 as pb
from ...protos.errors import InputError
from ...tables.kernels.hashing import salt
from ...tables.optim.schedules import Timestep
from ..messages import Progress, TrainerContext
from ..model.train_step import Step
from ..spec import JobSpec

RECORD_INPUTS = (pb.kRecordInput, pb.kCSVInput, pb.kShardData, pb.kLMDBData)
NO_ROWS = Batch(np.zeros((0, 0), np.float32), np.zeros(0, np.uint64), 0)


def conf_of(layer: pb.LayerProto) -> pb.StoreProto | pb.DataProto:
    """The settings of an input layer that name its file."""
    return {pb.kShardData: layer.sharddata_conf, pb.kLMDBData: layer.lmdbdata_conf}.get(layer.type, layer.store_conf)


def batch_rows(layer: pb.LayerProto) -> int:
    """Count the records in a whole group's batch."""
    return conf_of(layer).batchsize


def open_records(layer: pb.LayerProto) -> sets.RecordSet:
    with _naming(layer):
        if layer.type in (pb.kShardData, pb.kLMDBData):
            return (sets.open_shard if layer.type == pb.kShardData else sets.open_lmdb)(conf_of(layer).path)
        return sets.open_store(layer.store_conf, csv=layer.type == pb.kCSVInput)


@contextmanager
def _naming(layer: pb.LayerProto) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"layer {layer.name!r}: {error}") from None


class RecordSource:
    """One input layer's records, normalised."""

    def __init__(self, layer: pb.LayerProto, net: Net) -> None:
        self.records = open_records(layer)
        self.batch_rows = batch_rows(layer)
        self.skip = int(salt(net.seed, layer.name)) % (conf_of(layer).random_skip + 1)
        with _naming(layer):
            shape = self.records.shape
            csv = layer.type == pb.kCSVInput
            self._mean, self._std = sets.mean_and_std(layer.store_conf, shape, csv=csv)
            if layer.name in net.mean_files:
                self._mean = sets.image_mean(net.mean_files[layer.name], shape)
        self._labelled = layer.type != pb.kCSVInput or layer.store_conf.has_label

    def read(self, start: int, count: int) -> Batch:
        batch = self.records.read(start, count)
        np.divide(np.subtract(batch.dense, self._mean, out=batch.dense), self._std, out=batch.dense)
        return batch if self._labelled else replace(batch, labels=None)


def sources_of(net: Net) -> dict[str, RecordSource]:
    return {layer.name: RecordSource(layer, net) for layer in net.inputs}


class RecordBatcher:
    """The `DataSource` of records. Groups take the batches in turn, and a group's workers divide each."""

    def __init__(self, spec: JobSpec, context: TrainerContext) -> None:
        self._cluster = spec.cluster
        self._context = context
        self._sources = sources_of(spec.model.net())

    def next_window(self, start: Progress, steps: int, *, end_of_pass: bool) -> list[Step]:
        if steps <= 0:
            return []
        inputs = {}
        rows = first_row = 0
        for name, source in reversed(self._sources.items()):
            rows = source.batch_rows
            share = share_of(rows, self._context.group_rank, self._cluster.group_size)
            first = source.skip + (start.step * self._cluster.groups + self._context.group) * rows
            first_row = share.start
            inputs[name] = source.read(first + share.start, share.stop - share.start)
        at = Timestep(start.step, start.rows * self._cluster.groups)
        end = Progress(start.step + 1, start.rows + rows)
        return [Step([NO_ROWS, *inputs.values()][-1], rows, at, end, first_row, inputs)]


class Outputs:
    """The files of a net's output layers. They appear when it is closed.

    In a job that is `tested`, a layer that the test net has too is left to that.
    """

    def __init__(self, net: Net, *, tested: bool = False) -> None:
        self._net = net
        self._files = ExitStack()
        self._writers = [
            (self._files.enter_context(open_output(layer.store_conf, csv=layer.type == pb.kCSVOutput)), source)
            for layer, source in net.outputs
            if not (tested and in_phase(layer, pb.kTest))
        ]

    def write(self) -> None:
        """Add the rows of the net's last pass."""
        for writer, source in self._writers:
            layer = self._net.layers[source]
            writer.write(self._net.output(source), layer.output.labels if isinstance(layer, Input) else None)

    def close(self) -> None:
        self._files.close()


def batches(net: Net, *, first: int = 0, count: int = 0) -> Iterator[Mapping[str, Batch]]:
    """`count` batches from number `first` on, going round. With a count of 0, each record once."""
    sources = sources_of(net)
    rows, step_rows = next(((len(s.records), s.batch_rows) for s in sources.values()), (1, 1))
    for number in range(first, first + (count or -(-rows // step_rows))):
        most = None if count else rows - number * step_rows
        yield {n: s.read(number * s.batch_rows, min(s.batch_rows, most or s.batch_rows)) for n, s in sources.items()}


def measure(net: Net, *, first: int = 0, count: int = 0) -> Metrics:
    """Run a bound net over `batches`, and write its output layers."""
    metrics = Metrics()
    outputs = Outputs(net)
    for inputs in batches(net, first=first, count=count):
        metrics.add(net.run(inputs, {}, pb.PASS_TEST), next(iter(inputs.values()), NO_ROWS).labels)
        outputs.write()
    outputs.close()
    return metrics
