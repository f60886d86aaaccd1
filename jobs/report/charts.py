"""The report's charts. One for which a run has no figures is left out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from ...workers.coordinator.events import Event
from .drawing import Line, Point, bars, drawable, lines
from .markup import Markup, figure_text, tag

_MOST_POINTS = 400
_MEASURED = {"validate": "validation", "test": "test"}
_SCORES = {"auc": "AUC", "accuracy": "Accuracy", "rmse": "RMSE"}
_ROWS = "rows trained"


def charts(figures: Mapping[str, Any], events: Sequence[Event]) -> Iterator[Markup]:
    progress = _of_kind(events, "progress")
    progress = progress[:: -(len(progress) // _MOST_POINTS + 1)][::-1]
    measured = {name: _of_kind(events, kind) for kind, name in _MEASURED.items()}
    yield from _learning(figures.get("test", {}), progress, measured)
    yield from _curves(figures.get("test", {}), figures.get("curves", {}))
    yield from _system(figures, progress)


def _learning(test: Mapping[str, Any], progress: list[Event], measured: dict[str, list[Event]]) -> Iterator[Markup]:
    def by_rows(*metrics: str) -> list[Line]:
        return [
            Line(name, drawable((e["rows"], next(filter(None, map(e["metrics"].get, metrics)), None)) for e in own))
            for name, own in measured.items()
        ]

    losses = [Line("training", _series(progress, "loss")), *by_rows("logloss", "loss")]
    if any(line.points for line in losses):
        last = max(x for line in losses for x, _ in line.points)
        guess = test.get("baseline_logloss")
        losses.append(Line("constant guess", drawable([(0, guess), (last, guess)]), guide=True))
        note = "Each training point is the mean loss since the one before."
        yield _figure("Learning curve", note, lines(losses, _ROWS, "loss"))
    if objective := _series(progress, "objective"):
        note = "The summed loss and its penalties, as the line search goes."
        yield _figure("Objective", note, lines([Line("", objective)], _ROWS, "objective"))
    for metric, title in _SCORES.items():
        if any(len(line.points) > 1 for line in by_rows(metric)):
            chart = lines([Line("training", []), *by_rows(metric)], _ROWS, title)  # in the learning curve's colours
            yield _figure(title, "On rows that were not trained on.", chart)
            return


def _curves(test: Mapping[str, Any], curves: Mapping[str, Any]) -> Iterator[Markup]:
    if roc := drawable(curves.get("roc", ())):
        both = [Line("model", roc), Line("chance", [(0, 0), (1, 1)], guide=True)]
        note = f"On the test rows. The area below it is {figure_text(test.get('auc'))}."
        yield _figure("ROC", note, lines(both, "false positive rate", "true positive rate"))
    if bins := drawable((each["score"], each["label"]) for each in curves.get("calibration", ())):
        top = max(map(max, bins))
        both = [Line("model", bins), Line("ideal", [(0, 0), (top, top)], guide=True)]
        note = "The test rows by score, in groups of about equal size."
        yield _figure("Calibration", note, lines(both, "mean score", "share of positives"))


def _system(figures: Mapping[str, Any], progress: list[Event]) -> Iterator[Markup]:
    times = pairwise([(0, 0.0), *((event["rows"], event["seconds"]) for event in progress)])
    if rates := [(now, (rows - earlier) / (now - then)) for (earlier, then), (rows, now) in times if now > then]:
        chart = lines([Line("", rates)], "seconds", "rows a second", from_zero=True)
        yield _figure("Throughput", "Of all trainers. Tests and checkpoints show as dips.", chart)
    if staleness := _series(progress, "staleness"):
        note = "Updates by other trainers that a step does not yet see."
        yield _figure("Staleness", note, lines([Line("", staleness)], _ROWS, "updates", from_zero=True))
    if figures.get("keys"):
        growth = sorted({**dict(_series(progress, "keys")), figures["rows"]: figures["keys"]}.items())
        note = f"{figures['keys']:,} keys at the end, in all sparse tables."
        yield _figure("Table growth", note, lines([Line("", growth)], _ROWS, "keys", from_zero=True))
        keys = figures["keys_by_shard"]
        note = f"The fullest shard holds {max(keys) * len(keys) / sum(keys):.2f} times the mean."
        yield _figure("Shard balance", note, bars(keys, "shard", "keys"))


def _of_kind(events: Sequence[Event], kind: str) -> list[Event]:
    """A resumed run may go back, and what it had done past that point is then left out."""
    kept: list[Event] = []
    for event in (event for event in events if event["event"] == kind):
        while kept and kept[-1]["rows"] >= event["rows"]:
            kept.pop()
        kept.append(event)
    return kept


def _series(progress: list[Event], name: str) -> list[Point]:
    return drawable((event["rows"], event.get(name)) for event in progress)


def _figure(title: str, note: str, chart: Markup) -> Markup:
    return tag("figure", tag("h3", title), chart, tag("figcaption", note))
