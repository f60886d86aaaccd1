"""`rayps import`: turn PaddlePaddle's saved sparse table into a save that a job can start from."""

from argparse import Namespace

from ....tables.saved import import_paddle
from ....tables.saved.paddle.text import find_tables
from ...presets import TABLE
from ..output import print_result


def run(args: Namespace) -> None:
    only_one = len(find_tables(args.paths)) == 1
    manifest = import_paddle(
        args.paths,
        args.out,
        name=args.table or (TABLE if only_one else None),
        embedx_dim=args.embedx_dim,
        rule=args.rule,
        embed_rule=args.embed_rule,
        counters=not args.no_counters,
    )
    for name, saved in manifest.sparse_tables.items():
        table = saved.description
        keys = sum(store.keys for store in saved.stores["rows"])
        counters = ", of which the first two count shows and clicks" if table.counters else ""
        print_result(f"Table {name!r}: {keys:,} rows of {table.dim} values{counters}; rule {table.updater.rule}")
    print_result(f"Saved in {args.out}. A job starts from it with --set checkpoint_path={args.out}")
