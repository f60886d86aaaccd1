"""The folder that an export or an import writes, which a failed attempt must leave free for the next."""

import contextlib
import re
from collections.abc import Iterator

from ...protos.errors import InputError
from ..files.manifest import MANIFEST
from ..filesystem.folder_lock import FolderLock
from ..filesystem.path import StoragePath
from ..filesystem.retries import best_effort

_BEFORE_THE_MANIFEST = re.compile(r"(sparse|dense|deleted)-\d+\.parquet|manifest\.json\.draft")


def is_free(folder: StoragePath) -> bool:
    """Return whether the folder holds nothing but, perhaps, the files of an export or import that was cut short."""
    return all(map(_BEFORE_THE_MANIFEST.fullmatch, folder.names()))


@contextlib.contextmanager
def writing_new_folder(folder: StoragePath) -> Iterator[None]:
    """Make and lock a folder that holds no save, and clear what a killed attempt left in it.

    If the block fails before its manifest is written, its files are removed. Nobody else's are.
    """
    lock = FolderLock(folder)
    try:
        if folder.has_file(MANIFEST):
            raise InputError(f"{folder} already holds saved tables: name a new folder")
        others = set(folder.names())
        if all(map(_BEFORE_THE_MANIFEST.fullmatch, others)):
            while others:
                folder.remove(others.pop())
        folder.create()
        try:
            yield
        except BaseException:
            with best_effort():
                names = set(folder.names())
                if MANIFEST not in names:
                    folder.delete(list(filter(_BEFORE_THE_MANIFEST.fullmatch, names - others)))
            raise
    finally:
        lock.release()
