"""Lines and bars on labelled axes, as SVG."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .markup import Markup, format_value, tag

Point = tuple[float, float]

_WIDTH = 440
_HEIGHT = 270
_LEFT = 62
_RIGHT = 422
_TOP = 26
_BOTTOM = 228
_MOST_DOTS = 30
_SUFFIXES = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))


class Line(NamedTuple):
    """One series of a line chart. It has an entry in the legend if it has a name."""

    name: str
    points: Sequence[Point]
    guide: bool = False  # dashed and grey: something to compare with


def drawable(pairs: Iterable[Sequence[Any]]) -> list[Point]:
    """Return the pairs as points, leaving out those in which a value is missing or has overflowed."""
    return [(x, y) for x, y in pairs if x is not None and y is not None and abs(x) < 1e300 and abs(y) < 1e300]


class _Axis:
    """Maps values to the pixels from `start` to `end`. Its range is that of `values`, widened to round numbers."""

    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        low = min(values)
        high = max(values)
        if high - low <= 1e-6 * abs(high) + 1e-30:
            low, high = (low - abs(low) / 10, high + abs(high) / 10) if abs(high) > 1e-20 else (0, 1)
        power = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(power * times for times in (1, 2, 5, 10) if (high - low) / (power * times) <= 6)
        self.ticks = [n * step for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
        self._start = start
        self._scale = (end - start) / (self.ticks[-1] - self.ticks[0])

    def pixel(self, value: float) -> float:
        return round(self._start + (value - self.ticks[0]) * self._scale, 1)


def line_chart(lines: Sequence[Line], x_title: str, y_title: str, *, from_zero: bool = False) -> Markup:
    """Draw lines, of which at least one must have a point. A line's colour follows from its place in the list."""
    xs, ys = zip(*(point for line in lines for point in line.points), strict=True)
    x_axis = _Axis([0, *xs], _LEFT, _RIGHT)
    y_axis = _Axis([0, *ys] if from_zero else ys, _BOTTOM, _TOP)
    elements = [_text(_tick_label(tick), x_axis.pixel(tick), _BOTTOM + 16) for tick in x_axis.ticks]
    legend_x = float(_LEFT)
    for number, line in enumerate(lines):
        if not line.points:
            continue
        kind = "guide" if line.guide else f"series{number}"
        pixels = [(x_axis.pixel(x), y_axis.pixel(y)) for x, y in line.points]
        elements.append(tag("polyline", points=" ".join(f"{x},{y}" for x, y in pixels), class_=kind))
        if not line.guide and len(pixels) <= _MOST_DOTS:
            for (x, y), point in zip(pixels, line.points, strict=True):
                tooltip = tag("title", ", ".join(map(format_value, point)))
                elements.append(tag("circle", tooltip, cx=x, cy=y, r=3, class_=kind))
        if line.name:
            elements.append(tag("polyline", points=f"{legend_x},10 {legend_x + 16},10", class_=kind))
            elements.append(_text(line.name, legend_x + 20, 14, "start"))
            legend_x += 34 + 6 * len(line.name)
    return _framed(elements, y_axis, x_title, y_title)


def bar_chart(values: Sequence[int], x_title: str, y_title: str) -> Markup:
    """Draw a bar for each value, labelled with its index."""
    y_axis = _Axis([0, *values], _BOTTOM, _TOP)
    spacing = (_RIGHT - _LEFT) / len(values)
    width = min(spacing * 0.8, 60)
    elements = []
    for number, value in enumerate(values):
        middle = _LEFT + spacing * (number + 0.5)
        top = y_axis.pixel(value)
        shape = {"x": f"{middle - width / 2:.1f}", "y": top, "width": f"{width:.1f}", "height": f"{_BOTTOM - top:.1f}"}
        elements.append(tag("rect", tag("title", f"{x_title} {number}: {value:,}"), **shape, class_="series0"))
        if number % math.ceil(len(values) / 12) == 0:
            elements.append(_text(str(number), round(middle, 1), _BOTTOM + 16))
    return _framed(elements, y_axis, x_title, y_title)


def _framed(elements: list[Markup], y_axis: _Axis, x_title: str, y_title: str) -> Markup:
    """Put a chart's elements in an SVG that has the grid, the y axis's labels and both titles."""
    return tag(
        "svg",
        *(tag("line", x1=_LEFT, x2=_RIGHT, y1=y_axis.pixel(tick), y2=y_axis.pixel(tick)) for tick in y_axis.ticks),
        *(_text(_tick_label(tick), _LEFT - 6, y_axis.pixel(tick) + 4, "end") for tick in y_axis.ticks),
        _text(x_title, (_LEFT + _RIGHT) / 2, _HEIGHT - 6),
        tag("g", _text(y_title, -(_TOP + _BOTTOM) / 2, 12), transform="rotate(-90)"),
        *elements,
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=f"{y_title} by {x_title}",
    )


def _text(text: str, x: float, y: float, anchor: str = "middle") -> Markup:
    return tag("text", text, x=x, y=y, text_anchor=anchor)


def _tick_label(value: float) -> str:
    """Abbreviate a number: 2,500,000 is 2.5M."""
    unit, suffix = next(((unit, suffix) for unit, suffix in _SUFFIXES if unit <= abs(value) < 1e15), (1, ""))
    return f"{value / unit:.7g}{suffix}"
