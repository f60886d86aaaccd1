"""Refusing a job that could not run as it is written, before any process starts."""

from ...protos import job_pb2 as pb
from ...protos import net_pb2
from ...protos.compat.trainer_checks import check_trainer
from ...protos.counters import COUNTERS
from ...protos.errors import InputError
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ...tables.saved import read_manifest
from ...tables.storage.dense import dense_optimizer
from ...tables.storage.sparse import sparse_optimizer
from ...workers import modes
from ...workers.coordinator.checkpoints import newest_in
from ...workers.spec import DENSE, JobInputs
from ..compiler.spec import dense_table_of, mode_of, model_of, shard_tables_of
from ..options import MOST_TRAINERS
from .mode_traits import TRAITS, stops_early
from .owlqn_checks import check_owlqn
from .sizing import check_sizing

_LEAST = {
    **dict.fromkeys(("trainers", "window", "geo_steps", "keep_checkpoints", "full_checkpoint_every", "dim"), 1),
    **dict.fromkeys(("keep_bases", "progressive_rows", "min_trainers", "replicas"), 1),
    **dict.fromkeys(("publish_seconds", "settle_seconds"), 0),
    **dict.fromkeys(("batch", "passes"), 1),
    **dict.fromkeys(
        ("shards", "staleness", "checkpoint_seconds", "train_steps", "step", "test_steps", "validate_steps"), 0
    ),
    **dict.fromkeys(("async_lagged_grad_discard_ratio", "patience", "wait_seconds", "hot_key_count", "local_steps"), 0),
    **{f"{action}_{what}": 0 for action in ("disp", "test", "validate", "checkpoint") for what in ("freq", "after")},
}
_MOST = {"trainers": MOST_TRAINERS, "shards": 256, "window": 4096, "geo_steps": 1 << 16, "batch": 1 << 20}
_MOST |= {"min_trainers": MOST_TRAINERS, "replicas": 2}


def check_fields(job: pb.JobProto) -> None:
    """Raise InputError for a field that is out of range, or of another mode. This needs no net and no data."""
    for prefix, message in (("", job), ("input.", job.input)):
        for field, value in message.ListFields():
            least = _LEAST.get(field.name)
            most = _MOST.get(field.name)
            if least is not None and not value >= least:
                raise InputError(f"{prefix}{field.name} is {value}; it must be at least {least}")
            if most is not None and value > most:
                raise InputError(f"{prefix}{field.name} is {value}; the limit is {most:,}")
    if not 0 < job.pull_share <= 1:
        raise InputError(f"pull_share is {job.pull_share:g}; it must be above 0 and at most 1")
    if job.local_steps and job.updater.average_window:
        raise InputError("local_steps cannot go with updater.average_window, which early stopping sets; leave one out")
    for mode, traits in TRAITS.items():
        for name in traits.exclusive_fields:
            if getattr(job, name) and job.mode != mode:
                raise InputError(
                    f"{name} has no meaning in mode {pb.Mode.Name(job.mode)}; use --mode {pb.Mode.Name(mode)}"
                )
    if job.mode == pb.hogwild and job.transport == pb.rpc:
        raise InputError("hogwild updates shared memory, so it has no transport rpc; use --mode downpour")
    check_trainer(job.trainer)


def check_job(job: pb.JobProto, inputs: JobInputs) -> None:
    """Raise InputError if a resolved job could not run, by building the nets and rules that the workers will.

    It changes nothing, and reads no file.
    """
    model = model_of(job, inputs.shapes)
    check_fields(job)
    check_sizing(job)
    if mode_of(job) == modes.OWLQN:
        check_owlqn(job)
    if not model.reads_records:
        for name in ("test_steps", "validate_steps"):
            if getattr(job, name):
                raise InputError(
                    f"{name} is for records; a click job is tested on all of --test, every test_freq steps"
                )
        if job.validate_freq and not stops_early(job):
            raise InputError("validate_freq needs rows to validate on; give --validation, or set input.holdout")
        if mode_of(job) == modes.GEO_IN_GROUPS:
            raise InputError("with several server groups, a click job needs cluster.nworkers_per_group 1")
        if mode_of(job) == modes.HOGWILD_IN_GROUPS and job.sparse_table:
            raise InputError("in hogwild mode, a job with sparse tables needs cluster.nworkers_per_group 1")
    for phase, wanted in ((net_pb2.kTest, inputs.test or job.test_steps), (net_pb2.kVal, job.validate_steps)):
        if wanted:
            model.net(phase)
    shaped = all(layer.shape is not None for layer in model.net().summary())
    dense_optimizer(dense_table_of(job, model) if shaped else DenseTableProto(name=DENSE, updater=job.updater))
    for table in (*job.sparse_table, *shard_tables_of(job)):
        sparse_optimizer(table)


def check_warm_start(job: pb.JobProto) -> None:
    """Raise InputError if a save in `checkpoint_path` does not fit the job's sparse tables. This reads manifests."""
    for folder in filter(None, map(newest_in, job.checkpoint_path)):
        _check_saved_tables(job, folder)


def _check_saved_tables(job: pb.JobProto, folder: str) -> None:
    """Match a save's tables with the job's by name. A folder that would give the job nothing is a mistake."""
    manifest = read_manifest(folder)
    tables = {table.name: table for table in job.sparse_table}
    if not (manifest.dense_tables or manifest.sparse_tables.keys() & tables.keys()):
        theirs, ours = (", ".join(map(repr, names)) or "none" for names in (manifest.sparse_tables, tables))
        raise InputError(
            f"checkpoint_path: the tables in {folder} are {theirs}, and the job's are {ours}; "
            "give one the job's name with rayps import --table"
        )
    for name in manifest.sparse_tables.keys() & tables.keys():
        saved, wanted = (_row_text(table) for table in (manifest.sparse_tables[name].description, tables[name]))
        if saved != wanted:
            raise InputError(
                f"checkpoint_path: a row of table {name!r} has {saved} in {folder}, but {wanted} in the job; "
                f"change --dim or emb_dim, or sparse_table.{name}.counters"
            )


def _row_text(table: SparseTableProto) -> str:
    return f"show, click and {table.dim - COUNTERS} weights" if table.counters else f"{table.dim} weights"
