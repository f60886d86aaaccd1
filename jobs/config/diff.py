"""How a job differs from the one that it was made from, or that it resumes."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from ...protos.job_pb2 import JobProto
from ...protos.parsing.fields import is_repeated

_ROLES = ("label", "dense", "category", "multi_valued", "ignore", "weight", "regression")
_SHAPES = ("model", "dim", "hidden", "bias")
_OF_LEARNING = ("updater.", "sparse_table", "input.batch", "mode", "seed")


def changed_roles(before: JobProto, after: JobProto) -> list[str]:
    """Settings that would give other columns than those already described. Letter case never matters in a name."""

    def value(job: JobProto, name: str) -> str:
        own = getattr(job.input, name)
        return str(own if isinstance(own, str | bool) else sorted(map(str.casefold, own))).casefold()

    return [name for name in _ROLES if getattr(after.input, name) and value(before, name) != value(after, name)]


def changed_shape(before: JobProto, after: JobProto) -> bool:
    return any(getattr(before, name) != getattr(after, name) for name in _SHAPES)


def changed_learning(before: JobProto, after: JobProto) -> list[str]:
    old = dict(_leaves(before))
    new = dict(_leaves(after))
    paths = [path for path in old if path.startswith(_OF_LEARNING) and old[path] != new.get(path)]
    return [f"{path} {new.get(path, 'unset')} (it was {old[path]})" for path in paths]


def _leaves(message: Message, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field, value in message.ListFields():
        for place, own in ((f".{n}", each) for n, each in enumerate(value)) if is_repeated(field) else [("", value)]:
            path = f"{prefix}{field.name}{place}"
            if field.message_type:
                yield from _leaves(own, f"{path}.")
            elif field.enum_type:
                yield path, field.enum_type.values_by_number[own].name
            else:
                yield path, f"{own:g}" if isinstance(own, float) else own
