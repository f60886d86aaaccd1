"""Checking the keys and values that users hand to a table, so that kernels can trust them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError


def as_keys(keys: Any) -> NDArray[np.uint64]:
    """Convert integers of up to 64 bits to uint64 keys of the same shape, or raise InputError.

    A negative one stands for the same bits without a sign. The result may share the argument's memory.
    """
    try:
        array = np.asarray(keys)
        if array.dtype.kind in "fO" and not isinstance(keys, np.ndarray | np.generic):
            array = np.asarray(keys, object)  # NumPy makes floats of a list with both small and huge integers
    except ValueError as error:
        raise InputError(f"keys must be an array of integers: {error}") from None
    if array.dtype.kind in "iu" or not array.size:
        return array.astype(np.uint64, copy=False)
    if array.dtype.kind == "O" and all(isinstance(k, int | np.integer) and -(2**63) <= k < 2**64 for k in array.flat):
        return np.array([int(key) % 2**64 for key in array.flat], np.uint64).reshape(array.shape)
    raise InputError(
        f"keys must be integers of at most 64 bits, and {array.flat[0]!r:.40} ({array.dtype}) begins these"
    )


def as_floats(what: str, values: Any, shape: tuple[int, ...] | None = None) -> NDArray[np.float32]:
    """Convert to a float32 array, of `shape` if one is given, or raise an InputError that begins with `what`.

    A last dimension of 1 may be left out. The result may share the argument's memory.
    """
    try:
        with np.errstate(over="ignore"):  # an infinite gradient is skipped and counted
            array = np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers: {error}") from None
    if shape is None:
        return array
    if array.shape != shape and not (array.size == 0 == np.prod(shape) or (*array.shape, 1) == shape):
        raise InputError(f"{what} must have the shape {shape}, not {array.shape}")
    return array.reshape(shape)
