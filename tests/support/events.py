"""Batches built by hand, with times in seconds after a round moment, and the bars that come of them."""

import math
from types import SimpleNamespace

import numpy as np

from stream_engine.engine.batch import Batch, Ticks
from stream_engine.engine.records import concatenated

ORIGIN = 1_700_006_400  # a midnight


def nanoseconds(seconds):
    return ORIGIN * 10**9 + round(seconds * 1e9)


def batch(ticks=(), now=None, own_times=True, **facts):
    """`ticks` are (time, value) or (time, value, key); a value may be a dict of channels."""
    parts = []
    for position, (time, value, *key) in enumerate(ticks):
        fields = value if isinstance(value, dict) else {"value": value}
        times, values = np.array([nanoseconds(time)], "M8[ns]"), np.array([list(fields.values())], float)
        parts.append(
            Ticks(key[0] if key else "a", np.array([position]), times, values, (*fields,), (), own_times)
        )
    return Batch(parts, now=None if now is None else nanoseconds(now), **facts)


def bars(engine, *batches):
    """(end, observed) of each record; `observed` is a tuple for several channels, and None is missing."""
    found = []
    for each in batches:
        for records in (records for part in engine.process(each) for records in part):
            for time, row in zip(records.times.view(np.int64), records.observed.tolist(), strict=True):
                values = tuple(None if math.isnan(value) else value for value in row)
                found.append(((time - nanoseconds(0)) / 1e9, values if len(values) > 1 else values[0]))
    return found


def series(times, values, **facts):
    """A batch of one key's ticks, all in one part."""
    dates = (ORIGIN * 10**9 + np.rint(np.asarray(times) * 1e9).astype(np.int64)).view("M8[ns]")
    values = np.array(values, float)[:, None]
    return Batch([Ticks("a", np.arange(len(dates)), dates, values, ("value",))], **facts)


def _targets(records):
    """The time that each forecast is for, as a reader of the records would work it out."""
    ahead = np.arange(1, records.forecast.layout.horizon + 1) * records.steps[:, None]
    stepped = ((records.times.view(np.int64) - nanoseconds(0)) / 1e9)[:, None] + ahead
    if records.target_times is None:
        return stepped
    given = (records.target_times - np.datetime64(ORIGIN, "s")) / np.timedelta64(1, "s")
    return np.where(np.isnan(given), stepped, given)


def table(engine, *batches):
    """The records of a key's one channel, in columns. `time` and `last_seen` are in seconds."""
    parts = [records for each in batches for part in engine.process(each) for records in part]
    whole = concatenated(parts)
    forecast = whole.forecast
    return SimpleNamespace(
        time=(whole.times.view(np.int64) - nanoseconds(0)) / 1e9,
        last_seen=(whole.last_seen.view(np.int64) - nanoseconds(0)) / 1e9,
        step=whole.steps,
        targets=_targets(whole),
        filled=whole.filled,
        observed=whole.observed[:, 0],
        value=forecast.value[..., 0],
        width=(forecast.upper - forecast.lower)[..., 0],
        ready=forecast.ready,
        skill=forecast.skill[:, 0],
    )
