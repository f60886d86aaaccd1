"""Reading PaddlePaddle's own trainer and data descriptions, of 2019 or later, into the 2019 form."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from google.protobuf.message import DecodeError, Message

from .. import paddle_later_pb2 as later_pb2
from ..errors import InputError
from ..job_pb2 import JobProto
from ..parsing.fields import Schema, fill, is_repeated
from ..parsing.files import AnyPath, load, merge_binary, wire_fields
from ..parsing.text import Entry, Quoted
from ..trainer_pb2 import DataFeedDesc, TrainerDesc
from .trainer_checks import check_data_desc, check_trainer

Kind = Literal["job", "trainer", "data"]

_MESSAGES: dict[Kind, tuple[type[Message], ...]] = {
    "job": (JobProto,),
    "trainer": (TrainerDesc, later_pb2.TrainerDesc),
    "data": (DataFeedDesc, later_pb2.DataFeedDesc),
}

# What a later field asks for when it is switched on. The fields that are neither here nor in
# `read_trainer_desc` only inform, or only tune one of these.
_UNSUPPORTED = {
    "check_nan_var_names": "a check of named variables (rayps checks every gradient)",
    "dump_fields": "dumps of variables (see rayps predict --layer)",
    "dump_param": "dumps of parameters (see rayps export)",
    "graph_config": "graph walks",
    "heter_section_param": "a pipeline",
    "input_type": "another kind of input",
    "is_async": "a pull while other operators run",
    "is_local": "a table that is fetched for the whole pass",
    "need_adjust": "rows weighted by a slot's show count",
    "need_copy": "copies between tables",
    "partial_pushdense_condtable_map": "conditional pushes",
    "rank_offset": "batches of page views",
    "scale_datanorm": "scaled data_norm gradients",
    "section_param": "a pipeline",
    "so_parser_name": "a parser in a shared library",
    "thread_barrier": "a barrier after each batch (see --mode sync)",
    "uid_slot": "a shuffle by user",
    "use_ps_gpu": "tables in GPU memory",
    "xpu_recv_list": "an XPU",
    "xpu_send_list": "an XPU",
}


@dataclass(frozen=True)
class PaddleTrainer:
    """A trainer description as a job holds it, and notices for the user about what was not read."""

    desc: TrainerDesc
    notices: tuple[str, ...] = ()


def detect_kind(path: AnyPath) -> Kind:
    """Tell whether a file is a job, a trainer description or a data description. It may still be a faulty one."""
    content = _load(path)
    if isinstance(content, bytes):
        return _recognise_binary(content)
    names = {entry.name for entry in content}

    def known_names(kind: Kind) -> int:
        return len(names & {name for message in _MESSAGES[kind] for name in message.DESCRIPTOR.fields_by_name})

    return max(_MESSAGES, key=known_names)


def read_trainer_desc(path: AnyPath) -> PaddleTrainer:
    """Read and check a TrainerDesc, in text or binary form."""
    desc, later = _read(path, "trainer")
    name_worker_as_in_2019(desc)
    if later.HasField("fetch_config"):
        if desc.fetch_var_names or desc.HasField("batch_per_print"):
            raise InputError(f"{path}: fetch_config replaces fetch_var_names and batch_per_print; keep one form")
        desc.fetch_var_names.extend(later.fetch_config.fetch_var_names)
        if later.fetch_config.HasField("print_period"):
            desc.batch_per_print = later.fetch_config.print_period
    for switch in ("push_sparse", "push_dense"):
        if not getattr(later.downpour_param, switch):
            if not desc.downpour_param.program_config:
                raise InputError(f"{path}: downpour_param.{switch}: false needs a program_config to say what is pulled")
            desc.downpour_param.program_config[0].ClearField(f"{switch}_table_id")

    says_cvm = later.HasField("use_cvm") or later.HasField("no_cvm")
    check_trainer(desc, f"{path}: ", whole_rows=(later.use_cvm or later.no_cvm) if says_cvm else None)
    notices = []
    if later.fleet_desc:
        notices.append(f"{path}: fleet_desc is not read; update rules and first values come from the job")
    if later.debug:
        notices.append(f"{path}: debug prints no operator timings in rayps")
    _copy_later_settings(later, desc)
    return PaddleTrainer(desc, tuple(notices))


def _copy_later_settings(later: later_pb2.TrainerDesc, desc: TrainerDesc) -> None:
    """Put the later settings for which the 2019 form has no field into the fields that rayps adds to it."""
    if later.no_cvm:
        desc.no_cvm = True
    elif later.use_cvm:
        desc.use_cvm = True
    if not later.scale_sparse_gradient_with_batch_size:
        desc.scale_sparse_gradient_with_batch_size = False
    desc.fetch_labels.extend(later.fetch_config.fetch_var_str_format)
    if later.hogwild_param.skip_ops:
        desc.hogwild_param.skip_ops.extend(later.hogwild_param.skip_ops)


def name_worker_as_in_2019(desc: TrainerDesc) -> None:
    """Rename the later DownpourLiteWorker to DownpourWorker, in place."""
    if desc.device_worker_name == "DownpourLiteWorker":
        desc.device_worker_name = "DownpourWorker"


def read_data_desc(path: AnyPath) -> DataFeedDesc:
    """Read and check a DataFeedDesc, in text or binary form."""
    desc: DataFeedDesc = _read(path, "data")[0]
    check_data_desc(desc, f"{path}: ")
    return desc


def _load(path: AnyPath) -> list[Entry] | bytes:
    content = load(path)
    if not isinstance(content, bytes) and any(entry.name == "server_param" for entry in content):
        raise InputError(f"{path} is a fleet description, which rayps does not read; set its tables in the job file")
    return content


def _recognise_binary(data: bytes) -> Kind:
    # Field 2 is a trainer's worker name, a data description's batch size, and absent from a job.
    with suppress(DecodeError):
        for field in wire_fields(data):
            if field.field_number == 2:
                return "trainer" if isinstance(field.data, bytes) else "data"
    for kind, messages in _MESSAGES.items():
        with suppress(InputError):
            merge_binary(data, "", *(message() for message in messages))
            return kind
    return "job"


def _read(path: AnyPath, kind: Kind) -> tuple[Any, Any]:
    """Return a file's 2019 fields and its later ones, as two messages."""
    early, later = (message() for message in _MESSAGES[kind])
    content = _load(path)
    if isinstance(content, bytes):
        merge_binary(content, str(path), early, later)
    else:
        early_entries, later_entries = _split_entries(content, early.DESCRIPTOR, later.DESCRIPTOR)
        fill(early, early_entries)
        fill(later, later_entries)
    _refuse_unsupported(later, f"{path}: ")
    return early, later


def _split_entries(entries: list[Entry], early: Schema, later: Schema) -> tuple[list[Entry], list[Entry]]:
    """Split `entries` between two schemas of one message. An unknown name stays with the early one."""
    early_entries = []
    later_entries = []
    for entry in entries:
        field = later.fields_by_name.get(entry.name)
        shared = early.fields_by_name.get(entry.name)
        if field is None or (shared is not None and shared.message_type and not isinstance(entry.value, list)):
            early_entries.append(entry)
        elif shared is not None and shared.message_type is not None and field.message_type is not None:
            early_part, later_part = _split_entries(entry.children, shared.message_type, field.message_type)
            early_entries.append(Entry(entry.name, early_part, entry.location))
            later_entries.append(Entry(entry.name, later_part, entry.location))
        else:
            later_entries.append(_blank_out(entry, field))
    return early_entries, later_entries


def _blank_out(entry: Entry, field: Any) -> Entry:
    """Of a field that is declared as bytes, keep only whether it is empty."""
    if field is not None and field.type == field.TYPE_BYTES:
        return Entry(entry.name, Quoted("..." if entry.value else ""), entry.location)
    if field is None or field.message_type is None or not entry.children:
        return entry
    fields = field.message_type.fields_by_name
    return Entry(entry.name, [_blank_out(child, fields.get(child.name)) for child in entry.children], entry.location)


def _refuse_unsupported(later: Message, prefix: str) -> None:
    """Raise InputError if a later field switches on something that rayps lacks."""
    for field, value in later.ListFields():
        if field.message_type is not None and is_repeated(field):
            for index, element in enumerate(value):
                _refuse_unsupported(element, f"{prefix}{field.name}[{index}].")
        elif field.message_type is not None:
            _refuse_unsupported(value, f"{prefix}{field.name}.")
        elif field.name in _UNSUPPORTED and (value > 0 if isinstance(value, float) else value):
            raise InputError(f"{prefix}{field.name} asks for {_UNSUPPORTED[field.name]}, which rayps lacks; remove it")
