"""Lines and bars on labelled axes, as SVG."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .markup import Markup, figure_text, tag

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
    name: str
    points: Sequence[Point]
    guide: bool = False  # dashed and grey: something to compare with


def drawable(pairs: Iterable[Sequence[Any]]) -> list[Point]:
    """Without the pairs in which a figure is missing, or has overflowed."""
    return [(x, y) for x, y in pairs if x is not None and y is not None and abs(x) < 1e300 and abs(y) < 1e300]


class _Axis:
    """Spans the values, out to round numbers."""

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

    def at(self, value: float) -> float:
        return round(self._start + (value - self.ticks[0]) * self._scale, 1)


def lines(every: Sequence[Line], x_title: str, y_title: str, *, from_zero: bool = False) -> Markup:
    xs, ys = zip(*(point for line in every for point in line.points), strict=True)
    across = _Axis([0, *xs], _LEFT, _RIGHT)
    up = _Axis([*ys, *[0] * from_zero], _BOTTOM, _TOP)
    marks = [_text(_short(tick), across.at(tick), _BOTTOM + 16) for tick in across.ticks]
    legend_at = float(_LEFT)
    for number, line in ((number, line) for number, line in enumerate(every) if line.points):
        kind = "guide" if line.guide else f"series{number}"
        places = [(across.at(x), up.at(y)) for x, y in line.points]
        marks.append(tag("polyline", points=" ".join(f"{x},{y}" for x, y in places), class_=kind))
        if not line.guide and len(places) <= _MOST_DOTS:
            for (x, y), point in zip(places, line.points, strict=True):
                marks.append(
                    tag("circle", tag("title", ", ".join(map(figure_text, point))), cx=x, cy=y, r=3, class_=kind)
                )
        if line.name:
            marks.append(tag("polyline", points=f"{legend_at},10 {legend_at + 16},10", class_=kind))
            marks.append(_text(line.name, legend_at + 20, 14, "start"))
            legend_at += 34 + 6 * len(line.name)
    return _framed(marks, up, x_title, y_title)


def bars(values: Sequence[int], x_title: str, y_title: str) -> Markup:
    up = _Axis([0, *values], _BOTTOM, _TOP)
    room = (_RIGHT - _LEFT) / len(values)
    width = min(room * 0.8, 60)
    marks = []
    for number, value in enumerate(values):
        middle = _LEFT + room * (number + 0.5)
        top = up.at(value)
        shape = {"x": f"{middle - width / 2:.1f}", "y": top, "width": f"{width:.1f}", "height": f"{_BOTTOM - top:.1f}"}
        marks.append(tag("rect", tag("title", f"{x_title} {number}: {value:,}"), **shape, class_="series0"))
        if number % math.ceil(len(values) / 12) == 0:
            marks.append(_text(str(number), round(middle, 1), _BOTTOM + 16))
    return _framed(marks, up, x_title, y_title)


def _framed(marks: list[Markup], up: _Axis, x_title: str, y_title: str) -> Markup:
    return tag(
        "svg",
        *(tag("line", x1=_LEFT, x2=_RIGHT, y1=up.at(tick), y2=up.at(tick)) for tick in up.ticks),
        *(_text(_short(tick), _LEFT - 6, up.at(tick) + 4, "end") for tick in up.ticks),
        _text(x_title, (_LEFT + _RIGHT) / 2, _HEIGHT - 6),
        tag("g", _text(y_title, -(_TOP + _BOTTOM) / 2, 12), transform="rotate(-90)"),
        *marks,
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=f"{y_title} by {x_title}",
    )


def _text(text: str, x: float, y: float, anchor: str = "middle") -> Markup:
    return tag("text", text, x=x, y=y, text_anchor=anchor)


def _short(value: float) -> str:
    unit, suffix = next(((unit, suffix) for unit, suffix in _SUFFIXES if unit <= abs(value) < 1e15), (1, ""))
    return f"{value / unit:.7g}{suffix}"
