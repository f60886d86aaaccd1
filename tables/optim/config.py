"""What an UpdaterProto asks for: a rule, and checked settings for it."""

import math

import numpy as np

from ...protos import updater_pb2 as pb
from ...protos.errors import InputError
from .rules import RULES, Rule

_SINGA_RULES = {
    pb.kSGD: "sgd",
    pb.kAdaGrad: "adagrad",
    pb.kRMSProp: "rmsprop",
    pb.kNesterov: "nesterov",
    pb.kAdaDelta: "adadelta",
    pb.kAdam: "uncorrected_adam",
    pb.kAdamMax: "uncorrected_adamax",
}
WITH_MOMENTUM = ("momentum", "nesterov", "sparse_momentum")


def rule_named(name: str) -> type[Rule]:
    """Return the rule of this name, in any case. Raises InputError if there is none."""
    rule = RULES.get(name) or RULES.get(name.lower())
    if rule is None:
        raise InputError(f"optimizer {name!r} is unknown: use one of {', '.join(sorted(RULES))}")
    return rule


def rule_of(conf: pb.UpdaterProto) -> type[Rule]:
    """Return the rule that an updater names, by `user_type`, `rule` or SINGA's `type`. Raises InputError if none."""
    name = conf.user_type or conf.rule or _SINGA_RULES.get(conf.type)
    if name is None:
        raise InputError('updater needs a type, such as kSGD, or a rule, such as "adagrad"')
    return rule_named("momentum" if name == "sgd" and conf.momentum else name)


def updater_for(optimizer: str, lr: float | None = None, **fields: float) -> pb.UpdaterProto:
    """Describe an updater by its rule's name, with the settings that suit it unless `fields` says otherwise."""
    rule = rule_named(optimizer)
    conf = pb.UpdaterProto(rule=rule.name)
    conf.learning_rate.base_lr = rule.default_rate if lr is None else lr
    if rule.name in WITH_MOMENTUM:
        conf.momentum = 0.9
    if rule.name in ("adagrad", "rowwise_adagrad", "ftrl"):
        conf.delta = 1e-20  # inside the root, so PyTorch's 1e-10
    if rule.name == "adadelta":
        conf.delta = 1e-6
    for name, value in fields.items():
        setattr(conf, name, value)
    return conf


def settings_of(conf: pb.UpdaterProto) -> dict[str, float]:
    """Return the settings that stay the same from step to step. Raises InputError for one that is out of range."""
    betas = conf.adammax_conf if conf.HasField("adammax_conf") else conf.adam_conf
    rho = next((getattr(conf, f).rho for f in ("rmsprop_conf", "adadelta_conf") if conf.HasField(f)), conf.rho)
    fractions = {"momentum": conf.momentum, "rho": rho, "beta1": betas.beta1, "beta2": betas.beta2}
    strengths = {name: getattr(conf, name) for name in ("weight_decay", "l1", "l2", "average_window")}
    floors = {name: getattr(conf, name) for name in ("delta", "initial_g2sum", "weight_bound")}
    for values, allowed, remedy in (
        (fractions, lambda x: 0 <= x < 1, "at least 0 and below 1"),
        (strengths, lambda x: 0 <= x < math.inf, "0 or more"),
        (floors, lambda x: x >= 1e-29, "above 0"),
    ):
        for name, value in values.items():
            if not allowed(value):
                raise InputError(f"updater: {name} must be {remedy}, not {value:g}")
    if conf.clip_high < conf.clip_low:
        raise InputError("updater: clip_high must be above clip_low")
    clipped = conf.clip_high > conf.clip_low
    return {
        **fractions,
        **strengths,
        **floors,
        "clip_low": conf.clip_low if clipped else -math.inf,
        "clip_high": conf.clip_high if clipped else math.inf,
        # From the decimal that the user wrote: 1 - float32(0.999) is wrong in the fifth digit.
        **{f"{name}_rest": 1 - float(str(np.float32(fractions[name]))) for name in ("beta1", "beta2")},
    }
