"""Carrying trained weights over to a net whose columns differ, by what each weight multiplies."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..protos.errors import InputError
from .blob import Floats
from .graph import Net
from .layer import Elementwise, Layer
from .layers.connections import Concate
from .layers.crosses import DotInteraction, MatrixCross
from .layers.embedding import SequenceEmbedding, SparseEmbedding
from .layers.inputs import SlotInput
from .layers.interactions import Cross
from .layers.linear import InnerProduct, Sum
from .layers.sequences import RecencyPooling
from .layers.vectors import Add
from .params import Param, draw_initial_value


class Origin(NamedTuple):
    """What one value of a layer's output is, whatever its position."""

    name: Hashable
    slots: frozenset[str] = frozenset()  # it is zero while the rows of any of these are


Axes = dict[int, Sequence[Origin]]  # of a param, those axes whose positions depend on the columns


def transferred(old: Net, values: Mapping[str, Floats], new: Net, empty_slots: Collection[str]) -> dict[str, Floats]:
    """Return values for the `new` net's params, with which it scores as the `old` one did on the columns of both.

    A weight for a new input starts at zero. The rows of `empty_slots` start at zero instead, so their weights are
    drawn as usual: if both were zero, neither would ever move. Raises InputError if a param cannot be carried over.
    """
    old_axes = _axes_by_param(old)
    new_axes = _axes_by_param(new)
    summed = {param.name for layer in new.layers.values() if _is_summed(layer) for param in layer.params}
    params = {}
    for param in new.params:
        if param.name in values:
            axes = old_axes.get(param.name, {}), new_axes.get(param.name, {})
            params[param.name] = _carried(values[param.name], param, new.seed, *axes, empty_slots)
        elif param.name in summed:
            params[param.name] = np.zeros(param.shape, np.float32)
    return params


def _is_summed(layer: Layer) -> bool:
    return any(isinstance(reader, Sum | Add) for reader in layer.readers)


def _carried(saved: Floats, param: Param, seed: int, old: Axes, new: Axes, empty_slots: Collection[str]) -> Floats:
    """Lay one param's saved values out by the new origins."""
    kept = [np.arange(size) for size in param.shape]
    taken = [np.arange(size) for size in saved.shape]
    value = np.array(np.broadcast_to(draw_initial_value(param, seed), param.shape), np.float32)
    for axis in old.keys() & new.keys():
        places = {origin.name: place for place, origin in enumerate(old[axis])}
        found = np.array([places.get(origin.name, -1) for origin in new[axis]])
        is_empty = np.array([not origin.slots.isdisjoint(empty_slots) for origin in new[axis]])
        np.moveaxis(value, axis, 0)[(found < 0) & ~is_empty] = 0
        kept[axis] = np.flatnonzero(found >= 0)
        taken[axis] = found[found >= 0]
    if list(map(len, kept)) != list(map(len, taken)):
        raise InputError(
            f"param {param.name!r} is {list(param.shape)}, but was saved as {list(saved.shape)}, and its weights "
            "cannot be matched by column; give the data the saved model's columns, or train a new model"
        )
    value[np.ix_(*kept)] = saved[np.ix_(*taken)]
    return value


def _axes_by_param(net: Net) -> dict[str, Axes]:
    outputs: dict[str, list[Origin]] = {}
    axes: dict[str, Axes] = {}
    for layer in net.layers.values():
        inputs = [origin for source in layer.source_layers for origin in outputs[source.name]]
        outputs[layer.name] = _output_origins(layer, inputs)
        axes |= {param.name: dict.fromkeys(numbers, origins) for param, numbers, origins in _weighed(layer, inputs)}
    return axes


def _output_origins(layer: Layer, inputs: list[Origin]) -> list[Origin]:
    """Name each value of a layer's flattened output. `inputs` are those of its sources, side by side."""
    size = layer.output.size
    match layer:
        case SlotInput():
            widths = dict(layer.schema.numbers)
            numbers = layer.proto.slot_input_conf.numbers or widths
            return [Origin((name, i)) for name in numbers for i in range(widths[name])]
        case SparseEmbedding() | SequenceEmbedding() if not layer.proto.sparse_embedding_conf.join_slots:
            assert layer.context.schema is not None
            slots = [layer.context.schema.slots[number] for number in layer.slots]
            each = range(size // len(slots))
            return [Origin((layer.name, slot, i), frozenset([slot])) for slot in slots for i in each]
        case RecencyPooling():
            return [Origin((layer.name, i), inputs[0].slots) for i in range(size)]
        case DotInteraction():
            vectors = inputs[:: layer.common_dim()]
            pairs = ((one, other) for number, one in enumerate(vectors) for other in vectors[:number])
            return [Origin(frozenset([one.name, other.name]), one.slots | other.slots) for one, other in pairs]
        case MatrixCross() | Elementwise() if len(inputs) == size:
            return inputs
        case Concate() if layer.proto.concate_conf.concate_dim == 1:
            return inputs
    return [Origin((layer.name, i)) for i in range(size)]


def _weighed(layer: Layer, inputs: list[Origin]) -> list[tuple[Param, list[int], list[Origin]]]:
    """List the params that have a weight for each of some origins, with the axes along which those lie."""
    match layer:
        case InnerProduct():
            return [(layer.weight, [0 if layer.proto.innerproduct_conf.transpose else 1], inputs)]
        case Cross():
            return [(layer.weight, [1], inputs), (layer.bias, [1], inputs)]
        case MatrixCross() if layer.down:
            return [(layer.down, [1], inputs), (layer.weight, [2], inputs), (layer.bias, [1], inputs)]
        case MatrixCross():
            return [(layer.weight, [1, 2], inputs), (layer.bias, [1], inputs)]
        case RecencyPooling():
            return [(layer.age_bias, [0], [Origin(age) for age in range(layer.age_bias.size)])]
    return []
