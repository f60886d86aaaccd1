"""How a job differs from the one that it was made from, or that it resumes."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from ...protos.job_pb2 import JobProto
from ...protos.parsing.fields import is_repeated

_ROLES = ("label", "task", "dense", "category", "multi_valued", "ignore", "weight", "regression", "sequence", "share")
_SHAPES = ("model", "dim", "hidden", "bias")
_OF_LEARNING = ("updater.", "sparse_table", "input.batch", "mode", "seed")


def changed_roles(before: JobProto, after: JobProto) -> list[str]:
    """Name the input fields that would give other columns than those already described. Letter case never matters."""

    def value(job: JobProto, name: str) -> str:
        given = getattr(job.input, name)
        return str(
            given if isinstance(given, str | bool) else sorted(str(each).casefold() for each in given)
        ).casefold()

    return [name for name in _ROLES if getattr(after.input, name) and value(before, name) != value(after, name)]


def changed_shape(before: JobProto, after: JobProto) -> bool:
    """Tell whether a preset would get another net."""
    return before.input.item != after.input.item or any(
        getattr(before, name) != getattr(after, name) for name in _SHAPES
    )


def changed_learning(before: JobProto, after: JobProto) -> list[str]:
    """Describe each change to the rules, tables, batch, mode or seed, with the old value."""
    old = dict(_leaves(before))
    new = dict(_leaves(after))
    paths = [path for path in old if path.startswith(_OF_LEARNING) and old[path] != new.get(path)]
    return [f"{path} {new.get(path, 'unset')} (it was {old[path]})" for path in paths]


def _leaves(message: Message, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each set field that is not a message, at any depth, as its dotted path and its printable value."""
    for field, value in message.ListFields():
        items = {f".{n}": each for n, each in enumerate(value)} if is_repeated(field) else {"": value}
        for index, item in items.items():
            path = f"{prefix}{field.name}{index}"
            if field.message_type:
                yield from _leaves(item, f"{path}.")
            elif field.enum_type:
                yield path, field.enum_type.values_by_number[item].name
            else:
                yield path, f"{item:g}" if isinstance(item, float) else item
