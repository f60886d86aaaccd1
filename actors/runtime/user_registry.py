"""Carries the layers, rules and initialisers that a user has registered into every actor of a job."""

from __future__ import annotations

import importlib
import sys
from typing import Any

# By module, the dictionaries that users add to.
_REGISTRIES = {
    "tables.optim.rules": ("RULES",),
    "tables.optim.schedules": ("USER_SCHEDULES",),
    "nets.params": ("USER_INITIALISERS", "USER_PARAMS"),
    "nets.registry": ("_USER_LAYERS",),
}
_PACKAGE = __name__.rpartition(".actors.")[0]


class RegistrySnapshot:
    """What is registered in this process. Unpickling one registers the same in another."""

    def __reduce__(self) -> tuple[Any, ...]:
        entries = [
            (module.__name__, registry, name, value)
            for suffix, registries in _REGISTRIES.items()
            if (module := sys.modules.get(f"{_PACKAGE}.{suffix}"))
            for registry in registries
            for name, value in getattr(module, registry).items()
            if not str(getattr(value, "__module__", "")).startswith(f"{_PACKAGE}.")
        ]
        return _adopt, (entries,)


def _adopt(entries: list[tuple[str, str, str, Any]]) -> RegistrySnapshot:
    for module, registry, name, value in entries:
        getattr(importlib.import_module(module), registry)[name] = value
    return RegistrySnapshot()
