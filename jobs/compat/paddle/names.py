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
    """Join the first few names, for a message."""
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")


def unknown(subject: str, name: str, what: str, choices: Iterable[str]) -> InputError:
    """Make the error for a name that is none of the choices, with the closest as a remedy."""
    return InputError(f"{subject} {name!r} is not {what}; {suggest(name, choices)}")


def is_paddles(name: str, ours: Collection[str], *, preset: bool) -> bool:
    """Tell whether a name that the net lacks is taken to be from a Paddle program, and not a slip."""
    return bool(_GENERATED.fullmatch(name)) or (preset and not difflib.get_close_matches(name, ours, 1, _MISSPELT))


def value_names(table: TableParameter, kind: str, subject: str, ours: Collection[str]) -> list[str]:
    """Return a table's value names, or else derive them from its gradients', which are named after their values."""
    values = getattr(table, f"{kind}_value_name")
    grads = getattr(table, f"{kind}_grad_name")
    for value, grad in zip(values, grads, strict=False):
        if value in ours and grad not in (value, value + GRAD):
            raise InputError(f"{subject}: {kind}_grad_name {grad!r} pairs with {value!r}, so write {value + GRAD!r}")
    return list(values) or [grad.removesuffix(GRAD) for grad in grads]


def resolve_skip_ops(job: JobProto, notices: list[str]) -> None:
    """Keep only those `skip_ops` that match a layer, in place. Raises InputError for one that looks like a slip."""
    for name in ("hogwild_param", "downpour_param"):
        if not (words := getattr(job.trainer, name).skip_ops):
            continue
        layers = unpack_prefetch(job.neuralnet).layer
        subject = f"trainer.{name}.skip_ops"
        ours = [known for layer in layers for known in (layer.name, layer.user_type or LayerType.Name(layer.type))]
        kept = []
        unmatched = []
        for word in words:
            if _PUSHES.fullmatch(word):
                raise InputError(f"{subject} {word!r} is how Paddle runs inference; use rayps eval or rayps predict")
            backward = word.endswith("_grad") and word.removesuffix("_grad") in words
            if _DONE_BY_THE_WORKER.fullmatch(word) or backward:
                unmatched.append(word)
            elif word and any(word.lower() in known.lower() for known in ours):
                kept.append(word)
            elif word and is_paddles(word, ours, preset=bool(job.model)):
                unmatched.append(word)
            else:
                raise unknown(subject, word, "part of a layer's name or type", ours)
        words[:] = kept
        if unmatched:
            notices.append(f"{subject}: the net has no layer to skip for {listed(unmatched)}.")


def resolve_fetches(job: JobProto, net: Net, notices: list[str]) -> None:
    """Keep only those `fetch_var_names` that can be printed, in place, and translate Paddle's names for metrics."""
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
    for index, name in enumerate(trainer.fetch_var_names):
        label = labels.get(index, "")
        fetched = name
        if name not in ours:
            if not is_paddles(name, ours, preset=bool(job.model)):
                raise unknown("trainer.fetch_var_names", name, "a metric, layer or param", ours)
            fetched = _metric_meant(name, label)
            outcome = f"the batch's {fetched} is printed for it" if fetched else "it is not printed"
            notices.append(f"trainer.fetch_var_names: {name} is not in this net; {outcome}.")
        if fetched:
            kept.append((fetched, label or fetched))
    trainer.fetch_var_names[:] = [name for name, _ in kept]
    trainer.fetch_labels[:] = [label for _, label in kept if labels]


def _metric_meant(name: str, label: str) -> str:
    """Guess the metric that a Paddle variable stands for, from its label or its operator. It is empty for none."""
    if (word := label.strip(" :=").lower()) in _METRICS:
        return word
    generated = _GENERATED.fullmatch(name)
    return _METRIC_OF_OPERATOR.get(generated["operator"], "") if generated else ""
