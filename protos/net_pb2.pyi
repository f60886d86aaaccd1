from rayps.protos import param_pb2 as _param_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf.internal import python_message as _python_message
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class UnrollConnType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    kUnrollOneToOne: _ClassVar[UnrollConnType]
    kUnrollOneToAll: _ClassVar[UnrollConnType]
    kUnrollFirstToLast: _ClassVar[UnrollConnType]
    kUnrollCustomized: _ClassVar[UnrollConnType]

class LayerType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    kCSVInput: _ClassVar[LayerType]
    kImagePreprocess: _ClassVar[LayerType]
    kPrefetch: _ClassVar[LayerType]
    kRecordInput: _ClassVar[LayerType]
    kLMDBData: _ClassVar[LayerType]
    kLabel: _ClassVar[LayerType]
    kMnist: _ClassVar[LayerType]
    kRGBImage: _ClassVar[LayerType]
    kShardData: _ClassVar[LayerType]
    kCharRNN: _ClassVar[LayerType]
    kRNNLabel: _ClassVar[LayerType]
    kOneHot: _ClassVar[LayerType]
    kConvolution: _ClassVar[LayerType]
    kCConvolution: _ClassVar[LayerType]
    kDropout: _ClassVar[LayerType]
    kDummy: _ClassVar[LayerType]
    kInnerProduct: _ClassVar[LayerType]
    kLRN: _ClassVar[LayerType]
    kPooling: _ClassVar[LayerType]
    kCPooling: _ClassVar[LayerType]
    kRBMHid: _ClassVar[LayerType]
    kRBMVis: _ClassVar[LayerType]
    kReLU: _ClassVar[LayerType]
    kSTanh: _ClassVar[LayerType]
    kSigmoid: _ClassVar[LayerType]
    kSoftmax: _ClassVar[LayerType]
    kGRU: _ClassVar[LayerType]
    kEmbedding: _ClassVar[LayerType]
    kActivation: _ClassVar[LayerType]
    kBM: _ClassVar[LayerType]
    kCudnnConv: _ClassVar[LayerType]
    kCudnnPool: _ClassVar[LayerType]
    kCudnnLRN: _ClassVar[LayerType]
    kCudnnSoftmax: _ClassVar[LayerType]
    kCudnnActivation: _ClassVar[LayerType]
    kCudnnBM: _ClassVar[LayerType]
    kEuclideanLoss: _ClassVar[LayerType]
    kSoftmaxLoss: _ClassVar[LayerType]
    kCudnnSoftmaxLoss: _ClassVar[LayerType]
    kAccuracy: _ClassVar[LayerType]
    kArgSort: _ClassVar[LayerType]
    kCSVOutput: _ClassVar[LayerType]
    kRecordOutput: _ClassVar[LayerType]
    kCharRNNOutput: _ClassVar[LayerType]
    kBridgeDst: _ClassVar[LayerType]
    kBridgeSrc: _ClassVar[LayerType]
    kConcate: _ClassVar[LayerType]
    kSlice: _ClassVar[LayerType]
    kSplit: _ClassVar[LayerType]
    kRNNDummy: _ClassVar[LayerType]
    kUserLayer: _ClassVar[LayerType]
    kSlotInput: _ClassVar[LayerType]
    kSparseEmbedding: _ClassVar[LayerType]
    kFM: _ClassVar[LayerType]
    kCross: _ClassVar[LayerType]
    kSum: _ClassVar[LayerType]
    kSparseInnerProduct: _ClassVar[LayerType]
    kSequenceEmbedding: _ClassVar[LayerType]
    kRecencyPooling: _ClassVar[LayerType]
    kAttention: _ClassVar[LayerType]
    kMatrixCross: _ClassVar[LayerType]
    kDotInteraction: _ClassVar[LayerType]
    kAdd: _ClassVar[LayerType]
    kMultiply: _ClassVar[LayerType]
    kNormalize: _ClassVar[LayerType]
    kMixture: _ClassVar[LayerType]
    kModule: _ClassVar[LayerType]
    kLogisticLoss: _ClassVar[LayerType]
    kContrastiveLoss: _ClassVar[LayerType]
    kSquaredLoss: _ClassVar[LayerType]
    kRetrievalLoss: _ClassVar[LayerType]
    kTaskLoss: _ClassVar[LayerType]
    kModuleLoss: _ClassVar[LayerType]

class ActivationType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RELU: _ClassVar[ActivationType]
    SIGMOID: _ClassVar[ActivationType]
    TANH: _ClassVar[ActivationType]
    STANH: _ClassVar[ActivationType]

class Phase(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    kUnknown: _ClassVar[Phase]
    kTrain: _ClassVar[Phase]
    kVal: _ClassVar[Phase]
    kTest: _ClassVar[Phase]
    kPositive: _ClassVar[Phase]
    kNegative: _ClassVar[Phase]
    kForward: _ClassVar[Phase]
    kBackward: _ClassVar[Phase]
    kLoss: _ClassVar[Phase]
    kDeploy: _ClassVar[Phase]
    kAggGrad: _ClassVar[Phase]

class PassType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PASS_TRAIN: _ClassVar[PassType]
    PASS_TEST: _ClassVar[PassType]
    PASS_GC: _ClassVar[PassType]
    PASS_METRIC: _ClassVar[PassType]
    PASS_METRIC_TRAIN: _ClassVar[PassType]
    PASS_METRIC_TRAIN_WITH_NOERROR: _ClassVar[PassType]
kUnrollOneToOne: UnrollConnType
kUnrollOneToAll: UnrollConnType
kUnrollFirstToLast: UnrollConnType
kUnrollCustomized: UnrollConnType
kCSVInput: LayerType
kImagePreprocess: LayerType
kPrefetch: LayerType
kRecordInput: LayerType
kLMDBData: LayerType
kLabel: LayerType
kMnist: LayerType
kRGBImage: LayerType
kShardData: LayerType
kCharRNN: LayerType
kRNNLabel: LayerType
kOneHot: LayerType
kConvolution: LayerType
kCConvolution: LayerType
kDropout: LayerType
kDummy: LayerType
kInnerProduct: LayerType
kLRN: LayerType
kPooling: LayerType
kCPooling: LayerType
kRBMHid: LayerType
kRBMVis: LayerType
kReLU: LayerType
kSTanh: LayerType
kSigmoid: LayerType
kSoftmax: LayerType
kGRU: LayerType
kEmbedding: LayerType
kActivation: LayerType
kBM: LayerType
kCudnnConv: LayerType
kCudnnPool: LayerType
kCudnnLRN: LayerType
kCudnnSoftmax: LayerType
kCudnnActivation: LayerType
kCudnnBM: LayerType
kEuclideanLoss: LayerType
kSoftmaxLoss: LayerType
kCudnnSoftmaxLoss: LayerType
kAccuracy: LayerType
kArgSort: LayerType
kCSVOutput: LayerType
kRecordOutput: LayerType
kCharRNNOutput: LayerType
kBridgeDst: LayerType
kBridgeSrc: LayerType
kConcate: LayerType
kSlice: LayerType
kSplit: LayerType
kRNNDummy: LayerType
kUserLayer: LayerType
kSlotInput: LayerType
kSparseEmbedding: LayerType
kFM: LayerType
kCross: LayerType
kSum: LayerType
kSparseInnerProduct: LayerType
kSequenceEmbedding: LayerType
kRecencyPooling: LayerType
kAttention: LayerType
kMatrixCross: LayerType
kDotInteraction: LayerType
kAdd: LayerType
kMultiply: LayerType
kNormalize: LayerType
kMixture: LayerType
kModule: LayerType
kLogisticLoss: LayerType
kContrastiveLoss: LayerType
kSquaredLoss: LayerType
kRetrievalLoss: LayerType
kTaskLoss: LayerType
kModuleLoss: LayerType
RELU: ActivationType
SIGMOID: ActivationType
TANH: ActivationType
STANH: ActivationType
kUnknown: Phase
kTrain: Phase
kVal: Phase
kTest: Phase
kPositive: Phase
kNegative: Phase
kForward: Phase
kBackward: Phase
kLoss: Phase
kDeploy: Phase
kAggGrad: Phase
PASS_TRAIN: PassType
PASS_TEST: PassType
PASS_GC: PassType
PASS_METRIC: PassType
PASS_METRIC_TRAIN: PassType
PASS_METRIC_TRAIN_WITH_NOERROR: PassType

class NetProto(_message.Message):
    __slots__ = ("layer", "partition_dim", "layer_group", "unroll_len")
    LAYER_FIELD_NUMBER: _ClassVar[int]
    PARTITION_DIM_FIELD_NUMBER: _ClassVar[int]
    LAYER_GROUP_FIELD_NUMBER: _ClassVar[int]
    UNROLL_LEN_FIELD_NUMBER: _ClassVar[int]
    layer: _containers.RepeatedCompositeFieldContainer[LayerProto]
    partition_dim: int
    layer_group: _containers.RepeatedCompositeFieldContainer[LayerGroupProto]
    unroll_len: int
    def __init__(self, layer: _Optional[_Iterable[_Union[LayerProto, _Mapping]]] = ..., partition_dim: _Optional[int] = ..., layer_group: _Optional[_Iterable[_Union[LayerGroupProto, _Mapping]]] = ..., unroll_len: _Optional[int] = ...) -> None: ...

class LayerGroupProto(_message.Message):
    __slots__ = ("layer",)
    LAYER_FIELD_NUMBER: _ClassVar[int]
    layer: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, layer: _Optional[_Iterable[str]] = ...) -> None: ...

class LayerProto(_message.Message):
    __slots__ = ("name", "srclayers", "param", "include", "exclude", "type", "user_type", "share_src_blobs", "unroll_len", "unroll_index", "unroll_conn_type", "shift", "partition_dim", "partition_id", "num_partitions", "store_conf", "prefetch_conf", "lmdbdata_conf", "mnist_conf", "rgbimage_conf", "sharddata_conf", "char_rnn_conf", "onehot_conf", "activation_conf", "convolution_conf", "dropout_conf", "dummy_conf", "innerproduct_conf", "lrn_conf", "pooling_conf", "rbm_conf", "relu_conf", "softmax_conf", "gru_conf", "embedding_conf", "bm_conf", "softmaxloss_conf", "argsort_conf", "concate_conf", "slice_conf", "split_conf", "rnn_dummy_conf", "slot_input_conf", "sparse_embedding_conf", "cross_conf", "sparse_innerproduct_conf", "sequence_embedding_conf", "attention_conf", "matrix_cross_conf", "module_conf", "contrastiveloss_conf", "squaredloss_conf", "retrievalloss_conf", "taskloss_conf")
    Extensions: _python_message._ExtensionDict
    NAME_FIELD_NUMBER: _ClassVar[int]
    SRCLAYERS_FIELD_NUMBER: _ClassVar[int]
    PARAM_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_FIELD_NUMBER: _ClassVar[int]
    EXCLUDE_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    USER_TYPE_FIELD_NUMBER: _ClassVar[int]
    SHARE_SRC_BLOBS_FIELD_NUMBER: _ClassVar[int]
    UNROLL_LEN_FIELD_NUMBER: _ClassVar[int]
    UNROLL_INDEX_FIELD_NUMBER: _ClassVar[int]
    UNROLL_CONN_TYPE_FIELD_NUMBER: _ClassVar[int]
    SHIFT_FIELD_NUMBER: _ClassVar[int]
    PARTITION_DIM_FIELD_NUMBER: _ClassVar[int]
    PARTITION_ID_FIELD_NUMBER: _ClassVar[int]
    NUM_PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    STORE_CONF_FIELD_NUMBER: _ClassVar[int]
    PREFETCH_CONF_FIELD_NUMBER: _ClassVar[int]
    LMDBDATA_CONF_FIELD_NUMBER: _ClassVar[int]
    MNIST_CONF_FIELD_NUMBER: _ClassVar[int]
    RGBIMAGE_CONF_FIELD_NUMBER: _ClassVar[int]
    SHARDDATA_CONF_FIELD_NUMBER: _ClassVar[int]
    CHAR_RNN_CONF_FIELD_NUMBER: _ClassVar[int]
    ONEHOT_CONF_FIELD_NUMBER: _ClassVar[int]
    ACTIVATION_CONF_FIELD_NUMBER: _ClassVar[int]
    CONVOLUTION_CONF_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_CONF_FIELD_NUMBER: _ClassVar[int]
    DUMMY_CONF_FIELD_NUMBER: _ClassVar[int]
    INNERPRODUCT_CONF_FIELD_NUMBER: _ClassVar[int]
    LRN_CONF_FIELD_NUMBER: _ClassVar[int]
    POOLING_CONF_FIELD_NUMBER: _ClassVar[int]
    RBM_CONF_FIELD_NUMBER: _ClassVar[int]
    RELU_CONF_FIELD_NUMBER: _ClassVar[int]
    SOFTMAX_CONF_FIELD_NUMBER: _ClassVar[int]
    GRU_CONF_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_CONF_FIELD_NUMBER: _ClassVar[int]
    BM_CONF_FIELD_NUMBER: _ClassVar[int]
    SOFTMAXLOSS_CONF_FIELD_NUMBER: _ClassVar[int]
    ARGSORT_CONF_FIELD_NUMBER: _ClassVar[int]
    CONCATE_CONF_FIELD_NUMBER: _ClassVar[int]
    SLICE_CONF_FIELD_NUMBER: _ClassVar[int]
    SPLIT_CONF_FIELD_NUMBER: _ClassVar[int]
    RNN_DUMMY_CONF_FIELD_NUMBER: _ClassVar[int]
    SLOT_INPUT_CONF_FIELD_NUMBER: _ClassVar[int]
    SPARSE_EMBEDDING_CONF_FIELD_NUMBER: _ClassVar[int]
    CROSS_CONF_FIELD_NUMBER: _ClassVar[int]
    SPARSE_INNERPRODUCT_CONF_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_EMBEDDING_CONF_FIELD_NUMBER: _ClassVar[int]
    ATTENTION_CONF_FIELD_NUMBER: _ClassVar[int]
    MATRIX_CROSS_CONF_FIELD_NUMBER: _ClassVar[int]
    MODULE_CONF_FIELD_NUMBER: _ClassVar[int]
    CONTRASTIVELOSS_CONF_FIELD_NUMBER: _ClassVar[int]
    SQUAREDLOSS_CONF_FIELD_NUMBER: _ClassVar[int]
    RETRIEVALLOSS_CONF_FIELD_NUMBER: _ClassVar[int]
    TASKLOSS_CONF_FIELD_NUMBER: _ClassVar[int]
    name: str
    srclayers: _containers.RepeatedScalarFieldContainer[str]
    param: _containers.RepeatedCompositeFieldContainer[_param_pb2.ParamProto]
    include: _containers.RepeatedScalarFieldContainer[Phase]
    exclude: _containers.RepeatedScalarFieldContainer[Phase]
    type: LayerType
    user_type: str
    share_src_blobs: bool
    unroll_len: int
    unroll_index: int
    unroll_conn_type: _containers.RepeatedScalarFieldContainer[UnrollConnType]
    shift: _containers.RepeatedScalarFieldContainer[int]
    partition_dim: int
    partition_id: int
    num_partitions: int
    store_conf: StoreProto
    prefetch_conf: PrefetchProto
    lmdbdata_conf: DataProto
    mnist_conf: MnistProto
    rgbimage_conf: RGBImageProto
    sharddata_conf: DataProto
    char_rnn_conf: CharRNNProto
    onehot_conf: OnehotProto
    activation_conf: ActivationProto
    convolution_conf: ConvolutionProto
    dropout_conf: DropoutProto
    dummy_conf: DummyProto
    innerproduct_conf: InnerProductProto
    lrn_conf: LRNProto
    pooling_conf: PoolingProto
    rbm_conf: RBMProto
    relu_conf: ReLUProto
    softmax_conf: SoftmaxProto
    gru_conf: GRUProto
    embedding_conf: EmbeddingProto
    bm_conf: BMProto
    softmaxloss_conf: SoftmaxLossProto
    argsort_conf: ArgSortProto
    concate_conf: ConcateProto
    slice_conf: SliceProto
    split_conf: SplitProto
    rnn_dummy_conf: RNNDummyProto
    slot_input_conf: SlotInputProto
    sparse_embedding_conf: SparseEmbeddingProto
    cross_conf: CrossProto
    sparse_innerproduct_conf: SparseInnerProductProto
    sequence_embedding_conf: SequenceEmbeddingProto
    attention_conf: AttentionProto
    matrix_cross_conf: MatrixCrossProto
    module_conf: ModuleProto
    contrastiveloss_conf: ContrastiveLossProto
    squaredloss_conf: SquaredLossProto
    retrievalloss_conf: RetrievalLossProto
    taskloss_conf: TaskLossProto
    def __init__(self, name: _Optional[str] = ..., srclayers: _Optional[_Iterable[str]] = ..., param: _Optional[_Iterable[_Union[_param_pb2.ParamProto, _Mapping]]] = ..., include: _Optional[_Iterable[_Union[Phase, str]]] = ..., exclude: _Optional[_Iterable[_Union[Phase, str]]] = ..., type: _Optional[_Union[LayerType, str]] = ..., user_type: _Optional[str] = ..., share_src_blobs: bool = ..., unroll_len: _Optional[int] = ..., unroll_index: _Optional[int] = ..., unroll_conn_type: _Optional[_Iterable[_Union[UnrollConnType, str]]] = ..., shift: _Optional[_Iterable[int]] = ..., partition_dim: _Optional[int] = ..., partition_id: _Optional[int] = ..., num_partitions: _Optional[int] = ..., store_conf: _Optional[_Union[StoreProto, _Mapping]] = ..., prefetch_conf: _Optional[_Union[PrefetchProto, _Mapping]] = ..., lmdbdata_conf: _Optional[_Union[DataProto, _Mapping]] = ..., mnist_conf: _Optional[_Union[MnistProto, _Mapping]] = ..., rgbimage_conf: _Optional[_Union[RGBImageProto, _Mapping]] = ..., sharddata_conf: _Optional[_Union[DataProto, _Mapping]] = ..., char_rnn_conf: _Optional[_Union[CharRNNProto, _Mapping]] = ..., onehot_conf: _Optional[_Union[OnehotProto, _Mapping]] = ..., activation_conf: _Optional[_Union[ActivationProto, _Mapping]] = ..., convolution_conf: _Optional[_Union[ConvolutionProto, _Mapping]] = ..., dropout_conf: _Optional[_Union[DropoutProto, _Mapping]] = ..., dummy_conf: _Optional[_Union[DummyProto, _Mapping]] = ..., innerproduct_conf: _Optional[_Union[InnerProductProto, _Mapping]] = ..., lrn_conf: _Optional[_Union[LRNProto, _Mapping]] = ..., pooling_conf: _Optional[_Union[PoolingProto, _Mapping]] = ..., rbm_conf: _Optional[_Union[RBMProto, _Mapping]] = ..., relu_conf: _Optional[_Union[ReLUProto, _Mapping]] = ..., softmax_conf: _Optional[_Union[SoftmaxProto, _Mapping]] = ..., gru_conf: _Optional[_Union[GRUProto, _Mapping]] = ..., embedding_conf: _Optional[_Union[EmbeddingProto, _Mapping]] = ..., bm_conf: _Optional[_Union[BMProto, _Mapping]] = ..., softmaxloss_conf: _Optional[_Union[SoftmaxLossProto, _Mapping]] = ..., argsort_conf: _Optional[_Union[ArgSortProto, _Mapping]] = ..., concate_conf: _Optional[_Union[ConcateProto, _Mapping]] = ..., slice_conf: _Optional[_Union[SliceProto, _Mapping]] = ..., split_conf: _Optional[_Union[SplitProto, _Mapping]] = ..., rnn_dummy_conf: _Optional[_Union[RNNDummyProto, _Mapping]] = ..., slot_input_conf: _Optional[_Union[SlotInputProto, _Mapping]] = ..., sparse_embedding_conf: _Optional[_Union[SparseEmbeddingProto, _Mapping]] = ..., cross_conf: _Optional[_Union[CrossProto, _Mapping]] = ..., sparse_innerproduct_conf: _Optional[_Union[SparseInnerProductProto, _Mapping]] = ..., sequence_embedding_conf: _Optional[_Union[SequenceEmbeddingProto, _Mapping]] = ..., attention_conf: _Optional[_Union[AttentionProto, _Mapping]] = ..., matrix_cross_conf: _Optional[_Union[MatrixCrossProto, _Mapping]] = ..., module_conf: _Optional[_Union[ModuleProto, _Mapping]] = ..., contrastiveloss_conf: _Optional[_Union[ContrastiveLossProto, _Mapping]] = ..., squaredloss_conf: _Optional[_Union[SquaredLossProto, _Mapping]] = ..., retrievalloss_conf: _Optional[_Union[RetrievalLossProto, _Mapping]] = ..., taskloss_conf: _Optional[_Union[TaskLossProto, _Mapping]] = ...) -> None: ...

class SlotInputProto(_message.Message):
    __slots__ = ("numbers",)
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    numbers: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, numbers: _Optional[_Iterable[str]] = ...) -> None: ...

class SparseEmbeddingProto(_message.Message):
    __slots__ = ("table", "slots", "dim", "first_column", "pooling", "join_slots", "cvm")
    class Pooling(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        SUM: _ClassVar[SparseEmbeddingProto.Pooling]
        MEAN: _ClassVar[SparseEmbeddingProto.Pooling]
        PAIRS: _ClassVar[SparseEmbeddingProto.Pooling]
    SUM: SparseEmbeddingProto.Pooling
    MEAN: SparseEmbeddingProto.Pooling
    PAIRS: SparseEmbeddingProto.Pooling
    TABLE_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    FIRST_COLUMN_FIELD_NUMBER: _ClassVar[int]
    POOLING_FIELD_NUMBER: _ClassVar[int]
    JOIN_SLOTS_FIELD_NUMBER: _ClassVar[int]
    CVM_FIELD_NUMBER: _ClassVar[int]
    table: str
    slots: _containers.RepeatedScalarFieldContainer[str]
    dim: int
    first_column: int
    pooling: SparseEmbeddingProto.Pooling
    join_slots: bool
    cvm: bool
    def __init__(self, table: _Optional[str] = ..., slots: _Optional[_Iterable[str]] = ..., dim: _Optional[int] = ..., first_column: _Optional[int] = ..., pooling: _Optional[_Union[SparseEmbeddingProto.Pooling, str]] = ..., join_slots: bool = ..., cvm: bool = ...) -> None: ...

class SequenceEmbeddingProto(_message.Message):
    __slots__ = ("table", "slot", "dim", "first_column")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    FIRST_COLUMN_FIELD_NUMBER: _ClassVar[int]
    table: str
    slot: str
    dim: int
    first_column: int
    def __init__(self, table: _Optional[str] = ..., slot: _Optional[str] = ..., dim: _Optional[int] = ..., first_column: _Optional[int] = ...) -> None: ...

class AttentionProto(_message.Message):
    __slots__ = ("num_hidden",)
    NUM_HIDDEN_FIELD_NUMBER: _ClassVar[int]
    num_hidden: int
    def __init__(self, num_hidden: _Optional[int] = ...) -> None: ...

class MatrixCrossProto(_message.Message):
    __slots__ = ("num_layers", "rank")
    NUM_LAYERS_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    num_layers: int
    rank: int
    def __init__(self, num_layers: _Optional[int] = ..., rank: _Optional[int] = ...) -> None: ...

class RetrievalLossProto(_message.Message):
    __slots__ = ("item", "temperature", "topk", "frequency_table")
    ITEM_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TOPK_FIELD_NUMBER: _ClassVar[int]
    FREQUENCY_TABLE_FIELD_NUMBER: _ClassVar[int]
    item: _containers.RepeatedScalarFieldContainer[str]
    temperature: float
    topk: int
    frequency_table: str
    def __init__(self, item: _Optional[_Iterable[str]] = ..., temperature: _Optional[float] = ..., topk: _Optional[int] = ..., frequency_table: _Optional[str] = ...) -> None: ...

class TaskLossProto(_message.Message):
    __slots__ = ("task",)
    class Task(_message.Message):
        __slots__ = ("label", "center", "spread", "weight", "given", "zero_if_not_given")
        LABEL_FIELD_NUMBER: _ClassVar[int]
        CENTER_FIELD_NUMBER: _ClassVar[int]
        SPREAD_FIELD_NUMBER: _ClassVar[int]
        WEIGHT_FIELD_NUMBER: _ClassVar[int]
        GIVEN_FIELD_NUMBER: _ClassVar[int]
        ZERO_IF_NOT_GIVEN_FIELD_NUMBER: _ClassVar[int]
        label: str
        center: float
        spread: float
        weight: float
        given: str
        zero_if_not_given: bool
        def __init__(self, label: _Optional[str] = ..., center: _Optional[float] = ..., spread: _Optional[float] = ..., weight: _Optional[float] = ..., given: _Optional[str] = ..., zero_if_not_given: bool = ...) -> None: ...
    TASK_FIELD_NUMBER: _ClassVar[int]
    task: _containers.RepeatedCompositeFieldContainer[TaskLossProto.Task]
    def __init__(self, task: _Optional[_Iterable[_Union[TaskLossProto.Task, _Mapping]]] = ...) -> None: ...

class ModuleProto(_message.Message):
    __slots__ = ("name", "column", "num_output")
    NAME_FIELD_NUMBER: _ClassVar[int]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    NUM_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    name: str
    column: _containers.RepeatedScalarFieldContainer[str]
    num_output: int
    def __init__(self, name: _Optional[str] = ..., column: _Optional[_Iterable[str]] = ..., num_output: _Optional[int] = ...) -> None: ...

class CrossProto(_message.Message):
    __slots__ = ("num_layers", "num_output")
    NUM_LAYERS_FIELD_NUMBER: _ClassVar[int]
    NUM_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    num_layers: int
    num_output: int
    def __init__(self, num_layers: _Optional[int] = ..., num_output: _Optional[int] = ...) -> None: ...

class SparseInnerProductProto(_message.Message):
    __slots__ = ("num_output", "fan_in", "pattern_seed")
    NUM_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    FAN_IN_FIELD_NUMBER: _ClassVar[int]
    PATTERN_SEED_FIELD_NUMBER: _ClassVar[int]
    num_output: int
    fan_in: int
    pattern_seed: int
    def __init__(self, num_output: _Optional[int] = ..., fan_in: _Optional[int] = ..., pattern_seed: _Optional[int] = ...) -> None: ...

class ContrastiveLossProto(_message.Message):
    __slots__ = ("temperature", "topk")
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TOPK_FIELD_NUMBER: _ClassVar[int]
    temperature: float
    topk: int
    def __init__(self, temperature: _Optional[float] = ..., topk: _Optional[int] = ...) -> None: ...

class SquaredLossProto(_message.Message):
    __slots__ = ("center", "spread")
    CENTER_FIELD_NUMBER: _ClassVar[int]
    SPREAD_FIELD_NUMBER: _ClassVar[int]
    center: float
    spread: float
    def __init__(self, center: _Optional[float] = ..., spread: _Optional[float] = ...) -> None: ...

class ActivationProto(_message.Message):
    __slots__ = ("type",)
    TYPE_FIELD_NUMBER: _ClassVar[int]
    type: ActivationType
    def __init__(self, type: _Optional[_Union[ActivationType, str]] = ...) -> None: ...

class RGBImageProto(_message.Message):
    __slots__ = ("scale", "cropsize", "mirror", "meanfile")
    SCALE_FIELD_NUMBER: _ClassVar[int]
    CROPSIZE_FIELD_NUMBER: _ClassVar[int]
    MIRROR_FIELD_NUMBER: _ClassVar[int]
    MEANFILE_FIELD_NUMBER: _ClassVar[int]
    scale: float
    cropsize: int
    mirror: bool
    meanfile: str
    def __init__(self, scale: _Optional[float] = ..., cropsize: _Optional[int] = ..., mirror: bool = ..., meanfile: _Optional[str] = ...) -> None: ...

class PrefetchProto(_message.Message):
    __slots__ = ("sublayers",)
    SUBLAYERS_FIELD_NUMBER: _ClassVar[int]
    sublayers: _containers.RepeatedCompositeFieldContainer[LayerProto]
    def __init__(self, sublayers: _Optional[_Iterable[_Union[LayerProto, _Mapping]]] = ...) -> None: ...

class SplitProto(_message.Message):
    __slots__ = ("num_splits",)
    NUM_SPLITS_FIELD_NUMBER: _ClassVar[int]
    num_splits: int
    def __init__(self, num_splits: _Optional[int] = ...) -> None: ...

class StoreProto(_message.Message):
    __slots__ = ("backend", "path", "separator", "mean_file", "std_file", "mean_value", "std_value", "batchsize", "shape", "encoded", "random_skip", "has_label", "prefetching")
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    SEPARATOR_FIELD_NUMBER: _ClassVar[int]
    MEAN_FILE_FIELD_NUMBER: _ClassVar[int]
    STD_FILE_FIELD_NUMBER: _ClassVar[int]
    MEAN_VALUE_FIELD_NUMBER: _ClassVar[int]
    STD_VALUE_FIELD_NUMBER: _ClassVar[int]
    BATCHSIZE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    ENCODED_FIELD_NUMBER: _ClassVar[int]
    RANDOM_SKIP_FIELD_NUMBER: _ClassVar[int]
    HAS_LABEL_FIELD_NUMBER: _ClassVar[int]
    PREFETCHING_FIELD_NUMBER: _ClassVar[int]
    backend: str
    path: str
    separator: str
    mean_file: str
    std_file: str
    mean_value: float
    std_value: float
    batchsize: int
    shape: _containers.RepeatedScalarFieldContainer[int]
    encoded: bool
    random_skip: int
    has_label: bool
    prefetching: bool
    def __init__(self, backend: _Optional[str] = ..., path: _Optional[str] = ..., separator: _Optional[str] = ..., mean_file: _Optional[str] = ..., std_file: _Optional[str] = ..., mean_value: _Optional[float] = ..., std_value: _Optional[float] = ..., batchsize: _Optional[int] = ..., shape: _Optional[_Iterable[int]] = ..., encoded: bool = ..., random_skip: _Optional[int] = ..., has_label: bool = ..., prefetching: bool = ...) -> None: ...

class SoftmaxLossProto(_message.Message):
    __slots__ = ("topk", "scale")
    TOPK_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    topk: int
    scale: float
    def __init__(self, topk: _Optional[int] = ..., scale: _Optional[float] = ...) -> None: ...

class ArgSortProto(_message.Message):
    __slots__ = ("topk",)
    TOPK_FIELD_NUMBER: _ClassVar[int]
    topk: int
    def __init__(self, topk: _Optional[int] = ...) -> None: ...

class ConcateProto(_message.Message):
    __slots__ = ("concate_dim", "num_concates")
    CONCATE_DIM_FIELD_NUMBER: _ClassVar[int]
    NUM_CONCATES_FIELD_NUMBER: _ClassVar[int]
    concate_dim: int
    num_concates: int
    def __init__(self, concate_dim: _Optional[int] = ..., num_concates: _Optional[int] = ...) -> None: ...

class ConvolutionProto(_message.Message):
    __slots__ = ("num_filters", "kernel", "pad", "stride", "kernel_x", "kernel_y", "pad_x", "pad_y", "stride_x", "stride_y", "workspace_byte_limit")
    NUM_FILTERS_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    KERNEL_X_FIELD_NUMBER: _ClassVar[int]
    KERNEL_Y_FIELD_NUMBER: _ClassVar[int]
    PAD_X_FIELD_NUMBER: _ClassVar[int]
    PAD_Y_FIELD_NUMBER: _ClassVar[int]
    STRIDE_X_FIELD_NUMBER: _ClassVar[int]
    STRIDE_Y_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_BYTE_LIMIT_FIELD_NUMBER: _ClassVar[int]
    num_filters: int
    kernel: int
    pad: int
    stride: int
    kernel_x: int
    kernel_y: int
    pad_x: int
    pad_y: int
    stride_x: int
    stride_y: int
    workspace_byte_limit: int
    def __init__(self, num_filters: _Optional[int] = ..., kernel: _Optional[int] = ..., pad: _Optional[int] = ..., stride: _Optional[int] = ..., kernel_x: _Optional[int] = ..., kernel_y: _Optional[int] = ..., pad_x: _Optional[int] = ..., pad_y: _Optional[int] = ..., stride_x: _Optional[int] = ..., stride_y: _Optional[int] = ..., workspace_byte_limit: _Optional[int] = ...) -> None: ...

class DataProto(_message.Message):
    __slots__ = ("path", "batchsize", "random_skip")
    PATH_FIELD_NUMBER: _ClassVar[int]
    BATCHSIZE_FIELD_NUMBER: _ClassVar[int]
    RANDOM_SKIP_FIELD_NUMBER: _ClassVar[int]
    path: str
    batchsize: int
    random_skip: int
    def __init__(self, path: _Optional[str] = ..., batchsize: _Optional[int] = ..., random_skip: _Optional[int] = ...) -> None: ...

class MnistProto(_message.Message):
    __slots__ = ("norm_a", "norm_b", "kernel", "sigma", "alpha", "beta", "gamma", "resize", "elastic_freq")
    NORM_A_FIELD_NUMBER: _ClassVar[int]
    NORM_B_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    SIGMA_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    RESIZE_FIELD_NUMBER: _ClassVar[int]
    ELASTIC_FREQ_FIELD_NUMBER: _ClassVar[int]
    norm_a: float
    norm_b: float
    kernel: int
    sigma: float
    alpha: float
    beta: float
    gamma: float
    resize: int
    elastic_freq: int
    def __init__(self, norm_a: _Optional[float] = ..., norm_b: _Optional[float] = ..., kernel: _Optional[int] = ..., sigma: _Optional[float] = ..., alpha: _Optional[float] = ..., beta: _Optional[float] = ..., gamma: _Optional[float] = ..., resize: _Optional[int] = ..., elastic_freq: _Optional[int] = ...) -> None: ...

class DummyProto(_message.Message):
    __slots__ = ("input", "output", "shape")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    input: bool
    output: bool
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, input: bool = ..., output: bool = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class DropoutProto(_message.Message):
    __slots__ = ("dropout_ratio",)
    DROPOUT_RATIO_FIELD_NUMBER: _ClassVar[int]
    dropout_ratio: float
    def __init__(self, dropout_ratio: _Optional[float] = ...) -> None: ...

class RBMProto(_message.Message):
    __slots__ = ("hdim", "bias_term", "gaussian")
    HDIM_FIELD_NUMBER: _ClassVar[int]
    BIAS_TERM_FIELD_NUMBER: _ClassVar[int]
    GAUSSIAN_FIELD_NUMBER: _ClassVar[int]
    hdim: int
    bias_term: bool
    gaussian: bool
    def __init__(self, hdim: _Optional[int] = ..., bias_term: bool = ..., gaussian: bool = ...) -> None: ...

class InnerProductProto(_message.Message):
    __slots__ = ("num_output", "bias_term", "transpose")
    NUM_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    BIAS_TERM_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_FIELD_NUMBER: _ClassVar[int]
    num_output: int
    bias_term: bool
    transpose: bool
    def __init__(self, num_output: _Optional[int] = ..., bias_term: bool = ..., transpose: bool = ...) -> None: ...

class LRNProto(_message.Message):
    __slots__ = ("local_size", "alpha", "beta", "knorm")
    LOCAL_SIZE_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    KNORM_FIELD_NUMBER: _ClassVar[int]
    local_size: int
    alpha: float
    beta: float
    knorm: float
    def __init__(self, local_size: _Optional[int] = ..., alpha: _Optional[float] = ..., beta: _Optional[float] = ..., knorm: _Optional[float] = ...) -> None: ...

class PoolingProto(_message.Message):
    __slots__ = ("kernel", "pool", "pad", "stride", "kernel_x", "kernel_y", "pad_x", "pad_y", "stride_x", "stride_y")
    class PoolMethod(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        MAX: _ClassVar[PoolingProto.PoolMethod]
        AVG: _ClassVar[PoolingProto.PoolMethod]
    MAX: PoolingProto.PoolMethod
    AVG: PoolingProto.PoolMethod
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    KERNEL_X_FIELD_NUMBER: _ClassVar[int]
    KERNEL_Y_FIELD_NUMBER: _ClassVar[int]
    PAD_X_FIELD_NUMBER: _ClassVar[int]
    PAD_Y_FIELD_NUMBER: _ClassVar[int]
    STRIDE_X_FIELD_NUMBER: _ClassVar[int]
    STRIDE_Y_FIELD_NUMBER: _ClassVar[int]
    kernel: int
    pool: PoolingProto.PoolMethod
    pad: int
    stride: int
    kernel_x: int
    kernel_y: int
    pad_x: int
    pad_y: int
    stride_x: int
    stride_y: int
    def __init__(self, kernel: _Optional[int] = ..., pool: _Optional[_Union[PoolingProto.PoolMethod, str]] = ..., pad: _Optional[int] = ..., stride: _Optional[int] = ..., kernel_x: _Optional[int] = ..., kernel_y: _Optional[int] = ..., pad_x: _Optional[int] = ..., pad_y: _Optional[int] = ..., stride_x: _Optional[int] = ..., stride_y: _Optional[int] = ...) -> None: ...

class ReLUProto(_message.Message):
    __slots__ = ("negative_slope",)
    NEGATIVE_SLOPE_FIELD_NUMBER: _ClassVar[int]
    negative_slope: float
    def __init__(self, negative_slope: _Optional[float] = ...) -> None: ...

class SliceProto(_message.Message):
    __slots__ = ("slice_dim", "num_slices")
    SLICE_DIM_FIELD_NUMBER: _ClassVar[int]
    NUM_SLICES_FIELD_NUMBER: _ClassVar[int]
    slice_dim: int
    num_slices: int
    def __init__(self, slice_dim: _Optional[int] = ..., num_slices: _Optional[int] = ...) -> None: ...

class SoftmaxProto(_message.Message):
    __slots__ = ("num_softmax_per_instance",)
    NUM_SOFTMAX_PER_INSTANCE_FIELD_NUMBER: _ClassVar[int]
    num_softmax_per_instance: int
    def __init__(self, num_softmax_per_instance: _Optional[int] = ...) -> None: ...

class CharRNNProto(_message.Message):
    __slots__ = ("path", "vocab_path", "unroll_len", "batchsize")
    PATH_FIELD_NUMBER: _ClassVar[int]
    VOCAB_PATH_FIELD_NUMBER: _ClassVar[int]
    UNROLL_LEN_FIELD_NUMBER: _ClassVar[int]
    BATCHSIZE_FIELD_NUMBER: _ClassVar[int]
    path: str
    vocab_path: str
    unroll_len: int
    batchsize: int
    def __init__(self, path: _Optional[str] = ..., vocab_path: _Optional[str] = ..., unroll_len: _Optional[int] = ..., batchsize: _Optional[int] = ...) -> None: ...

class OnehotProto(_message.Message):
    __slots__ = ("vocab_size",)
    VOCAB_SIZE_FIELD_NUMBER: _ClassVar[int]
    vocab_size: int
    def __init__(self, vocab_size: _Optional[int] = ...) -> None: ...

class GRUProto(_message.Message):
    __slots__ = ("dim_hidden", "bias_term")
    DIM_HIDDEN_FIELD_NUMBER: _ClassVar[int]
    BIAS_TERM_FIELD_NUMBER: _ClassVar[int]
    dim_hidden: int
    bias_term: bool
    def __init__(self, dim_hidden: _Optional[int] = ..., bias_term: bool = ...) -> None: ...

class EmbeddingProto(_message.Message):
    __slots__ = ("vocab_size", "feature_dim")
    VOCAB_SIZE_FIELD_NUMBER: _ClassVar[int]
    FEATURE_DIM_FIELD_NUMBER: _ClassVar[int]
    vocab_size: int
    feature_dim: int
    def __init__(self, vocab_size: _Optional[int] = ..., feature_dim: _Optional[int] = ...) -> None: ...

class BMProto(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RNNDummyProto(_message.Message):
    __slots__ = ("dynamic_srclayer", "shape", "integer", "low", "high")
    DYNAMIC_SRCLAYER_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    dynamic_srclayer: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    integer: bool
    low: float
    high: float
    def __init__(self, dynamic_srclayer: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., integer: bool = ..., low: _Optional[float] = ..., high: _Optional[float] = ...) -> None: ...
