"""A Cluster's tables, as its users hold them. They work in forked children, and pickle for Ray tasks and actors."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ...protos.updater_pb2 import PARAMETER_VALUE
from ...tables.kernels.unique import UniqueKeys
from ...tables.storage.dense import DenseState
from ...tables.storage.sparse import PartitionStats
from ...workers.shards.router import ResizedError
from ..option_parsers import integer
from .cluster_client import Clients, ClusterClient
from .validation import as_floats, as_keys

Floats = NDArray[np.float32]


class SparseTable:
    """A table of rows of `dim` float32s, by 64-bit key. Get one from `Cluster.sparse_table` or `Cluster.table`.

    Keys are any integers, in a list or an array of any shape. `len(table)` counts its rows. Threads may share it.
    Its methods raise InputError for bad arguments or a closed Cluster, and JobError if a shard is lost for good.
    """

    def __init__(self, client: ClusterClient, table: SparseTableProto) -> None:
        self._client = client
        self._table = table
        self.name: str = table.name
        self.dim: int = table.dim

    def pull(self, keys: Any, *, create: bool = True) -> Floats:
        """Read a row for each key, into a new float32 array of shape `(*keys.shape, dim)`.

        An unseen key gets a new row, if the table admits it. Without `create`, it reads as zeros and nothing changes.
        """
        keys = as_keys(keys)
        distinct, rows = self._pull_distinct(keys.ravel(), create=create)
        return rows.take(distinct.inverse, axis=0).reshape(*keys.shape, self.dim)

    def prefetch(self, keys: Any, *, create: bool = True) -> None:
        """Start a pull and return. The next `pull` with the same arguments takes its rows.

        Those have this handle's pushes up to that pull, but may lack what others pushed after the prefetch.
        Where every shard is in this node's memory there is no wait to hide, and nothing is started.
        """
        keys = as_keys(keys)

        def start(clients: Clients) -> None:
            if not all(clients.sparse.mapped):
                clients.prefetcher(self.name).prefetch(keys.ravel(), bool(create))

        self._client.run(start)

    def push(self, keys: Any, grads: Any) -> None:
        """Apply the update rule once to each key's summed gradients. It has happened, exactly once, on return.

        `grads` has the shape `(*keys.shape, dim)`, and is not changed. A row whose gradient is not finite is left as it
        was, and counted in `skipped_gradients`.
        """
        keys = as_keys(keys)
        grads = as_floats("the gradients", grads, (*keys.shape, self.dim)).reshape(-1, self.dim)
        distinct = self._client.run(lambda clients: clients.sparse.unique_keys(keys.ravel()))
        self._push_distinct(distinct, distinct.summed(grads))

    def assign(self, keys: Any, rows: Any) -> None:
        """Set the keys' rows, of shape `(*keys.shape, dim)`, without the update rule.

        A new key gets a row whatever the table's admission, and an old one keeps its optimizer state. Of a repeated
        key, the last row counts.
        """
        keys = as_keys(keys)
        rows = as_floats("the rows", rows, (*keys.shape, self.dim)).reshape(-1, self.dim)
        if not np.isfinite(rows).all():
            raise InputError("the rows must be finite")

        def restore(clients: Clients) -> None:
            clients.prefetcher(self.name).forget()
            clients.sparse.restore(self.name, keys.ravel(), rows)

        self._client.run(restore)

    def keys(self) -> NDArray[np.uint64]:
        """Return every key that has a row, in no particular order. A negative key k is given as k + 2**64."""
        by_shard = self._client.run(lambda clients: clients.sparse.broadcast(lambda shard: shard.keys(self.name)))
        return np.concatenate(by_shard)

    @property
    def nbytes(self) -> int:
        """The memory that the table has mapped on all its shards: its rows, their optimizer state and its index."""
        return self._stats().mapped_bytes

    # The PyTorch layers keep a pull's distinct keys for its push, and check their arguments as a pull does.

    _as_keys = staticmethod(as_keys)

    def _pull_distinct(self, keys: NDArray[np.uint64], *, create: bool) -> tuple[UniqueKeys, Floats]:
        return self._client.run(lambda clients: clients.prefetcher(self.name).pull(keys, bool(create)))

    def _push_distinct(self, distinct: UniqueKeys, grads: Floats) -> None:
        self._client.push(self.name, distinct, grads)

    def _stats(self) -> PartitionStats:
        return self._client.run(lambda clients: clients.sparse.stats(self.name))

    @property
    def _identity(self) -> tuple[str, str]:
        """Identify the table, alike for every handle on it."""
        return self._client.job_id, self.name

    @property
    def skipped_gradients(self) -> int:
        """Count the rows' gradients that were not applied because they were not finite."""
        return self._stats().skipped_gradients

    def __len__(self) -> int:
        return self._stats().keys

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<rayps sparse table {self.name!r}: rows of {self.dim}, by {self._table.updater.rule}>"


class GeoTable(SparseTable):
    """A sparse table that adds deltas, and remembers for each trainer the rows that have changed.

    Get one from `Cluster.geo_table` or `Cluster.table`.
    """

    def push_sparse(self, keys: Any, deltas: Any) -> None:
        """Add the deltas, of shape `(*keys.shape, dim)`, and mark the keys as changed for every trainer."""
        self.push(keys, deltas)

    def assign(self, keys: Any, rows: Any) -> None:
        """Set the keys' rows, and mark them as changed for every trainer."""
        super().assign(keys, rows)
        self.push(keys, np.zeros(np.shape(rows), np.float32))

    def pull_geo_param(self, trainer_id: int) -> tuple[NDArray[np.uint64], Floats]:
        """Return the keys that have changed since this trainer last asked, `(n,)`, and their rows now, `(n, dim)`.

        It clears that trainer's marks. Raises InputError unless `trainer_id` is from 0 to the table's `trainers` - 1.
        """
        try:
            trainer = integer(0, self._table.geo_trainers - 1)(trainer_id)
        except ValueError as error:
            raise InputError(f"trainer_id must be {error}, not {trainer_id!r}") from None
        parts: list[tuple[NDArray[np.uint64], Floats]] = []

        def pull(clients: Clients) -> None:
            """Keep each shard's answer even if another meets a resize, since it has cleared its marks."""
            request_id = next(clients.sparse.request_ids)
            calls = [shard.pull_changed(self.name, trainer, request_id) for shard in clients.sparse.shards]
            resized = None
            for call in calls:
                try:
                    parts.append(call.result())
                except ResizedError as error:
                    resized = error
            if resized:
                raise resized

        self._client.run(pull)
        keys, rows = map(np.concatenate, zip(*parts, strict=True))
        distinct = UniqueKeys.of(keys, 1)
        latest = np.empty((len(distinct.keys), self.dim), np.float32)
        latest[distinct.inverse] = rows
        return distinct.keys, latest


class DenseTable:
    """One float32 array of a fixed `shape`, spread over the shards. Get one from `Cluster.dense_table` or `table`.

    Threads may share it. Its methods raise the same errors as a `SparseTable`'s.
    """

    def __init__(self, client: ClusterClient, table: DenseTableProto) -> None:
        self._client = client
        self._table = table
        self.name: str = table.name
        shapes = [tuple(param.shape) for param in table.param]  # a run's table has several params, laid end to end
        self.shape: tuple[int, ...] = shapes[0] if len(shapes) == 1 else (int(sum(map(np.prod, shapes))),)

    def pull(self) -> Floats:
        """Read the values into a new float32 array of the table's shape."""
        return self._client.run(lambda clients: clients.dense.pull(self.name)).reshape(self.shape)

    def push(self, grad: Any) -> None:
        """Apply the update rule to a gradient of the table's shape. It has happened, exactly once, on return."""
        grad = np.ascontiguousarray(as_floats("the gradient", grad, self.shape)).ravel()
        self._client.run(lambda clients: clients.dense.push_pull(grads={self.name: grad}).results())

    def assign(self, values: Any) -> None:
        """Set the values, and start the update rule afresh. Pushes that are made meanwhile may be overwritten."""
        values = np.ascontiguousarray(as_floats("the values", values, self.shape)).ravel()
        if not np.isfinite(values).all():
            raise InputError("the values must be finite")
        self._client.run(lambda clients: clients.dense.restore(self.name, DenseState({PARAMETER_VALUE: values}, {})))

    def __repr__(self) -> str:
        return f"<rayps dense table {self.name!r}: shape {self.shape}, by {self._table.updater.rule}>"
