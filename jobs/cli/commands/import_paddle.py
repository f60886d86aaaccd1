"""`rayps import`"""

from argparse import Namespace

from ....tables.saved import import_paddle
from ....tables.saved.paddle.text import find_tables
from ...presets import TABLE
from ..output import print_result


def run(args: Namespace) -> None:
    alone = len(find_tables(args.paths)) == 1
    manifest = import_paddle(
        args.paths,
        args.out,
        name=args.table or (TABLE if alone else None),
        embedx_dim=args.embedx_dim,
        rule=args.rule,
        embed_rule=args.embed_rule,
        counters=not args.no_counters,
    )
    for name, saved in manifest.sparse_tables.items():
        table = saved.description
        keys = sum(store.keys for store in saved.stores["rows"])
        counters = ", of which the first two count shows and clicks" * table.counters
        print_result(f"Table {name!r}: {keys:,} rows of {table.dim} values{counters}; rule {table.updater.rule}")
    print_result(f"Saved in {args.out}. A job starts from it with --set checkpoint_path={args.out}")
