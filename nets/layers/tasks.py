"""The layers of a model with several labels: a gated mixture of experts, and a loss for each label."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from ...feeds.batch import Label
from ..blob import Buffer, Floats, Shape, flat
from ..layer import MAX_SOURCES, Layer, Outcome, PassContext, TaskOutcome
from .activations import softmax
from .losses import NEGLIGIBLE, Loss
from .vectors import row_dots

Doubles = NDArray[np.float64]

LARGEST_LOG = -1e-300  # of a probability, so that its complement has a logarithm too


class Mixture(Layer):
    """The mean of all the sources but the first, which are the experts, weighted by the softmax of the first."""

    source_counts = (2, MAX_SOURCES)
    skippable = False
    cpu_only = True

    def setup(self) -> Shape:
        gate, *experts = self.sources
        if gate.size != len(experts) or len({expert.size for expert in experts}) > 1:
            raise self.error("its first source must give a number for each of the others, which must be of one size")
        self._shares = Buffer((len(experts),))
        return (experts[0].size,)

    def forward(self, run: PassContext) -> None:
        gate, *experts = self.sources
        shares = self._shares(self.rows())
        softmax(flat(gate.data), shares)
        out = self.output.allocate(len(shares))
        out.fill(0)
        for number, expert in enumerate(experts):
            out += shares[:, number, None] * flat(expert.data)

    def backward(self, run: PassContext) -> None:
        gate, *experts = self.sources
        grad = self.output.grad
        shares = self._shares(len(grad))
        gains = np.stack([row_dots(grad, flat(expert.data)) for expert in experts], axis=1)
        gate.give(shares * (gains - row_dots(shares, gains)[:, None]))
        for number, expert in enumerate(experts):
            expert.give(shares[:, number, None] * grad)


class TaskLoss(Loss):
    """The sum of a loss for each label, over the rows that have it: logistic for two classes, and else squared.

    Its last source is the input layer, and the others give one number for each label between them. The output is the
    probabilities and predictions. The probability of a label that has a `given` one is the product of the two, as in
    ESMM, so its own logit is learned from all the rows.
    """

    confs = ("taskloss_conf",)
    source_counts = (2, MAX_SOURCES)
    cpu_only = True

    def setup(self) -> Shape:
        self._tasks = self.proto.taskloss_conf.task
        self._labels = self.context.schema.labels if self.context.schema else ()
        names = [label.name for label in self._labels]
        if not names or [task.label for task in self._tasks] != names:
            raise self.error(f"taskloss_conf needs a task for each of several labels, in order; the data has {names}")
        sizes = [source.size for source in self.sources[:-1]]
        if sum(sizes) != len(names) or not self.source_layers[-1].has_labels:
            raise self.error(f"its sources must give {len(names)} numbers a row, and then name an input layer")
        self._cuts = np.cumsum(sizes)[:-1]
        self.factors = np.eye(len(names))  # [j, k] is 1 where logit j is a factor of label k's probability
        for number, task in enumerate(self._tasks):
            if not (math.isfinite(task.center) and 0 < task.spread < math.inf and 0 <= task.weight < math.inf):
                raise self.error(f"task {task.label!r} needs a finite center, a spread above 0 and a weight from 0")
            if task.given:
                self.factors[:, number] += self.factors[:, self._number_of_given(number)]
        return (len(names),)

    def _number_of_given(self, number: int) -> int:
        task = self._tasks[number]
        if self._labels[number].regression or Label(task.given) not in self._labels[:number]:
            raise self.error(f"{task.label!r} must come after its given {task.given!r}, and both must have two classes")
        return self._labels.index(Label(task.given))

    def forward(self, run: PassContext) -> None:
        self.rows()
        logits = np.concatenate([flat(source.data) for source in self.sources[:-1]], axis=1, dtype=np.float64)
        log_sigmoids = -np.logaddexp(0, -logits)
        logs = np.minimum(log_sigmoids @ self.factors, LARGEST_LOG)
        scores = np.exp(logs, out=self.output.allocate(len(logits)))
        for number, task in enumerate(self._tasks):
            if self._labels[number].regression:
                scores[:, number] = task.center + task.spread * logits[:, number]
        run.outcome.scores = scores.copy()
        labels = self._known_labels(run)
        if labels is None:
            return
        # The gradient by each label's log-probability, or else by its logit.
        slopes = np.stack([self._add_task(run, number, logs[:, number], each) for number, each in enumerate(labels)], 1)
        inner = np.where([label.regression for label in self._labels], 1, -np.expm1(log_sigmoids))
        grads = (slopes @ self.factors.T) * inner
        self._grads = (np.where(abs(grads) < NEGLIGIBLE, 0, grads) * run.scale).astype(np.float32)

    def backward(self, run: PassContext) -> None:
        for source, grad in zip(self.sources, np.split(self._grads, self._cuts, axis=1), strict=False):
            source.give(np.ascontiguousarray(grad))

    def _known_labels(self, run: PassContext) -> Floats | None:
        """Return the labels, [labels, rows], with the zeros that follow from other labels."""
        labels = self.sources[-1].labels
        if labels is None:
            if run.training:
                raise self.error(f"training needs labels, and its source {self.proto.srclayers[-1]!r} has none")
            return None
        labels = labels.T.copy()
        for number, task in enumerate(self._tasks):
            if task.given and task.zero_if_not_given:
                labels[number, np.isnan(labels[number]) & (labels[self._number_of_given(number)] == 0)] = 0
        return labels

    def _add_task(self, run: PassContext, number: int, logs: Doubles, labels: Floats) -> Doubles:
        """Add one label's loss and metrics to the outcome. Returns each row's slope, which is 0 without the label."""
        task = self._tasks[number]
        regression = self._labels[number].regression
        rows = ~np.isnan(labels)
        labels = labels[rows]
        scores = self.output.data[rows, number]
        weights = np.ones(len(labels)) if run.weights is None else run.weights[rows].astype(np.float64)
        if regression:
            errors = scores.astype(np.float64) - labels
            metrics = {"squared_error": float(weights @ errors**2)}
            loss = metrics["squared_error"] / task.spread**2 / 2
            slopes = errors / task.spread
        else:
            logs = logs[rows]
            complements = -np.expm1(logs)
            loss = -float(weights @ (labels * logs + (1 - labels) * np.log(complements)))
            metrics = {"logloss": loss, "accuracy": float(weights @ ((scores > 0.5) == (labels > 0.5)))}
            slopes = (1 - labels) * np.exp(logs) / complements - labels
        outcome = Outcome(len(labels), loss, scores, metrics, float(weights.sum()), regression)
        run.outcome.tasks[task.label] = TaskOutcome(outcome, labels, rows)
        run.outcome.loss += task.weight * loss
        of_all_rows = np.zeros(len(rows))
        of_all_rows[rows] = task.weight * weights * slopes
        return of_all_rows
