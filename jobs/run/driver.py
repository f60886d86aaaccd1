"""Where a job's coordinator runs: in this process, or on Ray."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from ...feeds.sources import TableStream
from ...protos.errors import JobError
from ...protos.job_pb2 import JobProto
from ...tables.filesystem.path import StoragePath
from ...tables.filesystem.retries import best_effort
from ...tables.service.remote import Channel
from ...workers.coordinator.checkpoints import Checkpoints
from ...workers.coordinator.service import Coordinator
from ...workers.runtime.launcher import ActorLostError, ResourceRequest
from ...workers.runtime.local import LocalLauncher, ThreadChannel
from ...workers.spec import JobInputs, Plan
from ..config import defaults
from ..config.devices import Machine, check_pytorch, choose_devices
from ..flags import Options
from .progress import say
from .run_folder import RunFolder


@contextmanager
def coordinator_of(plan: Plan, data: JobInputs, settings: Options, folder: RunFolder) -> Iterator[Channel]:
    """Fit the job to the machines, save it, and start its coordinator."""
    if plan.local:
        choose_devices(plan.job, settings, Machine())
        defaults.fill_trainers(plan.job, data.rows, None)
        defaults.fill_pull_dense(plan.job, nodes=1)
        folder.begin(plan.job)
        with _in_this_process(plan, data) as handle:
            yield handle
    else:
        with _on_ray(plan, data, settings, folder) as handle:
            yield handle


@contextmanager
def _on_ray(plan: Plan, data: JobInputs, settings: Options, folder: RunFolder) -> Iterator[Channel]:
    """The trainers are placed first: until their nodes are up, nobody can tell what those have installed."""
    from ...actors import coordinator
    from ...actors.client import file_sync
    from ...actors.placement.placer import Placer
    from ...actors.runtime import connection, environment
    from ...actors.runtime.hardware import ClusterHardware
    from ...actors.runtime.nodes import free_cpus_of, usable_nodes

    job = plan.job
    with ExitStack() as stack:
        stack.enter_context(connection.connected(settings.get("address"), say))
        placer = Placer(job.wait_seconds)
        stack.callback(placer.release)
        hardware = ClusterHardware(can_grow=placer.can_grow)
        choose_devices(job, settings, hardware)
        needs_for = partial(_needs_of, job, data.rows)
        if any(isinstance(part, TableStream) for part in (*data.train, *data.test)):
            from ...actors.ray_data import materialised_if_needed

            data = materialised_if_needed(plan, data, needs_for(free_cpus_of(usable_nodes().values())).trainers)
        placement = placer.place(needs_for, say)
        check_pytorch(job, hardware)
        for notice in defaults.fill_trainers(job, data.rows, placement.free_cpus):
            say(notice)
        defaults.fill_pull_dense(job, nodes=len({trainer.node for trainer in placement.trainers}))
        runtime_env = environment.runtime_env()
        if "py_modules" in runtime_env:
            say("The cluster lacks this version of rayps, so it is sent there. Its first start takes a while longer.")
        folder.begin(job)
        handle = stack.enter_context(coordinator.start_coordinator(plan, data, placer, placement, runtime_env))
        try:
            yield stack.enter_context(file_sync.with_file_sync(handle, plan, data, say))
        except ActorLostError as lost:  # the coordinator deals with every loss but its own
            raise JobError(f"{str(lost).rstrip('.')}. {_way_back(plan.out)}") from None


def _needs_of(job: JobProto, rows: int, free_cpus: Sequence[int]) -> ResourceRequest:
    """What the job would need if its trainers were chosen for these CPUs. The job itself is not changed."""
    fitted = copy.deepcopy(job)
    defaults.fill_trainers(fitted, rows, free_cpus)
    return Plan(fitted).needs


def _way_back(out: str) -> str:
    """Say what `--resume` would go on from."""
    with best_effort():
        if latest := Checkpoints(out).latest():
            return f"The last checkpoint is {StoragePath(latest)}; go on from there with --resume"
        return "There is no checkpoint for --resume to go on from; --checkpoint-every SECONDS makes them"
    return "Go on from the last checkpoint, if there is one, with --resume"


@contextmanager
def _in_this_process(plan: Plan, data: JobInputs) -> Iterator[Channel]:
    """A thread cannot be killed. One that is left behind is told to give up, and frees what the job holds."""
    left = threading.Event()

    class Launcher(LocalLauncher):
        def check(self) -> None:
            if left.is_set():
                raise JobError("the job was given up")

    threads = ThreadChannel(Coordinator(Launcher, plan, data), "coordinator", 3)
    try:
        yield threads
    finally:
        left.set()
        threads.close(wait=False)
