"""Short ways to describe a net, and random batches for it."""

import math
from dataclasses import replace

import numpy as np
from google.protobuf import text_format

from rayps.feeds.batch import Batch, Label, Schema, offsets_of
from rayps.nets.graph import Net
from rayps.nets.layer import Layer
from rayps.nets.registry import register_layer
from rayps.protos import net_pb2 as pb
from rayps.tables.kernels.lookup import Lookup

SCHEMA = Schema(("user", "item", "tags"), (("age", 1), ("place", 2)))
RICH_SCHEMA = replace(SCHEMA, sequences=(("tags", 5),), shares=(("item", "item"), ("tags", "item")))
SCHEMA_OF_LABELS = replace(SCHEMA, labels=(Label("click"), Label("watch", regression=True), Label("buy")))
KEYS = 11
NO_KEYS = np.empty(0, np.uint64)
RANDOM = "param { init { type: kGaussian std: 0.4 } }"


class Gain(Layer):
    """Multiplies each value by a weight of its own, so that the layers above it must pass a gradient down."""

    def setup(self):
        self.gain = self.add_param(*self.sources[0].shape, role="gain")
        return self.sources[0].shape

    def forward(self, run):
        np.multiply(self.sources[0].data, self.gain.value, out=self.output.allocate(self.rows()))

    def backward(self, run):
        self.gain.grad[...] = (self.output.grad * self.sources[0].data).sum(0)
        self.sources[0].give(self.output.grad * self.gain.value)


register_layer("gain", Gain)


def layer(name, kind, sources="", fields="", params=0):
    typed = f"type: {kind}" if kind.startswith("k") else f"user_type: '{kind}'"
    return f"layer {{ name: '{name}' {typed} srclayers: {sources.split()} {fields} {RANDOM * params} }}\n"


def records(*shape, name="data"):
    return layer(name, "kRecordInput", fields=f"store_conf {{ shape: {list(shape)} }}")


def dense(name, sources, outputs, conf="", fields="", params=2):
    conf = f"innerproduct_conf {{ num_output: {outputs} {conf} }}"
    return layer(name, "kInnerProduct", sources, f"{conf} {fields}", params)


def embedding(name, conf):
    return layer(name, "kSparseEmbedding", "data", f"sparse_embedding_conf {{ {conf} }}")


def describe(*layers):
    return text_format.Parse("".join(layers), pb.NetProto())


def build(*layers, **options):
    return bound(Net(describe(*layers), SCHEMA, **options))


def bound(net):
    net.bind(net.initial_weights())
    return net


def random_batch(net, rows=6, *, ragged=False, weighted=False, seed=0):
    """`ragged` gives slots of no key to many keys, with values; `weighted` gives the rows weights."""
    rng = np.random.default_rng(seed)
    labels = (np.arange(rows) % 2).astype(np.float32)
    weights = rng.uniform(0, 2, rows).astype(np.float32) if weighted else None
    if net.inputs:
        features = rng.standard_normal((rows, math.prod(net.layers[net.inputs[0].name].shape)), np.float32)
        return Batch(features, NO_KEYS, 0, labels=labels, weights=weights)
    counts = rng.choice([0, 0, 1, 2, 7], (rows, 3)) if ragged else np.ones((rows, 3), np.int64)
    keys = rng.integers(0, KEYS, counts.sum(), np.uint64)
    batch = Batch(rng.standard_normal((rows, 3), np.float32), keys, 3, labels=labels, weights=weights)
    values = rng.uniform(0.2, 1, len(keys)).astype(np.float32)
    return replace(batch, offsets=offsets_of(counts), values=values) if ragged else batch


def lookups_for(net, batch):
    """Small tables in which a key is its own row."""
    rng, lookups = np.random.default_rng(1), {}
    for name, keys in net.keys(batch).items():
        values = 0.3 * rng.standard_normal((KEYS, net.tables[name]), np.float32)
        if name in net.counted_tables:
            values[:, :2] = rng.integers(0, 50, (KEYS, 2))
        lookups[name] = Lookup(values, keys.astype(np.int32), np.zeros_like(values))
    return lookups
