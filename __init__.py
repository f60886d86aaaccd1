"""A parameter server on Ray, for click and recommendation models."""

import importlib
from typing import TYPE_CHECKING, Any

from .protos.system import require_linux

__all__ = [
    "Cluster",
    "DenseTable",
    "GeoTable",
    "InputError",
    "JobError",
    "Model",
    "Result",
    "SparseTable",
    "TrainOptions",
    "load",
    "train",
]

_MODULES = {
    "Cluster": ".jobs.api.cluster",
    "DenseTable": ".jobs.api.tables",
    "GeoTable": ".jobs.api.tables",
    "InputError": ".protos.errors",
    "JobError": ".protos.errors",
    "Model": ".jobs.api.model",
    "Result": ".jobs.api.result",
    "SparseTable": ".jobs.api.tables",
    "TrainOptions": ".jobs.options",
    "load": ".jobs.api.model",
    "train": ".jobs.api.training",
    "nets": ".nets",
}

if TYPE_CHECKING:
    from . import nets as nets
    from .jobs.api.cluster import Cluster
    from .jobs.api.model import Model, load
    from .jobs.api.result import Result
    from .jobs.api.tables import DenseTable, GeoTable, SparseTable
    from .jobs.api.training import train
    from .jobs.options import TrainOptions
    from .protos.errors import InputError, JobError
else:  # a type checker that saw this function would accept any misspelt name

    def __getattr__(name: str) -> Any:
        """Import a public name on first use, so that `rayps --help` and each actor load only what they need."""
        if name not in _MODULES:
            raise AttributeError(f"module 'rayps' has no attribute {name!r}")
        if _MODULES[name] != ".protos.errors":
            require_linux()
        module = importlib.import_module(_MODULES[name], __name__)
        return getattr(module, name, module)


def __dir__() -> list[str]:
    return __all__
