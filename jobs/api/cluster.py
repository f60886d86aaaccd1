"""The parameter server by itself: shards, and tables on them for a training loop of the user's own."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...actors.runtime.forks import RayShards, inherits_ray
from ...protos.errors import InputError, JobError
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ...tables.catalog import Description, new_transaction_id
from ...tables.memory.forks import keep_forever
from ...tables.optim.config import updater_for
from ...tables.saved import save_tables
from ...tables.storage.dense import dense_optimizer
from ...tables.storage.sparse import sparse_optimizer
from ...workers.runtime.local import LocalLauncher
from ...workers.shards.local import LocalShards
from ..option_parsers import one_of, size_in_bytes
from ..options import Options, parse_options
from ..report import markup
from ..report.diagnostics import logger
from ..saves import folder_named, saved_in
from .cluster_client import Clients, ClusterClient
from .table_config import describe_sparse, describe_updater, table_settings
from .tables import DenseTable, GeoTable, SparseTable
from .validation import as_floats

_parse_precision = one_of("float32", "float16", "bfloat16")


class Cluster:
    """Shard actors that hold tables. Use it in a `with` block, or `close` it.

    `shards` is by default one for each node. `local=True` keeps them in this process, without Ray.
    `transport="rpc"` makes calls even to a shard on this node. `address` is as for `rayps.train`.
    With `replicas=2` every row is on two nodes, and the tables outlive the loss of one.

    With a `name`, the tables stay on the Ray cluster when this process ends, until someone calls `destroy`.
    `Cluster(name=...)` attaches to the one of that name if there is one, and otherwise starts it.

    A forked child may use the Cluster and its tables. Nothing that a child does ends them.

        with rayps.Cluster(shards=2) as cluster:
            items = cluster.sparse_table("items", dim=8)
            items.push(keys, gradient_of(items.pull(keys)))
    """

    def __init__(
        self,
        shards: int | None = None,
        *,
        name: str | None = None,
        local: bool = False,
        transport: str = "auto",
        address: str | None = None,
        replicas: int | None = None,
    ) -> None:
        given = {"shards": shards, "local": local, "transport": transport, "address": address, "replicas": replicas}
        options = parse_options(given)
        if name is not None and not (isinstance(name, str) and name):
            raise InputError(f"a Cluster's name must be some text, not {name!r:.80}")
        if local and (name or address):
            raise InputError(f"local=True runs without Ray, so it takes no {'name' if name else 'address'}; keep one")
        with ExitStack() as stack:
            started, self._end = _open_shards(stack, options, name)
            self.name = name
            self._shards = len(started.shard_map(None, -1).sparse)
            if started.copies() < options.get("replicas", 1):
                logger.warning("There is only one node, so each row has one copy until another node comes.")
            self._pid = os.getpid()
            self._client = ClusterClient(started, rpc=options["transport"] == "rpc")
            self._close = weakref.finalize(self._client, _unwind, stack.pop_all(), self._pid)

    @property
    def shards(self) -> int:
        """How many shards hold the sparse tables."""
        if not self._client.closed:
            with suppress(InputError, JobError):  # the last known number will do for a Cluster that is lost
                self._shards = len(self._client.shards.shard_map(None, -1).sparse)
        return self._shards

    @property
    def copies(self) -> int:
        """How many nodes hold each row just now. After a loss it is below `replicas` until the copy is made again."""
        self._client.check_open()
        return self._client.shards.copies()

    def resize(self, shards: int) -> None:
        """Spread the sparse tables over this many shards, on the nodes that there are now.

        Only the rows that must move do, with their optimizer state. Other threads and processes may go on pulling and
        pushing: they wait while the rows move, and every push counts once. If it fails, the tables stay as they were.
        """
        count = parse_options({"shards": shards or 0})["shards"]
        self._client.resize(count)
        self._shards = count

    def sparse_table(
        self,
        name: str,
        dim: int,
        *,
        optimizer: str = "adagrad",
        lr: float | None = None,
        init: float | None = None,
        seed: int = 0,
        memory: int | str | None = None,
        disk: str | os.PathLike[str] | None = None,
        max_idle_updates: int | None = None,
        admit_count: int = 1,
        admit_probability: float = 1,
        precision: str = "float32",
        **rule: float,
    ) -> SparseTable:
        """Create a table with rows of `dim` values. A row starts as the constant `init`, or else uniform in ±0.01.

        With `memory`, such as "2GB", or `max_idle_updates`, the table forgets the rows that have been idle longest.
        With `disk`, a folder on every node, the rows beyond `memory` move there instead, and come back when next used.
        A key gets a row once it has been pulled `admit_count` times, and then with `admit_probability`.
        `precision` may be "float16" or "bfloat16". Further keywords go to the rule: `momentum`, `l1`, `l2` and so on.
        Raises InputError for a bad argument, or if the name is taken.
        """
        table = describe_sparse(name, dim, describe_updater(name, optimizer, lr, rule), init, seed)
        with table_settings(name):
            table.MergeFrom(SparseTableProto(admit_count=admit_count, admit_probability=admit_probability))
            table.MergeFrom(SparseTableProto(precision=_parse_precision(precision).upper()))
            if memory is not None:
                table.eviction.memory_bytes = size_in_bytes(memory)
            if disk is not None:
                table.eviction.disk = parse_options({"disk": disk})["disk"]
            if max_idle_updates is not None:
                table.eviction.max_idle_updates = max_idle_updates
        if table.HasField("eviction"):
            table.eviction.automatic = True
        return SparseTable(self._client, self._create_sparse(table))

    def geo_table(self, name: str, dim: int, *, trainers: int, init: float | None = None, seed: int = 0) -> GeoTable:
        """Create a table that adds deltas, and tells each of `trainers` which rows have changed.

        `init`, `seed` and the errors are as for `sparse_table`.
        """
        table = describe_sparse(name, dim, updater_for("sum"), init, seed)
        table.geo_trainers = parse_options({"trainers": trainers or 0})["trainers"]
        return GeoTable(self._client, self._create_sparse(table))

    def dense_table(
        self, name: str, value: Any, *, optimizer: str = "adam", lr: float | None = None, **rule: float
    ) -> DenseTable:
        """Create a table that starts as a float32 copy of the array `value`, and keeps its shape.

        Further keywords go to the rule. Raises InputError for a value that is not finite, or if the name is taken.
        """
        value = as_floats(f"the value of table {name!r}", value)
        if not np.isfinite(value).all():
            raise InputError(f"the value of table {name!r} must be finite")
        with table_settings(name):
            table = DenseTableProto(name=name, updater=describe_updater(name, optimizer, lr, rule))
        table.param.add(name=name, shape=value.shape)
        dense_optimizer(table)
        self._create(table, value.ravel())
        return DenseTable(self._client, table)

    def table(self, name: str) -> SparseTable | GeoTable | DenseTable:
        """Return the table of that name, of whichever kind it is. Raises InputError if there is none."""
        table = self._client.run(lambda clients: clients.catalog.find(name))
        if table is None:
            names = ", ".join(map(repr, self._client.run(lambda clients: clients.catalog.names())))
            raise InputError(f"there is no table {name!r}; there are {names or 'none'}")
        if isinstance(table, DenseTableProto):
            return DenseTable(self._client, table)
        return (GeoTable if table.geo_trainers else SparseTable)(self._client, table)

    def save(self, folder: str | os.PathLike[str], *, base: str | os.PathLike[str] | None = None) -> None:
        """Save every table with its optimizer state. An earlier save in the folder stays whole until this one is.

        With `base`, the folder of the last save or load, only the rows changed or deleted since are written.
        If the tables' mapped files have gone, it raises JobError and leaves the folder as it was.
        """
        earlier = None if base is None else folder_named(base)

        def save(clients: Clients) -> None:
            tables = list(clients.catalog.tables().values())
            save_tables(folder_named(folder), clients.sparse, clients.dense, tables, base=earlier)

        self._client.run(save)

    def load(self, folder: str | os.PathLike[str]) -> None:
        """Bring in the tables of a save or a run, from any number of shards. One of the same name is replaced."""
        self._client.run(lambda clients: clients.catalog.load(saved_in(folder_named(folder))))

    def close(self) -> None:
        """End the shards and free their memory. From a named Cluster, or in a forked child, only detach."""
        self._client.close()
        self._close()

    def destroy(self) -> None:
        """End the shards and free their memory, also those of a named Cluster, for all who are attached.

        In a forked child, only detach.
        """
        if os.getpid() != self._pid:
            self.close()
            return
        if self._end and self._client.closed:
            raise InputError(f"this Cluster has been detached; end it with Cluster(name={self.name!r}).destroy()")
        if self._end:
            self._end()
            self._end = None
        self.close()

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self._client.closed:
            return f"<{self._title()}: closed>"
        try:
            state = ", ".join(map(repr, self._descriptions())) or "no tables"
        except JobError:
            state = "lost"
        return f"<{self._title()}: {state}>"

    def _repr_html_(self) -> str:
        if self._client.closed:
            return markup.card(f"{self._title()}: closed")
        tables = self._descriptions()
        if not tables:
            return markup.card(f"{self._title()}: no tables")
        rows = [(name, *self._summary(table), table.updater.rule) for name, table in tables.items()]
        return markup.card(self._title(), markup.table(rows, ("Table", "Kind", "Size", "Rule")))

    def _title(self) -> str:
        named = f" {self.name!r}" if self.name else ""
        return f"rayps.Cluster{named} of {self.shards} shard{'s' if self.shards > 1 else ''}"

    def _summary(self, table: SparseTableProto | DenseTableProto) -> tuple[str, str]:
        if isinstance(table, DenseTableProto):
            return "dense", f"shape {DenseTable(self._client, table).shape}"
        return (
            "Geo" if table.geo_trainers else "sparse",
            f"{len(SparseTable(self._client, table)):,} keys of {table.dim}",
        )

    def _descriptions(self) -> dict[str, Any]:
        return self._client.run(lambda clients: clients.catalog.tables())

    def _create_sparse(self, table: SparseTableProto) -> SparseTableProto:
        sparse_optimizer(table)
        self._create(table)
        return table

    def _create(self, table: Description, first_value: NDArray[np.float32] | None = None) -> None:
        transaction_id = new_transaction_id()
        self._client.run(lambda clients: clients.catalog.create(table, transaction_id, first_value))


def _unwind(stack: ExitStack, owner_pid: int) -> None:
    """Undo what starting a Cluster did, if this is the process that started it."""
    if os.getpid() == owner_pid:
        stack.close()
    else:
        keep_forever(stack)  # collecting it would also run the `finally` that shuts Ray down


def _open_shards(
    stack: ExitStack, options: Options, name: str | None
) -> tuple[LocalShards | RayShards, Callable[[], None] | None]:
    """Start or find the shards. The stack ends them unless they have a name: then the returned function does."""
    count = options.get("shards")
    if options["local"]:
        local_launcher = LocalLauncher()
        stack.callback(local_launcher.close)
        local_shards = LocalShards.start(local_launcher, count)
        stack.callback(local_shards.release)
        return local_shards, None
    if inherits_ray():
        return RayShards.inherited(name, count), None

    from ...actors import cluster_owner
    from ...actors.runtime import connection, environment

    if name and connection.is_embedded(options.get("address")):
        raise InputError(
            "a named Cluster outlives this process, so it needs a Ray cluster that does; "
            "start one with `ray start --head`, or name one with address="
        )
    stack.enter_context(connection.connected(options.get("address"), logger.warning))
    owner = cluster_owner.ClusterOwnerClient(name, environment.runtime_env())
    if not name:
        stack.callback(owner.close)
    job_id = owner.open(count, options.get("replicas")).dense[0].primary.job_id
    shards = RayShards(job_id, owner.handle, name)
    stack.callback(shards.release)
    return shards, owner.close if name else None
