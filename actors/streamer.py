"""The actor that reads for the trainers, where they cannot read for themselves."""

from ..workers.reading import LeaseReader
from ..workers.spec import JobSpec
from .runtime.malloc_tuning import keep_freed_memory
from .runtime.user_registry import RegistrySnapshot


class Streamer(LeaseReader):
    """A reader as a Ray actor. A restarted one reads its stream again, up to the split that it is asked for."""

    def __init__(self, _: RegistrySnapshot, spec: JobSpec) -> None:
        keep_freed_memory()
        super().__init__(spec)
