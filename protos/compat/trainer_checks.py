"""What can be found wrong with a trainer or data description without the net. `prefix` opens each message."""

from collections import Counter
from collections.abc import Hashable, Iterable

from google.protobuf.message import Message

from ..counters import COUNTERS
from ..errors import InputError
from ..net_pb2 import PASS_METRIC_TRAIN, PASS_METRIC_TRAIN_WITH_NOERROR, PASS_TRAIN, PassType
from ..parsing.fields import is_repeated, suggest
from ..trainer_pb2 import DataFeedDesc, TableParameter, TrainerDesc

_WORKERS = {"MultiTrainer": "HogwildWorker", "DistMultiTrainer": "DownpourWorker"}
_FEEDS = ("MultiSlotDataFeed", "MultiSlotInMemoryDataFeed", "SlotRecordInMemoryDataFeed")
_SLOT_TYPES = ("uint64", "uint32", "float")
_TRAINING_PASSES = (PASS_TRAIN, PASS_METRIC_TRAIN, PASS_METRIC_TRAIN_WITH_NOERROR)
_NAME_LISTS = {
    "sparse": ("sparse_key_name", "sparse_value_name", "sparse_grad_name"),
    "dense": ("dense_value_name", "dense_grad_name"),
}


def check_trainer(desc: TrainerDesc, prefix: str = "trainer.", *, whole_rows: bool | None = None) -> None:
    """Raise InputError if a trainer description is inconsistent, or asks for what rayps lacks.

    `whole_rows` says whether the net sees all of a row (use_cvm or no_cvm). With None, either width will do.
    """
    _check_pair(desc, prefix)
    if desc.pass_type not in _TRAINING_PASSES:
        raise InputError(
            f"{prefix}pass_type {PassType.Name(desc.pass_type)} does not train (see rayps eval, gradcheck and "
            f"predict --layer); choose {', '.join(map(PassType.Name, _TRAINING_PASSES))}"
        )
    if desc.use_cvm and desc.no_cvm:
        raise InputError(f"{prefix}use_cvm shows the net the counters that no_cvm takes away; keep one")
    if desc.use_cvm or desc.no_cvm:
        whole_rows = True
    _check_at_least(desc, prefix, thread_num=0, batch_per_print=1)
    _check_at_least(desc.pull_dense_param, f"{prefix}pull_dense_param.", threshold=0, device_num=0, sleep_time_ms=0)
    for kind, path, tables in [
        ("sparse", "downpour_param.sparse_table", desc.downpour_param.sparse_table),
        ("dense", "downpour_param.dense_table", desc.downpour_param.dense_table),
        ("dense", "pull_dense_param.dense_table", desc.pull_dense_param.dense_table),
    ]:
        _check_distinct((table.table_id for table in tables), f"{prefix}{path} has table_id")
        for index, table in enumerate(tables):
            _check_table(table, kind, f"{prefix}{path}[{index}].", whole_rows)
    _check_program(desc, f"{prefix}downpour_param.program_config")
    check_data_desc(desc.data_desc, f"{prefix}data_desc.")


def check_data_desc(desc: DataFeedDesc, prefix: str = "data_desc.") -> None:
    """Raise InputError if a data description has an unknown feed or slot type, a repeated slot, or a bad size."""
    _check_choice(desc.name or _FEEDS[0], _FEEDS, f"{prefix}name")
    _check_at_least(desc, prefix, batch_size=1, thread_num=0)
    slots = desc.multi_slot_desc.slots
    _check_distinct((slot.name for slot in slots), f"{prefix}multi_slot_desc has the slot")
    for slot in slots:
        here = f"{prefix}multi_slot_desc.slots[{slot.name}]."
        _check_choice(slot.type, _SLOT_TYPES, f"{here}type")
        _check_at_least(slot, here, shape=-1)


def _check_pair(desc: TrainerDesc, prefix: str) -> None:
    """Check that the trainer's class and its device worker are known, and go together."""
    trainer = desc.class_name
    worker = desc.device_worker_name
    if trainer:
        _check_choice(trainer, _WORKERS, f"{prefix}class_name")
    if worker:
        _check_choice(worker, _WORKERS.values(), f"{prefix}device_worker_name")
    if trainer and worker and worker != _WORKERS[trainer]:
        raise InputError(
            f'{prefix}class_name "{trainer}" goes with device_worker_name "{_WORKERS[trainer]}", not "{worker}"'
        )


def _check_table(table: TableParameter, kind: str, prefix: str, whole_rows: bool | None) -> None:
    _check_at_least(
        table, prefix, table_id=0, emb_dim=-1, fea_dim=-1, push_dense_wait_times=-1, push_sparse_wait_times=-1
    )
    other = "dense" if kind == "sparse" else "sparse"
    for name in _NAME_LISTS[other]:
        if getattr(table, name):
            raise InputError(f"{prefix}{name} belongs in a {other}_table")
    # Paddle leaves a list out where it has no use for it, such as the gradients of a table that is only pulled.
    lengths = {name: len(getattr(table, name)) for name in _NAME_LISTS[kind] if getattr(table, name)}
    if len(set(lengths.values())) > 1:
        counted = ", ".join(f"{length} {name}" for name, length in lengths.items())
        raise InputError(f"{prefix[:-1]} has {counted}; they pair by position, so give as many of each")
    if table.emb_dim > 0 and table.fea_dim > 0:
        widths = {False: table.fea_dim - COUNTERS, True: table.fea_dim}
        if table.emb_dim not in (widths.values() if whole_rows is None else [widths[whole_rows]]):
            raise InputError(
                f"{prefix}emb_dim is {table.emb_dim}, but fea_dim {table.fea_dim} makes it {widths[False]}, "
                f"a row without show and click, or {widths[True]} with use_cvm or no_cvm"
            )


def _check_program(desc: TrainerDesc, subject: str) -> None:
    """Check that the one program pulls and pushes only declared tables, and pulls each that it pushes."""
    downpour = desc.downpour_param
    if len(downpour.program_config) > 1:
        raise InputError(f"{subject} is given {len(downpour.program_config)} times, but a job has one net; keep one")
    tables = {"sparse": downpour.sparse_table, "dense": [*downpour.dense_table, *desc.pull_dense_param.dense_table]}
    for program in downpour.program_config:
        for kind, declared in tables.items():
            known = {table.table_id for table in declared}
            for name in (f"pull_{kind}_table_id", f"push_{kind}_table_id"):
                _check_distinct(getattr(program, name), f"{subject}.{name} has")
                if unknown := set(getattr(program, name)) - known:
                    raise InputError(
                        f"{subject}.{name} is {min(unknown)}, but the {kind} tables' ids are {sorted(known)}"
                    )
            pulled, pushed = (set(getattr(program, f"{verb}_{kind}_table_id")) for verb in ("pull", "push"))
            if blind := pushed - pulled:
                raise InputError(
                    f"{subject} pushes {kind} table {min(blind)} without pulling it, so the net would never see "
                    f"what it learns; add pull_{kind}_table_id: {min(blind)}"
                )


def _check_at_least(message: Message, prefix: str, **least: int) -> None:
    for field, value in message.ListFields():
        if field.name not in least:
            continue
        lowest = min(value) if is_repeated(field) else value
        if lowest < least[field.name]:
            raise InputError(f"{prefix}{field.name} is {lowest}; it must be at least {least[field.name]}")


def _check_choice(value: str, choices: Iterable[str], subject: str) -> None:
    if value not in choices:
        raise InputError(f'{subject} "{value}" is not one that rayps has; {suggest(value, choices)}')


def _check_distinct(values: Iterable[Hashable], subject: str) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise InputError(f"{subject} {value!r} {count} times; keep one")
