"""`rayps demo`: train on a generated click log, and compare with the best possible AUC."""

import tempfile
from argparse import Namespace
from pathlib import Path

from ....protos.errors import InputError
from ...api import training
from ...api.result import Result
from ...options import options_in
from ...report.diagnostics import logger
from ...synthetic import write_clicks
from ..output import print_result
from .train import process_start, show

_VOCABULARY = 200  # small enough that a short log shows every value often
_FEWEST_ROWS = 1000


def run(args: Namespace) -> None:
    if args.rows < _FEWEST_ROWS:
        raise InputError(f"--rows must be at least {_FEWEST_ROWS}, not {args.rows}")
    options = options_in(args)
    with tempfile.TemporaryDirectory(prefix="rayps-demo-") as scratch:
        train = Path(scratch, "train.tsv")
        test = Path(scratch, "test.tsv")
        logger.info(f"Drawing {args.rows:,} clicks and misses from a known model.")
        write_clicks(train, args.rows, seed=0, vocabulary=_VOCABULARY)
        best = write_clicks(test, max(args.rows // 8, _FEWEST_ROWS), seed=1, vocabulary=_VOCABULARY)
        defaults = {"train": [str(train)], "test": [str(test)], "passes": 1, "trainers": 1 if args.local else 2}
        result = training.run(None, defaults | options, began=process_start())
    show(Result({**result.as_dict(), "best_auc": best}), args)
    verdict = f"Test AUC {result.test['auc']:.4f}, where the model that drew the clicks reaches {best:.4f}."
    if args.json:
        logger.info(verdict)
    else:
        print_result(verdict)
