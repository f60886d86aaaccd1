"""Loading a description file, text or binary, so that nothing in it is dropped unseen."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from ..errors import InputError
from ..utf8 import decode_text
from .fields import Field, Schema, given_twice, is_repeated, missing_fields
from .text import MAX_DEPTH, Entry, parse_entries

MAX_BYTES = 16 << 20

AnyPath = str | os.PathLike[str]

_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_VARINT = 0
_FIXED64 = 1
_BYTES = 2
_FIXED32 = 5
_WIRE_TYPES = {
    FieldDescriptor.TYPE_STRING: _BYTES,
    FieldDescriptor.TYPE_BYTES: _BYTES,
    FieldDescriptor.TYPE_MESSAGE: _BYTES,
    FieldDescriptor.TYPE_FLOAT: _FIXED32,
    FieldDescriptor.TYPE_DOUBLE: _FIXED64,
}


def load(path: AnyPath) -> list[Entry] | bytes:
    """Return a text file's entries, or the bytes of a binary file: one named *.pb, or with control characters."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, the limit for a description. Is it a data file?")
    if Path(path).suffix == ".pb" or _CONTROL_BYTE.search(data):
        return data
    try:
        return parse_entries(decode_text(data), str(path))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8; save the file as UTF-8") from None


def merge_binary(data: bytes, location: str, *messages: Message) -> None:
    """Merge each field in `data` into those of `messages` that know it. A field that none knows is an InputError."""
    try:
        _check_wire(data, [message.DESCRIPTOR for message in messages], location, "")
        for message in messages:
            message.MergeFromString(data)
            message.DiscardUnknownFields()
            if missing := missing_fields(message):
                raise InputError(f"{location}: {missing[0]} is missing")
    except DecodeError:
        raise InputError(
            f"{location} is not a binary {messages[0].DESCRIPTOR.name}, or is cut short. "
            "If it is text, save it as UTF-8 under a name that does not end in .pb"
        ) from None


def wire_fields(data: bytes) -> Iterable[Any]:
    """Return the top-level fields of a binary message, each with `field_number`, `wire_type` and `data`."""
    return cast(Iterable[Any], UnknownFieldSet(Empty.FromString(data)))


def _check_wire(data: bytes, schemas: Sequence[Schema], location: str, path: str) -> None:
    """Refuse what protobuf passes over in silence: unknown fields and enum values, and all but a field's last value."""
    if path.count(".") > MAX_DEPTH:
        raise InputError(f"{location}: messages are nested more than {MAX_DEPTH} deep, which is the limit")
    counts: dict[str, int] = {}
    for wire in wire_fields(data):
        fields = [schema.fields_by_number.get(wire.field_number) for schema in schemas]
        fields = [field for field in fields if field is not None and _travels_as(field, wire.wire_type)]
        if not fields:
            raise InputError(
                f"{location}: {path[:-1] or schemas[0].name} has a field numbered {wire.field_number} that rayps "
                "does not know. The file is of another kind or release; its text form may be readable"
            )
        field = fields[0]
        here = path + field.name
        index = counts.get(field.name, 0)
        counts[field.name] = index + 1
        if is_repeated(field):
            here += f"[{index}]"
        elif index:
            raise given_twice(field, location, here)
        if field.message_type is not None:
            _check_wire(wire.data, [field.message_type for field in fields], location, f"{here}.")
        elif field.enum_type is not None and wire.data not in [value.number for value in field.enum_type.values]:
            raise InputError(
                f"{location}: {here} is {wire.data!r}, which is no {field.enum_type.name} that rayps knows"
            )
        elif field.type == FieldDescriptor.TYPE_STRING:
            try:
                decode_text(wire.data)
            except UnicodeDecodeError:
                raise InputError(f"{location}: {here} is not UTF-8") from None


def _travels_as(field: Field, wire_type: int) -> bool:
    """Return whether a field can be encoded with this wire type."""
    packed = wire_type == _BYTES and is_repeated(field)
    return packed or wire_type == _WIRE_TYPES.get(field.type, _VARINT)
