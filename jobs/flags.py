"""The settings of a run: one table serves the command line and the keywords of `rayps.train`."""

from __future__ import annotations

import difflib
import math
import numbers
import os
import re
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ..protos.errors import InputError

Options = dict[str, Any]  # by keyword, and only those that were given

_INT32 = 2**31 - 1
_UNITS = {"": 0, "K": 1, "M": 2, "G": 3, "T": 4}


def whole(least: int, most: int = _INT32) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if isinstance(value, bool) or not re.fullmatch(r"-?\d{1,20}", str(value)) or not least <= int(value) <= most:
            raise ValueError(f"a whole number from {least} to {most:,}")
        return int(value)

    return parse


def amount(value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 <= number < 1e38:
        raise ValueError("a number, 0 or more")
    return number


def one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if (choice := str(value).lower()) not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return choice

    return parse


def switch(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("True or False")
    return bool(value)


def path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("a path")
    return str(os.fspath(value))


def column(value: Any) -> str:
    if not isinstance(value, str | numbers.Integral):
        raise ValueError("a column's name")
    return str(value)


def names(value: Any) -> list[str]:
    parts = value.split(",") if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
    return [name for part in parts if (name := str(part))]


def widths(value: Any) -> list[int]:
    try:
        return [whole(1, 1 << 20)(width.strip()) for width in names(value) or [""]]
    except ValueError:
        raise ValueError("layer widths, such as 64,32") from None


def size_in_bytes(value: Any) -> int:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([KMGT]?)(I?)B?", str(value).upper())
    size = float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2]] if match else 0
    if not 1 <= size < 2**62:
        raise ValueError("a size, such as 2GB or 500MiB")
    return int(size)


def assignments(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{name}={_as_text(own)}" for name, own in value.items()]
    if not isinstance(value, Iterable):
        raise ValueError('a mapping or a list, such as {"window": 8}')
    return [value] if isinstance(value, str) else list(map(str, value))


def _as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def data(value: Any) -> list[Any]:
    """Paths, or tables of any kind."""
    parts = list(value) if isinstance(value, list | tuple) else [value]
    return [os.fspath(part) if isinstance(part, os.PathLike) else part for part in parts]


class Flag(NamedTuple):
    keyword: str
    parse: Callable[[Any], Any]  # raises a ValueError that says what the value must be
    metavar: str
    help: str
    field: str = ""  # of the job, where the value goes there as it is

    @property
    def option(self) -> str:
        return f"--{self.keyword.replace('_', '-')}"


_FORMATS = one_of("criteo", "csv", "parquet", "libsvm", "libffm", "multislot", "slot")
_MODELS = one_of("lr", "fm", "dnn", "wide_deep", "deepfm", "dcn")
_MODES = one_of("hogwild", "downpour", "geo", "sync", "owlqn")

GROUPS = {
    "data": [
        Flag("train", data, "PATH", "files, folders or globs to train on"),
        Flag("test", data, "PATH", "files, folders or globs to test on"),
        Flag("format", _FORMATS, "NAME", "criteo, csv, parquet, libsvm, libffm, multislot or slot", "input.format"),
        Flag("label", column, "COL", "the column to predict", "input.label"),
        Flag("dense", names, "COL,COL", "columns to read as numbers", "input.dense"),
        Flag("category", names, "COL,COL", "columns to read as categories", "input.category"),
        Flag("multi_valued", names, "COL,COL", "columns with several categories in a cell", "input.multi_valued"),
        Flag("ignore", names, "COL,COL", "columns to leave out", "input.ignore"),
        Flag("weight", column, "COL", "the column that says how much each row counts", "input.weight"),
        Flag("group", column, "COL", "also measure AUC within each value of this column", "input.group"),
        Flag("regression", switch, "", "the label is any number, not one of two classes", "input.regression"),
        Flag("skip_bad_rows", switch, "", "count a bad row and go on", "input.skip_bad_rows"),
    ],
    "model": [
        Flag("model", _MODELS, "NAME", "lr, fm, dnn, wide_deep, deepfm (the default) or dcn", "model"),
        Flag("dim", whole(1, 1 << 15), "N", "the width of an embedding", "dim"),
        Flag("hidden", widths, "N,N", "the widths of the hidden layers", "hidden"),
        Flag("no_bias", switch, "", "leave the intercept out"),
    ],
    "learning": [
        Flag("optimizer", str, "NAME", "one update rule for all weights, such as sgd, adagrad, adam or ftrl"),
        Flag(
            "lr", amount, "X", "the learning rate; by itself, the embeddings', and the dense rate follows in proportion"
        ),
        Flag("l1", amount, "X", "the L1 penalty"),
        Flag("l2", amount, "X", "the L2 penalty"),
        Flag("batch", whole(1, 1 << 20), "N", "rows in one trainer's step", "input.batch"),
        Flag("passes", whole(1), "N", "passes over the data", "input.passes"),
        Flag("precision", one_of("float32", "bf16"), "NAME", "of matrix products: float32 or bf16", "precision"),
        Flag("seed", whole(0, 2**63 - 1), "N", "for first weights and shuffling", "seed"),
    ],
    "distribution": [
        Flag("mode", _MODES, "NAME", "hogwild, downpour (the default), geo, sync or owlqn", "mode"),
        Flag("staleness", whole(0), "N", "in sync mode, steps that the fastest trainer may run ahead", "staleness"),
        Flag("trainers", whole(1, 4096), "N", "by default, as many as the CPUs and the data keep busy", "trainers"),
        Flag("shards", whole(1, 256), "N", "by default, one on each node", "shards"),
        Flag("transport", one_of("auto", "rpc"), "NAME", "auto, or rpc to make calls even on one node", "transport"),
        Flag("gpu", whole(0, 4096), "N", "train on this many GPUs"),
        Flag("local", switch, "", "run in this process, without Ray"),
        Flag("address", str, "ADDR", "the Ray cluster; by default the running one, else one is started"),
        Flag("wait", amount, "SECONDS", "for nodes or CPUs, before giving up; 600 by default", "wait_seconds"),
    ],
    "saving": [
        Flag("out", path, "DIR", "the run's folder; by default a new one under runs/"),
        Flag("resume", switch, "", "go on from the last save in --out", "resume"),
        Flag("checkpoint_every", amount, "SECONDS", "time between checkpoints", "checkpoint_seconds"),
        Flag("memory", size_in_bytes, "SIZE", "a budget for the sparse tables, such as 2GB; the stalest rows go"),
    ],
    "job files": [
        Flag("set", assignments, "FIELD=VALUE", "any field of the job; may be repeated"),
        Flag("trainer_desc", path, "FILE", "a PaddlePaddle trainer description"),
        Flag("data_desc", path, "FILE", "a PaddlePaddle data feed description"),
        Flag("allow_pipe_command", switch, "", "run the data description's shell command"),
    ],
}
FLAGS = {flag.keyword: flag for flags in GROUPS.values() for flag in flags}


def checked(given: Mapping[str, Any], *, as_options: bool = False) -> Options:
    """Parse each value. None means that it was not given."""
    settings = {}
    for keyword, value in given.items():
        if keyword not in FLAGS:
            close = difflib.get_close_matches(keyword, FLAGS, 1)
            remedy = f"did you mean {close[0]}?" if close else f"there are {', '.join(FLAGS)}"
            raise InputError(f"there is no setting {keyword!r}; {remedy}")
        try:
            if value is not None:
                settings[keyword] = FLAGS[keyword].parse(value)
        except (ValueError, TypeError) as error:
            name = FLAGS[keyword].option if as_options else keyword
            raise InputError(f"{name} must be {error}, not {value!r:.80}") from None
    return settings


def options_in(args: Namespace) -> Options:
    return checked({name: value for name, value in vars(args).items() if name in FLAGS}, as_options=True)
