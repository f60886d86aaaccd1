"""One pass of each recommendation model, from its file, on Ray: beside the same net in PyTorch, from tensors."""

import argparse
import sys
from pathlib import Path
from typing import Any

from .criteo_dnn import RATE, RUN, torch_environment
from .generated import click_log, click_table, histories
from .options import PEERS, chosen, common_options, count
from .report import Column, Target, print_report
from .rounds import Contender, Figures, run_rounds

_HISTORY = "--category user,item --sequence history --share item,history"
MODELS = {
    "deepfm": "--dim 16 --hidden 64,32",
    "mmoe": "--dim 16 --hidden 64,32 --label label,buy",
    "din": f"--dim 32 --hidden 64,32 {_HISTORY}",
    "two_tower": f"--dim 64 --hidden 128 --item item {_HISTORY}",
}
COLUMNS = [Column("Samples/s", RATE, ",.0f"), Column("Test AUC", "auc", ".4f")]
TARGETS = [Target(model, model, RATE, 2, against=f"torch-{model}") for model in MODELS]


def files(model: str, options: argparse.Namespace, *, as_text: bool = False) -> list[Path]:
    """Return the training file and the test file."""
    sizes = [(options.rows, 0), (max(options.rows // 10, 1024), 1)]
    if model in ("din", "two_tower"):
        return [histories(options.cache, rows // 2, seed, only_clicks=model == "two_tower") for rows, seed in sizes]
    return [(click_log if as_text else click_table)(options.cache, *size) for size in sizes]


def our_figures(line: dict[str, Any]) -> Figures:
    test = line.get("test") or {}
    return {RATE: line[RATE], "auc": test.get("labels", {}).get("label", test).get("auc")}


def ours(model: str, options: argparse.Namespace) -> Contender:
    train, test = files(model, options, as_text=model == "deepfm")
    data = ["--train", train] if model == "two_tower" else ["--train", train, "--test", test]
    flags = f"--model {model} {MODELS[model]} {RUN} --address local --out run --json"
    return Contender(
        f"rayps {model}", [sys.executable, "-m", "rayps", "train", *data, *flags.split()], our_figures, warm_up=True
    )


def theirs(model: str, options: argparse.Namespace) -> Contender:
    train, test = files(model, options)
    python = options.peer_envs / "v-torch/bin/python"
    command = [python, PEERS / "torch_models.py", train, "--test", test, "--model", model]
    return Contender(f"PyTorch {model}", command, dict, torch_environment(options.peer_envs), [python])


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--rows", type=count, default=1_000_000, help="of clicks; there are half as many histories")
    options = parser.parse_args()
    field = {}
    for model in chosen(MODELS, options.only):
        field |= {model: ours(model, options), f"torch-{model}": theirs(model, options)}
    results = run_rounds(field, options.rounds, options.cores)
    print_report(f"recommendation models, {options.rows:,} rows", field, results, COLUMNS, TARGETS)


if __name__ == "__main__":
    main()
