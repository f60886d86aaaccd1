"""The nets that every suite runs: one for each layer and setting, and the presets."""

from rayps.jobs.presets import MODELS, preset_net, two_tower_net

from .kit import RICH_SCHEMA, SCHEMA, SCHEMA_OF_LABELS, dense, describe, embedding, layer, records

IMAGE = (3, 7, 6)
HEAD = dense("scores", "it", 3) + layer("loss", "kSoftmaxLoss", "scores data")
SLOTS = layer("data", "kSlotInput")


def above_gain(shape, *layers):
    return describe(records(*shape), layer("x", "gain", "data", params=1), *layers)


def one(kind, fields="", params=0, shape=IMAGE):
    """Two layers of a kind read one source, so that one starts its gradient and the other adds to it."""
    both = [layer(name, kind, "x", fields, params) for name in ("it", "again")]
    return above_gain(shape, *both, dense("scores", "it again", 3), layer("loss", "kSoftmaxLoss", "scores data"))


def judged(kind, outputs, fields="", second="data"):
    return above_gain((5,), dense("a", "x", outputs), layer("loss", kind, f"a {second}", fields))


def embedded(conf):
    return describe(SLOTS, embedding("it", conf), HEAD)


def parsed(source, kind, fields):
    return describe(
        layer("data", source),
        layer("label", "kLabel", "data"),
        layer("it", kind, "data", fields),
        dense("scores", "it", 3),
        layer("loss", "kSoftmaxLoss", "scores label"),
    )


SHAPES = {"data": (1, 4, 4)}  # of the records of kShardData and kLMDBData
UNEVEN = "kernel_x: 2 kernel_y: 3 pad_x: 1 pad_y: 2 stride_x: 3 stride_y: 2"

CASES = {
    "inner product": one("kInnerProduct", "innerproduct_conf { num_output: 19 }", 2),
    "inner product, transposed": one("kInnerProduct", "innerproduct_conf { num_output: 70 transpose: true }", 2),
    "inner product, one output": one("kInnerProduct", "innerproduct_conf { num_output: 1 bias_term: false }", 1),
    "sparse inner product": one("kSparseInnerProduct", "sparse_innerproduct_conf { num_output: 5 fan_in: 9 }", 2),
    "fm": one("kFM", shape=(4, 21)),
    "cross": one("kCross", "cross_conf { num_layers: 3 num_output: 2 }", 2, (5,)),
    "sum": one("kSum", params=1, shape=(2, 3)),
    "relu": one("kReLU"),
    "leaky relu": one("kReLU", "relu_conf { negative_slope: 0.2 }"),
    "sigmoid": one("kSigmoid"),
    "stanh": one("kSTanh"),
    **{kind: one("kActivation", f"activation_conf {{ type: {kind} }}") for kind in ("RELU", "SIGMOID", "STANH")},
    "TANH": one("kCudnnActivation", "activation_conf { type: TANH }"),
    "dropout": one("kDropout", "dropout_conf { dropout_ratio: 0.3 }"),
    "softmax": one("kCudnnSoftmax"),
    "softmax in groups": one("kSoftmax", "softmax_conf { num_softmax_per_instance: 3 }"),
    "convolution": one("kConvolution", "convolution_conf { num_filters: 4 }", 2),
    "convolution, padded": one("kConvolution", "convolution_conf { num_filters: 20 kernel: 5 pad: 2 }", 2, (18, 5, 6)),
    "convolution, uneven": one("kCConvolution", f"convolution_conf {{ num_filters: 5 {UNEVEN} }}", 2),
    "convolution, one plane": one("kCudnnConv", "convolution_conf { num_filters: 1 kernel: 1 }", 1, (5, 4)),
    "convolution, in pieces": one("kConvolution", "convolution_conf { num_filters: 2 pad_y: 1 }", 2, (4, 20, 21)),
    "max pooling": one("kPooling"),
    "max pooling, uneven": one("kCPooling", f"pooling_conf {{ {UNEVEN.replace('pad_y: 2', 'pad_y: 1')} }}"),
    "mean pooling": one("kPooling", "pooling_conf { pool: AVG pad: 1 }"),
    "mean pooling of real cells": one("kCudnnPool", "pooling_conf { pool: AVG pad: 1 }"),
    "lrn": one("kLRN", "lrn_conf { local_size: 3 alpha: 2 knorm: 1.5 }"),
    "lrn, wider than its source": one("kCudnnLRN", "lrn_conf { local_size: 9 beta: 0.4 }"),
    "mnist": one("kMnist", "mnist_conf { norm_a: 2 norm_b: 0.5 }", shape=(16,)),
    "crop and mirror": one("kImagePreprocess", "rgbimage_conf { cropsize: 4 mirror: true scale: 0.5 }"),
    **{kind: one(kind) for kind in ("kSplit", "kBridgeSrc", "kBridgeDst", "kDummy")},
    **{
        f"slice and concate, axis {axis}": above_gain(
            (4, 6),
            layer("cut", "kSlice", "x", f"slice_conf {{ slice_dim: {axis} num_slices: 2 }}"),
            layer("a", "kSigmoid", "cut"),
            layer("b", "kSTanh", "cut"),
            layer("it", "kConcate", "b a", f"concate_conf {{ concate_dim: {axis} }}"),
            HEAD,
        )
        for axis in (0, 1, 2)
    },
    "outputs": above_gain(
        (5,),
        dense("it", "x", 4),
        HEAD,
        layer("best", "kArgSort", "it", "argsort_conf { topk: 2 }"),
        layer("accuracy", "kAccuracy", "it data"),
        layer("csv", "kCSVOutput", "best"),
        layer("record", "kRecordOutput", "it"),
    ),
    "logistic loss": judged("kLogisticLoss", 1),
    "squared loss": judged("kSquaredLoss", 1),
    "softmax loss": judged("kCudnnSoftmaxLoss", 4, "softmaxloss_conf { scale: 0.5 topk: 2 }"),
    "euclidean loss": judged("kEuclideanLoss", 5),
    "tied autoencoder": describe(
        layer("data", "kCSVInput", fields="store_conf { shape: 7 }"),
        dense("code", "data", 3, fields="param { name: 'w' init { type: kGaussian } }", params=1),
        layer("squashed", "kSigmoid", "code"),
        dense("again", "squashed", 7, "transpose: true", "param { share_from: 'w' }", 1),
        layer("loss", "kEuclideanLoss", "again data"),
    ),
    "shard data": parsed("kShardData", "kMnist", "mnist_conf { norm_a: 3 norm_b: 1 }"),
    "lmdb data": parsed("kLMDBData", "kRGBImage", "rgbimage_conf { scale: 2 cropsize: 3 }"),
    "embedding": embedded("dim: 4"),
    "embedding, mean": embedded("dim: 4 pooling: MEAN slots: ['tags', 'user']"),
    "embedding, joined": embedded("dim: 4 pooling: MEAN join_slots: true first_column: 2"),
    "embedding, pairs": embedded("dim: 4 pooling: PAIRS join_slots: true"),
    "embedding, cvm": embedded("dim: 4 cvm: true"),
    "two tables and chosen numbers": describe(
        layer("data", "kSlotInput", fields="slot_input_conf { numbers: ['place', 'age'] }"),
        embedding("a", "table: 'a' dim: 4 slots: 'item'"),
        embedding("b", "table: 'b' dim: 4 slots: 'tags' cvm: true"),
        embedding("c", "table: 'b' dim: 4 slots: 'user' first_column: 1"),
        dense("it", "a b c data", 3),
        HEAD,
    ),
    "two towers": two_tower_net(SCHEMA, items=["item", "tags", "place"], dim=4, hidden=(16, 5), temperature=0.5),
    "two bare towers": two_tower_net(SCHEMA, items=["item"], dim=4, hidden=(), temperature=0.5),
    **{
        f"relu read by {after}, its source also by {beside}": above_gain(
            (5,),
            dense("fc", "x", 18),
            layer("relu", "kReLU", "fc"),
            dense("a", "relu", 4),
            dense("b", "x relu", 4) if after == "products" else layer("b", "kSigmoid", "relu"),
            dense("it", "a b fc" if beside == "a product" else "a b", 3),
            HEAD,
        )
        for after in ("products", "a sigmoid")
        for beside in ("nothing", "a product")
    },
    **{model: preset_net(model, SCHEMA, dim=4, hidden=(20, 5)) for model in MODELS},
    "deepfm, regression": preset_net("deepfm", SCHEMA, dim=4, hidden=(6,), regression=True, bias=False),
}

# These run only in rayps's own kernels. They are built over `schema_of(case)`.
CPU_CASES = {
    **{model: preset_net(model, SCHEMA, dim=4, hidden=(6, 5)) for model in ("dcn_v2", "dlrm")},
    "dcn_v2, of low rank": preset_net("dcn_v2", SCHEMA, dim=90, hidden=(3,)),
    "din": preset_net("din", RICH_SCHEMA, dim=4, hidden=(6,)),
    "two_tower": preset_net("two_tower", RICH_SCHEMA, dim=4, hidden=(6,), item=["item", "place"]),
    **{model: preset_net(model, SCHEMA_OF_LABELS, dim=4, hidden=(6, 5)) for model in ("mmoe", "esmm")},
}


def schema_of(case):
    return {"din": RICH_SCHEMA, "two_tower": RICH_SCHEMA, "mmoe": SCHEMA_OF_LABELS, "esmm": SCHEMA_OF_LABELS}.get(
        case, SCHEMA
    )
