"""The net around a user's own module: the rows that it is given, and the loss of its logits."""

from __future__ import annotations

from ...feeds.batch import Schema
from ...protos import net_pb2 as pb
from ...protos.errors import InputError
from ...protos.input_pb2 import InputProto
from .layers import DATA, NetWriter
from .preset import NetOptions, Preset, Workload


class OwnModule(Preset):
    """Its layer `module` has no params yet: jobs/config/own_module.py takes those from the user's code."""

    dim = 16
    unused_options = ("hidden", "item", "no_bias")
    bucket_numbers = False
    has_first_order = False
    takes_several_labels = True
    takes_paddle_tables = False

    def before_columns(self, spec: InputProto) -> None:
        if spec.full_divisor:  # a buffer's new value is the sum of the trainers' shares of it
            raise InputError("a module's step is divided by its own rows; leave input.full_divisor out")
        spec.full_divisor = False

    def dense_rate(self, work: Workload) -> float:
        return 0.001

    def net(self, schema: Schema, options: NetOptions) -> pb.NetProto:
        writer = NetWriter()
        writer.add(DATA, pb.kSlotInput)
        sequences = dict(schema.sequences)
        pooled = [slot for slot in schema.slots if slot not in sequences]
        sources = writer.embedding("embedding", dim=options.dim, slots=pooled) if pooled else []
        for slot in sequences:
            sources += writer.sequence(slot, options.dim)
        if schema.numbers:
            sources.append(DATA)
        conf = {"column": [*schema.slots, *dict(schema.numbers)], "num_output": len(schema.labels) or 1}
        writer.loss(writer.add("module", pb.kModule, sources, module_conf=conf), options, schema.labels)
        return writer.net
