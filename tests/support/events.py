"""Batches built by hand, with times in seconds after a round moment, and the bars that come of them."""

import math

import numpy as np

from stream_engine.engine.batch import Batch, Ticks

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
