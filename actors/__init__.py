"""The only floor that imports Ray: thin actors around the plain classes, their placement and their restarts."""

import os
import sys

from ..protos.system import postpone_full_collections

# Tune the process if it is about to become one of these actors. A constructor would be too late, since Ray first
# imports all that the actor needs. Unless Ray is wholly imported, this is no actor.
if hasattr(sys.modules.get("ray"), "is_initialized"):
    from .runtime.ray_internals import running_function

    if running_function().startswith(f"{__name__}."):
        postpone_full_collections()
        # Parquet's buffers ignore `pyarrow.set_memory_pool`, and a second allocator would keep tens of MB for them.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
