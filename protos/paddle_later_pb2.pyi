from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TrainerDesc(_message.Message):
    __slots__ = ("debug", "fetch_config", "use_cvm", "dump_slot", "scale_datanorm", "mpi_rank", "dump_fields_path", "dump_fields", "dump_converter", "dump_param", "mpi_size", "dump_file_num", "check_nan_var_names", "copy_table_config", "adjust_ins_weight_config", "no_cvm", "thread_barrier", "loss_names", "enable_random_dump", "random_with_lineid", "dump_interval", "worker_places", "xpu_send_list", "xpu_recv_list", "xpu_start_idx", "xpu_end_idx", "use_ps_gpu", "user_define_dump_filename", "scale_sparse_gradient_with_batch_size", "trainers", "trainer_id", "fleet_desc", "is_dump_in_simple_mode", "dump_fields_mode", "dump_num_decimals", "hogwild_param", "pull_dense_param", "downpour_param", "section_param", "heter_section_param", "data_desc")
    DEBUG_FIELD_NUMBER: _ClassVar[int]
    FETCH_CONFIG_FIELD_NUMBER: _ClassVar[int]
    USE_CVM_FIELD_NUMBER: _ClassVar[int]
    DUMP_SLOT_FIELD_NUMBER: _ClassVar[int]
    SCALE_DATANORM_FIELD_NUMBER: _ClassVar[int]
    MPI_RANK_FIELD_NUMBER: _ClassVar[int]
    DUMP_FIELDS_PATH_FIELD_NUMBER: _ClassVar[int]
    DUMP_FIELDS_FIELD_NUMBER: _ClassVar[int]
    DUMP_CONVERTER_FIELD_NUMBER: _ClassVar[int]
    DUMP_PARAM_FIELD_NUMBER: _ClassVar[int]
    MPI_SIZE_FIELD_NUMBER: _ClassVar[int]
    DUMP_FILE_NUM_FIELD_NUMBER: _ClassVar[int]
    CHECK_NAN_VAR_NAMES_FIELD_NUMBER: _ClassVar[int]
    COPY_TABLE_CONFIG_FIELD_NUMBER: _ClassVar[int]
    ADJUST_INS_WEIGHT_CONFIG_FIELD_NUMBER: _ClassVar[int]
    NO_CVM_FIELD_NUMBER: _ClassVar[int]
    THREAD_BARRIER_FIELD_NUMBER: _ClassVar[int]
    LOSS_NAMES_FIELD_NUMBER: _ClassVar[int]
    ENABLE_RANDOM_DUMP_FIELD_NUMBER: _ClassVar[int]
    RANDOM_WITH_LINEID_FIELD_NUMBER: _ClassVar[int]
    DUMP_INTERVAL_FIELD_NUMBER: _ClassVar[int]
    WORKER_PLACES_FIELD_NUMBER: _ClassVar[int]
    XPU_SEND_LIST_FIELD_NUMBER: _ClassVar[int]
    XPU_RECV_LIST_FIELD_NUMBER: _ClassVar[int]
    XPU_START_IDX_FIELD_NUMBER: _ClassVar[int]
    XPU_END_IDX_FIELD_NUMBER: _ClassVar[int]
    USE_PS_GPU_FIELD_NUMBER: _ClassVar[int]
    USER_DEFINE_DUMP_FILENAME_FIELD_NUMBER: _ClassVar[int]
    SCALE_SPARSE_GRADIENT_WITH_BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    TRAINERS_FIELD_NUMBER: _ClassVar[int]
    TRAINER_ID_FIELD_NUMBER: _ClassVar[int]
    FLEET_DESC_FIELD_NUMBER: _ClassVar[int]
    IS_DUMP_IN_SIMPLE_MODE_FIELD_NUMBER: _ClassVar[int]
    DUMP_FIELDS_MODE_FIELD_NUMBER: _ClassVar[int]
    DUMP_NUM_DECIMALS_FIELD_NUMBER: _ClassVar[int]
    HOGWILD_PARAM_FIELD_NUMBER: _ClassVar[int]
    PULL_DENSE_PARAM_FIELD_NUMBER: _ClassVar[int]
    DOWNPOUR_PARAM_FIELD_NUMBER: _ClassVar[int]
    SECTION_PARAM_FIELD_NUMBER: _ClassVar[int]
    HETER_SECTION_PARAM_FIELD_NUMBER: _ClassVar[int]
    DATA_DESC_FIELD_NUMBER: _ClassVar[int]
    debug: bool
    fetch_config: FetchConfig
    use_cvm: bool
    dump_slot: bool
    scale_datanorm: float
    mpi_rank: int
    dump_fields_path: str
    dump_fields: _containers.RepeatedScalarFieldContainer[str]
    dump_converter: str
    dump_param: _containers.RepeatedScalarFieldContainer[str]
    mpi_size: int
    dump_file_num: int
    check_nan_var_names: _containers.RepeatedScalarFieldContainer[str]
    copy_table_config: CopyTableConfig
    adjust_ins_weight_config: AdjustInsWeightConfig
    no_cvm: bool
    thread_barrier: bool
    loss_names: _containers.RepeatedScalarFieldContainer[str]
    enable_random_dump: bool
    random_with_lineid: bool
    dump_interval: int
    worker_places: _containers.RepeatedScalarFieldContainer[int]
    xpu_send_list: _containers.RepeatedScalarFieldContainer[str]
    xpu_recv_list: _containers.RepeatedScalarFieldContainer[str]
    xpu_start_idx: int
    xpu_end_idx: int
    use_ps_gpu: bool
    user_define_dump_filename: str
    scale_sparse_gradient_with_batch_size: bool
    trainers: _containers.RepeatedScalarFieldContainer[int]
    trainer_id: int
    fleet_desc: bytes
    is_dump_in_simple_mode: bool
    dump_fields_mode: str
    dump_num_decimals: int
    hogwild_param: HogwildWorkerParameter
    pull_dense_param: PullDenseWorkerParameter
    downpour_param: DownpourWorkerParameter
    section_param: bytes
    heter_section_param: bytes
    data_desc: DataFeedDesc
    def __init__(self, debug: bool = ..., fetch_config: _Optional[_Union[FetchConfig, _Mapping]] = ..., use_cvm: bool = ..., dump_slot: bool = ..., scale_datanorm: _Optional[float] = ..., mpi_rank: _Optional[int] = ..., dump_fields_path: _Optional[str] = ..., dump_fields: _Optional[_Iterable[str]] = ..., dump_converter: _Optional[str] = ..., dump_param: _Optional[_Iterable[str]] = ..., mpi_size: _Optional[int] = ..., dump_file_num: _Optional[int] = ..., check_nan_var_names: _Optional[_Iterable[str]] = ..., copy_table_config: _Optional[_Union[CopyTableConfig, _Mapping]] = ..., adjust_ins_weight_config: _Optional[_Union[AdjustInsWeightConfig, _Mapping]] = ..., no_cvm: bool = ..., thread_barrier: bool = ..., loss_names: _Optional[_Iterable[str]] = ..., enable_random_dump: bool = ..., random_with_lineid: bool = ..., dump_interval: _Optional[int] = ..., worker_places: _Optional[_Iterable[int]] = ..., xpu_send_list: _Optional[_Iterable[str]] = ..., xpu_recv_list: _Optional[_Iterable[str]] = ..., xpu_start_idx: _Optional[int] = ..., xpu_end_idx: _Optional[int] = ..., use_ps_gpu: bool = ..., user_define_dump_filename: _Optional[str] = ..., scale_sparse_gradient_with_batch_size: bool = ..., trainers: _Optional[_Iterable[int]] = ..., trainer_id: _Optional[int] = ..., fleet_desc: _Optional[bytes] = ..., is_dump_in_simple_mode: bool = ..., dump_fields_mode: _Optional[str] = ..., dump_num_decimals: _Optional[int] = ..., hogwild_param: _Optional[_Union[HogwildWorkerParameter, _Mapping]] = ..., pull_dense_param: _Optional[_Union[PullDenseWorkerParameter, _Mapping]] = ..., downpour_param: _Optional[_Union[DownpourWorkerParameter, _Mapping]] = ..., section_param: _Optional[bytes] = ..., heter_section_param: _Optional[bytes] = ..., data_desc: _Optional[_Union[DataFeedDesc, _Mapping]] = ...) -> None: ...

class FetchConfig(_message.Message):
    __slots__ = ("fetch_var_names", "fetch_var_str_format", "print_period", "method")
    class Method(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PRINT: _ClassVar[FetchConfig.Method]
    PRINT: FetchConfig.Method
    FETCH_VAR_NAMES_FIELD_NUMBER: _ClassVar[int]
    FETCH_VAR_STR_FORMAT_FIELD_NUMBER: _ClassVar[int]
    PRINT_PERIOD_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    fetch_var_names: _containers.RepeatedScalarFieldContainer[str]
    fetch_var_str_format: _containers.RepeatedScalarFieldContainer[str]
    print_period: int
    method: FetchConfig.Method
    def __init__(self, fetch_var_names: _Optional[_Iterable[str]] = ..., fetch_var_str_format: _Optional[_Iterable[str]] = ..., print_period: _Optional[int] = ..., method: _Optional[_Union[FetchConfig.Method, str]] = ...) -> None: ...

class CopyTableConfig(_message.Message):
    __slots__ = ("need_copy", "batch_num", "src_sparse_tables", "dest_sparse_tables", "src_dense_tables", "dest_dense_tables", "src_var_list", "dest_var_list", "dense_pull_after_copy", "sparse_copy_by_feasign", "enable_dependency", "table_denpendency_map")
    NEED_COPY_FIELD_NUMBER: _ClassVar[int]
    BATCH_NUM_FIELD_NUMBER: _ClassVar[int]
    SRC_SPARSE_TABLES_FIELD_NUMBER: _ClassVar[int]
    DEST_SPARSE_TABLES_FIELD_NUMBER: _ClassVar[int]
    SRC_DENSE_TABLES_FIELD_NUMBER: _ClassVar[int]
    DEST_DENSE_TABLES_FIELD_NUMBER: _ClassVar[int]
    SRC_VAR_LIST_FIELD_NUMBER: _ClassVar[int]
    DEST_VAR_LIST_FIELD_NUMBER: _ClassVar[int]
    DENSE_PULL_AFTER_COPY_FIELD_NUMBER: _ClassVar[int]
    SPARSE_COPY_BY_FEASIGN_FIELD_NUMBER: _ClassVar[int]
    ENABLE_DEPENDENCY_FIELD_NUMBER: _ClassVar[int]
    TABLE_DENPENDENCY_MAP_FIELD_NUMBER: _ClassVar[int]
    need_copy: bool
    batch_num: int
    src_sparse_tables: _containers.RepeatedScalarFieldContainer[int]
    dest_sparse_tables: _containers.RepeatedScalarFieldContainer[int]
    src_dense_tables: _containers.RepeatedScalarFieldContainer[int]
    dest_dense_tables: _containers.RepeatedScalarFieldContainer[int]
    src_var_list: _containers.RepeatedScalarFieldContainer[str]
    dest_var_list: _containers.RepeatedScalarFieldContainer[str]
    dense_pull_after_copy: bool
    sparse_copy_by_feasign: bool
    enable_dependency: bool
    table_denpendency_map: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, need_copy: bool = ..., batch_num: _Optional[int] = ..., src_sparse_tables: _Optional[_Iterable[int]] = ..., dest_sparse_tables: _Optional[_Iterable[int]] = ..., src_dense_tables: _Optional[_Iterable[int]] = ..., dest_dense_tables: _Optional[_Iterable[int]] = ..., src_var_list: _Optional[_Iterable[str]] = ..., dest_var_list: _Optional[_Iterable[str]] = ..., dense_pull_after_copy: bool = ..., sparse_copy_by_feasign: bool = ..., enable_dependency: bool = ..., table_denpendency_map: _Optional[_Iterable[bytes]] = ...) -> None: ...

class AdjustInsWeightConfig(_message.Message):
    __slots__ = ("need_adjust", "nid_slot", "nid_adjw_threshold", "nid_adjw_ratio", "ins_weight_slot")
    NEED_ADJUST_FIELD_NUMBER: _ClassVar[int]
    NID_SLOT_FIELD_NUMBER: _ClassVar[int]
    NID_ADJW_THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    NID_ADJW_RATIO_FIELD_NUMBER: _ClassVar[int]
    INS_WEIGHT_SLOT_FIELD_NUMBER: _ClassVar[int]
    need_adjust: bool
    nid_slot: str
    nid_adjw_threshold: float
    nid_adjw_ratio: float
    ins_weight_slot: str
    def __init__(self, need_adjust: bool = ..., nid_slot: _Optional[str] = ..., nid_adjw_threshold: _Optional[float] = ..., nid_adjw_ratio: _Optional[float] = ..., ins_weight_slot: _Optional[str] = ...) -> None: ...

class HogwildWorkerParameter(_message.Message):
    __slots__ = ("skip_ops", "stat_var_names")
    SKIP_OPS_FIELD_NUMBER: _ClassVar[int]
    STAT_VAR_NAMES_FIELD_NUMBER: _ClassVar[int]
    skip_ops: _containers.RepeatedScalarFieldContainer[str]
    stat_var_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, skip_ops: _Optional[_Iterable[str]] = ..., stat_var_names: _Optional[_Iterable[str]] = ...) -> None: ...

class PullDenseWorkerParameter(_message.Message):
    __slots__ = ("dense_table",)
    DENSE_TABLE_FIELD_NUMBER: _ClassVar[int]
    dense_table: _containers.RepeatedCompositeFieldContainer[TableParameter]
    def __init__(self, dense_table: _Optional[_Iterable[_Union[TableParameter, _Mapping]]] = ...) -> None: ...

class DownpourWorkerParameter(_message.Message):
    __slots__ = ("sparse_table", "dense_table", "program_config", "push_sparse", "push_dense", "stat_var_names")
    SPARSE_TABLE_FIELD_NUMBER: _ClassVar[int]
    DENSE_TABLE_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_CONFIG_FIELD_NUMBER: _ClassVar[int]
    PUSH_SPARSE_FIELD_NUMBER: _ClassVar[int]
    PUSH_DENSE_FIELD_NUMBER: _ClassVar[int]
    STAT_VAR_NAMES_FIELD_NUMBER: _ClassVar[int]
    sparse_table: _containers.RepeatedCompositeFieldContainer[TableParameter]
    dense_table: _containers.RepeatedCompositeFieldContainer[TableParameter]
    program_config: _containers.RepeatedCompositeFieldContainer[ProgramConfig]
    push_sparse: bool
    push_dense: bool
    stat_var_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, sparse_table: _Optional[_Iterable[_Union[TableParameter, _Mapping]]] = ..., dense_table: _Optional[_Iterable[_Union[TableParameter, _Mapping]]] = ..., program_config: _Optional[_Iterable[_Union[ProgramConfig, _Mapping]]] = ..., push_sparse: bool = ..., push_dense: bool = ..., stat_var_names: _Optional[_Iterable[str]] = ...) -> None: ...

class ProgramConfig(_message.Message):
    __slots__ = ("partial_pushdense_condtable_map",)
    PARTIAL_PUSHDENSE_CONDTABLE_MAP_FIELD_NUMBER: _ClassVar[int]
    partial_pushdense_condtable_map: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, partial_pushdense_condtable_map: _Optional[_Iterable[bytes]] = ...) -> None: ...

class TableParameter(_message.Message):
    __slots__ = ("is_local", "is_async", "async_wait_op_name")
    IS_LOCAL_FIELD_NUMBER: _ClassVar[int]
    IS_ASYNC_FIELD_NUMBER: _ClassVar[int]
    ASYNC_WAIT_OP_NAME_FIELD_NUMBER: _ClassVar[int]
    is_local: bool
    is_async: bool
    async_wait_op_name: str
    def __init__(self, is_local: bool = ..., is_async: bool = ..., async_wait_op_name: _Optional[str] = ...) -> None: ...

class DataFeedDesc(_message.Message):
    __slots__ = ("multi_slot_desc", "rank_offset", "pv_batch_size", "input_type", "so_parser_name", "graph_config")
    MULTI_SLOT_DESC_FIELD_NUMBER: _ClassVar[int]
    RANK_OFFSET_FIELD_NUMBER: _ClassVar[int]
    PV_BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    INPUT_TYPE_FIELD_NUMBER: _ClassVar[int]
    SO_PARSER_NAME_FIELD_NUMBER: _ClassVar[int]
    GRAPH_CONFIG_FIELD_NUMBER: _ClassVar[int]
    multi_slot_desc: MultiSlotDesc
    rank_offset: str
    pv_batch_size: int
    input_type: int
    so_parser_name: str
    graph_config: bytes
    def __init__(self, multi_slot_desc: _Optional[_Union[MultiSlotDesc, _Mapping]] = ..., rank_offset: _Optional[str] = ..., pv_batch_size: _Optional[int] = ..., input_type: _Optional[int] = ..., so_parser_name: _Optional[str] = ..., graph_config: _Optional[bytes] = ...) -> None: ...

class MultiSlotDesc(_message.Message):
    __slots__ = ("uid_slot",)
    UID_SLOT_FIELD_NUMBER: _ClassVar[int]
    uid_slot: str
    def __init__(self, uid_slot: _Optional[str] = ...) -> None: ...
