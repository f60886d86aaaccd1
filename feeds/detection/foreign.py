"""Naming the formats that rayps does not read, each with a remedy."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...protos.errors import InputError
from .lines import NUMBER

_CONVERT = "convert it to Parquet or CSV"
_AS_FRAME = "read it into a frame and pass that, or save it as Parquet"
_AS_LINES = "rayps reads JSON Lines, an object on each line, as pandas writes with orient='records', lines=True"

# By how a file begins.
_FILES = {
    rb"\xff\xfe|\xfe\xff": "UTF-16 text; save it as UTF-8",
    rb"PK\x03\x04": "a zip archive or a workbook; unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    rb"\x1f\x8b": "gzip data; unpack it, or have pipe_command do so",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    rb"\xfd7zXZ": "compressed with xz; unpack it, or use gzip",
    rb"BZh\d1AY": "compressed with bzip2; unpack it, or use gzip",
    rb"\x04\x22\x4d\x18": "compressed with LZ4; unpack it, or use gzip",
    rb"7z\xbc\xaf|Rar!\x1a": "an archive; unpack it",
    rb".{257}ustar(\x00|  \x00)": "a tar archive; unpack it",
    rb"ARROW1\x00|FEA1": f"an Arrow or Feather file, which rayps does not read; {_AS_FRAME}",
    rb"ORC[\x00-\x08\x0a\x0b\x0e-\x1f].{0,1024}\x00": f"an ORC file, which rayps does not read; {_AS_FRAME}",
    rb"Obj\x01": "an Avro file, which rayps does not read; pass ray.data.read_avro of it",
    rb".{4}\x00{4}.{4}\x0a": "a TFRecord file, which rayps does not read; pass ray.data.read_tfrecords of it",
    rb"\x93NUMPY": f"a NumPy array, which rayps does not read; {_AS_FRAME}",
    rb"\x89HDF": f"an HDF5 file, which rayps does not read; {_AS_FRAME}",
    rb"SQLite format 3\x00": f"an SQLite database, which rayps does not read; {_AS_FRAME}",
    rb"\x80[\x02-\x05]": f"a pickle, which rayps never loads; {_AS_FRAME}",
    rb"version https://git-lfs": "only a Git LFS pointer; fetch the data with git lfs pull",
    rb"%%MatrixMarket": f"in the Matrix Market format, which rayps does not read; {_CONVERT}",
    rb"(?i:(\s*%[^\n]*\n)*\s*@relation\s)": f"in Weka's ARFF format, which rayps does not read; {_CONVERT}",
    rb"\s*<(?i:\?xml|!doctype|html)": f"XML or a web page, which rayps does not read; {_CONVERT}",
    rb'\s*(\[\s*[\[{]|\{\s*\n|\{"[^"]*": ?\{"0":[^\n]*\s*$|\{"columns": ?\[)': f"one JSON document; {_AS_LINES}",
}
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_VOWPAL_WABBIT = re.compile(rf"(?:{NUMBER} +){{1,3}}[^\s|,;]*\|\S* +\S.*")


def refuse_foreign_file(path: str, head: bytes) -> None:
    """Raise InputError, with the remedy, unless a file's first bytes can be lines of UTF-8 text."""
    for start, what in _FILES.items():
        if re.match(start, head.removeprefix(_BYTE_ORDER_MARK), re.DOTALL):
            raise InputError(f"{path} is {what}")
    if b"\0" in head[:1024]:
        raise InputError(f"{path} is neither UTF-8 text, gzip nor Parquet")
    if b"\n" not in head.rstrip() and b"\r" in head.rstrip():
        raise InputError(f"{path} ends its lines with a bare carriage return; save it with LF or CRLF line ends")


def refuse_foreign_lines(path: str, lines: Sequence[str]) -> None:
    """Raise InputError if lines that could pass for a table are in another program's format."""
    if lines and all(_VOWPAL_WABBIT.fullmatch(line.strip()) for line in lines[:5]):
        raise InputError(f"{path} is in Vowpal Wabbit's format, which rayps does not read; convert it to CSV or LIBSVM")
