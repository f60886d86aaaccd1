"""`rayps export`: write a model's values alone, as Parquet."""

import re
from argparse import Namespace
from typing import Any

from ....protos.errors import InputError
from ....tables.filesystem.path import StoragePath
from ....tables.saved import export_tables, read_manifest
from ....tables.saved.new_folder import is_free
from ...saves import saved_in
from ..output import print_result


def run(args: Namespace) -> None:
    source = saved_in(args.folder)
    out = StoragePath(args.out)
    if not is_free(out):
        raise InputError(f"--out {out} is not empty; name a new folder")
    extra = None if args.prune is None and args.min_score is None else _expecting_unknown_keys(source)
    manifest = export_tables(source, args.out, prune=args.prune, min_score=args.min_score, base=args.base, extra=extra)
    rows = sum(store.rows.rows for table in manifest.sparse_tables.values() for store in table.stores["rows"])
    size = sum(file.bytes for file in manifest.files)
    print_result(f"Wrote {rows:,} rows and the dense weights, {size:,} bytes, to {out}")


def _expecting_unknown_keys(source: str) -> dict[str, Any]:
    """Return what a save holds beside its tables, for an export that lacks many of the keys that training saw."""
    extra = dict(read_manifest(source).extra)
    if "job" in extra:
        extra["job"] = re.sub(r"(?m)^ *unseen_share: .*\n", "", extra["job"])
    return extra
