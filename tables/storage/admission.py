"""Which new keys get a row: those asked for often enough, and of them a share by chance."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.table_pb2 import SparseTableProto
from ..kernels.hashing import salt
from ..optim.config import updater_for
from ..optim.initializer import chances
from ..optim.optimizer import Block, Optimizer, stamp, stamp_column
from ..optim.schedules import Timestep
from .store import RowStore

_LARGEST_COUNT = 1 << 24  # counts are float32


def has_admission(table: SparseTableProto) -> bool:
    """Return whether a new key may be refused a row, by count or by chance."""
    return table.admit_count > 1 or table.admit_probability < 1


def check_admission(table: SparseTableProto) -> None:
    if not 1 <= table.admit_count <= _LARGEST_COUNT:
        raise InputError(f"admit_count must be from 1 to {_LARGEST_COUNT}, not {table.admit_count}")
    if not 0 < table.admit_probability <= 1:
        raise InputError(f"admit_probability must be above 0 and at most 1, not {table.admit_probability:g}")


def sample_admission(
    table: SparseTableProto, keys: NDArray[np.uint64], tries: NDArray[np.int64], draw: int
) -> NDArray[np.bool_]:
    """Return, for each key, whether one of its `tries` succeeds.

    This is a pure function of the seed, the table, the key and the number of the draw.
    """
    if table.admit_probability == 1:
        return tries > 0
    return chances(keys, salt(table.seed, table.name, draw)) >= (1 - table.admit_probability) ** np.maximum(tries, 0)


def counting_optimizer() -> Optimizer:
    """Return the optimizer that lays out an AdmissionCounter's rows: a count and a stamp."""
    return Optimizer(updater_for("sum"), 1, [Block(0, 1)])


class AdmissionCounter(RowStore):
    """Counts how often each key without a row has been pulled. Under a budget, the longest unseen are dropped."""

    def __init__(self, stem: Path | None, budget_bytes: int | None) -> None:
        super().__init__(stem and stem.with_name(f"{stem.name}-waiting"), counting_optimizer(), budget_bytes)

    def counts(self, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
        """Return each key's count, or 0."""
        with self.locked():
            return self.rows.copy(self.index.find(keys))[:, 0].astype(np.int64)

    def record(self, keys: NDArray[np.uint64], counts: NDArray[np.int64], clock: int) -> None:
        """Set the counts of distinct keys, which were last seen at `clock`."""
        cells = np.empty((len(keys), 2), np.float32)
        cells[:, 0] = counts
        stamp_column(cells)[:] = stamp(clock)
        with self.locked():
            self.rows.set_time(clock, Timestep())
            self._set(keys, cells)

    def forget_older(self, max_idle_updates: int, clock: int) -> None:
        """Drop the counts of the keys that have not been seen for more than this many updates."""
        with self.locked():
            self.rows.set_time(clock, Timestep())
            self.sweep(lambda _, rows: self.rows.idle(rows) > max_idle_updates)
