"""Lists the public surface of the rayps that is imported. It uses only public names, so it works on every release."""

import inspect
import json
import pkgutil
import re
from pathlib import Path

from google.protobuf import descriptor_pool

import rayps

from .steps import command


def _below(owner, names):
    return [f"{owner}.{name}" for name in names.split()]


# What the README and the docs import, call or subclass. A table's class has no public name, so its kind stands for it.
NAMES = [
    *_below("rayps", "Cluster InputError JobError Model Result load train"),
    *_below("rayps.Cluster", "close dense_table destroy geo_table load save sparse_table table"),
    *_below("rayps.Model", "evaluate predict stream update"),
    *_below("rayps.Result", "as_dict model"),
    *_below("sparse_table", "dim name prefetch pull push skipped_gradients"),
    *_below("geo_table", "pull pull_geo_param push_sparse"),
    *_below("dense_table", "name pull push shape"),
    *_below("rayps.nets", "Layer Param Rule register_initialiser register_layer register_param register_schedule"),
    *_below("rayps.nets.Layer", "add_param backward confs error forward rows setup source_counts uniform"),
    *_below("rayps.nets.Param", "adjust_grad"),
    *_below("rayps.nets.registry", "register_initialiser register_layer register_param"),
    *_below("rayps.nets.torch", "Embedding Embedding.forward Embedding.prefetch"),
    *_below("rayps.nets.torch", "EmbeddingBag EmbeddingBag.forward EmbeddingBag.prefetch"),
    *_below("rayps.tables.saved", "export_tables import_paddle open_served"),
    *_below("rayps.tables.saved.Served", "dense pull size update"),
    "rayps.feeds.batch.Batch",
    "rayps.jobs.cli.main",
    "rayps.nets.gradcheck.check_gradients",
    "rayps.nets.graph.Net",
    "rayps.nets.layer.Layer",
    "rayps.nets.params.Param",
    "rayps.protos.net_pb2.NetProto",
]

# Users name these classes, but only rayps makes their instances.
_MADE_BY_RAYPS = ("Error", ".Layer", ".Model", ".NetProto", ".Param", ".Result", ".Rule")


def signatures():
    """For each of NAMES, its positional, keyword and required arguments; None for what users do not call."""
    with rayps.Cluster(local=True) as cluster:
        tables = {
            "sparse_table": cluster.sparse_table("sparse", 2),
            "geo_table": cluster.geo_table("geo", 2, trainers=1),
            "dense_table": cluster.dense_table("dense", [0.0]),
        }
        found = {}
        for name in NAMES:
            owner, _, attribute = name.partition(".")
            value = getattr(tables[owner], attribute) if owner in tables else pkgutil.resolve_name(name)
            found[name] = _arguments(value) if callable(value) and not name.endswith(_MADE_BY_RAYPS) else None
    return found


def _arguments(function):
    every = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    named = [each for each in every if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    return {
        "positional": [each.name for each in named if each.kind == each.POSITIONAL_OR_KEYWORD],
        "keywords": [each.name for each in named],
        "required": [each.name for each in named if each.default is each.empty],
    }


def flags(name):
    """The flags in a command's help."""
    return sorted(set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", command(name, "--help"), re.MULTILINE)))


def job_fields():
    """For each message and enum that a job can hold, its names with their numbers."""
    command("check", "--format", "criteo")  # loads the schema
    found = {}
    messages = [descriptor_pool.Default().FindMessageTypeByName("rayps.JobProto")]
    while messages:
        message = messages.pop()
        if message.full_name in found:
            continue
        found[message.full_name] = [f"{field.name}={field.number}" for field in message.fields]
        for field in message.fields:
            if field.message_type:
                messages.append(field.message_type)
            elif field.enum_type:
                found[field.enum_type.full_name] = [f"{each.name}={each.number}" for each in field.enum_type.values]
    return dict(sorted(found.items()))


def outputs(rows, folder):
    """Run the commands and `rayps.train` on a CSV file, and list the keys and files that they give."""
    run = Path(folder, "run")
    small = ["--train", rows, "--dim", 2, "--hidden", 4]
    training = [*small, "--test", rows, "--group", "shop", "--passes", 1, "--set", "checkpoint_freq=2", "--local"]
    commands = {
        "train": [*training, "--out", run],
        "check": small,
        "gradcheck": small,
        "eval": [run],
        "inspect": [run],
        "demo": ["--rows", 1000, "--local", "--out", Path(folder, "demo")],
    }
    found = {}
    for name, arguments in commands.items():
        figures = json.loads(command(name, *arguments, "--json").splitlines()[-1])
        for key in figures.keys() & {"job", "position"}:  # what these hold depends on the defaults
            figures[key] = None
        found[f"{name} --json"] = _keys(figures)
    found["run folder"] = sorted(path.name for path in run.iterdir())
    found["result.json"] = _keys(json.loads((run / "result.json").read_text()))

    held_out = {"input.holdout": 0.25, "patience": 1, "checkpoint_freq": 8}
    out = Path(folder, "validated")
    result = rayps.train(train=rows, test=rows, dim=2, hidden=[4], batch=16, set=held_out, local=True, out=out)
    found["Result.as_dict()"] = _keys(result.as_dict())
    found["Result"] = sorted(name for name in result.as_dict() if hasattr(result, name))
    events = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    keys = {f"{event['event']}.{key}" for event in events for key in event}
    found["metrics.jsonl"] = sorted(keys - {"progress.keys", "progress.staleness"})  # a short run may lack these
    return found


def _keys(value):
    """The keys of some JSON and of the objects just below it, such as `test.auc`."""
    keys = set(value)
    for key, inner in value.items():
        for each in inner if isinstance(inner, list) else [inner]:
            if isinstance(each, dict):
                keys.update(f"{key}.{name}" for name in each if name.isidentifier())
    return sorted(keys)
