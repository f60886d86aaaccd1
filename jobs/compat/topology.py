"""SINGA's cluster of worker groups and server groups, as rayps's trainers, shards and mode."""

from ...protos import job_pb2 as pb
from ...protos.errors import InputError

_COUNTS = ("nworker_groups", "nserver_groups", "nworkers_per_group", "nservers_per_group")
_POSITIVE = (*_COUNTS, "nworkers_per_procs", "nservers_per_procs", "sync_freq")


def apply_topology(job: pb.JobProto) -> None:
    """Fill in `mode`, `trainers` and `shards` from SINGA's cluster, in place, or raise InputError for a bad one.

    Flags and rayps's own fields overrule the cluster, which is then rewritten to agree with them.
    """
    cluster = job.cluster
    for name in _POSITIVE:
        if getattr(cluster, name) < 1:
            raise InputError(f"cluster.{name} is {getattr(cluster, name)}; it must be at least 1")
    if not any(map(cluster.HasField, _COUNTS)):
        return
    if cluster.nworker_groups % cluster.nserver_groups:
        raise InputError(
            f"cluster.nworker_groups must be a multiple of nserver_groups, which is {cluster.nserver_groups}"
        )
    workers = cluster.nworker_groups * cluster.nworkers_per_group
    if cluster.nserver_groups > 1:
        mode = pb.geo
    else:
        mode = pb.sync if cluster.nworker_groups == 1 and workers > 1 else pb.downpour
    if not (job.HasField("mode") or job.algorithm or job.trainer.class_name or job.trainer.device_worker_name):
        job.mode = mode
    job.trainers = job.trainers or workers
    job.shards = job.shards or cluster.nservers_per_group
    cluster.nservers_per_group = job.shards
    if (job.mode, job.trainers) != (mode, workers):
        cluster.nworkers_per_group = job.trainers if job.mode == pb.sync else 1
        cluster.nworker_groups = job.trainers // cluster.nworkers_per_group
        cluster.nserver_groups = cluster.nworker_groups if job.mode == pb.geo else 1
    if job.mode == pb.geo and not job.HasField("geo_steps"):
        job.geo_steps = cluster.sync_freq
