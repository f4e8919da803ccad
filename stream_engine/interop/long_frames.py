"""Forecasts and backtests of every series in a long frame: one row for each series and time."""

import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import narwhals as nw
import numpy as np

from ..engine.keys.model import cores
from ..engine.ports import extra_names
from ..errors import UsageError, counted, quoted
from ..models.forecaster import Forecaster
from ..models.settings import LARGEST, READY_AFTER, Settings, check_count
from ..models.values import as_floats
from ..numerics.arrays import Floats, Ints
from .schedule import Schedule, find_schedule
from .time_column import TimeColumn

log = logging.getLogger(__name__)

_ID = "unique_id"
_LONGEST_FILLED = 256  # missing steps in a row; more are skipped, so that a stray date costs nothing
_FARTHEST = 10_000  # steps to a backtest's target; one after a longer gap has no forecast

Names = str | Iterable[str]


def forecast_frame(
    df: Any,
    horizon: int = 12,
    *,
    future: Any = None,
    inputs: Names = (),
    freq: str | int | None = None,
    id_col: str | None = _ID,
    time_col: str = "ds",
    target_col: str = "y",
    **settings: Any,
) -> Any:
    """The next `horizon` steps of each series, as the same kind of frame: unique_id, ds, value, lower, upper.

    df: a pandas, polars or Arrow frame, in any order. Missing rows and nulls are missing values.
    future: a frame with the times ahead, and columns of `df` whose values are known for them.
    inputs: columns of `df` that may help, and whose future is not known.
    freq: the step, such as "h", "B" or "MS". By default each series' times show it.
    settings: those of `Forecaster`. Each quantile adds a column such as q0.99, and moments add mean and std.
    """
    ahead = None if future is None else _eager("future", future, id_col, time_col)
    known = (
        [name for name in ahead.columns if name not in (id_col, time_col, target_col)]
        if ahead is not None
        else []
    )
    if ahead is not None and not known:
        raise UsageError("future has no column of inputs; give it one that df has too, or leave it out")
    panel = _Panel(df, id_col, time_col, target_col, [*known, *_names(inputs)], freq, horizon, settings)
    steps = np.arange(1, horizon + 1)
    targets = [one.schedule.after(one.times[-1:], steps) for one in panel.series]
    if any(own.min() < one.times[-1] for own, one in zip(targets, panel.series, strict=True)):
        raise UsageError(f"the times ahead are too far for the type of {time_col!r}; lower the horizon")
    given = None if ahead is None else panel.look_up(ahead, known, targets)

    def forecast(place: int) -> Floats:
        one = panel.series[place]
        model = _Model(panel, one, len(one.times))
        model.learn(len(one.times))
        return model.forecast(steps, None if given is None else given[place])

    results = _on_every_core(forecast, len(panel.series))
    rows = np.repeat([one.rows[0] for one in panel.series], horizon)
    return panel.result(rows, {time_col: panel.times.column(np.concatenate(targets))}, results)


def backtest_frame(
    df: Any,
    horizon: int = 12,
    windows: int = 3,
    *,
    step: int | None = None,
    future: Names = (),
    inputs: Names = (),
    freq: str | int | None = None,
    id_col: str | None = _ID,
    time_col: str = "ds",
    target_col: str = "y",
    **settings: Any,
) -> Any:
    """Forecasts of each series' last rows: unique_id, ds, cutoff, y, value, lower, upper.

    Each window is `horizon` rows, forecast from the values up to its cutoff. The last ends with the series.
    step: the rows between two cutoffs; by default `horizon`, so that windows do not overlap.
    future: columns of `df` whose values in a window count as known at its cutoff.
    The other arguments are those of `forecast_frame`.
    """
    check_count("windows", windows, 1, 10**9)
    if step is not None:
        check_count("step", step, 1, 10**9)
    known, apart = _names(future), step or horizon
    panel = _Panel(df, id_col, time_col, target_col, [*known, *_names(inputs)], freq, horizon, settings)
    # How many rows each window has before it.
    starts = [range(len(one.times) - horizon, 0, -apart)[:windows][::-1] for one in panel.series]
    if not any(starts):
        raise UsageError(f"no series has more than {counted(horizon, 'row')} to test on; lower the horizon")
    if short := sum(len(own) < windows for own in starts):
        log.warning("%s series had too few rows for %s, and got fewer.", short, counted(windows, "window"))

    def backtest(place: int) -> Floats:
        one, parts = panel.series[place], [np.empty((0, len(panel.outputs)))]
        model = _Model(panel, one, min(starts[place], default=0))
        for start in starts[place]:
            model.learn(start)
            steps = one.steps[start : start + horizon] - one.steps[start - 1]
            given = one.values[start : start + horizon, 1 : 1 + len(known)] if known else None
            parts.append(model.forecast(steps, given))
        return np.concatenate(parts)

    results = _on_every_core(backtest, len(panel.series))
    cuts = [(one.rows, start) for one, own in zip(panel.series, starts, strict=True) for start in own]
    rows = np.concatenate([own[start : start + horizon] for own, start in cuts])
    cutoffs = np.repeat([own[start - 1] for own, start in cuts], horizon)
    times = panel.times
    columns = [
        times.column(times.values[rows]),
        times.column(times.values[cutoffs]),
        panel.take(target_col, rows),
    ]
    return panel.result(rows, dict(zip((time_col, "cutoff", target_col), columns, strict=True)), results)


class _Series(NamedTuple):
    """In the order of its times."""

    rows: Ints  # of the frame
    times: Ints
    steps: Ints  # since the first row
    values: Floats  # (rows, the target and then the inputs)
    schedule: Schedule


class _Panel:
    """A long frame, checked and cut into its series."""

    def __init__(
        self,
        df: Any,
        id_col: str | None,
        time_col: str,
        target_col: str,
        inputs: list[str],
        freq: object,
        horizon: int,
        settings: dict[str, Any],
    ) -> None:
        if unknown := settings.keys() - Settings.__struct_fields__:
            raise UsageError(f"there is no argument {quoted(sorted(unknown))}; see help(forecast_frame)")
        self.settings = Settings(horizon, **settings)
        self.outputs = (
            "value",
            "lower",
            "upper",
            *extra_names(self.settings.quantiles, self.settings.moments),
        )
        self._frame = frame = _eager("df", df, id_col, time_col)
        self._id = None if id_col == _ID and _ID not in frame.columns else id_col
        self._time, inputs = time_col, list(dict.fromkeys(inputs))
        _require("df", frame, [self._id, time_col, target_col, *inputs])
        if target_col in inputs:
            raise UsageError(f"{target_col!r} is what is forecast, so it cannot be an input too")
        if not len(frame):
            raise UsageError("df has no rows")
        self.times = TimeColumn(frame[time_col], self.settings.timezone)
        if self.times.packed is not None and isinstance(freq, int):  # 202612 is not 1 from the next month
            freq = None
        values = _numbers(frame, [target_col, *inputs])
        self._ids, groups = self._group("df", frame, self.times.values, values)
        usual = find_schedule(self.times.values[max(groups, key=len)], self.times.clocks, freq)
        self.series = []
        for rows in groups:
            times = self.times.values[rows]
            if not (schedule := find_schedule(times, self.times.clocks, freq, usual)):
                raise UsageError("no series has two rows to show the step; give freq, such as 'D' or 'MS'")
            steps = np.append(0, schedule.moves(times).cumsum())
            self.series.append(_Series(rows, times, steps, values[rows], schedule))

    def _group(
        self, name: str, frame: "nw.DataFrame[Any]", times: Ints, values: Floats
    ) -> tuple[list[Any], list[Ints]]:
        """The ids in order, and the rows of each by time. A row that only repeats another is dropped."""
        ids, codes = [None], np.zeros(len(frame), np.int64)
        if self._id in frame.columns:
            if missing := frame[self._id].null_count():
                raise UsageError(f"{name} has no {self._id} in {missing:,} row(s); drop or mend them")
            given = frame[self._id].to_list()
            ids = sorted(set(given), key=lambda each: (isinstance(each, str), each))
            codes = np.fromiter(map({each: code for code, each in enumerate(ids)}.get, given), np.int64)
        rows = np.lexsort((times, codes))
        again = np.flatnonzero((np.diff(codes[rows]) == 0) & (np.diff(times[rows]) == 0))
        first, second = values[rows[again]], values[rows[again + 1]]
        if (differ := ((first != second) & ~(np.isnan(first) & np.isnan(second))).any(axis=1)).any():
            row = int(rows[again[differ][0]])
            whose = f" of {ids[codes[row]]!r}" if self._id in frame.columns else ""
            raise UsageError(
                f"{name} has different values for one time in {counted(int(differ.sum()), 'row')}, such as "
                f"{frame[self._time][row]}{whose}; add up or average them, or give an id_col that tells the "
                "series apart"
            )
        rows = np.delete(rows, again + 1)
        return ids, np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1)

    def look_up(self, future: "nw.DataFrame[Any]", names: list[str], targets: list[Ints]) -> list[Floats]:
        """Each series' inputs at its targets, NaN where there is no row. With no ids, all share the rows."""
        _require("future", future, [self._time])
        if not len(future):
            raise UsageError("future has no rows")
        times, values = self.times.numbers_of(TimeColumn(future[self._time])), _numbers(future, names)
        groups = dict(zip(*self._group("future", future, times, values), strict=True))
        found, lacking = [], 0
        for each, wanted in zip(self._ids, targets, strict=True):
            rows = groups.get(each, groups.get(None, np.zeros(0, np.int64)))
            _, places, own = np.intersect1d(wanted, times[rows], return_indices=True)
            if not len(places):
                first, whose = self.times.column(wanted[:1])[0], f" of {each!r}" * bool(self._id)
                raise UsageError(f"future has no row for the times ahead{whose}, which start at {first}")
            found.append(np.full((len(wanted), len(names)), np.nan))
            found[-1][places], lacking = values[rows[own]], lacking + len(wanted) - len(places)
        if lacking:
            log.warning("future lacks %s; the inputs count as unknown there.", counted(lacking, "row"))
        return found

    def take(self, name: str, rows: Ints) -> "nw.Series[Any]":
        column: nw.Series[Any] = nw.maybe_reset_index(self._frame[name][rows])
        return column

    def result(self, rows: Ints, first: "dict[str, nw.Series[Any]]", forecasts: Sequence[Floats]) -> Any:
        """The ids of those `rows`, these columns, and then the forecasts."""
        columns = ({self._id: self.take(self._id, rows)} if self._id else {}) | first
        backend = self._frame.implementation
        for name, numbers in zip(self.outputs, np.concatenate(forecasts).T.copy(), strict=True):
            made = nw.new_series(name, numbers, backend=backend)
            # A column of the user's keeps its name.
            name = f"{name}_forecast" if name in columns else name
            columns[name] = made if backend.is_pandas_like() else made.fill_nan(None)
        return nw.from_dict(
            {name: each.to_native() for name, each in columns.items()}, backend=backend
        ).to_native()


class _Model:
    """One series' `Forecaster`, which learns its rows in order."""

    def __init__(self, panel: _Panel, series: _Series, first: int) -> None:
        """Its first forecast will be made after `first` rows."""
        settings = panel.settings
        # A forecaster has quantiles well before it is ready, and a frame's series will never be longer.
        early = np.count_nonzero(np.abs(series.values[:first, 0]) <= LARGEST) < 2 * READY_AFTER
        central = (0.5, (1 - settings.level) / 2, (1 + settings.level) / 2) if early else ()
        own: dict[str, Any] = {"quantiles": settings.quantiles + central, "timezone": panel.times.zone}
        self._forecaster = Forecaster(**msgspec.structs.asdict(settings) | own)
        self._panel, self._series, self._learnt = panel, series, 0

    def learn(self, stop: int) -> None:
        """The rows before `stop`, with a missing value at each step that has no row."""
        steps = self._series.steps
        moves = np.diff(steps[max(self._learnt - 1, 0) : stop])
        cuts = np.flatnonzero(moves > _LONGEST_FILLED) + max(self._learnt, 1)
        for start, end in pairwise([self._learnt, *cuts.tolist(), stop]):
            if start < end:
                gap = int(steps[start] - steps[start - 1]) - 1 if start else 0
                if gap >= _LONGEST_FILLED:
                    self._forecaster.skip(gap)
                self._learn(start, end, gap * (gap < _LONGEST_FILLED))
        self._learnt = stop

    def _learn(self, start: int, stop: int, gap: int) -> None:
        _, times, steps, given, schedule = self._series
        values, moments = given[start:stop], times[start:stop]
        if steps[stop - 1] - steps[start] + gap >= stop - start:
            every = np.arange(steps[start] - gap, steps[stop - 1] + 1)
            rows = steps.searchsorted(every, "right") - 1
            late = every - steps[rows]
            values = np.where(late[:, None] > 0, np.nan, given[rows])
            moments = np.where(late > 0, schedule.after(times[rows], late), times[rows])
        inputs = values[:, 1:] if values.shape[1] > 1 else None
        self._forecaster.learn(values[:, 0], inputs, self._panel.times.for_model(moments))

    def forecast(self, steps: Ints, known: Floats | None) -> Floats:
        """(steps, outputs) at these steps ahead. `known` is the first inputs at each of them."""
        near, settings = steps <= _FARTHEST, self._panel.settings
        table = np.full((len(steps), len(self._panel.outputs)), np.nan)
        if not near.any():
            return table
        rows, future = steps[near] - 1, None
        if known is not None:
            future = np.full((rows[-1] + 1, self._series.values.shape[1] - 1), np.nan)
            future[rows, : known.shape[1]] = known[near]
        made = self._forecaster.forecast(int(rows[-1]) + 1, future)
        asked, central = np.split(made.quantiles, [len(settings.quantiles)], axis=1)
        fan = np.column_stack([made.value, made.lower, made.upper])
        if central.size and np.isnan(fan).any() and not np.isnan(central).any():
            fan = central
        table[near] = np.column_stack([fan, asked, *((made.mean, made.std) if settings.moments else ())])[
            rows
        ]
        return table


def _on_every_core(work: Callable[[int], Floats], count: int) -> list[Floats]:
    """The kernels release the GIL."""
    pool = ThreadPoolExecutor(cores(), "frames")
    try:
        return list(pool.map(work, range(count)))
    finally:
        pool.shutdown(cancel_futures=True)


def _eager(name: str, given: Any, *labels: str | None) -> "nw.DataFrame[Any]":
    """Those of `labels` that are in a pandas index become columns."""
    if levels := getattr(getattr(given, "index", None), "names", None):
        own = getattr(given, "columns", ())
        given = given.reset_index(
            [level for level in levels if level and level in labels and level not in own]
        )
    frame = nw.from_native(given, pass_through=True)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        raise UsageError(f"{name} must be a pandas, polars or Arrow frame, not {type(given).__name__}")
    return frame.collect() if isinstance(frame, nw.LazyFrame) else frame


def _names(given: Names) -> list[str]:
    if hasattr(given, "columns"):
        raise UsageError("give the names of columns here, such as ['price'], and not a frame")
    return [given] if isinstance(given, str) else list(dict.fromkeys(() if given is None else given))


def _require(name: str, frame: "nw.DataFrame[Any]", columns: Iterable[str | None]) -> None:
    for column in columns:
        if column is not None and not isinstance(column, str):
            raise UsageError(f"columns must be named by text, not {column!r}; rename them first")
        if column is not None and column not in frame.columns:
            raise UsageError(
                f"{name} has no column {column!r}, only {quoted(frame.columns)}; name its own with id_col, "
                "time_col and target_col"
            )


def _numbers(frame: "nw.DataFrame[Any]", names: list[str]) -> Floats:
    """NaN for a null."""
    columns = []
    for name in names:
        try:
            if (column := frame[name]).dtype.is_temporal():
                raise TypeError
            numbers = column if column.dtype == nw.Object else column.cast(nw.Float64)
            columns.append(as_floats(name, numbers.to_numpy(), 1))
        except Exception:  # each library has errors of its own
            raise UsageError(
                f"column {name!r} must hold numbers, not {frame[name].dtype}; convert it, or leave it out"
            ) from None
    return np.column_stack(columns)
