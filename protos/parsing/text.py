"""Protobuf's text format as a tree of entries, before any schema is applied.

Protobuf's own parser cannot serve here: older spellings must be rewritten between syntax and schema without losing
their line numbers, and its errors quote the whole line, which in a Paddle dump may hold a password.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import InputError

MAX_DEPTH = 32

_TOKEN = re.compile(
    r"""(?P<blank>\s+|\#[^\n]*)
      | (?P<word>[\w.+-]+)
      | (?P<string>"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')
      | (?P<mark>.)""",
    re.VERBOSE,
)
_CLOSING = {"{": "}", "<": ">"}


class Quoted(str):
    """What stood between quotes, with its escapes still in it."""


@dataclass(slots=True)
class Entry:
    """One `name: value` or `name { ... }`. A list in brackets gives one entry for each of its values."""

    name: str
    value: "str | list[Entry]"
    location: str  # for messages, such as "job.conf, line 3"

    @property
    def children(self) -> "list[Entry]":
        return self.value if isinstance(self.value, list) else []


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


def parse_entries(text: str, source: str, *, numbered: bool = True) -> list[Entry]:
    """Parse `text`. Locations are given as `source`, followed by the line if `numbered`."""
    return _Parser(text, source, numbered).block(None, "", 0)


def _tokens(text: str) -> Iterator[_Token]:
    line = 1
    for match in _TOKEN.finditer(text):
        if match.lastgroup == "blank":
            line += match[0].count("\n")
        else:
            yield _Token(str(match.lastgroup), match[0], line)
    yield _Token("end", "", line)


class _Parser:
    """Parses by recursive descent, with one token of look-ahead. Its errors quote no value."""

    def __init__(self, text: str, source: str, numbered: bool) -> None:
        self._source = source
        self._numbered = numbered
        self._tokens = _tokens(text)
        self._next = next(self._tokens)
        self._line_of_string = 0

    def block(self, owner: Entry | None, closing: str, depth: int) -> list[Entry]:
        """Parse the fields of `owner`, or of the whole file, up to but not including `closing`."""
        if owner and depth > MAX_DEPTH:
            raise InputError(f"{owner.location}: {owner.name} is nested more than {MAX_DEPTH} deep, which is the limit")
        entries: list[Entry] = []
        while self._next.text != closing:
            if owner and self._next.kind == "end":
                raise InputError(f'{owner.location}: {owner.name} is never closed; a "{closing}" is missing')
            entries += self._field(depth)
            if self._next.text in (",", ";"):
                self._take()
        return entries

    def _field(self, depth: int) -> list[Entry]:
        location = self._location()
        # After a stray quote, what looks like a name may be a piece of the string.
        may_show = self._next.line != self._line_of_string
        name = f"[{self._name()}{self._expect(']')}" if self._accept("[") else self._name()
        shown = name if may_show else "the field"
        if not self._accept(":") and self._next.text not in ("{", "<", "["):
            raise self._error(f'":" or "{{" after {shown}')
        if not self._accept("["):
            return [self._entry(name, shown, location, depth)]
        entries: list[Entry] = []
        while not self._accept("]"):
            if entries:
                self._expect(",")
            entries.append(self._entry(name, shown, self._location(), depth))
        return entries

    def _entry(self, name: str, shown: str, location: str, depth: int) -> Entry:
        entry = Entry(name, "", location)
        if self._next.text in _CLOSING:
            entry.value = self.block(entry, _CLOSING[self._take()], depth + 1)
            self._take()
        elif self._next.kind == "word":
            entry.value = self._take()
        elif self._next.kind == "string":
            pieces = []
            while self._next.kind == "string":
                self._line_of_string = self._next.line
                pieces.append(self._take()[1:-1])
            entry.value = Quoted("".join(pieces))
        else:
            raise self._error(f"a value for {shown}")
        return entry

    def _name(self) -> str:
        if self._next.kind != "word":
            raise self._error("a field's name")
        return self._take()

    def _take(self) -> str:
        text = self._next.text
        self._next = next(self._tokens)
        return text

    def _accept(self, mark: str) -> bool:
        return self._next.text == mark and bool(self._take())

    def _expect(self, mark: str) -> str:
        if self._next.text != mark:
            raise self._error(f'"{mark}"')
        return self._take()

    def _location(self) -> str:
        return f"{self._source}, line {self._next.line}" if self._numbered else self._source

    def _error(self, expected: str) -> InputError:
        kind, text, _ = self._next
        found = {"word": "a word", "string": "a string", "end": "the end"}.get(kind, repr(text))
        if text in ('"', "'"):
            found = "a quote that is not closed on its line"
        return InputError(f"{self._location()}: expected {expected}, found {found}")
