"""The saved form of tables: Parquet files, and a manifest that is written last. See docs/saved-format.md."""

from ..files.manifest import Manifest, read_manifest
from .export import export_tables
from .inference import Served, open_served
from .load import load_tables
from .paddle.convert import import_paddle
from .save import save_tables

__all__ = [
    "Manifest",
    "Served",
    "export_tables",
    "import_paddle",
    "load_tables",
    "open_served",
    "read_manifest",
    "save_tables",
]
