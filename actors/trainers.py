"""The actors of a node that trains."""

from ..tables.kernel import limit_threads
from ..workers import pull_dense, trainer
from ..workers.janitor import watch_over
from ..workers.plan import Plan, Seat, Site
from .allocator import keep_freed_memory
from .registered import Registered
from .shards import is_restart


class PullDense(pull_dense.PullDense):
    def __init__(self, _: Registered, plan: Plan, site: Site) -> None:
        super().__init__(plan, site)
        self._hold = watch_over(site.job_id)
        if is_restart():
            self.start()


class Trainer(trainer.Trainer):
    def __init__(self, _: Registered, plan: Plan, site: Site, seat: Seat, threads: int) -> None:
        keep_freed_memory()
        limit_threads(threads)
        super().__init__(plan, site, seat)
        self._hold = watch_over(site.job_id)
