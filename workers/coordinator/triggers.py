"""At which steps a job tests, validates, saves and ends. Step t means after t updates."""

from ...protos.job_pb2 import JobProto
from ..messages import NEVER


def is_due(step: int, every: int, after: int) -> bool:
    return every > 0 and step >= after and (step - after) % every == 0


class Timetable:
    def __init__(self, job: JobProto) -> None:
        self.last_step = job.train_steps if job.HasField("train_steps") else NEVER
        self._periods = {
            "validate": (job.validate_freq, job.validate_after),
            "test": (job.test_freq, job.test_after),
            "checkpoint": (job.checkpoint_freq, job.checkpoint_after),
        }

    def due(self, step: int) -> list[str]:
        return [action for action, period in self._periods.items() if is_due(step, *period)]

    def next_stop(self, step: int) -> int:
        """The first step after this one at which the job must pause."""
        periods = [(every, after) for every, after in self._periods.values() if every > 0]
        stops = (after if step < after else step + every - (step - after) % every for every, after in periods)
        return min([self.last_step, *stops])
