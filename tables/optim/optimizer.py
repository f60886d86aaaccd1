"""Lays a rule's buffers out in a row, and runs the rule over rows.

A row is float32 cells: its values, a run of the same width for each of the rule's buffers, the rule's scalars
for each block, and last a stamp. The stamp is the row's version, which is the table's clock at its last change,
times two, plus a dirty bit that is set if it has changed since it was saved. A sparse table has many short rows; a
dense table is one long row.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...protos import updater_pb2 as pb
from ...protos.counters import COUNTERS
from ..kernels.jit import in_parallel, inline, kernel, readonly
from ..kernels.program import address
from ..kernels.routines import Routine, array_at, float_at, int64_at, set_float
from ..kernels.simd import add_row, address_of, clear_row, copy_row, dot_rows, load32, prefetch, store32
from . import codegen, rules
from .codegen import ASSIGNED, MAX_AGE, SETTINGS, RuleCode
from .config import rule_of, settings_of
from .schedules import AverageWindows, Timestep, schedule_of

MAX_GRADIENT_NORM = 1e15  # its square, summed over a long run, still fits a float32

# A stamp keeps 31 bits of the clock. Ages are cut to MAX_AGE once in every period, long before they would wrap.
AGING_PERIOD = 1 << 28
_CLOCK_BITS = (1 << 31) - 1
_MOST_AHEAD = 1 << 28  # trainers race for the clock, so a stamp may lie ahead of it

_AHEAD = 64
_FOLD_EVERY = 16384
_LAYOUT_HEAD = 6  # words: a row's shape, and its number of blocks
_RATE = SETTINGS.index("rate")
_HELD = SETTINGS.index("held")

# Rows of these widths get a build of their own, in which a loop over a row is a few instructions.
_USUAL_WIDTHS = {1, *(dim + first_order for dim in (8, 16, 32, 64) for first_order in (0, 1))}

# Each build of a kernel binds its own.
apply_to_block: Any = None
FIXED_SHAPE = (0, 0, 0, 0, 0)


class Block(NamedTuple):
    """Columns that share a rule's scalars, a rate and a decay."""

    start: int
    width: int
    lr_scale: float = 1.0
    wd_scale: float = 1.0


def stamp(clock: int) -> int:
    """Return the stamp of a row that was changed at `clock`, with its dirty bit set."""
    return (2 * clock + 1) & 0xFFFFFFFF


def stamp_column(cells: NDArray[np.float32]) -> NDArray[np.uint32]:
    """Return a live view of the stamps of whole rows, [rows, cells]."""
    return cells.view(np.uint32)[:, -1]


def idle_since(stamps: NDArray[np.uint32], clock: int) -> NDArray[np.int32]:
    """Return, for each stamp, the updates from it to `clock`. Stamps wrap, and one may be a little ahead."""
    behind = (np.uint32(stamp(clock + _MOST_AHEAD)) - (stamps | np.uint32(1))) >> np.uint32(1)
    return np.maximum(behind.view(np.int32) - np.int32(_MOST_AHEAD), 0)


@inline
def _prefetch_cells(row: Any, cells: Any) -> None:
    for offset in range(0, min(4 * cells, 256), 64):
        prefetch(row + offset)
    prefetch(row + 4 * cells - 1)


@inline
def _idle(row: Any, cells: Any, clock: Any) -> Any:
    """Count the updates since the row's last. The clock wraps, and another trainer may have stamped a later time."""
    return max(((clock + _MOST_AHEAD - (load32(row + 4 * cells - 4) >> 1)) & _CLOCK_BITS) - _MOST_AHEAD, 0)


@inline
def place_in_window(settings: int, window: int, clock: int) -> bool:
    """Complete the settings of the update after `clock`, if it lies in the `Optimizer.window_of` at that address."""
    before = int64_at(window, 0)
    set_float(settings, _HELD, clock - before)
    set_float(settings, _HELD + 1, int64_at(window, 1))
    set_float(settings, _HELD + 2, clock % _FOLD_EVERY)
    return bool(before <= clock < int64_at(window, 2))


@inline
def _unpack(layout: int) -> Any:
    """Return what `Optimizer.layout` holds: the shape of a row, its blocks, and their two scales."""
    words = array_at(layout, _LAYOUT_HEAD, np.int64)
    count = words[5]
    blocks = array_at(layout + 8 * _LAYOUT_HEAD, (count, 2), np.int64)
    scales = array_at(layout + 8 * _LAYOUT_HEAD + 16 * count, (count, 2), np.float32)
    return (words[0], words[1], words[2], words[3], words[4]), blocks, scales


def _update(base: int, rows: int, count: int, grads: int, layout: int, settings: int, clock: int) -> int:
    """Apply each gradient to its row, block by block, and stamp the row. Returns how many were skipped."""
    shape, blocks, scales = _unpack(layout)
    cells, width, scalars_at, scalars, counters = FIXED_SHAPE if FIXED_SHAPE[0] else shape
    skipped = 0
    for i in range(count):
        if i + _AHEAD < count:
            _prefetch_cells(base + 4 * cells * int64_at(rows, i + _AHEAD), cells)
        if int64_at(rows, i) < 0:
            continue
        row = base + 4 * cells * int64_at(rows, i)
        grad = grads + 4 * width * i
        if not dot_rows(grad, grad, width) < MAX_GRADIENT_NORM**2:
            skipped += 1
            continue
        scale = np.float32(1)
        idle = _idle(row, cells, clock)
        if counters:
            add_row(row, grad, counters, 1)
            scale = np.float32(1) / max(float_at(grad, 0), np.float32(1))
        for b in range(1 if FIXED_SHAPE[0] else len(blocks)):
            at, size = (0, width) if FIXED_SHAPE[0] else (4 * blocks[b, 0], blocks[b, 1])
            row_state = row + 4 * (scalars_at + scalars * b)
            if scales[b, 0]:  # else the block is frozen
                rate = scales[b, 0]
                decay = scales[b, 1]
                apply_to_block(grad + at, row + at, 4 * width, row_state, size, settings, rate, decay, scale, idle)
        store32(row + 4 * cells - 4, 2 * (clock + 1) + 1)
    return skipped


def _derive(base: int, rows: int, count: int, out: int, layout: int, settings: int, clock: int) -> None:
    """Run `apply_to_block` from each row to its row of `out`, for the blocks that are not frozen."""
    (cells, width, scalars_at, scalars, _), blocks, scales = _unpack(layout)
    for i in range(count):
        if int64_at(rows, i) < 0:
            continue
        row = base + 4 * cells * int64_at(rows, i)
        target = out + 4 * width * i
        idle = _idle(row, cells, clock)
        for b in range(len(blocks)):
            at = 4 * blocks[b, 0]
            row_state = row + 4 * (scalars_at + scalars * b)
            if scales[b, 0]:
                rate = scales[b, 0]
                decay = scales[b, 1]
                size = blocks[b, 1]
                apply_to_block(target + at, row + at, 4 * width, row_state, size, settings, rate, decay, 1, idle)


@inline
def _gather_at_width(base: int, cells: int, rows: int, count: int, out: int, width: int) -> None:
    for i in range(count):
        if i + _AHEAD < count:
            _prefetch_cells(base + 4 * cells * int64_at(rows, i + _AHEAD), width)
        if int64_at(rows, i) < 0:
            clear_row(out + 4 * width * i, width)
        else:
            copy_row(out + 4 * width * i, base + 4 * cells * int64_at(rows, i), width)


@Routine
def gather_rows(base: int, cells: int, rows: int, count: int, out: int, width: int) -> None:
    """Copy the first `width` cells of so many rows to `out`. Row -1 reads as zeros."""
    if width == 1:  # with a constant, a loop over a row is a few instructions
        _gather_at_width(base, cells, rows, count, out, 1)
    elif width == 16:
        _gather_at_width(base, cells, rows, count, out, 16)
    else:
        _gather_at_width(base, cells, rows, count, out, width)


@kernel
def _scatter(base: int, cells: int, rows: Any, source: Any) -> None:
    width = source.shape[1]
    for i in range(len(rows)):
        if i + _AHEAD < len(rows):
            _prefetch_cells(base + 4 * cells * rows[i + _AHEAD], width)
        copy_row(base + 4 * cells * rows[i], address_of(source) + 4 * width * i, width)


def gather(base: int, cells: int, rows: NDArray[np.int64], out: NDArray[np.float32]) -> None:
    """Copy the first cells of the rows at address `base` to `out`, as many as it is wide. Row -1 reads as zeros."""
    _over_rows(gather_rows, (base, cells), rows, out, (out.shape[1],))


def _over_rows(
    routine: Routine,
    before: tuple[int, ...],
    rows: NDArray[np.int64],
    array: NDArray[np.float32],
    after: tuple[int, ...],
) -> list[int]:
    """Call a routine with some row numbers, their count and a C-contiguous array's rows, between other operands."""
    rows = np.ascontiguousarray(rows, np.int64)
    numbers = address(rows)
    first = address(array)
    step = 4 * array.shape[1]

    def work(chunk: slice) -> int:
        start = chunk.start
        return routine.compiled(*before, numbers + 8 * start, chunk.stop - start, first + step * start, *after)

    return in_parallel(work, len(rows))


def scatter(base: int, cells: int, rows: NDArray[np.int64], source: NDArray[np.float32]) -> None:
    """Overwrite the first cells of distinct rows at address `base` with `source`, [len(rows), width]."""
    source = readonly(source, np.float32)
    in_parallel(lambda chunk: _scatter(base, cells, rows[chunk], source[chunk]), len(rows))


@functools.cache
def _build(code: RuleCode, purpose: str, shape: tuple[int, ...] = FIXED_SHAPE) -> Routine:
    """Return a rule's routine for a purpose: "update", "current", "average" or "cap_age".

    Only the built-in rules are cached on disk.
    """
    if purpose == "update":
        operation = code.step()
    elif purpose == "cap_age":
        operation = code.cap_age()
    else:
        operation = code.read(averaged=purpose == "average")
    source = _update if purpose == "update" else _derive
    variant = f"{code.rule.name}_{code.penalised:d}{code.averaged:d}{code.assigns:d}_{purpose}_{shape[1]}"
    built_in = code.rule.__module__ == rules.__name__
    inlines = (rules.__file__, codegen.__file__)
    return Routine(
        source, variant=variant, inlines=inlines, cache=built_in, apply_to_block=operation, FIXED_SHAPE=shape
    )


class Optimizer:
    """Runs an update rule over rows of `width` values, each of which takes `cells` float32s with its state.

    It holds no state: that is in the rows, and in the caller's clock, which is the number of updates that the table has
    had. With `counters`, the first two columns only add up what is pushed, and the rest of the gradient is divided by
    the first: a mean over shows. Raises InputError if `conf` is not usable.
    """

    def __init__(self, conf: pb.UpdaterProto, width: int, blocks: Sequence[Block], *, counters: bool = False) -> None:
        rule = rule_of(conf)
        self.width = width
        fixed = settings_of(conf)
        self._settings = np.array([fixed.get(name, 0) for name in SETTINGS], np.float32)
        self._schedule = schedule_of(conf.learning_rate)
        self._windows = AverageWindows(conf)
        penalised = bool(conf.l1 or conf.l2) and not rule.applies_penalties
        assigns = any(block.lr_scale == ASSIGNED for block in blocks)
        self.code = RuleCode(rule, penalised, averaged=conf.average_window > 0, assigns=assigns)
        scalars_at = width * len(self.code.planes)
        scalars = len(rule.row_buffers)
        self.cells = scalars_at + scalars * len(blocks) + 1
        shape = (self.cells, width, scalars_at, scalars, COUNTERS if counters else 0)
        places = [number for block in blocks for number in block[:2]]
        scales = np.array([block[2:] for block in blocks], np.float32).ravel()
        # What the routines know of a row, in one array.
        self.layout = np.concatenate([np.array([*shape, len(blocks), *places], np.int64), scales.view(np.int64)])
        self._built_for = shape if width in _USUAL_WIDTHS and places == [0, width] else FIXED_SHAPE
        # The cells that hold each ParameterType, the stamp apart.
        self.buffers = {kind: slice(i * width, (i + 1) * width) for i, kind in enumerate(self.code.planes.values())}
        self.block_buffers = {
            kind: slice(scalars_at + i, self.cells - 1, scalars) for i, kind in enumerate(rule.row_buffers.values())
        }

    @property
    def update_routine(self) -> Routine:
        """What `update` runs. It takes base, rows, count, grads, `layout`, settings and clock."""
        return _build(self.code, "update", self._built_for)

    @property
    def catch_up_routine(self) -> Routine | None:
        """What brings gathered values up to date, if the rule is lazy. It takes those values in place of grads."""
        return _build(self.code, "current") if self.code.lazy else None

    def settings_for(self, times: Sequence[Timestep]) -> NDArray[np.float32]:
        """Return the routines' settings at each of these times, a row for each, as for a table's first update.

        For a later one, `place_in_window` must complete those of an averaged rule.
        """
        settings = np.empty((len(times), len(SETTINGS)), np.float32)
        settings[:] = self._settings_at(0, 1, Timestep())
        settings[:, _RATE] = [self._schedule(at) for at in times]
        return settings

    def window_of(self, update: int) -> tuple[int, int, int]:
        """Return the updates before this one's averaging window, the length of the last window, and this one's end."""
        return *self._windows.around(update), self._windows.end_of(update)

    def update(self, base: int, rows: NDArray[np.int64], grads: NDArray[np.float32], clock: int, at: Timestep) -> int:
        """Apply `grads`, [len(rows), width], in place, to distinct rows of the array at address `base`.

        This is update number `clock + 1`, and the rows are stamped so. Row -1 is left out. A row's gradient that is not
        finite, or whose norm reaches MAX_GRADIENT_NORM, is skipped; the result is how many were.
        """
        settings = self._settings_at(clock, clock + 1, at)
        return sum(self._run(self.update_routine, base, rows, np.ascontiguousarray(grads, np.float32), settings, clock))

    def read(
        self, base: int, rows: NDArray[np.int64], out: NDArray[np.float32], clock: int, at: Timestep, *, served: bool
    ) -> None:
        """Write the current values of rows at address `base` to `out`, [len(rows), width]. The rows are unchanged.

        With `served` they are the values to test and predict with, which may be averages. Row -1 reads as zeros.
        """
        gather(base, self.cells, rows, out)
        averaged = served and self.code.averaged
        if averaged or self.code.lazy:
            derive = _build(self.code, "average" if averaged else "current")
            self._run(derive, base, rows, out, self._settings_at(clock, clock, at), clock)

    def values_of(self, cells: NDArray[np.float32], clock: int, at: Timestep, *, served: bool) -> NDArray[np.float32]:
        """Return what `read` gives for whole rows that lie in an array, [rows, cells]."""
        values = np.empty((len(cells), self.width), np.float32)
        self.read(cells.ctypes.data, np.arange(len(cells)), values, clock, at, served=served)
        return values

    def cap_ages(self, cells: NDArray[np.float32], clock: int, at: Timestep) -> None:
        """Make rows that are older than MAX_AGE at `clock` just that old, in place, and set their dirty bits.

        Their current and averaged values stay what they were.
        """
        then = clock - MAX_AGE
        if self.code.penalised or self.code.averaged:
            settings = self._settings_at(then, then, at)
            self._run(_build(self.code, "cap_age"), address(cells), np.arange(len(cells)), cells, settings, then)
        stamp_column(cells)[:] = stamp(then)

    def begin_average(self, cells: NDArray[np.float32], clock: int) -> None:
        """Set the rows' averaging sums, in place, as if their values had stood through the present windows."""
        settings = self._settings_at(clock, clock, Timestep())
        values = cells[:, : self.width]
        cells[:, self.buffers[pb.PARAMETER_SUM1]] = values * settings[_HELD]
        cells[:, self.buffers[pb.PARAMETER_SUM2]] = 0
        cells[:, self.buffers[pb.PARAMETER_SUM3]] = values * settings[_HELD + 1]

    def _run(
        self,
        routine: Routine,
        base: int,
        rows: NDArray[np.int64],
        array: NDArray[np.float32],
        settings: NDArray[np.float32],
        clock: int,
    ) -> list[int]:
        return _over_rows(routine, (base,), rows, array, (address(self.layout), address(settings), clock))

    def _settings_at(self, clock: int, update: int, at: Timestep) -> NDArray[np.float32]:
        """Return the SETTINGS for a kernel, with the scheduled rate and the averaging window of `update`."""
        settings = self._settings.copy()
        settings[_RATE] = self._schedule(at)
        if self.code.averaged:
            before, last_window = self._windows.around(max(update, 1))
            settings[_HELD:] = clock - before, last_window, clock % _FOLD_EVERY
        return settings
