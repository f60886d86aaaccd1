"""Which class serves each layer type, and how users add their own layers, initialisers and params."""

from __future__ import annotations

from ..protos import net_pb2 as pb
from ..protos.errors import InputError
from .layer import Identity, Layer
from .layers import (
    activations,
    classes,
    connections,
    contrastive,
    crosses,
    embedding,
    inputs,
    interactions,
    linear,
    losses,
    module,
    retrieval,
    sequences,
    tasks,
    vectors,
)
from .layers.singa import convolution, images, lrn, pooling, rbm
from .params import USER_INITIALISERS, USER_PARAMS, Initialiser, Param

LAYERS: dict[int, type[Layer]] = {
    pb.kSlotInput: inputs.SlotInput,
    pb.kRecordInput: inputs.StoredInput,
    pb.kCSVInput: inputs.StoredInput,
    pb.kShardData: inputs.ShardData,
    pb.kLMDBData: inputs.LMDBData,
    pb.kLabel: inputs.Label,
    pb.kMnist: images.Mnist,
    pb.kRGBImage: images.RGBImage,
    pb.kImagePreprocess: images.ImagePreprocess,
    pb.kDummy: inputs.Dummy,
    pb.kSparseEmbedding: embedding.SparseEmbedding,
    pb.kSequenceEmbedding: embedding.SequenceEmbedding,
    pb.kRecencyPooling: sequences.RecencyPooling,
    pb.kAttention: sequences.Attention,
    pb.kInnerProduct: linear.InnerProduct,
    pb.kSparseInnerProduct: linear.SparseInnerProduct,
    pb.kFM: interactions.FM,
    pb.kCross: interactions.Cross,
    pb.kMatrixCross: crosses.MatrixCross,
    pb.kDotInteraction: crosses.DotInteraction,
    pb.kSum: linear.Sum,
    pb.kAdd: vectors.Add,
    pb.kMultiply: vectors.Multiply,
    pb.kNormalize: vectors.Normalize,
    pb.kMixture: tasks.Mixture,
    pb.kModule: module.Module,
    pb.kReLU: activations.ReLU,
    pb.kSigmoid: activations.Sigmoid,
    pb.kSTanh: activations.STanh,
    pb.kDropout: activations.Dropout,
    **dict.fromkeys((pb.kSoftmax, pb.kCudnnSoftmax), activations.Softmax),
    **dict.fromkeys((pb.kConvolution, pb.kCConvolution, pb.kCudnnConv), convolution.Convolution),
    **dict.fromkeys((pb.kPooling, pb.kCPooling, pb.kCudnnPool), pooling.Pooling),
    **dict.fromkeys((pb.kLRN, pb.kCudnnLRN), lrn.LRN),
    pb.kRBMVis: rbm.Visible,
    pb.kRBMHid: rbm.Hidden,
    pb.kLogisticLoss: losses.LogisticLoss,
    **dict.fromkeys((pb.kSoftmaxLoss, pb.kCudnnSoftmaxLoss), classes.SoftmaxLoss),
    pb.kSquaredLoss: losses.SquaredLoss,
    pb.kEuclideanLoss: losses.EuclideanLoss,
    pb.kContrastiveLoss: contrastive.ContrastiveLoss,
    pb.kRetrievalLoss: retrieval.RetrievalLoss,
    pb.kTaskLoss: tasks.TaskLoss,
    pb.kModuleLoss: module.ModuleLoss,
    pb.kAccuracy: classes.Accuracy,
    pb.kArgSort: classes.ArgSort,
    **dict.fromkeys((pb.kCSVOutput, pb.kRecordOutput), inputs.Output),
    **dict.fromkeys((pb.kBridgeSrc, pb.kBridgeDst), Identity),
    pb.kSplit: connections.Split,
    pb.kSlice: connections.Slice,
    pb.kConcate: connections.Concate,
}
_USER_LAYERS: dict[str, type[Layer]] = {}


def register_layer(user_type: str, layer: type[Layer]) -> None:
    """Register a subclass of `Layer`, for `layer { user_type: ... }` to name.

    Call it before the job starts: the job's actors get a pickled copy of what is registered then. A save holds only the
    name, so another process that loads the model must register it again. A second call with the same name replaces the
    first. Building a net that names what is not registered raises InputError.
    """
    _USER_LAYERS[user_type] = layer


def register_initialiser(user_type: str, initialiser: Initialiser) -> None:
    """Register a function that draws a param's initial value, for `init { user_type: ... }` to name.

    It is called with the `init` message, the param's shape and a seeded NumPy generator, and returns an array of that
    shape or one number for all. Another shape, or a value that is not finite, raises InputError when the weights are
    drawn. It reaches the actors as a layer does; see `register_layer`.
    """
    USER_INITIALISERS[user_type] = initialiser


def register_param(user_type: str, param: type[Param]) -> None:
    """Register a subclass of `Param`, for `param { user_type: ... }` to name.

    It reaches the actors as a layer does; see `register_layer`.
    """
    USER_PARAMS[user_type] = param


def layer_class(proto: pb.LayerProto) -> type[Layer]:
    """Return the class that serves a layer's description. Raises InputError if there is none."""
    if proto.user_type:
        if proto.user_type in _USER_LAYERS:
            return _USER_LAYERS[proto.user_type]
        problem = f"no layer is registered as user_type {proto.user_type!r}; call register_layer first"
    elif proto.type in LAYERS:
        return LAYERS[proto.type]
    elif proto.type in (pb.kActivation, pb.kCudnnActivation):
        return activations.ACTIVATIONS[proto.activation_conf.type]
    elif proto.type == pb.kUserLayer:
        problem = "it needs a type, or a user_type"
    else:
        problem = f"rayps lacks {pb.LayerType.Name(proto.type)}, like every layer for recurrence or batch norm"
    raise InputError(f"layer {proto.name!r}: {problem}")
