"""Which rows a table forgets."""

import numpy as np
from numpy.typing import NDArray

from ..protos.table_pb2 import EvictionProto


def scores(counters: NDArray[np.float32], conf: EvictionProto) -> NDArray[np.float32]:
    """Paddle's worth of rows that begin with their shows and clicks."""
    shows, clicks = counters[:, 0], counters[:, 1]
    return np.float32(conf.nonclk_coeff) * (shows - clicks) + np.float32(conf.click_coeff) * clicks
