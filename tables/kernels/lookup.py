"""A sparse table as one batch sees it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Lookup(NamedTuple):
    """The rows of some distinct keys. A net reads `values` and adds to `grads`; it never clears them."""

    values: NDArray[np.float32]  # [distinct keys, width]
    inverse: NDArray[np.int32]  # for each key that the net asked for, its row of `values`
    grads: NDArray[np.float32] | None = None  # like `values`; None where the table is not being trained
