"""The routines of the losses. Each also gives its sources their gradient, and leaves a wrong label to Python."""

from __future__ import annotations

import math

import numpy as np

from ...tables.kernels.program import Instruction, address
from ...tables.kernels.routines import Routine, array_at, float_at, set_float
from ..blob import Floats
from ..layer import Outcome, TaskOutcome
from ..layers import losses, tasks
from ..layers.losses import NEGLIGIBLE, logistic
from ..layers.tasks import LARGEST_LOG
from .lowering import Instructions, LoweredLoss, require

_LOSS, _METRIC, _WEIGHT = range(3)  # a label's sums


def _logistic(
    rows: int, divisor: int, labels: int, weights: int, scores: int, sums: int, logits: int, grad: int, wrong: int
) -> int:
    known = array_at(labels, rows, np.float32)
    totals = array_at(sums, 2, np.float64)
    totals[_LOSS], totals[_METRIC], wrong_row = logistic(
        array_at(logits, rows, np.float32),
        known,
        array_at(weights, rows if weights else 0, np.float32),
        1 / divisor,
        array_at(scores, rows, np.float32),
        array_at(grad, rows, np.float32),
    )
    if wrong_row >= 0:
        set_float(wrong, 0, known[wrong_row])
    return 1 if wrong_row >= 0 else 0


def _squared(
    rows: int, divisor: int, labels: int, weights: int, scores: int, sums: int, logits: int, grad: int, units: int
) -> int:
    center = float_at(units, 0)
    spread = float_at(units, 1)
    total = 0.0
    for row in range(rows):
        if not math.isfinite(float_at(labels, row)):
            return 1
        weight = float_at(weights, row) if weights else np.float32(1)
        set_float(scores, row, center + spread * float_at(logits, row))
        error = np.float64(float_at(scores, row) - float_at(labels, row))
        total += weight * error**2
        set_float(grad, row, error * weight / divisor / spread)
    totals = array_at(sums, 2, np.float64)
    totals[_LOSS] = total / np.float64(spread) ** 2 / 2
    totals[_METRIC] = total
    return 0


_LOGISTIC = Routine(_logistic, inlines=[losses.__file__])
_SQUARED = Routine(_squared)


class _LoweredScalarLoss(LoweredLoss):
    def setup(self) -> None:
        logit = self.sources[0]
        require(logit.grad is not None and not logit.begin_grad())
        self.operands = *self.lowering.loss_operands, logit.data, logit.grad


class LoweredLogisticLoss(_LoweredScalarLoss):
    def forward(self) -> Instructions:
        wrong = np.zeros(1, np.float32)

        def refuse(_step: int) -> None:
            raise self.layer.label_error(wrong[0])

        yield Instruction(_LOGISTIC, *self.operands, wrong, fallback=refuse)

    def fill(self, outcome: Outcome, scores: Floats, sums: list[float]) -> None:
        outcome.loss = sums[_LOSS]
        outcome.scores = scores
        outcome.metrics = {"logloss": sums[_LOSS], "accuracy": sums[_METRIC]}


class LoweredSquaredLoss(_LoweredScalarLoss):
    def forward(self) -> Instructions:
        def refuse(_step: int) -> None:
            raise self.layer.label_error()

        conf = self.layer.proto.squaredloss_conf
        yield Instruction(_SQUARED, *self.operands, np.array([conf.center, conf.spread], np.float32), fallback=refuse)

    def fill(self, outcome: Outcome, scores: Floats, sums: list[float]) -> None:
        outcome.loss = sums[_LOSS]
        outcome.scores = scores
        outcome.regression = True
        outcome.metrics = {"squared_error": sums[_METRIC]}


# The columns that describe each label
_IS_NUMBER, _CENTER, _SPREAD, _TASK_WEIGHT, _ZERO_WITH = range(5)


def _task_loss(
    rows: int, divisor: int, labels: int, weights: int, scores: int, sums: int,
    count: int, logits: int, grads: int, settings: int, factors: int,
) -> None:  # fmt: skip
    """Do as `TaskLoss` does. `logits` and `grads` list an address for each label.

    `scores` gets, for each row, the labels' scores and then the labels, with the zeros that follow from others.
    """
    sources = array_at(logits, count, np.int64)
    targets = array_at(grads, count, np.int64)
    of_task = array_at(settings, (count, 5), np.float64)
    is_factor = array_at(factors, (count, count), np.float64)
    out = array_at(scores, (rows, 2, count), np.float32)
    totals = array_at(sums, (count, 3), np.float64)
    log_sigmoids = np.empty(count)
    slopes = np.empty(count)
    for row in range(rows):
        weight = np.float64(float_at(weights, row)) if weights else 1.0
        for k in range(count):
            logit = np.float64(float_at(sources[k], row))
            log_sigmoids[k] = min(logit, 0) - math.log1p(math.exp(-abs(logit)))
            log = 0.0
            for j in range(k + 1):
                log += log_sigmoids[j] * is_factor[j, k]
            log = min(log, LARGEST_LOG)
            chance = math.exp(log)
            out[row, 0, k] = of_task[k, _CENTER] + of_task[k, _SPREAD] * logit if of_task[k, _IS_NUMBER] else chance
            label = float_at(labels, row * count + k)
            if math.isnan(label) and of_task[k, _ZERO_WITH] >= 0 and out[row, 1, int(of_task[k, _ZERO_WITH])] == 0:
                label = np.float32(0)
            out[row, 1, k] = label
            slopes[k] = 0
            if math.isnan(label):
                continue
            totals[k, _WEIGHT] += weight
            if of_task[k, _IS_NUMBER]:
                error = np.float64(out[row, 0, k]) - label
                totals[k, _METRIC] += weight * error**2
                totals[k, _LOSS] += weight * error**2 / of_task[k, _SPREAD] ** 2 / 2
                slope = error / of_task[k, _SPREAD]
            else:
                complement = -math.expm1(log)
                totals[k, _METRIC] += weight * ((out[row, 0, k] > 0.5) == (label > 0.5))
                totals[k, _LOSS] -= weight * (label * log + (1 - label) * math.log(complement))
                slope = (1 - label) * chance / complement - label
            slopes[k] = of_task[k, _TASK_WEIGHT] * weight * slope
        for j in range(count):
            grad = 0.0
            for k in range(j, count):
                grad += slopes[k] * is_factor[j, k]
            grad *= 1 if of_task[j, _IS_NUMBER] else -math.expm1(log_sigmoids[j])
            set_float(targets[j], row, 0 if abs(grad) < NEGLIGIBLE else grad / divisor)


_TASK_LOSS = Routine(_task_loss, inlines=[losses.__file__, tasks.__file__])


class LoweredTaskLoss(LoweredLoss):
    """The loss of several labels, each of which has a source of its own."""

    def setup(self) -> None:
        self._tasks = self.layer.proto.taskloss_conf.task
        self._labels = self.layer.context.schema.labels
        self._logits = self.sources[:-1]
        require(all(logit.size == 1 and logit.grad is not None and not logit.begin_grad() for logit in self._logits))
        self.scores_a_row = 2 * len(self._tasks)
        self.sum_count = 3 * len(self._tasks)

    def forward(self) -> Instructions:
        names = [task.label for task in self._tasks]
        settings = [
            [label.regression, task.center, task.spread, task.weight, -1]
            for label, task in zip(self._labels, self._tasks, strict=True)
        ]
        for own, task in zip(settings, self._tasks, strict=True):
            if task.given and task.zero_if_not_given:
                own[_ZERO_WITH] = names.index(task.given)
        logits = np.array([address(np.asarray(logit.data)) for logit in self._logits])
        grads = np.array([address(logit.grad) for logit in self._logits])
        yield Instruction(
            _TASK_LOSS,
            *self.lowering.loss_operands,
            len(names),
            logits,
            grads,
            np.array(settings, float),
            self.layer.factors,
        )

    def fill(self, outcome: Outcome, scores: Floats, sums: list[float]) -> None:
        predicted, known = scores.reshape(-1, 2, len(self._tasks)).transpose(1, 0, 2)
        outcome.scores = predicted
        for number, (label, task) in enumerate(zip(self._labels, self._tasks, strict=True)):
            loss, metric, weight = sums[3 * number : 3 * number + 3]
            metrics = {"squared_error": metric} if label.regression else {"logloss": loss, "accuracy": metric}
            rows = ~np.isnan(known[:, number])
            labels = known[rows, number]
            own = Outcome(len(labels), loss, predicted[rows, number], metrics, weight, label.regression)
            outcome.tasks[task.label] = TaskOutcome(own, labels, rows)
            outcome.loss += task.weight * loss
