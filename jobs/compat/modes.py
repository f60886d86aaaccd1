"""The mode of a job, from whichever of the fields that can name one."""

from ...protos import job_pb2 as pb
from ...protos.errors import InputError

_ALGORITHMS = {"sgd": pb.sync, "async_sgd": pb.downpour, "owlqn": pb.owlqn}
_HOGWILD = ("MultiTrainer", "HogwildWorker")
_DOWNPOUR = ("DistMultiTrainer", "DownpourWorker")
# PaddlePaddle runs Geo and sync under either pair.
_MODES_OF_PAIR = {
    _HOGWILD: (pb.hogwild, pb.geo, pb.sync, pb.owlqn),
    _DOWNPOUR: (pb.downpour, pb.geo, pb.sync, pb.owlqn),
}


def resolve_mode(job: pb.JobProto, *, chosen: bool) -> None:
    """Set `job.mode` in place, from `mode`, `algorithm`, Paddle's class names and the tables' `geo_trainers`.

    A mode that was `chosen` by a flag overrules the file. Raises InputError if the fields of a file disagree.
    """
    trainer = job.trainer
    if job.algorithm and job.algorithm not in _ALGORITHMS:
        raise InputError(f'algorithm "{job.algorithm}" is not one that rayps has; choose {", ".join(_ALGORITHMS)}')
    pair = next((p for p in _MODES_OF_PAIR if trainer.class_name == p[0] or trainer.device_worker_name == p[1]), None)
    if chosen:
        job.ClearField("algorithm")
        if job.mode != pb.geo:
            for table in job.sparse_table:
                table.ClearField("geo_trainers")
        if pair and job.mode not in _MODES_OF_PAIR[pair]:
            trainer.class_name, trainer.device_worker_name = _HOGWILD if job.mode == pb.hogwild else _DOWNPOUR
        return
    geo = any(table.geo_trainers for table in job.sparse_table)
    if not job.HasField("mode"):
        job.mode = _ALGORITHMS.get(job.algorithm, pb.geo if geo else _MODES_OF_PAIR[pair or _DOWNPOUR][0])
    mode = pb.Mode.Name(job.mode)
    if geo and job.mode != pb.geo:
        raise InputError(f"a table with geo_trainers and mode {mode} disagree; keep one")
    asynchronous = job.algorithm == "async_sgd" and job.mode in (pb.hogwild, pb.geo)
    if job.algorithm and _ALGORITHMS[job.algorithm] != job.mode and not asynchronous:
        raise InputError(f'algorithm "{job.algorithm}" and mode {mode} disagree; keep one')
    if job.algorithm == "async_sgd" and pair == _HOGWILD and job.mode == pb.downpour:
        job.mode = pb.hogwild
    elif pair and job.mode not in _MODES_OF_PAIR[pair]:
        raise InputError(f"trainer.class_name {pair[0]} cannot run mode {mode}; keep one")
