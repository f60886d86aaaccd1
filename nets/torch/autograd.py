"""A table's rows inside autograd: one backward pass makes one push to each table, however often it was read."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ...tables.kernels.unique import UniqueKeys
from ..blob import Floats
from .table import EmbeddingTable


class _PendingPush:
    """Collects one table's gradients during a backward pass, and pushes them at its end.

    Every pull of the table hangs on `anchor`, so autograd gets there only when all have left their gradients.
    """

    def __init__(self, table: EmbeddingTable) -> None:
        self.grads: list[tuple[UniqueKeys, Tensor]] = []
        self.anchor = torch.empty(0, device="cpu", requires_grad=True)
        self.anchor.register_hook(partial(_push, table, self.grads))


# By thread and table. The autograd graphs that use an entry keep it alive.
_PENDING_PUSHES: WeakValueDictionary[Hashable, _PendingPush] = WeakValueDictionary()


def _push(table: EmbeddingTable, waiting: list[tuple[UniqueKeys, Tensor]], _: Tensor) -> None:
    """Push the waiting gradients in one call, and empty the list."""
    sets = [distinct for distinct, _ in waiting]
    grads = [grad.contiguous().numpy(force=True) for _, grad in waiting]
    waiting.clear()
    if len(sets) == 1:
        table._push_distinct(sets[0], grads[0])
    elif sets:
        table.push(np.concatenate([distinct.keys for distinct in sets]), np.concatenate(grads))


class _Pulled(torch.autograd.Function):
    """Wraps pulled rows as a tensor, and leaves their gradient with the table's `_PendingPush`."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, pending: _PendingPush, distinct: UniqueKeys, rows: Floats) -> Tensor:
        ctx.pending = pending
        ctx.distinct = distinct
        return torch.from_numpy(rows)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ctx.pending.grads.append((ctx.distinct, grad))
        return grad.new_empty(0), None, None, None


def trained_rows(table: EmbeddingTable, distinct: UniqueKeys, rows: Floats) -> Tensor:
    """Wrap pulled rows, [distinct keys, dim], as a tensor on the same memory whose gradient goes back to the table."""
    key = threading.get_ident(), table._identity
    pending = _PENDING_PUSHES.get(key) or _PENDING_PUSHES.setdefault(key, _PendingPush(table))
    if torch._C._current_graph_task_id() < 0:  # no backward pass is under way, so these are of one that failed
        pending.grads.clear()
    return _Pulled.apply(pending.anchor, pending, distinct, rows)
