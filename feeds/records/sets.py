"""A store's values as examples: features and a class, read in runs that wrap round."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.net_pb2 import StoreProto
from ...protos.records_pb2 import CaffeBlob, CaffeDatum, Record, RecordProto
from ...protos.utf8 import decode_text
from ..batch import Batch
from ..limits import LARGEST_VALUE
from .stores import BACKENDS, KvFile, Lmdb, Store, opened

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Example:
    """One decoded record: its features, flat, with their shape if the record gives one, and its class."""

    features: NDArray[np.uint8] | Floats
    label: int
    shape: tuple[int, ...]


class RecordSet:
    """A store's examples, which must all have `shape`: the one given or, by default, the first example's."""

    def __init__(self, store: Store, decode: Callable[[bytes], Example], shape: tuple[int, ...] = ()) -> None:
        if not len(store):
            raise InputError(f"{store.path} holds no records")
        self._store = store
        self._decode = decode
        first = self._example(0, store.values(0, 1)[0])
        self.shape = shape or first.shape or (len(first.features),)
        self._checked(0, first)

    def __len__(self) -> int:
        return len(self._store)

    def read(self, start: int, count: int) -> Batch:
        """Read `count` examples from number `start` on, going round to the first after the last.

        `dense` is [count, features], as stored, and `labels` holds the classes. A bad record raises InputError.
        """
        dense = np.empty((count, math.prod(self.shape)), np.float32)
        labels = np.empty(count, np.float32)
        row = 0
        while row < count:
            first = (start + row) % len(self)
            for index, value in enumerate(self._store.values(first, min(first + count - row, len(self))), first):
                example = self._checked(index, self._example(index, value))
                dense[row] = example.features
                labels[row] = example.label
                row += 1
        return Batch(dense, np.empty(0, np.uint64), 0, labels=labels)

    def _example(self, index: int, value: bytes) -> Example:
        try:
            return self._decode(value)
        except DecodeError:
            raise InputError(f"{self._store.locate(index)}: the record is corrupt, or of another kind") from None
        except ValueError as error:
            raise InputError(f"{self._store.locate(index)}: {error}") from None

    def _checked(self, index: int, example: Example) -> Example:
        found = len(example.features)
        if found != math.prod(self.shape) or min(self.shape) < 1:
            raise InputError(f"{self._store.locate(index)}: {found} features do not make the shape {list(self.shape)}")
        return example


def open_store(conf: StoreProto, *, csv: bool = False) -> RecordSet:
    """Open what a kRecordInput layer reads or, with `csv`, a kCSVInput layer."""
    if conf.encoded:
        raise InputError(f"{conf.path}: rayps does not decode JPEG or PNG records; store the pixels and unset encoded")
    return _open(conf, conf.path, csv, conf.has_label, tuple(conf.shape))


def open_shard(path: str) -> RecordSet:
    """Open what a kShardData layer reads: a kvfile, or a folder with `shard.dat`, of wrapped records."""
    return RecordSet(KvFile(path), lambda value: _from_record(Record.FromString(value).image))


def open_lmdb(path: str) -> RecordSet:
    """Open what a kLMDBData layer reads: a database written for Caffe."""
    return RecordSet(Lmdb(path), _from_datum)


def mean_and_std(conf: StoreProto, shape: tuple[int, ...], *, csv: bool = False) -> tuple[Floats, Floats]:
    """Return what to subtract from each feature, and what to divide it by then. Both are flat.

    They come from a file, else from the one value in `conf`, else they are 0 and 1.
    """

    def per_feature(path: str, value: float) -> Floats:
        if path:
            return np.array(_open(conf, path, csv, False, shape).read(0, 1).dense[0])
        return np.full(math.prod(shape), value, np.float32)

    mean = per_feature(conf.mean_file, conf.mean_value)
    std = per_feature(conf.std_file, conf.std_value if conf.HasField("std_value") else 1)
    if not (std.all() and np.isfinite(std).all() and np.isfinite(mean).all()):
        raise InputError(
            f"{conf.std_file or conf.path}: means must be finite, and standard deviations finite and not 0"
        )
    return mean, std


def image_mean(path: str, shape: tuple[int, ...]) -> Floats:
    """Read a kRGBImage layer's `meanfile`, flat: a bare record or, if the path has "binaryproto", a Caffe blob."""
    with opened(path) as file:
        content = file.read(8 * math.prod(shape) + 1024)
    try:
        mean = _floats((CaffeBlob if "binaryproto" in path else RecordProto).FromString(content).data)
    except (DecodeError, ValueError):
        mean = np.empty(0, np.float32)
    if len(mean) != math.prod(shape):
        raise InputError(f"{path} is not the mean of images of the shape {list(shape)}; `rayps convert` can make one")
    return mean


def _open(conf: StoreProto, path: str, csv: bool, has_label: bool, shape: tuple[int, ...]) -> RecordSet:
    backend = conf.backend or ("textfile" if csv else "kvfile")
    if backend not in BACKENDS:
        raise InputError(f"{path}: there is no backend {backend!r}; choose from {', '.join(BACKENDS)}")
    if csv:
        fields = re.compile(f"[^{re.escape(conf.separator)}\\s]+")
        return RecordSet(BACKENDS[backend](path), partial(_from_line, fields, has_label), shape)
    return RecordSet(BACKENDS[backend](path), lambda value: _from_record(RecordProto.FromString(value)), shape)


def _floats(values: object) -> Floats:
    numbers = np.array(values, np.float64)
    if not (abs(numbers) <= LARGEST_VALUE).all():
        raise ValueError(f"a feature is not a number between -{LARGEST_VALUE:g} and {LARGEST_VALUE:g}")
    return numbers.astype(np.float32)


def _from_record(record: RecordProto) -> Example:
    features = _floats(record.data) if record.data else np.frombuffer(record.pixel, np.uint8)
    if not len(features):
        raise ValueError("the record has no features; kShardData reads wrapped records, and kRecordInput bare ones")
    return Example(features, record.label, tuple(record.shape))


def _from_datum(value: bytes) -> Example:
    datum = CaffeDatum.FromString(value)
    if datum.encoded:
        raise ValueError("rayps does not decode JPEG or PNG records; store the pixels")
    features = _floats(datum.float_data) if datum.float_data else np.frombuffer(datum.data, np.uint8)
    return Example(features, datum.label, (datum.channels, datum.height, datum.width))


def _from_line(fields: re.Pattern[str], has_label: bool, value: bytes) -> Example:
    numbers = _floats(fields.findall(decode_text(value)))
    if has_label and not (len(numbers) and numbers[0].is_integer()):
        raise ValueError("the line does not start with an integer label")
    return Example(numbers[has_label:], int(numbers[0]) if has_label else 0, ())
