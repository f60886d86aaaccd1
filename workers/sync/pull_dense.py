"""Keeps a node's replica of the dense weights close to the shards'."""

from __future__ import annotations

import threading
import time
import traceback
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...protos import job_pb2
from ...protos.errors import JobError
from ...tables.service.clients import DenseClient
from ...tables.storage.dedup import RequestId
from ...tables.storage.replica import Replica
from ..spec import DENSE, NodeContext, Plan


class PullDense:
    """It keeps nothing outside the replica's mapped files, so a restarted one simply goes on."""

    def __init__(self, plan: Plan, site: NodeContext) -> None:
        self._plan = plan
        self._rule = plan.job.trainer.pull_dense_param
        self._site = site
        self._watcher = threading.Thread(target=self.watch, name="rayps-pull-dense", daemon=True)
        self.replica = Replica(site.job_id, site.number, plan.dense_table, site.trainers)
        self._failure: Exception | None = None

    @cached_property
    def _client(self) -> DenseClient:
        """Not sooner: the shards start at the same time as this."""
        return self._site.dense_client(self._plan)

    @property
    def periodic(self) -> bool:
        """Hogwild's replica is the only copy, and gathered steps pull for themselves."""
        job = self._plan.job
        return job.mode in (job_pb2.downpour, job_pb2.geo) and not self._plan.gathered and len(self.replica.values) > 0

    def start(self) -> None:
        if self.periodic and not self._plan.local and not self._watcher.ident:
            self._watcher.start()

    def watch(self, sleep: Callable[[float], object] = time.sleep) -> None:
        """Poll until the process ends. Whatever ends this sooner is kept for `check` to raise."""
        try:
            while True:
                self.poll()
                sleep(self._rule.sleep_time_ms / 1000)
        except Exception as error:
            self._failure = error
        except BaseException:  # raised again as it is, a SystemExit would end the caller without a word
            self._failure = JobError(f"pull-dense {self._site.number} has stopped:\n{traceback.format_exc()}")

    def poll(self) -> None:
        if self._is_due():
            with self.replica.exchanging:
                if self._is_due():  # without a clock, every trainer polls
                    self.replica.steps_at_pull[:] = self.replica.steps
                    self._exchange()
                    self.replica.count_pull()

    def load(self) -> None:
        """Take the shards' values and optimizer state. Like `exchange` and `publish`, this is for a pause."""
        with self.replica.exchanging:
            self.replica.restore(self._client.state(DENSE))
            self.replica.count_pull()

    def check(self) -> None:
        """Raise the cause if the polling thread has ended. It takes no lock, so it never waits for an exchange."""
        if self._failure is not None:
            raise self._failure

    def exchange(self) -> None:
        with self.replica.exchanging:
            self._exchange()

    def publish(self) -> None:
        """Give the shards this node's optimizer state, so that a checkpoint holds it."""
        with self.replica.exchanging:
            state = self.replica.state()
            self._client.restore(DENSE, state)
            self.replica.restore(state)

    def totals(self) -> tuple[int, int, int]:
        """Pulls, calls, and the bytes in those."""
        return self.replica.pulls, self._client.calls, self._client.wire_bytes

    def _is_due(self) -> bool:
        """Whether each working trainer among the first `device_num` has made `threshold` steps since the last pull."""
        replica = self.replica
        steps = replica.steps.tolist()
        before = replica.steps_at_pull.tolist()
        working = [trainer for trainer, flag in enumerate(replica.working.tolist()) if flag]
        gating = [trainer for trainer in working if trainer < self._rule.device_num] or working
        return bool(gating) and all(steps[trainer] - before[trainer] >= self._rule.threshold for trainer in gating)

    def _exchange(self) -> None:
        if self._plan.steps_replica:
            self.replica.reconcile(self._add_and_pull)
        else:
            self.replica.overwrite(self._client.exchange(pulls=[DENSE]).values()[DENSE])

    def _add_and_pull(self, delta: NDArray[np.float32], request_id: RequestId) -> NDArray[np.float32]:
        """The shards get the mean of the nodes' changes. All correct the same error, so their sum would overshoot."""
        weighted = delta * np.float32(self._site.share)
        return self._client.exchange(deltas={DENSE: weighted}, request_id=request_id).values()[DENSE]
