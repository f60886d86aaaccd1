"""`rayps check`"""

from argparse import Namespace

from google.protobuf.json_format import MessageToDict

from ...nets.graph import LayerSummary
from ...protos.reading import job_text
from ..flags import settings_in
from ..progress import say
from ..resolve import Draft
from ..run_folder import as_json


def run(args: Namespace) -> None:
    """Standard output is itself a job file: the layers are comments."""
    plan, _, notices = Draft(args.job, settings_in(args)).resolve(open_records=False)
    for notice in notices:
        say(notice)
    layers = plan.net().summary()
    if args.json:
        job = MessageToDict(plan.job, preserving_proto_field_name=True)
        print(as_json({"job": job, "layers": [layer._asdict() for layer in layers]}))
        return
    print(job_text(plan.job))
    rows = [("layer", "type", "sources", "shape", "weights"), *map(_cells, layers)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("#", "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    print(f"# {sum(layer.params or 0 for layer in layers):,} dense weights")


def _cells(layer: LayerSummary) -> tuple[str, ...]:
    shape = "?" if layer.shape is None else "x".join(map(str, layer.shape))
    cells = (
        layer.layer,
        layer.type,
        ", ".join(layer.sources),
        shape,
        "?" if layer.params is None else f"{layer.params:,}",
    )
    return tuple(" ".join(cell.split()) for cell in cells)
