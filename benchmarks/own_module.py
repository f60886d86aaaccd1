"""The small DNN as a PyTorch module under `rayps.train`, beside plain PyTorch on `nn.Embedding(sparse=True)`.

All start from raw text, and are timed from its first byte.
"""

import json
import sys
from itertools import pairwise

import torch
from torch import nn

import rayps

from .criteo_dnn import RATE, their_figures
from .generated import click_log
from .options import CHECKOUT, PEERS, chosen, common_options, count
from .report import Column, Target, print_report
from .rounds import Contender, run_rounds

DIM = 16


class SmallDnn(nn.Sequential):
    def __init__(self) -> None:
        hidden = [layer for widths in pairwise((26 * DIM + 13, 64, 32)) for layer in (nn.Linear(*widths), nn.ReLU())]
        super().__init__(*hidden, nn.Linear(32, 1))

    def forward(self, batch):
        return super().forward(torch.cat(list(batch.values()), 1))


def train_once(train: str, test: str, trainers: str) -> None:
    where = {"local": True} if trainers == "1" else {"address": "local"}
    how = {"dim": DIM, "batch": 512, "passes": 1, "trainers": int(trainers), **where}
    result = rayps.train(train=train, test=test, model=SmallDnn, out="run", **how)
    print(json.dumps({RATE: result.samples_per_s, "auc": result.test["auc"]}))


def main() -> None:
    parser = common_options(__doc__.splitlines()[0], cores=2)
    parser.add_argument("--rows", type=count, default=1_000_000, help="to train on; a tenth as many are tested")
    parser.add_argument("--once", nargs=3, metavar=("TRAIN", "TEST", "TRAINERS"), help="only run rayps, once")
    options = parser.parse_args()
    if options.once:
        train_once(*options.once)
        return
    train, test = click_log(options.cache, options.rows, 0), click_log(options.cache, max(options.rows // 10, 1), 1)
    script = PEERS / "torch_dnn.py"
    env = {"PYTHONPATH": str(CHECKOUT), "OMP_NUM_THREADS": "1", "THP_MEM_ALLOC_ENABLE": "1"}
    ours = [sys.executable, "-m", __spec__.name, "--once", train, test]
    theirs = [sys.executable, script, train, "--test", test, "--table", "sparse", "--processes"]
    contenders = {
        "torch": Contender("PyTorch, one process", [*theirs, 1], their_figures, env, [script]),
        "local": Contender("rayps, local", [*ours, 1], dict, env),
        "torch-2": Contender("PyTorch, two Hogwild processes", [*theirs, 2], their_figures, env, [script]),
        "ray": Contender("rayps on Ray, two trainers", [*ours, 2], dict, env),
    }
    field = chosen(contenders, options.only)
    print_report(
        f"the small DNN as a module, {options.rows:,} rows",
        field,
        run_rounds(field, options.rounds, options.cores),
        [Column("Samples/s", RATE, ",.0f"), Column("Test AUC", "auc", ".4f")],
        [Target("One trainer", "local", RATE, 1.3, "torch"), Target("Two trainers", "ray", RATE, 1.3, "torch-2")],
    )


if __name__ == "__main__":
    main()
