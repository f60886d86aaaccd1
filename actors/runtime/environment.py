"""Bringing rayps to a cluster whose nodes lack it. A shipped copy compiles its kernels anew, so only then."""

from __future__ import annotations

import functools
import hashlib
import io
import zipfile
from pathlib import Path
from typing import Any

import ray

from ...protos.errors import InputError
from ...tables.memory.shm_dir import FOLDER_VARIABLE, chosen_root
from . import ray_internals
from .connection import home_node, is_embedded
from .nodes import ask_nodes, usable_nodes
from .probes import FLOORS, find_rayps

_ROOT = Path(__file__).parents[2]
_KEPT_S = 90 * 24 * 3600  # Ray keeps only a job's own packages, and a node that joins later still needs this one


def runtime_env() -> dict[str, Any]:
    """The runtime environment in which an actor, and those that it starts, run this very rayps with its settings.

    It is empty if they would anyway. Raises InputError if a node lacks one of the dependencies.
    """
    if is_embedded():
        return {}
    environment: dict[str, Any] = {}
    if root := chosen_root():
        environment["env_vars"] = {FOLDER_VARIABLE: str(root)}
    context = ray.get_runtime_context()
    working = {node.id for node in usable_nodes().values() if node.cpus} | {home_node()}
    # The workers of a cluster that this process has started run its Python, and asking them takes half a second.
    is_own = ray_internals.started_the_cluster() and len(working) == 1 and not context.runtime_env
    if not (is_own or _all_have_it(context.get_job_id(), frozenset(working))):
        address, content = _package()
        ray_internals.store_package(address, content, _KEPT_S)
        environment["py_modules"] = [address, *context.runtime_env.get("py_modules", ())]
    return environment


@functools.lru_cache(1)
def _all_have_it(_job: str, nodes: frozenset[str]) -> bool:
    """Whether these nodes have the same rayps as this process. The Ray job's id only keys the cache."""
    found = ask_nodes(sorted(nodes), find_rayps)
    for node, (_, missing) in found.items():
        if missing:
            raise InputError(
                f"node {node[:12]} lacks {', '.join(missing)}; install that there, or first call "
                f"ray.init(address, runtime_env={{'pip': {missing}}})"
            )
    own_digest, _ = find_rayps()
    return all(digest == own_digest for digest, _ in found.values())


def _package() -> tuple[str, bytes]:
    """Zip the source, and name it by its content. A checkout may have any name and hold much else."""
    paths = [_ROOT / "__init__.py", *(path for floor in FLOORS for path in (_ROOT / floor).rglob("*.py"))]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(paths):
            entry = zipfile.ZipInfo(f"rayps/{path.relative_to(_ROOT)}")
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return f"gcs://_ray_pkg_{hashlib.sha256(buffer.getvalue()).hexdigest()[:16]}.zip", buffer.getvalue()
