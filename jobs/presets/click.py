"""The click models whose logit is a sum of linear, FM, cross and MLP terms. They read a sequence as any other list."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from ...feeds.batch import Schema
from ...protos import net_pb2 as pb
from ...protos.param_pb2 import ParamGenProto, kConstant
from .layers import DATA, NetWriter, param
from .preset import NetOptions, Preset, Workload, searching_rate


class ClickNet(NetWriter):
    """Writes a click model over one sparse table, whose last column holds any first-order weights.

    Each term's method adds its layers, and names those that go into the logit. A `deep` net has `features`: the layers
    that give all the embeddings and numbers, `width` values in all.
    """

    def __init__(self, schema: Schema, *, dim: int, hidden: Sequence[int], deep: bool) -> None:
        super().__init__()
        self._dim = dim
        self._hidden = hidden
        self._deep = deep
        self.slots = len(schema.slots)
        self.numbers = sum(count for _, count in schema.numbers)
        self.add(DATA, pb.kSlotInput)
        self.vectors = self._of_all_slots("embedding", dim=dim) if deep else []
        self.features = [*self.vectors, DATA] if self.numbers else self.vectors
        self.width = self.slots * dim + self.numbers

    def linear(self, prefix: str = "", column: int = 0) -> list[str]:
        """Add first-order weights. Each of several labels has its own `prefix`, and its `column` after the vector."""
        parts = self._of_all_slots(f"{prefix}linear_slots", dim=1, first_column=self._dim + column, join_slots=True)
        return parts + (self.dense(f"{prefix}linear_numbers", [DATA], 1, std=0) if self.numbers else [])

    def fm(self) -> list[str]:
        if self._deep and self.slots > 1:
            return self.add("fm", pb.kFM, self.vectors)
        # Pairs of keys, not of slots: a LIBSVM row has all its keys in one slot.
        return self._of_all_slots("fm", dim=self._dim, pooling="PAIRS", join_slots=True)

    def deep(self) -> list[str]:
        return self.mlp(self.features, self.width, self._hidden, "deep", 1) if self.features else []

    def cross(self) -> list[str]:
        if not self.features:
            return []
        params = [param("cross.weight", 0.1 * self.width**-0.5), param("cross.bias")]
        return self.add("cross", pb.kCross, self.features, param=params)

    def _of_all_slots(self, name: str, **conf: Any) -> list[str]:
        return self.embedding(name, **conf) if self.slots else []


class ClickPreset(Preset):
    """A preset whose logit is the sum of some of `ClickNet`'s terms."""

    terms: ClassVar[tuple[str, ...]]

    def net(self, schema: Schema, options: NetOptions) -> pb.NetProto:
        dim = 0 if "dim" in self.unused_options else options.dim
        writer = ClickNet(schema, dim=dim, hidden=options.hidden, deep="deep" in self.terms)
        return writer.finish([name for term in self.terms for name in getattr(writer, term)()], options)


class _Shallow(ClickPreset):
    """A click model without hidden layers."""

    def dense_rate(self, work: Workload) -> float:
        return 0.01


class LogisticRegression(_Shallow):
    terms = ("linear",)
    unused_options = ("dim", "hidden", "item")

    def row_initialiser(self) -> ParamGenProto:
        return ParamGenProto(type=kConstant, value=0)

    def sparse_rate(self, work: Workload) -> float:
        return searching_rate(work) if work.stops_early else 0.03

    def penalty(self, rows: int) -> float:
        return 0


class FactorisationMachine(_Shallow):
    terms = ("linear", "fm")
    unused_options = ("hidden", "item")

    def sparse_rate(self, work: Workload) -> float:
        rate = super().sparse_rate(work)
        return rate * 2 / 3 if work.stops_early else rate

    def penalty(self, rows: int) -> float:
        return 3.0


class Dnn(ClickPreset):
    terms = ("deep",)
    bucket_numbers = False
    has_first_order = False


class WideDeep(ClickPreset):
    terms = ("linear", "deep")


class DeepFm(ClickPreset):
    terms = ("linear", "fm", "deep")


class Dcn(ClickPreset):
    terms = ("cross", "deep")
    has_first_order = False
