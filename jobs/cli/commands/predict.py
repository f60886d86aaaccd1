"""`rayps predict`: print a score for each row."""

import os
import re
from argparse import Namespace
from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from ....feeds.cells import kept_cells
from ....feeds.sources import expand
from ....protos.errors import InputError
from ....tables.files.columns import as_arrow
from ... import option_parsers
from ...api.model_version import Floats
from ..output import write_result
from ..scoring import open_model

Rows = tuple[list[pa.Array], Floats]  # the text of each kept column, and the scores

_SCORES = rb"[-+.\deinfa\t\n]*"
_SCORE_AFTER_IDS = rb"\t-?\d(?:\d*\.\d{5,}|[.\d]*e-\d+)\n"


def run(args: Namespace) -> None:
    model = open_model(args)
    batches: Iterable[Rows]
    if keep := option_parsers.names(args.keep):
        scored = model.scored_splits(args.paths, args.layer, keep)
        batches = ((kept_cells(split, keep), scores) for split, scores in scored)
    else:
        batches = (([], scores) for scores in model.stream(args.paths, args.layer))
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
    """Return whether the file begins as this command's output does: with numbers, or with ids and scores."""
    with open(path, "rb") as file:
        head = file.read(4096)
    return re.fullmatch(_SCORES, head) is not None or len(re.findall(_SCORE_AFTER_IDS, head)) > 0.9 * head.count(b"\n")


def _write(batches: Iterable[Rows], write: Callable[[bytes], object]) -> None:
    """Write a line for each row, with tabs between its values."""
    for kept, scores in batches:
        numbers = [as_arrow(column).cast(pa.string()) for column in scores.reshape(len(scores), -1).T]
        lines = pc.binary_join_element_wise(*map(_quoted_if_needed, kept), *numbers, "\t")
        write(b"\n".join(lines.cast(pa.binary()).to_pylist()) + b"\n")


def _quoted_if_needed(cells: pa.Array) -> pa.Array:
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, r'[\t\r\n"]'), quoted, cells)
