"""A new row's values: a pure function of seed, table and key."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos import param_pb2
from ...protos.counters import COUNTERS
from ...protos.errors import InputError
from ...protos.table_pb2 import SparseTableProto
from ..kernels.hashing import GOLDEN, mix, salt
from ..kernels.jit import in_parallel, kernel, readonly

_UNIT = np.float32(2**-24)


@kernel
def _draw(keys: Any, out: Any, first: int, stop: int, table_salt: Any, gaussian: bool, base: Any, scale: Any) -> None:
    for i in range(len(keys)):
        state = mix(keys[i] ^ table_salt)
        for j in range(first, stop):
            state += GOLDEN
            bits = mix(state)
            draw = np.float32(np.int32(bits >> np.uint64(40))) * _UNIT
            if gaussian:  # Box and Muller
                angle = 2 * np.pi * np.int32(bits & np.uint64(0xFFFFFF)) * _UNIT
                draw = np.float32(np.sqrt(-2 * np.log(1.0 - draw)) * np.cos(angle))
            out[i, j] = base + scale * draw


def chances(keys: NDArray[np.uint64], draw_salt: np.uint64) -> NDArray[np.float32]:
    """Draw a number from 0 up to 1 for each key, as a pure function of the key and the salt."""
    out = np.empty((len(keys), 1), np.float32)
    _draw(readonly(keys, np.uint64), out, 0, 1, draw_salt, False, np.float32(0), np.float32(1))
    return out[:, 0]


class RowInitializer:
    """Draws the first values of a sparse table's rows. Raises InputError if the table's `init` is not usable."""

    def __init__(self, table: SparseTableProto) -> None:
        init = table.init
        dim = table.dim
        uniform = (init.low, init.high - init.low)
        normal = (init.mean, init.std)
        methods = {
            param_pb2.kConstant: ((1, 0), 1),
            param_pb2.kUniform: (uniform, 1),
            param_pb2.kGaussian: (normal, 1),
            param_pb2.kUniformSqrtFanIn: (uniform, (3 / dim) ** 0.5),
            param_pb2.kGaussianSqrtFanIn: (normal, dim**-0.5),
        }
        if init.type not in methods or init.user_type:
            names = ", ".join(param_pb2.InitMethod.Name(method) for method in methods)
            raise InputError(f"init.type must be one of {names}")
        (base, scale), factor = methods[init.type]
        self._base = np.float32(init.value * factor * base)
        self._scale = np.float32(init.value * factor * scale)
        if not np.isfinite([self._base, self._scale]).all():
            raise InputError("init must be finite")
        self._gaussian = init.type in (param_pb2.kGaussian, param_pb2.kGaussianSqrtFanIn)
        self._columns = (COUNTERS if table.counters else 0, dim)
        self._salt = salt(table.seed, table.name)

    def fill(self, keys: NDArray[np.uint64], out: NDArray[np.float32]) -> None:
        """Write each key's first values into its row of `out`, leaving counters and any further columns alone."""
        keys = readonly(keys, np.uint64)
        arguments = (*self._columns, self._salt, self._gaussian, self._base, self._scale)
        in_parallel(lambda chunk: _draw(keys[chunk], out[chunk], *arguments), len(keys))
