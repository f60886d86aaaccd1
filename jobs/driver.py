"""Where a job's coordinator runs: in this process, or on Ray."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..feeds.sources import TableStream
from ..protos.errors import JobError
from ..tables.remote import Handle
from ..workers.coordinator import Coordinator
from ..workers.local import LocalLauncher, OnThreads
from ..workers.plan import Data, Plan
from . import defaults
from .devices import choose_devices
from .flags import Settings
from .progress import say
from .run_folder import RunFolder


@contextmanager
def coordinator_of(plan: Plan, data: Data, settings: Settings, folder: RunFolder) -> Iterator[Handle]:
    """Fit the job to the machines, save it, and start its coordinator."""
    if plan.local:
        choose_devices(plan.job, settings, gpus=None)
        defaults.fit(plan.job, data.rows, cpus=1, nodes=1)
        folder.begin(plan.job)
        with _in_this_process(plan, data) as handle:
            yield handle
        return
    from ..actors import connection, coordinator, ferry, shipping

    with connection.connected(settings.get("address")):
        cpus = connection.cpus_by_node()
        choose_devices(plan.job, settings, gpus=connection.gpus())
        defaults.fit(plan.job, data.rows, cpus=sum(cpus), nodes=len(cpus))
        runtime_env = shipping.runtime_env()
        if runtime_env:
            say("The cluster lacks this version of rayps, so it is sent there. Its first start takes a while longer.")
        if any(isinstance(part, TableStream) for part in (*data.train, *data.test)):
            from ..actors.datasets import materialised_if_needed

            data = materialised_if_needed(plan, data)
        folder.begin(plan.job)
        with (
            coordinator.coordinating(plan, data, runtime_env) as handle,
            ferry.within_reach(handle, plan, data, say) as reaching,
        ):
            yield reaching


@contextmanager
def _in_this_process(plan: Plan, data: Data) -> Iterator[Handle]:
    """A thread cannot be killed. One that is left behind is told to give up, and frees what the job holds."""
    left = threading.Event()

    class Launcher(LocalLauncher):
        def check(self) -> None:
            if left.is_set():
                raise JobError("the job was given up")

    threads = OnThreads(Coordinator(Launcher, plan, data), "coordinator", 3)
    try:
        yield threads
    finally:
        left.set()
        threads.close(wait=False)
