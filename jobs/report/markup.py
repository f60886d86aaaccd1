"""HTML in which text stays text: whatever is not already Markup is escaped on its way in."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from typing import Any


class Markup(str):
    """HTML that `tag` has built."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """Build an element, escaping each child that is not Markup.

    Underscores in an attribute's name become hyphens, and `class_` is `class`.
    """
    written = "".join(
        f' {key.strip("_").replace("_", "-")}="{html.escape(str(value))}"' for key, value in attributes.items()
    )
    inside = "".join(child if isinstance(child, Markup) else html.escape(_printable(str(child))) for child in children)
    return Markup(f"<{name}{written}>{inside}</{name}>")


def format_value(value: Any) -> str:
    """Format a value for a reader: numbers are rounded and grouped by thousands, and None is undefined."""
    if value is None:
        return "undefined"
    if not isinstance(value, float):
        return f"{value:,}" if isinstance(value, int) else str(value)
    if 1000 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.4f}" if 1e-3 <= abs(value) < 10 else f"{value:.4g}"


def table(rows: Iterable[Sequence[Any]], head: Sequence[str] = ()) -> Markup:
    """Build a table in which each row's first cell names it. The style undoes Jupyter's aligning to the right."""

    def line(cells: Sequence[Any], headers: int) -> Markup:
        kinds = ("th" if column < headers else "td" for column in range(len(cells)))
        texts = (cell if isinstance(cell, Markup) else format_value(cell) for cell in cells)
        return tag("tr", *(tag(kind, text, style="text-align:left") for kind, text in zip(kinds, texts, strict=True)))

    heading = [tag("thead", line(head, len(head)))] if head else []
    return tag("table", *heading, tag("tbody", *(line(row, 1) for row in rows)))


def card(title: str, *children: Markup) -> Markup:
    """Build an object's display in a notebook. The classes keep Jupyter from typesetting what lies between dollars."""
    return tag("div", tag("p", tag("strong", title)), *children, class_="tex2jax_ignore mathjax_ignore")


def _printable(text: str) -> str:
    """Escape the bytes that are not UTF-8, which a file's name may hold."""
    return text.encode(errors="backslashreplace").decode()
