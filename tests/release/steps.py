"""Steps that both a release and today's code take, so that their results can be compared. Public names only."""

import contextlib
import io
import shutil

import numpy as np

import rayps
from rayps.jobs.cli import main

KEYS = np.array([0, 1, 2, 3, 4, 5, 2**40, 2**64 - 1], np.uint64)
SPARSE_TABLES = ("adam", "admitted", "float16", "bfloat16", "geo")


def command(*arguments):
    """Run the `rayps` command, which must succeed, and return its standard output."""
    output = io.TextIOWrapper(io.BytesIO(), write_through=True)
    with contextlib.redirect_stdout(output):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as ending:  # after --help
            status = ending.code
    assert status == 0, arguments
    return output.buffer.getvalue().decode()


def resume_from(checkpoint, run, rows, copy):
    """Copy a run as it was just after one of its checkpoints, and train the copy to its end."""
    shutil.copytree(run, copy)
    shutil.rmtree(copy / "model")
    for later in (copy / "checkpoints").iterdir():
        if later.name > checkpoint:
            shutil.rmtree(later)
    return rayps.train(train=rows, out=copy, resume=True, local=True)


def train_tables(cluster, keys, seed):
    """Pull and push some keys of every sparse table once, and push to the dense table."""
    rng = np.random.default_rng(seed)
    for name in SPARSE_TABLES:
        table = cluster.table(name)
        table.pull(keys)
        table.push(keys, rng.normal(size=(len(keys), table.dim)))
    dense = cluster.table("dense")
    dense.push(rng.normal(size=dense.shape))


def table_values(cluster):
    """What every table holds, as lists. A key without a row reads as zeros."""
    values = {name: cluster.table(name).pull(KEYS, create=False).tolist() for name in SPARSE_TABLES}
    return {**values, "dense": cluster.table("dense").pull().tolist()}
