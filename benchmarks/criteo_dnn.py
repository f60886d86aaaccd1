"""One pass over Criteo-like rows, from raw TSV, on Ray: beside Paddle's parameter server, PyTorch and Vowpal Wabbit."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from rayps.nets.kernels.gemm import has_feature

from .generated import click_log, click_table
from .options import CHECKOUT, PEERS, chosen, common_options, count
from .report import Column, Target, print_report, processor
from .rounds import Contender, Figures, run_rounds

RUN = "--batch 512 --passes 1 --trainers 2"
MODELS = {
    "small": "--model dnn --dim 16 --hidden 64,32",
    "paper": "--model dnn --dim 16 --hidden 400,400,400",
    "lr": "--model lr",
}
MODELS["growth"] = MODELS["small"]  # beside itself, on ten times the rows
MODEL = f"{MODELS['small']} {RUN}"

AVX2_ALONE = {
    "NUMBA_CPU_NAME": "x86-64-v3",
    "NUMBA_CPU_FEATURES": "",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    **dict.fromkeys(("MKL_ENABLE_INSTRUCTIONS", "FBGEMM_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA"), "AVX2"),
}

RATE = "samples_per_s"
COLUMNS = [
    Column("Samples/s", RATE, ",.0f"),
    Column("From tensors", "from_tensors", ",.0f"),
    Column("Test AUC", "auc", ".4f"),
    Column("Table bytes a key", "bytes_per_key", ".1f"),
    Column("Wire bytes a sample", "wire_bytes_per_sample", ",.0f"),
]


def near(ours: str, peer: str) -> Target:
    return Target(f"AUC of {ours} less {peer}'s", ours, "auc", -0.002, against=peer, as_difference=True)


TARGETS = {
    "small": [
        Target("Against Paddle", "rayps", RATE, 9, against="paddle"),
        Target("Against PyTorch from TSV", "rayps", RATE, 2, against="torch"),
        Target("Against PyTorch from tensors", "rayps", RATE, 1.75, against="torch", their_figure="from_tensors"),
        Target("Against two bare loops", "rayps", RATE, 1.25, against="bare"),
        Target("By RPC, against Paddle", "rayps-rpc", RATE, 5.5, against="paddle"),
        Target("From Parquet, against text", "rayps-parquet", RATE, 0.85, against="rayps"),
        Target("In bf16, against Paddle", "rayps-bf16", RATE, 12, against="paddle"),
        Target("Bytes a key beyond its row", "rayps", "overhead_per_key", 48, at_most=True),
        *(Target(f"AUC of {ours}", ours, "auc", 0.70) for ours in ("rayps", "rayps-rpc")),
        *(near(*pair) for pair in (("rayps", "torch"), ("rayps-rpc", "paddle"), ("rayps-bf16", "paddle"))),
    ],
    "paper": [
        Target("Against Paddle", "rayps", RATE, 2.5, against="paddle"),
        Target("Against PyTorch from tensors", "rayps", RATE, 1.2, against="torch", their_figure="from_tensors"),
        Target(
            "In bf16, against PyTorch's", "rayps-bf16", RATE, 1.4, against="torch-bf16", their_figure="from_tensors"
        ),
        near("rayps", "torch"),
        near("rayps-bf16", "torch-bf16"),
    ],
    "lr": [Target("Against Vowpal Wabbit", "rayps", RATE, 3.5, against="vw"), near("rayps", "vw")],
    "growth": [
        Target("Time a sample, on ten times the rows", "rayps", RATE, 1.5, against="rayps-10x", at_most=True),
        Target("Bytes a key beyond its row, there", "rayps-10x", "overhead_per_key", 48, at_most=True),
    ],
}


def contenders(options: argparse.Namespace, train: Path, test: Path) -> dict[str, Contender]:
    def ours(title: str, flags: str = "", train: Path = train, test: Path = test) -> Contender:
        command = [sys.executable, "-m", "rayps", "train", "--train", train, "--test", test, "--out", "run", "--json"]
        flags = f"--address local {MODELS[options.work]} {RUN} {flags}"
        return Contender(title, [*command, *flags.split()], our_figures, warm_up=True)

    def peer(title: str, venv: str, script: str, flags: str, env: dict[str, str]) -> Contender:
        program = [options.peer_envs / venv / "bin/python", PEERS / script]
        needs = [*program, *([Path(env["LD_PRELOAD"])] if "LD_PRELOAD" in env else [])]
        cache = ["--cache", options.cache / "paddle"] if venv == "v-paddle" else []
        return Contender(title, [*program, train, "--test", test, *flags.split(), *cache], their_figures, env, needs)

    torch_flags = f"--model {options.work} --table fbgemm-rowwise --processes 2"
    torch_env = torch_environment(options.peer_envs)
    bare = PEERS / "bare_loop.py"
    twice = [sys.executable, CHECKOUT / "benchmarks/twice.py", sys.executable, bare, train, test]
    every = {
        "rayps": ours("rayps"),
        "paddle": peer("Paddle async", "v-paddle", "paddle_dnn.py", f"--model {options.work} --input raw", {}),
        "rayps-rpc": ours("rayps by RPC, 2 shards", "--transport rpc --shards 2"),
        "torch": peer("PyTorch with FBGEMM", "v-torch", "torch_dnn.py", torch_flags, torch_env),
        "rayps-bf16": ours("rayps in bf16", "--precision bf16"),
        "torch-bf16": peer("PyTorch in bf16", "v-torch", "torch_dnn.py", f"{torch_flags} --bf16", torch_env),
        "bare": Contender("Two bare loops", twice, their_figures, {"OPENBLAS_NUM_THREADS": "1"}, [bare]),
        "vw": peer("Vowpal Wabbit", "v-torch", "vw_lr.py", "--input raw", {}),
    }
    if options.work == "small":
        tables = click_table(options.cache, options.rows, 0), click_table(options.cache, max(options.rows // 10, 1), 1)
        every["rayps-parquet"] = ours("rayps from Parquet", "--label label --ignore buy", *tables)
    if options.work == "growth":
        more = click_log(options.cache, 10 * options.rows, 0)
        every["rayps-10x"] = replace(ours("rayps, ten times the rows", train=more), warm_up=False)
    wanted = {name for target in TARGETS[options.work] for name in (target.contender, target.against)}
    if not has_feature("avx512bf16"):
        print("Leaving out bfloat16, which this processor lacks", file=sys.stderr)
        wanted -= {"rayps-bf16", "torch-bf16"}
    return {name: contender for name, contender in every.items() if name in wanted}


def our_figures(line: dict[str, Any]) -> Figures:
    bytes_per_key = line["table_bytes"] / line["keys"]
    return {
        RATE: line[RATE],
        "auc": line["test"]["auc"],
        "bytes_per_key": bytes_per_key,
        "overhead_per_key": bytes_per_key - line["row_bytes"],
        "wire_bytes_per_sample": line["wire_bytes"] / line["rows"],
    }


def their_figures(line: dict[str, Any]) -> Figures:
    if "samples_per_s_with_parsing" in line:
        return {RATE: line["samples_per_s_with_parsing"], "from_tensors": line[RATE], "auc": line["auc"]}
    return {RATE: line[RATE], "auc": line["auc"]}


def torch_environment(peer_envs: Path) -> dict[str, str]:
    """Return the variables under which PyTorch is fastest. On AMD, MKL would choose slow kernels."""
    preloaded = {"LD_PRELOAD": str(peer_envs / "intel.so")} if "AMD" in processor() else {}
    return {"THP_MEM_ALLOC_ENABLE": "1", **preloaded}


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--work", choices=MODELS, default="small", help="the model")
    parser.add_argument("--rows", type=count, default=1_000_000, help="to train on; a tenth as many are tested")
    parser.add_argument("--avx2", action="store_true", help="keep all contenders from using AVX-512")
    options = parser.parse_args()
    train, test = click_log(options.cache, options.rows, 0), click_log(options.cache, max(options.rows // 10, 1), 1)
    field = chosen(contenders(options, train, test), options.only)
    if options.avx2:
        field = {name: replace(each, env=each.env | AVX2_ALONE) for name, each in field.items() if "bf16" not in name}
    results = run_rounds(field, options.rounds, options.cores)
    print_report(f"criteo {options.work}, {options.rows:,} rows", field, results, COLUMNS, TARGETS[options.work])


if __name__ == "__main__":
    main()
