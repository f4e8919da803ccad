"""The charts of one channel, as inline SVG. Time runs by record, so nights and weekends take no room.

The page has no script, so it stays small and no name in it can run.
"""

import math
from collections.abc import Iterable
from html import escape

import numpy as np

from ..models.candidates import METHODS
from ..numerics.arrays import Floats
from ..plot import Plot, round_numbers, spell_time
from .results import ChannelResults, percent
from .scorecard import FAN, FAN_FIELDS
from .trace import ROW, STEP, TIME, VALUE, Trace

WIDE, HALF, THIRD = 1080, 530, 350

_COLOURS = 8  # in the style sheet, for models; each method has one by its name
_MOST_RULES = 200
_PERIODS = 40  # of the charts that show a share over time

Legend = Iterable[tuple[str, str]]  # styles and their names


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
        [steps[0], steps[-1], *(ahead[-1] for ahead, _ in fans)],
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
    """In UTC."""
    if math.isnan(time):
        return f"record {row + 1:,.0f}"
    if not trace.dated:
        return f"{time:.10g}"
    return spell_time(time, apart)


def _figure(size: str, title: str, plot: Plot, legend: Legend = ()) -> str:
    keys = "".join(f'<span><i class="{style}"></i>{escape(name)}</span>' for style, name in legend)
    parts = f'<figcaption>{title}</figcaption>{plot.svg(title)}<p class="legend">{keys}</p>'
    return f'<figure class="{size}">{parts}</figure>'
