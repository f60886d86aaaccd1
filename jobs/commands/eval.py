"""`rayps eval`"""

from argparse import Namespace

from ...workers.display import metrics_line
from ..model import load
from ..output import print_result
from ..run_folder import as_json


def run(args: Namespace) -> None:
    metrics = load(args.folder, allow_pipe_command=bool(args.allow_pipe_command)).evaluate(args.test)
    print_result(as_json({"test": metrics}) if args.json else f"Test: {metrics_line(metrics)}")
