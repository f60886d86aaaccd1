"""Where each param lies in the one flat array that serves every phase of a net."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from ...protos.errors import InputError
from ...protos.net_pb2 import NetProto
from ..layer import Layer
from ..params import Param
from .builder import PHASES, in_phase


class ParamLayout:
    """Gives each param its offset: first the training net's, in the order of its layers, then other phases' params.

    An owner is a param with values of its own. One with `share_from`, or the same param in another phase, takes its
    owner's offset. `build_layers` builds the layers of a phase.
    """

    def __init__(self, net: NetProto, build_layers: Callable[[int], dict[str, Layer]]) -> None:
        self.owners: dict[str, Param] = {}
        self.size = 0
        self._by_position: dict[tuple[str, int], Param] = {}  # a layer's name and a position among its params
        for phase in PHASES:
            layers = [layer for layer in net.layer if in_phase(layer, phase)]
            if any((layer.name, i) not in self._by_position for layer in layers for i in range(len(layer.param))):
                # Few nets are whole in every phase. The phase that is run is assigned again, and reports its errors.
                with contextlib.suppress(InputError):
                    self.assign(build_layers(phase))

    def assign(self, layers: dict[str, Layer]) -> dict[Param, Param]:
        """Set the `offset` of each of these layers' params, and return the owner of each.

        Raises InputError if two params have one name, or if a `share_from` names no owner of the same size.
        """
        uses = [(layer, index, param) for layer in layers.values() for index, param in enumerate(layer.params)]
        params: dict[str, Param] = {}
        for layer, _, param in uses:
            if params.setdefault(param.name, param) is not param:
                raise layer.error(f"two params are named {param.name!r}; rename one, and tie them by share_from")
        unsized = {proto.name for layer in layers.values() if not layer.params for proto in layer.proto.param}
        owners: dict[Param, Param] = {}
        for layer, index, param in sorted(uses, key=lambda use: bool(use[2].proto.share_from)):  # owners first
            owner = self._by_position.get((layer.name, index))
            if shared := param.proto.share_from:
                if shared in unsized:
                    continue
                target = params.get(shared)
                owner = self.owners.get(shared) if target is None else owners.get(target)
                if owner is None or (target is not None and target.proto.share_from):
                    raise layer.error(f"share_from {shared!r} must name a param that owns its values")
            elif owner is None:
                owner = self.owners.setdefault(param.name, param)
                if owner is param:
                    param.offset = self.size
                    self.size += param.size
            if owner.size != param.size:
                raise layer.error(
                    f"param {param.name!r} is {list(param.shape)}, "
                    f"but takes its values from {owner.name!r}, which is {list(owner.shape)}"
                )
            param.offset = owner.offset
            owners[param] = self._by_position[layer.name, index] = owner
        return owners
