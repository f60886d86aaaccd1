"""The course of an OWL-QN job. Each pass over the data evaluates one trial point, and each accepted one is a step."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...nets.metrics import Metrics
from ...protos.errors import JobError
from ...tables.history.kernels import warm
from ...tables.history.partition import HistoryPartition, TrialStats
from ..coordinator.dataset import Dataset
from ..coordinator.stats import JobStats
from ..coordinator.worker_group import WorkerGroup
from ..messages import Progress
from ..spec import JobInputs, Plan
from ..trainer.service import Trainer
from .checks import check_owlqn
from .data_shard import Pass, Portion, with_portion
from .history_client import Part, Parts
from .line_search import LineSearch

_MOST_DEALS = 8  # of the data, with no whole pass between them


class OwlqnSchedule:
    """A checkpoint holds the accepted point but no history, which the next few steps rebuild."""

    def __init__(self, plan: Plan, data: JobInputs, tally: JobStats, position: Mapping[str, Any]) -> None:
        check_owlqn(plan)
        self._plan = plan
        self._tally = tally
        self._descent = LineSearch()
        self._train = Dataset(plan, data.train)
        self._test = Dataset(plan, data.test)
        updaters = [plan.job.updater, *(table.updater for table in plan.sparse_tables)]
        self._problem = f"{self._train.fingerprint()} {[(updater.l1, updater.l2) for updater in updaters]}"
        if position and position.get("data") != self._problem:
            tally.start_over("The saved run had other data, other penalties or another mode")
            position = {}
        unknown = {"objective": None, "nonzeros": None, "converged": False, "passes": 0, "skipped_rows": 0}
        self._found: dict[str, Any] = {name: position.get(name, value) for name, value in unknown.items()}
        self._rows = self._serial = self._skipped_in_test = 0

    @property
    def finished(self) -> bool:
        return bool(self._found["converged"] or self._found["passes"] >= self._plan.job.input.passes)

    def begin(self, crew: WorkerGroup) -> None:
        self._crew = crew
        self._parts = Parts(self._plan, crew.sites[0]._replace(node=crew.node))
        self._train.meet(crew)
        self._test.meet(crew)
        self._parts.call(0, warm)
        self._ask_trainers(Portion.warm)

    def advance(self, until: int, must_pause: Callable[[], bool]) -> bool:
        descent = self._descent
        found = self._found
        if not descent.history:
            self._start()
        while not self.finished and self._crew.step < until:
            expected_change = sum(self._call(HistoryPartition.move, descent.history, descent.step, descent.trial))
            if self._try(expected_change):
                for group in self._crew.groups:
                    group.done = group.started = Progress(group.done.step + 1, group.done.rows)
            if must_pause():  # only after a pass, so that however often it pauses, it gets on
                break
        self._call(HistoryPartition.publish, descent.history[-1])
        self._crew.ask_trainers("visit", Trainer.forget_scorers)
        if self.finished:
            end = "converged" if found["converged"] else "has not converged; raise --passes to go on. It stopped"
            figures = f"objective {found['objective']:.6f}, {found['nonzeros']:,} weights that are not zero"
            self._tally.tell(f"OWL-QN {end} after {found['passes']:,} passes: {figures}.")
        return self._crew.step >= until

    def position(self) -> dict[str, Any]:
        return {"data": self._problem, **self._found}

    def measure(self, purpose: str) -> Metrics | None:
        if purpose == "validate" or not self._test.parts:
            return None
        metrics, self._skipped_in_test = self._test.measure(self._crew)
        return metrics

    def findings(self) -> dict[str, Any]:
        return self._found | {"skipped_rows": self._found["skipped_rows"] + self._skipped_in_test}

    def _start(self) -> None:
        """Evaluate the weights that the tables hold."""
        self._with_data(lambda: [True])  # the vectors' size is known only once all keys have rows
        shares, movable = _dense_roles(self._plan)
        own: dict[Part, tuple[Any, ...]] = dict.fromkeys(self._parts.sparse, (1, True))
        own |= {part: (shares[elements], movable[elements]) for part, elements in self._parts.dense.items()}
        self._call(HistoryPartition.start, self._plan.job.trainers, self._descent.trial, own=own)
        if not self._try(0):
            raise JobError("the loss or its gradient is not finite at the first weights; scale the largest values down")

    def _try(self, expected_change: float) -> bool:
        """Make a pass at the trial point. Return whether it was accepted."""
        descent = self._descent
        tally = self._tally
        found = self._found
        passes: list[Pass] = self._with_data(lambda: self._ask_trainers(Portion.evaluate, self._serial, descent.trial))
        by_part = self._call(HistoryPartition.measure, len(passes), descent.history_if_accepted)
        loss = sum(own.loss for own in passes)
        measures = TrialStats._make(map(sum, zip(*by_part, strict=True)))
        if accepted := descent.judge(loss + measures.penalty, expected_change, measures.products):
            found.update(objective=loss + measures.penalty, nonzeros=measures.nonzeros)
            self._loss = loss
        elif not descent.history:
            return False
        found.update(passes=found["passes"] + 1, converged=descent.converged)
        tally.totals["rows"] += self._rows
        for traffic in (self._parts.take_traffic(), *(own.traffic for own in passes)):
            tally.totals.update(traffic)
        tally.add_loss(self._loss, self._rows)
        shown = {name: found[name] for name in ("passes", "objective", "nonzeros")}
        tally.progress(force=self.finished, step=self._crew.step, **shown)
        return accepted

    def _with_data(self, ask: Callable[[], list[Any]]) -> list[Any]:
        """Ask until every trainer has an answer. One that is new has none until the data has been dealt again."""
        dealt = self._serial > 0
        for _ in range(_MOST_DEALS):
            if (dealt or self._deal()) and all(answers := ask()):
                return answers
            dealt = False
        raise JobError("trainers keep dying before they can finish a pass; their nodes may be short of memory")

    def _deal(self) -> bool:
        """Each trainer always gets the same leases, and parses those that it lacks. False if one died meanwhile."""
        loads = (partial(with_portion, Portion.load, (lease,)) for lease in self._train.leases())
        counts = list(self._crew.spread("visit", loads))
        trainers = self._plan.job.trainers
        rows = sum(rows for rows, _ in counts)
        if self._serial and rows != self._rows:
            raise JobError(f"the training data has changed from {self._rows:,} rows to {rows:,} during the search")
        self._rows = rows
        self._found["skipped_rows"] = sum(skipped for _, skipped in counts)
        leases = [len(counts[seat::trainers]) for seat in range(trainers)]
        enrolments = [partial(with_portion, Portion.enrol, (self._serial, own)) for own in leases]
        return all(list(self._crew.spread("visit", enrolments)))

    def _ask_trainers(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        return self._crew.ask_trainers("visit", partial(with_portion, method, arguments))

    def _call(self, method: Callable[..., Any], *arguments: Any, own: Any = None) -> list[Any]:
        self._serial += 1
        return list(self._parts.call(self._serial, method, *arguments, own=own).values())


def _dense_roles(plan: Plan) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """For each dense weight, its share of the penalties, and whether it may move. A bias bears none."""
    biases = {bias.name for layer in plan.net().layers.values() if (bias := getattr(layer, "bias", None))}
    params = plan.dense_table.param
    sizes = np.array([np.prod(param.shape) for param in params], np.int64)
    shares = [0 if param.name in biases else param.wd_scale for param in params]
    return np.repeat(shares, sizes).astype(np.float32), np.repeat([param.lr_scale != 0 for param in params], sizes)
