"""Resolving a job whose net reads records, as SINGA's do, and not a click log."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ...nets.build.builder import in_phase, unpack_prefetch
from ...protos import job_pb2, net_pb2
from ...protos.errors import InputError
from ...workers.singa.records import RECORD_INPUTS, batch_rows, conf_of, open_records, sources_of
from ...workers.spec import JobInputs
from ..compiler.spec import model_of
from ..options import GROUPS, Options, flag_of

_FOR_CLICK_LOGS = {*GROUPS["data"], *GROUPS["model"]} - {"train", "test"}
_PATHS = {
    "store_conf": ("path", "mean_file", "std_file"),
    "sharddata_conf": ("path",),
    "lmdbdata_conf": ("path",),
    "rgbimage_conf": ("meanfile",),
}


def workspace(job: job_pb2.JobProto) -> str:
    """Return the folder that the job's cluster names, which stands in for `--out`, or the empty string."""
    return job.cluster.workspace


def uses_sync_freq(job: job_pb2.JobProto) -> bool:
    """Tell whether a Geo job exchanges as often as its cluster's `sync_freq` says."""
    return job.geo_steps == job.cluster.sync_freq


def apply_flags(job: job_pb2.JobProto, options: Options) -> None:
    """Give `--train`, `--test` and `--batch` to the input layers, and make their paths absolute, in place."""
    if unused := sorted(_FOR_CLICK_LOGS & options.keys()):
        raise InputError(f"{flag_of(unused[0])} is for click logs; this job's net reads records")
    job.neuralnet.CopyFrom(unpack_prefetch(job.neuralnet))
    for keyword, phase in (("train", net_pb2.kTrain), ("test", net_pb2.kTest)):
        if keyword in options:
            read_from(job, phase, options[keyword])
    if "batch" in options:
        for layer in _inputs(job, net_pb2.kTrain):
            conf_of(layer).batchsize = options["batch"]
    job.ClearField("input")
    for layer in job.neuralnet.layer:
        for conf_name, fields in _PATHS.items():
            conf = getattr(layer, conf_name)
            for field in (field for field in fields if getattr(conf, field)):
                setattr(conf, field, os.path.abspath(getattr(conf, field)))  # actors work in other folders


def read_from(job: job_pb2.JobProto, phase: int, paths: list[str]) -> None:
    """Point one phase's input layer at another file."""
    layers = list(_inputs(job, phase))
    if len(layers) != 1 or len(paths) != 1 or not isinstance(paths[0], str):
        raise InputError("a path can stand in only for the file of a net's one input layer; use --set for others")
    source = layers[0]
    others = [
        other for other in (net_pb2.kTrain, net_pb2.kVal, net_pb2.kTest) if other != phase and in_phase(source, other)
    ]
    if others:
        twin = job.neuralnet.layer.add()
        twin.CopyFrom(source)
        for layer, phases in ((twin, others), (source, [phase])):
            layer.ClearField("exclude")
            layer.include[:] = phases  # type: ignore[assignment]
    conf_of(source).path = os.path.abspath(paths[0])


def check(job: job_pb2.JobProto, options: Options) -> None:
    """Raise InputError for a mode, an algorithm or an input layer that a job over records cannot have."""
    if job.mode == job_pb2.owlqn:
        raise InputError("OWL-QN needs a net that begins with a kSlotInput layer")
    algorithm = job.train_one_batch
    if algorithm.user_alg or (algorithm.HasField("alg") and algorithm.alg not in (job_pb2.kBP, job_pb2.kCD)):
        raise InputError(
            f"rayps lacks the algorithm {algorithm.user_alg or job_pb2.AlgType.Name(algorithm.alg)}; use kBP or kCD"
        )
    if algorithm.alg == job_pb2.kCD and algorithm.cd_conf.cd_k < 1:
        raise InputError(f"train_one_batch.cd_conf.cd_k is {algorithm.cd_conf.cd_k}; it must be at least 1")
    if not (job.HasField("train_steps") or "passes" in options):
        raise InputError("the job does not say how long to train; add train_steps")
    for layer in job.neuralnet.layer:
        if layer.type in RECORD_INPUTS and (batch_rows(layer) < 1 or conf_of(layer).random_skip < 0):
            raise InputError(f"layer {layer.name!r}: batchsize must be at least 1, and random_skip at least 0")


def open_data(job: job_pb2.JobProto, options: Options) -> JobInputs:
    """Open the record files, and return their shapes and how many rows the job will train.

    With `--passes`, it sets `train_steps` in place.
    """
    tested = job.test_steps > 0 or all(os.path.exists(conf_of(layer).path) for layer in _inputs(job, net_pb2.kTest))
    phases = [net_pb2.kTrain]
    if tested:
        phases.append(net_pb2.kTest)
    if job.validate_steps > 0:
        phases.append(net_pb2.kVal)
    shapes = {layer.name: open_records(layer).shape for phase in phases[::-1] for layer in _inputs(job, phase)}
    has_test = tested and (job.test_steps > 0 or _has_test_net(job))
    model = model_of(job, shapes)
    sources = [sources_of(model.net(phase)) for phase in phases if phase != net_pb2.kTest or has_test]
    groups = job.cluster.nworker_groups
    rows, step_rows = next(((len(s.records), s.batch_rows * groups) for s in sources[0].values()), (0, 0))
    if "passes" in options:
        job.train_steps = job.step + -(-options["passes"] * rows // max(step_rows, 1))
    return JobInputs(rows=max(job.train_steps - job.step, 0) * step_rows, shapes=shapes, has_test_records=has_test)


def _has_test_net(job: job_pb2.JobProto) -> bool:
    """Tell whether the test net can be built. A job that asks for no test need not describe a whole one."""
    try:
        return bool(model_of(job).net(net_pb2.kTest).layers)
    except InputError:
        return False


def _inputs(job: job_pb2.JobProto, phase: int) -> Iterator[net_pb2.LayerProto]:
    return (layer for layer in job.neuralnet.layer if layer.type in RECORD_INPUTS and in_phase(layer, phase))
