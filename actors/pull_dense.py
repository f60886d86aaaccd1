"""The pull-dense actor. It has a module of its own, so that its process need not import a trainer's code."""

from ..tables.memory.cleaner import start_cleaner
from ..workers.messages import NodeContext
from ..workers.spec import JobSpec
from ..workers.sync import pull_dense
from .runtime.user_registry import RegistrySnapshot
from .shards import is_restart


class PullDense(pull_dense.PullDense):
    """A node's pull-dense as a Ray actor. A restarted one starts polling by itself."""

    def __init__(self, _: RegistrySnapshot, spec: JobSpec, node: NodeContext) -> None:
        super().__init__(spec, node)
        self._hold = start_cleaner(node.job_id)
        if is_restart():
            self.start()
