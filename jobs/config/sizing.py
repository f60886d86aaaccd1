"""How many trainers a job takes of the room that there is, and the job as it is for that many."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from ...protos import job_pb2 as pb
from ...protos.errors import InputError
from ...workers import modes
from ...workers.coordinator.worker_group import resources_for
from ...workers.runtime.launcher import ResourceRequest
from ...workers.spec import JobSpec, reads_records
from ..compiler.paddle import threads_of
from ..compiler.spec import cluster_of, mode_of, recompiled
from . import defaults, scaling


class JobSizing:
    """A resolved job that has not yet been fitted to a cluster, with an estimate of its rows. It keeps a copy.

    A job changes its number of trainers if it has `min_trainers`, or if it can and the cluster `may_change`.
    """

    def __init__(self, job: pb.JobProto, rows: int, *, may_change: bool) -> None:
        self._job = copy.deepcopy(job)
        self._rows = rows
        self._is_elastic = job.HasField("min_trainers") or (may_change and _resizes_unasked(job))
        self._first: ResourceRequest | None = None

    def needs(self, free_cpus: Sequence[int]) -> ResourceRequest:
        """Return what the job takes of a cluster whose nodes have so many free CPUs."""
        if self._first and not self._is_elastic:
            return self._first
        job = copy.deepcopy(self._job)
        defaults.fill_trainers(job, self._rows, free_cpus)
        if self._is_elastic:
            _set_trainers(job, max(min(job.trainers, sum(free_cpus)), job.min_trainers, 1))
        return resources_for(cluster_of(job))

    def finish(self, job: pb.JobProto, free_cpus: Sequence[int]) -> list[str]:
        """Give the job, in place, the trainers that it starts with. Returns any notices."""
        self._first = self.needs(free_cpus)
        notices = defaults.fill_trainers(job, self._rows, free_cpus)
        _set_trainers(job, self._first.trainers)
        if job.chosen.HasField("trainers"):
            notices.append(
                f"The cluster has room for {job.chosen.trainers} of the {job.trainers} trainers. "
                "The job starts with those, and grows as room comes (--min-trainers)."
            )
        if not self._is_elastic:
            self._job.CopyFrom(job)
        return notices

    def fit(self, spec: JobSpec, trainers: int, nodes: int) -> JobSpec:
        """Return the running job with its rates and windows fitted to so many trainers, on so many nodes."""
        job = copy.deepcopy(self._job)
        defaults.fill_trainers(job, self._rows, [trainers])
        _set_trainers(job, trainers)
        scaling.fit_to_cluster(job, self._rows, nodes)
        return recompiled(spec, job)


def check_sizing(job: pb.JobProto) -> None:
    """Raise InputError if the job cannot change its number of trainers, or keep replicas, and has been told to."""
    if job.HasField("min_trainers"):
        if job.HasField("trainers") and job.min_trainers > job.trainers and not job.default_trainers:
            raise InputError(f"--min-trainers is {job.min_trainers}, which is more than --trainers {job.trainers}")
        if obstacle := _obstacle(job) or _obstacle_to_resizing(job):
            raise InputError(f"--min-trainers cannot go with {obstacle}; leave one out")
        if job.mode != pb.downpour and not job.HasField("trainers"):
            raise InputError(f"in mode {pb.Mode.Name(job.mode)}, --min-trainers needs --trainers, the most to grow to")
    if job.replicas > 1 and (obstacle := _obstacle(job) or _obstacle_to_replicas(job)):
        raise InputError(f"--replicas cannot go with {obstacle}; leave one out, and use --checkpoint-every")


def _set_trainers(job: pb.JobProto, trainers: int) -> None:
    if job.default_trainers:
        job.trainers = trainers
    elif trainers != job.trainers:
        job.chosen.trainers = trainers


def _resizes_unasked(job: pb.JobProto) -> bool:
    """Whether a step is the same for any number of trainers, and the user has not tied anything to that number."""
    is_downpour = mode_of(job) in (modes.DOWNPOUR, modes.DOWNPOUR_ON_SHARD)
    return is_downpour and not (_obstacle(job) or _obstacle_to_resizing(job) or job.HasField("train_steps"))


def _obstacle(job: pb.JobProto) -> str | None:
    if reads_records(job.neuralnet):
        return "a net that reads records"
    if mode_of(job) not in modes.ACROSS_NODES:
        return f"mode {pb.Mode.Name(job.mode)}" + " in groups" * (job.mode == pb.geo)
    if job.neuralnet.partition_dim == 1 or any(layer.partition_dim == 1 for layer in job.neuralnet.layer):
        return "layers that are split among trainers"
    return None


def _obstacle_to_resizing(job: pb.JobProto) -> str | None:
    if job.gpu:
        return "--gpu"
    if threads_of(job) or job.cluster.nworkers_per_procs > 1:
        return "a fixed number of trainers on each node"
    return (
        "groups of workers or servers" if max(job.cluster.nworkers_per_group, job.cluster.nserver_groups) > 1 else None
    )


def _obstacle_to_replicas(job: pb.JobProto) -> str | None:
    return "--staleness, under which gradients wait on one node" if job.staleness else None
