"""A job to and from what people write: a job file, and `--set` assignments."""

import re
from typing import Any

from google.protobuf import text_encoding, text_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from .compat.singa import modernise
from .credentials import escape_passwords, redacted
from .errors import InputError
from .job_pb2 import JobProto
from .parsing.fields import Field, fill, find_field, is_repeated, missing_fields, scalar, suggest
from .parsing.files import AnyPath, load, merge_binary
from .parsing.text import MAX_DEPTH, Entry, Quoted, parse_entries

_PATH = re.compile(r"[^.\[\]]+(?:\.[^.\[\]]+|\[[^\[\]]+\])*")
_STEP = re.compile(r"(?<=\[)[^\]]+|[^.\[\]]+")

_OCTAL_ESCAPES = {code: f"\\{code:03o}" for code in range(32) if chr(code) != "\n"}


def read_job(path: AnyPath) -> JobProto:
    """Read a job file in protobuf's text or binary form, of at most 16 MiB and nested at most 32 deep.

    Raises InputError for anything unknown or malformed. Required top-level fields are left to `check_required`.
    """
    job = JobProto()
    content = load(path)
    if isinstance(content, bytes):
        merge_binary(content, str(path), job)
    else:
        fill(job, modernise(content))
    _complete_cluster(job)
    return job


def job_text(job: JobProto) -> str:
    """Return the job as the text of a job file, without the credentials in its addresses."""
    # Older protobuf leaves control characters bare, and a file that holds one is taken for binary.
    return redacted(text_format.MessageToString(job, as_utf8=True)).translate(_OCTAL_ESCAPES)


def set_field(job: JobProto, assignment: str) -> None:
    """Apply one `field.path=value` to `job`, replacing what was there. On an error the job is unchanged.

    An element of a list is picked by index or by name: `layer.2`, `layer[2]`, `layer.fc1`, and `layer["2"]` for a
    name that is a number. The index after the last appends. A list's value is `a,b,c`, and a message's `{ ... }`.
    """
    path, equals, text = (part.strip() for part in assignment.partition("="))
    location = f"--set {path[:200]}"
    if not equals or not _PATH.fullmatch(path):
        raise InputError(f"{location}: write it as field.path=value, such as updater.learning_rate.base_lr=0.1")
    steps = _STEP.findall(path)
    if len(steps) > MAX_DEPTH:
        raise InputError(f"{location}: the path has more than {MAX_DEPTH} steps, which is the limit")
    changed = JobProto()
    changed.CopyFrom(job)
    _assign(changed, steps, text, location, "")
    _complete_cluster(changed)
    job.CopyFrom(changed)


def check_required(job: JobProto) -> None:
    """Refuse a job that lacks a required field. Call it after the last `set_field`, since each sets only one."""
    if missing := missing_fields(job):
        raise InputError(f"the job needs {' and '.join(missing)}; add --set {missing[0]}=VALUE")


def _complete_cluster(job: JobProto) -> None:
    # Files from SINGA 0.2 on may leave the workspace out, but protobuf cannot serialise the job without it.
    if job.HasField("cluster") and not job.cluster.HasField("workspace"):
        job.cluster.workspace = ""


def _assign(message: Message, steps: list[str], text: str, location: str, path: str) -> None:
    """Follow `steps` down from `message`, which lies at `path`, and set the field at their end."""
    name, *rest = steps
    field = find_field(message.DESCRIPTOR, name, location, path)
    target = getattr(message, name)
    here = path + name
    if not rest:
        message.ClearField(name)
        fill(message, _entries(field, text, location, many=is_repeated(field)), path)
        return
    if is_repeated(field):
        index = _index(target, field, rest.pop(0), f"{location}: {here}")
        if not rest:
            _assign_element(message, field, index, text, location, path)
            return
        if field.message_type is not None:
            target = target.add() if index == len(target) else target[index]
            here = f"{here}[{index}]"
    if field.message_type is None:
        raise InputError(f'{location}: {here} holds plain values, so it has no field "{rest[0]}"')
    _assign(target, rest, text, location, f"{here}.")


def _assign_element(message: Message, field: Field, index: int, text: str, location: str, path: str) -> None:
    """Replace one element of a list, or append it if `index` is the list's length."""
    elements = getattr(message, field.name)
    entries = _entries(field, text, location, many=False)
    if field.message_type is None:
        elements[index : index + 1] = [scalar(field, entries[0], path + field.name)]
        return
    later = list(elements[index + 1 :])
    del elements[index:]
    fill(message, entries, path)
    elements.extend(later)


def _index(elements: Any, field: Field, step: str, subject: str) -> int:
    """Return the index of the element that `step` picks, by number or by name."""
    if re.fullmatch(r"-?[0-9]{1,18}", step):
        index = int(step)
        if not -len(elements) <= index <= len(elements):
            raise InputError(f"{subject} has {len(elements)} elements, counted from 0, so there is no {index}")
        return index if index >= 0 else index + len(elements)
    if field.message_type is None or "name" not in field.message_type.fields_by_name:
        raise InputError(f'{subject} is a list; pick an element by its index, as in {field.name}.0, not "{step}"')
    name = step.strip("\"'")
    names = [element.name for element in elements]
    matches = [index for index, other in enumerate(names) if other == name]
    if not matches:
        raise InputError(f'{subject} has no element named "{name}"; {suggest(name, names)}')
    if len(matches) > 1:
        raise InputError(f'{subject} has several elements named "{name}"; pick one by its index, from {matches}')
    return matches[0]


def _entries(field: Field, text: str, location: str, *, many: bool) -> list[Entry]:
    """Parse the value of an assignment. It is in text format if it opens like that, and else taken as typed."""
    is_string = field.cpp_type == FieldDescriptor.CPPTYPE_STRING
    if many and text.startswith("[") and text.endswith("]"):
        text = text[1:-1].strip()
    if text.startswith(('"', "'")) or (text.startswith("{") and not is_string):
        entries = parse_entries(f"{field.name}: [{text}\n]", location, numbered=False)
        if any(entry.name != field.name for entry in entries) or (len(entries) > 1 and not many):
            raise InputError(f"{location}: give one value")
        return entries
    # A comma in a password does not end the value.
    values = [value.strip() for value in escape_passwords(text).split(",") if text] if many else [text]
    if is_string:
        values = [Quoted(text_encoding.CEscape(value.encode(errors="surrogateescape"), False)) for value in values]
    return [Entry(field.name, value, location) for value in values]
