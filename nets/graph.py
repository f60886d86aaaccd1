"""A net: layers built from their description, and run forward and backward over a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..feeds.batch import Batch, Schema
from ..protos import net_pb2 as pb
from ..protos.errors import InputError
from ..tables.kernels.lookup import Lookup
from .blob import NO_FLOATS, Floats, Shape, aligned
from .build.builder import build_layers, check_fields, in_phase, unpack_prefetch
from .build.fusion import fuse_relus
from .build.param_layout import ParamLayout
from .build.sharding_plan import ShardingPlanner, partition_dim
from .kernels.gemm import Gemm
from .layer import BuildContext, Identity, Layer, Outcome, PassContext
from .layers.embedding import TableReader
from .layers.inputs import Output, StoredInput
from .layers.module import Module
from .layers.reshard import EmptyShard, Reshard
from .layers.singa.rbm import Visible
from .params import Param, draw_initial_value
from .sharding import Partition
from .user_module import UserModule

__all__ = ["LayerSummary", "Net", "Outcome", "Partition", "needs_exchange"]

TRAINING_PASSES = frozenset((pb.PASS_TRAIN, pb.PASS_GC, pb.PASS_METRIC_TRAIN, pb.PASS_METRIC_TRAIN_WITH_NOERROR))


class LayerSummary(NamedTuple):
    """One line of the table that `rayps check` prints."""

    layer: str
    type: str
    sources: tuple[str, ...]
    shape: Shape | None  # of one row; None where only the data can tell
    params: int | None  # how many weights it owns; None likewise


def needs_exchange(proto: pb.NetProto, phase: int = pb.kTrain) -> bool:
    """Say whether a layer has `partition_dim` 1, so that a group's workers need a `Partition` to divide its work."""
    return any(partition_dim(proto, layer) == 1 for layer in unpack_prefetch(proto).layer if in_phase(layer, phase))


class Net:
    """The layers of one phase of a `NetProto`, which run forward and backward over a batch.

    Building it needs no data, and raises InputError, naming the layer, if the description is wrong. `schema` gives the
    batches' slots and numbers, and may be None for a net without a kSlotInput layer. One thread runs it at a time.

        net = Net(proto, schema)
        net.bind(net.initial_weights())
        outcome = net.run(batch, lookups, PASS_TRAIN)  # and `net.grads` holds the gradient

    The dense weights are one flat float32 array of `size`, laid out alike in every phase, and `params` lists what lies
    in it. `tables` gives the width of a row of each sparse table that the net reads. The net updates neither.

    `skip` turns each layer whose type or name contains one of the strings, in any case, into the identity.
    `shapes` gives, by layer name, the shape of the records of a kShardData or kLMDBData layer.
    `precision` "bf16" rounds the factors of matrix products, if the processor can; the attribute says what is in use.
    `module` is the code that a kModule layer runs. The attribute `module_layer` is that layer, or None.

    With a `partition`, and if `needs_exchange`, all the group's workers must run each pass together, each on its own
    rows. Their `grads` and their outcomes then add up to those of one net on all the rows.
    """

    def __init__(
        self,
        proto: pb.NetProto,
        schema: Schema | None,
        *,
        phase: int = pb.kTrain,
        seed: int = 0,
        skip: Sequence[str] = (),
        shapes: Mapping[str, Sequence[int]] | None = None,
        partition: Partition | None = None,
        precision: str = "float32",
        module: UserModule | None = None,
    ) -> None:
        proto = unpack_prefetch(proto)
        context = BuildContext(schema, shapes or {}, Gemm(precision), module=module)
        self.precision = context.gemm.precision
        check_fields(proto, context)
        self.needs_exchange = needs_exchange(proto, phase)
        self._partition = partition if partition and partition.count > 1 and self.needs_exchange else None
        planner = None
        if self._partition:
            planner = ShardingPlanner(proto, self._partition, lambda layer: _matches(layer, skip))
        self.layers = build_layers(proto, phase, context, planner)
        layout = ParamLayout(proto, lambda other: build_layers(proto, other, BuildContext(schema, context.shapes)))
        self._owners = layout.assign(self.layers)
        self.params = list(layout.owners.values())
        self.size = layout.size
        self.seed = seed

        self._features = context.tables
        self.tables = {name: features.width for name, features in self._features.items()}
        self.counted_tables = {name for name, features in self._features.items() if features.counters}
        self.frequency_tables = {name for name, features in self._features.items() if features.counts_batches}
        every = self.layers.values()
        self.inputs = [layer.proto for layer in every if isinstance(layer, StoredInput)]
        self.module_layer = next((layer for layer in every if isinstance(layer, Module)), None)
        writers = [layer for layer in every if isinstance(layer, Output)]
        self.outputs = [(layer.proto, layer.name if planner else layer.proto.srclayers[0]) for layer in writers]
        # By input layer: the mean image that the caller must subtract from its records, for a kRGBImage layer.
        parsers = [layer.proto for layer in every if layer.proto.rgbimage_conf.meanfile]
        self.mean_files = {parser.srclayers[0]: parser.rgbimage_conf.meanfile for parser in parsers}

        self.steps = [_step(layer, skip) for layer in every]  # the layers that really run
        fuse_relus(self.steps)
        self._has_rbm = any(isinstance(layer, Visible) for layer in every)
        self._roots = [layer.name for layer in every if not layer.source_layers]
        self._unsized = next((layer for layer in every if layer.shape is None), None)
        self._blobs = [blob for layer in every if layer.shape is not None for blob in layer.blobs()]
        self._sharded_params = [param for layer in every if layer.partition for param in layer.params]
        self._checked: PassContext | None = None  # the last pass, if it was a PASS_GC
        self._grads: Floats | None = None
        self.weights: Floats | None = None
        self.reseed()

    def initial_weights(self, given: Mapping[str, ArrayLike] | None = None) -> Floats:
        """Return new weights, [size]: each param's from `given` by name, such as a checkpoint's, or else from its init.

        It does not bind them. Raises InputError if a given value has the wrong shape, or a param has neither.
        """
        self._require_shapes()
        weights = aligned(self.size)
        for param in self.params:
            if given is not None and param.name in given:
                value = np.asarray(given[param.name], np.float32)
                if np.squeeze(value).shape != tuple(n for n in param.shape if n != 1):
                    raise InputError(f"param {param.name!r} is {list(param.shape)}, but was saved as {[*value.shape]}")
                _view(weights, param)[...] = value.reshape(param.shape)
            else:
                _view(weights, param)[...] = draw_initial_value(param, self.seed)
        return weights

    def bind(self, weights: Floats) -> None:
        """Read the weights from this array from now on. It is neither copied nor written, so updates show at once.

        Raises InputError unless it is contiguous float32 of [size].
        """
        self._require_shapes()
        if weights.shape != (self.size,) or weights.dtype != np.float32 or not weights.flags.c_contiguous:
            raise InputError(f"the net needs {self.size} contiguous float32s, not {weights.dtype}{[*weights.shape]}")
        self.weights = weights
        for param in (*self.params, *self._owners):
            param.value = _view(weights, param)

    @property
    def grads(self) -> Floats:
        """The last training pass's gradient, [size], laid out as the weights are. The next one overwrites it."""
        return self._allocate_grads() if self._grads is None else self._grads

    def reseed(self, *numbers: int) -> None:
        """Make the dropout masks and samples from here on a pure function of the net's seed and these numbers."""
        self._numbers = numbers
        self._passes = 0

    def keys(self, batch: Batch) -> dict[str, NDArray[np.uint64]]:
        """Return the keys, with repeats, that the batch needs from each table. `Lookup.inverse` follows their order."""
        return {name: features.select(batch).keys for name, features in self._features.items()}

    def vector_columns(self, slot: str) -> tuple[str, slice] | None:
        """Return the table that holds a slot's vectors, and which columns of a row they are; or None if none reads it.

        Of several runs of columns, it is the widest: the embedding, and not the first-order weight.
        """
        readers = [layer for layer in self.layers.values() if isinstance(layer, TableReader) and layer.reads(slot)]
        places = [layer.place() for layer in readers]
        return max(places, key=lambda place: place[1].stop - place[1].start, default=None)

    def run(
        self,
        batch: Batch | Mapping[str, Batch],
        lookups: Mapping[str, Lookup],
        pass_type: int,
        *,
        divisor: float | None = None,
        cd_k: int = 0,
        first_row: int = 0,
    ) -> Outcome:
        """Run forward, and in a training pass backward: overwrite `grads` and add to each lookup's `grads`.

        `batch` is one for all input layers, or one for each by name. `lookups` holds, by table, the rows of
        `keys(batch)`. `pass_type` is a `PassType`. Returns the loss, the metrics and the scores. Raises InputError if
        no weights are bound, or if a layer refuses the batch or a lookup; the gradients are then not to be used.

        Gradients are of the summed loss over `divisor`, by default the number of rows. With `cd_k` above 0 they are
        instead an RBM's contrastive divergence after that many Gibbs steps, and zero for every other layer.
        `first_row` is where these rows begin in a batch that several workers share, which gives them the dropout
        masks of the whole batch. A net that exchanges finds that out itself, and its default divisor is all the rows.
        """
        if self.weights is None:
            self._require_shapes()
            if self.size:
                raise InputError("the net has no weights yet; call bind first")
            self.bind(NO_FLOATS)
        if isinstance(batch, Batch):
            batches = dict.fromkeys(self._roots, batch)
            rows = len(batch)
            weights = batch.weights
        else:
            batches = dict(batch)
            rows = max(map(len, batch.values()), default=0)
            weights = next((part.weights for part in batch.values() if part.weights is not None), None)
        if cd_k < 0 or (cd_k and not self._has_rbm):
            raise InputError(f"contrastive divergence needs kRBMVis and kRBMHid layers, and cd_k above 0, not {cd_k}")
        training = pass_type in TRAINING_PASSES
        # A gradient check compares passes with one another, so they all draw the same masks.
        seed = () if pass_type == pb.PASS_GC else (self.seed, self._passes, *self._numbers)
        if training and pass_type != pb.PASS_GC:
            self._passes += 1
        outcome = Outcome(rows, weight=None if weights is None else float(weights.sum(dtype=np.float64)))
        scale = 1 / (divisor or rows or 1)
        run = PassContext(pass_type, training, batches, lookups, scale, seed, cd_k, outcome, weights, first_row)
        self._checked = run if pass_type == pb.PASS_GC else None
        if self._partition:
            self._share_rows(run, self._partition, divisor)
        for layer in self.steps:
            layer.forward(run)
        if training:
            self._backward(run)
        return run.outcome

    def probe(self) -> float:
        """Repeat a PASS_GC, forward only, after its weights or rows were changed in place, and return the loss.

        Each ReLU and maximum keeps the choice that it made in that pass, so the loss is smooth in the change.
        """
        if self._checked is None:
            raise InputError("probe repeats a PASS_GC; run one first")
        run = replace(self._checked, probing=True, outcome=Outcome(self._checked.outcome.rows))
        for layer in self.steps:
            layer.forward(run)
        return run.outcome.loss

    def output(self, layer_name: str) -> Floats:
        """Return a layer's output in the last pass, [rows, *shape]. Raises InputError if there is no such layer.

        It is not a copy. Ask for it before the weights change or the next pass runs.
        """
        if layer_name not in self.layers:
            raise InputError(f"the net has no layer {layer_name!r}; it has {', '.join(self.layers)}")
        return self.layers[layer_name].values()

    def summary(self) -> list[LayerSummary]:
        """Describe each layer, in the order in which they run."""
        rows = []
        for layer in self.layers.values():
            owned = sum(param.size for param in layer.params if not param.proto.share_from)
            count = owned if len(layer.params) == len(layer.proto.param) else None
            rows.append(LayerSummary(layer.name, layer.type_name, tuple(layer.proto.srclayers), layer.shape, count))
        return rows

    def _share_rows(self, run: PassContext, partition: Partition, divisor: float | None) -> None:
        """Learn how many rows each worker of the group has, and set the pass's offsets and scale from that."""
        if len({len(batch) for batch in run.batches.values()}) > 1:
            raise InputError("with partition_dim 1, every input layer must have the same batchsize")
        counts = partition.exchange([np.array([run.outcome.rows])] * partition.count)
        run.row_offsets = [0, *np.cumsum(counts).tolist()]
        run.first_row = run.row_offsets[partition.rank]
        run.scale = 1 / (divisor or run.row_offsets[-1] or 1)

    def _allocate_grads(self) -> Floats:
        """Allocate the flat gradient, and point each param's `grad` at its memory.

        The first use of a shared param writes to the flat array. Any other has an array to itself, which is then added.
        """
        self._grads = aligned(self.size)
        for owner in self.params:
            owner.grad = _view(self._grads, owner)
        self._first_uses = {owner: param for param, owner in reversed(self._owners.items())}
        self._later_uses = [(use, owner) for use, owner in self._owners.items() if self._first_uses[owner] is not use]
        for param in self._first_uses.values():
            param.grad = _view(self._grads, param)
        for param, _ in self._later_uses:
            param.grad = np.zeros(param.shape, np.float32)
        return self._grads

    def _backward(self, run: PassContext) -> None:
        """Run the layers backward, and leave in `grads` the sum over each param's uses: zero where none ran."""
        if self._grads is None:
            self._allocate_grads()
        for blob in self._blobs:
            blob.grad = NO_FLOATS
        for param in self._sharded_params:
            param.grad.fill(0)  # the layer writes only this worker's part
        written: set[Param] = set()
        for layer in reversed(self.steps):
            if layer.wants_backward(run):
                layer.backward(run)
                written.update(layer.params)
        for owner in self.params:
            if self._first_uses.get(owner) not in written:
                owner.grad.fill(0)
        for param, owner in self._later_uses:
            if param in written:
                owner.grad += param.grad.reshape(owner.shape)
        for owner in self.params:
            owner.adjust_grad()

    def _require_shapes(self) -> None:
        if self._unsized is not None:
            raise self._unsized.error("its shape is known only from the data; pass that of a record in `shapes`")


def _view(array: Floats, param: Param) -> Floats:
    return array[param.offset : param.offset + param.size].reshape(param.shape)


def _matches(layer: Layer, skip: Sequence[str]) -> bool:
    """Say whether one of the `skip` words is in the layer's type or name."""
    return not isinstance(layer, Reshard) and any(
        word.lower() in name.lower() for word in skip for name in (layer.type_name, layer.name)
    )


def _step(layer: Layer, skip: Sequence[str]) -> Layer:
    """Return the layer, or the stand-in that runs instead. A replaced layer's params stay, with no gradient."""
    if layer.partition and not layer.output.size and not isinstance(layer, Reshard):
        return _stand_in(EmptyShard, layer)
    if not _matches(layer, skip):
        return layer
    if [source.shape for source in layer.source_layers] != [layer.shape] or not layer.skippable:
        raise layer.error("skip_ops matches it, but only a layer that keeps the shape of its one source can be skipped")
    return _stand_in(Identity, layer)


def _stand_in(kind: type[Layer], layer: Layer) -> Layer:
    other = kind(layer.proto, layer.context)
    if layer.shape is not None:
        other.sources = layer.sources
        other.output = layer.output
    return other
