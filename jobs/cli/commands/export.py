"""`rayps export`: write a model's values alone, as Parquet."""

from argparse import Namespace

from ....protos.errors import InputError
from ....tables.filesystem.path import StoragePath
from ....tables.saved import export_tables
from ....tables.saved.new_folder import is_free
from ...saves import saved_in
from ..output import print_result


def run(args: Namespace) -> None:
    source = saved_in(args.folder)
    out = StoragePath(args.out)
    if not is_free(out):
        raise InputError(f"--out {out} is not empty; name a new folder")
    manifest = export_tables(source, args.out, prune=args.prune, min_score=args.min_score, base=args.base)
    rows = sum(store.rows.rows for table in manifest.sparse_tables.values() for store in table.stores["rows"])
    size = sum(file.bytes for file in manifest.files)
    print_result(f"Wrote {rows:,} rows and the dense weights, {size:,} bytes, to {out}")
