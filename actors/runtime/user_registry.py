"""Carries a user's code into a job's actors: registered layers, rules and initialisers, and their own module."""

from __future__ import annotations

import importlib
import pickle
import site
import sys
import sysconfig
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from ray import cloudpickle
from ray.cloudpickle.cloudpickle import list_registry_pickle_by_value

from ...nets.user_module import ModuleCode
from ...protos.errors import InputError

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


def pickled_code(code: ModuleCode) -> bytes:
    """Pickle a user's module and loss, with their source if that is not an installed package's.

    Raises InputError if they refer to something that cannot be sent.
    """
    functions = [getattr(each, "func", each) for each in (code.make, code.loss) if each is not None]
    modules = {sys.modules.get(getattr(function, "__module__", "")) for function in functions}
    with ExitStack() as stack:
        for module in filter(None, modules):
            if _is_users_own(module) and module.__name__ not in list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return bytes(cloudpickle.dumps(code))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"model or loss refers to something that cannot be sent to Ray's actors: {error}"
            ) from None


def _is_users_own(module: ModuleType) -> bool:
    installed = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    path = getattr(module, "__file__", None)
    return bool(path) and not str(path).startswith(installed) and not module.__name__.startswith(f"{_PACKAGE}.")
