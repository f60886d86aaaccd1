"""SINGA's own checkpoint files, which hold params by name. Job files chain through them."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.records_pb2 import BlobProtos
from ...tables.filesystem.path import StoragePath

FOLDER = "checkpoint"
_MOST_BYTES = 1 << 29  # SINGA's limit

Params = dict[str, NDArray[np.float32]]


def write_params(run: str, step: int, params: Mapping[str, NDArray[np.float32]]) -> None:
    """Write a step's params in SINGA's format, below a run's folder."""
    if sum(value.nbytes for value in params.values()) > _MOST_BYTES:
        return
    blobs = BlobProtos(name=list(params), version=[step] * len(params))
    for value in params.values():
        blobs.blob.add(shape=value.shape, data=value.ravel().tolist())
    place = StoragePath(run).join(FOLDER)
    place.create()
    place.write_atomic(f"step{step}-worker0", blobs.SerializeToString())


def read_params(path: str) -> Params:
    """Read one of SINGA's checkpoint files. Raises InputError if it is not one."""
    folder = StoragePath(path).join("..")
    name = StoragePath(path).path.rpartition("/")[2]
    if not folder.has_file(name):
        others = ", ".join(sorted(folder.names())[:8])
        raise InputError(f"checkpoint_path {path} is missing" + (f"; beside it are {others}" if others else ""))
    try:
        blobs = BlobProtos.FromString(folder.read(name))
    except DecodeError:
        raise InputError(f"checkpoint_path {path} is cut short, or is not a SINGA checkpoint") from None
    if len(blobs.name) != len(blobs.blob) or any(math.prod(blob.shape) != len(blob.data) for blob in blobs.blob):
        raise InputError(f"checkpoint_path {path} is damaged: its names, shapes and values do not agree")
    values = [np.array(blob.data, np.float32).reshape(blob.shape) for blob in blobs.blob]
    return {name.removeprefix("0#"): value for name, value in zip(blobs.name, values, strict=True)}
