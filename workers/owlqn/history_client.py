"""Calling a method on the vectors of all tables, with one call to each shard."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ...tables.history.partition import HistoryPartition
from ...tables.kernels.hashing import salt
from ...tables.service.clients import Client
from ...tables.service.shards import Shard
from ...tables.storage.dense import shares_of
from ..spec import NodeContext, Plan

_OPEN: WeakKeyDictionary[Shard[Any], dict[str, HistoryPartition]] = (
    WeakKeyDictionary()
)  # mappings only: nothing to lose


class Part(NamedTuple):
    table: str | None  # a sparse table's name, or None for the dense weights
    shard: int


class Parts:
    """Those on the site's node are reached through their memory."""

    def __init__(self, plan: Plan, site: NodeContext) -> None:
        shares = shares_of(plan.dense_table, len(site.dense))
        self.dense = {Part(None, n): own for n, (own, _) in enumerate(shares) if own.stop > own.start}
        self.sparse = [Part(table.name, n) for table in plan.sparse_tables for n in range(len(site.sparse))]
        self.sparse_shards = len(site.sparse)
        self._dense_name = plan.dense_table.name
        self._clients: list[tuple[Client, list[Part]]] = [
            (client, parts)
            for client, parts in ((site.sparse_client(plan), self.sparse), (site.dense_client(plan), [*self.dense]))
            if parts
        ]

    def call(
        self,
        serial: int,
        method: Callable[..., Any],
        *arguments: Any,
        own: Mapping[Part, tuple[Any, ...]] | None = None,
    ) -> dict[Part, Any]:
        """A part's `own` arguments follow the common ones. It ignores a call whose `serial` has been overtaken."""
        sent = []
        for client, parts in self._clients:
            work: list[dict[Part, Any]] = [{} for _ in client.links]
            for part in parts:
                work[part.shard][part] = (*arguments, *(own[part] if own else ()))
            sent.append(client.send("visit", [(_serve, (serial, method, self._dense_name, each)) for each in work]))
        return {part: answer for pending in sent for reply in pending.replies() for part, answer in reply.items()}

    def take_traffic(self) -> dict[str, int]:
        """The calls and their bytes since it was last taken."""
        traffic = {"calls": 0, "wire_bytes": 0}
        for client, _ in self._clients:
            traffic["calls"] += client.calls
            traffic["wire_bytes"] += client.wire_bytes
            client.calls = client.wire_bytes = 0
        return traffic


def _serve(
    shard: Shard[Any], folder: Path, serial: int, method: Callable[..., Any], dense_name: str, work: Mapping[Part, Any]
) -> dict[Part, Any]:
    answers = {}
    opened = _OPEN.setdefault(shard, {})
    for part, arguments in work.items():
        if (name := part.table or dense_name) not in opened:
            opened[name] = HistoryPartition(shard.part(name), folder / f"owlqn-{salt(name):016x}")
        vectors = opened[name]
        with vectors.file:
            if serial >= vectors.last_call[0]:  # else it is a stray copy, or from a trainer that has been replaced
                vectors.last_call[0] = serial
                answers[part] = method(vectors, *arguments)
    return answers
