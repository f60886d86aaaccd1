"""Bringing PaddlePaddle's trainer and data descriptions into a job. See docs/paddle.md."""

from . import fields
from .columns import check_label, choose_columns
from .dense import bind_dense_tables
from .files import read_files
from .names import resolve_fetches, resolve_skip_ops
from .preset import divide_preset, reads_alike
from .sparse import bind_sparse_tables

__all__ = [
    "bind_dense_tables",
    "bind_sparse_tables",
    "check_label",
    "choose_columns",
    "divide_preset",
    "fields",
    "read_files",
    "reads_alike",
    "resolve_fetches",
    "resolve_skip_ops",
]
