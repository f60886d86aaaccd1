from rayps.protos import input_pb2 as _input_pb2
from rayps.protos import net_pb2 as _net_pb2
from rayps.protos import table_pb2 as _table_pb2
from rayps.protos import trainer_pb2 as _trainer_pb2
from rayps.protos import updater_pb2 as _updater_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf.internal import python_message as _python_message
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AlgType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    kBP: _ClassVar[AlgType]
    kCD: _ClassVar[AlgType]
    kUserAlg: _ClassVar[AlgType]

class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    downpour: _ClassVar[Mode]
    hogwild: _ClassVar[Mode]
    geo: _ClassVar[Mode]
    sync: _ClassVar[Mode]
    owlqn: _ClassVar[Mode]

class Transport(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    auto: _ClassVar[Transport]
    rpc: _ClassVar[Transport]
kBP: AlgType
kCD: AlgType
kUserAlg: AlgType
downpour: Mode
hogwild: Mode
geo: Mode
sync: Mode
owlqn: Mode
auto: Transport
rpc: Transport

class JobProto(_message.Message):
    __slots__ = ("name", "neuralnet", "train_one_batch", "updater", "cluster", "train_steps", "disp_freq", "gpu", "test_freq", "test_steps", "validate_freq", "validate_steps", "checkpoint_freq", "checkpoint_path", "warmup_steps", "debug", "reset_param_version", "num_openblas_threads", "checkpoint_after", "disp_after", "test_after", "validate_after", "resume", "step", "id", "trainer", "input", "sparse_table", "model", "mode", "trainers", "shards", "transport", "seed", "window", "staleness", "geo_steps", "dense_on_shard", "algorithm", "async_lagged_grad_discard_ratio", "checkpoint_seconds", "keep_checkpoints", "full_checkpoint_every", "dim", "hidden", "bias", "torch_device", "patience", "precision", "refit", "wait_seconds", "default_trainers", "hot_key_count", "pull_share", "local_steps", "chosen", "warm_start", "publish", "publish_seconds", "keep_bases", "progressive_rows", "min_trainers", "replicas", "compiled")
    Extensions: _python_message._ExtensionDict
    NAME_FIELD_NUMBER: _ClassVar[int]
    NEURALNET_FIELD_NUMBER: _ClassVar[int]
    TRAIN_ONE_BATCH_FIELD_NUMBER: _ClassVar[int]
    UPDATER_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    TRAIN_STEPS_FIELD_NUMBER: _ClassVar[int]
    DISP_FREQ_FIELD_NUMBER: _ClassVar[int]
    GPU_FIELD_NUMBER: _ClassVar[int]
    TEST_FREQ_FIELD_NUMBER: _ClassVar[int]
    TEST_STEPS_FIELD_NUMBER: _ClassVar[int]
    VALIDATE_FREQ_FIELD_NUMBER: _ClassVar[int]
    VALIDATE_STEPS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FREQ_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_PATH_FIELD_NUMBER: _ClassVar[int]
    WARMUP_STEPS_FIELD_NUMBER: _ClassVar[int]
    DEBUG_FIELD_NUMBER: _ClassVar[int]
    RESET_PARAM_VERSION_FIELD_NUMBER: _ClassVar[int]
    NUM_OPENBLAS_THREADS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_AFTER_FIELD_NUMBER: _ClassVar[int]
    DISP_AFTER_FIELD_NUMBER: _ClassVar[int]
    TEST_AFTER_FIELD_NUMBER: _ClassVar[int]
    VALIDATE_AFTER_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    TRAINER_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    SPARSE_TABLE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    TRAINERS_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    TRANSPORT_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    STALENESS_FIELD_NUMBER: _ClassVar[int]
    GEO_STEPS_FIELD_NUMBER: _ClassVar[int]
    DENSE_ON_SHARD_FIELD_NUMBER: _ClassVar[int]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    ASYNC_LAGGED_GRAD_DISCARD_RATIO_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    KEEP_CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    FULL_CHECKPOINT_EVERY_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    TORCH_DEVICE_FIELD_NUMBER: _ClassVar[int]
    PATIENCE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    REFIT_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_TRAINERS_FIELD_NUMBER: _ClassVar[int]
    HOT_KEY_COUNT_FIELD_NUMBER: _ClassVar[int]
    PULL_SHARE_FIELD_NUMBER: _ClassVar[int]
    LOCAL_STEPS_FIELD_NUMBER: _ClassVar[int]
    CHOSEN_FIELD_NUMBER: _ClassVar[int]
    WARM_START_FIELD_NUMBER: _ClassVar[int]
    PUBLISH_FIELD_NUMBER: _ClassVar[int]
    PUBLISH_SECONDS_FIELD_NUMBER: _ClassVar[int]
    KEEP_BASES_FIELD_NUMBER: _ClassVar[int]
    PROGRESSIVE_ROWS_FIELD_NUMBER: _ClassVar[int]
    MIN_TRAINERS_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    COMPILED_FIELD_NUMBER: _ClassVar[int]
    name: str
    neuralnet: _net_pb2.NetProto
    train_one_batch: AlgProto
    updater: _updater_pb2.UpdaterProto
    cluster: ClusterProto
    train_steps: int
    disp_freq: int
    gpu: _containers.RepeatedScalarFieldContainer[int]
    test_freq: int
    test_steps: int
    validate_freq: int
    validate_steps: int
    checkpoint_freq: int
    checkpoint_path: _containers.RepeatedScalarFieldContainer[str]
    warmup_steps: int
    debug: bool
    reset_param_version: bool
    num_openblas_threads: int
    checkpoint_after: int
    disp_after: int
    test_after: int
    validate_after: int
    resume: bool
    step: int
    id: int
    trainer: _trainer_pb2.TrainerDesc
    input: _input_pb2.InputProto
    sparse_table: _containers.RepeatedCompositeFieldContainer[_table_pb2.SparseTableProto]
    model: str
    mode: Mode
    trainers: int
    shards: int
    transport: Transport
    seed: int
    window: int
    staleness: int
    geo_steps: int
    dense_on_shard: bool
    algorithm: str
    async_lagged_grad_discard_ratio: float
    checkpoint_seconds: float
    keep_checkpoints: int
    full_checkpoint_every: int
    dim: int
    hidden: _containers.RepeatedScalarFieldContainer[int]
    bias: bool
    torch_device: str
    patience: int
    precision: str
    refit: bool
    wait_seconds: float
    default_trainers: bool
    hot_key_count: int
    pull_share: float
    local_steps: int
    chosen: ChosenProto
    warm_start: str
    publish: str
    publish_seconds: float
    keep_bases: int
    progressive_rows: int
    min_trainers: int
    replicas: int
    compiled: bool
    def __init__(self, name: _Optional[str] = ..., neuralnet: _Optional[_Union[_net_pb2.NetProto, _Mapping]] = ..., train_one_batch: _Optional[_Union[AlgProto, _Mapping]] = ..., updater: _Optional[_Union[_updater_pb2.UpdaterProto, _Mapping]] = ..., cluster: _Optional[_Union[ClusterProto, _Mapping]] = ..., train_steps: _Optional[int] = ..., disp_freq: _Optional[int] = ..., gpu: _Optional[_Iterable[int]] = ..., test_freq: _Optional[int] = ..., test_steps: _Optional[int] = ..., validate_freq: _Optional[int] = ..., validate_steps: _Optional[int] = ..., checkpoint_freq: _Optional[int] = ..., checkpoint_path: _Optional[_Iterable[str]] = ..., warmup_steps: _Optional[int] = ..., debug: bool = ..., reset_param_version: bool = ..., num_openblas_threads: _Optional[int] = ..., checkpoint_after: _Optional[int] = ..., disp_after: _Optional[int] = ..., test_after: _Optional[int] = ..., validate_after: _Optional[int] = ..., resume: bool = ..., step: _Optional[int] = ..., id: _Optional[int] = ..., trainer: _Optional[_Union[_trainer_pb2.TrainerDesc, _Mapping]] = ..., input: _Optional[_Union[_input_pb2.InputProto, _Mapping]] = ..., sparse_table: _Optional[_Iterable[_Union[_table_pb2.SparseTableProto, _Mapping]]] = ..., model: _Optional[str] = ..., mode: _Optional[_Union[Mode, str]] = ..., trainers: _Optional[int] = ..., shards: _Optional[int] = ..., transport: _Optional[_Union[Transport, str]] = ..., seed: _Optional[int] = ..., window: _Optional[int] = ..., staleness: _Optional[int] = ..., geo_steps: _Optional[int] = ..., dense_on_shard: bool = ..., algorithm: _Optional[str] = ..., async_lagged_grad_discard_ratio: _Optional[float] = ..., checkpoint_seconds: _Optional[float] = ..., keep_checkpoints: _Optional[int] = ..., full_checkpoint_every: _Optional[int] = ..., dim: _Optional[int] = ..., hidden: _Optional[_Iterable[int]] = ..., bias: bool = ..., torch_device: _Optional[str] = ..., patience: _Optional[int] = ..., precision: _Optional[str] = ..., refit: bool = ..., wait_seconds: _Optional[float] = ..., default_trainers: bool = ..., hot_key_count: _Optional[int] = ..., pull_share: _Optional[float] = ..., local_steps: _Optional[int] = ..., chosen: _Optional[_Union[ChosenProto, _Mapping]] = ..., warm_start: _Optional[str] = ..., publish: _Optional[str] = ..., publish_seconds: _Optional[float] = ..., keep_bases: _Optional[int] = ..., progressive_rows: _Optional[int] = ..., min_trainers: _Optional[int] = ..., replicas: _Optional[int] = ..., compiled: bool = ...) -> None: ...

class ChosenProto(_message.Message):
    __slots__ = ("dense_rate", "sparse_rate", "window", "geo_steps", "pull_share", "threshold", "sleep_time_ms", "local_steps", "trainers")
    class Rate(_message.Message):
        __slots__ = ("plain", "fitted")
        PLAIN_FIELD_NUMBER: _ClassVar[int]
        FITTED_FIELD_NUMBER: _ClassVar[int]
        plain: _updater_pb2.LRGenProto
        fitted: _updater_pb2.LRGenProto
        def __init__(self, plain: _Optional[_Union[_updater_pb2.LRGenProto, _Mapping]] = ..., fitted: _Optional[_Union[_updater_pb2.LRGenProto, _Mapping]] = ...) -> None: ...
    DENSE_RATE_FIELD_NUMBER: _ClassVar[int]
    SPARSE_RATE_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    GEO_STEPS_FIELD_NUMBER: _ClassVar[int]
    PULL_SHARE_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    SLEEP_TIME_MS_FIELD_NUMBER: _ClassVar[int]
    LOCAL_STEPS_FIELD_NUMBER: _ClassVar[int]
    TRAINERS_FIELD_NUMBER: _ClassVar[int]
    dense_rate: ChosenProto.Rate
    sparse_rate: ChosenProto.Rate
    window: int
    geo_steps: int
    pull_share: float
    threshold: int
    sleep_time_ms: int
    local_steps: int
    trainers: int
    def __init__(self, dense_rate: _Optional[_Union[ChosenProto.Rate, _Mapping]] = ..., sparse_rate: _Optional[_Union[ChosenProto.Rate, _Mapping]] = ..., window: _Optional[int] = ..., geo_steps: _Optional[int] = ..., pull_share: _Optional[float] = ..., threshold: _Optional[int] = ..., sleep_time_ms: _Optional[int] = ..., local_steps: _Optional[int] = ..., trainers: _Optional[int] = ...) -> None: ...

class ClusterProto(_message.Message):
    __slots__ = ("nworker_groups", "nserver_groups", "nworkers_per_group", "nservers_per_group", "nworkers_per_procs", "nservers_per_procs", "workspace", "server_worker_separate", "sync_freq", "start_port", "share_memory", "poll_time")
    NWORKER_GROUPS_FIELD_NUMBER: _ClassVar[int]
    NSERVER_GROUPS_FIELD_NUMBER: _ClassVar[int]
    NWORKERS_PER_GROUP_FIELD_NUMBER: _ClassVar[int]
    NSERVERS_PER_GROUP_FIELD_NUMBER: _ClassVar[int]
    NWORKERS_PER_PROCS_FIELD_NUMBER: _ClassVar[int]
    NSERVERS_PER_PROCS_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    SERVER_WORKER_SEPARATE_FIELD_NUMBER: _ClassVar[int]
    SYNC_FREQ_FIELD_NUMBER: _ClassVar[int]
    START_PORT_FIELD_NUMBER: _ClassVar[int]
    SHARE_MEMORY_FIELD_NUMBER: _ClassVar[int]
    POLL_TIME_FIELD_NUMBER: _ClassVar[int]
    nworker_groups: int
    nserver_groups: int
    nworkers_per_group: int
    nservers_per_group: int
    nworkers_per_procs: int
    nservers_per_procs: int
    workspace: str
    server_worker_separate: bool
    sync_freq: int
    start_port: int
    share_memory: bool
    poll_time: int
    def __init__(self, nworker_groups: _Optional[int] = ..., nserver_groups: _Optional[int] = ..., nworkers_per_group: _Optional[int] = ..., nservers_per_group: _Optional[int] = ..., nworkers_per_procs: _Optional[int] = ..., nservers_per_procs: _Optional[int] = ..., workspace: _Optional[str] = ..., server_worker_separate: bool = ..., sync_freq: _Optional[int] = ..., start_port: _Optional[int] = ..., share_memory: bool = ..., poll_time: _Optional[int] = ...) -> None: ...

class AlgProto(_message.Message):
    __slots__ = ("alg", "user_alg", "cd_conf")
    Extensions: _python_message._ExtensionDict
    ALG_FIELD_NUMBER: _ClassVar[int]
    USER_ALG_FIELD_NUMBER: _ClassVar[int]
    CD_CONF_FIELD_NUMBER: _ClassVar[int]
    alg: AlgType
    user_alg: str
    cd_conf: CDProto
    def __init__(self, alg: _Optional[_Union[AlgType, str]] = ..., user_alg: _Optional[str] = ..., cd_conf: _Optional[_Union[CDProto, _Mapping]] = ...) -> None: ...

class CDProto(_message.Message):
    __slots__ = ("cd_k",)
    CD_K_FIELD_NUMBER: _ClassVar[int]
    cd_k: int
    def __init__(self, cd_k: _Optional[int] = ...) -> None: ...
