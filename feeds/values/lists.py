"""Splitting cells of text into lists, whether a separator joins the items or a program has printed the list."""

from __future__ import annotations

import json
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .arrow_convert import is_list, value_text

_MARK = "\x1f"  # ASCII's own separator of items
_NO_LIST = pa.array(["", "nan", "NaN", "<NA>"])
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NULL = r"None|null|NULL|NA"
_WORD = rf"[-+]?[\d.]+(?:[eE][-+]?\d+)?|True|False|nan|-?inf|{_NULL}"
_TYPED_ITEM = r"(?:np\.\w+|numpy\.\w+|Decimal|UUID|Timestamp|Timedelta)"
# Each form of a printed list, other than [a, b], with its items as the one group.
_OTHER_FORMS = (
    r"\((.*,.*|)\)",  # a tuple, unlike "(not set)"
    r"\{((?:" + _QUOTED + r"""|[^:'"])*)\}""",  # a set or a PostgreSQL array, unlike a dict
    r"(?:frozen)?set\((?:\{(.*)\})?\)",
    r"(?:np\.)?array\(\[(.*)\][^\]]*\)",
    r"(?:c|list|WrappedArray|ArraySeq)\((.*)\)",  # R and Spark
    r"(?:character|integer|numeric)\(0()\)",
)
_OTHER_FORM = f"(?s)^(?:{'|'.join(_OTHER_FORMS)})$"
_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\x[0-9a-fA-F]{2}|\\.", re.DOTALL)


def is_printed(text: pa.Array) -> pa.Array:
    """Mark the cells that are printed lists, such as `['a', 'b']`, `[1 2]`, `(1, 2)`, `{1, 2}` or `c(1, 2)`."""
    return _in_brackets(_with_brackets(text))


def is_absent(text: pa.Array) -> pa.Array:
    """Mark the cells that are empty, or that stand for a missing list."""
    return pc.is_in(text, _NO_LIST)


def split(cells: pa.Array, separator: str) -> pa.Array:
    """Split each cell into a list of its items, in their order. An empty cell has none."""
    text = _with_brackets(pc.utf8_trim_whitespace(value_text(cells)))
    if separator == " ":
        joined = pc.replace_substring_regex(text, r"\s\s+", " ") if _any_has(text, "  ") else text
    else:
        joined = text
    printed = _in_brackets(text)
    absent = is_absent(text)
    if not pc.any(printed).as_py():
        return pc.split_pattern(pc.if_else(absent, None, joined), separator)
    inside = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(pc.if_else(printed, text, ""), 1, -1))
    if pc.all(pc.or_(printed, absent)).as_py() and _only_numbers(inside):
        spaced = pc.ascii_rtrim_whitespace(pc.replace_substring(inside, ",", " "))
        return pc.ascii_split_whitespace(pc.if_else(pc.equal(spaced, ""), None, spaced))
    marked = pc.if_else(printed, _marked_items(inside), pc.replace_substring(joined, separator, _MARK))
    empty = pc.or_(absent, pc.and_(printed, pc.equal(inside, "")))
    return pc.split_pattern(pc.if_else(empty, None, marked), _MARK)


def shortened(cells: pa.Array) -> NDArray[np.bool_]:
    """Mark the printed lists in which `...` stands for items, as it does in NumPy's long arrays."""
    if is_list(cells.type) or not _any_has(text := value_text(cells), "..."):
        return np.zeros(len(cells), bool)
    gaps = pc.match_substring_regex(pc.replace_substring_regex(text, _QUOTED, "0"), r"\s\.\.\.[,\s\]]")
    return np.asarray(pc.and_(gaps, is_printed(pc.utf8_trim_whitespace(text))))


def _any_has(text: pa.Array, part: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, re.escape(part))).as_py())  # faster than a plain search


def _only_numbers(text: pa.Array) -> bool:
    return not pc.any(pc.match_substring_regex(text, r"[^-+.\deE,\s]|[^\d.][eE]|^[eE]|,\s*,")).as_py()


def _in_brackets(text: pa.Array) -> pa.Array:
    return pc.and_(pc.starts_with(text, "["), pc.ends_with(text, "]"))


def _with_brackets(text: pa.Array) -> pa.Array:
    """Rewrite tuples, sets and the other forms as `[a, b]`."""
    if not pc.any(pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, "}"))).as_py():
        return text
    groups = "".join(rf"\{group + 1}" for group in range(len(_OTHER_FORMS)))
    return pc.replace_substring_regex(text, _OTHER_FORM, f"[{groups}]")


def _marked_items(inside: pa.Array) -> pa.Array:
    """Rewrite what is between a list's brackets as its bare items, with _MARK between them."""
    if _any_has(inside, "(") or _any_has(inside, "["):  # types around items, and the brackets of inner lists
        typed = rf"{_TYPED_ITEM}\(({_QUOTED}|[^(),]*)[^()]*\)"
        inside = pc.utf8_trim_whitespace(pc.replace_substring_regex(inside, rf"({_QUOTED})|{typed}|[\[\]]", r"\1\2"))
    inside = pc.replace_substring_regex(inside, r"np\.(True|False)_", r"\1") if _any_has(inside, "np.") else inside
    quoted = r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\""""
    # NumPy puts only spaces between items, but Spark's `[12 Monkeys, Heat]` has spaces within them.
    spaced = pc.match_substring_regex(inside, rf"^(?:(?:b?(?:{_QUOTED})|{_WORD})(?:\s+|$))+$")
    marked = inside
    for rows, gap, bare in ((spaced, r"(?:\s+|$)", r"\S+"), (pc.invert(spaced), r"\s*(?:,\s*|$)", r"[^,]+")):
        item = rf"(?:b?(?:{quoted})|{_NULL}|({bare})){gap}"
        rewritten = pc.replace_substring_regex(inside.filter(rows), item, r"\1\2\3" + _MARK)
        marked = pc.replace_with_mask(marked, rows, pc.utf8_slice_codeunits(rewritten, 0, -1))
    escaped = pc.match_substring(marked, "\\")
    plain = [_ESCAPE.sub(_unescaped, cell) for cell in marked.filter(escaped).to_pylist()]
    return pc.replace_with_mask(marked, escaped, pa.array(plain, pa.string())) if plain else marked


def _unescaped(escape: re.Match[str]) -> str:
    """Return the characters for which an escape of Python or JSON stands."""
    with suppress(ValueError):
        characters: str = json.loads('"' + escape[0].replace("\\x", "\\u00") + '"')
        characters.encode()  # half of a surrogate pair is no text
        return characters
    return escape[0][1:] if escape[0] == "\\'" else escape[0]
