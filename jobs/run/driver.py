"""Where a job's coordinator runs: in this process, or on Ray."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple

from ...feeds.sources import TableStream
from ...protos.errors import JobError
from ...protos.job_pb2 import JobProto, rpc
from ...tables.filesystem.path import StoragePath
from ...tables.filesystem.retries import best_effort
from ...tables.service.remote import Via
from ...workers.coordinator.checkpoints import Checkpoints
from ...workers.runtime.launcher import ActorLostError
from ...workers.runtime.local import LocalLauncher, ThreadChannel
from ...workers.schedules.dataset import shared_if_frame
from ...workers.service import Coordinator, CoordinatorStub
from ...workers.spec import JobInputs
from ..compiler.spec import compile_job
from ..config.builder import finish_job
from ..config.devices import Machine, check_pytorch, choose_devices
from ..config.sizing import JobSizing
from ..options import Options
from ..report.diagnostics import logger
from .run_folder import RunFolder


class RunningJob(NamedTuple):
    """A job that has been started: its coordinator, and the final stats to come."""

    coordinator: CoordinatorStub
    outcome: Future[dict[str, Any]]  # of its `run`
    share: Callable[[Any], Any] = lambda table: table  # prepares a table for the coordinator


def start_job(
    job: JobProto, inputs: JobInputs, options: Options, folder: RunFolder
) -> AbstractContextManager[RunningJob]:
    """Fit the job to the machines, in place; save it; and run it for as long as the `with` block lasts."""
    return (_in_this_process if options.get("local") else _on_ray)(job, inputs, options, folder)


@contextmanager
def _on_ray(job: JobProto, inputs: JobInputs, options: Options, folder: RunFolder) -> Iterator[RunningJob]:
    """Run the job on a Ray cluster. Raises JobError if the coordinator is lost.

    The trainers are placed first: until their nodes are up, nobody can tell what those have installed.
    """
    from ...actors import coordinator
    from ...actors.client import file_sync
    from ...actors.client.staging import StagingStub
    from ...actors.placement.placer import Placer
    from ...actors.runtime import connection, environment, references, user_registry
    from ...actors.runtime.hardware import ClusterHardware
    from ...actors.runtime.nodes import free_cpus_of, usable_nodes

    if inputs.module:
        inputs = inputs._replace(module=inputs.module.pickled(user_registry.pickled_code))
    with ExitStack() as stack:
        stack.enter_context(connection.connected(options.get("address"), logger.warning))
        placer = Placer(job.wait_seconds)
        stack.callback(placer.release)
        hardware = ClusterHardware(can_grow=placer.can_grow)
        for notice in choose_devices(job, options, hardware):
            logger.warning(notice)
        sizing = JobSizing(job, inputs.rows, may_change=placer.follows_cluster)
        if any(isinstance(source, TableStream) for source in inputs.parts):
            from ...actors.ray_data import materialised_if_possible

            trainers = sizing.needs(free_cpus_of(usable_nodes().values())).trainers
            inputs = materialised_if_possible(inputs, trainers=trainers, holds_out=bool(job.input.holdout))
        placement = placer.place(sizing.needs, logger.warning)
        check_pytorch(job, hardware)
        nodes = len({trainer.node for trainer in placement.trainers})
        notices = sizing.finish(job, placement.free_cpus)
        for notice in notices + finish_job(job, inputs, free_cpus=placement.free_cpus, nodes=nodes):
            logger.warning(notice)
        if job.replicas > 1 and job.transport != rpc:
            logger.info("A replicated table cannot be trained in place, so trainers call even their node's shard.")
        runtime_env = environment.runtime_env()
        if "py_modules" in runtime_env:
            logger.info(
                "The cluster lacks this version of rayps, so it is sent there. Its first start takes a while longer."
            )
        folder.begin(job)
        spec = compile_job(job, inputs, out=folder.place.address)

        def share(part: Any) -> Any:
            """No reference passes through Ray Client, so there the coordinator shares the frames."""
            return part if connection.through_client() else shared_if_frame(part, spec.input, references.share)

        inputs = inputs.mapped(share)
        actor = stack.enter_context(coordinator.start_coordinator(placer, placement, sizing, runtime_env))
        try:
            staging = StagingStub(Via(actor.in_staging))
            stub = stack.enter_context(file_sync.with_file_sync(actor, staging, spec, inputs, logger.info))
            yield RunningJob(stub, stub.run(spec, inputs), share)
        except ActorLostError as lost:  # the coordinator deals with every loss but its own
            raise JobError(f"{str(lost).rstrip('.')}. {_resume_advice(folder.place.address)}") from None


def _resume_advice(out: str) -> str:
    """Say what `--resume` would go on from."""
    with best_effort():
        if latest := Checkpoints(out).latest():
            return f"The last checkpoint is {StoragePath(latest)}; go on from there with --resume"
        return "There is no checkpoint for --resume to go on from; --checkpoint-every SECONDS makes them"
    return "Go on from the last checkpoint, if there is one, with --resume"


@contextmanager
def _in_this_process(job: JobProto, inputs: JobInputs, options: Options, folder: RunFolder) -> Iterator[RunningJob]:
    """Run the job on threads of this process.

    A thread cannot be killed. One that is left behind is told to give up, and frees what the job holds.
    """
    for notice in choose_devices(job, options, Machine()):
        logger.warning(notice)
    finish_job(job, inputs, free_cpus=None, nodes=1)
    folder.begin(job)
    spec = compile_job(job, inputs, local=True, out=folder.place.address)
    abandoned = threading.Event()

    class Launcher(LocalLauncher):
        def check(self) -> None:
            if abandoned.is_set():
                raise JobError("the job was given up")

    threads = ThreadChannel(Coordinator(Launcher), "coordinator", 4)
    try:
        coordinator = CoordinatorStub(threads)
        yield RunningJob(coordinator, coordinator.run(spec, inputs))
    finally:
        abandoned.set()
        threads.close(wait=False)
