"""`rayps convert`: MNIST and CIFAR-10 files to the kvfiles that SINGA's jobs read."""

import argparse

from ..report.diagnostics import logger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="an idx file of images and one of labels, or CIFAR-10 batches")
    add("--out", required=True, metavar="FILE", help="the kvfile to write")
    add("--mean", metavar="FILE", help="also write the mean image, for store_conf.mean_file")
    add("--shard", action="store_true", help="write for kShardData and kRGBImage layers; --out is then a folder")


def run(args: argparse.Namespace) -> None:
    from ...feeds.records.convert import convert
    from ...feeds.sources import expand

    count = convert(expand(args.paths), args.out, mean=args.mean, wrapped=args.shard)
    logger.info(f"Wrote {count:,} records to {args.out}")
