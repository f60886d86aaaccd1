"""A warm start under another rule: what of a saved row carries over."""

import numpy as np
from numpy.typing import NDArray

from ..optim.optimizer import Optimizer, stamp, stamp_column
from ..storage.store import TableClock


def converted(
    cells: NDArray[np.float32],
    old: Optimizer,
    new: Optimizer,
    clocks: TableClock,
    *,
    values_only: bool,
    served: bool = False,
) -> NDArray[np.float32]:
    """Convert whole rows from the `old` optimizer's layout to the `new` one's; or return `cells` if they agree.

    The values carry over, and the buffers that mean the same to both rules. The others start at zero.
    With `served`, the values become their averages, if the old rule kept any.
    """
    served = served and old.code.averaged and not values_only
    if old.code == new.code and not (values_only or served):
        return cells
    out = np.zeros((len(cells), new.cells), np.float32)
    for old_names, old_slices, new_names, new_slices in (
        (old.code.planes, old.buffers, new.code.planes, new.buffers),
        (old.code.rule.row_buffers, old.block_buffers, new.code.rule.row_buffers, new.block_buffers),
    ):
        for _, kind in old_names.items() & new_names.items():
            out[:, new_slices[kind]] = cells[:, old_slices[kind]]
    if old.code.lazy or served:
        out[:, : new.width] = old.values_of(cells, clocks.clock, clocks.at, served=served)
    # What the new rule does to idle rows counts from now.
    stamp_column(out)[:] = stamp(clocks.clock) if new.code.derived else stamp_column(cells)
    if new.code.averaged:
        new.begin_average(out, clocks.clock)
    return out
