"""Lines, bands and axes as SVG, for the backtest's report and for a forecast in a notebook."""

import math
from collections.abc import Callable, Iterable
from html import escape

import numpy as np
from numpy.typing import ArrayLike

from .numerics.arrays import Floats

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 12, 10, 24
_LETTER, _NARROWEST = 7, 230  # pixels: a label's letter, and the axes on a phone
_SPARE = ' class="spare"'


class Plot:
    """One chart, drawn as SVG.

    `style` is always a list of the page's CSS classes.
    """

    def __init__(self, width: int, height: int, xs: ArrayLike, ys: ArrayLike, margin: float = 0.06) -> None:
        """The axes span the finite values of `xs` and `ys`."""
        self._width, self._height = width, height
        self._xs, self._ys = _span(xs, 0), _span(ys, margin)
        self._axes: list[str] = []
        self._marks: list[str] = []

    def x_axis(self, labels: Iterable[tuple[float, str]]) -> None:
        """Labels that would collide are dropped. Those with no room on a phone have the class `spare`."""
        before = needed = -math.inf
        for x, label in labels:
            share, length = float(_share(x, self._xs)), _LETTER * len(label)
            if (share - before) * (self._width - _LEFT - _RIGHT) < length:
                continue
            spare = min(share - needed, 2 * (1 - share + _RIGHT / _NARROWEST)) * _NARROWEST < length
            before, needed = share, needed if spare else share
            anchor = "end" if self._x(x) > self._width - length / 2 else "middle"
            self._axes.append(
                f'<text{_SPARE * spare} x="{share:.1%}" y="100%" dy="{_BOTTOM - 6}" text-anchor="{anchor}">'
                f"{escape(label)}</text>"
            )

    def y_axis(self, spell: Callable[[float], str] | None = None) -> None:
        for y in round_numbers(*self._ys, 4):
            place, label = f"{1 - _share(y, self._ys):.1%}", spell(y) if spell else f"{y:z,.10g}"
            squeeze = f' textLength="{_LEFT - 8}" lengthAdjust="spacingAndGlyphs"' * (len(label) > 7)
            self._axes.append(
                f'<line class="grid" x2="100%" y1="{place}" y2="{place}"/>'
                f'<text x="-7" y="{place}" dy="4" text-anchor="end"{squeeze}>{label}</text>'
            )

    def line(self, xs: ArrayLike, ys: ArrayLike, style: str, tip: str = "") -> None:
        """NaN breaks it."""
        self._mark("".join(f"M{_points(run)}h0" for run in self._runs(xs, ys)), f"line {style}", tip)

    def band(self, xs: ArrayLike, lows: ArrayLike, highs: ArrayLike, style: str, tip: str = "") -> None:
        runs = self._runs(xs, lows, highs)
        self._mark(
            "".join(f"M{_points(run[:, :2])} {_points(run[::-1, ::2])}Z" for run in runs),
            f"band {style}",
            tip,
        )

    def rule(self, x: float, style: str, tip: str) -> None:
        self.line([x, x], self._ys, style, tip)

    def shade(self, start: float, end: float, tip: str) -> None:
        self.band([start, end], [self._ys[0]] * 2, [self._ys[1]] * 2, "shade", tip)

    def svg(self, label: str) -> str:
        """At its own size."""
        place = f'x="{_LEFT}" y="{_TOP}" width="{self._width - _LEFT - _RIGHT}"'
        return f'<svg viewBox="0 0 {self._width} {self._height}">{self.fluid(label, place)}</svg>'

    def fluid(self, label: str, place: str = 'width="100%"') -> str:
        """The marks stretch to any width, and the labels keep their size. They hang outside the picture."""
        width, height = self._width - _LEFT - _RIGHT, self._height - _TOP - _BOTTOM
        # An inner picture clips the marks to the axes.
        marks = f'<svg viewBox="{_LEFT} {_TOP} {width} {height}" preserveAspectRatio="none">'
        return (
            f'<svg {place} height="{height}" style="overflow:visible" role="img" '
            f'aria-label="{escape(label)}">{"".join(self._axes)}{marks}{"".join(self._marks)}</svg></svg>'
        )

    def _mark(self, path: str, style: str, tip: str) -> None:
        if path:
            self._marks.append(
                f'<path class="{style}" d="{path}">{tip and f"<title>{escape(tip)}</title>"}</path>'
            )

    def _runs(self, xs: ArrayLike, *ys: ArrayLike) -> list[Floats]:
        """The unbroken runs of points, in pixels."""
        points = np.column_stack([self._x(xs), *map(self._y, ys)])
        known = np.flatnonzero(~np.isnan(points).any(axis=1))
        return [points[run] for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1) if len(run)]

    def _x(self, xs: ArrayLike) -> Floats:
        return _LEFT + _share(xs, self._xs) * (self._width - _LEFT - _RIGHT)

    def _y(self, ys: ArrayLike) -> Floats:
        return self._height - _BOTTOM - _share(ys, self._ys) * (self._height - _TOP - _BOTTOM)


def round_numbers(low: float, high: float, count: int) -> list[float]:
    """About `count` of them, evenly spaced from `low` to `high`."""
    rough = (high - low) / count
    unit = 10.0 ** math.floor(math.log10(rough))
    step = min((unit * size for size in (1, 2, 5, 10)), key=lambda step: abs(math.log(step / rough)))
    return [step * index for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def spell_time(time: float, apart: float) -> str:
    """Seconds since 1970, as precise as they must be to differ from a time that is `apart` seconds away."""
    text = str(np.datetime64(round(time * 1000), "ms")).replace("T", " ")
    return (
        text[:10] if apart > 3 * 86400 else text[:16] if apart >= 60 else text[11 : 19 if apart > 1 else None]
    )


def _span(values: ArrayLike, margin: float) -> tuple[float, float]:
    array = np.asarray(values, np.float64)
    known = array[np.abs(array) < 1e300]
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 1.0)
    if high - low <= 1e-13 * abs(high) + 1e-300:
        return low - (abs(low) / 100 or 1), high + (abs(low) / 100 or 1)
    return low - margin * (high - low), high + margin * (high - low)


def _share(values: ArrayLike, span: tuple[float, float]) -> Floats:
    with np.errstate(over="ignore"):
        return np.clip((np.asarray(values, np.float64) - span[0]) / (span[1] - span[0]), -99, 99)


def _points(points: Floats) -> str:
    return " ".join(f"{number:g}" for number in points.round(1).ravel().tolist())
