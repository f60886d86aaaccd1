"""`rayps predict`: print a score for each row."""

import os
import re
from argparse import Namespace
from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.csv

from ....feeds.sources import expand
from ....protos.errors import InputError
from ....tables.files.columns import as_arrow
from ...api.model import Floats, load
from ..output import write_result


def run(args: Namespace) -> None:
    model = load(args.folder, allow_pipe_command=bool(args.allow_pipe_command))
    batches = model.stream(args.paths, layer=args.layer)
    if args.out is None:
        _write(batches, write_result)
        return
    out = os.path.realpath(args.out)
    if out in map(os.path.realpath, expand(args.paths)):
        raise InputError(f"--out {args.out} is one of the inputs; name another file")
    if os.path.isfile(out) and not _holds_scores(out):
        raise InputError(f"--out {args.out} holds something other than scores; name another file, or remove it")
    # A file of scores appears whole or not at all. A device or a pipe cannot be replaced.
    target = out if os.path.exists(out) and not os.path.isfile(out) else f"{out}.{os.getpid()}.partial"
    try:
        with open(target, "wb") as file:
            _write(batches, file.write)
        os.replace(target, out)
    except OSError as error:
        raise InputError(f"cannot write --out {args.out}: {error.strerror}") from None
    finally:
        if target != out and os.path.exists(target):
            os.remove(target)


def _holds_scores(path: str) -> bool:
    """Return whether the file begins with nothing but numbers, as this command's output does."""
    with open(path, "rb") as file:
        return re.fullmatch(rb"[-+.\deinfa\t\n]*", file.read(4096)) is not None


def _write(batches: Iterable[Floats], write: Callable[[pa.Buffer], object]) -> None:
    """Write a line for each row, with tabs between the values of a vector."""
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
    for batch in batches:
        columns = list(map(as_arrow, batch.reshape(len(batch), -1).T))
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.Table.from_arrays(columns, names=[""] * len(columns)), sink, options)
        write(sink.getvalue())
