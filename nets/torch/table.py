"""What the PyTorch layers need of a sparse table."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ...tables.kernels.unique import UniqueKeys
from ..blob import Floats


class EmbeddingTable(Protocol):
    """The members of a Cluster's `SparseTable` that the layers use. That class is in jobs/, which nets/ cannot import.

    Those with an underscore are hidden from the table's users. They let a push reuse the distinct keys of its pull.
    """

    name: str
    dim: int

    @property
    def _identity(self) -> Hashable:
        """A value that is equal for all handles on one table."""

    def prefetch(self, keys: Any, *, create: bool) -> None:
        """Start a pull and return. The next pull with the same arguments takes its rows."""

    def push(self, keys: Any, grads: Any) -> None:
        """Apply the table's rule once to each key's summed gradients, and wait. `grads` is [*keys.shape, dim]."""

    def _as_keys(self, keys: Any) -> NDArray[np.uint64]:
        """Convert integers of any shape to keys of that shape. Raises InputError for anything else."""

    def _pull_distinct(self, keys: NDArray[np.uint64], *, create: bool) -> tuple[UniqueKeys, Floats]:
        """Return the distinct ones of these flat keys, and their rows, [distinct keys, dim].

        A missing row is made if `create`, and otherwise reads as zeros.
        """

    def _push_distinct(self, distinct: UniqueKeys, grads: Floats) -> None:
        """Push one gradient for each distinct key of an earlier pull, [distinct keys, dim], and wait."""
