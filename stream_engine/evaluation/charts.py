"""The charts of one channel, as inline SVG. Time runs by record, so nights and weekends take no room.

The page has no script, so it stays small and no name in it can run.
"""

import math
from collections.abc import Iterable
from html import escape
from itertools import cycle

import numpy as np

from ..errors import counted
from ..models.candidates import METHODS
from ..numerics.arrays import Floats
from ..plot import Plot, round_numbers, spell_time
from .results import ChannelResults, percent
from .risk import Breaches
from .scorecard import FAN, FAN_FIELDS
from .trace import ROW, STEP, TIME, VALUE, AlertMarks, Trace

WIDE, HALF, THIRD = 1080, 530, 350

_COLOURS = 8  # in the style sheet, for models; each method has one by its name
_ALERT_STYLES = ("alert", "c4", "c2", "c7")
_LANE = 0.08  # an alert's strip under the values, as a share of their range
_MOST_RULES = 200
_PERIODS = 40  # of the charts that show a share over time

_FEWEST_DUE = 10  # intervals, for their coverage to be drawn
_DAY = 86_400  # seconds
_ROUND_SPANS = (1, 5, 15, 30, 60, 300, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, _DAY, 7 * _DAY)

Legend = Iterable[tuple[str, str]]  # styles and their names


def charts(channel: ChannelResults, trace: Trace) -> str:
    """A chart that would be blank gives way to a line that says why."""
    if trace.last_row < 0:
        return _note("There are no charts, since it has no values.")
    length, rows = trace.close_up_length, trace.points[:, ROW]
    latest = max(trace.last_row + 1 - length, 0)
    parts, counts = np.unique(rows[~np.isnan(trace.points[:, VALUE])] // length * length, return_counts=True)
    starts = parts[(counts > length / 2) & (parts > 0) & (parts <= latest - length)].tolist()
    earlier = [starts[len(starts) // 4], starts[(3 * len(starts) - 1) // 4]] if len(starts) > 1 else []
    ended, empty = "", trace.rows - 1 - trace.last_row
    if empty:
        last = _moment(trace, trace.last_time, trace.last_row, 60)
        ended = _note(f"Its last value is at {last}, with none in the {counted(empty, 'record')} after that.")
    if not channel.leader.overall.count:
        return (
            ended + _overview(trace, []) + _note("No forecast could be scored, so there are no other charts.")
        )
    fans = [("data", "observed"), ("c1", "forecast"), ("c1 pale", f"{100 * channel.level:.6g}% interval")]
    return "".join(
        [
            ended,
            _figure("wide", "The latest forecasts", _close_up(trace, latest, WIDE), fans),
            *(_figure("half", "Earlier forecasts", _close_up(trace, start, HALF)) for start in earlier),
            _overview(trace, [*earlier, latest]),
            _errors(channel),
            _weights(channel, trace),
            _calibration(channel),
            _coverage(channel, trace),
            _hours(channel, trace),
        ]
    )


def _close_up(trace: Trace, start: float, width: int) -> Plot:
    rows = trace.points[:, ROW]
    points = trace.points[(start <= rows) & (rows < start + trace.close_up_length) & (rows <= trace.last_row)]
    fans = []
    for row, step, _, value in points.tolist():
        if (fan := trace.fans.get(int(row))) is not None:
            # Only the newest fan reaches past the data.
            fan = fan if row == trace.last_row else fan[: int(points[-1, STEP] - step)]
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
    rows, low, high = trace.first_rows, np.fmin.reduce(trace.lows), np.fmax.reduce(trace.highs)
    # A limit that is far from all values would flatten them.
    limits = {a.name: a.limit for a in trace.alerts if 2 * low - high <= a.limit <= 2 * high - low}
    low, high = min([low, *limits.values()]), max([high, *limits.values()])
    lanes = low - _LANE * (high - low or abs(low) or 1) * np.arange(1, len(trace.alerts) + 1)
    plot = Plot(WIDE, 190, [0, trace.rows - 1], [low, high, *lanes])
    plot.y_axis()
    _time_axis(plot, trace, rows, trace.times, rows, WIDE)
    for start in close_ups:
        plot.shade(start, min(start + trace.close_up_length, trace.last_row), "Shown above")
    plot.band(rows, trace.lows, trace.highs, "data range")
    apart = {change[0] * _MOST_RULES // trace.rows: change for change in trace.changes}
    for row, time, change in apart.values():
        plot.rule(row, "change", f"By {_moment(trace, time, row, 60)}, {change}")
    shown = f", the first {len(trace.changes):,} marked" * (trace.change_count > len(trace.changes))
    legend = [("shade", "shown above")] * bool(close_ups)
    legend.append(("change", f"regime changes: {trace.change_count:,}{shown}"))
    for alert, lane, style in zip(trace.alerts, lanes, cycle(_ALERT_STYLES)):
        firing = _firing_rows(alert, trace)
        plot.line(firing, np.full(len(firing), lane), f"{style} firing", f"{alert.name} is firing")
        legend.append((style, f"{alert.name}: fired {counted(len(alert.firings), 'time')}"))
        if alert.name in limits:
            plot.line([0, trace.rows - 1], [alert.limit] * 2, f"{style} limit dashed", alert.name)
    return _figure("wide", f"All {counted(trace.rows, 'record')}", plot, legend)


def _firing_rows(alert: AlertMarks, trace: Trace) -> list[float]:
    """Each firing's first row, its last and NaN. Two are one if the gap between them could not be seen."""
    rows: list[float] = []
    for fired, resolved in alert.firings:
        start, stop = fired - trace.first_seq, resolved - trace.first_seq if resolved else trace.rows
        if rows and (start - rows[-2]) * WIDE < trace.rows:
            rows[-2] = stop
        else:
            rows += [start, stop, math.nan]
    return rows


def _errors(channel: ChannelResults) -> str:
    first = channel.models[0]
    naive = np.array([score.naive_mae for score in first.steps])
    seasonal = np.array([score.seasonal_mae for score in first.steps])
    errors = np.array([[score.mae for score in result.steps] for result in channel.models])
    ahead, top = np.arange(1, len(naive) + 1), np.minimum(errors, 3 * np.fmax.reduce(naive))
    plot = Plot(HALF, 200, [0.5, len(naive) + 0.5], [0, *naive, *seasonal, *top.ravel()])
    plot.y_axis()
    plot.x_axis((step, channel.ahead(step)) for step in _round_steps(len(naive), channel.step))
    lines = [("c0 dashed", "last value", naive)]
    lines += [("data dashed", first.season.removeprefix("the "), seasonal)] if first.season else []
    # The best model has the colour of its forecasts above, and a model without its inputs is dashed.
    models = [*dict.fromkeys(result.model for result in (channel.leader, *channel.models))]
    for result, line in zip(channel.models, errors, strict=True):
        style = f"c{1 + models.index(result.model) % (_COLOURS - 1)}" + " dashed" * result.alone
        lines.append((style, result.label, line))
    for style, name, line in reversed(lines):
        plot.line(ahead, line, style + " dot" * (len(line) == 1), name)
    return _figure("half", "Error (MAE) by time ahead", plot, [line[:2] for line in lines])


def _round_steps(horizon: int, spacing: float | None) -> list[int]:
    """Up to six steps to label, at round times if there are any."""
    strides = [round(span / spacing) for span in _ROUND_SPANS if span % spacing == 0] if spacing else []
    if stride := next((stride for stride in strides if 2 <= horizon / stride <= 6), None):
        return [*range(stride, horizon + 1, stride)]
    return [int(step) for step in round_numbers(0.5, horizon + 0.5, 5) if step % 1 == 0]


def _calibration(channel: ChannelResults) -> str:
    """The share of targets below each quantile, less the share that should be."""
    result, lines = channel.leader, []
    for style, step in zip(("c1", "c3"), dict.fromkeys([1, len(result.steps)]), strict=False):
        points = sorted((b.quantile, _excess(b)) for b in result.breaches if b.step == step and b.count)
        if points:
            lines.append((style, f"{channel.ahead(step)} ahead", points))
    if not lines:
        return _note("No quantile could be scored.", "third")
    plot = Plot(THIRD, 200, [-0.02, 1.02], [-0.05, 0.05, *(y for *_, points in lines for _, y in points)])
    plot.y_axis("{:+z.0%}".format)
    plot.x_axis((quantile, f"{quantile:g}") for quantile in (0.01, 0.25, 0.5, 0.75, 0.99))
    plot.line([0, 1], [0, 0], "c0 dashed")
    for style, name, points in lines:
        plot.line([x for x, _ in points], [y for _, y in points], style, name)
        for quantile, excess in points:
            tip = f"{name}, {percent(quantile + excess)} of values were below quantile {quantile:g}"
            plot.line([quantile], [excess], f"{style} dot", tip)
    legend = [*(line[:2] for line in lines), ("c0 dashed", "aim; above it, a quantile is too high")]
    return _figure("third", "Calibration by quantile", plot, legend)


def _excess(found: Breaches) -> float:
    """As in Kupiec's test, a target that equals the quantile counts on the side that fits better."""
    beyond = min(max(found.expected, found.rate), found.rate + found.ties / found.count) - found.expected
    return beyond if found.quantile <= 0.5 else -beyond


def _coverage(channel: ChannelResults, trace: Trace) -> str:
    rows, times, counts = _periods(trace)
    if counts[:, 0].max() < _FEWEST_DUE:
        return _note("Too few intervals were due to show their coverage over time.", "third")
    plot = _coverage_plot(channel, rows, counts, (0, trace.rows))
    _time_axis(plot, trace, rows, times, rows, THIRD)
    overall = percent(channel.leader.overall.coverage)
    return _figure("third", "Coverage over time", plot, [("c0 dashed", "aim"), ("c1", f"covered: {overall}")])


def _hours(channel: ChannelResults, trace: Trace) -> str:
    hours = np.flatnonzero(trace.hours[:, 0] >= _FEWEST_DUE)
    if len(hours) < 2 or (channel.step or 0) >= _DAY:
        return _note("Coverage by time of day is left out: it needs forecasts at several hours.", "third")
    plot = _coverage_plot(channel, hours.astype(np.float64) + 0.5, trace.hours[hours], (0, 24))
    plot.x_axis((hour, f"{hour:02}:00") for hour in (0, 6, 12, 18))
    covered = trace.hours[hours, 1] / trace.hours[hours, 0]
    for hour, share in zip(hours, covered, strict=True):
        plot.line([hour + 0.5], [share], "c1 dot", f"From {hour:02}:00, {percent(share)}")
    least = f"least: {percent(covered.min())} from {hours[covered.argmin()]:02}:00"
    return _figure("third", "Coverage by time of day", plot, [("c0 dashed", "aim"), ("c1", least)])


def _coverage_plot(channel: ChannelResults, xs: Floats, counts: Floats, ends: tuple[float, float]) -> Plot:
    """`counts` are the intervals due at each of `xs`, and those that held."""
    covered = counts[:, 1] / np.where(counts[:, 0] >= _FEWEST_DUE, counts[:, 0], np.nan)
    plot = Plot(THIRD, 200, ends, [*covered, 1, max(channel.level - 0.2, 0)])
    plot.y_axis("{:z.0%}".format)
    plot.line(ends, [channel.level] * 2, "c0 dashed")
    plot.line(xs, covered, "c1" + " dot" * (int(np.isfinite(covered).sum()) == 1))
    return plot


def _weights(channel: ChannelResults, trace: Trace) -> str:
    rows, times, counts = _periods(trace)
    totals = counts[:, 2:].sum(axis=1, keepdims=True)
    # Each period is a flat step, so that one between two empty ones can be seen.
    led = np.repeat(counts[:, 2:] / np.where(totals > 0, totals, np.nan), 2, axis=0)
    edges = np.repeat([*rows, trace.rows], 2)[1:-1]
    plot = Plot(HALF, 200, edges, [0, 1], margin=0)
    plot.y_axis("{:z.0%}".format)
    _time_axis(plot, trace, rows, times, rows, HALF)
    below, legend, weights = np.zeros(len(edges)), [], channel.leader.weights
    for method, share in zip(METHODS, led.T, strict=True):
        if (share > 0).any():
            plot.band(edges, below, below + share, f"{method} soft", method)
        if np.nanmean(share) >= 0.01 or weights.get(method, 0) >= 0.005:
            name = "last value" if method == "naive" else method  # as the chart beside it says
            legend.append((f"{method} soft", f"{name} {weights.get(method, 0):.0%}"))
        below = below + share
    return _figure("half", "Leading method, and final model weights", plot, legend)


def _periods(trace: Trace) -> tuple[Floats, Floats, Floats]:
    """The first row, the time and the counts of each."""
    count = min(_PERIODS, math.ceil(trace.rows / 32))
    starts = np.arange(count) * len(trace.times) // count
    return trace.first_rows[starts], trace.times[starts], np.add.reduceat(trace.counts, starts)


def _time_axis(plot: Plot, trace: Trace, xs: Floats, times: Floats, rows: Floats, width: int) -> None:
    count = max(width // 200, 2)
    chosen = np.unique((np.arange(count) + 0.5) * len(xs) // count).astype(int).tolist()
    apart = abs(times[-1] - times[0]) / count
    plot.x_axis((xs[index], _moment(trace, times[index], rows[index], apart)) for index in chosen)


def _moment(trace: Trace, time: float, row: float, apart: float) -> str:
    if math.isnan(time):
        return f"record {row + 1:,.0f}"
    if not trace.dated:
        return f"{time:.10g}"
    return spell_time(time, apart)


def _figure(size: str, title: str, plot: Plot, legend: Legend = ()) -> str:
    keys = "".join(f'<span><i class="{style}"></i>{escape(name)}</span>' for style, name in legend)
    parts = f'<figcaption>{title}</figcaption><div>{plot.fluid(title)}</div><p class="legend">{keys}</p>'
    return f'<figure class="{size}">{parts}</figure>'


def _note(text: str, size: str = "wide") -> str:
    return f'<p class="missing {size}">{text}</p>'
