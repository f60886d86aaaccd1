"""The saved form of tables: Parquet files, and a manifest that is written last. See docs/saved-format.md."""

from .export import export_tables
from .load import load_tables
from .manifest import Manifest, read_manifest
from .paddle import import_paddle
from .save import save_tables
from .served import Served, open_served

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
