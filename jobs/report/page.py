"""The page around the charts: the run's stats, its columns and its job."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...feeds.schema.summary import warning_lines
from ...protos.credentials import redacted
from ...protos.job_pb2 import JobProto, Mode
from ...protos.reading import job_text
from ...workers.coordinator.events import Event
from .charts import charts
from .markup import Markup, table, tag
from .summary import column_table, model_name, sections

_HEAD = Markup("""<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --faint: #8884; --soft: #777; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1320px; margin: 2em auto; padding: 0 1.2em; }
h1, h3 { margin: 0; } h1 { font-size: 1.6em; } h2 { font-size: 1.15em; margin: 1.4em 0 .5em; } h3 { font-size: 1em; }
p, td, pre { overflow-wrap: anywhere; } pre { white-space: pre-wrap; } summary { cursor: pointer; margin-top: 1.4em; }
header p, figcaption { color: var(--soft); margin: .2em 0; } figcaption { font-size: .87em; }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(340px, 100%), 1fr)); gap: 1em; }
.warning { border-left: 3px solid #d97706; padding-left: .7em; }
figure { margin: 0; padding: .8em; border: 1px solid var(--faint); border-radius: 8px; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .25em 1em .25em 0; border-bottom: 1px solid var(--faint); vertical-align: top; }
th { font-weight: normal; color: var(--soft); white-space: nowrap; }
text { font-size: 12px; fill: var(--soft); } line { stroke: var(--faint); } circle, rect { fill: currentColor; }
polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round; }
.series0 { color: #3b7dd8; } .series1 { color: #d97706; } .series2 { color: #1a9c6b; }
.guide { color: var(--soft); stroke-width: 1; stroke-dasharray: 4 4; }
@media (prefers-color-scheme: dark) { :root { --soft: #aaa; } }
</style>""")


def page(job: JobProto, stats: Mapping[str, Any], events: Sequence[Event]) -> str:
    """Return the text of report.html. `stats` are the coordinator's final ones, with `out` added."""
    title = f"rayps: {model_name(job)}"
    count = stats.get("trainers", job.trainers)  # at the end, in a job that has followed its cluster
    trainers = f"{count} {'trainers' if count > 1 else 'trainer'}"
    stopped = [f"The run was stopped before its end, at {stats['stopped_at']}"] if "stopped_at" in stats else []
    tables = [tag("div", tag("h2", name), table(rows)) for name, rows in sections(stats).items()]
    body = tag(
        "body",
        tag("header", tag("h1", title), tag("p", f"{Mode.Name(job.mode)}, {trainers}, in {stats['out']}")),
        *(tag("p", redacted(line), class_="warning") for line in (*stopped, *warning_lines(job.input))),
        tag("div", *tables, class_="grid"),
        tag("h2", "Charts"),
        tag("div", *charts(stats, events), class_="grid"),
        *([tag("h2", "Columns"), column_table(job)] if job.input.column else []),
        tag("details", tag("summary", "The resolved job"), tag("pre", job_text(job))),
    )
    return f"<!doctype html>\n{tag('html', tag('head', _HEAD, tag('title', title)), body, lang='en')}\n"
