"""`rayps eval`: measure a model on labelled data."""

from argparse import Namespace

from ....workers.model.logging_hook import metrics_line
from ...api.model import load
from ...run.run_folder import as_json
from ..output import print_result


def run(args: Namespace) -> None:
    metrics = load(args.folder, allow_pipe_command=bool(args.allow_pipe_command)).evaluate(args.test)
    print_result(as_json({"test": metrics}) if args.json else f"Test: {metrics_line(metrics)}")
