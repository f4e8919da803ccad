"""Records as plain columns: one row for each record and channel, four columns for each step ahead."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_engine.engine.batch import Times
from stream_engine.engine.records import Records, source_order
from stream_engine.models.forecast import CANDIDATES

Column = NDArray[Any]

MODEL_NAMES = np.array(CANDIDATES, dtype=object)
_LAST_NANOSECOND = 9.22337e18  # datetime64[ns] ends in 2262


def column_names(horizon: int) -> list[str]:
    facts = [
        "key",
        "seq",
        "time",
        "step",
        "level",
        "ready",
        "channel",
        "observed",
        "skill",
        "surprise",
        "model",
    ]
    ahead = ("time", "value", "lower", "upper")
    return facts + [f"{name}_{step}" for step in range(1, horizon + 1) for name in ahead]


def columns(batch: Sequence[Records], spell: Callable[[Times], Column]) -> dict[str, Column]:
    """The batch in the order of its ticks. `spell` turns times into what the format holds."""
    parts = [_rows(records, spell) for records in batch]
    if len(parts) == 1:
        rows = parts[0]
    else:
        order = source_order([records.positions.repeat(len(records.channels)) for records in batch])
        rows = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
    names = column_names(rows["value"].shape[1])
    flat = {}
    for name in names:
        fact, _, step = name.partition("_")
        if fact == "time":
            flat[name] = rows[fact][:, int(step or 0)]
        else:
            flat[name] = rows[fact][:, int(step) - 1] if step else rows[fact]
    return flat


def _rows(records: Records, spell: Callable[[Times], Column]) -> dict[str, Column]:
    forecast = records.forecast
    ticks, horizon, channels = forecast.value.shape
    count = ticks * channels
    return {
        "key": np.array([records.key], dtype=object).repeat(count),
        "seq": np.arange(records.first_seq, records.first_seq + ticks).repeat(channels),
        "time": spell(_target_times(records, horizon)).repeat(channels, axis=0),
        "step": records.steps.repeat(channels),
        "level": np.full(count, records.level),
        "ready": forecast.ready.repeat(channels),
        "channel": np.tile(np.array(records.channels, dtype=object), ticks),
        "observed": records.observed.ravel(),
        "skill": forecast.skill.ravel(),
        "surprise": forecast.surprise.ravel(),
        "model": MODEL_NAMES[forecast.model_index.ravel()],
        "value": forecast.value.transpose(0, 2, 1).reshape(count, horizon),
        "lower": forecast.lower.transpose(0, 2, 1).reshape(count, horizon),
        "upper": forecast.upper.transpose(0, 2, 1).reshape(count, horizon),
    }


def _target_times(records: Records, horizon: int) -> Times:
    """(ticks, 1 + horizon): each tick's time, then the times that its forecasts are for, if known."""
    times = records.times[:, None]
    ahead = records.steps[:, None] * np.arange(horizon + 1)
    ahead[:, 0] = 0
    if times.dtype.kind != "M":
        return times + ahead
    ahead = np.rint(ahead * 1e9)
    ahead[times.view(np.int64).clip(0) + ahead > _LAST_NANOSECOND] = np.nan
    return np.asarray(times + ahead.astype("timedelta64[ns]"))


def time_text(times: Times) -> Column:
    """Times as Python objects for text formats: RFC 3339, the number of a plain clock, or None."""
    if times.dtype.kind != "M":
        return np.where(np.isnan(times), np.array(None), times)
    # Target times repeat from one record to the next, and formatting is the costly part.
    distinct, where = np.unique(times.view(np.int64), return_inverse=True)
    texts = np.datetime_as_string(distinct.view(times.dtype)).tolist()
    spelt = [None if text == "NaT" else text.rstrip("0").rstrip(".") + "Z" for text in texts]
    return np.array(spelt, dtype=object)[where]
