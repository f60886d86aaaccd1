"""Folding each ReLU into the matrix products on either side of it, which saves two trips through its values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..blob import Blob
from ..layer import Layer
from ..layers.activations import ReLU
from ..layers.linear import InnerProduct


def fuse_relus(steps: Sequence[Layer]) -> None:
    """Mark, in place, the ReLUs and inner products that can be fused. The numbers do not change.

    `steps` are the layers that really run, `Reshard` layers and stand-ins among them.
    """
    readers: defaultdict[Blob, list[Layer]] = defaultdict(list)
    for step in steps:
        for source in step.sources:
            readers[source].append(step)
    products = {step.output: step for step in steps if type(step) is InnerProduct and step.sources}
    for step in steps:
        if isinstance(step, ReLU) and step.sources and not step.proto.user_type and not step.slope:
            step.output.gated = all(type(reader) is InnerProduct for reader in readers[step.output])
            if step.sources[0] in products and readers[step.sources[0]] == [step]:
                products[step.sources[0]].rectified = step.output
                step.fused = True
