"""Early stopping: train on most of the rows until the loss on the others stops falling."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ...feeds.splitting.splits import Subset
from ...nets.metrics import Metrics
from ...tables.files.manifest import MANIFEST
from ...tables.filesystem.path import StoragePath
from ...tables.filesystem.retries import best_effort
from ...tables.saved import load_tables, read_manifest, save_tables
from ...tables.saved.shard_io import ShardIO
from ...tables.storage.sparse import store_optimizers
from ...tables.storage.store import TableClock
from ..model.logging_hook import metrics_line
from ..spec import JobInputs, Plan
from .checkpoints import CHECKPOINTS, Checkpoints
from .passes import Passes
from .restore import fill_tables
from .stats import JobStats
from .worker_group import WorkerGroup

Report = dict[str, float | None]

_FEWEST_ROWS_TO_JUDGE = 10
# as shares of the best loss
_LEAST_GAIN = 1e-4
_AS_GOOD = 4e-3


@dataclass
class _Best:
    loss: float
    number: int  # of its validation, from 1
    passes: int  # begun by then
    report: Report


@dataclass
class _Search:
    refit: bool
    validations: int = 0
    validated_at: int = -1  # a step
    good_passes: int = 0  # the most after which the loss was about as good as the best
    last_pass: int | None = None  # known once the search is over


class EarlyStopping(Passes):
    """Validates after each pass, and every `validate_freq` steps.

    It ends with the best model or, with `refit`, with one that is trained afresh on all the rows for about as long.
    """

    def __init__(self, plan: Plan, data: JobInputs, tally: JobStats, position: Mapping[str, Any]) -> None:
        super().__init__(plan, data, tally, position)
        job = plan.job
        resumed = position.get("data") == self._fingerprint
        self._kept = StoragePath(plan.out).join(CHECKPOINTS).join("best")
        # A refit would forget a warm start, and `train_steps` could cut it short.
        fresh = _Search(refit=job.refit and not position and not job.HasField("train_steps"))
        self._search = _Search(**position["search"]) if resumed else fresh
        self._best = _Best(**position["best"]) if resumed and position["best"] else None
        if self._best and not self._search.refit and self._search.last_pass is None:
            self._best = self._kept_best()
        if resumed and self.finished:
            tally.tell("The saved run had already stopped early, so nothing is left to train.")

    @property
    def finished(self) -> bool:
        return self._search.last_pass is not None and self._pass >= self._search.last_pass

    def advance(self, until: int, must_pause: Callable[[], bool]) -> bool:
        if self.finished:  # by the validation at this pause
            return False
        job = self._plan.job
        before = self._pass
        reached = super().advance(until, must_pause)
        out_of_steps = reached and job.HasField("train_steps") and until >= job.train_steps
        if self._search.last_pass is None and (self._pass > before or out_of_steps):
            self._crew.reconcile()
            report = self._validate().report()
            self._tally.emit("validate", step=self._crew.step, rows=self._tally.totals["rows"], metrics=report)
            unjudged = self._search.refit and not _can_judge(report)
            if out_of_steps or unjudged or self._pass >= job.input.passes or self._is_stale():
                self._conclude()
        return reached

    def position(self) -> dict[str, Any]:
        return super().position() | {"search": asdict(self._search), "best": self._best and asdict(self._best)}

    def measure(self, purpose: str) -> Metrics | None:
        if purpose != "validate":
            return super().measure(purpose)
        if self._search.last_pass is not None or self._search.validated_at == self._crew.step:
            return None
        metrics = self._validate()
        if self._is_stale() and not self._search.refit:  # a refit waits for the trainers to finish their leases
            self._conclude()
        return metrics

    def findings(self) -> dict[str, Any]:
        best = {"validation": self._best.report, "best_pass": self._best.passes} if self._best else {}
        return super().findings() | best

    def _part(self) -> Subset:
        return Subset.TRAINING if self._search.last_pass is None else Subset.ALL

    def _validate(self) -> Metrics:
        crew = self._crew
        search = self._search
        crew.ask_trainers("forget_scorers")
        metrics, _ = self._train.measure(crew, Subset.HELD_OUT)
        search.validations += search.validated_at != crew.step
        search.validated_at = crew.step
        report = metrics.report()
        loss = _loss(report) if _can_judge(report) else math.nan
        least = self._best.loss if self._best else math.inf
        passes = self._pass + bool(self._dealt)
        if loss <= least * (1 + _AS_GOOD):  # more rows bear more training, so a refit takes the longest of a tie
            search.good_passes = passes
        if loss < least * (1 - _LEAST_GAIN):
            self._best = _Best(loss, search.validations, passes, report)
            if not search.refit:
                tables: list[Any] = [*self._plan.sparse_tables, self._plan.dense_table]
                save_tables(self._kept.address, crew.sparse, crew.dense, tables, extra={"best": asdict(self._best)})
        return metrics

    def _is_stale(self) -> bool:
        patience = self._plan.job.patience
        return self._best is not None and 0 < patience <= self._search.validations - self._best.number

    def _conclude(self) -> None:
        job = self._plan.job
        best = self._best
        tell = self._tally.tell
        if best:
            tell(f"Best on the held-out rows, in pass {best.passes}: {metrics_line(best.report)}")
        else:
            tell("The held-out rows cannot choose a model: they are too few, or their labels are all the same.")
        self._search.last_pass = self._pass
        if self._search.refit:
            same_steps = math.ceil(self._search.good_passes * (1 - job.input.holdout))
            passes = max(same_steps if best else min(job.patience, job.input.passes), 1)
            tell(f"Training afresh on all the rows, for {passes} pass{'es' * (passes > 1)}.")
            self._search.last_pass += passes
            _empty_sparse_tables(self._crew)
            fill_tables(self._crew, None)
        elif best:
            load_tables(self._kept.address, self._crew.sparse, self._crew.dense)
            self._discard_kept()
        _restart(self._crew)

    def _kept_best(self) -> _Best | None:
        """The saved model may be newer than the checkpoint that the run goes on from."""
        return _Best(**read_manifest(self._kept.address).extra["best"]) if self._kept.has_file(MANIFEST) else None

    def _discard_kept(self) -> None:
        with best_effort():
            if not Checkpoints(self._plan.out).whole():  # else a run that goes back to one needs it
                self._kept.remove(MANIFEST)
                self._kept.join("..").remove("best/")
                os.rmdir(os.path.dirname(self._kept.address))  # only if it is local and empty


def _loss(report: Report) -> float:
    return next((loss for name in ("loss", "logloss", "rmse") if (loss := report.get(name)) is not None), math.nan)


def _can_judge(report: Report) -> bool:
    """Where a constant guess is perfect, the loss says nothing of what has been learned."""
    baseline = report.get("baseline_logloss", report.get("baseline_rmse"))
    return (report["rows"] or 0) >= _FEWEST_ROWS_TO_JUDGE and baseline != 0


def _empty_sparse_tables(crew: WorkerGroup) -> None:
    for table in crew.plan.sparse_tables:
        for store in store_optimizers(table):
            ShardIO(crew.sparse, table.name, store, []).call("start_over", TableClock(), 0)


def _restart(crew: WorkerGroup) -> None:
    """The tables have been replaced, so replicas, scorers and the trainers' own copies of rows are out of date."""
    crew.ask_pullers("load")
    crew.ask_trainers("forget_scorers")
    for group in crew.groups:
        for member in group.members:
            group.start(member)
    crew.ask_trainers("check")
