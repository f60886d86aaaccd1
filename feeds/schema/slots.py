"""The columns of the formats whose rows hold ready-made ids in slots: MultiSlot, `name:value` slots and libffm."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from contextlib import suppress

import numpy as np

from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from ...protos.trainer_pb2 import DataFeedDesc, Slot
from .. import limits
from ..detection.detect import slots_of
from ..detection.file_format import FileFormat
from ..values.column_names import ColumnNames, chosen_roles
from ..values.scaling import bucket_edges

Cells = list[list[str]]  # one slot's values in each sampled row
MERGED_CLASSES = (
    "has both -1 and 0, which are read as one class; leave out the rows that are neither class, or ask for regression"
)


def multislot_columns(
    spec: InputProto, data_desc: DataFeedDesc | None, file_format: FileFormat, lines: list[str]
) -> list[Column]:
    """Return the columns of MultiSlot text: as `data_desc` declares them, or else as the sampled lines show."""
    path = file_format.path
    declared = [] if data_desc is None else list(data_desc.multi_slot_desc.slots)
    names = [slot.name for slot in declared] or list(file_format.names)
    if not names:
        raise InputError(f"{path}, line 1: a MultiSlot line is a count and then that many values, for each slot")
    rows = [row for line in lines if (row := slots_of(line)) and len(row) == len(names)]
    cells = [[row[index] for row in rows] for index in range(len(names))]
    return _columns(spec, path, declared or list(map(_inferred, names, cells)), cells, needs_label=not declared)


def named_columns(spec: InputProto, path: str, lines: list[str]) -> list[Column]:
    """Return a column for each name in the sampled `name:value` lines."""
    cells: dict[str, Cells] = defaultdict(list)
    for line in lines:
        row = defaultdict(list)
        for name, colon, value in (word.partition(":") for word in line.split()):
            if colon:
                row[name].append(value)
        for name, values in row.items():
            cells[name].append(values)
    names = sorted(cells, key=lambda name: (name.isdecimal(), len(name) if name.isdecimal() else 0, name))
    slots = [_inferred(name, cells[name]) for name in names]
    return _columns(spec, path, slots, [cells[name] for name in names], needs_label=True)


def libffm_columns(path: str, lines: list[str]) -> list[Column]:
    """Return a column for every field from the sample's lowest to its highest, since it may miss a rare one."""
    starts = {word.partition(":")[0] for line in lines for word in line.split() if word.count(":") == 2}
    fields = [int(start[:18]) for start in starts if start.isdecimal()] or [0]
    _check_count(max(fields) - min(fields) + 1, path)
    return [Column(name=str(field), role=Column.category) for field in range(min(fields), max(fields) + 1)]


def _check_count(columns: int, path: str) -> None:
    if columns > limits.COLUMNS:
        raise InputError(f"{path} has {columns:,} slots or numbers, and the limit is {limits.COLUMNS:,}")


def _tolerated(cells: Cells) -> int:
    """Return how many odd values a sample may hold and still count as uniform."""
    return 1 if len(cells) > 20 else 0


def _inferred(name: str, cells: Cells) -> Slot:
    """Declare a slot as a data_desc would, from its sampled values."""
    # One mistyped id must become an error with its line, not turn its slot into floats.
    fractions = sum(not value.isdecimal() and ("." in value or "e-" in value) for cell in cells for value in cell)
    floats = fractions > _tolerated(cells)
    widths = Counter(len(cell) for cell in cells if cell)
    dense = floats and widths.most_common(1)[0][1] >= 0.9 * widths.total()
    return Slot(name=name, type="float" if floats else "uint64", is_dense=dense, is_used=True)


def _columns(spec: InputProto, path: str, slots: list[Slot], cells: list[Cells], needs_label: bool) -> list[Column]:
    _check_count(len(slots), path)
    names = ColumnNames([slot.name for slot in slots], path if needs_label else "the data_desc")
    roles = chosen_roles(spec, names)
    if not (spec.label or spec.unlabelled):
        label = names.usual_label()
        if label is None and needs_label:
            label = _binary_slot(path, slots, {i: each for i, each in enumerate(cells) if i not in roles})
        if label is not None:
            roles.setdefault(label, Column.label)
    columns = []
    for index, slot in enumerate(slots):
        names.index(slot.name)  # refuses a name that two slots have
        if slot.type not in ("uint64", "uint32", "int64", "float", "float32"):
            raise InputError(f"slot {slot.name!r} has the type {slot.type!r}; use uint64 or float")
        floats = slot.type.startswith("float")
        usual = Column.number if floats and slot.is_dense else Column.category
        column = Column(name=slot.name, role=roles.get(index, usual if slot.is_used else Column.ignored))
        if column.role == Column.number:
            column.width = _width(slot, cells[index])
            column.edge.extend(_edges(cells[index]))
        elif column.role == Column.category and floats:
            column.floats = True
        columns.append(column)
    _check_count(sum(column.width for column in columns if column.role == Column.number), path)
    return columns


def _binary_slot(path: str, slots: list[Slot], cells: dict[int, Cells]) -> int:
    """Find the slot whose one value is 0 or 1. One that is always the same, as a show count is, comes second."""
    found: dict[int, int] = {}
    for index, each in cells.items():
        counts = Counter(cell[0].removesuffix(".0") for cell in each if len(cell) == 1)
        if counts["0"] + counts["1"] >= max(0.99 * len(each) - _tolerated(each), 1):
            found[index] = bool(counts["0"]) + bool(counts["1"])
    best = [index for index, kinds in found.items() if kinds == max(found.values())]
    if len(best) != 1:
        which = f"each of {', '.join(slots[index].name for index in best[:8])}" if best else "no slot"
        raise InputError(f"{path}: {which} holds a single 0 or 1; name the label's slot with --label")
    return best[0]


def _width(slot: Slot, cells: Cells) -> int:
    widths = Counter(len(cell) for cell in cells if cell)
    shape = slot.shape[1:] if slot.shape and slot.shape[0] < 0 else slot.shape
    if shape and min(shape) > 0:
        return min(math.prod(shape), limits.COLUMNS + 1)
    return widths.most_common(1)[0][0] if widths else 1


def _edges(cells: Cells) -> list[float]:
    values = []
    for value in (value for cell in cells for value in cell):
        with suppress(ValueError):  # the parser will name it
            values.append(float(value))
    numbers = np.array(values)
    # Rounded as the parser rounds, so that a value equal to an edge falls on the same side of it.
    return bucket_edges(numbers[abs(numbers) <= limits.LARGEST_VALUE].astype(np.float32).astype(np.float64))
