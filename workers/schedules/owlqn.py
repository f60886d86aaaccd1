"""The schedule of an OWL-QN job. Each pass over the data evaluates one trial point, and each accepted one is a step."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...nets.metrics import Metrics
from ...protos.errors import JobError
from ...tables.service.remote import Via
from ..coordinator.schedule import Purpose
from ..coordinator.stats import JobStats
from ..coordinator.worker_group import WorkerGroup
from ..messages import Progress
from ..owlqn.history_client import HistoryClient, PartitionId
from ..owlqn.line_search import LineSearch
from ..owlqn.trainer_data import TrainerDataStub
from ..spec import JobInputs, JobSpec
from ..trainer.service import TrainerStub
from .dataset import Dataset

_MOST_DEALS = 8  # of the data, with no whole pass between them


class OwlqnSchedule:
    """A `TrainingSchedule`. A checkpoint holds the accepted point but no history, which the next few steps rebuild."""

    def __init__(self, spec: JobSpec, inputs: JobInputs, stats: JobStats, position: Mapping[str, Any]) -> None:
        self._spec = spec
        self._stats = stats
        self._search = LineSearch()
        self._train = Dataset(spec, inputs.train)
        self._test = Dataset(spec, inputs.test, "the test data")
        updaters = [spec.dense_table.updater, *(table.updater for table in spec.sparse_tables)]
        self._problem = f"{self._train.fingerprint()} {[(updater.l1, updater.l2) for updater in updaters]}"
        if position and position.get("data") != self._problem:
            stats.start_over("The saved run had other data, other penalties or another mode")
            position = {}
        unknown = {"objective": None, "nonzeros": None, "converged": False, "passes": 0, "skipped_rows": 0}
        self._found: dict[str, Any] = {name: position.get(name, value) for name, value in unknown.items()}
        self._rows = self._serial = self._skipped_in_test = 0

    @property
    def finished(self) -> bool:
        return bool(self._found["converged"] or self._found["passes"] >= self._spec.input.passes)

    def begin(self, workers: WorkerGroup) -> None:
        self._workers = workers
        self._history = HistoryClient(self._spec, workers.nodes[0]._replace(node=workers.node))
        self._train.begin(workers)
        self._test.begin(workers)
        self._history.warm_up()
        workers.call_trainers(lambda trainer: _trainer_data(trainer).warm_up())

    def advance(self, until: int, must_pause: Callable[[], bool]) -> bool:
        search = self._search
        found = self._found
        if not search.history:
            self._start()
        while not self.finished and self._workers.step < until:
            expected_change = self._history.move(self._next_serial(), search.history, search.step, search.trial)
            if self._try(expected_change):
                for group in self._workers.groups:
                    group.committed = group.dispatched = Progress(group.committed.step + 1, group.committed.rows)
            if must_pause():  # only after a pass, so that however often it pauses, it gets on
                break
        self._history.publish(self._next_serial(), search.history[-1])
        self._workers.call_trainers(lambda trainer: trainer.drop_evaluators())
        if self.finished:
            end = "converged" if found["converged"] else "has not converged; raise --passes to go on. It stopped"
            figures = f"objective {found['objective']:.6f}, {found['nonzeros']:,} weights that are not zero"
            self._stats.events.log(f"OWL-QN {end} after {found['passes']:,} passes: {figures}.")
        return self._workers.step >= until

    def position(self) -> dict[str, Any]:
        return {"data": self._problem, **self._found}

    def evaluate(self, purpose: Purpose) -> Metrics | None:
        if purpose == "validate" or not self._test.parts:
            return None
        metrics, self._skipped_in_test = self._test.evaluate(self._stats.events.warn)
        return metrics

    def result(self) -> dict[str, Any]:
        return self._found | {"skipped_rows": self._found["skipped_rows"] + self._skipped_in_test}

    def _start(self) -> None:
        """Evaluate the weights that the tables hold."""
        self._with_data(lambda: [True])  # the vectors' size is known only once all keys have rows
        shares, movable = _dense_roles(self._spec)
        roles: dict[PartitionId, tuple[Any, Any]] = dict.fromkeys(self._history.sparse, (1, True))
        roles |= {part: (shares[elements], movable[elements]) for part, elements in self._history.dense.items()}
        self._history.start(self._next_serial(), self._spec.cluster.trainers, self._search.trial, roles)
        if not self._try(0):
            raise JobError("the loss or its gradient is not finite at the first weights; scale the largest values down")

    def _try(self, expected_change: float) -> bool:
        """Make a pass at the trial point. Return whether it was accepted."""
        search = self._search
        stats = self._stats
        found = self._found
        passes = self._with_data(
            lambda: self._workers.call_trainers(
                lambda trainer: _trainer_data(trainer).evaluate(self._serial, search.trial)
            )
        )
        loss = sum(result.loss for result in passes)
        measures = self._history.measure(self._next_serial(), len(passes), search.history_if_accepted)
        if accepted := search.accept_or_backtrack(loss + measures.penalty, expected_change, measures.products):
            found.update(objective=loss + measures.penalty, nonzeros=measures.nonzeros)
            self._loss = loss
        elif not search.history:
            return False
        found.update(passes=found["passes"] + 1, converged=search.converged)
        stats.totals["rows"] += self._rows
        for traffic in (self._history.take_traffic(), *(result.traffic for result in passes)):
            stats.totals.update(traffic)
        stats.add_loss(self._loss, self._rows)
        shown = {name: found[name] for name in ("passes", "objective", "nonzeros")}
        if self.finished or stats.is_progress_due:
            stats.emit_progress(step=self._workers.step, **shown)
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
        trainers = self._spec.cluster.trainers
        cut = self._train.choose_cut(trainers, mixed=False)
        counts = list(self._train.map(lambda lease, trainer: _trainer_data(trainer).load(lease), cut))
        rows = sum(rows for rows, _ in counts)
        if self._serial and rows != self._rows:
            raise JobError(f"the training data has changed from {self._rows:,} rows to {rows:,} during the search")
        self._rows = rows
        self._found["skipped_rows"] = sum(skipped for _, skipped in counts)
        leases = [len(counts[rank::trainers]) for rank in range(trainers)]
        return all(
            list(
                self._workers.map(
                    lambda count, trainer: _trainer_data(trainer).register_keys(self._serial, count), leases
                )
            )
        )

    def _next_serial(self) -> int:
        self._serial += 1
        return self._serial


def _trainer_data(trainer: TrainerStub) -> TrainerDataStub:
    return TrainerDataStub(Via(trainer.in_trainer_data))


def _dense_roles(spec: JobSpec) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """For each dense weight, its share of the penalties, and whether it may move. A bias bears none."""
    biases = {bias.name for layer in spec.model.net().layers.values() if (bias := getattr(layer, "bias", None))}
    params = spec.dense_table.param
    sizes = np.array([np.prod(param.shape) for param in params], np.int64)
    shares = [0 if param.name in biases else param.wd_scale for param in params]
    return np.repeat(shares, sizes).astype(np.float32), np.repeat([param.lr_scale != 0 for param in params], sizes)
