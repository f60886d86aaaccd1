"""Where a job's coordinator runs: in this process, or on Ray."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

from ..tables.remote import Handle
from ..workers.coordinator import Coordinator
from ..workers.launcher import LocalLauncher, OnThreads
from ..workers.plan import Data, Plan
from . import defaults
from .devices import choose_devices
from .flags import Settings
from .run_folder import RunFolder


@contextmanager
def coordinator_of(plan: Plan, data: Data, settings: Settings, folder: RunFolder) -> Iterator[Handle]:
    """Fit the job to the machines, save it, and start its coordinator."""
    if plan.local:
        choose_devices(plan.job, settings, gpus=None)
        defaults.fit(plan.job, data.rows, cpus=1, nodes=1)
        folder.begin(plan.job)
        with closing(OnThreads(Coordinator(LocalLauncher, plan, data), "coordinator", 3)) as threads:
            yield threads
        return
    from ..actors import connection, coordinator

    with connection.connected(settings.get("address")):
        cpus = connection.cpus_by_node()
        choose_devices(plan.job, settings, gpus=connection.gpus())
        defaults.fit(plan.job, data.rows, cpus=sum(cpus), nodes=len(cpus))
        folder.begin(plan.job)
        with coordinator.coordinating(plan, data) as handle:
            yield handle
