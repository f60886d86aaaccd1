"""At which steps a job tests, validates, saves, evicts and ends. Step t means after t updates."""

from ..tables.eviction import forgets
from ..tables.sparse import sparse_optimizer
from .orders import NEVER
from .plan import Plan

_MOST_STEPS_UNSWEPT = 256
_SWEEPS_A_LIFE = 8  # while a budget fills, or a row grows too old


def is_due(step: int, every: int, after: int) -> bool:
    return every > 0 and step >= after and (step - after) % every == 0


class Timetable:
    def __init__(self, plan: Plan) -> None:
        job = plan.job
        self.last_step = job.train_steps if job.HasField("train_steps") else NEVER
        self._periods = {
            "validate": (job.validate_freq, job.validate_after),
            "test": (job.test_freq, job.test_after),
            "checkpoint": (job.checkpoint_freq, job.checkpoint_after),
            "evict": (_steps_between_evictions(plan), 0),
        }

    def due(self, step: int) -> list[str]:
        return [action for action, period in self._periods.items() if is_due(step, *period)]

    def next_stop(self, step: int) -> int:
        """The first step after this one at which the job must pause."""
        periods = [(every, after) for every, after in self._periods.values() if every > 0]
        stops = (after if step < after else step + every - (step - after) % every for every, after in periods)
        return min([self.last_step, *stops])


def _steps_between_evictions(plan: Plan) -> int:
    """Steps and not a clock decide, so that a run repeats. 0 where no table forgets."""
    job, lives = plan.job, []
    for table in filter(forgets, plan.sparse_tables):
        conf, updates = table.eviction, [_MOST_STEPS_UNSWEPT * _SWEEPS_A_LIFE * plan.groups]
        if conf.HasField("memory_bytes") and plan.schema:
            rows = conf.memory_bytes // (4 * sparse_optimizer(table).cells + 32)
            updates.append(
                4 * rows // (job.input.batch * plan.group_size * len(plan.schema.slots))
            )  # most keys are old
        if conf.HasField("max_idle_updates"):
            updates.append(conf.max_idle_updates)
        if conf.HasField("delete_threshold") and conf.updates_per_day:
            updates.append(conf.updates_per_day)
        lives.append(min(updates))
    return max(min(lives) // (_SWEEPS_A_LIFE * plan.groups), 1) if lives else 0
