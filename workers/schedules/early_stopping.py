"""Early stopping: train until the loss stops falling on held-out rows, or on the user's own."""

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
from ...tables.storage.sparse import store_optimizers
from ...tables.storage.store import TableClock
from ..coordinator.checkpoints import CHECKPOINTS, Checkpoints
from ..coordinator.restore import init_or_restore
from ..coordinator.schedule import Purpose
from ..coordinator.stats import JobStats
from ..coordinator.worker_group import WorkerGroup
from ..model.logging_hook import metrics_line
from ..spec import NEVER, JobInputs, JobSpec
from .dataset import Dataset
from .passes import PassSchedule

Report = dict[str, Any]

_FEWEST_ROWS_TO_JUDGE = 10
# as shares of the best loss
_LEAST_GAIN = 1e-4
_AS_GOOD = 4e-3


@dataclass
class _Best:
    """The best validation so far."""

    loss: float
    number: int  # of its validation, from 1
    passes: int  # begun by then
    report: Report


@dataclass
class _Search:
    """How far early stopping has come, as a checkpoint holds it."""

    refit: bool
    validations: int = 0
    validated_at: int = -1  # a step
    good_passes: int = 0  # the most after which the loss was about as good as the best
    last_pass: int | None = None  # known once the search is over


class EarlyStopping(PassSchedule):
    """A schedule of passes that keeps the best model.

    Validates after each pass, and every `validate_freq` steps.

    It ends with the best model or, with `refit`, with one that is trained afresh on all the rows for about as long.
    """

    def __init__(self, spec: JobSpec, inputs: JobInputs, stats: JobStats, position: Mapping[str, Any]) -> None:
        super().__init__(spec, inputs, stats, position)
        resumed = position.get("data") == self._fingerprint
        self._validation = Dataset(spec, inputs.validation, "the validation data", self._train)
        self._pretrained = inputs.pretrained
        self._judged_rows = "validation rows" if inputs.validation else "held-out rows"
        self._kept = StoragePath(spec.checkpoints.out).join(CHECKPOINTS).join("best")
        # A refit would forget a warm start, and `train_steps` could cut it short.
        fresh = _Search(refit=spec.schedule.refit and not position and spec.schedule.last_step == NEVER)
        self._search = _Search(**position["search"]) if resumed else fresh
        self._best = _Best(**position["best"]) if resumed and position["best"] else None
        if self._best and not self._search.refit and self._search.last_pass is None:
            self._best = self._kept_best()
        if resumed and self.finished:
            stats.events.log("The saved run had already stopped early, so none of its own data is trained again.")

    @property
    def finished(self) -> bool:
        return self._search.last_pass is not None and self._pass >= self._search.last_pass

    def begin(self, workers: WorkerGroup) -> None:
        super().begin(workers)
        self._validation.begin(workers)

    def advance(self, until: int, must_pause: Callable[[], bool]) -> bool:
        if self.finished:  # by the validation at this pause
            return False
        before = self._pass
        reached = super().advance(until, must_pause)
        out_of_steps = reached and until >= self._spec.schedule.last_step
        if self._search.last_pass is None and (self._pass > before or out_of_steps):
            self._workers.sync_replicas()
            report = self._validate().report()
            self._stats.events.emit(
                "validate", step=self._workers.step, rows=self._stats.totals["rows"], metrics=report
            )
            unjudged = self._search.refit and not _can_judge(report)
            if out_of_steps or unjudged or self._pass >= self._spec.input.passes or self._is_stale():
                self._finish_search()
        return reached

    def position(self) -> dict[str, Any]:
        return super().position() | {"search": asdict(self._search), "best": self._best and asdict(self._best)}

    def evaluate(self, purpose: Purpose) -> Metrics | None:
        if purpose != "validate":
            return super().evaluate(purpose)
        if self._search.last_pass is not None or self._search.validated_at == self._workers.step:
            return None
        metrics = self._validate()
        if self._is_stale() and not self._search.refit:  # a refit waits for the trainers to finish their leases
            self._finish_search()
        return metrics

    def result(self) -> dict[str, Any]:
        best = {"validation": self._best.report, "best_pass": self._best.passes} if self._best else {}
        return super().result() | best

    def _subset(self) -> Subset:
        return Subset.TRAINING if self._search.last_pass is None else Subset.ALL

    def _validate(self) -> Metrics:
        workers = self._workers
        search = self._search
        workers.call_trainers(lambda trainer: trainer.drop_evaluators())
        if self._validation.parts:
            metrics, _ = self._validation.evaluate(self._stats.events.warn)
        else:
            metrics = self._train.validate(self._cut)
        search.validations += search.validated_at != workers.step
        search.validated_at = workers.step
        report = metrics.report()
        loss = _loss(report) if _can_judge(report) else math.nan
        least = self._best.loss if self._best else math.inf
        passes = self._pass + bool(self._place()["dealt"])
        if loss <= least * (1 + _AS_GOOD):  # more rows bear more training, so a refit takes the longest of a tie
            search.good_passes = passes
        if loss < least * (1 - _LEAST_GAIN):
            self._best = _Best(loss, search.validations, passes, report)
            if not search.refit:
                save_tables(
                    self._kept.address,
                    workers.sparse,
                    workers.dense,
                    self._spec.tables,
                    extra={"best": asdict(self._best)},
                )
        return metrics

    def _is_stale(self) -> bool:
        patience = self._spec.schedule.patience
        return self._best is not None and 0 < patience <= self._search.validations - self._best.number

    def _finish_search(self) -> None:
        best = self._best
        log = self._stats.events.log
        if best:
            log(f"Best on the {self._judged_rows}, in pass {best.passes}: {metrics_line(best.report)}")
        else:
            self._stats.events.warn(
                f"The {self._judged_rows} cannot choose a model: they are too few, or their labels are all the same."
            )
        self._search.last_pass = self._pass
        if self._search.refit:
            same_steps = math.ceil(self._search.good_passes * (1 - self._spec.input.holdout))
            passes = max(same_steps if best else min(self._spec.schedule.patience, self._spec.input.passes), 1)
            log(f"Training afresh on all the rows, for {passes} pass{'es' * (passes > 1)}.")
            self._search.last_pass += passes
            _empty_sparse_tables(self._workers)
            init_or_restore(self._workers, None, self._pretrained)
        elif best:
            load_tables(self._kept.address, self._workers.sparse, self._workers.dense)
            self._discard_kept()
        self._workers.reload()

    def _kept_best(self) -> _Best | None:
        """Return the best model that has been saved.

        The saved model may be newer than the checkpoint that the run goes on from.
        """
        return _Best(**read_manifest(self._kept.address).extra["best"]) if self._kept.has_file(MANIFEST) else None

    def _discard_kept(self) -> None:
        with best_effort():
            if not Checkpoints(self._spec.checkpoints.out).whole():  # else a run that goes back to one needs it
                self._kept.remove(MANIFEST)
                self._kept.join("..").remove("best/")
                os.rmdir(os.path.dirname(self._kept.address))  # only if it is local and empty


def _loss(report: Report) -> float:
    return next((loss for name in ("loss", "logloss", "rmse") if (loss := report.get(name)) is not None), math.nan)


def _can_judge(report: Report) -> bool:
    """Whether a validation means anything.

    Where a constant guess is perfect, the loss says nothing of what has been learned.
    """
    if "labels" in report:
        return any(map(_can_judge, report["labels"].values()))
    baseline = report.get("baseline_logloss", report.get("baseline_rmse"))
    return (report["rows"] or 0) >= _FEWEST_ROWS_TO_JUDGE and baseline != 0


def _empty_sparse_tables(workers: WorkerGroup) -> None:
    for table in workers.spec.sparse_tables:
        for store in store_optimizers(table):
            for shard in range(len(workers.sparse.shards)):
                workers.sparse.store(shard, table.name, store).reset_for_load(TableClock(), 0)
