"""The Ray Serve deployments of a model's server: the replicas that answer HTTP, and any shards of its rows."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import ray

from ..protos.errors import InputError, JobError
from ..tables.saved.sharded_rows import Keys, Rows, RowShard, ShardCall
from .runtime import connection, environment

try:
    from ray import serve
    from ray.serve import metrics
    from starlette.requests import Request
    from starlette.responses import JSONResponse
except ModuleNotFoundError:
    raise InputError("serving needs Ray Serve: pip install 'rayps[serve]'") from None

_APPLICATION = "rayps"
_ONGOING_REQUESTS = 32
_BYTES_WORTH_A_THREAD = 1 << 15  # a smaller request is scored sooner than a thread wakes
_LATENCY_BOUNDS_MS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000]
_QUIET = {"enable_access_log": False, "log_level": logging.WARNING}


class Service(Protocol):
    """What answers a replica's requests."""

    most_bytes: int

    def predict(self, body: bytes) -> tuple[int, dict[str, Any]]: ...

    def health(self) -> dict[str, Any]: ...


class Scoring:
    """One replica. It speaks HTTP and reports metrics, and leaves the rest to its `Service`."""

    async def __init__(self, new_service: Callable[[Sequence[ShardCall]], Service], *shards: Any) -> None:  # type: ignore[misc]
        self._service = await asyncio.to_thread(new_service, list(map(_call_to, shards)))
        self._has_shards = bool(shards)
        self._latency = metrics.Histogram(
            "rayps_predict_latency_ms", "The time to answer a request for scores", _LATENCY_BOUNDS_MS, ("status",)
        )
        self._age = metrics.Gauge("rayps_model_age_seconds", "Since the served version was published")
        self._version = metrics.Gauge("rayps_model_version", "The served version")
        self._reporting = asyncio.create_task(self._report_age())

    async def __call__(self, request: Request) -> JSONResponse:
        route = request.url.path.removeprefix(request.scope.get("root_path", "").rstrip("/")).rstrip("/")
        if route == "/healthz":
            return JSONResponse(self._service.health())
        if route != "/predict" or request.method != "POST":
            return JSONResponse({"error": "use POST /predict or GET /healthz"}, 405 if route == "/predict" else 404)
        began = time.perf_counter()
        status, reply = await self._predict(request)
        self._latency.observe(1000 * (time.perf_counter() - began), {"status": str(status)})
        return JSONResponse(reply, status)

    async def _predict(self, request: Request) -> tuple[int, dict[str, Any]]:
        limit = self._service.most_bytes
        body = bytearray()
        size = 0
        # The rest of a body that is too large is read and dropped, or its sender might never see the answer.
        async for chunk in request.stream():
            size += len(chunk)
            if size <= limit:
                body += chunk
        if size > limit:
            return 413, {"error": f"the body has {size:,} bytes, and the limit is {limit:,}; send fewer rows"}
        if self._has_shards or size >= _BYTES_WORTH_A_THREAD:
            return await asyncio.to_thread(self._service.predict, bytes(body))
        return self._service.predict(bytes(body))

    async def _report_age(self) -> None:
        while True:
            health = self._service.health()
            self._age.set(health["age_seconds"])
            self._version.set(health["version"] or 0)
            await asyncio.sleep(1)


class RowsOfShard:
    """One `RowShard`."""

    def __init__(self, new_shard: Callable[[], RowShard]) -> None:
        self._shard = new_shard()

    async def pull(self, folder: str, save_id: str, keys: Keys) -> Rows:
        return await asyncio.to_thread(self._shard.pull, folder, save_id, keys)  # it may have to read a version


def _call_to(handle: Any) -> ShardCall:
    def wait_for(response: Any) -> Any:
        try:
            return response.result()
        except (ray.exceptions.RayError, serve.exceptions.RayServeException) as error:
            raise JobError(f"a shard has not answered: {getattr(error, 'cause', error)}") from None

    return lambda *arguments: partial(wait_for, handle.pull.remote(*arguments))


def bind(
    new_service: Callable[[Sequence[ShardCall]], Service],
    new_shards: Sequence[Callable[[], RowShard]],
    *,
    replicas: int,
    shard_bytes: int,
) -> Any:
    """Return the application. Each shard reserves its memory, so that Ray puts no more on a node than fit."""
    runtime_env = environment.runtime_env() if ray.is_initialized() else {}
    actor: dict[str, Any] = {"num_cpus": 0} | ({"runtime_env": runtime_env} if runtime_env else {})

    def deployment(kind: type, name: str, replicas: int, **more: Any) -> Any:
        options = {"num_replicas": replicas, "max_ongoing_requests": _ONGOING_REQUESTS, "logging_config": _QUIET}
        return serve.deployment(kind).options(name=name, ray_actor_options=actor | more, **options)  # type: ignore[arg-type]

    shards = [
        deployment(RowsOfShard, f"Shard{number}", 1, memory=max(shard_bytes, 1)).bind(new_shard)
        for number, new_shard in enumerate(new_shards)
    ]
    return deployment(Scoring, "Scoring", replicas).bind(new_service, *shards)


def metrics_addresses() -> list[str]:
    """Return each node's Prometheus endpoint. On a cluster that rayps has started, the port is a random one."""
    return [
        f"http://{node['NodeManagerAddress']}:{node['MetricsExportPort']}/metrics"
        for node in ray.nodes()
        if node["Alive"]
    ]


@contextmanager
def running(
    build: Callable[[], Any], host: str, port: int, address: str | None, tell: Callable[[str], None]
) -> Iterator[None]:
    """Serve the application that `build` makes for as long as the block lasts. Raises JobError if it does not start."""
    with connection.connected(address, tell):
        logging.getLogger("ray.serve").setLevel(logging.WARNING)
        application = build()
        try:
            serve.start(http_options={"host": host, "port": port}, logging_config=_QUIET)
            serve.run(application, name=_APPLICATION, route_prefix="/", logging_config=_QUIET)  # type: ignore[arg-type]
        except (RuntimeError, ray.exceptions.RayError) as error:
            raise JobError(f"the server did not start on {host}:{port}: {error}") from None
        try:
            yield
        finally:
            if not connection.is_embedded():  # else it ends with the cluster
                serve.delete(_APPLICATION)
