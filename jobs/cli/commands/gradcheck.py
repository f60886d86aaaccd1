"""`rayps gradcheck`: check a job's gradients against differences of its loss."""

import os
from argparse import Namespace
from dataclasses import replace

import numpy as np

from ....feeds.batch import Batch
from ....feeds.reader import Reader
from ....feeds.splitting.splits import splits
from ....nets.build.builder import in_phase, unpack_prefetch
from ....nets.gradcheck import TOLERANCE, check_gradients
from ....nets.graph import Net
from ....protos.counters import COUNTERS
from ....protos.job_pb2 import JobProto
from ....protos.net_pb2 import kTrain
from ....tables.kernels.lookup import Lookup
from ....tables.kernels.unique import UniqueKeys
from ....workers.singa.records import NO_ROWS, RECORD_INPUTS, conf_of, open_records, sources_of
from ....workers.spec import JobInputs, ModelSpec
from ...compiler.paddle import pipe_command_of
from ...compiler.spec import model_of
from ...config.builder import JobBuilder
from ...config.dummy_data import invent_rows
from ...options import options_in
from ...report.diagnostics import logger
from ...run.progress import log_notices
from ...run.run_folder import as_json
from ..output import print_result

_CLICK_ROWS = 16
_RECORDS = 4
_SPREAD = 0.1  # of made-up weights


def run(args: Namespace) -> int:
    """Print each gradient's error, and return the exit status: 1 if any is wrong."""
    job, data, notices = JobBuilder(args.job, options_in(args)).resolve(open_records=False, needs_data=False)
    log_notices(job, notices)
    model = replace(model_of(job), precision="float32")
    rng = np.random.default_rng(job.seed)
    if model.reads_records:
        model, batches = _sample_records(model, rng)
        checks = check_gradients(_initialised_net(model, rng), batches, {})
    else:
        net = _initialised_net(model, rng)
        batch = _sample_rows(job, model, data, rng)
        checks = check_gradients(net, batch, _random_lookups(net, batch, rng))
    right = sum(check.passed for check in checks)
    all_right = right == len(checks)
    if args.json:
        details = [check._asdict() for check in checks]
        print_result(as_json({"passed": all_right, "tolerance": TOLERANCE, "checks": details}))
    else:
        width = max((len(check.name) for check in checks), default=0)
        for name, error, passed in checks:
            print_result(f"{name:{width}}  {error:8.1e}  {'ok' if passed else 'WRONG'}")
        print_result(f"{right} of {len(checks)} gradients are within {TOLERANCE:.0%} of the loss's slope")
    return 0 if all_right else 1


def _initialised_net(model: ModelSpec, rng: np.random.Generator) -> Net:
    """Build the net, with random values for params that start at zero: those would hide any fault below them."""
    net = model.net()
    from_checkpoint = {param.name: np.zeros(param.shape) for param in net.params if not param.proto.HasField("init")}
    net.bind(net.initial_weights(from_checkpoint))
    for param in net.params:
        if not param.value.any():
            param.value[...] = rng.normal(0, _SPREAD / param.size**0.5, param.shape)
    return net


def _sample_rows(job: JobProto, model: ModelSpec, data: JobInputs, rng: np.random.Generator) -> Batch:
    """Return the first few rows of the training data, or made-up rows if there are none."""
    for split in splits(data.train, job.input, pipe_command=pipe_command_of(job)) if data.train else ():
        if len(batch := Reader(job.input).read(split)):
            return batch.slice(0, _CLICK_ROWS)
    assert model.schema is not None
    return invent_rows(model.schema, _CLICK_ROWS, rng)


def _random_lookups(net: Net, batch: Batch, rng: np.random.Generator) -> dict[str, Lookup]:
    """Return made-up rows for the batch's keys, by table."""
    lookups = {}
    for name, keys in net.keys(batch).items():
        distinct = UniqueKeys.of(keys, 1)
        values = rng.normal(0, _SPREAD, (len(distinct.keys), net.tables[name])).astype(np.float32)
        if name in net.counted_tables:
            values[:, :COUNTERS] = 3, 1
        lookups[name] = Lookup(values, distinct.inverse)
    return lookups


def _sample_records(model: ModelSpec, rng: np.random.Generator) -> tuple[ModelSpec, dict[str, Batch]]:
    """Return the model, and a few records for each of its input layers, made up if a file is missing."""
    layers = unpack_prefetch(model.neuralnet).layer
    inputs = [layer for layer in layers if layer.type in RECORD_INPUTS and in_phase(layer, kTrain)]
    if all(os.path.exists(conf_of(layer).path) or not layer.store_conf.shape for layer in inputs):
        model = replace(model, shapes={layer.name: open_records(layer).shape for layer in inputs})
        return model, {name: store.read(0, _RECORDS) for name, store in sources_of(model.net()).items()}
    logger.warning("The job's files are not here, so it is checked on made-up records.")
    labels = np.arange(_RECORDS, dtype=np.float32) % 2
    sizes = {layer.name: int(np.prod(layer.store_conf.shape)) for layer in inputs}
    features = {name: rng.random((_RECORDS, size), np.float32) for name, size in sizes.items()}
    return model, {name: Batch(values, NO_ROWS.keys, 0, labels=labels) for name, values in features.items()}
