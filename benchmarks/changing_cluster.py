"""A Ray cluster on test hosts that join, drain, die and are cut off. Its head has no CPUs, and stays."""

import itertools
import json
import time

from ray._raylet import GcsClient

from .hosts import environment
from .kills import PATIENCE_S, wait_until
from .namespaces import Host

_ALIVE, _PREEMPTION = 0, 2  # in Ray's gcs.proto and autoscaler.proto


class ChangingCluster:
    def __init__(self, head: Host, ray_settings: dict[str, int]) -> None:
        self.head, self.address = head, f"{head.address}:6379"
        self.env = environment([head]) | {"no_proxy": "*", "NO_PROXY": "*"}
        self.workers: list[Host] = []
        self._numbers = itertools.cycle(range(1, 250))
        self._start(
            head, "--head", "--include-dashboard=false", "--num-cpus=0", "--system-config", json.dumps(ray_settings)
        )
        self._gcs = GcsClient(address=self.address)

    def _start(self, host: Host, *flags: str) -> None:
        quiet = 'ray start "$@" >/tmp/start.log 2>&1 || (cat /tmp/start.log; false)'
        own = [f"--node-ip-address={host.address}", "--object-store-memory=200000000"]
        host.run("sh", "-c", quiet, "sh", *flags, *own, env=self.env)

    def _node_id(self, host: Host) -> str | None:
        """None once Ray has given the host up."""
        nodes = self._gcs.get_all_node_info().values()
        own = [node for node in nodes if node.node_manager_address == host.address and node.state == _ALIVE]
        return own[0].node_id.hex() if own else None

    def join(self) -> Host:
        host = Host(next(self._numbers))
        self.workers.append(host)
        self._start(host, f"--address={self.address}", "--num-cpus=1")
        return host

    def await_verdict(self, host: Host) -> None:
        wait_until(lambda: self._node_id(host) is None, f"end of the node at {host.address}", every_s=0.1)

    def remove(self, host: Host) -> None:
        """End all of a host's processes at once, and wait until Ray knows."""
        host.close()
        self.workers.remove(host)
        self.await_verdict(host)

    def drain(self, host: Host) -> None:
        """Give notice of preemption. Ray ends the node once nothing runs there, long before the deadline."""
        deadline_ms = int(1000 * (time.time() + 2 * PATIENCE_S))
        accepted, why = self._gcs.drain_node(self._node_id(host), _PREEMPTION, "spot", deadline_ms)
        if not accepted:
            raise SystemExit(f"FAILED: Ray refused the drain: {why}")
        self.await_verdict(host)
        self.remove(host)

    def close(self) -> None:
        for host in self.workers:
            host.close()
