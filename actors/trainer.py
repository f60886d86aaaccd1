"""The trainer actor."""

from typing import Any

import ray

from ..tables.kernels.jit import limit_threads
from ..tables.memory.cleaner import start_cleaner
from ..tables.service.remote import Call
from ..workers.messages import NodeContext, TrainerContext
from ..workers.spec import JobSpec
from ..workers.trainer import service
from .runtime.malloc_tuning import keep_freed_memory
from .runtime.user_registry import RegistrySnapshot

READING_GROUP = "reading"  # a thread beside a trainer's own, on which it reads for others


class Trainer(service.Trainer):
    """A trainer as a Ray actor, whose kernels use `threads` threads."""

    def __init__(
        self, _: RegistrySnapshot, spec: JobSpec, node: NodeContext, context: TrainerContext, threads: int
    ) -> None:
        keep_freed_memory()
        limit_threads(threads)
        super().__init__(spec, node, context)
        self._hold = start_cleaner(node.job_id)

    @ray.method(concurrency_group=READING_GROUP)
    def in_reader(self, call: Call) -> Any:
        """Pass a call on to the trainer's `LeaseReader`, without waiting for the request that it is training."""
        return call.on(self._reader)
