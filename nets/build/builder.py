"""From a net's description to its layers for one phase: chosen, ordered, connected and checked."""

from __future__ import annotations

import graphlib
import math

from ...protos import net_pb2 as pb
from ...protos.errors import InputError
from ..blob import Blob
from ..layer import MAX_SIZE, BuildContext, Layer
from ..registry import layer_class
from .sharding_plan import ShardingPlanner

MAX_LAYERS = 10_000
PHASES = (pb.kTrain, pb.kVal, pb.kTest, pb.kDeploy)

_RECURRENT = "is for recurrent nets, which rayps lacks"
_REFUSED_FIELDS = {
    **dict.fromkeys(("layer_group", "unroll_len", "unroll_index", "unroll_conn_type", "shift"), _RECURRENT),
    **dict.fromkeys(("partition_id", "num_partitions"), "is worked out from the cluster"),
}


def in_phase(proto: pb.LayerProto, phase: int) -> bool:
    """Say whether a layer's `include` and `exclude` admit it to this phase."""
    return phase in proto.include if proto.include else phase not in proto.exclude


def unpack_prefetch(net: pb.NetProto) -> pb.NetProto:
    """Put each kPrefetch layer's sublayers in its place. Reading ahead is the caller's business, not a layer's."""
    if all(proto.type != pb.kPrefetch for proto in net.layer):
        return net
    unpacked = pb.NetProto()
    unpacked.CopyFrom(net)
    del unpacked.layer[:]
    for proto in net.layer:
        if proto.type != pb.kPrefetch:
            unpacked.layer.append(proto)
            continue
        sublayers = proto.prefetch_conf.sublayers
        fields = {field.name for field, _ in proto.ListFields()} - {"name", "type", "include", "exclude"}
        if fields != {"prefetch_conf"} or not sublayers or any(sub.type == pb.kPrefetch for sub in sublayers):
            raise InputError(f"layer {proto.name!r} (kPrefetch): it takes only phases and sublayers of other types")
        for sublayer in sublayers:
            if phases := [phase for phase in PHASES if in_phase(proto, phase) and in_phase(sublayer, phase)]:
                unpacked.layer.append(sublayer)
                unpacked.layer[-1].ClearField("exclude")
                unpacked.layer[-1].include[:] = phases
    return unpacked


def check_fields(net: pb.NetProto, context: BuildContext) -> None:
    """Raise InputError for whatever is wrong with a net's description in every phase."""
    if not 0 < len(net.layer) <= MAX_LAYERS:
        raise InputError(f"neuralnet has {len(net.layer)} layers, and needs from 1 to {MAX_LAYERS}")
    if problem := _field_problem(net):
        raise InputError(f"neuralnet: {problem}")
    for position, proto in enumerate(net.layer, 1):
        if not proto.name:
            raise InputError(f"layer {position} of neuralnet has no name")
        layer = layer_class(proto)(proto, context)
        if problem := _field_problem(proto):
            raise layer.error(problem)
        for field, _ in proto.ListFields():
            if field.name.endswith("_conf") and not field.is_extension and field.name not in layer.confs:
                raise layer.error(f"it does not read {field.name}; it reads {' and '.join(layer.confs) or 'no conf'}")
        if proto.include and proto.exclude:
            raise layer.error("it has both include and exclude; keep one")
        for phase in {*proto.include, *proto.exclude}.difference(PHASES):
            raise layer.error(f"{pb.Phase.Name(phase)} is not a net's phase; use kTrain, kVal, kTest or kDeploy")
        fewest, most = layer.source_counts
        if not fewest <= len(proto.srclayers) <= most:
            wanted = fewest if fewest == most else f"{fewest} to {most}"
            raise layer.error(f"it has {len(proto.srclayers)} srclayers, and takes {wanted}")


def _field_problem(proto: pb.NetProto | pb.LayerProto) -> str | None:
    for field, value in proto.ListFields():
        if field.name in _REFUSED_FIELDS and value != field.default_value:
            return f"{field.name} {_REFUSED_FIELDS[field.name]}; remove it"
    if proto.partition_dim not in (-1, 0, 1):
        return f"partition_dim is {proto.partition_dim}; use 0 to split rows or 1 to split features"
    return None


def build_layers(
    net: pb.NetProto, phase: int, context: BuildContext, planner: ShardingPlanner | None = None
) -> dict[str, Layer]:
    """Build, connect and set up the layers of one phase. Returns them by name, each after its sources.

    With a `planner`, the `Reshard` layers that it inserts are among them. Raises InputError, naming a wrong layer.
    """
    layers: dict[str, Layer] = {}
    for proto in net.layer:
        if in_phase(proto, phase):
            layer = layer_class(proto)(proto, context)
            if layers.setdefault(proto.name, layer) is not layer:
                raise layer.error(f"phase {pb.Phase.Name(phase)} has two layers of this name; rename or exclude one")
    for layer in layers.values():
        for name in layer.proto.srclayers:
            if name not in layers:
                raise layer.error(f"its source {name!r} is not a layer of phase {pb.Phase.Name(phase)}")
            layer.source_layers.append(layers[name])
            layers[name].readers.append(layer)
    steps: list[Layer] = []
    for layer in _ordered(layers):
        steps += _set_up(layer, planner)
        steps.append(layer)
    return {step.name: step for step in steps}


def _upstream(layer: Layer) -> list[Layer]:
    """Return the sources that run first. An RBM's visible layer also names its hidden one, which runs after it."""
    return layer.source_layers[:1] if layer.proto.type == pb.kRBMVis else layer.source_layers


def _ordered(layers: dict[str, Layer]) -> list[Layer]:
    """Sort the layers by distance from the inputs, and then as in the file. Raises InputError for a cycle."""
    position = {layer: index for index, layer in enumerate(layers.values())}
    sorter = graphlib.TopologicalSorter({layer: _upstream(layer) for layer in position})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise cycle[0].error(f"srclayers form a cycle: {' -> '.join(layer.name for layer in cycle)}") from None
    ordered: list[Layer] = []
    while ready := sorter.get_ready():
        ordered += sorted(ready, key=position.__getitem__)
        sorter.done(*ready)
    return ordered


def _set_up(layer: Layer, planner: ShardingPlanner | None) -> list[Layer]:
    """Give a layer its sources, shape and output. Returns the `Reshard` layers that must run before it."""
    upstream = _upstream(layer)
    reshards = []
    if layer.passes_labels and upstream:
        layer.has_labels = upstream[0].has_labels
    if any(source.shape is None for source in upstream):
        layer.shape = layer.shape_without_sources()
    else:
        layer.sources = [source.connect(layer) for source in upstream]
        reshards = planner.plan(layer, upstream) if planner else []
        layer.shape = layer.setup()
        if len(layer.proto.param) > len(layer.params):
            raise layer.error(f"it lists {len(layer.proto.param)} params, and uses {len(layer.params)}")
    if layer.shape is not None:
        if math.prod(layer.shape) > MAX_SIZE:
            raise layer.error(f"a row of its output, {list(layer.shape)}, is above the limit of {MAX_SIZE} values")
        layer.output = Blob(layer.shape, needs_grad=layer.learns())
        if layer.partition:
            layer.shape = (layer.total_features, *layer.shape[1:])
    return reshards
