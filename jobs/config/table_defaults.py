"""A job's sparse tables, which follow from its layers, and the update rules of those and of its dense weights."""

from collections import Counter
from collections.abc import Sequence

from ...nets.graph import Net
from ...protos import job_pb2
from ...protos.counters import COUNTERS
from ...protos.errors import InputError
from ...protos.param_pb2 import ParamGenProto, kConstant
from ...protos.table_pb2 import SparseTableProto
from ...protos.updater_pb2 import UpdaterProto
from ...tables.optim.config import updater_for
from ..compiler.spec import model_of
from ..options import Options
from . import defaults
from .mode_traits import traits_of


def fill_tables_and_rules(job: job_pb2.JobProto, options: Options, rows: int, keys: float = 0) -> None:
    """Give the job, in place, a table for each that its layers read, their update rules, and `--memory`'s budget."""
    net = model_of(job).net()
    _fill_tables(job, net)
    _fill_rules(
        job, [table for table in job.sparse_table if table.name not in net.frequency_tables], options, rows, keys
    )
    if "memory" in options:
        if not job.sparse_table:
            raise InputError("--memory is a budget for sparse tables, and this net has none")
        for table in job.sparse_table:
            table.eviction.memory_bytes = options["memory"] // len(job.sparse_table)
    if "disk" in options:
        if not (job.sparse_table and all(table.eviction.HasField("memory_bytes") for table in job.sparse_table)):
            raise InputError("--disk takes the rows that do not fit in --memory; give that budget too, such as 2GB")
        for table in job.sparse_table:
            table.eviction.disk = options["disk"]


def fill_widths(job: job_pb2.JobProto) -> None:
    """Set each table's `dim` from its layers, in place. Call it last, since `--set` may give a table counters."""
    net = model_of(job).net()
    _check_names(job, net)
    for table in job.sparse_table:
        if table.name in net.counted_tables and not table.counters:
            raise InputError(f"a layer with cvm reads sparse_table {table.name!r}, so it needs its counters")
        width = net.tables[table.name]
        if table.counters and table.name not in net.counted_tables:
            width += COUNTERS
        if table.dim not in (0, width) and not job.model:
            raise InputError(f"sparse_table {table.name!r} has dim {table.dim}, but its layers make it {width}")
        table.dim = width


def _check_names(job: job_pb2.JobProto, net: Net) -> None:
    for name, count in Counter(table.name for table in job.sparse_table).items():
        if name not in net.tables or count > 1:
            known = ", ".join(map(repr, net.tables)) or "none"
            raise InputError(f"sparse_table {name!r} must be given once, and be read by a layer; they read {known}")


def _fill_tables(job: job_pb2.JobProto, net: Net) -> None:
    _check_names(job, net)
    described = [table.name for table in job.sparse_table]
    for name in net.tables:
        table = job.sparse_table[described.index(name)] if name in described else job.sparse_table.add(name=name)
        if name in net.counted_tables:
            table.counters = True
        if name in net.frequency_tables:
            _make_counting(job, table)
        if not table.HasField("seed"):
            table.seed = job.seed
        if not table.HasField("init"):
            table.init.CopyFrom(defaults.row_initialiser(job))


def _make_counting(job: job_pb2.JobProto, table: SparseTableProto) -> None:
    """Make a table's rows start at zero, and add up what they are pushed, whatever rule the job has for its weights."""
    if not traits_of(job).by_batches:
        raise InputError(
            "a retrieval model takes its negatives from a batch, and mode owlqn has none; use another mode"
        )
    table.init.CopyFrom(ParamGenProto(type=kConstant, value=0))
    table.updater.CopyFrom(updater_for(defaults.COUNTING_RULE))


def _fill_rules(
    job: job_pb2.JobProto, tables: Sequence[SparseTableProto], options: Options, rows: int, keys: float = 0
) -> None:
    """Fill in the dense rule and those that the tables lack, and apply `--optimizer`, `--lr`, `--l1` and `--l2`."""
    names_rule = job.HasField("updater")
    if not names_rule:
        job.updater.CopyFrom(defaults.dense_rule(job, rows, keys))
        job.chosen.dense_rate.plain.CopyFrom(job.updater.learning_rate)
    for table in tables:
        if not table.HasField("updater"):
            usual = job.updater if names_rule else defaults.sparse_rule(job, rows, keys)
            table.updater.CopyFrom(updater_for("ctr") if table.counters and not names_rule else usual)
            if not (names_rule or table.counters):
                job.chosen.sparse_rate.plain.CopyFrom(usual.learning_rate)
    rules: list[UpdaterProto] = [*(table.updater for table in tables), job.updater]
    if "optimizer" in options:
        for rule in rules:
            rule.CopyFrom(updater_for(options["optimizer"], options.get("lr")))
    elif "lr" in options:
        before = rules[0].learning_rate.base_lr
        for rule in rules:
            rate = rule.learning_rate
            rate.base_lr = options["lr"] * (rate.base_lr / before if before else 1)
    for penalty in {"l1", "l2"} & options.keys():
        for rule in rules:
            setattr(rule, penalty, options[penalty])
