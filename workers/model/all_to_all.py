"""An all-to-all among a group's workers, through a dense shard."""

from typing import Any

from numpy.typing import NDArray

from ...tables.service.clients import DenseClient
from ...tables.service.requests import AllToAllRequest
from ..messages import TrainerContext


class AllToAll:
    """One worker's side of the exchanges that a net partitioned over its group needs."""

    def __init__(self, client: DenseClient, context: TrainerContext) -> None:
        self._shard = client.shards[context.group % len(client.shards)]
        self._context = context
        self._step = 0
        self._round = 0

    def begin(self, step: int) -> None:
        """Number the exchanges that follow as this step's, so that a restarted worker can repeat them."""
        if step != self._step:
            self._step = step
            self._round = 0

    def exchange(self, arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
        """Send `arrays[j]` to worker j, and wait for the result, whose `[j]` came from worker j."""
        self._round += 1
        request = AllToAllRequest(self._context.group, self._context.group_rank, self._step, self._round, arrays)
        return self._shard.all_to_all(request).result()
