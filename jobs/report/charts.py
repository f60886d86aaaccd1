"""The report's charts. A chart for which the run has no data is left out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from ...workers.coordinator.events import Event
from .drawing import Line, Point, bar_chart, drawable, line_chart
from .markup import Markup, format_value, tag

_MOST_POINTS = 400
_EVALUATIONS = {"validate": "validation", "test": "test"}
_SCORES = {"auc": "AUC", "accuracy": "Accuracy", "rmse": "RMSE"}
_ROWS = "rows trained"


def charts(stats: Mapping[str, Any], events: Sequence[Event]) -> Iterator[Markup]:
    """Yield each chart of a run, from its final stats and its events."""
    progress = _events_of(events, "progress")
    progress = progress[:: -(len(progress) // _MOST_POINTS + 1)][::-1]
    evaluations = {name: _events_of(events, kind) for kind, name in _EVALUATIONS.items()}
    yield from _learning_charts(stats.get("test", {}), progress, evaluations)
    yield from _test_charts(stats.get("test", {}), stats.get("curves", {}))
    yield from _system_charts(stats, progress)


def _learning_charts(
    test: Mapping[str, Any], progress: list[Event], evaluations: dict[str, list[Event]]
) -> Iterator[Markup]:
    """Yield the charts of the loss, of OWL-QN's objective, and of the first score that was measured more than once."""

    def by_rows(*metrics: str) -> list[Line]:
        return [Line(name, _metric_series(events, metrics)) for name, events in evaluations.items()]

    losses = [Line("training", _series(progress, "loss")), *by_rows("logloss", "loss")]
    if any(line.points for line in losses):
        last = max(x for line in losses for x, _ in line.points)
        guess = test.get("baseline_logloss")
        losses.append(Line("constant guess", drawable([(0, guess), (last, guess)]), guide=True))
        note = "Each training point is the mean loss since the one before."
        yield _figure("Learning curve", note, line_chart(losses, _ROWS, "loss"))
    if objective := _series(progress, "objective"):
        note = "The summed loss and its penalties, as the line search goes."
        yield _figure("Objective", note, line_chart([Line("", objective)], _ROWS, "objective"))
    for metric, title in _SCORES.items():
        if any(len(line.points) > 1 for line in by_rows(metric)):
            # The empty first line gives the others the colours that they have in the learning curve.
            chart = line_chart([Line("training", []), *by_rows(metric)], _ROWS, title)
            yield _figure(title, "On rows that were not trained on.", chart)
            return


def _test_charts(test: Mapping[str, Any], curves: Mapping[str, Any]) -> Iterator[Markup]:
    """Yield the ROC and calibration curves of the test rows."""
    if roc := drawable(curves.get("roc", ())):
        both = [Line("model", roc), Line("chance", [(0, 0), (1, 1)], guide=True)]
        note = f"On the test rows. The area below it is {format_value(test.get('auc'))}."
        yield _figure("ROC", note, line_chart(both, "false positive rate", "true positive rate"))
    if bins := drawable((each["score"], each["label"]) for each in curves.get("calibration", ())):
        top = max(map(max, bins))
        both = [Line("model", bins), Line("ideal", [(0, 0), (top, top)], guide=True)]
        note = "The test rows by score, in groups of about equal size."
        yield _figure("Calibration", note, line_chart(both, "mean score", "share of positives"))


def _system_charts(stats: Mapping[str, Any], progress: list[Event]) -> Iterator[Markup]:
    """Yield the charts of throughput, staleness, table growth and shard balance."""
    times = pairwise([(0, 0.0), *((event["rows"], event["seconds"]) for event in progress)])
    if rates := [(now, (rows - earlier) / (now - then)) for (earlier, then), (rows, now) in times if now > then]:
        chart = line_chart([Line("", rates)], "seconds", "rows a second", from_zero=True)
        yield _figure("Throughput", "Of all trainers. Tests and checkpoints show as dips.", chart)
    if staleness := _series(progress, "staleness"):
        note = "Updates by other trainers that a step does not yet see."
        yield _figure("Staleness", note, line_chart([Line("", staleness)], _ROWS, "updates", from_zero=True))
    if stats.get("keys"):
        growth = sorted({**dict(_series(progress, "keys")), stats["rows"]: stats["keys"]}.items())
        note = f"{stats['keys']:,} keys at the end, in all sparse tables."
        yield _figure("Table growth", note, line_chart([Line("", growth)], _ROWS, "keys", from_zero=True))
        keys = stats["keys_by_shard"]
        note = f"The fullest shard holds {max(keys) * len(keys) / sum(keys):.2f} times the mean."
        yield _figure("Shard balance", note, bar_chart(keys, "shard", "keys"))


def _events_of(events: Sequence[Event], kind: str) -> list[Event]:
    """Return the events of one kind. Where a resumed run went back, those past that point are left out."""
    kept: list[Event] = []
    for event in (event for event in events if event["event"] == kind):
        while kept and kept[-1]["rows"] >= event["rows"]:
            kept.pop()
        kept.append(event)
    return kept


def _series(progress: list[Event], name: str) -> list[Point]:
    """Return one field of the progress events, by rows trained."""
    return drawable((event["rows"], event.get(name)) for event in progress)


def _metric_series(events: list[Event], names: Sequence[str]) -> list[Point]:
    """Return, by rows trained, the first of these metrics that each evaluation has."""
    return drawable((event["rows"], next(filter(None, map(event["metrics"].get, names)), None)) for event in events)


def _figure(title: str, note: str, chart: Markup) -> Markup:
    return tag("figure", tag("h3", title), chart, tag("figcaption", note))
