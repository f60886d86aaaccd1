"""Finding CPUs for a job's trainers: showing Ray the demand, saying what the job waits for, and giving up in time.

docs/cluster.md#cpus-and-waiting gives the rules.
"""

from __future__ import annotations

import contextlib
import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

from ray.exceptions import RayError
from ray.util.placement_group import (
    PlacementGroup,
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ...workers.runtime.launcher import MOST_TRAINERS_A_CPU, PlacementError, ResourceRequest
from ..runtime import ray_internals
from ..runtime.nodes import free_cpus_of, usable_nodes, whole_cpus
from .bundles import (
    NeedsFor,
    Placement,
    TrainerPlace,
    bundle_of_each_trainer,
    bundles_for,
    counted,
    describe_cluster,
    describe_needs,
    largest_cpu_share,
)
from .reservation import callers_reservation

_POLL_S = 1
_PLACING_S = 2  # how long Ray may take to place a group that has room
_STALE_S = 0.5  # how long Ray's count of free CPUs may lag
_MORE_NODES_S = 15  # nodes that are started by hand come one by one
_REMINDER_S = 60
_MORE = "-more"


class Placer:
    """Places one job's trainers. The driver makes it, and the coordinator gets a copy, to place them again.

    The job has one placement group for its trainers, and perhaps one for those that it lacks. Either process can
    `release` them, because they have names.
    """

    def __init__(self, wait_s: float) -> None:
        self._wait_s = wait_s
        self._name = f"rayps-{secrets.token_hex(6)}"
        self.can_grow = not ray_internals.started_the_cluster()
        self._reservation = callers_reservation()
        self._more: PlacementGroup | None = None

    def place(
        self, needs_for: NeedsFor, tell: Callable[[str], None], check: Callable[[], None] = lambda: None
    ) -> Placement:
        """Reserve room for the trainers, waiting for nodes or CPUs if need be.

        `check` is called about once a second, and may raise to end the wait. Raises NoRoom when time is up.
        However it ends, call `release` afterwards.
        """
        if self._reservation and (placement := self._reservation.place(needs_for, tell)):
            return placement
        return _Request(self._name, needs_for, self._wait_s, self.can_grow, tell).fulfil(check)

    @property
    def follows_cluster(self) -> bool:
        """Whether the job's room may change. It cannot on one machine, nor within a caller's reservation."""
        return self.can_grow and self._reservation is None

    def ask_for_more(self, cpus: int) -> None:
        """Show the autoscaler a demand for so many further CPUs, until `release`."""
        if cpus > 0:
            self._more = placement_group([{"CPU": 1.0}] * cpus, "SPREAD", name=self._name + _MORE)

    def granted(self, usable: Collection[str]) -> Counter[str]:
        """Count, by node, the further CPUs that Ray has reserved.

        If one of their nodes has died or is not `usable`, it asks afresh, or it would keep a draining node alive.
        """
        if self._more is None:
            return Counter()
        table = placement_group_table(self._more)
        nodes = Counter(table["bundles_to_node_id"].values() if table["state"] == "CREATED" else ())
        if table["state"] == "RESCHEDULING" or any(node not in usable for node in nodes):
            remove_placement_group(self._more)
            self.ask_for_more(len(table["bundles"]))
            return Counter()
        return nodes

    def release(self) -> None:
        """Give the CPUs back, or withdraw the demand. Ray would keep a dead coordinator's group while the job lives."""
        self._more = None
        for name in self._name + _MORE, self._name:
            with contextlib.suppress(ValueError, RayError, ConnectionError):  # there is none, or no cluster any more
                remove_placement_group(get_placement_group(name))

    def place_again(self, needs_for: NeedsFor, tell: Callable[[str], None], check: Callable[[], None]) -> Placement:
        """`release` the trainers' room, and `place` them as the cluster now is."""
        self.release()
        time.sleep(_STALE_S)
        return self.place(needs_for, tell, check)


class _Request:
    """One wait for a placement group. While it is pending, the group is the demand that the autoscaler sees."""

    def __init__(
        self, name: str, needs_for: NeedsFor, wait_s: float, can_grow: bool, tell: Callable[[str], None]
    ) -> None:
        self._name = name
        self._needs_for = needs_for
        self._wait_s = wait_s
        self._can_grow = can_grow
        self._tell = tell
        self._began = time.monotonic()
        self._remind_at = self._began + _PLACING_S
        self._share_from = self._began
        self._nodes = usable_nodes()
        self._group: PlacementGroup | None = None
        self._free_cpus: Sequence[int] = free_cpus_of(self._nodes.values())
        self._needs = needs_for(self._free_cpus)
        self._cpus_each = 1.0

    def fulfil(self, check: Callable[[], None]) -> Placement:
        self._ask(self._free_cpus)
        self._wait(check)
        if (more := self._more_free_cpus()) is not None:
            self._ask(more)
            self._wait(check)
        if self._cpus_each < 1:
            cpus = sum(node.cpus for node in self._nodes.values())
            self._tell(f"The {self._needs.trainers} trainers share the cluster's {counted(cpus, 'CPU')}.")
        return self._placement()

    def _wait(self, check: Callable[[], None]) -> None:
        """Wait until the group is placed. The request follows the cluster meanwhile."""
        while not self._is_placed(_POLL_S):
            check()
            is_late = self._is_late
            self._look()
            if self._is_placed(0):  # then its own CPUs may be among those that looked busy
                return
            self._ask(free_cpus_of(self._nodes.values()))
            if not is_late:
                self._remind()
            elif not self._is_placed(_PLACING_S):
                raise PlacementError(
                    f"after {self._wait_s:g} s the job still needs {self._shortage()}. "
                    "Add nodes, end the work that holds them, ask for fewer, or raise --wait"
                )

    def _look(self) -> None:
        nodes = usable_nodes()
        if nodes.keys() - self._nodes.keys():
            self._share_from = time.monotonic() + _MORE_NODES_S
        self._nodes = nodes

    def _ask(self, free_cpus: Sequence[int]) -> None:
        """Have a group pending that suits the cluster as it now is."""
        needs = self._needs_for(free_cpus)
        cpus_each = self._cpus_for_each(needs)
        self._free_cpus = free_cpus
        if self._group and (needs, cpus_each) == (self._needs, self._cpus_each):
            return
        if self._group:
            remove_placement_group(self._group)
        self._needs = needs
        self._cpus_each = cpus_each
        strategy = "PACK" if needs.packed else "SPREAD"
        self._group = placement_group(bundles_for(needs, cpus_each), strategy, name=self._name)

    def _cpus_for_each(self, needs: ResourceRequest) -> float:
        """Choose a trainer's share: a whole CPU, unless the cluster has too few and no more are to be expected."""
        nodes = list(self._nodes.values())
        share = largest_cpu_share(needs, [node.cpus for node in nodes])
        if not self._can_grow and (share is None or needs.gpus > sum(node.gpus for node in nodes)):
            least = describe_needs(needs, 1 / MOST_TRAINERS_A_CPU)
            have = describe_cluster(nodes, with_gpus=needs.gpus > 0)
            raise PlacementError(f"the job needs at least {least}, and {have}; ask for fewer")
        if share is None or share == 1:
            return 1
        if self._is_late or (time.monotonic() >= self._share_from and not self._autoscales):
            return share
        return 1

    def _more_free_cpus(self) -> Sequence[int] | None:
        """Return the free CPUs if, counting the group's own, they allow more trainers; otherwise None.

        The first count may have been made before a node came, or just after another job had ended.
        """
        self._nodes = usable_nodes()
        if self._needs_for(whole_cpus(node.cpus for node in self._nodes.values())) == self._needs:
            return None
        time.sleep(_STALE_S)
        self._nodes = usable_nodes()
        held = Counter(self._trainers_nodes())
        nodes = self._nodes.values()
        more = whole_cpus(min(node.free_cpus + held[node.id] * self._cpus_each, node.cpus) for node in nodes)
        return more if self._needs_for(more).trainers > self._needs.trainers else None

    def _remind(self) -> None:
        if time.monotonic() < self._remind_at:
            return
        self._remind_at = time.monotonic() + _REMINDER_S
        left_s = max(self._began + self._wait_s - time.monotonic(), 0)
        share = largest_cpu_share(self._needs, [node.cpus for node in self._nodes.values()])
        ending = "shares those CPUs" if share and share < self._cpus_each else "gives up"
        self._tell(f"Waiting for {self._shortage()}. The job {ending} in {left_s:.0f} s (--wait).")

    def _shortage(self) -> str:
        have = describe_cluster(list(self._nodes.values()), with_gpus=self._needs.gpus > 0)
        return f"{describe_needs(self._needs, self._cpus_each)}: {have}"

    def _placement(self) -> Placement:
        nodes = self._trainers_nodes()
        neighbours = Counter(nodes)
        places = []
        for trainer, (node, bundle) in enumerate(zip(nodes, bundle_of_each_trainer(self._needs), strict=True)):
            options = {
                "scheduling_strategy": PlacementGroupSchedulingStrategy(self._pending, bundle),
                "num_cpus": self._cpus_each,
                "num_gpus": int(trainer < self._needs.gpus),
            }
            cpus = self._nodes[node].cpus if node in self._nodes else 1
            places.append(TrainerPlace(node, options, max(int(cpus // neighbours[node]), 1)))
        return Placement(places, self._free_cpus)

    def _trainers_nodes(self) -> list[str]:
        node_of = placement_group_table(self._pending)["bundles_to_node_id"]
        return [node_of[bundle] for bundle in bundle_of_each_trainer(self._needs)]

    def _is_placed(self, timeout_s: float) -> bool:
        if timeout_s:
            return bool(self._pending.wait(timeout_s))
        return bool(placement_group_table(self._pending)["state"] == "CREATED")

    @property
    def _pending(self) -> PlacementGroup:
        assert self._group is not None
        return self._group

    @property
    def _is_late(self) -> bool:
        return time.monotonic() - self._began >= self._wait_s

    @cached_property
    def _autoscales(self) -> bool:
        return self._can_grow and ray_internals.has_autoscaler()
