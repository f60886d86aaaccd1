"""Filling a message from text entries, with errors that name the place, the field and the remedy."""

import difflib
import math
from collections.abc import Iterable
from typing import Any

from google.protobuf import text_encoding, text_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from ..errors import InputError
from .text import Entry, Quoted

# Protobuf's descriptors are of different classes in its Python and its native build.
Schema = Any
Field = Any

_LARGEST_FLOAT32 = 3.4028235677973362e38  # the last double that does not round to infinity
_INTEGER_RANGES = {
    FieldDescriptor.CPPTYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.CPPTYPE_INT64: range(-(2**63), 2**63),
    FieldDescriptor.CPPTYPE_UINT32: range(2**32),
    FieldDescriptor.CPPTYPE_UINT64: range(2**64),
}


def is_repeated(field: Field) -> bool:
    # Protobuf 7 has no `label`, and protobuf 4 no `is_repeated`.
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


def suggest(name: str, choices: Iterable[str]) -> str:
    """Return the end of a message about an unknown `name`: the choices that are near it, or else all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    if near := difflib.get_close_matches(name[:100].lower(), by_lower):
        return f"did you mean {' or '.join(by_lower[match] for match in near)}?"
    return f"the choices are {', '.join(by_lower.values())}" if by_lower else "there are none"


def find_field(schema: Schema, name: str, location: str, path: str) -> Field:
    """Return the field `name` of the message at `path`, or raise InputError. A path is empty, or ends with a dot."""
    if name.startswith("["):
        raise InputError(
            f"{location}: {path}{name} is an extension, which belongs to a C++ class of your own. Remove it, write "
            "the class in Python with these settings in it, and register that under the same user_type"
        )
    if name not in schema.fields_by_name:
        owner = path[:-1] or schema.name
        raise InputError(f'{location}: {owner} has no field "{name[:100]}"; {suggest(name, schema.fields_by_name)}')
    return schema.fields_by_name[name]


def given_twice(field: Field, location: str, path: str) -> InputError:
    """Return the error for a field that takes one value and was given several."""
    if field.full_name == "rayps.StoreProto.batchsize":
        return InputError(
            f"{location}: {path} has several values, one for each worker, which rayps does not support. "
            "Give their sum, and it is split evenly"
        )
    return InputError(f"{location}: {path} is given twice; keep one")


def fill(message: Message, entries: list[Entry], path: str = "") -> None:
    """Merge `entries` into `message`, which lies at `path`. After an InputError it may be partly filled."""
    for entry in entries:
        field = find_field(message.DESCRIPTOR, entry.name, entry.location, path)
        target = getattr(message, field.name)
        here = path + field.name
        repeated = is_repeated(field)
        if not repeated and message.HasField(field.name):
            raise given_twice(field, entry.location, here)
        if field.message_type is None:
            value = scalar(field, entry, here)
            if repeated:
                target.append(value)
            else:
                setattr(message, field.name, value)
            continue
        if not isinstance(entry.value, list):
            raise InputError(f"{entry.location}: {here} is a message; write it as {{ field: value ... }}")
        if repeated:
            here = f"{here}[{len(target)}]"
            target = target.add()
        target.SetInParent()
        fill(target, entry.value, f"{here}.")
        # An inner message has reported its own by now.
        if missing := missing_fields(target):
            raise InputError(f"{entry.location}: {here} needs {' and '.join(missing)}")


def missing_fields(message: Message) -> list[str]:
    """List the paths of required fields that are not set, except `workspace`, which SINGA later made optional."""
    paths: list[str] = message.FindInitializationErrors()  # type: ignore[attr-defined]
    return [path for path in paths if path.rpartition(".")[2] != "workspace"]


def scalar(field: Field, entry: Entry, path: str) -> bool | int | float | str | bytes:
    """Return the value of `entry` as the type of `field`. Raises InputError if it does not fit."""
    text = entry.value
    if isinstance(text, list):
        raise InputError(f"{entry.location}: {path} takes a plain value, not {{ ... }}")
    if field.cpp_type == FieldDescriptor.CPPTYPE_STRING:
        return _string(text, f"{entry.location}: {path}", decode=field.type == FieldDescriptor.TYPE_STRING)
    if isinstance(text, Quoted):
        raise InputError(f"{entry.location}: {path} is not a string; write its value without quotes")
    refusal = f'{entry.location}: {path} cannot be "{text[:100]}"'
    if field.enum_type is not None:
        numbers = {value.name: value.number for value in field.enum_type.values}
        number = (numbers | {str(number): number for number in numbers.values()}).get(text)
        if number is None:
            raise InputError(f"{refusal}; {suggest(text, numbers)}")
        return int(number)
    try:
        if field.cpp_type == FieldDescriptor.CPPTYPE_BOOL:
            wanted = "true or false"
            return text_format.ParseBool(text)
        if field.cpp_type in _INTEGER_RANGES:
            allowed = _INTEGER_RANGES[field.cpp_type]
            wanted = f"a whole number from {allowed[0]} to {allowed[-1]}"
            whole = text_format.ParseInteger(text, is_signed=allowed[0] < 0, is_long=True)
            if whole in allowed:
                return whole
        else:
            single = field.cpp_type == FieldDescriptor.CPPTYPE_FLOAT
            wanted = "a number that fits 32 bits" if single else "a number"
            real = text_format.ParseFloat(text)
            if math.isinf(real) or abs(real) <= (_LARGEST_FLOAT32 if single else math.inf):
                return real
    except ValueError:
        pass
    raise InputError(f"{refusal}; it takes {wanted}")


def _string(text: str, subject: str, *, decode: bool) -> str | bytes:
    if not isinstance(text, Quoted):
        raise InputError(f"{subject} is a string; put its value in quotes")
    try:
        data = text_encoding.CUnescape(text)
        return data.decode() if decode else data  # a value, unlike a file, keeps a byte order mark
    except ValueError:
        raise InputError(f"{subject} has a bad escape, or is not UTF-8; write a backslash as \\\\") from None
