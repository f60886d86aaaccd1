"""What a click job gets where it is silent. Most of it goes by the number of rows."""

from ..protos import job_pb2 as pb
from ..protos.param_pb2 import ParamGenProto, kConstant, kUniform
from ..protos.updater_pb2 import UpdaterProto
from ..tables.updater import updater_for

_ROWS_WORTH_A_TRAINER = 100_000
_OWLQN_PASSES = 2000  # it stops sooner, on convergence
_STEPS_BETWEEN_DISTANT_PULLS = 8


def fill_reading(job: pb.JobProto, rows: int) -> None:
    """Before the columns are described."""
    if not job.neuralnet.layer and not job.model:
        job.model = "lr" if job.mode == pb.owlqn else "deepfm"
    if job.model and not job.input.column and not job.input.HasField("bucket_numbers"):
        job.input.bucket_numbers = job.model != "dnn" and job.mode != pb.owlqn


def fill_preset(job: pb.JobProto, rows: int) -> None:
    job.dim = job.dim or 8
    job.hidden[:] = list(job.hidden) or [64, 32]


def first_rows(job: pb.JobProto) -> ParamGenProto:
    if job.model == "lr":
        return ParamGenProto(type=kConstant, value=0)
    return ParamGenProto(type=kUniform, low=-0.01, high=0.01)


def dense_rule(job: pb.JobProto, rows: int) -> UpdaterProto:
    if job.mode == pb.owlqn:
        return updater_for("sgd")
    return updater_for("adam", 0.001)


def sparse_rule(job: pb.JobProto, rows: int) -> UpdaterProto:
    if job.mode == pb.owlqn:
        return updater_for("sgd")
    return updater_for("rowwise_adagrad", 0.01)


def fill_schedule(job: pb.JobProto, rows: int) -> None:
    spec, desc = job.input, job.trainer.data_desc
    if not spec.HasField("batch"):
        spec.batch = desc.batch_size if job.trainer.HasField("data_desc") else 64 if rows < 200_000 else 512
    if not spec.HasField("passes"):
        spec.passes = _OWLQN_PASSES if job.mode == pb.owlqn else 1
    steps = rows // spec.batch
    for name in ("window", "geo_steps"):  # a short run cannot afford stale rows
        if not job.HasField(name):
            setattr(job, name, max(min(getattr(job, name), steps // 100), 1))


def fit(job: pb.JobProto, rows: int, *, cpus: int, nodes: int) -> None:
    """Add what depends on the cluster."""
    threads = job.trainer.thread_num or job.trainer.data_desc.thread_num
    if not job.HasField("trainers"):
        by_threads = threads * (1 if job.mode == pb.hogwild else nodes)
        job.trainers = by_threads or max(min(cpus, rows // _ROWS_WORTH_A_TRAINER), 1)
    pulls = job.trainer.pull_dense_param
    if not pulls.HasField("threshold"):
        if job.mode == pb.geo:
            pulls.threshold = job.geo_steps
        elif nodes > 1 or job.transport == pb.rpc:
            pulls.threshold = 1 if job.dense_on_shard else min(_STEPS_BETWEEN_DISTANT_PULLS, job.window)
