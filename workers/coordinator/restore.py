"""What the tables hold before the first step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...nets.transfer import transferred
from ...protos.errors import InputError
from ...protos.updater_pb2 import PARAMETER_VALUE
from ...tables.files.dense_files import read_served_dense
from ...tables.filesystem.path import StoragePath
from ...tables.saved import load_tables, read_manifest
from ...tables.storage.dense import DenseState
from ..singa.checkpoint_files import Params, read_params
from ..spec import DENSE, JobSpec, Pretrained
from .checkpoints import newest_in
from .pretrained import add_vectors
from .worker_group import WorkerGroup

Floats = NDArray[np.float32]


def saved_state(folder: str) -> dict[str, Any]:
    """Read what a run saved beside its tables. Raises InputError if it cannot be resumed from."""
    extra = read_manifest(folder).extra
    if "position" not in extra:
        raise InputError(f"{folder} holds tables but no position in the data, so a run cannot resume from it")
    return extra


def init_or_restore(workers: WorkerGroup, checkpoint: str | None, pretrained: Sequence[Pretrained] = ()) -> None:
    """Fill the tables from this run's checkpoint, or else from a warm start, pretrained vectors and initialisers."""
    if checkpoint:
        load_tables(checkpoint, workers.sparse, workers.dense)
        return
    workers.dense.restore(DENSE, DenseState({PARAMETER_VALUE: first_weights(workers.spec)}, {}))
    saves = workers.spec.checkpoints
    for folder in filter(None, map(newest_in, saves.warm_start)):
        if names := read_manifest(folder).sparse_tables.keys() & {table.name for table in workers.spec.sparse_tables}:
            load_tables(folder, workers.sparse, workers.dense, only=names, served=saves.earlier is not None)
    for vectors in pretrained:
        add_vectors(workers.sparse, workers.spec.model, vectors)


def first_weights(spec: JobSpec) -> Floats:
    """Make the flat dense weights. Saved params are matched by name, and a later save wins."""
    net = spec.model.net()
    found = defaultdict(list)
    for path in spec.checkpoints.warm_start:
        for name, value in (_params_in(folder) if (folder := newest_in(path)) else read_params(path)).items():
            found[name].append(value)
    if earlier := spec.checkpoints.earlier:
        saved = {name: values[-1] for name, values in found.items()}
        given = transferred(earlier.model.net(), saved, net, earlier.empty_slots)
    else:
        given = {param.name: _whole(found[param.name], param.shape) for param in net.params if param.name in found}
    for name, value in given.items():
        if not np.isfinite(value).all():
            raise InputError(f"checkpoint_path: param {name!r} was saved with values that are not finite")
    made = spec.model.module.first_values if spec.model.module else {}
    return net.initial_weights({**made, **given})


def _params_in(folder: str) -> Params:
    return {
        param.name: values.reshape(tuple(param.shape))
        for saved in read_manifest(folder).dense_tables.values()
        for param, values in zip(saved.description.param, read_served_dense(StoragePath(folder), saved), strict=True)
    }


def _whole(values: Sequence[Floats], shape: Sequence[int]) -> Floats:
    """Join the last values if they are pieces of the param, as SINGA's workers save under partition_dim 1."""
    piece = values[-1].shape
    for axis in range(len(piece) if len(piece) == len(shape) else 0):
        count = shape[axis] // max(piece[axis], 1)
        if 1 < count <= len(values) and all(value.shape == piece for value in values[-count:]):
            return np.concatenate(values[-count:], axis)
    return values[-1]
