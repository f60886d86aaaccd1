"""Layers, the graph that joins them, and metrics. `rayps.nets.torch` has layers for PyTorch models."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..protos.updater_pb2 import LRGenProto
    from ..tables.optim.rules import Rule
    from ..tables.optim.schedules import Schedule
    from .layer import Layer
    from .params import Param
    from .registry import register_initialiser, register_layer, register_param

__all__ = ["Layer", "Param", "Rule", "register_initialiser", "register_layer", "register_param", "register_schedule"]

_MODULES = {
    "Layer": ".layer",
    "Param": ".params",
    "Rule": "..tables.optim.rules",
    "register_initialiser": ".registry",
    "register_layer": ".registry",
    "register_param": ".registry",
}


def register_schedule(user_type: str, schedule: Callable[[LRGenProto], Schedule]) -> None:
    """Register a learning-rate schedule, for `learning_rate { user_type: ... }` to name.

    `schedule` takes those settings, and returns the rate as a function of the run's position, which has `step`,
    `samples` and `pass_number`. Call this before the job or Cluster starts: its actors get a copy of what is registered
    then. A second call with the same name replaces the first.
    """
    from ..tables.optim.schedules import USER_SCHEDULES

    USER_SCHEDULES[user_type] = schedule


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used, since PyTorch is optional and slow to load."""
    if name == "torch":
        return importlib.import_module(".torch", __name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
