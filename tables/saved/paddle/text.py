"""The text files in which PaddlePaddle saves a sparse table, read as columns of numbers."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ....protos.errors import InputError
from ...filesystem.retries import local_files, storage_errors

_BLOCK_BYTES = 4 << 20
_LONGEST_LINE = 16 << 20
_PART = re.compile(r"part-\d+-\d+(\.gz)?")


class Lines(NamedTuple):
    """Some lines of a file: a key, then numbers."""

    path: Path
    line_numbers: NDArray[np.int64]
    keys: NDArray[np.uint64]
    lengths: NDArray[np.int64]  # how many numbers follow each key
    numbers: NDArray[np.float32]  # end to end

    def refuse(self, wrong: NDArray[np.bool_], why: str) -> None:
        """Raise InputError for the first line that is `wrong`, if any is."""
        if wrong.any():
            _refuse(self.path, self.line_numbers[wrong.argmax()], why)

    def matrix(self, width: int) -> NDArray[np.float32]:
        """Return the numbers as [lines, width]. Shorter lines end in zeros."""
        out = np.zeros((len(self.keys), width), np.float32)
        out[np.arange(width) < self.lengths[:, None]] = self.numbers
        return out


class Meta(NamedTuple):
    """What Paddle 2.0 wrote beside a file of rows."""

    param: str
    blocks: dict[str, int]  # each one's width, in order
    count: int  # type: ignore[assignment]


def _refuse(path: Path, line: Any, why: str) -> NoReturn:
    raise InputError(f"{path}, line {line}: {why}")


def find_tables(sources: Sequence[str]) -> dict[str, list[Path]]:
    """Find each sparse table's files at or below `sources`, by its param's name (2.0) or its folder's (from 2.3)."""
    paths: list[Path] = []
    for source in (Path(source).expanduser() for source in sources):
        with storage_errors(f"read {source}"):
            if not source.exists():
                raise InputError(f"{source} does not exist")
            paths += map(Path, local_files(str(source))) if source.is_dir() else [source]
    tables: dict[str, list[Path]] = {}
    for path in dict.fromkeys(paths):
        if _PART.fullmatch(path.name):
            tables.setdefault(path.parent.name, []).append(path)
        elif path.suffix == ".meta" or (path.suffix == ".txt" and ".block" in path.name):
            files = tables.setdefault(read_meta(path).param, [])
            if path.with_suffix(".txt") not in files:
                files.append(path.with_suffix(".txt"))
    if not tables:
        raise InputError(f"{sources[0]} holds no sparse table of Paddle's: neither NAME.block0.txt nor part-000-00000")
    for name, files in tables.items():
        if other := next((path for path in files if path.parent != files[0].parent), None):
            raise InputError(f"table {name!r} is saved in both {files[0].parent} and {other.parent}: name one save")
    return tables


def read_meta(rows_path: Path) -> Meta:
    """Read the meta file beside a file of rows. Raises InputError if it is missing or incomplete."""
    path = rows_path.with_suffix(".meta")
    try:
        lines = [line for line in path.read_text("utf-8-sig").splitlines() if "=" in line and not line.startswith("#")]
        fields = {name.strip(): value.strip() for name, value in (line.split("=", 1) for line in lines)}
        names = fields["row_names"].split(",")
        widths = [int(width) for width in fields["row_dims"].split(",")]
        if min(widths) < 1:
            raise ValueError("row_dims must be above 0")
        return Meta(fields["param"], dict(zip(map(str.strip, names), widths, strict=True)), int(fields["count"]))
    except OSError as error:
        raise InputError(f"cannot read {path}, which names the columns: {error.strerror}") from None
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} needs param, count, and as many row_names as row_dims: {error!r}") from None


def read_lines(path: Path) -> Iterator[Lines]:
    """Yield a file's lines, a block at a time. Raises InputError, with the line's number, for a bad one."""
    first = 1
    for block in _blocks(path):
        text = pa.array(block.decode("utf-8-sig", "replace").replace(",", " ").split("\n"))
        text = pc.ascii_trim_whitespace(text)
        line_numbers = first + np.flatnonzero(pc.binary_length(text).to_numpy())
        words = pc.ascii_split_whitespace(text.take(line_numbers - first))
        first += len(text)
        if len(words):
            keys = _cast(path, line_numbers, pc.list_slice(words, 0, 1), pa.uint64(), "a key from 0 to 2^64-1")
            numbers = _cast(path, line_numbers, pc.list_slice(words, 1), pa.float32(), "a number")
            lines = Lines(path, line_numbers, keys, pc.list_value_length(words).to_numpy() - 1, numbers)
            finite = np.isfinite(numbers)
            if not finite.all():
                _refuse(path, np.repeat(line_numbers, lines.lengths)[finite.argmin()], "a number is not finite")
            yield lines


def _cast(path: Path, line_numbers: NDArray[np.int64], words: pa.Array, kind: pa.DataType, what: str) -> NDArray[Any]:
    """Convert the lines' words to numbers, end to end, or raise InputError for the first line that fails."""
    try:
        return words.flatten().cast(kind).to_numpy()  # type: ignore[no-any-return]
    except pa.ArrowInvalid as error:
        if len(words) == 1:
            _refuse(path, line_numbers[0], f"expected {what}. {str(error)[:200]}")
    half = len(words) // 2  # to find the line
    _cast(path, line_numbers[:half], words[:half], kind, what)
    return _cast(path, line_numbers[half:], words[half:], kind, what)


def _blocks(path: Path) -> Iterator[bytes]:
    """Yield a file's text in blocks of whole lines, each without its last line break."""
    try:
        with pa.input_stream(str(path)) as stream:
            rest = b""
            while more := stream.read(_BLOCK_BYTES):
                block, found, rest = (rest + more).rpartition(b"\n")
                if len(rest) > _LONGEST_LINE:
                    raise InputError(f"{path} has a line of over {_LONGEST_LINE >> 20} MiB: it is not a saved table")
                if found:
                    yield block
            yield rest
    except OSError as error:
        raise InputError(f"cannot read {path}: {error}") from None
