"""A net: layers built from their description, and run forward and backward over a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..feeds.batch import Batch, Schema
from ..protos import net_pb2 as pb
from ..protos.errors import InputError
from ..tables.hashing import salt
from ..tables.lookup import Lookup
from .blob import NO_FLOATS, Floats, Shape, aligned
from .layer import Context, Identity, Layer, Outcome, Pass
from .layers.inputs import Output, StoredInput
from .layers.rbm import Visible
from .layout import Layout
from .params import Param, first_value
from .wiring import check_fields, unpack_prefetch, wire

__all__ = ["LayerSummary", "Net", "Outcome"]

TRAINING_PASSES = frozenset((pb.PASS_TRAIN, pb.PASS_GC, pb.PASS_METRIC_TRAIN, pb.PASS_METRIC_TRAIN_WITH_NOERROR))


class LayerSummary(NamedTuple):
    layer: str
    type: str
    sources: tuple[str, ...]
    shape: Shape | None  # of one row; None where only the data can tell
    params: int | None  # how many weights it owns; None likewise


class Net:
    """One phase of a `NetProto`. Building it checks the description and needs no data. One thread runs it at a time.

    `skip` turns each layer whose type or name contains one of the strings, in any case, into the identity.
    `shapes` gives, by layer name, the shape of the records of a kShardData or kLMDBData layer.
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
    ) -> None:
        proto, context = unpack_prefetch(proto), Context(schema, shapes or {})
        check_fields(proto, context)
        self.layers = wire(proto, phase, context)
        layout = Layout(proto, lambda other: wire(proto, other, Context(schema, context.shapes)))
        self._owners = layout.place(self.layers)
        self.params, self.size, self.seed = list(layout.owners.values()), layout.size, seed

        self._uses = context.tables
        self.tables = {name: use.width for name, use in self._uses.items()}
        self.counted_tables = {name for name, use in self._uses.items() if use.counters}
        every = self.layers.values()
        self.inputs = [layer.proto for layer in every if isinstance(layer, StoredInput)]
        self.outputs = [(layer.proto, layer.proto.srclayers[0]) for layer in every if isinstance(layer, Output)]
        # By input layer: the mean image that the caller must subtract from its records, for a kRGBImage layer.
        parsers = [layer.proto for layer in every if layer.proto.rgbimage_conf.meanfile]
        self.mean_files = {parser.srclayers[0]: parser.rgbimage_conf.meanfile for parser in parsers}

        self._steps = [_skipped(layer) if _matches(layer, skip) else layer for layer in every]
        self._has_rbm = any(isinstance(layer, Visible) for layer in every)
        self._roots = [layer.name for layer in every if not layer.source_layers]
        self._unsized = next((layer for layer in every if layer.shape is None), None)
        self._blobs = [blob for layer in every if layer.shape is not None for blob in layer.blobs()]
        self._grads: Floats | None = None
        self.weights: Floats | None = None
        self.reseed()

    def initial_weights(self, given: Mapping[str, ArrayLike] | None = None) -> Floats:
        """A new flat array: each param's values from `given` by name, such as a checkpoint's, or else from its init."""
        self._require_shapes()
        weights = aligned(self.size)
        for param in self.params:
            if given is not None and param.name in given:
                value = np.asarray(given[param.name], np.float32)
                if np.squeeze(value).shape != tuple(n for n in param.shape if n != 1):
                    raise InputError(f"param {param.name!r} is {list(param.shape)}, but was saved as {[*value.shape]}")
                _view(weights, param)[...] = value.reshape(param.shape)
            else:
                _view(weights, param)[...] = first_value(param, self.seed)
        return weights

    def bind(self, weights: Floats) -> None:
        """Read the weights from this array from now on. It is neither copied nor written."""
        self._require_shapes()
        if weights.shape != (self.size,) or weights.dtype != np.float32 or not weights.flags.c_contiguous:
            raise InputError(f"the net needs {self.size} contiguous float32s, not {weights.dtype}{[*weights.shape]}")
        self.weights = weights
        for param in (*self.params, *self._owners):
            param.value = _view(weights, param)

    @property
    def grads(self) -> Floats:
        """The last training pass's gradient, laid out as the weights are."""
        return self._allocate_grads() if self._grads is None else self._grads

    def reseed(self, *numbers: int) -> None:
        """Make the dropout masks and samples from here on a pure function of the net's seed and these numbers."""
        self._rng = np.random.default_rng(int(salt(self.seed, *numbers)))

    def keys(self, batch: Batch) -> dict[str, NDArray[np.uint64]]:
        """The keys, with repeats, that the batch needs from each table. `Lookup.inverse` follows their order."""
        return {name: use.select(batch).keys for name, use in self._uses.items()}

    def run(
        self,
        batch: Batch | Mapping[str, Batch],
        lookups: Mapping[str, Lookup],
        pass_type: int,
        *,
        divisor: float | None = None,
        cd_k: int = 0,
    ) -> Outcome:
        """Run forward, and in a training pass backward: overwrite `grads` and add to each lookup's `grads`.

        Gradients are of the summed loss over `divisor`, by default the number of rows. With `cd_k` above 0 they are
        instead an RBM's contrastive divergence after that many Gibbs steps, and zero for every other layer.
        """
        if self.weights is None:
            if self.size or self._unsized:
                self._require_shapes()
                raise InputError("the net has no weights yet; call bind first")
            self.bind(NO_FLOATS)
        if isinstance(batch, Batch):
            batches, rows = dict.fromkeys(self._roots, batch), len(batch)
        else:
            batches, rows = dict(batch), max(map(len, batch.values()), default=0)
        if cd_k < 0 or (cd_k and not self._has_rbm):
            raise InputError(f"contrastive divergence needs kRBMVis and kRBMHid layers, and cd_k above 0, not {cd_k}")
        training = pass_type in TRAINING_PASSES
        # A gradient check compares passes with one another, so they all draw the same masks.
        rng = np.random.default_rng(0) if pass_type == pb.PASS_GC else self._rng
        run = Pass(pass_type, training, batches, lookups, 1 / (divisor or rows or 1), rng, cd_k, Outcome(rows))
        for layer in self._steps:
            layer.forward(run)
        if training:
            self._backward(run)
        return run.outcome

    def output(self, layer_name: str) -> Floats:
        """A layer's output in the last pass, [rows, *shape]. The next pass overwrites it."""
        if layer_name not in self.layers:
            raise InputError(f"the net has no layer {layer_name!r}; it has {', '.join(self.layers)}")
        return self.layers[layer_name].output.data

    def summary(self) -> list[LayerSummary]:
        rows = []
        for layer in self.layers.values():
            owned = sum(param.size for param in layer.params if not param.proto.share_from)
            count = owned if len(layer.params) == len(layer.proto.param) else None
            rows.append(LayerSummary(layer.name, layer.type_name, tuple(layer.proto.srclayers), layer.shape, count))
        return rows

    def _allocate_grads(self) -> Floats:
        """An owner's first use writes to the flat array. Any other has its own, which is then added."""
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

    def _backward(self, run: Pass) -> None:
        if self._grads is None:
            self._allocate_grads()
        for blob in self._blobs:
            blob.grad = NO_FLOATS
        written: set[Param] = set()
        for layer in reversed(self._steps):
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
    return any(word.lower() in name.lower() for word in skip for name in (layer.type_name, layer.name))


def _skipped(layer: Layer) -> Layer:
    """The identity in a layer's place. The params keep their place in the flat array, with no gradient."""
    if [source.shape for source in layer.source_layers] != [layer.shape] or not layer.skippable:
        raise layer.error("skip_ops matches it, but only a layer that keeps the shape of its one source can be skipped")
    identity = Identity(layer.proto, layer.context)
    if layer.shape is not None:
        identity.sources, identity.output = layer.sources, layer.output
    return identity
