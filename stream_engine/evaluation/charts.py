"""The charts of one channel, as inline SVG. Time runs by record, so nights and weekends take no room.

The page has no script, so it stays small and no name in it can run.
"""

import math
from collections.abc import Callable, Iterable
from html import escape

import numpy as np
from numpy.typing import ArrayLike

from ..models.candidates import METHODS
from ..numerics.arrays import Floats
from .results import ChannelResults, percent
from .scorecard import FAN, FAN_FIELDS
from .trace import ROW, STEP, TIME, VALUE, Trace

WIDE, HALF, THIRD = 1080, 530, 350
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 12, 10, 24

_COLOURS = 8  # in the style sheet, for models; each method has one by its name
_MOST_RULES = 200
_PERIODS = 40  # of the charts that show a share over time

Legend = Iterable[tuple[str, str]]  # styles and their names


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
        before = -math.inf
        for x, label in labels:
            if (place := float(self._x(x))) - before < 7 * len(label):  # dropouts can bunch them up
                continue
            before = place
            anchor = "end" if place > self._width - 4 * len(label) else "middle"
            self._axes.append(
                f'<text x="{place:.0f}" y="{self._height - 6}" text-anchor="{anchor}">{escape(label)}</text>'
            )

    def y_axis(self, spell: Callable[[float], str] | None = None) -> None:
        for y in round_numbers(*self._ys, 4):
            place, label = float(self._y(y)), spell(y) if spell else f"{y:z,.10g}"
            squeeze = f' textLength="{_LEFT - 8}" lengthAdjust="spacingAndGlyphs"' * (len(label) > 8)
            self._axes.append(
                f'<path class="grid" d="M{_LEFT} {place:.0f}H{self._width - _RIGHT}"/>'
                f'<text x="{_LEFT - 7}" y="{place + 4:.0f}" text-anchor="end"{squeeze}>{label}</text>'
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
        width, height = self._width - _LEFT - _RIGHT, self._height - _TOP - _BOTTOM
        # An inner picture clips the marks to the axes.
        box = f"{_LEFT} {_TOP} {width} {height}"
        area = f'x="{_LEFT}" y="{_TOP}" width="{width}" height="{height}" viewBox="{box}"'
        return (
            f'<svg viewBox="0 0 {self._width} {self._height}" role="img" aria-label="{escape(label)}">'
            f"{''.join(self._axes)}<svg {area}>{''.join(self._marks)}</svg></svg>"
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


def charts(channel: ChannelResults, trace: Trace) -> str:
    length, rows = trace.close_up_length, trace.points[:, ROW]
    starts = [row for row in rows[rows % length == 0].tolist() if 0 < row <= trace.rows - 2 * length]
    earlier = [starts[len(starts) // 4], starts[(3 * len(starts) - 1) // 4]] if len(starts) > 1 else []
    latest = max(trace.rows - length, 0)
    fans = [("data", "observed"), ("c1", "forecast"), ("c1 pale", f"{100 * channel.level:.6g}% interval")]
    return "".join(
        [
            _figure("wide", "The latest forecasts", _close_up(trace, latest, WIDE), fans),
            *(_figure("half", "Earlier forecasts", _close_up(trace, start, HALF)) for start in earlier),
            _overview(trace, [*earlier, latest]),
            _errors(channel),
            _coverage(channel, trace),
            _weights(channel, trace),
        ]
    )


def _close_up(trace: Trace, start: float, width: int) -> Plot:
    rows = trace.points[:, ROW]
    points = trace.points[(start <= rows) & (rows < start + trace.close_up_length)]
    fans = []
    for row, step, _, value in points.tolist():
        if (fan := trace.fans.get(int(row))) is not None:
            # Only the newest fan reaches past the data.
            fan = fan if row == trace.rows - 1 else fan[: int(points[-1, STEP] - step)]
            fans.append((step + np.arange(len(fan) + 1), np.append(np.full(1, value, FAN), fan)))
    steps, values = points[:, STEP], points[:, VALUE]
    # A model that has diverged is cut off, and does not flatten the data.
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    reach = [np.clip(fan[name], 2 * low - high, 2 * high - low) for _, fan in fans for name in FAN_FIELDS]
    plot = Plot(
        width,
        270 if width == WIDE else 190,
        [steps[0], max(steps[-1], fans[-1][0][-1])],
        np.concatenate([values, *reach]),
    )
    plot.y_axis()
    _time_axis(plot, trace, steps, points[:, TIME], points[:, ROW], width)
    for ahead, fan in fans:
        plot.band(ahead, fan["lower"], fan["upper"], "c1 pale")
        plot.line(ahead, fan["value"], "c1")
    breaks = np.flatnonzero(np.diff(steps) > 1) + 1
    plot.line(np.insert(steps, breaks, np.nan), np.insert(values, breaks, np.nan), "data")
    return plot


def _overview(trace: Trace, close_ups: list[float]) -> str:
    rows = trace.first_rows
    plot = Plot(WIDE, 190, [0, trace.rows - 1], [trace.lows, trace.highs])
    plot.y_axis()
    _time_axis(plot, trace, rows, trace.times, rows, WIDE)
    for start in close_ups:
        plot.shade(start, start + trace.close_up_length, "Shown above")
    plot.band(rows, trace.lows, trace.highs, "data range")
    apart = {change[0] * _MOST_RULES // trace.rows: change for change in trace.changes}
    for row, time, change in apart.values():
        plot.rule(row, "change", f"By {_moment(trace, time, row, 60)}, {change}")
    shown = f", the first {len(trace.changes):,} marked" * (trace.change_count > len(trace.changes))
    legend = [("shade", "shown above"), ("change", f"regime changes: {trace.change_count:,}{shown}")]
    return _figure("wide", f"All {trace.rows:,} records", plot, legend)


def _errors(channel: ChannelResults) -> str:
    naive = np.array([score.naive_mae for score in channel.models[0].steps])
    errors = np.array([[score.mae for score in result.steps] for result in channel.models])
    seasonal = np.array([score.seasonal_mae for score in channel.models[0].steps])
    ahead, top = np.arange(1, len(naive) + 1), np.minimum(errors, 3 * np.fmax.reduce(naive))
    plot = Plot(THIRD, 200, [0.5, len(naive) + 0.5], [0, *naive, *seasonal, *top.ravel()])
    plot.y_axis()
    plot.x_axis((step, f"{step:g}") for step in round_numbers(0.5, len(naive) + 0.5, 5) if step % 1 == 0)
    legend = [("c0 dashed", "last value")]
    baselines = [naive]
    if season := channel.models[0].season:
        legend.append(("data dashed", season.removeprefix("the ")))
        baselines.append(seasonal)
    legend += [
        (f"c{1 + place % (_COLOURS - 1)}", result.label) for place, result in enumerate(channel.models)
    ]
    for (style, name), line in reversed([*zip(legend, [*baselines, *errors], strict=True)]):
        plot.line(ahead, line, style + " dot" * (len(line) == 1), name)
    return _figure("third", "Error (MAE) by step ahead", plot, legend)


def _coverage(channel: ChannelResults, trace: Trace) -> str:
    rows, times, counts = _periods(trace)
    covered = counts[:, 1] / np.where(counts[:, 0] > 0, counts[:, 0], np.nan)
    plot = Plot(THIRD, 200, rows, [*covered, 1, max(channel.level - 0.2, 0)])
    plot.y_axis("{:z.0%}".format)
    _time_axis(plot, trace, rows, times, rows, THIRD)
    plot.line(rows, np.full(len(rows), channel.level), "c0 dashed")
    plot.line(rows, covered, "c1")
    overall = percent(channel.models[0].overall.coverage)
    return _figure("third", "Coverage over time", plot, [("c0 dashed", "aim"), ("c1", f"covered: {overall}")])


def _weights(channel: ChannelResults, trace: Trace) -> str:
    rows, times, counts = _periods(trace)
    led = counts[:, 2:] / counts[:, 2:].sum(axis=1, keepdims=True)
    plot = Plot(THIRD, 200, rows, [0, 1], margin=0)
    plot.y_axis("{:z.0%}".format)
    _time_axis(plot, trace, rows, times, rows, THIRD)
    below, legend, weights = np.zeros(len(rows)), [], channel.models[0].weights
    for place, method in enumerate(METHODS):
        share, style = led[:, place], method
        if share.any():
            plot.band(rows, below, below + share, f"{style} soft", method)
        if share.mean() >= 0.01 or weights.get(method, 0) >= 0.005:
            legend.append((f"{style} soft", f"{method} {weights.get(method, 0):.0%}"))
        below = below + share
    return _figure("third", "Leading method, and final model weights", plot, legend)


def _periods(trace: Trace) -> tuple[Floats, Floats, Floats]:
    """The first row, the time and the counts of each."""
    count = min(_PERIODS, math.ceil(trace.rows / 32))
    starts = np.arange(count) * len(trace.times) // count
    return trace.first_rows[starts], trace.times[starts], np.add.reduceat(trace.counts, starts)


def _time_axis(plot: Plot, trace: Trace, xs: Floats, times: Floats, rows: Floats, width: int) -> None:
    count = width // 170
    chosen = np.unique((np.arange(count) + 0.5) * len(xs) // count).astype(int).tolist()
    apart = abs(times[-1] - times[0]) / count
    plot.x_axis((xs[index], _moment(trace, times[index], rows[index], apart)) for index in chosen)


def _moment(trace: Trace, time: float, row: float, apart: float) -> str:
    """In UTC, and as precise as it must be to differ from a time that is `apart` seconds away."""
    if math.isnan(time):
        return f"record {row + 1:,.0f}"
    if not trace.dated:
        return f"{time:.10g}"
    text = str(np.datetime64(round(time * 1000), "ms")).replace("T", " ")
    return (
        text[:10] if apart > 3 * 86400 else text[:16] if apart >= 60 else text[11 : 19 if apart > 1 else None]
    )


def _figure(size: str, title: str, plot: Plot, legend: Legend = ()) -> str:
    keys = "".join(f'<span><i class="{style}"></i>{escape(name)}</span>' for style, name in legend)
    parts = f'<figcaption>{title}</figcaption>{plot.svg(title)}<p class="legend">{keys}</p>'
    return f'<figure class="{size}">{parts}</figure>'
