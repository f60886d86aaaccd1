"""The actors of a node that trains."""

from ..tables.kernels.jit import limit_threads
from ..tables.memory.cleaner import start_cleaner
from ..workers.messages import NodeContext, TrainerContext
from ..workers.spec import JobSpec
from ..workers.sync import pull_dense
from ..workers.trainer import service
from .runtime.malloc_tuning import keep_freed_memory
from .runtime.user_registry import RegistrySnapshot
from .shards import is_restart


class PullDense(pull_dense.PullDense):
    """A node's pull-dense as a Ray actor. A restarted one starts polling by itself."""

    def __init__(self, _: RegistrySnapshot, spec: JobSpec, node: NodeContext) -> None:
        super().__init__(spec, node)
        self._hold = start_cleaner(node.job_id)
        if is_restart():
            self.start()


class Trainer(service.Trainer):
    """A trainer as a Ray actor, whose kernels use `threads` threads."""

    def __init__(
        self, _: RegistrySnapshot, spec: JobSpec, node: NodeContext, context: TrainerContext, threads: int
    ) -> None:
        keep_freed_memory()
        limit_threads(threads)
        super().__init__(spec, node, context)
        self._hold = start_cleaner(node.job_id)
