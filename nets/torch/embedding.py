"""`torch.nn.Embedding` and `EmbeddingBag`, with their rows in a rayps table."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from ...protos.errors import InputError
from ...tables.kernels.unique import UniqueKeys
from .autograd import trained_rows
from .table import EmbeddingTable

_MODES = ("sum", "mean", "max")


class _TableLayer(torch.nn.Module):
    """What `Embedding` and `EmbeddingBag` share: turning ids into keys, and pulling their rows."""

    def __init__(self, table: EmbeddingTable, *, padding_idx: int | None = None) -> None:
        super().__init__()
        if not hasattr(table, "_pull_distinct"):
            raise InputError(f"{type(self).__name__} takes a table from Cluster.sparse_table, not {table!r:.80}")
        self.table = table
        self.embedding_dim = table.dim
        self.padding_idx = padding_idx
        self._padding = None if padding_idx is None else table._as_keys(padding_idx).reshape(())
        self._like = torch.empty(0)  # has the output's type and device. DDP would broadcast a buffer at every step

    def prefetch(self, ids: Any) -> None:
        """Start to pull the rows of a coming call with the same ids, in the same mode, and return at once.

        That call still sees this layer's pushes, but may miss those that other workers make in between. In training
        mode, missing rows may be created already. Raises InputError if the ids are not integers.
        """
        self.table.prefetch(self._unpadded(self._keys(ids).ravel()), create=self._learns())

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table.name!r}, {self.embedding_dim}{padding}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._like = fn(self._like)
        return super()._apply(fn, recurse)

    def _learns(self) -> bool:
        return self.training and torch.is_grad_enabled()

    def _keys(self, ids: Any) -> NDArray[np.uint64]:
        if isinstance(ids, Tensor) and ids.is_floating_point() and ids.numel():
            raise InputError(f"ids must be integers of at most 64 bits, not {ids.dtype}")
        return self.table._as_keys(ids.numpy(force=True) if isinstance(ids, Tensor) else ids)

    def _unpadded(self, keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
        return keys if self._padding is None else keys[keys != self._padding]

    def _pull(self, ids: Any, keys: NDArray[np.uint64]) -> tuple[Tensor, NDArray[np.int32]]:
        """Pull the distinct rows. Returns them, and each key's index among them. Padding has one more row, of zeros."""
        keys = keys.ravel()
        learns = self._learns()
        distinct, values = self.table._pull_distinct(self._unpadded(keys), create=learns)
        rows = trained_rows(self.table, distinct, values) if learns else torch.from_numpy(values)
        rows = rows.to(ids.device if isinstance(ids, Tensor) and not ids.is_cpu else self._like.device)
        if self._padding is None:
            return rows, distinct.inverse
        inverse = np.full(len(keys), len(rows), np.int32)
        inverse[keys != self._padding] = distinct.inverse
        return functional.pad(rows, (0, 0, 0, 1)), inverse

    def _untraced(self, method: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """Hide a method from `torch.compile`. A decorator would do that too, but load the compiler for everyone."""
        return torch.compiler.disable(method) if torch.compiler.is_compiling() else method


class Embedding(_TableLayer):
    """A `torch.nn.Embedding` whose rows live in a rayps table, and whose ids are any 64-bit integers.

    `table` comes from `Cluster.sparse_table`; anything else raises InputError. The id `padding_idx` reads as zeros, and
    gets no row.

        layer = Embedding(cluster.sparse_table("items", dim=8))
        layer(torch.tensor([[3, 2**62]])).shape  # [1, 2, 8]

    It has no parameters and no `state_dict` entries. A forward pass creates the rows that are missing. A backward pass
    pushes each id's summed gradient, and the table's rule applies it at once, so no optimizer of PyTorch's is involved.
    Under `eval()` or `no_grad()` nothing is inserted or pushed, and an unseen id reads as zeros.
    """

    def forward(self, input: Any) -> Tensor:
        """Return a row for each id: [*input.shape, dim], with the dtype and device that `to` gave the layer.

        `input` is a tensor, array or list; a tensor that is not on the CPU chooses the device itself. Raises InputError
        if the ids are not integers. If the table fails, its error comes from this call or from `backward()`.
        """
        return self._untraced(self._look_up)(input)

    def _look_up(self, ids: Any) -> Tensor:
        keys = self._keys(ids)
        rows, inverse = self._pull(ids, keys)
        shaped = inverse.reshape(keys.shape)
        if rows.is_cpu:
            return _GatherRows.apply(rows, shaped).to(self._like.dtype)
        return functional.embedding(torch.from_numpy(shaped).to(rows.device), rows).to(self._like.dtype)


class _GatherRows(torch.autograd.Function):
    """Does the work of `functional.embedding`, whose own backward pass is several times slower on a CPU."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, inverse: NDArray[np.int32]) -> Tensor:
        ctx.distinct = UniqueKeys(np.empty(len(rows), np.uint64), inverse.ravel(), [])
        return torch.from_numpy(rows.numpy(force=True).take(inverse, axis=0))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(ctx.distinct.summed(grad.reshape(-1, grad.shape[-1]).numpy(force=True))), None


class EmbeddingBag(_TableLayer):
    """A `torch.nn.EmbeddingBag` whose rows live in a rayps table: the sum, mean or maximum of each bag's rows.

    It pulls, creates and pushes rows as `Embedding` does. `mode`, `include_last_offset` and `padding_idx` mean what
    they do in `torch.nn`. Raises InputError for another mode, or a `table` that is not from `Cluster.sparse_table`.
    """

    def __init__(
        self,
        table: EmbeddingTable,
        mode: str = "mean",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__(table, padding_idx=padding_idx)
        if mode not in _MODES:
            raise InputError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(self, input: Any, offsets: Any = None, per_sample_weights: Any = None) -> Tensor:
        """Pool each bag's rows into [bags, dim]. An empty bag gives zeros.

        `input` is ids of [bags, length], or flat ids with the `offsets` at which their bags begin. `per_sample_weights`
        has the ids' shape, and needs the mode "sum". A wrong argument raises InputError before any row is pulled.
        """
        return self._untraced(self._pool)(input, offsets, per_sample_weights)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _pool(self, ids: Any, offsets: Any, weights: Any) -> Tensor:
        keys = self._keys(ids)
        bounds = self._bounds(keys.shape, offsets)
        if weights is not None:
            weights = torch.as_tensor(weights)
            if self.mode != "sum":
                raise InputError(f"per_sample_weights need mode='sum', not {self.mode!r}")
            if weights.shape != keys.shape:
                raise InputError(f"per_sample_weights must have the ids' shape {keys.shape}, not {(*weights.shape,)}")
        rows, inverse = self._pull(ids, keys)
        pooled = functional.embedding_bag(
            torch.from_numpy(inverse).to(rows.device, torch.int64),
            rows,
            torch.from_numpy(bounds).to(rows.device),
            mode=self.mode,
            per_sample_weights=None if weights is None else weights.to(rows).ravel(),
            include_last_offset=True,
            padding_idx=None if self._padding is None else len(rows) - 1,
        )
        return pooled.to(self._like.dtype)

    def _bounds(self, shape: tuple[int, ...], offsets: Any) -> NDArray[np.int64]:
        """Check the offsets, and return where each bag begins and the last one ends, [bags + 1]."""
        if len(shape) != (2 if offsets is None else 1):
            raise InputError(f"give ids of [bags, length], or flat ids and offsets; these ids have the shape {shape}")
        if offsets is None:
            return np.arange(shape[0] + 1) * shape[1]
        given = offsets.numpy(force=True) if isinstance(offsets, Tensor) else np.asarray(offsets)
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
            raise InputError(f"offsets must be a flat array of integers, not {given.dtype}{[*given.shape]}")
        bounds = given.astype(np.int64)
        if not self.include_last_offset:
            bounds = np.append(bounds, shape[0])
        if not len(bounds) or bounds[0] or bounds[-1] != shape[0] or (np.diff(bounds) < 0).any():
            end = "end at" if self.include_last_offset else "not pass"
            raise InputError(f"offsets must begin at 0, never fall, and {end} the number of ids, {shape[0]}")
        return bounds
