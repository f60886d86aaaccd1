"""Writing the layers of a preset's net."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...feeds.batch import Label
from ...protos import net_pb2 as pb
from ...protos.param_pb2 import ParamGenProto, ParamProto, kConstant, kGaussian
from .preset import NetOptions

TABLE = "embedding"
DATA = "data"


def param(name: str, std: float = 0) -> ParamProto:
    """Describe a param that starts as Gaussian noise, or as zeros."""
    init = ParamGenProto(type=kGaussian, std=std) if std else ParamGenProto(type=kConstant, value=0)
    return ParamProto(name=name, init=init)


def age_bias(name: str) -> ParamProto:
    """Describe a sequence's bias for each age. It must move by whole units, so its rate is higher than a weight's."""
    described = param(f"{name}.age_bias")
    described.lr_scale = 10
    return described


class NetWriter:
    """Adds layers to `net`. Each method returns a list of names, to be another layer's sources."""

    def __init__(self) -> None:
        self.net = pb.NetProto()

    def add(self, name: str, kind: pb.LayerType, sources: Sequence[str] = (), **fields: Any) -> list[str]:
        self.net.layer.add(name=name, type=kind, srclayers=sources, **fields)
        return [name]

    def embedding(self, name: str, source: str = DATA, **conf: Any) -> list[str]:
        """Add a layer that pools the rows of the preset's table."""
        return self.add(name, pb.kSparseEmbedding, [source], sparse_embedding_conf={"table": TABLE, **conf})

    def sequence(self, slot: str, dim: int) -> list[str]:
        """Add a layer that gives the rows of a sequence, unpooled."""
        conf = {"table": TABLE, "slot": slot, "dim": dim}
        return self.add(f"{slot}.sequence", pb.kSequenceEmbedding, [DATA], sequence_embedding_conf=conf)

    def recency_pooling(self, slot: str, sequence: Sequence[str]) -> list[str]:
        """Add a layer that pools a sequence by a learned weight for each age."""
        return self.add(f"{slot}.pooled", pb.kRecencyPooling, sequence, param=[age_bias(slot)])

    def dense(self, name: str, sources: Sequence[str], outputs: int, *, std: float, bias: bool = False) -> list[str]:
        """Add a fully connected layer."""
        params = [param(f"{name}.weight", std)]
        if bias:
            params.append(param(f"{name}.bias"))
        # Stored [inputs, outputs], each source's weights are one block, in the order in which the product reads them.
        conf = {"num_output": outputs, "bias_term": bias, "transpose": True}
        return self.add(name, pb.kInnerProduct, sources, innerproduct_conf=conf, param=params)

    def hidden(self, sources: Sequence[str], width: int, hidden: Sequence[int], prefix: str = "") -> list[str]:
        """Add hidden layers with ReLUs over `width` inputs."""
        for number, units in enumerate(hidden, 1):
            sources = self.dense(f"{prefix}fc{number}", sources, units, std=width**-0.5, bias=True)
            sources = self.add(f"{prefix}relu{number}", pb.kReLU, sources)
            width = units
        return list(sources)

    def mlp(
        self, sources: Sequence[str], width: int, hidden: Sequence[int], name: str, outputs: int, prefix: str = ""
    ) -> list[str]:
        """Add hidden layers over `width` inputs, and then the output layer `name`."""
        last = hidden[-1] if hidden else width
        return self.dense(name, self.hidden(sources, width, hidden, prefix), outputs, std=last**-0.5)

    def logit(self, terms: Sequence[str], options: NetOptions, name: str = "logit") -> list[str]:
        """Add the sum of the terms and, unless the options leave it out, an intercept."""
        bias = [param(f"{name.removesuffix('logit')}bias")] if options.bias else []
        return self.add(name, pb.kSum, terms or [DATA], param=bias)

    def loss(self, logits: Sequence[str], options: NetOptions, labels: Sequence[Label] = ()) -> list[str]:
        """Add the loss of a single label, or of these several."""
        if labels:
            tasks = [{"label": label.name} for label in labels]
            return self.add("loss", pb.kTaskLoss, [*logits, DATA], taskloss_conf={"task": tasks})
        return self.add("loss", pb.kSquaredLoss if options.regression else pb.kLogisticLoss, [*logits, DATA])

    def finish(self, terms: Sequence[str], options: NetOptions) -> pb.NetProto:
        """Add the logit, which is the sum of the terms, and its loss. Returns the net."""
        self.loss(self.logit(terms, options), options)
        return self.net
