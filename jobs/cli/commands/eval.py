"""`rayps eval`: measure a model on labelled data."""

from argparse import Namespace

from ....workers.model.logging_hook import metrics_line
from ...run.run_folder import as_json
from ..output import print_result
from ..scoring import open_model


def run(args: Namespace) -> None:
    metrics = open_model(args).evaluate(args.test)
    print_result(as_json({"test": metrics}) if args.json else f"Test: {metrics_line(metrics)}")
