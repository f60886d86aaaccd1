"""The nets behind `--model`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..feeds.batch import Schema
from ..protos import net_pb2 as pb
from ..protos.errors import InputError
from ..protos.param_pb2 import ParamGenProto, ParamProto, kConstant, kGaussian

TABLE = "embedding"
_ZEROS = ParamGenProto(type=kConstant, value=0)

# The terms whose sum is a model's logit.
_TERMS = {
    "lr": ("linear",),
    "fm": ("linear", "fm"),
    "dnn": ("mlp",),
    "wide_deep": ("linear", "mlp"),
    "deepfm": ("linear", "fm", "mlp"),
    "dcn": ("cross", "mlp"),
}
MODELS = tuple(_TERMS)


def preset_net(
    model: str, schema: Schema, *, dim: int, hidden: Sequence[int], bias: bool = True, regression: bool = False
) -> pb.NetProto:
    """Build a click model over one sparse table, whose last column holds any first-order weights.

    `bias` is the intercept of the logit; hidden layers always have theirs.
    With `regression` the logit is itself the prediction, under a squared loss.
    """
    if model not in _TERMS:
        raise InputError(f"unknown model {model!r}; choose one of {', '.join(MODELS)}")
    _check_sizes(dim, hidden)
    terms = _TERMS[model]
    preset = _Preset(schema, dim=0 if model == "lr" else dim, hidden=hidden, deep="mlp" in terms)
    parts = [name for term in terms for name in getattr(preset, term)()]
    _add(preset.net, "logit", pb.kSum, parts or ["data"], param=[_param("bias")] if bias else [])
    _add(preset.net, "loss", pb.kSquaredLoss if regression else pb.kLogisticLoss, ["logit", "data"])
    return preset.net


def two_tower_net(
    schema: Schema, *, items: Sequence[str], dim: int, hidden: Sequence[int], temperature: float = 0.1, topk: int = 10
) -> pb.NetProto:
    """Build a retrieval model for rows that are all true pairs. Columns not in `items` are the query's.

    Each tower is an MLP whose last width, or else `dim`, is that of its vectors: the layers `query` and `item`.
    """
    _check_sizes(dim, hidden)
    numbers = dict(schema.numbers)
    net = pb.NetProto()
    columns = [*schema.slots, *numbers]
    for name in items:
        if name not in columns:
            raise InputError(f"the data has no column {name!r} for the item tower; it has {', '.join(columns)}")
    for tower, of_item in (("query", False), ("item", True)):
        slots = [name for name in schema.slots if (name in items) == of_item]
        dense = [name for name in numbers if (name in items) == of_item]
        if not slots + dense:
            raise InputError(f"each tower needs a column, and the {tower} tower has none")
        data = f"{tower}_data"
        width = len(slots) * dim + sum(numbers[name] for name in dense)
        _add(net, data, pb.kSlotInput, [], slot_input_conf={"numbers": dense})
        sources = [data] if dense else []
        if slots:
            conf = {"table": TABLE, "dim": dim, "slots": slots, "pooling": "MEAN"}
            sources += _add(net, f"{tower}_embedding", pb.kSparseEmbedding, [data], sparse_embedding_conf=conf)
        _mlp(net, sources, width, hidden[:-1], tower, hidden[-1] if hidden else dim, prefix=f"{tower}_")
    loss = {"temperature": temperature, "topk": topk}
    _add(net, "loss", pb.kContrastiveLoss, ["query", "item"], contrastiveloss_conf=loss)
    return net


def _check_sizes(dim: int, hidden: Sequence[int]) -> None:
    if dim < 1 or any(width < 1 for width in hidden):
        raise InputError(f"dim and every hidden width must be 1 or more, and are {dim} and {list(hidden)}")


def _add(net: pb.NetProto, name: str, kind: pb.LayerType, sources: Sequence[str], **fields: Any) -> list[str]:
    """Add a layer to the net. Returns its name in a list, to be another layer's sources."""
    net.layer.add(name=name, type=kind, srclayers=sources, **fields)
    return [name]


def _dense(
    net: pb.NetProto, name: str, sources: Sequence[str], outputs: int, *, std: float, bias: bool = False
) -> list[str]:
    params = [_param(f"{name}.weight", std)]
    if bias:
        params.append(_param(f"{name}.bias"))
    # Stored [inputs, outputs], each source's weights are one block, in the order in which the product reads them.
    conf = {"num_output": outputs, "bias_term": bias, "transpose": True}
    return _add(net, name, pb.kInnerProduct, sources, innerproduct_conf=conf, param=params)


def _mlp(
    net: pb.NetProto,
    sources: Sequence[str],
    width: int,
    hidden: Sequence[int],
    name: str,
    outputs: int,
    prefix: str = "",
) -> list[str]:
    """Add hidden layers with ReLUs over `width` inputs, and then the output layer `name`."""
    for number, units in enumerate(hidden, 1):
        sources = _dense(net, f"{prefix}fc{number}", sources, units, std=width**-0.5, bias=True)
        sources = _add(net, f"{prefix}relu{number}", pb.kReLU, sources)
        width = units
    return _dense(net, name, sources, outputs, std=width**-0.5)


def _param(name: str, std: float = 0) -> ParamProto:
    return ParamProto(name=name, init=ParamGenProto(type=kGaussian, std=std) if std else _ZEROS)


class _Preset:
    """Builds a preset's net. Each term's method adds its layers, and names those that go into the logit."""

    def __init__(self, schema: Schema, *, dim: int, hidden: Sequence[int], deep: bool) -> None:
        self.net = pb.NetProto()
        self._dim = dim
        self._hidden = hidden
        self._deep = deep
        self._slots = len(schema.slots)
        self._numbers = sum(count for _, count in schema.numbers)
        _add(self.net, "data", pb.kSlotInput, [])
        self._features = self._embedding("embedding", dim=dim) if deep else []
        if self._numbers:
            self._features.append("data")
        self._width = self._slots * dim + self._numbers

    def linear(self) -> list[str]:
        parts = self._embedding("linear_slots", dim=1, first_column=self._dim, join_slots=True)
        return parts + (_dense(self.net, "linear_numbers", ["data"], 1, std=0) if self._numbers else [])

    def fm(self) -> list[str]:
        if self._deep and self._slots > 1:
            return _add(self.net, "fm", pb.kFM, ["embedding"])
        # Pairs of keys, not of slots: a LIBSVM row has all its keys in one slot.
        return self._embedding("fm", dim=self._dim, pooling="PAIRS", join_slots=True)

    def mlp(self) -> list[str]:
        return _mlp(self.net, self._features, self._width, self._hidden, "deep", 1) if self._features else []

    def cross(self) -> list[str]:
        if not self._features:
            return []
        params = [_param("cross.weight", 0.1 * self._width**-0.5), _param("cross.bias")]
        return _add(self.net, "cross", pb.kCross, self._features, param=params)

    def _embedding(self, name: str, **conf: Any) -> list[str]:
        if not self._slots:
            return []
        return _add(self.net, name, pb.kSparseEmbedding, ["data"], sparse_embedding_conf={"table": TABLE, **conf})
