"""Refusing what a line search cannot honour."""

from google.protobuf.message import Message

from ...feeds.schema.columns import schema
from ...protos import job_pb2
from ...protos.errors import InputError
from ...protos.updater_pb2 import UpdaterProto
from ...tables.optim.config import rule_of
from ...workers.spec import reads_records
from ..compiler.paddle import program_of
from ..compiler.spec import cluster_of
from ..presets import MODULE

_OF_A_TABLE = ("name", "updater", "init", "dim", "seed")
_OF_AN_UPDATER = ("type", "rule", "learning_rate", "l1", "l2")


def check_owlqn(job: job_pb2.JobProto) -> None:
    """Raise InputError for the first setting that OWL-QN cannot honour."""
    program = program_of(job)
    for wanted, what in (
        (reads_records(job.neuralnet), "a net whose input layers name their own files"),
        (job.train_one_batch.alg == job_pb2.kCD, "train_one_batch.alg kCD"),
        (job.input.holdout, "input.holdout"),
        (job.input.pretrained, "--pretrained"),
        (job.model == MODULE, "your own module"),
        (schema(job.input).labels, "several labels"),
        (job.input.validates, "--validation"),
        (job.torch_device, "--gpu or torch_device"),
        (job.precision != "float32", f"precision {job.precision}"),
        (cluster_of(job).group_size > 1, "cluster.nworkers_per_group above 1"),
        (program.frozen_tables or program.unread_tables, "a program_config that leaves out a sparse table"),
    ):
        if wanted:
            raise _refusal(what)
    _check_updater(job.updater, "updater")
    for table in job.sparse_table:
        _check_updater(table.updater, f"sparse_table {table.name!r}: updater")
        _allow_only(_OF_A_TABLE, table, f"sparse_table {table.name!r}: ")


def _check_updater(updater: UpdaterProto, where: str) -> None:
    if (rule := rule_of(updater).name) != "sgd":
        raise _refusal(f"the optimizer {rule} ({where})")
    _allow_only(_OF_AN_UPDATER, updater, f"{where}.")


def _allow_only(names: tuple[str, ...], message: Message, prefix: str) -> None:
    for field, value in message.ListFields():
        if field.name not in names and value != field.default_value:
            raise _refusal(prefix + field.name)


def _refusal(what: str) -> InputError:
    return InputError(f"mode owlqn cannot be used with {what}; leave that out, or choose another --mode")
