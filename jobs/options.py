"""The options of a run, defined once for the command line's flags and the keywords of `rayps.train`.

To add one, give it a line in one of the classes below. `rayps --help` imports this file, so keep its imports light.
"""

import difflib
import os
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, get_args, get_type_hints

from ..protos.errors import InputError
from .option_parsers import (
    assignments,
    column,
    data,
    data_by_column,
    function,
    functions,
    integer,
    labels,
    local_folder,
    name_or_function,
    name_sets,
    names,
    non_negative,
    one_of,
    path,
    separator,
    size_in_bytes,
    switch,
    tasks,
    widths,
)

MOST_TRAINERS = 4096

Options = dict[str, Any]  # the parsed values, by keyword, of only those options that were given

Data = Any  # a path, a pandas, Polars or Arrow table, a Ray Data dataset, a list of them, or an iterable of tables
Path = str | os.PathLike[str]
Columns = str | int | Iterable[str | int]
Format = Literal["criteo", "csv", "jsonl", "parquet", "libsvm", "libffm", "multislot", "slot"]
Preset = Literal["lr", "fm", "dnn", "wide_deep", "deepfm", "dcn", "dcn_v2", "dlrm", "din", "mmoe", "esmm", "two_tower"]
Precision = Literal["float32", "bf16"]
Mode = Literal["hogwild", "downpour", "geo", "sync", "owlqn"]
Transport = Literal["auto", "rpc"]


class Option(NamedTuple):
    """How one option is parsed, how `--help` shows it, and where it goes in the job."""

    parse: Callable[[Any], Any]  # raises a ValueError that says what the value must be
    metavar: str
    help: str
    field: str = ""  # of the job, where the value goes there as it is


def _choice(literal: Any, help: str, field: str) -> Option:
    return Option(one_of(*get_args(literal)), "NAME", help, field)


class _DataOptions(TypedDict, total=False):
    train: Annotated[Data, Option(data, "PATH", "files, folders or globs to train on")]
    test: Annotated[Data, Option(data, "PATH", "files, folders or globs to test on")]
    validation: Annotated[Data, Option(data, "PATH", "stop early by these rows, and not by held-out ones")]
    format: Annotated[
        Format | None, _choice(Format, "criteo, csv, jsonl, parquet, libsvm, libffm, multislot or slot", "input.format")
    ]
    columns: Annotated[
        Columns | None, Option(names, "COL,COL", "the names, for a table with no header", "input.header")
    ]
    separator: Annotated[str | None, Option(separator, "TEXT", "what divides a row into cells", "input.separator")]
    label: Annotated[Columns | None, Option(labels, "COL,COL", "the column to predict, or several", "input.label")]
    task: Annotated[
        Mapping[str, str] | Iterable[str] | None,
        Option(tasks, "COL=KIND", "one label's kind, binary or regression; may be repeated", "input.task"),
    ]
    dense: Annotated[Columns | None, Option(names, "COL,COL", "columns to read as numbers", "input.dense")]
    category: Annotated[Columns | None, Option(names, "COL,COL", "columns to read as categories", "input.category")]
    multi_valued: Annotated[
        Columns | None, Option(names, "COL,COL", "columns with several categories in a cell", "input.multi_valued")
    ]
    ignore: Annotated[Columns | None, Option(names, "COL,COL", "columns to leave out", "input.ignore")]
    weight: Annotated[
        str | int | None, Option(column, "COL", "the column that says how much each row counts", "input.weight")
    ]
    group: Annotated[
        str | int | None,
        Option(column, "COL", "also measure AUC and NDCG within each value of this column", "input.group"),
    ]
    regression: Annotated[
        bool | None, Option(switch, "", "the label is any number, not one of two classes", "input.regression")
    ]
    skip_bad_rows: Annotated[bool | None, Option(switch, "", "count a bad row and go on", "input.skip_bad_rows")]


class _FeatureOptions(TypedDict, total=False):
    share: Annotated[
        Iterable[Columns] | str | None,
        Option(name_sets, "COL,COL", "these columns use the same rows; may be repeated", "input.share"),
    ]
    sequence: Annotated[
        Columns | None, Option(names, "COL,COL", "columns that hold ordered lists, oldest first", "input.sequence")
    ]
    sequence_length: Annotated[
        int | None,
        Option(integer(1, 10_000), "N", "keep a sequence's last N items; 50 by default", "input.sequence_length"),
    ]
    pretrained: Annotated[
        Mapping[str, Data] | Iterable[str] | None,
        Option(data_by_column, "COL=PATH", "first vectors for a column: a table of ids and vectors; may be repeated"),
    ]


class _ModelOptions(TypedDict, total=False):
    model: Annotated[
        Preset | Callable[..., Any] | None,
        Option(
            name_or_function(*get_args(Preset)),
            "NAME",
            "lr, fm, dnn, wide_deep, deepfm (the default), dcn, dcn_v2, dlrm, din, mmoe, esmm or two_tower",
        ),
    ]
    dim: Annotated[int | None, Option(integer(1, 1 << 15), "N", "the width of an embedding", "dim")]
    hidden: Annotated[
        Iterable[int] | int | str | None, Option(widths, "N,N", "the widths of the hidden layers", "hidden")
    ]
    item: Annotated[Columns | None, Option(names, "COL,COL", "for two_tower: the item's columns", "input.item")]
    no_bias: Annotated[bool | None, Option(switch, "", "leave the intercept out")]


class _LearningOptions(TypedDict, total=False):
    optimizer: Annotated[
        str | None, Option(str, "NAME", "one update rule for all weights, such as sgd, adagrad, adam or ftrl")
    ]
    lr: Annotated[
        float | None,
        Option(
            non_negative, "X", "the learning rate; by itself, the embeddings', and the dense rate follows in proportion"
        ),
    ]
    l1: Annotated[float | None, Option(non_negative, "X", "the L1 penalty")]
    l2: Annotated[float | None, Option(non_negative, "X", "the L2 penalty")]
    batch: Annotated[int | None, Option(integer(1, 1 << 20), "N", "rows in one trainer's step", "input.batch")]
    passes: Annotated[int | None, Option(integer(1), "N", "passes over the data", "input.passes")]
    precision: Annotated[Precision | None, _choice(Precision, "of matrix products: float32 or bf16", "precision")]
    seed: Annotated[int | None, Option(integer(0, 2**63 - 1), "N", "for first weights and shuffling", "seed")]


class _DistributionOptions(TypedDict, total=False):
    mode: Annotated[Mode | None, _choice(Mode, "hogwild, downpour (the default), geo, sync or owlqn", "mode")]
    staleness: Annotated[
        int | None, Option(integer(0), "N", "in sync mode, steps that the fastest trainer may run ahead", "staleness")
    ]
    trainers: Annotated[
        int | None,
        Option(integer(1, MOST_TRAINERS), "N", "by default, as many as the CPUs and the data keep busy", "trainers"),
    ]
    min_trainers: Annotated[
        int | None,
        Option(
            integer(1, MOST_TRAINERS),
            "N",
            "start with this many, and grow to --trainers as nodes come; by default, what the cluster has room for",
            "min_trainers",
        ),
    ]
    shards: Annotated[int | None, Option(integer(1, 256), "N", "by default, one on each node", "shards")]
    replicas: Annotated[
        int | None,
        Option(integer(1, 2), "N", "with 2, each row is on two nodes, and outlives the loss of one", "replicas"),
    ]
    transport: Annotated[
        Transport | None, _choice(Transport, "auto, or rpc to make calls even on one node", "transport")
    ]
    gpu: Annotated[int | None, Option(integer(0, MOST_TRAINERS), "N", "train on this many GPUs")]
    local: Annotated[bool | None, Option(switch, "", "run in this process, without Ray")]
    address: Annotated[
        str | None, Option(str, "ADDR", "the Ray cluster; by default the running one, else one is started")
    ]
    wait: Annotated[
        float | None,
        Option(non_negative, "SECONDS", "for nodes or CPUs, before giving up; 600 by default", "wait_seconds"),
    ]


class _SavingOptions(TypedDict, total=False):
    out: Annotated[Path | None, Option(path, "DIR", "the run's folder; by default a new one under runs/")]
    resume: Annotated[bool | None, Option(switch, "", "go on from the last save in --out", "resume")]
    warm_start: Annotated[
        Path | None,
        Option(path, "DIR", "begin from that model and its settings, with columns matched by name"),
    ]
    checkpoint_every: Annotated[
        float | None, Option(non_negative, "SECONDS", "time between checkpoints", "checkpoint_seconds")
    ]
    memory: Annotated[
        int | str | None,
        Option(size_in_bytes, "SIZE", "a budget for the sparse tables, such as 2GB; the stalest rows go"),
    ]
    disk: Annotated[
        Path | None, Option(local_folder, "DIR", "rows beyond --memory move to this folder, and are not forgotten")
    ]


class _StreamOptions(TypedDict, total=False):
    follow: Annotated[
        bool | None,
        Option(switch, "", "train on files as they appear in --train's folders, until stopped", "input.follow"),
    ]
    publish: Annotated[Path | None, Option(path, "DIR", "write versions of the model there while it trains", "publish")]
    publish_every: Annotated[
        float | None, Option(non_negative, "SECONDS", "time between versions; 10 by default", "publish_seconds")
    ]


class _JobFileOptions(TypedDict, total=False):
    set: Annotated[
        Mapping[str, Any] | Iterable[str] | None,
        Option(assignments, "FIELD=VALUE", "any field of the job; may be repeated"),
    ]
    trainer_desc: Annotated[Path | None, Option(path, "FILE", "a PaddlePaddle trainer description")]
    data_desc: Annotated[Path | None, Option(path, "FILE", "a PaddlePaddle data feed description")]
    allow_pipe_command: Annotated[bool | None, Option(switch, "", "run the data description's shell command")]


class _PythonOptions(TypedDict, total=False):
    """The keywords that have no flag."""

    loss: Annotated[
        Callable[..., Any] | None, Option(function, "", "for your own module: a function of (logits, labels, batch)")
    ]
    callbacks: Annotated[
        Iterable[Callable[[dict[str, Any]], Any]] | None,
        Option(functions, "", "functions that are given each event; one that returns True ends the job"),
    ]


class TrainOptions(
    _DataOptions,
    _FeatureOptions,
    _ModelOptions,
    _LearningOptions,
    _DistributionOptions,
    _SavingOptions,
    _StreamOptions,
    _JobFileOptions,
    _PythonOptions,
    total=False,
):
    """The keywords of `rayps.train`, with their types. Any may be left out, or be None, for its default."""


def _options_of(group: type) -> dict[str, Option]:
    return {keyword: hint.__metadata__[0] for keyword, hint in get_type_hints(group, include_extras=True).items()}


OPTIONS = _options_of(TrainOptions)
GROUPS = {  # by their heading in `--help`
    "data": _options_of(_DataOptions),
    "features": _options_of(_FeatureOptions),
    "model": _options_of(_ModelOptions),
    "learning": _options_of(_LearningOptions),
    "distribution": _options_of(_DistributionOptions),
    "saving": _options_of(_SavingOptions),
    "streams": _options_of(_StreamOptions),
    "job files": _options_of(_JobFileOptions),
}


def flag_of(keyword: str) -> str:
    """Spell a keyword as the command line does: `no_bias` is `--no-bias`."""
    return f"--{keyword.replace('_', '-')}"


def parse_options(given: Mapping[str, Any], *, as_flags: bool = False) -> Options:
    """Parse each value, and leave out those that are None.

    Raises InputError for an unknown keyword or a bad value. With `as_flags`, the message names the option's flag.
    """
    options = {}
    for keyword, value in given.items():
        if keyword not in OPTIONS:
            close = difflib.get_close_matches(keyword, OPTIONS, 1)
            remedy = f"did you mean {close[0]}?" if close else f"there are {', '.join(OPTIONS)}"
            raise InputError(f"there is no setting {keyword!r}; {remedy}")
        try:
            if value is not None:
                options[keyword] = OPTIONS[keyword].parse(value)
        except (ValueError, TypeError) as error:
            name = flag_of(keyword) if as_flags else keyword
            raise InputError(f"{name} must be {error}, not {value!r:.80}") from None
    return options


def options_in(args: Namespace) -> Options:
    """Parse the options among a command's arguments."""
    return parse_options({name: value for name, value in vars(args).items() if name in OPTIONS}, as_flags=True)
