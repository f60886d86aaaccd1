from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class InputProto(_message.Message):
    __slots__ = ("train", "test", "format", "label", "dense", "ignore", "batch", "passes", "shuffle", "skip_bad_rows", "bucket_numbers", "category", "weight", "group", "regression", "multi_valued", "holdout", "unlabelled", "full_divisor", "validation", "header", "separator", "share", "sequence", "sequence_length", "item", "validates", "train_folders", "dropped", "task", "pretrained", "follow", "settle_seconds", "from_iterable", "column")
    TRAIN_FIELD_NUMBER: _ClassVar[int]
    TEST_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    DENSE_FIELD_NUMBER: _ClassVar[int]
    IGNORE_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    PASSES_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    SKIP_BAD_ROWS_FIELD_NUMBER: _ClassVar[int]
    BUCKET_NUMBERS_FIELD_NUMBER: _ClassVar[int]
    CATEGORY_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    REGRESSION_FIELD_NUMBER: _ClassVar[int]
    MULTI_VALUED_FIELD_NUMBER: _ClassVar[int]
    HOLDOUT_FIELD_NUMBER: _ClassVar[int]
    UNLABELLED_FIELD_NUMBER: _ClassVar[int]
    FULL_DIVISOR_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    SEPARATOR_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_LENGTH_FIELD_NUMBER: _ClassVar[int]
    ITEM_FIELD_NUMBER: _ClassVar[int]
    VALIDATES_FIELD_NUMBER: _ClassVar[int]
    TRAIN_FOLDERS_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    PRETRAINED_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    SETTLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    FROM_ITERABLE_FIELD_NUMBER: _ClassVar[int]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    train: _containers.RepeatedScalarFieldContainer[str]
    test: _containers.RepeatedScalarFieldContainer[str]
    format: str
    label: str
    dense: _containers.RepeatedScalarFieldContainer[str]
    ignore: _containers.RepeatedScalarFieldContainer[str]
    batch: int
    passes: int
    shuffle: bool
    skip_bad_rows: bool
    bucket_numbers: bool
    category: _containers.RepeatedScalarFieldContainer[str]
    weight: str
    group: str
    regression: bool
    multi_valued: _containers.RepeatedScalarFieldContainer[str]
    holdout: float
    unlabelled: bool
    full_divisor: bool
    validation: _containers.RepeatedScalarFieldContainer[str]
    header: _containers.RepeatedScalarFieldContainer[str]
    separator: str
    share: _containers.RepeatedCompositeFieldContainer[ColumnSet]
    sequence: _containers.RepeatedScalarFieldContainer[str]
    sequence_length: int
    item: _containers.RepeatedScalarFieldContainer[str]
    validates: bool
    train_folders: _containers.RepeatedScalarFieldContainer[str]
    dropped: _containers.RepeatedScalarFieldContainer[str]
    task: _containers.RepeatedCompositeFieldContainer[Task]
    pretrained: _containers.RepeatedCompositeFieldContainer[Pretrained]
    follow: bool
    settle_seconds: float
    from_iterable: bool
    column: _containers.RepeatedCompositeFieldContainer[Column]
    def __init__(self, train: _Optional[_Iterable[str]] = ..., test: _Optional[_Iterable[str]] = ..., format: _Optional[str] = ..., label: _Optional[str] = ..., dense: _Optional[_Iterable[str]] = ..., ignore: _Optional[_Iterable[str]] = ..., batch: _Optional[int] = ..., passes: _Optional[int] = ..., shuffle: bool = ..., skip_bad_rows: bool = ..., bucket_numbers: bool = ..., category: _Optional[_Iterable[str]] = ..., weight: _Optional[str] = ..., group: _Optional[str] = ..., regression: bool = ..., multi_valued: _Optional[_Iterable[str]] = ..., holdout: _Optional[float] = ..., unlabelled: bool = ..., full_divisor: bool = ..., validation: _Optional[_Iterable[str]] = ..., header: _Optional[_Iterable[str]] = ..., separator: _Optional[str] = ..., share: _Optional[_Iterable[_Union[ColumnSet, _Mapping]]] = ..., sequence: _Optional[_Iterable[str]] = ..., sequence_length: _Optional[int] = ..., item: _Optional[_Iterable[str]] = ..., validates: bool = ..., train_folders: _Optional[_Iterable[str]] = ..., dropped: _Optional[_Iterable[str]] = ..., task: _Optional[_Iterable[_Union[Task, _Mapping]]] = ..., pretrained: _Optional[_Iterable[_Union[Pretrained, _Mapping]]] = ..., follow: bool = ..., settle_seconds: _Optional[float] = ..., from_iterable: bool = ..., column: _Optional[_Iterable[_Union[Column, _Mapping]]] = ...) -> None: ...

class ColumnSet(_message.Message):
    __slots__ = ("column",)
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    column: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, column: _Optional[_Iterable[str]] = ...) -> None: ...

class Task(_message.Message):
    __slots__ = ("label", "regression")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    REGRESSION_FIELD_NUMBER: _ClassVar[int]
    label: str
    regression: bool
    def __init__(self, label: _Optional[str] = ..., regression: bool = ...) -> None: ...

class Pretrained(_message.Message):
    __slots__ = ("column", "path")
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    column: str
    path: str
    def __init__(self, column: _Optional[str] = ..., path: _Optional[str] = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ("name", "role", "warning", "may_be_absent", "provisional", "floats", "separator", "shares", "sequence_length", "unseen_share", "key_rule", "weight_mark", "scaled_index", "divisor", "time_part", "label_number", "regression", "mean", "mean_count", "width", "scaling", "unit", "center", "spread", "edge", "seconds")
    class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ignored: _ClassVar[Column.Role]
        label: _ClassVar[Column.Role]
        category: _ClassVar[Column.Role]
        number: _ClassVar[Column.Role]
        weight: _ClassVar[Column.Role]
        time: _ClassVar[Column.Role]
    ignored: Column.Role
    label: Column.Role
    category: Column.Role
    number: Column.Role
    weight: Column.Role
    time: Column.Role
    class KeyRule(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        by_text: _ClassVar[Column.KeyRule]
        by_value: _ClassVar[Column.KeyRule]
    by_text: Column.KeyRule
    by_value: Column.KeyRule
    class TimePart(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        hour: _ClassVar[Column.TimePart]
        weekday: _ClassVar[Column.TimePart]
    hour: Column.TimePart
    weekday: Column.TimePart
    class Scaling(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        none: _ClassVar[Column.Scaling]
        log_count: _ClassVar[Column.Scaling]
        standard: _ClassVar[Column.Scaling]
        log_standard: _ClassVar[Column.Scaling]
    none: Column.Scaling
    log_count: Column.Scaling
    standard: Column.Scaling
    log_standard: Column.Scaling
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    WARNING_FIELD_NUMBER: _ClassVar[int]
    MAY_BE_ABSENT_FIELD_NUMBER: _ClassVar[int]
    PROVISIONAL_FIELD_NUMBER: _ClassVar[int]
    FLOATS_FIELD_NUMBER: _ClassVar[int]
    SEPARATOR_FIELD_NUMBER: _ClassVar[int]
    SHARES_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_LENGTH_FIELD_NUMBER: _ClassVar[int]
    UNSEEN_SHARE_FIELD_NUMBER: _ClassVar[int]
    KEY_RULE_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_MARK_FIELD_NUMBER: _ClassVar[int]
    SCALED_INDEX_FIELD_NUMBER: _ClassVar[int]
    DIVISOR_FIELD_NUMBER: _ClassVar[int]
    TIME_PART_FIELD_NUMBER: _ClassVar[int]
    LABEL_NUMBER_FIELD_NUMBER: _ClassVar[int]
    REGRESSION_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    MEAN_COUNT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    SCALING_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    CENTER_FIELD_NUMBER: _ClassVar[int]
    SPREAD_FIELD_NUMBER: _ClassVar[int]
    EDGE_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    role: Column.Role
    warning: _containers.RepeatedScalarFieldContainer[str]
    may_be_absent: bool
    provisional: bool
    floats: bool
    separator: str
    shares: str
    sequence_length: int
    unseen_share: float
    key_rule: Column.KeyRule
    weight_mark: str
    scaled_index: _containers.RepeatedScalarFieldContainer[int]
    divisor: _containers.RepeatedScalarFieldContainer[float]
    time_part: _containers.RepeatedScalarFieldContainer[Column.TimePart]
    label_number: int
    regression: bool
    mean: float
    mean_count: float
    width: int
    scaling: Column.Scaling
    unit: float
    center: float
    spread: float
    edge: _containers.RepeatedScalarFieldContainer[float]
    seconds: bool
    def __init__(self, name: _Optional[str] = ..., role: _Optional[_Union[Column.Role, str]] = ..., warning: _Optional[_Iterable[str]] = ..., may_be_absent: bool = ..., provisional: bool = ..., floats: bool = ..., separator: _Optional[str] = ..., shares: _Optional[str] = ..., sequence_length: _Optional[int] = ..., unseen_share: _Optional[float] = ..., key_rule: _Optional[_Union[Column.KeyRule, str]] = ..., weight_mark: _Optional[str] = ..., scaled_index: _Optional[_Iterable[int]] = ..., divisor: _Optional[_Iterable[float]] = ..., time_part: _Optional[_Iterable[_Union[Column.TimePart, str]]] = ..., label_number: _Optional[int] = ..., regression: bool = ..., mean: _Optional[float] = ..., mean_count: _Optional[float] = ..., width: _Optional[int] = ..., scaling: _Optional[_Union[Column.Scaling, str]] = ..., unit: _Optional[float] = ..., center: _Optional[float] = ..., spread: _Optional[float] = ..., edge: _Optional[_Iterable[float]] = ..., seconds: bool = ...) -> None: ...
