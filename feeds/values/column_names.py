"""Matching the column names that a user gave, or a model saved, with those that a file has."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from .labels import label_names

LABEL_NAMES = ("click", "label", "clicked", "is_click", "target", "y")


def folded(name: str) -> str:
    """Return a name in the form in which letter case, outer spaces and Unicode's variants do not count."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def is_unnamed(name: str) -> bool:
    """Return whether a name is empty, or is one that pandas gives to an index that has none."""
    return re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name) is not None


def key_name(column: Column) -> str:
    """Return the name from which a category's keys are made."""
    return column.shares or column.name


class ColumnNames:
    """Finds a column by its exact name or, failing that, whatever its letter case. Errors name `source`."""

    def __init__(self, names: Sequence[str], source: str) -> None:
        self._names = names
        self._source = source
        self._alike: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            self._alike[folded(name)].append(index)

    def __contains__(self, name: object) -> bool:
        return folded(str(name)) in self._alike

    def index(self, name: str) -> int:
        """Return a column's position. Raises InputError if there is no such column, or several."""
        alike = self._alike.get(folded(name), [])
        found = [index for index in alike if self._names[index] == name] or alike
        if len(found) > 1:
            raise InputError(f"{self._source} has {len(found)} columns named {name!r}; rename one")
        if not found:
            close = difflib.get_close_matches(name, self._names, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"it has {self}"
            raise InputError(f"{self._source} has no column {name!r}; {hint}")
        return found[0]

    def usual_label(self) -> int | None:
        """Return the position of the first of LABEL_NAMES that is here, or None."""
        return next((self.index(name) for name in LABEL_NAMES if name in self), None)

    def __str__(self) -> str:
        return ", ".join(repr(name[:40]) for name in self._names[:12]) + (", ..." if len(self._names) > 12 else "")


def chosen_roles(spec: InputProto, names: ColumnNames) -> dict[int, Column.Role]:
    """Return the role of each column that the user named, by its position. Two roles for one is an InputError."""
    roles: dict[int, Column.Role] = {}
    weight = [spec.weight] if spec.weight else []
    asked = (
        (label_names(spec, names), Column.label),
        (spec.dense, Column.number),
        (spec.category, Column.category),
        (spec.multi_valued, Column.category),
        (spec.sequence, Column.category),
        ([name for shared in spec.share for name in shared.column], Column.category),
        (weight, Column.weight),
        (spec.ignore, Column.ignored),
    )
    for given, role in asked:
        for name in given:
            if roles.setdefault(names.index(name), role) != role:
                raise InputError(
                    f"column {name!r} is given two roles; name it in one of label, dense, category, weight and ignore"
                )
    return roles
