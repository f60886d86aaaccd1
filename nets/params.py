"""A layer's trainable parameters, and their initial values."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ..protos import param_pb2 as pb
from ..protos.errors import InputError
from ..tables.kernels.hashing import salt
from .blob import NO_FLOATS, Floats, Shape

Initialiser = Callable[[pb.ParamGenProto, Shape, np.random.Generator], ArrayLike]

USER_INITIALISERS: dict[str, Initialiser] = {}
USER_PARAMS: dict[str, type[Param]] = {}

_GAUSSIAN = ("mean", "std")
_UNIFORM = ("low", "high")
_FIELDS_READ: dict[int, tuple[str, ...]] = {
    pb.kConstant: (),
    pb.kGaussian: _GAUSSIAN,
    pb.kGaussianSqrtFanIn: _GAUSSIAN,
    pb.kUniform: _UNIFORM,
    pb.kUniformSqrtFanIn: _UNIFORM,
    pb.kUniformSqrtFanInOut: _UNIFORM,
}
_FAN_FACTORS: dict[int, Callable[[int, int], float]] = {
    pb.kGaussianSqrtFanIn: lambda rows, columns: columns**-0.5,
    pb.kUniformSqrtFanIn: lambda rows, columns: (3 / columns) ** 0.5,
    pb.kUniformSqrtFanInOut: lambda rows, columns: (rows + columns) ** -0.5,
}


class Param:
    """One trainable array of a layer, which `Layer.add_param` makes.

    `value` and `grad` are float32 views of `shape`. `value` lies in the net's flat weights, `size` numbers from
    `offset`, and only the optimizer may write to it. A layer's `backward` overwrites `grad`. Both are empty while the
    layers are set up, so read them afresh in each pass. `lr_scale` and `wd_scale` multiply the optimizer's rate and
    decay, and `proto` is the param's description.

    A subclass may override `initial_value` and `adjust_grad`; see `register_param`.
    """

    def __init__(self, proto: pb.ParamProto, name: str, shape: Shape) -> None:
        self.proto = proto
        self.name = name
        self.shape = shape
        self.size = math.prod(shape)
        self.lr_scale = proto.lr_scale
        self.wd_scale = proto.wd_scale
        self.offset = 0
        self.value = self.grad = NO_FLOATS

    def initial_value(self, rng: np.random.Generator) -> ArrayLike:
        """Draw the param's initial value from `rng`, as its `init` says: an array of `shape`, or one number for all.

        Raises InputError if it has no `init`.
        """
        if not self.proto.HasField("init"):
            raise InputError(f"param {self.name!r} has no init and no checkpoint supplies it; give it an init {{ }}")
        init = self.proto.init
        if init.user_type:
            return USER_INITIALISERS[init.user_type](init, self.shape, rng)
        factor = init.value
        if init.type in _FAN_FACTORS:
            factor *= _FAN_FACTORS[init.type](*self.shape)
        if _FIELDS_READ[init.type] == _GAUSSIAN:
            return factor * (init.mean + init.std * rng.standard_normal(self.shape, np.float32))
        if _FIELDS_READ[init.type] == _UNIFORM:
            return factor * (init.low + (init.high - init.low) * rng.random(self.shape, np.float32))
        return factor

    def adjust_grad(self) -> None:
        """Change `grad` in place, for example to clip it. By default it does nothing.

        The net calls this once in each training pass, after every use of the param has added to `grad` and before the
        optimizer reads it. Of params tied by `share_from`, it is called only for the owner.
        """


def draw_initial_value(param: Param, seed: int) -> Floats:
    """Return a param's initial value, a pure function of the seed and the param's name and description.

    Raises InputError unless that is finite, and a scalar or of the param's shape.
    """
    value = np.asarray(param.initial_value(np.random.default_rng(int(salt(seed, param.name)))), np.float32)
    if value.shape not in ((), param.shape) or not np.isfinite(value).all():
        raise InputError(f"param {param.name!r}: its init must give finite numbers of shape {list(param.shape)}")
    return value


def default_param_name(layer_name: str, index: int) -> str:
    """Return the name that SINGA gives a layer's param that has none."""
    return f"{layer_name}@00{'$' * (index + 1)}"


def make_param(proto: pb.ParamProto, shape: Shape, *, default_name: str) -> Param:
    """Build a `Param`, or the registered subclass that `proto` names. Raises InputError if `proto` is wrong."""
    name = proto.name or default_name
    if problem := _problem(proto, shape):
        raise InputError(f"param {name!r}: {problem}")
    param_class = USER_PARAMS[proto.user_type] if proto.user_type else Param
    return param_class(proto, name, shape)


def _problem(proto: pb.ParamProto, shape: Shape) -> str | None:
    """Say what is wrong with a param's description, or return None."""
    for internal in ("id", "owner", "partition_dim"):
        if proto.HasField(internal):  # type: ignore[arg-type]
            return f"{internal} is worked out from the net; remove it"
    if proto.shape and tuple(proto.shape) != shape:
        return f"its shape is {list(shape)}, not {list(proto.shape)}; remove the shape field"
    if (proto.user_type or proto.type == pb.kUser) and proto.user_type not in USER_PARAMS:
        return f"no param class is registered as user_type {proto.user_type!r}; call register_param first"
    if not (0 <= proto.lr_scale < math.inf and 0 <= proto.wd_scale < math.inf):
        return "lr_scale and wd_scale must be finite, and 0 or more"
    return _init_problem(proto.init, shape) if proto.HasField("init") else None


def _init_problem(init: pb.ParamGenProto, shape: Shape) -> str | None:
    if init.user_type:
        known = init.user_type in USER_INITIALISERS
        return None if known else f"no initialiser is registered as {init.user_type!r}; call register_initialiser first"
    if init.type == pb.kUserInit:
        return f"init needs a type: one of {', '.join(map(pb.InitMethod.Name, _FIELDS_READ))}"
    method = pb.InitMethod.Name(init.type)
    for field, value in init.ListFields():
        if field.name not in ("type", "value", *_FIELDS_READ[init.type]) and value != field.default_value:
            return f"init type {method} does not read {field.name}; remove it"
    if init.type in _FAN_FACTORS and len(shape) != 2:
        return f"init type {method} needs a matrix, and the shape is {list(shape)}"
    if not all(map(math.isfinite, (init.value, init.mean, init.std, init.low, init.high))):
        return "init's numbers must be finite"
    if init.std < 0 or init.low > init.high:
        return "init needs a std of 0 or more, and a low that is not above high"
    return None
