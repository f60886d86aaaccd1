"""Bringing rayps to a cluster whose nodes lack it. A shipped copy compiles its kernels anew, so only then."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray._private.runtime_env import packaging
from ray.exceptions import RayError

from ..protos.errors import InputError, JobError
from .connection import is_embedded
from .launcher import on_node
from .placement import live_nodes

_ROOT = Path(__file__).parents[1]
_FLOORS = ("actors", "feeds", "jobs", "nets", "protos", "tables", "workers")
_NEEDED = ("numba", "numpy", "pyarrow", "threadpoolctl")
_KEPT_S = 90 * 24 * 3600  # Ray keeps only a job's own packages, and a node that joins later still needs this one


def runtime_env() -> dict[str, Any]:
    """For an actor that is to run this very rayps, and hand it down to those that it starts."""
    context = ray.get_runtime_context()
    if is_embedded() or _all_have_it(context.get_job_id(), frozenset(live_nodes())):
        return {}
    address, content = _package()

    def store() -> None:
        """As a task, because Ray Client cannot pin a package once it is connected."""
        packaging.pin_runtime_env_uri(address, expiration_s=_KEPT_S)
        if not packaging.package_exists(address):
            packaging.upload_package_to_gcs(address, content)

    ray.get(ray.remote(num_cpus=0)(store).remote())
    return {"py_modules": [address, *context.runtime_env.get("py_modules", ())]}


@functools.lru_cache(1)
def _all_have_it(_job: str, nodes: frozenset[str]) -> bool:
    look, ordered = _looker(), sorted(nodes)
    task = ray.remote(num_cpus=0)(look)
    try:
        found = ray.get([task.options(scheduling_strategy=on_node(node)).remote(_FLOORS, _NEEDED) for node in ordered])
    except RayError as error:
        raise JobError(f"the cluster cannot run a task: {error}") from None
    for node, (_, missing) in zip(ordered, found, strict=True):
        if missing:
            raise InputError(
                f"node {node[:12]} lacks {', '.join(missing)}; install that there, or first call "
                f"ray.init(address, runtime_env={{'pip': {missing}}})"
            )
    return {digest for digest, _ in found} == {look(_FLOORS, ())[0]}


def _looker() -> Callable[..., tuple[str | None, list[str]]]:
    """A nested function is pickled by value, so it runs where there is no rayps."""

    def look(floors: tuple[str, ...], needed: tuple[str, ...]) -> tuple[str | None, list[str]]:
        missing, spec = (
            [name for name in needed if not importlib.util.find_spec(name)],
            importlib.util.find_spec("rayps"),
        )
        if not (spec and spec.origin):
            return None, missing
        files = sorted(path for floor in floors for path in Path(spec.origin).with_name(floor).rglob("*.py"))
        return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest(), missing

    return look


def _package() -> tuple[str, bytes]:
    """A checkout may have any name and hold much else, so Ray cannot be given the folder."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted([_ROOT / "__init__.py", *(path for own in _FLOORS for path in (_ROOT / own).rglob("*.py"))]):
            archive.writestr(
                zipfile.ZipInfo(f"rayps/{path.relative_to(_ROOT)}"), path.read_bytes(), zipfile.ZIP_DEFLATED
            )
    return f"gcs://_ray_pkg_{hashlib.sha256(buffer.getvalue()).hexdigest()[:16]}.zip", buffer.getvalue()
