"""HTML in which text stays text: whatever is not already Markup is escaped on its way in."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from typing import Any


class Markup(str):
    """HTML that `tag` has built."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An attribute's underscores become hyphens, and `class_` is `class`."""
    written = "".join(
        f' {key.strip("_").replace("_", "-")}="{html.escape(str(own))}"' for key, own in attributes.items()
    )
    inside = "".join(child if isinstance(child, Markup) else html.escape(_printable(str(child))) for child in children)
    return Markup(f"<{name}{written}>{inside}</{name}>")


def figure_text(value: Any) -> str:
    if value is None:
        return "undefined"
    if isinstance(value, float):
        return (
            f"{value:,.0f}"
            if 1000 <= abs(value) < 1e15
            else f"{value:.4f}"
            if 1e-3 <= abs(value) < 10
            else f"{value:.4g}"
        )
    return f"{value:,}" if isinstance(value, int) else str(value)


def table(rows: Iterable[Sequence[Any]], head: Sequence[str] = ()) -> Markup:
    """Each row's first cell names it. The style is there because Jupyter aligns cells to the right."""

    def line(cells: Sequence[Any], named: int) -> Markup:
        kinds = ("th" if column < named else "td" for column in range(len(cells)))
        texts = (cell if isinstance(cell, Markup) else figure_text(cell) for cell in cells)
        return tag("tr", *(tag(kind, text, style="text-align:left") for kind, text in zip(kinds, texts, strict=True)))

    heading = [tag("thead", line(head, len(head)))] if head else []
    return tag("table", *heading, tag("tbody", *(line(row, 1) for row in rows)))


def card(title: str, *parts: Markup) -> Markup:
    """An object's form in a notebook. The classes keep Jupyter from typesetting what lies between dollars."""
    return tag("div", tag("p", tag("strong", title)), *parts, class_="tex2jax_ignore mathjax_ignore")


def _printable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
