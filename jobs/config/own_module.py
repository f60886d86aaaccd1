"""A job whose model is the user's own PyTorch module."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...nets.layers.module import missing_code
from ...nets.user_module import UserModule
from ...protos import net_pb2
from ...protos.errors import InputError
from ...protos.job_pb2 import JobProto
from ...protos.param_pb2 import ParamGenProto, kConstant
from ..compiler.spec import model_of
from ..options import Options


def user_module(make: Callable[..., Any], loss: Callable[..., Any] | None = None) -> UserModule:
    """Wrap what makes a module, and any loss of the user's. This imports PyTorch."""
    from ...nets.torch.module.code import TorchCode

    return UserModule(TorchCode(make, loss))


def module_in(options: Options) -> UserModule | None:
    """Return the module that the options give as `model`, if they do."""
    if callable(make := options.get("model")):
        if "loss" in options:
            _check_arguments(options["loss"])
        return user_module(make, options.get("loss"))
    if "loss" in options:
        raise InputError("loss is for your own module; give model= what makes a torch.nn.Module, or leave loss out")
    return None


def _check_arguments(loss: Callable[..., Any]) -> None:
    try:
        inspect.signature(getattr(loss, "forward", loss)).bind("logits", "labels", "batch")
    except (TypeError, ValueError):
        raise InputError(
            "loss must take (logits, labels, batch); wrap one of PyTorch's "
            "as lambda logits, labels, batch: fn(logits, labels)"
        ) from None


def module_layer(net: net_pb2.NetProto) -> net_pb2.LayerProto | None:
    return next((layer for layer in net.layer if layer.type == net_pb2.kModule), None)


def check_code(job: JobProto, module: UserModule | None, resumed: JobProto | None) -> None:
    """Raise InputError if a job lacks the module that it names, or the loss of the run that it resumes."""
    if module is None:
        layer = module_layer(job.neuralnet)
        raise missing_code(layer.module_conf.name if layer else "Net")
    had_loss = resumed and any(layer.type == net_pb2.kModuleLoss for layer in resumed.neuralnet.layer)
    if had_loss and module.code.loss is None:
        raise InputError("the run has a loss of its own, and a save holds no code; give it again with loss=")


def describe_module(job: JobProto, module: UserModule, earlier: JobProto | None) -> UserModule:
    """Write the module's params and any loss into the job's new net, in place. Returns it with its first values.

    Its batch lists the columns in the order that they had in an `earlier` model, whose weights may rest on that.
    """
    layer = module_layer(job.neuralnet)
    assert layer is not None
    if earlier and (before := module_layer(earlier.neuralnet)):
        places = {name: place for place, name in enumerate(before.module_conf.column)}
        layer.module_conf.column.sort(key=lambda name: places.get(name, len(places)))
    built = model_of(job, module=module).net().module_layer
    assert built is not None
    runner = built.instantiate(job.seed)
    layer.module_conf.name = runner.name
    state = runner.state()
    for name, (value, is_trained, is_buffer) in state.items():
        if not np.isfinite(value).all():
            raise InputError(
                f"parameter {name!r} of {runner.name} starts with values that are not finite; initialise it"
            )
        param = layer.param.add(name=name, shape=value.shape, init=ParamGenProto(type=kConstant, value=0))
        if is_buffer:
            param.assigned = True
        elif not is_trained:
            param.lr_scale = 0
    if module.code.loss:
        usual = job.neuralnet.layer[-1]
        sources = [layer.name, usual.name, usual.srclayers[-1]]
        job.neuralnet.layer.add(name="own_loss", type=net_pb2.kModuleLoss, srclayers=sources)
    return replace(module, first_values={name: each.value for name, each in state.items()})
