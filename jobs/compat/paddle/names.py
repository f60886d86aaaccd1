"""Paddle's names for variables and operators, matched with a net's layers, params and metrics."""

import difflib
import re
from collections.abc import Collection, Iterable

from ....nets.build.builder import unpack_prefetch
from ....nets.graph import Net
from ....protos.errors import InputError
from ....protos.job_pb2 import JobProto
from ....protos.net_pb2 import LayerType, kContrastiveLoss
from ....protos.parsing.fields import suggest
from ....protos.trainer_pb2 import TableParameter
from ....workers.model.logging_hook import GRAD

# Paddle skips these because its worker does their job, as ours does.
_DONE_BY_THE_WORKER = re.compile(r"(distributed_)?lookup_table(_v2)?(_grad)?|pull_sparse(_v2)?|feed|fetch|send|recv")
_PUSHES = re.compile(r"(distributed_)?push_(sparse|dense)(_v2)?")
_GENERATED = re.compile(r"(?P<operator>\w+?)_\d+\.(tmp|w|b)_\d+(@GRAD)?|_generated_var_\d+|tmp_\d+")
_METRIC_OF_OPERATOR = {"mean": "loss", "reduce_mean": "loss", "auc": "auc", "accuracy": "accuracy"}
_METRICS = ("loss", "logloss", "auc", "accuracy", "rmse", "calibration", "rows")
_MISSPELT = 0.8


def listed(names: Iterable[str], most: int = 6) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")


def unknown(subject: str, name: str, what: str, choices: Iterable[str]) -> InputError:
    return InputError(f"{subject} {name!r} is not {what}; {suggest(name, choices)}")


def is_paddles(name: str, ours: Collection[str], *, preset: bool) -> bool:
    """Whether a name that we lack is taken to be from a Paddle program, and not a slip."""
    return bool(_GENERATED.fullmatch(name)) or (preset and not difflib.get_close_matches(name, ours, 1, _MISSPELT))


def value_names(table: TableParameter, kind: str, subject: str, ours: Collection[str]) -> list[str]:
    """From either of a table's two lists. A gradient of ours is named after its value."""
    values = getattr(table, f"{kind}_value_name")
    grads = getattr(table, f"{kind}_grad_name")
    for value, grad in zip(values, grads, strict=False):
        if value in ours and grad not in (value, value + GRAD):
            raise InputError(f"{subject}: {kind}_grad_name {grad!r} pairs with {value!r}, so write {value + GRAD!r}")
    return list(values) or [grad.removesuffix(GRAD) for grad in grads]


def resolve_skip_ops(job: JobProto, notices: list[str]) -> None:
    """Leave only the words that match a layer."""
    for name in ("hogwild_param", "downpour_param"):
        if not (words := getattr(job.trainer, name).skip_ops):
            continue
        layers = unpack_prefetch(job.neuralnet).layer
        subject = f"trainer.{name}.skip_ops"
        ours = [own for layer in layers for own in (layer.name, layer.user_type or LayerType.Name(layer.type))]
        kept = []
        idle = []
        for word in words:
            if _PUSHES.fullmatch(word):
                raise InputError(f"{subject} {word!r} is how Paddle runs inference; use rayps eval or rayps predict")
            backward = word.endswith("_grad") and word.removesuffix("_grad") in words
            if _DONE_BY_THE_WORKER.fullmatch(word) or backward:
                idle.append(word)
            elif word and any(word.lower() in own.lower() for own in ours):
                kept.append(word)
            elif word and is_paddles(word, ours, preset=bool(job.model)):
                idle.append(word)
            else:
                raise unknown(subject, word, "part of a layer's name or type", ours)
        words[:] = kept
        if idle:
            notices.append(f"{subject}: the net has no layer to skip for {listed(idle)}.")


def resolve_fetches(job: JobProto, net: Net, notices: list[str]) -> None:
    """Leave only names that the display knows."""
    trainer = job.trainer
    if not trainer.fetch_var_names:
        return
    metrics = list(_METRICS)
    for layer in net.layers.values():
        if layer.proto.type == kContrastiveLoss:
            metrics += ["nearest_neighbour_error", f"recall@{layer.proto.contrastiveloss_conf.topk}"]
    params = [param.name for param in net.params]
    ours = [*metrics, *net.layers, *params, *(name + GRAD for name in params)]
    kept = []
    labels = dict(enumerate(trainer.fetch_labels))
    for place, name in enumerate(trainer.fetch_var_names):
        label = labels.get(place, "")
        own = name
        if name not in ours:
            if not is_paddles(name, ours, preset=bool(job.model)):
                raise unknown("trainer.fetch_var_names", name, "a metric, layer or param", ours)
            own = _metric_meant(name, label)
            outcome = f"the batch's {own} is printed for it" if own else "it is not printed"
            notices.append(f"trainer.fetch_var_names: {name} is not in this net; {outcome}.")
        if own:
            kept.append((own, label or own))
    trainer.fetch_var_names[:] = [name for name, _ in kept]
    trainer.fetch_labels[:] = [label for _, label in kept if labels]


def _metric_meant(name: str, label: str) -> str:
    if (word := label.strip(" :=").lower()) in _METRICS:
        return word
    generated = _GENERATED.fullmatch(name)
    return _METRIC_OF_OPERATOR.get(generated["operator"], "") if generated else ""
