"""`rayps predict`"""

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
    parts = model.stream(args.paths, layer=args.layer)
    if args.out is None:
        _write(parts, write_result)
        return
    out = os.path.realpath(args.out)
    if out in map(os.path.realpath, expand(args.paths)):
        raise InputError(f"--out {args.out} is one of the inputs; name another file")
    if os.path.isfile(out) and not _holds_scores(out):
        raise InputError(f"--out {args.out} holds something other than scores; name another file, or remove it")
    # A file of scores appears whole or not at all. A device or a pipe cannot be replaced.
    draft = out if os.path.exists(out) and not os.path.isfile(out) else f"{out}.{os.getpid()}.partial"
    try:
        with open(draft, "wb") as file:
            _write(parts, file.write)
        os.replace(draft, out)
    except OSError as error:
        raise InputError(f"cannot write --out {args.out}: {error.strerror}") from None
    finally:
        if draft != out and os.path.exists(draft):
            os.remove(draft)


def _holds_scores(path: str) -> bool:
    with open(path, "rb") as file:
        return re.fullmatch(rb"[-+.\deinfa\t\n]*", file.read(4096)) is not None


def _write(parts: Iterable[Floats], write: Callable[[pa.Buffer], object]) -> None:
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
    for part in parts:
        columns = list(map(as_arrow, part.reshape(len(part), -1).T))
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.Table.from_arrays(columns, names=[""] * len(columns)), sink, options)
        write(sink.getvalue())
