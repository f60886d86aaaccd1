from rayps.protos import param_pb2 as _param_pb2
from rayps.protos import updater_pb2 as _updater_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SparseTableProto(_message.Message):
    __slots__ = ("name", "updater", "init", "dim", "seed", "counters", "geo_trainers", "admit_count", "admit_probability", "eviction", "precision", "wire_precision")
    class Precision(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        FLOAT32: _ClassVar[SparseTableProto.Precision]
        FLOAT16: _ClassVar[SparseTableProto.Precision]
        BFLOAT16: _ClassVar[SparseTableProto.Precision]
    FLOAT32: SparseTableProto.Precision
    FLOAT16: SparseTableProto.Precision
    BFLOAT16: SparseTableProto.Precision
    NAME_FIELD_NUMBER: _ClassVar[int]
    UPDATER_FIELD_NUMBER: _ClassVar[int]
    INIT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    COUNTERS_FIELD_NUMBER: _ClassVar[int]
    GEO_TRAINERS_FIELD_NUMBER: _ClassVar[int]
    ADMIT_COUNT_FIELD_NUMBER: _ClassVar[int]
    ADMIT_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    EVICTION_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    WIRE_PRECISION_FIELD_NUMBER: _ClassVar[int]
    name: str
    updater: _updater_pb2.UpdaterProto
    init: _param_pb2.ParamGenProto
    dim: int
    seed: int
    counters: bool
    geo_trainers: int
    admit_count: int
    admit_probability: float
    eviction: EvictionProto
    precision: SparseTableProto.Precision
    wire_precision: SparseTableProto.Precision
    def __init__(self, name: _Optional[str] = ..., updater: _Optional[_Union[_updater_pb2.UpdaterProto, _Mapping]] = ..., init: _Optional[_Union[_param_pb2.ParamGenProto, _Mapping]] = ..., dim: _Optional[int] = ..., seed: _Optional[int] = ..., counters: bool = ..., geo_trainers: _Optional[int] = ..., admit_count: _Optional[int] = ..., admit_probability: _Optional[float] = ..., eviction: _Optional[_Union[EvictionProto, _Mapping]] = ..., precision: _Optional[_Union[SparseTableProto.Precision, str]] = ..., wire_precision: _Optional[_Union[SparseTableProto.Precision, str]] = ...) -> None: ...

class EvictionProto(_message.Message):
    __slots__ = ("max_idle_updates", "memory_bytes", "automatic", "disk", "delete_threshold", "show_click_decay_rate", "nonclk_coeff", "click_coeff", "updates_per_day")
    MAX_IDLE_UPDATES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    AUTOMATIC_FIELD_NUMBER: _ClassVar[int]
    DISK_FIELD_NUMBER: _ClassVar[int]
    DELETE_THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    SHOW_CLICK_DECAY_RATE_FIELD_NUMBER: _ClassVar[int]
    NONCLK_COEFF_FIELD_NUMBER: _ClassVar[int]
    CLICK_COEFF_FIELD_NUMBER: _ClassVar[int]
    UPDATES_PER_DAY_FIELD_NUMBER: _ClassVar[int]
    max_idle_updates: int
    memory_bytes: int
    automatic: bool
    disk: str
    delete_threshold: float
    show_click_decay_rate: float
    nonclk_coeff: float
    click_coeff: float
    updates_per_day: int
    def __init__(self, max_idle_updates: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., automatic: bool = ..., disk: _Optional[str] = ..., delete_threshold: _Optional[float] = ..., show_click_decay_rate: _Optional[float] = ..., nonclk_coeff: _Optional[float] = ..., click_coeff: _Optional[float] = ..., updates_per_day: _Optional[int] = ...) -> None: ...

class DenseTableProto(_message.Message):
    __slots__ = ("name", "updater", "param")
    class Param(_message.Message):
        __slots__ = ("name", "shape", "lr_scale", "wd_scale", "assigned")
        NAME_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        LR_SCALE_FIELD_NUMBER: _ClassVar[int]
        WD_SCALE_FIELD_NUMBER: _ClassVar[int]
        ASSIGNED_FIELD_NUMBER: _ClassVar[int]
        name: str
        shape: _containers.RepeatedScalarFieldContainer[int]
        lr_scale: float
        wd_scale: float
        assigned: bool
        def __init__(self, name: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., lr_scale: _Optional[float] = ..., wd_scale: _Optional[float] = ..., assigned: bool = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    UPDATER_FIELD_NUMBER: _ClassVar[int]
    PARAM_FIELD_NUMBER: _ClassVar[int]
    name: str
    updater: _updater_pb2.UpdaterProto
    param: _containers.RepeatedCompositeFieldContainer[DenseTableProto.Param]
    def __init__(self, name: _Optional[str] = ..., updater: _Optional[_Union[_updater_pb2.UpdaterProto, _Mapping]] = ..., param: _Optional[_Iterable[_Union[DenseTableProto.Param, _Mapping]]] = ...) -> None: ...
