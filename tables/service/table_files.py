"""The small files that say which tables a shard has, and making another shard's the same.

A table's files begin with a stem. `STEM.table` is its description. In a Cluster the stem ends in the id of the
transaction that made the table, and a link without that ending publishes it.
"""

import contextlib
import os
import uuid
from pathlib import Path

from ..memory.cleaner import remove_file
from ..memory.mapped_file import OutOfMemory

DESCRIPTION = ".table"
CATALOG = "catalog"

Listing = dict[str, bytes | str]  # by name: a file's content, or a link's target


def write_file(path: Path, content: bytes) -> None:
    """Write a file that appears whole or not at all. Raises OutOfMemory if that fails."""
    temporary = path.with_name(uuid.uuid4().hex)
    try:
        temporary.write_bytes(content)
    except OSError as error:
        raise OutOfMemory(f"cannot write to {path.parent}: {error.strerror}. Make room there.") from None
    temporary.replace(path)


def read_listing(folder: Path) -> Listing:
    listing: Listing = {}
    for entry in os.scandir(folder):
        if entry.name.endswith(DESCRIPTION) or entry.name == CATALOG:
            with contextlib.suppress(FileNotFoundError):
                listing[entry.name] = os.readlink(entry) if entry.is_symlink() else Path(entry).read_bytes()
    return listing


def descriptions_in(listing: Listing) -> dict[str, bytes]:
    """Return each table's description, by its stem."""
    files = {name: content for name, content in listing.items() if isinstance(content, bytes) and name != CATALOG}
    return {name.removesuffix(DESCRIPTION): content for name, content in files.items()}


def write_listing(folder: Path, listing: Listing) -> None:
    """Give a folder these files, and remove the tables that are not among them. May be repeated."""
    before = read_listing(folder)
    for name, content in listing.items():
        if content == before.get(name):
            continue
        if isinstance(content, bytes):
            write_file(folder / name, content)
        else:
            (folder / name).symlink_to(content)
    for stem in descriptions_in(before).keys() - descriptions_in(listing).keys():
        for path in folder.glob(f"{stem}*"):
            remove_file(path)
