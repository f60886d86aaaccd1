"""MNIST and CIFAR-10, as they are distributed, to kvfiles."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import IO

import numpy as np

from ...protos.errors import InputError
from ...protos.records_pb2 import Record, RecordProto
from ..sources import open_bytes
from .stores import write_kvfile
from .writers import open_atomic

_IDX_IMAGES = b"\0\0\x08\x03"
_IDX_LABELS = b"\0\0\x08\x01"
_CIFAR_SHAPE = (3, 32, 32)
_CIFAR_CLASSES = 10
_MOST_PIXELS = 1 << 24


def convert(paths: Sequence[str], out: str, *, mean: str | None = None, wrapped: bool = False) -> int:
    """Write one idx file of images with its labels, or any CIFAR-10 batches, to a new kvfile. Returns the count.

    `mean` is where to write the mean image. With `wrapped`, both files take the forms that kShardData and kRGBImage
    read, and `out` is the folder for `shard.dat`.
    """
    if mean and os.path.abspath(mean) == os.path.abspath(out):
        raise InputError(f"{out} cannot hold both the records and their mean; choose two names")
    count = 0
    total = np.zeros(1)
    shape = []
    with ExitStack() as files:
        store = files.enter_context(_new_file(os.path.join(out, "shard.dat") if wrapped else out))
        mean_file = files.enter_context(_new_file(mean)) if mean else None
        for key, image in _images(paths):
            write_kvfile(store, [(key, (Record(image=image) if wrapped else image).SerializeToString())])
            count += 1
            total = total + np.frombuffer(image.pixel, np.uint8)
            shape = list(image.shape)
        if not count:
            raise InputError(f"{', '.join(paths)}: there are no images")
        if mean_file is not None:
            average = RecordProto(shape=shape, data=(total / count).tolist()).SerializeToString()
            if wrapped:
                mean_file.write(average)
            else:
                write_kvfile(mean_file, [(b"mean", average)])
    return count


def _new_file(path: str) -> AbstractContextManager[IO[bytes]]:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists; remove it, or choose another name")
    return open_atomic(path)


def _images(paths: Sequence[str]) -> Iterator[tuple[bytes, RecordProto]]:
    """Yield each image with the key that SINGA's own converters give it."""
    by_magic = {}
    for path in paths:
        with open_bytes(path) as file:
            by_magic[file.read(4)] = path
    if not by_magic.keys() & {_IDX_IMAGES, _IDX_LABELS}:
        images: Iterator[RecordProto] = (image for path in paths for image in _cifar(path))
        key = b"%05d"
    elif len(paths) == 2 and by_magic.keys() == {_IDX_IMAGES, _IDX_LABELS}:
        images = _idx(by_magic[_IDX_IMAGES], by_magic[_IDX_LABELS])
        key = b"%08d"
    else:
        raise InputError(f"{', '.join(paths)}: give exactly two idx files, one of images and one of their labels")
    return ((key % index, image) for index, image in enumerate(images))


def _idx(images_path: str, labels_path: str) -> Iterator[RecordProto]:
    with open_bytes(labels_path) as file:
        (declared,) = struct.unpack(">4xI", _exactly(file, 8, labels_path))
        labels = file.read()
    if len(labels) != declared:
        raise InputError(f"{labels_path} declares {declared:,} labels but holds {len(labels):,}")
    with open_bytes(images_path) as file:
        count, *shape = struct.unpack(">4xIII", _exactly(file, 16, images_path))
        if count != declared:
            raise InputError(f"{images_path} has {count:,} images, but {labels_path} has {declared:,} labels")
        if not 0 < math.prod(shape) <= _MOST_PIXELS:
            raise InputError(f"{images_path}: images of the shape {shape} are empty, or past {_MOST_PIXELS:,} pixels")
        for label in labels:
            yield RecordProto(shape=shape, label=label, pixel=_exactly(file, math.prod(shape), images_path))


def _cifar(path: str) -> Iterator[RecordProto]:
    with open_bytes(path) as file:
        while label := file.read(1):
            if label[0] >= _CIFAR_CLASSES:
                raise InputError(f"{path}, offset {file.tell() - 1}: this is neither an idx file nor a CIFAR-10 batch")
            yield RecordProto(shape=_CIFAR_SHAPE, label=label[0], pixel=_exactly(file, math.prod(_CIFAR_SHAPE), path))


def _exactly(file: IO[bytes], size: int, path: str) -> bytes:
    """Read `size` bytes. Raises InputError if the file ends first."""
    content = file.read(size)
    if len(content) < size:
        raise InputError(f"{path} is cut short at offset {file.tell()}")
    return content
