"""The nets behind `--model`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..feeds.batch import Schema
from ..protos import net_pb2 as pb
from ..protos.errors import InputError
from ..protos.param_pb2 import ParamGenProto, ParamProto, kConstant, kGaussian

TABLE = "embedding"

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
    """A click model over one sparse table, whose last column holds the first-order weights if the model has them.

    `bias` is the intercept of the logit; hidden layers always have theirs.
    With `regression` the logit is itself the prediction, under a squared loss.
    """
    if model not in _TERMS:
        raise InputError(f"unknown model {model!r}; choose one of {', '.join(MODELS)}")
    if dim < 1 or any(width < 1 for width in hidden):
        raise InputError(f"dim and every hidden width must be 1 or more, and are {dim} and {list(hidden)}")
    terms = _TERMS[model]
    preset = _Preset(schema, dim=0 if model == "lr" else dim, hidden=hidden, deep="mlp" in terms)
    parts = [name for term in terms for name in getattr(preset, term)()]
    preset.add("logit", pb.kSum, parts or ["data"], param=[_param("bias")] if bias else [])
    preset.add("loss", pb.kSquaredLoss if regression else pb.kLogisticLoss, ["logit", "data"])
    return preset.net


def _param(name: str, std: float = 0) -> ParamProto:
    return ParamProto(name=name, init=ParamGenProto(type=kGaussian, std=std) if std else _ZEROS)


_ZEROS = ParamGenProto(type=kConstant, value=0)


class _Preset:
    """Each term's method adds its layers, and returns the names of those that go into the logit."""

    def __init__(self, schema: Schema, *, dim: int, hidden: Sequence[int], deep: bool) -> None:
        self.net, self._dim, self._hidden, self._deep = pb.NetProto(), dim, hidden, deep
        self._slots, self._numbers = len(schema.slots), sum(count for _, count in schema.numbers)
        self.add("data", pb.kSlotInput, [])
        self._features = self._embedding("embedding", dim=dim) if deep else []
        self._features += ["data"] if self._numbers else []
        self._width = self._slots * dim + self._numbers

    def add(self, name: str, kind: pb.LayerType, sources: Sequence[str], **fields: Any) -> list[str]:
        self.net.layer.add(name=name, type=kind, srclayers=sources, **fields)
        return [name]

    def linear(self) -> list[str]:
        parts = self._embedding("linear_slots", dim=1, first_column=self._dim, join_slots=True)
        return parts + (self._dense("linear_numbers", ["data"], 1, std=0) if self._numbers else [])

    def fm(self) -> list[str]:
        if self._deep and self._slots > 1:
            return self.add("fm", pb.kFM, ["embedding"])
        # Pairs of keys, not of slots: a LIBSVM row has all its keys in one slot.
        return self._embedding("fm", dim=self._dim, pooling="PAIRS", join_slots=True)

    def mlp(self) -> list[str]:
        sources, width = self._features, self._width
        if not sources:
            return []
        for number, outputs in enumerate(self._hidden, 1):
            sources = self._dense(f"fc{number}", sources, outputs, std=width**-0.5, bias=True)
            sources, width = self.add(f"relu{number}", pb.kReLU, sources), outputs
        return self._dense("deep", sources, 1, std=width**-0.5)

    def cross(self) -> list[str]:
        if not self._features:
            return []
        params = [_param("cross.weight", 0.1 * self._width**-0.5), _param("cross.bias")]
        return self.add("cross", pb.kCross, self._features, param=params)

    def _embedding(self, name: str, **conf: Any) -> list[str]:
        if not self._slots:
            return []
        return self.add(name, pb.kSparseEmbedding, ["data"], sparse_embedding_conf={"table": TABLE, **conf})

    def _dense(self, name: str, sources: Sequence[str], outputs: int, *, std: float, bias: bool = False) -> list[str]:
        params = [_param(f"{name}.weight", std), *([_param(f"{name}.bias")] if bias else [])]
        # Stored [inputs, outputs], each source's weights are one block, in the order in which the product reads them.
        conf = {"num_output": outputs, "bias_term": bias, "transpose": True}
        return self.add(name, pb.kInnerProduct, sources, innerproduct_conf=conf, param=params)
