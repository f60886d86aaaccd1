"""Which of the data's columns each param of a net has weights for, and in which order, from the net's description."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator, MutableSequence, Sequence
from typing import NamedTuple

from ....feeds.batch import Schema
from ....nets.build.builder import PHASES, in_phase
from ....nets.params import default_param_name
from ....protos import net_pb2 as pb

_SYMMETRIC = (pb.kSum, pb.kFM)  # the order of their inputs makes no difference
_PRODUCTS = (pb.kInnerProduct, pb.kSparseInnerProduct, pb.kRBMVis)  # the first param has weights for each input
_MIXING = (*_SYMMETRIC, pb.kInnerProduct, pb.kSparseInnerProduct, pb.kCross, pb.kRBMHid)  # no output is one column's


class ColumnRun(NamedTuple):
    """Columns that lie side by side in a layer's output: a kSlotInput's numbers or a kSparseEmbedding's slots."""

    of_numbers: bool
    names: tuple[str, ...]  # in the order of the output
    field: MutableSequence[str]  # of the layer's description; setting it sets that order


class ParamUse(NamedTuple):
    """The columns that a param has weights for, where one layer uses it."""

    param: str  # the name under which the values are saved
    runs: list[ColumnRun]  # in the order in which their weights lie


def param_uses(net: pb.NetProto, schema: Schema) -> dict[tuple[int, str], ParamUse]:
    """Find each use of a param that has separate weights for some columns, by phase and the param's name there.

    It builds no layer, so a user's own need not be registered.
    """
    uses: dict[tuple[int, str], ParamUse] = {}
    owners: dict[tuple[str, int], str] = {}  # layers of one name share their params across phases
    for phase in PHASES:
        shown: dict[str, dict[str, ColumnRun]] = {}  # for each layer, the runs whose order shows in its output
        for layer in _sources_first(list(layers_of(net, phase))):
            read = {name: run for source in _sources(layer) for name, run in shown[source].items()}
            shown[layer.name] = _runs_in_output(layer, read, schema)
            for index, param in enumerate(layer.param):
                name = param.name or default_param_name(layer.name, index)
                owner = owners.setdefault((layer.name, index), param.share_from or name)
                if read and layer.type not in _SYMMETRIC and not (index and layer.type in _PRODUCTS):
                    uses[phase, name] = ParamUse(owner, list(read.values()))
    return uses


def layers_of(net: pb.NetProto, phase: int | None = None) -> Iterator[pb.LayerProto]:
    """Yield the layers of one phase or of all, with a kPrefetch layer's sublayers in its place. They are not copies."""
    for outer in net.layer:
        for layer in outer.prefetch_conf.sublayers or [outer]:
            if phase is None or (in_phase(outer, phase) and in_phase(layer, phase)):
                yield layer


def _sources(layer: pb.LayerProto) -> Sequence[str]:
    """Name the layers that run before this one. An RBM's visible layer also names its hidden one, which does not."""
    return layer.srclayers[:1] if layer.type == pb.kRBMVis else layer.srclayers


def _sources_first(layers: Sequence[pb.LayerProto]) -> list[pb.LayerProto]:
    """Sort the layers into running order. Returns none if they are not a whole net, as in a phase never run."""
    by_name = {layer.name: layer for layer in layers}
    sorter = graphlib.TopologicalSorter({layer.name: _sources(layer) for layer in layers})
    try:
        return [by_name[name] for name in sorter.static_order()]
    except (KeyError, graphlib.CycleError):
        return []


def _runs_in_output(layer: pb.LayerProto, read: dict[str, ColumnRun], schema: Schema) -> dict[str, ColumnRun]:
    if layer.type == pb.kSlotInput:
        numbers = layer.slot_input_conf.numbers
        return {layer.name: ColumnRun(True, tuple(numbers or dict(schema.numbers)), numbers)}
    if layer.type == pb.kSparseEmbedding:
        conf = layer.sparse_embedding_conf
        return {} if conf.join_slots else {layer.name: ColumnRun(False, tuple(conf.slots or schema.slots), conf.slots)}
    return {} if layer.type in _MIXING else read
