"""criteo-dnn "paper" at batch 4096 on a GPU, from raw TSV, beside plain PyTorch with its parsed data on that GPU."""

import importlib
import json
import os
import sys
import time
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn

from .generated import click_log
from .options import CHECKOUT, PEERS, chosen, common_options, count
from .report import Column, Target, print_report
from .rounds import Contender, run_rounds

BATCH, DIM, HIDDEN, WARM_STEPS = 4096, 16, (400, 400, 400), 5
MODEL = f"--model dnn --dim {DIM} --hidden {','.join(map(str, HIDDEN))} --batch {BATCH} --passes 1"

COLUMNS = [Column("Samples/s", "samples_per_s", ",.0f"), Column("Test AUC", "auc", ".4f")]
TARGETS = [
    Target("Against PyTorch", "rayps", "samples_per_s", 2, against="torch"),
    Target("Test AUC, against PyTorch's", "rayps", "auc", 0.997, against="torch"),
    Target("4 trainers, against PyTorch", "rayps-4", "samples_per_s", 2, against="torch"),
    Target("4 trainers' AUC, against PyTorch's", "rayps-4", "auc", 0.997, against="torch"),
]


def plain_pytorch(peers: Path, train: Path, test: Path, device: str) -> dict[str, float]:
    """The CPU peer's model, rules and encoding. Parsing, the copy to the device and a warm-up are off the clock."""
    sys.path.insert(0, str(peers))
    peer = importlib.import_module("torch_dnn")
    torch.manual_seed(0)
    torch.sparse.check_sparse_tensor_invariants.disable()
    tensors, vocabulary = peer.encode(peer.read(train))
    batches = list(zip(*(tensor.to(device).split(BATCH) for tensor in tensors), strict=True))
    widths = [peer.SLOTS * DIM + peer.DENSE, *HIDDEN]
    for steps in (WARM_STEPS, len(batches)):
        rows = torch.empty(1 + sum(map(len, vocabulary)), DIM, device=device).uniform_(-0.01, 0.01)
        table = nn.Embedding.from_pretrained(rows, freeze=False, sparse=True)
        layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU(inplace=True))]
        mlp = nn.Sequential(*layers, nn.Linear(widths[-1], 1), nn.Flatten(0)).to(device)
        optimizers = [
            torch.optim.Adagrad(table.parameters(), 0.02, eps=1e-4),
            torch.optim.Adam(mlp.parameters(), 1e-3, fused=True),
        ]
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        for labels, dense, ids in batches[:steps]:
            logits = mlp(torch.cat([table(ids).flatten(1), dense], 1))
            nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        torch.get_device_module(device).synchronize()
        seconds = time.perf_counter() - start
    (labels, dense, ids), _ = peer.encode(peer.read(test), vocabulary)
    with torch.no_grad():
        scores = mlp(torch.cat([table(ids.to(device)).flatten(1), dense.to(device)], 1))
    return {"samples_per_s": len(tensors[0]) / seconds, "auc": peer.auc(labels.numpy(), scores.cpu().numpy())}


def main() -> None:
    parser = common_options(__doc__, cores=len(os.sched_getaffinity(0)))
    parser.add_argument("--rows", type=count, default=8_000_000, help="to train on; a fortieth as many are tested")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries the benchmark out")
    parser.add_argument("--measure", action="store_true", help="run PyTorch in this process, and print its figures")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU. To try the benchmark out without one, add --device cpu --rows 50000.")
    train, test = click_log(options.cache, options.rows, 0), click_log(options.cache, max(options.rows // 40, 1), 1)
    if options.measure:
        print(json.dumps(plain_pytorch(PEERS, train, test, options.device)))
        return

    def ours(title: str, flags: str) -> Contender:
        command = [sys.executable, "-m", "rayps", "train", "--train", train, "--test", test, "--out", "run", "--json"]
        return Contender(
            title,
            [*command, *f"{MODEL} {flags} --set torch_device={options.device}".split()],
            lambda line: {"samples_per_s": line["samples_per_s"], "auc": line["test"]["auc"]},
            warm_up=options.device == "cuda",
        )

    same = [f"--{name}={getattr(options, name)}" for name in ("rows", "device", "cache")]
    contenders = {
        "rayps": ours("rayps, --local", "--local --trainers 1"),
        "rayps-4": ours("rayps, --local, 4 trainers on the card", "--local --trainers 4 --set gpu=0,0,0,0"),
        "rayps-bf16": ours("rayps, --local, bf16", "--local --trainers 1 --precision bf16"),
        "rayps-ray": ours("rayps on Ray", "--trainers 1"),
        "torch": Contender(
            "PyTorch, data on the device",
            [sys.executable, "-m", __spec__.name, "--measure", *same],
            dict,
            {"PYTHONPATH": str(CHECKOUT)},
            needs=[PEERS / "torch_dnn.py"],
        ),
    }
    field = chosen(contenders, options.only)
    results = run_rounds(field, options.rounds, options.cores)
    card = torch.cuda.get_device_name() if options.device == "cuda" else "no GPU"
    print_report(f"criteo-dnn paper, batch {BATCH}, {options.rows:,} rows, {card}", field, results, COLUMNS, TARGETS)


if __name__ == "__main__":
    main()
