"""What every forked child needs, with or without Ray: kernels that still load, and a way to leave objects alone."""

import ctypes
import os

from numba.core.compiler_lock import global_compiler_lock

# A child that inherited this lock from another thread, which was loading a kernel, would wait for it for ever.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


def keep_forever(inherited: object) -> None:
    """Never finalize an object, or those that it holds. A global variable would let go of it when Python exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))
