"""A parameter server on Ray, for click and recommendation models."""

import importlib
from typing import TYPE_CHECKING, Any

from .protos.system import require_linux

if TYPE_CHECKING:
    from .jobs.api.cluster import Cluster
    from .jobs.api.model import Model, load
    from .jobs.api.result import Result
    from .jobs.api.training import train
    from .protos.errors import InputError, JobError

__all__ = ["Cluster", "InputError", "JobError", "Model", "Result", "load", "train"]

_HOMES = {
    "Cluster": ".jobs.api.cluster",
    "InputError": ".protos.errors",
    "JobError": ".protos.errors",
    "Model": ".jobs.api.model",
    "Result": ".jobs.api.result",
    "load": ".jobs.api.model",
    "train": ".jobs.api.training",
    "nets": ".nets",
}


def __getattr__(name: str) -> Any:
    """Names are imported when first used, so that `rayps --help` and each actor load only what they need."""
    if name not in _HOMES:
        raise AttributeError(f"module 'rayps' has no attribute {name!r}")
    if _HOMES[name] != ".protos.errors":
        require_linux()
    module = importlib.import_module(_HOMES[name], __name__)
    return getattr(module, name, module)


def __dir__() -> list[str]:
    return __all__
