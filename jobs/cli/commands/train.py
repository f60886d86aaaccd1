"""`rayps train`: train a model."""

import os
import time
from argparse import Namespace
from pathlib import Path

from ...api import training
from ...api.result import Result
from ...options import options_in
from ...report.diagnostics import logger
from ...run.run_folder import as_json
from ..output import print_result


def run(args: Namespace) -> None:
    show(training.run(args.job, options_in(args), began=process_start()), args)


def show(result: Result, args: Namespace) -> None:
    """Print the result. With --json, standard output has only the JSON, and the readable form is logged."""
    if args.json:
        logger.info(repr(result))
        print_result(as_json(result.as_dict()))
    else:
        print_result(repr(result))


def process_start() -> float:
    """Return when this process started, on the clock of `time.monotonic`."""
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.monotonic() - (time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK"))
