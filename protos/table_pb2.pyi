from rayps.protos import param_pb2 as _param_pb2
from rayps.protos import updater_pb2 as _updater_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SparseTableProto(_message.Message):
    __slots__ = ("name", "updater", "init", "dim", "seed", "counters", "geo_trainers")
    NAME_FIELD_NUMBER: _ClassVar[int]
    UPDATER_FIELD_NUMBER: _ClassVar[int]
    INIT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    COUNTERS_FIELD_NUMBER: _ClassVar[int]
    GEO_TRAINERS_FIELD_NUMBER: _ClassVar[int]
    name: str
    updater: _updater_pb2.UpdaterProto
    init: _param_pb2.ParamGenProto
    dim: int
    seed: int
    counters: bool
    geo_trainers: int
    def __init__(self, name: _Optional[str] = ..., updater: _Optional[_Union[_updater_pb2.UpdaterProto, _Mapping]] = ..., init: _Optional[_Union[_param_pb2.ParamGenProto, _Mapping]] = ..., dim: _Optional[int] = ..., seed: _Optional[int] = ..., counters: bool = ..., geo_trainers: _Optional[int] = ...) -> None: ...

class DenseTableProto(_message.Message):
    __slots__ = ("name", "updater", "param")
    class Param(_message.Message):
        __slots__ = ("name", "shape", "lr_scale", "wd_scale")
        NAME_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        LR_SCALE_FIELD_NUMBER: _ClassVar[int]
        WD_SCALE_FIELD_NUMBER: _ClassVar[int]
        name: str
        shape: _containers.RepeatedScalarFieldContainer[int]
        lr_scale: float
        wd_scale: float
        def __init__(self, name: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., lr_scale: _Optional[float] = ..., wd_scale: _Optional[float] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    UPDATER_FIELD_NUMBER: _ClassVar[int]
    PARAM_FIELD_NUMBER: _ClassVar[int]
    name: str
    updater: _updater_pb2.UpdaterProto
    param: _containers.RepeatedCompositeFieldContainer[DenseTableProto.Param]
    def __init__(self, name: _Optional[str] = ..., updater: _Optional[_Union[_updater_pb2.UpdaterProto, _Mapping]] = ..., param: _Optional[_Iterable[_Union[DenseTableProto.Param, _Mapping]]] = ...) -> None: ...
