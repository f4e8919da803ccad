"""Forecasts as data frames, with one row for each tick, channel and step ahead."""

from collections.abc import Collection, Iterable
from importlib import import_module
from itertools import product
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from ..adapters.formats.fields import FIELDS, TOTAL_FIELDS, Time, extras
from ..engine.ports import extra_names
from ..engine.records import PERIODS
from ..errors import UsageError
from ..models.forecast import Forecast
from ..models.times import as_local
from .schedule import find_schedule
from .time_column import TimeColumn

Columns = dict[str, NDArray[Any]]
Results = Forecast | Iterable[Any]  # or the records that `forecasts` yields

# These columns come first, where a frame has them. Other fields follow in the order of their table.
_FIRST = [
    *("tick", "key", "seq", "time", "channel", "observed", "ahead", "target_time"),
    *("value", "lower", "upper", "ready", "skill", "surprise", "model"),
]
_LEFT_OUT = ("step", "level")


def to_pandas(results: Results, like: Any = None) -> Any:
    """A `Forecast`, or records from `forecasts`, as a pandas frame. Times are in UTC.

    `like` is the frame or series that a `Forecast` was made from. It names the channels and, if it has an
    index, the ticks. For one forecast with no times of its own, `target_time` continues the dates in `like`.
    """
    frame = _with_targets(import_module("pandas").DataFrame(_columns(results, like)), results, like)
    if (
        isinstance(results, Forecast)
        and np.ndim(results.ready)
        and hasattr(getattr(like, "index", 0), "take")
    ):
        frame["tick"] = like.index.to_flat_index().take(frame["tick"])
    return frame


def to_polars(results: Results, like: Any = None) -> Any:
    """As `to_pandas`, with null for what is unknown."""
    frame = import_module("polars").DataFrame(_columns(results, like), nan_to_null=True)
    return _with_targets(frame, results, like)


def _dates_in(like: Any) -> Any:
    """Its index, or else its first column of dates, as a narwhals series; or None."""
    index: Any = getattr(like, "index", None)
    if hasattr(index, "to_period") or hasattr(index, "to_timestamp"):
        return nw.from_native(index.to_series().reset_index(drop=True).rename("time"), series_only=True)
    frame = nw.from_native(like, eager_only=True, pass_through=True)
    columns = frame.iter_columns() if isinstance(frame, nw.DataFrame) else ()
    return next((column for column in columns if column.dtype in (nw.Date, nw.Datetime)), None)


def _with_targets(native: Any, results: Results, like: Any) -> Any:
    if not isinstance(results, Forecast) or np.ndim(results.ready) or "target_time" in native.columns:
        return native
    if (dates := _dates_in(like)) is None or dates.null_count():
        return native
    frame = nw.from_native(native, eager_only=True)
    if dates.implementation != frame.implementation:
        if dates.dtype == nw.Unknown:  # periods, which only pandas has
            dates = nw.from_native(dates.to_native().dt.to_timestamp(), series_only=True)
        dates = nw.from_arrow(dates.to_frame(), backend=frame.implementation)[:, 0]
    times = TimeColumn(dates, results.layout.zone)
    if len(times.values) < 2 or not (schedule := find_schedule(np.unique(times.values), times.clocks)):
        return native
    targets = schedule.after(times.values[-1:], frame["ahead"].to_numpy())
    frame = frame.with_columns(target_time=times.column(targets))
    return frame.select(_in_order(frame.columns)).to_native()


def _in_order(names: Collection[str]) -> list[str]:
    return [name for name in dict.fromkeys((*_FIRST, *names)) if name in names and name not in _LEFT_OUT]


def _columns(results: Results, like: Any) -> Columns:
    columns = _of_forecast(results, like) if isinstance(results, Forecast) else _of_records(list(results))
    return {name: columns[name] for name in _in_order(columns)}


def _of_forecast(forecast: Forecast, like: Any) -> Columns:
    ready, many = np.atleast_1d(forecast.ready), np.ndim(forecast.ready)
    horizon = forecast.value.shape[many]
    channels = forecast.value.shape[-1] if forecast.value.ndim > many + 1 else 1
    names = [str(place) for place in range(1, channels + 1)] if channels > 1 else ["value"]
    if like is not None:
        names = [*map(str, getattr(like, "columns", [getattr(like, "name", None) or "value"]))]
        if len(names) > channels and (dates := _dates_in(like)) is not None:
            names = [name for name in names if name != dates.name]
        if len(names) != channels or (many and len(like) != len(ready)):
            raise UsageError(
                f"like must be what was forecast: {len(ready):,} tick(s) of {channels} channel(s)"
            )
    tick, channel, ahead = np.indices((len(ready), channels, horizon)).reshape(3, -1)
    columns = {"tick": tick, "channel": np.array(names)[channel], "ahead": ahead + 1}
    by_step = extras(forecast)
    for name, field in FIELDS.items():
        if field.path.startswith("forecast."):
            array = np.asarray(getattr(forecast, name))
            if field.per == "step":
                by_step[name] = array
            else:
                columns[name] = array.repeat(horizon if field.per == "channel" else horizon * channels)
    for name, array in by_step.items():
        columns[name] = array.reshape(-1, horizon, channels)[tick, ahead, channel]
    if forecast.layout.timed and (many or not np.isnan(forecast.seconds).all()):
        columns["target_time"] = as_local(forecast.seconds, None).reshape(-1, horizon)[tick, ahead]
    return columns


def _of_records(records: list[Any]) -> Columns:
    owners = [record for record in records for _ in record.channels]
    channels = [channel for record in records for channel in record.channels.values()]
    horizons = np.array([len(channel.value) for channel in channels], int)
    columns: Columns = {}
    for name, field in FIELDS.items():
        cells = [getattr(holder, name) for holder in (owners if field.per in ("key", "record") else channels)]
        if field.per == "step":
            columns[name] = np.array([number for steps in cells for number in steps], field.kind)
        else:
            array = _times(cells) if field.kind is Time else np.array(cells, field.kind)
            columns[name] = array.repeat(horizons)
    ahead = np.arange(horizons.sum()) + 1 - (horizons.cumsum() - horizons).repeat(horizons)
    times, later = columns["time"], ahead * columns["step"]
    targets = times + (np.rint(later * 1e9).astype("m8[ns]") if times.dtype.kind == "M" else later)
    if listed := [time for record in owners for time in record.times or ()]:
        targets[np.repeat([record.times is not None for record in owners], horizons)] = _times(listed)
    asked = list(map(_extras_of, channels))
    for name in dict.fromkeys(name for own in asked for name in own):
        cells = [own.get(name, [np.nan] * count) for own, count in zip(asked, horizons, strict=True)]
        columns[name] = np.concatenate(cells)
    if any(channel.totals for channel in channels):
        for period, (name, field) in product(range(PERIODS), TOTAL_FIELDS.items()):
            cells = [getattr(own.totals[period], field.name) if own.totals else None for own in channels]
            array = _times(cells) if field.kind is Time else np.array(cells, float)
            columns[f"{name}_{period + 1}"] = array.repeat(horizons)
    return columns | {
        "channel": np.array([name for record in records for name in record.channels], str).repeat(horizons),
        "ahead": ahead,
        "target_time": targets,
    }


def _extras_of(channel: Any) -> dict[str, list[float]]:
    quantiles = channel.quantiles or {}
    names = extra_names(quantiles, channel.mean is not None)
    return dict(zip(names, [*quantiles.values(), channel.mean, channel.std], strict=False))


def _times(times: list[str | float | None]) -> NDArray[Any]:
    """Dates, if any key has them; otherwise the numbers of a plain clock."""
    if any(isinstance(time, str) for time in times):
        return np.array([time[:-1] if isinstance(time, str) else "NaT" for time in times], "M8[ns]")
    return np.array(times, float)
