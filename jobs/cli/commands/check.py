"""`rayps check`: print the resolved job, or what is wrong with it."""

from argparse import Namespace

from google.protobuf.json_format import MessageToDict

from ....nets.graph import LayerSummary
from ....protos.reading import job_text
from ...compiler.spec import model_of
from ...config.builder import JobBuilder
from ...options import options_in
from ...run.progress import log_notices
from ...run.run_folder import as_json
from ..output import print_result


def run(args: Namespace) -> None:
    """Print the job, with its layers as comments, so that standard output is itself a job file."""
    options = options_in(args)
    builder = JobBuilder(args.job, options)
    described = args.job or options.keys() & {"trainer_desc", "data_desc"}
    job, _, notices = builder.resolve(open_records=False, needs_data=not described)
    log_notices(job, notices)
    if builder.without_columns is None:
        layers = model_of(job).net().summary()
    else:  # what follows from made-up columns would be wrong for the real ones
        job = builder.without_columns
        layers = []
    if args.json:
        fields = MessageToDict(job, preserving_proto_field_name=True)
        print_result(as_json({"job": fields, "layers": [layer._asdict() for layer in layers]}))
        return
    print_result(job_text(job))
    if layers:
        _print_layers(layers)


def _print_layers(layers: list[LayerSummary]) -> None:
    rows = [("layer", "type", "sources", "shape", "weights"), *map(_cells, layers)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print_result("# " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    print_result(f"# {sum(layer.params or 0 for layer in layers):,} dense weights")


def _cells(layer: LayerSummary) -> tuple[str, ...]:
    shape = "?" if layer.shape is None else "x".join(map(str, layer.shape))
    weights = "?" if layer.params is None else f"{layer.params:,}"
    cells = (layer.layer, layer.type, ", ".join(layer.sources), shape, weights)
    return tuple(" ".join(cell.split()) for cell in cells)
