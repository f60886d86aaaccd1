"""A table's rows inside autograd: one backward pass makes one push to each table, however often it was read."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from functools import partial
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from ...tables.kernels.unique import UniqueKeys
from ..blob import Floats


class Table(Protocol):
    """What the layers need of a Cluster's sparse table."""

    name: str
    dim: int

    def prefetch(self, keys: Any, *, create: bool) -> None: ...
    def push(self, keys: Any, grads: Any) -> None: ...
    def _as_keys(self, keys: Any) -> NDArray[np.uint64]: ...
    def _pull_distinct(self, keys: NDArray[np.uint64], *, create: bool) -> tuple[UniqueKeys, Floats]: ...
    def _push_distinct(self, distinct: UniqueKeys, grads: Floats) -> None: ...
    @property
    def _identity(self) -> Hashable: ...


class _Outbox:
    """Every pull of a table hangs on `anchor`, so autograd gets there only when all have left their gradients."""

    def __init__(self, table: Table) -> None:
        self.grads: list[tuple[UniqueKeys, Tensor]] = []
        self.anchor = torch.empty(0, device="cpu", requires_grad=True)
        self.anchor.register_hook(partial(_push, table, self.grads))


# By thread and table. The graphs that use an outbox keep it alive.
_OUTBOXES: WeakValueDictionary[Hashable, _Outbox] = WeakValueDictionary()


def _push(table: Table, waiting: list[tuple[UniqueKeys, Tensor]], _: Tensor) -> None:
    sets = [distinct for distinct, _ in waiting]
    grads = [grad.contiguous().numpy(force=True) for _, grad in waiting]
    waiting.clear()
    if len(sets) == 1:
        table._push_distinct(sets[0], grads[0])
    elif sets:
        table.push(np.concatenate([distinct.keys for distinct in sets]), np.concatenate(grads))


class _Pulled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, outbox: _Outbox, distinct: UniqueKeys, rows: Floats) -> Tensor:
        ctx.outbox = outbox
        ctx.distinct = distinct
        return torch.from_numpy(rows)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ctx.outbox.grads.append((ctx.distinct, grad))
        return grad.new_empty(0), None, None, None


def trained_rows(table: Table, distinct: UniqueKeys, rows: Floats) -> Tensor:
    """Pulled rows, as a tensor whose gradient goes back to the table."""
    place = threading.get_ident(), table._identity
    outbox = _OUTBOXES.get(place) or _OUTBOXES.setdefault(place, _Outbox(table))
    if torch._C._current_graph_task_id() < 0:  # no backward pass is under way, so these are of one that failed
        outbox.grads.clear()
    return _Pulled.apply(outbox.anchor, outbox, distinct, rows)
