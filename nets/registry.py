"""Which class serves each layer type, and how users add their own layers, initialisers and params."""

from __future__ import annotations

from ..protos import net_pb2 as pb
from ..protos.errors import InputError
from .layer import Layer
from .layers import activations, embedding, inputs, interactions, linear, losses
from .params import USER_INITIALISERS, USER_PARAMS, Initialiser, Param

LAYERS: dict[int, type[Layer]] = {
    pb.kSlotInput: inputs.SlotInput,
    pb.kSparseEmbedding: embedding.SparseEmbedding,
    pb.kInnerProduct: linear.InnerProduct,
    pb.kFM: interactions.FM,
    pb.kCross: interactions.Cross,
    pb.kSum: linear.Sum,
    pb.kReLU: activations.ReLU,
    pb.kLogisticLoss: losses.LogisticLoss,
}
_USER_LAYERS: dict[str, type[Layer]] = {}


def register_layer(user_type: str, layer: type[Layer]) -> None:
    """Let `layer { user_type: ... }` name a subclass of `Layer`, in this process."""
    _USER_LAYERS[user_type] = layer


def register_initialiser(user_type: str, initialiser: Initialiser) -> None:
    """Let `init { user_type: ... }` name a function of (its ParamGenProto, a shape, a generator), in this process."""
    USER_INITIALISERS[user_type] = initialiser


def register_param(user_type: str, param: type[Param]) -> None:
    """Let `param { user_type: ... }` name a subclass of `Param`, in this process."""
    USER_PARAMS[user_type] = param


def layer_class(proto: pb.LayerProto) -> type[Layer]:
    if proto.user_type:
        found = _USER_LAYERS.get(proto.user_type)
        problem = f"no layer is registered as user_type {proto.user_type!r}; call register_layer first"
    elif proto.type == pb.kUserLayer:
        found, problem = None, "it needs a type, or a user_type"
    else:
        found = LAYERS.get(proto.type)
        problem = f"rayps lacks {pb.LayerType.Name(proto.type)}, as it does all recurrent and batch-norm layers"
    if found is None:
        raise InputError(f"layer {proto.name!r}: {problem}")
    return found
