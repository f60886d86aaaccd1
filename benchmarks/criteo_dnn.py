"""One pass of a small DNN over Criteo-like rows, from raw TSV, beside Paddle's parameter server and PyTorch."""

import argparse
import hashlib
import sys
from pathlib import Path
from typing import Any

from rayps.jobs import synthetic

from .options import chosen, common_options, count
from .report import Column, Target, print_report, processor
from .rounds import Contender, Figures, run_rounds

MODEL = "--model dnn --dim 16 --hidden 64,32 --batch 512 --passes 1 --trainers 2"

COLUMNS = [
    Column("Samples/s", "samples_per_s", ",.0f"),
    Column("Test AUC", "auc", ".4f"),
    Column("Table bytes a key", "bytes_per_key", ".1f"),
    Column("Wire bytes a sample", "wire_bytes_per_sample", ",.0f"),
]
TARGETS = [
    Target("Against Paddle", "rayps", "samples_per_s", 5, against="paddle"),
    Target("Against PyTorch", "rayps", "samples_per_s", 2, against="torch"),
    Target("By RPC, against Paddle", "rayps-rpc", "samples_per_s", 2, against="paddle"),
    Target("Bytes a key beyond its row", "rayps", "overhead_per_key", 48, at_most=True),
    Target("Test AUC", "rayps", "auc", 0.70),
    Target("Test AUC by RPC", "rayps-rpc", "auc", 0.70),
]


def contenders(options: argparse.Namespace, train: Path, test: Path) -> dict[str, Contender]:
    def ours(title: str, flags: str = "") -> Contender:
        command = [sys.executable, "-m", "rayps", "train", "--train", train, "--test", test, "--out", "run", "--json"]
        return Contender(title, [*command, *MODEL.split(), *flags.split()], our_figures, warm_up=True)

    def peer(title: str, venv: str, script: str, flags: list[object], rate: str, env: dict[str, str]) -> Contender:
        program = [options.peer_envs / venv / "bin/python", options.peers / script]
        return Contender(
            title,
            [*program, train, "--test", test, *flags],
            lambda line: {"samples_per_s": line[rate], "auc": line["auc"]},
            env,
            needs=[*program, *([Path(env["LD_PRELOAD"])] if "LD_PRELOAD" in env else [])],
        )

    paddle_flags = ["--input", "raw", "--cache", options.cache / "paddle"]
    torch_flags = ["--table", "fbgemm-rowwise", "--processes", "2"]
    torch_env = {"THP_MEM_ALLOC_ENABLE": "1"}
    if "AMD" in processor():  # where MKL would choose slow kernels
        torch_env["LD_PRELOAD"] = str(options.peer_envs / "intel.so")
    return {
        "rayps": ours("rayps"),
        "paddle": peer("Paddle async", "v-paddle", "paddle_dnn.py", paddle_flags, "samples_per_s", {}),
        "rayps-rpc": ours("rayps by RPC, 2 shards", "--transport rpc --shards 2"),
        "torch": peer(
            "PyTorch with FBGEMM", "v-torch", "torch_dnn.py", torch_flags, "samples_per_s_with_parsing", torch_env
        ),
    }


def our_figures(line: dict[str, Any]) -> Figures:
    bytes_per_key = line["table_bytes"] / line["keys"]
    return {
        "samples_per_s": line["samples_per_s"],
        "auc": line["test"]["auc"],
        "bytes_per_key": bytes_per_key,
        "overhead_per_key": bytes_per_key - line["row_bytes"],
        "wire_bytes_per_sample": line["wire_bytes"] / line["rows"],
    }


def click_log(cache: Path, rows: int, seed: int) -> Path:
    """Generate a file once for each version of the generator."""
    version = hashlib.sha256(Path(synthetic.__file__).read_bytes()).hexdigest()[:8]
    path = cache / f"clicks-{rows}-{seed}-{version}.tsv"
    if not path.exists():
        print(f"Writing {path}", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        synthetic.write_clicks(partial, rows, seed=seed)
        partial.rename(path)
    return path


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--rows", type=count, default=1_000_000, help="to train on; a tenth as many are tested")
    options = parser.parse_args()
    train, test = click_log(options.cache, options.rows, 0), click_log(options.cache, max(options.rows // 10, 1), 1)
    field = chosen(contenders(options, train, test), options.only)
    results = run_rounds(field, options.rounds, options.cores)
    print_report(f"criteo-dnn small, {options.rows:,} rows", field, results, COLUMNS, TARGETS)


if __name__ == "__main__":
    main()
