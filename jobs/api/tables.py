"""A Cluster's tables, as its users hold them. They work in forked children, and pickle for Ray tasks and actors."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ...tables.kernels.unique import UniqueKeys
from ..option_parsers import integer
from .cluster_client import ClusterClient
from .validation import as_floats, as_keys

Floats = NDArray[np.float32]


class SparseTable:
    """Rows of `dim` float32s, by 64-bit key. Threads may share it."""

    def __init__(self, wire: ClusterClient, table: SparseTableProto) -> None:
        self._wire = wire
        self._table = table
        self.name = table.name
        self.dim = table.dim

    def pull(self, keys: Any, *, create: bool = True) -> Floats:
        """A row for each key: the keys' shape, then `dim`. Without `create`, an unseen key reads as zeros."""
        keys = as_keys(keys)
        distinct, rows = self._pull_distinct(keys.ravel(), create=create)
        return rows.take(distinct.inverse, axis=0).reshape(*keys.shape, self.dim)

    def prefetch(self, keys: Any, *, create: bool = True) -> None:
        """Start a pull and return. The next `pull` with the same arguments takes its rows.

        Those have this handle's pushes up to that pull, but may lack what others pushed after the prefetch.
        Where every shard is in this node's memory there is no wait to hide, and nothing is started.
        """
        keys = as_keys(keys)
        with self._wire.clients() as (client, _), self._wire.traffic(self.name) as traffic:
            if not all(client.mapped):
                traffic.prefetch(keys.ravel(), bool(create))

    def push(self, keys: Any, grads: Any) -> None:
        """Apply the update rule once to each key's summed gradients. It has happened, exactly once, on return.

        A row whose gradient is not finite is left as it was, and counted in `skipped_gradients`.
        """
        keys = as_keys(keys)
        grads = as_floats("the gradients", grads, (*keys.shape, self.dim)).reshape(-1, self.dim)
        with self._wire.clients() as (client, _):
            distinct = client.unique_keys(keys.ravel())
        self._push_distinct(distinct, distinct.summed(grads))

    # The PyTorch layers keep a pull's distinct keys for its push, and check their arguments as a pull does.

    _as_keys = staticmethod(as_keys)

    def _pull_distinct(self, keys: NDArray[np.uint64], *, create: bool) -> tuple[UniqueKeys, Floats]:
        with self._wire.traffic(self.name) as traffic:
            return traffic.pull(keys, bool(create))

    def _push_distinct(self, distinct: UniqueKeys, grads: Floats) -> None:
        with self._wire.traffic(self.name) as traffic:
            traffic.push(distinct, grads)

    @property
    def _identity(self) -> tuple[str, str]:
        """The same for every handle on one table."""
        return self._wire.job_id, self.name

    @property
    def skipped_gradients(self) -> int:
        with self._wire.clients() as (client, _):
            return client.stats(self.name).skipped_gradients

    def __len__(self) -> int:
        with self._wire.clients() as (client, _):
            return client.stats(self.name).keys

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<rayps sparse table {self.name!r}: rows of {self.dim}, by {self._table.updater.rule}>"


class GeoTable(SparseTable):
    """A sparse table that adds deltas, and remembers for each trainer the rows that have changed."""

    def push_sparse(self, keys: Any, deltas: Any) -> None:
        """Add the deltas, and mark the keys for every trainer."""
        self.push(keys, deltas)

    def pull_geo_param(self, trainer_id: int) -> tuple[NDArray[np.uint64], Floats]:
        """The keys that have changed since this trainer last asked, and their rows now."""
        try:
            trainer = integer(0, self._table.geo_trainers - 1)(trainer_id)
        except ValueError as error:
            raise InputError(f"trainer_id must be {error}, not {trainer_id!r}") from None
        with self._wire.clients() as (client, _):
            request_id = next(client.request_ids)
            parts = client.broadcast(lambda shard: shard.pull_changed(self.name, trainer, request_id))
        return np.concatenate([keys for keys, _ in parts]), np.concatenate([rows for _, rows in parts])


class DenseTable:
    """One array of float32s, spread over the shards. Threads may share it."""

    def __init__(self, wire: ClusterClient, table: DenseTableProto) -> None:
        self._wire = wire
        self._table = table
        self.name = table.name
        shapes = [tuple(param.shape) for param in table.param]  # a run's table has several params, laid end to end
        self.shape = shapes[0] if len(shapes) == 1 else (int(sum(map(np.prod, shapes))),)

    def pull(self) -> Floats:
        """A copy of the values."""
        with self._wire.clients() as (_, client):
            return client.pull(self.name).reshape(self.shape)

    def push(self, grad: Any) -> None:
        """Apply the update rule. It has happened, exactly once, on return."""
        grad = np.ascontiguousarray(as_floats("the gradient", grad, self.shape)).ravel()
        with self._wire.clients() as (_, client):
            client.push_pull(grads={self.name: grad}).results()

    def __repr__(self) -> str:
        return f"<rayps dense table {self.name!r}: shape {self.shape}, by {self._table.updater.rule}>"
