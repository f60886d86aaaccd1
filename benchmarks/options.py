"""The options that every benchmark takes."""

import argparse
from pathlib import Path
from typing import TypeVar

CHECKOUT = Path(__file__).resolve().parents[1]
PEERS = CHECKOUT / "benchmarks/peers"
Contender = TypeVar("Contender")


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def folder(text: str) -> Path:
    return Path(text).resolve()


def common_options(description: str | None, *, cores: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--only", metavar="NAME,NAME", help="the contenders to run")
    add("--rounds", type=count, default=3, help="runs of each contender")
    add("--cores", type=count, default=cores, help="cores that the runs may use")
    add("--cache", type=folder, default=CHECKOUT / ".build/bench", help="where generated data is kept")
    add("--peer-envs", type=folder, default=CHECKOUT.parent / "peers", help="where `make peers` installed them")
    return parser


def chosen(contenders: dict[str, Contender], only: str | None) -> dict[str, Contender]:
    names = only.split(",") if only else list(contenders)
    if unknown := [name for name in names if name not in contenders]:
        raise SystemExit(f"--only: there is no {unknown[0]}; the contenders are {', '.join(contenders)}")
    return {name: contenders[name] for name in names}
