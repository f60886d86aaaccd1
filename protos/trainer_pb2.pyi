from rayps.protos import net_pb2 as _net_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TrainerDesc(_message.Message):
    __slots__ = ("class_name", "device_worker_name", "thread_num", "binding_cpu", "filelist", "fetch_var_names", "batch_per_print", "hogwild_param", "pull_dense_param", "downpour_param", "data_desc", "use_cvm", "no_cvm", "scale_sparse_gradient_with_batch_size", "fetch_labels", "pass_type")
    CLASS_NAME_FIELD_NUMBER: _ClassVar[int]
    DEVICE_WORKER_NAME_FIELD_NUMBER: _ClassVar[int]
    THREAD_NUM_FIELD_NUMBER: _ClassVar[int]
    BINDING_CPU_FIELD_NUMBER: _ClassVar[int]
    FILELIST_FIELD_NUMBER: _ClassVar[int]
    FETCH_VAR_NAMES_FIELD_NUMBER: _ClassVar[int]
    BATCH_PER_PRINT_FIELD_NUMBER: _ClassVar[int]
    HOGWILD_PARAM_FIELD_NUMBER: _ClassVar[int]
    PULL_DENSE_PARAM_FIELD_NUMBER: _ClassVar[int]
    DOWNPOUR_PARAM_FIELD_NUMBER: _ClassVar[int]
    DATA_DESC_FIELD_NUMBER: _ClassVar[int]
    USE_CVM_FIELD_NUMBER: _ClassVar[int]
    NO_CVM_FIELD_NUMBER: _ClassVar[int]
    SCALE_SPARSE_GRADIENT_WITH_BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    FETCH_LABELS_FIELD_NUMBER: _ClassVar[int]
    PASS_TYPE_FIELD_NUMBER: _ClassVar[int]
    class_name: str
    device_worker_name: str
    thread_num: int
    binding_cpu: bool
    filelist: _containers.RepeatedScalarFieldContainer[str]
    fetch_var_names: _containers.RepeatedScalarFieldContainer[str]
    batch_per_print: int
    hogwild_param: HogwildWorkerParameter
    pull_dense_param: PullDenseWorkerParameter
    downpour_param: DownpourWorkerParameter
    data_desc: DataFeedDesc
    use_cvm: bool
    no_cvm: bool
    scale_sparse_gradient_with_batch_size: bool
    fetch_labels: _containers.RepeatedScalarFieldContainer[str]
    pass_type: _net_pb2.PassType
    def __init__(self, class_name: _Optional[str] = ..., device_worker_name: _Optional[str] = ..., thread_num: _Optional[int] = ..., binding_cpu: bool = ..., filelist: _Optional[_Iterable[str]] = ..., fetch_var_names: _Optional[_Iterable[str]] = ..., batch_per_print: _Optional[int] = ..., hogwild_param: _Optional[_Union[HogwildWorkerParameter, _Mapping]] = ..., pull_dense_param: _Optional[_Union[PullDenseWorkerParameter, _Mapping]] = ..., downpour_param: _Optional[_Union[DownpourWorkerParameter, _Mapping]] = ..., data_desc: _Optional[_Union[DataFeedDesc, _Mapping]] = ..., use_cvm: bool = ..., no_cvm: bool = ..., scale_sparse_gradient_with_batch_size: bool = ..., fetch_labels: _Optional[_Iterable[str]] = ..., pass_type: _Optional[_Union[_net_pb2.PassType, str]] = ...) -> None: ...

class HogwildWorkerParameter(_message.Message):
    __slots__ = ("skip_ops",)
    SKIP_OPS_FIELD_NUMBER: _ClassVar[int]
    skip_ops: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, skip_ops: _Optional[_Iterable[str]] = ...) -> None: ...

class DownpourWorkerParameter(_message.Message):
    __slots__ = ("sparse_table", "dense_table", "skip_ops", "program_config")
    SPARSE_TABLE_FIELD_NUMBER: _ClassVar[int]
    DENSE_TABLE_FIELD_NUMBER: _ClassVar[int]
    SKIP_OPS_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_CONFIG_FIELD_NUMBER: _ClassVar[int]
    sparse_table: _containers.RepeatedCompositeFieldContainer[TableParameter]
    dense_table: _containers.RepeatedCompositeFieldContainer[TableParameter]
    skip_ops: _containers.RepeatedScalarFieldContainer[str]
    program_config: _containers.RepeatedCompositeFieldContainer[ProgramConfig]
    def __init__(self, sparse_table: _Optional[_Iterable[_Union[TableParameter, _Mapping]]] = ..., dense_table: _Optional[_Iterable[_Union[TableParameter, _Mapping]]] = ..., skip_ops: _Optional[_Iterable[str]] = ..., program_config: _Optional[_Iterable[_Union[ProgramConfig, _Mapping]]] = ...) -> None: ...

class ProgramConfig(_message.Message):
    __slots__ = ("program_id", "push_sparse_table_id", "push_dense_table_id", "pull_sparse_table_id", "pull_dense_table_id")
    PROGRAM_ID_FIELD_NUMBER: _ClassVar[int]
    PUSH_SPARSE_TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    PUSH_DENSE_TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    PULL_SPARSE_TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    PULL_DENSE_TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    program_id: str
    push_sparse_table_id: _containers.RepeatedScalarFieldContainer[int]
    push_dense_table_id: _containers.RepeatedScalarFieldContainer[int]
    pull_sparse_table_id: _containers.RepeatedScalarFieldContainer[int]
    pull_dense_table_id: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, program_id: _Optional[str] = ..., push_sparse_table_id: _Optional[_Iterable[int]] = ..., push_dense_table_id: _Optional[_Iterable[int]] = ..., pull_sparse_table_id: _Optional[_Iterable[int]] = ..., pull_dense_table_id: _Optional[_Iterable[int]] = ...) -> None: ...

class PullDenseWorkerParameter(_message.Message):
    __slots__ = ("threshold", "device_num", "sleep_time_ms", "dense_table")
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    DEVICE_NUM_FIELD_NUMBER: _ClassVar[int]
    SLEEP_TIME_MS_FIELD_NUMBER: _ClassVar[int]
    DENSE_TABLE_FIELD_NUMBER: _ClassVar[int]
    threshold: int
    device_num: int
    sleep_time_ms: int
    dense_table: _containers.RepeatedCompositeFieldContainer[TableParameter]
    def __init__(self, threshold: _Optional[int] = ..., device_num: _Optional[int] = ..., sleep_time_ms: _Optional[int] = ..., dense_table: _Optional[_Iterable[_Union[TableParameter, _Mapping]]] = ...) -> None: ...

class TableParameter(_message.Message):
    __slots__ = ("table_id", "dense_value_name", "dense_grad_name", "push_dense_wait_times", "sparse_key_name", "sparse_value_name", "sparse_grad_name", "push_sparse_wait_times", "emb_dim", "fea_dim", "label_var_name", "bound_to")
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    DENSE_VALUE_NAME_FIELD_NUMBER: _ClassVar[int]
    DENSE_GRAD_NAME_FIELD_NUMBER: _ClassVar[int]
    PUSH_DENSE_WAIT_TIMES_FIELD_NUMBER: _ClassVar[int]
    SPARSE_KEY_NAME_FIELD_NUMBER: _ClassVar[int]
    SPARSE_VALUE_NAME_FIELD_NUMBER: _ClassVar[int]
    SPARSE_GRAD_NAME_FIELD_NUMBER: _ClassVar[int]
    PUSH_SPARSE_WAIT_TIMES_FIELD_NUMBER: _ClassVar[int]
    EMB_DIM_FIELD_NUMBER: _ClassVar[int]
    FEA_DIM_FIELD_NUMBER: _ClassVar[int]
    LABEL_VAR_NAME_FIELD_NUMBER: _ClassVar[int]
    BOUND_TO_FIELD_NUMBER: _ClassVar[int]
    table_id: int
    dense_value_name: _containers.RepeatedScalarFieldContainer[str]
    dense_grad_name: _containers.RepeatedScalarFieldContainer[str]
    push_dense_wait_times: _containers.RepeatedScalarFieldContainer[int]
    sparse_key_name: _containers.RepeatedScalarFieldContainer[str]
    sparse_value_name: _containers.RepeatedScalarFieldContainer[str]
    sparse_grad_name: _containers.RepeatedScalarFieldContainer[str]
    push_sparse_wait_times: _containers.RepeatedScalarFieldContainer[int]
    emb_dim: int
    fea_dim: int
    label_var_name: str
    bound_to: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, table_id: _Optional[int] = ..., dense_value_name: _Optional[_Iterable[str]] = ..., dense_grad_name: _Optional[_Iterable[str]] = ..., push_dense_wait_times: _Optional[_Iterable[int]] = ..., sparse_key_name: _Optional[_Iterable[str]] = ..., sparse_value_name: _Optional[_Iterable[str]] = ..., sparse_grad_name: _Optional[_Iterable[str]] = ..., push_sparse_wait_times: _Optional[_Iterable[int]] = ..., emb_dim: _Optional[int] = ..., fea_dim: _Optional[int] = ..., label_var_name: _Optional[str] = ..., bound_to: _Optional[_Iterable[str]] = ...) -> None: ...

class DataFeedDesc(_message.Message):
    __slots__ = ("name", "batch_size", "multi_slot_desc", "pipe_command", "thread_num")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    MULTI_SLOT_DESC_FIELD_NUMBER: _ClassVar[int]
    PIPE_COMMAND_FIELD_NUMBER: _ClassVar[int]
    THREAD_NUM_FIELD_NUMBER: _ClassVar[int]
    name: str
    batch_size: int
    multi_slot_desc: MultiSlotDesc
    pipe_command: str
    thread_num: int
    def __init__(self, name: _Optional[str] = ..., batch_size: _Optional[int] = ..., multi_slot_desc: _Optional[_Union[MultiSlotDesc, _Mapping]] = ..., pipe_command: _Optional[str] = ..., thread_num: _Optional[int] = ...) -> None: ...

class MultiSlotDesc(_message.Message):
    __slots__ = ("slots",)
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    slots: _containers.RepeatedCompositeFieldContainer[Slot]
    def __init__(self, slots: _Optional[_Iterable[_Union[Slot, _Mapping]]] = ...) -> None: ...

class Slot(_message.Message):
    __slots__ = ("name", "type", "is_dense", "is_used", "shape")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    IS_DENSE_FIELD_NUMBER: _ClassVar[int]
    IS_USED_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: str
    is_dense: bool
    is_used: bool
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., is_dense: bool = ..., is_used: bool = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...
