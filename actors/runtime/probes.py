"""What is installed on a node. The node may lack rayps, so this module is pickled by value and imports none of it."""

from __future__ import annotations

import hashlib
import importlib
import sys
from importlib.util import find_spec
from pathlib import Path

from ray import cloudpickle

cloudpickle.register_pickle_by_value(sys.modules[__name__])

FLOORS = ("actors", "feeds", "jobs", "nets", "protos", "tables", "workers")

_DEPENDENCIES = ("numba", "numpy", "pyarrow", "threadpoolctl")


def find_rayps() -> tuple[str | None, list[str]]:
    """A digest of the installed rayps's source, or None if there is none; and the dependencies that are missing."""
    missing = [name for name in _DEPENDENCIES if not find_spec(name)]
    spec = find_spec("rayps")
    if not (spec and spec.origin):
        return None, missing
    files = sorted(path for floor in FLOORS for path in Path(spec.origin).with_name(floor).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest(), missing


def find_torch() -> str | None:
    """Which build of PyTorch is installed: "cuda", "cpu" or None."""
    if not find_spec("torch"):
        return None
    return "cuda" if importlib.import_module("torch").backends.cuda.is_built() else "cpu"
