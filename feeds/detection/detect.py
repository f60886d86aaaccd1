"""Telling a text file's format from its first lines."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

from ...protos.input_pb2 import InputProto
from ...protos.utf8 import decode_text
from .csv_layout import csv_layout
from .file_format import CRITEO_COLUMNS, GENERAL_FORMATS, FileFormat
from .foreign import refuse_foreign_lines
from .lines import NUMBER, USUAL_SEPARATORS, mostly, size_of

_LABEL = rf"(?:{NUMBER}|(?i:true|false))"
_PAIRS = {
    "libsvm": re.compile(rf"(?:{_LABEL}\s+)?(?:qid:\S+\s+)?(?:\d+:{NUMBER}\s+)+"),
    "libffm": re.compile(rf"(?:{_LABEL}\s+)?(?:\d+:\d+:{NUMBER}\s+)+"),
    "slot": re.compile(rf"(?:[^\s:,;]+:{NUMBER}\s+)+"),
}
_JSON_OBJECT = re.compile(r"\s*\{.*\}\s*")
_INTEGER_OR_EMPTY = re.compile(r"(?:[-+]?\d+(?:\.0*)?)?")
_HEX_OR_EMPTY = re.compile(r"(?:[0-9a-fA-F]{8})?")


def detect_format(path: str, raw_lines: list[bytes], spec: InputProto) -> FileFormat:
    """Return how a file that starts with these lines is written. Raises InputError if rayps cannot read it.

    It is in the job's format, if that is known. Tables, which can stand in for each other, are still told apart.
    """
    lines = [decode_text(line, strict=False) for line in raw_lines]
    filled = [line for line in lines if line.strip() and not line.startswith("#")]
    format = spec.format or ("csv" if spec.header else "")
    if format in ("", "criteo", *GENERAL_FORMATS) and mostly(_JSON_OBJECT.fullmatch, filled[:20]):
        return FileFormat(path, "jsonl")
    if not format:
        pairs = [line.partition("#")[0].lstrip() + " " for line in filled[:20] if ":" in line]
        format = next((name for name, form in _PAIRS.items() if mostly(form.fullmatch, pairs)), "")
    if format in _PAIRS:
        return FileFormat(path, format)
    may_be_criteo = format in ("", "criteo") or (format in GENERAL_FORMATS and format != "csv" and not spec.header)
    if may_be_criteo and (file_format := _criteo(path, raw_lines, lines, certain=format == "criteo")):
        return replace(file_format, format="csv") if format in GENERAL_FORMATS else file_format
    if format == "multislot" or (not format and not spec.separator and mostly(slots_of, filled[:20])):
        counts = Counter(len(slots) for line in filled[:20] if (slots := slots_of(line)))
        slot_count = max(counts, key=counts.__getitem__, default=0)
        return FileFormat(path, "multislot", names=tuple(f"slot{i}" for i in range(slot_count)))
    if not spec.separator:
        refuse_foreign_lines(path, filled)
    return csv_layout(path, raw_lines, lines, spec)


def slots_of(line: str) -> list[list[str]] | None:
    """Return the values in each slot of a MultiSlot line, or None if it is no such line."""
    words = line.split()
    slots = []
    at = 0
    while at < len(words):
        if not (words[at].isdecimal() and len(words[at]) < 10):
            return None
        slots.append(words[at + 1 : at + 1 + int(words[at])])
        at += 1 + int(words[at])
    return slots if at == len(words) else None


def _criteo(path: str, raw_lines: list[bytes], lines: list[str], certain: bool) -> FileFormat | None:
    """Return how these lines are written if they are Criteo's, else None. `certain` means the user said they are."""
    separator = max(USUAL_SEPARATORS, key=lambda each: sum(line.count(each) for line in lines))
    rows = [[field.strip(' "\r') for field in line.split(separator)] for line in lines]
    first = next((i for i, row in enumerate(rows) if sum(map(bool, row)) > 3 or re.fullmatch(_LABEL, row[0])), 0)
    names = [name.casefold() for name in rows[first] if name]
    usual = [name.casefold() for name in CRITEO_COLUMNS]
    has_header = len(names) > 3 and not any(re.fullmatch(NUMBER, name) for name in names[:14]) and all(rows[first][:4])
    body = [row for row in rows[first + has_header :] if any(row)]
    if has_header:
        has_label = len(names) != len(usual) - 1
        in_order = names[-39:] == usual[1:] and len(names) <= len(usual)
        if not in_order and (not certain or len(names) not in (39, 40) or set(names) >= set(usual[1:])):
            return None
    else:
        # Without a label the first category lies where the last integer would.
        shifted = sum(13 < len(row) < 40 and not _INTEGER_OR_EMPTY.fullmatch(row[13]) for row in body)
        has_label = 2 * shifted <= len(body)

    def fits(row: list[str]) -> bool:
        numbers = row[has_label : has_label + 13]
        categories = row[has_label + 13 :]
        hexadecimal = any(categories) and all(map(_HEX_OR_EMPTY.fullmatch, categories))
        if all(map(_INTEGER_OR_EMPTY.fullmatch, numbers)):
            return len(categories) == 26 or hexadecimal
        return hexadecimal and len(categories) == 26 and not has_header  # the parser will name the bad number

    if not (certain or mostly(fits, body) or (body and not has_header and fits(body[0]))):
        return None
    columns = CRITEO_COLUMNS if has_label else CRITEO_COLUMNS[1:]
    return FileFormat(path, "criteo", size_of(raw_lines[: first + has_header]), separator, columns)
