"""Keeps a node's replica of the dense weights close to the shards'."""

from __future__ import annotations

import threading
import time
import traceback
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import JobError
from ...tables.memory.cleaner import remove_folder
from ...tables.service.clients import DenseClient, Traffic
from ...tables.service.remote import Stub, remote
from ...tables.storage.dedup import RequestId
from ..messages import NodeContext
from ..spec import DENSE, JobSpec
from .node_state import NodeState


class PullDense:
    """Exchanges one node's replica with the dense shards, often enough for its trainers.

    It keeps nothing outside the node's mapped files, so a restarted one simply goes on.
    """

    def __init__(self, spec: JobSpec, node: NodeContext) -> None:
        self._spec = spec
        self._node = node
        self.state = NodeState(spec, node)
        self._replica = self.state.replica
        self.is_periodic = spec.mode.pulls_dense and len(self._replica.values) > 0
        self._thread = threading.Thread(target=self.watch, name="rayps-pull-dense", daemon=True)
        self._failure: Exception | None = None

    def start(self) -> None:
        """Begin to poll in the background. In a local run the trainers poll instead, so that it repeats."""
        if self.is_periodic and not self._spec.local and not self._thread.ident:
            self._thread.start()

    def watch(self, sleep: Callable[[float], object] = time.sleep) -> None:
        """Poll until the process ends. Whatever ends this sooner is kept for `check` to raise."""
        try:
            while True:
                self.poll()
                sleep(self._spec.sync.pull_sleep_s)
        except Exception as error:
            self._failure = error
        except BaseException:  # raised again as it is, a SystemExit would end the caller without a word
            self._failure = JobError(f"pull-dense {self._node.number} has stopped:\n{traceback.format_exc()}")

    def poll(self) -> None:
        """Exchange with the shards, if the trainers have made enough steps since the last time."""
        if self._is_due():
            with self._replica.exchange_lock:
                if self._is_due():  # in a local run, every trainer polls
                    self.state.steps_at_pull[:] = self.state.steps
                    self._exchange(self._spec.sync.pull_share)
                    self.state.pulls += 1

    def steps_until_poll(self, rank: int) -> int:
        """Return how many more steps this trainer makes before they can make an exchange due; at least one."""
        made = int(self.state.steps[rank] - self.state.steps_at_pull[rank])
        return max(self._spec.sync.pull_steps - made, 1)

    def check(self) -> None:
        """Raise the cause if the polling thread has ended. It takes no lock, so it never waits for an exchange."""
        if self._failure is not None:
            raise self._failure

    def load(self) -> None:
        """At a pause, replace the replica by the shards' values and optimizer state."""
        with self._replica.exchange_lock:
            self._replica.restore(self._client.state(DENSE))
            self.state.pulls += 1

    def exchange(self) -> None:
        """At a pause, send the replica's change and take in the other nodes'."""
        with self._replica.exchange_lock:
            self._exchange()

    def publish(self) -> None:
        """At a pause, give the shards this node's optimizer state, so that a checkpoint holds it."""
        with self._replica.exchange_lock:
            state = self._replica.state()
            self._client.restore(DENSE, state)
            self._replica.restore(state)

    def remove_files(self) -> None:
        """Free the node's shared state, once its trainers have finished."""
        remove_folder(self.state.folder.path)

    def totals(self) -> tuple[int, Traffic]:
        """How often the replica has been refreshed, and this object's traffic."""
        return int(self.state.pulls[0]), self._client.traffic

    @cached_property
    def _client(self) -> DenseClient:
        """The client, made on first use because the shards start at the same time as this."""
        return self._node.dense_client(self._spec)

    def _is_due(self) -> bool:
        """Whether each gating trainer that is working has made `pull_steps` steps since the last pull."""
        sync = self._spec.sync
        steps = self.state.steps.tolist()
        before = self.state.steps_at_pull.tolist()
        working = [trainer for trainer, flag in enumerate(self.state.working.tolist()) if flag]
        gating = [trainer for trainer in working if trainer < sync.gating_trainers] or working
        return bool(gating) and all(steps[trainer] - before[trainer] >= sync.pull_steps for trainer in gating)

    def _exchange(self, share: float = 1.0) -> None:
        if self._spec.mode.trains_replica:
            self._replica.reconcile(self._add_and_pull, share)
        else:
            self._replica.overwrite(self._client.pull(DENSE))

    def _add_and_pull(self, delta: NDArray[np.float32], request_id: RequestId) -> NDArray[np.float32]:
        """Send the node's weighted change. All nodes correct the same error, so a plain sum would overshoot."""
        weighted = delta * np.float32(self._node.merge_weight)
        return self._client.push_pull(deltas={DENSE: weighted}, request_id=request_id).values()[DENSE]


class PullDenseStub(Stub):
    """The calls that a `PullDense` takes."""

    start = remote(PullDense.start)
    poll = remote(PullDense.poll)
    check = remote(PullDense.check)
    load = remote(PullDense.load)
    exchange = remote(PullDense.exchange)
    publish = remote(PullDense.publish)
    remove_files = remote(PullDense.remove_files)
    totals = remote(PullDense.totals)
