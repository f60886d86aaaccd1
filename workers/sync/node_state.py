"""What a node's trainers and its pull-dense share in mapped memory: the replica, and how far each trainer is."""

import numpy as np

from ...tables.memory.mapped_file import MappedFile
from ...tables.memory.shm_dir import ShmDir
from ...tables.storage.replica import Replica
from ..messages import NodeContext
from ..spec import JobSpec

_LINE_WORDS = 8  # a trainer's counters have a cache line to themselves


class NodeState:
    """A view of one node's shared state.

    Each process or thread opens its own. It outlives them, so a restarted one finds it as it was.

    The arrays are live, and have an element for each of the node's trainers.
    """

    def __init__(self, spec: JobSpec, node: NodeContext) -> None:
        self.folder = ShmDir(node.job_id, f"replica-{node.state_id}-{node.number}")
        self.replica = Replica(self.folder, spec.dense_table)
        file = MappedFile(self.folder.path / "progress", ".counters")
        words = _LINE_WORDS * (1 + node.trainers)
        file.reserve(8 * words)
        lines = file.array(np.int64, words).reshape(-1, _LINE_WORDS)
        self.pulls = lines[0, :1]  # one element: how often the replica has been refreshed
        self.steps = lines[1:, 0]  # trained by this rank, over all its restarts
        self.rows = lines[1:, 1]
        self.working = lines[1:, 2]  # whether it has steps to train, and so may hold a pull back
        self.steps_at_pull = lines[1:, 3]
        self.committed_step = lines[1:, 4]  # a restarted trainer skips the steps up to this one
