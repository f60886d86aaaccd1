"""The PyTorch peer's model with its embeddings in a rayps table, beside the same script on PyTorch's sparse ones."""

import importlib
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import rayps

from .generated import click_log
from .options import CHECKOUT, PEERS, chosen, common_options, count
from .report import Column, Target, print_report
from .rounds import Contender, run_rounds

CLUSTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "local": ("rayps, in one process", {"local": True}),
    "ray": ("rayps on Ray", {}),
    "rpc": ("rayps by RPC", {"transport": "rpc"}),
}


def run_peer(peers: Path, arguments: list[str]) -> None:
    """The peer's own script, with more choices for its --table."""
    sys.path.insert(0, str(peers))
    peer = importlib.import_module("torch_dnn")

    def rayps_table(settings: dict[str, Any], size: int, lr: float, eps: float, shared: bool) -> tuple[Any, list[Any]]:
        cluster = stack.enter_context(rayps.Cluster(1, **settings))
        scratch, layer = (
            rayps.nets.torch.Embedding(cluster.sparse_table(name, peer.DIM, optimizer="adagrad", lr=lr, delta=eps**2))
            for name in ("scratch", "rows")
        )
        scratch(range(10_000)).sum().backward()  # loads the kernels
        return lambda rows: layer(rows).flatten(1), []

    peer.TABLES |= {name: partial(rayps_table, settings) for name, (_, settings) in CLUSTERS.items()}
    sys.argv[1:] = arguments
    with ExitStack() as stack:
        peer.main()


def main() -> None:
    if sys.argv[1:2] == ["--peer"]:
        run_peer(Path(sys.argv[2]), sys.argv[3:])
        return
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--rows", type=count, default=500_000, help="to train on; a tenth as many are tested")
    parser.add_argument("--model", choices=["small", "paper"], default="small", help="the size of the MLP")
    options = parser.parse_args()
    train, test = click_log(options.cache, options.rows, 0), click_log(options.cache, max(options.rows // 10, 1), 1)
    program = [sys.executable, "-m", __spec__.name, "--peer", PEERS]
    titles = {"sparse": "nn.Embedding(sparse=True)"} | {name: title for name, (title, _) in CLUSTERS.items()}
    contenders = {
        name: Contender(
            title,
            [*program, train, "--test", test, "--model", options.model, "--table", name],
            lambda line: {"samples_per_s": line["samples_per_s"], "auc": line["auc"]},
            {"PYTHONPATH": str(CHECKOUT), "OMP_NUM_THREADS": "1", "THP_MEM_ALLOC_ENABLE": "1"},
            needs=[PEERS / "torch_dnn.py"],
        )
        for name, title in titles.items()
    }
    field = chosen(contenders, options.only)
    print_report(
        f"criteo-dnn {options.model} in PyTorch, {options.rows:,} rows",
        field,
        run_rounds(field, options.rounds, options.cores),
        [Column("Samples/s", "samples_per_s", ",.0f"), Column("Test AUC", "auc", ".4f")],
        [Target(f"{titles[name]}, against PyTorch's", name, "samples_per_s", 1, "sparse") for name in ("local", "ray")],
    )


if __name__ == "__main__":
    main()
