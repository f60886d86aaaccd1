"""What one replica of the server does: it follows a model's folder, and answers requests."""

from __future__ import annotations

import json
import pkgutil
import time
from collections.abc import Callable, Sequence
from typing import Any

from ...protos.errors import InputError, JobError
from ...tables.saved.inference import Snapshot
from ...tables.saved.node_rows import NodeRows
from ...tables.saved.sharded_rows import ShardCall, ShardedSnapshot
from ..api.follower import Follower
from ..api.model_version import Code
from ..api.retrieval import open_version
from ..config.own_module import user_module
from ..saves import version_in

MOST_ROWS = 10_000

Reply = tuple[int, dict[str, Any]]  # an HTTP status, and JSON


class ScoringService:
    """Serves the newest version in `folder`, or the one that is `pinned`. Any number of threads may call it.

    Its rows are on `shards` or, without any, in the memory that the node's replicas share.
    """

    most_bytes = 8 << 20  # of a request

    def __init__(
        self, folder: str, pinned: int | None, model: str | Callable[..., Any] | None, shards: Sequence[ShardCall]
    ) -> None:
        self._folder = folder
        self._pinned = pinned
        self._shards = shards
        self._node_rows = None if shards else NodeRows(f"{folder} {pinned}")
        make = pkgutil.resolve_name(model) if isinstance(model, str) else model
        self._code = Code(module=user_module(make) if make else None)
        self._began_at = time.time()
        if self._catch_up() is not None and pinned is None:
            Follower(folder, self._version.number, self._catch_up)

    def predict(self, body: bytes) -> Reply:
        version = self._version  # once, since the follower may replace it
        try:
            rows, context = _parsed(body)
            if len(rows) > MOST_ROWS:
                return 413, {"error": f"rows has {len(rows):,} rows, and the limit is {MOST_ROWS:,}"}
            return 200, {"scores": version.rank(context, rows).tolist(), "version": version.number}
        except InputError as error:
            return 400, {"error": str(error)}
        except JobError as error:
            return 503, {"error": str(error)}
        except RecursionError:
            return 400, {"error": "the body is nested too deeply; each field of a row holds a value or a list of them"}

    def health(self) -> dict[str, Any]:
        """Return the version in use, and the seconds since it was published, or else since the server began."""
        version = self._version
        published_at = version.tables.manifest.extra.get("published_at", self._began_at)
        return {"version": version.number, "age_seconds": max(time.time() - published_at, 0)}

    def _catch_up(self) -> int | None:
        version = open_version(self._newest(), self._folder, self._code)
        version.warm()
        self._version = version
        return version.number

    def _newest(self) -> Snapshot:
        if self._node_rows:
            return self._node_rows.newest(lambda: version_in(self._folder, self._pinned))
        return ShardedSnapshot(version_in(self._folder, self._pinned), self._shards)


def _parsed(body: bytes) -> tuple[list[Any], dict[str, Any]]:
    """Return a request's rows and its context. Raises InputError, which names the field that is wrong."""
    try:
        request = json.loads(body)
    except ValueError as error:
        raise InputError(f"the body is not JSON: {error}") from None
    if not isinstance(request, dict) or not isinstance(request.get("rows"), list):
        raise InputError('rows must be a list of objects, as in {"rows": [{"item_id": 3}]}')
    if unknown := request.keys() - {"rows", "context"}:
        raise InputError(f"there is no field {min(unknown)[:80]!r}; there are rows and context")
    context = {} if request.get("context") is None else request["context"]
    if not isinstance(context, dict):
        raise InputError('context must be an object, as in {"context": {"user_id": 7}}')
    for number, row in enumerate(request["rows"], 1):
        if not isinstance(row, dict):  # a text would be taken for a path
            raise InputError(f"rows, row {number}: it must be an object of columns and their values")
    return request["rows"], context
