"""What alerts tell sinks: an event at each change, and how each rule stands."""

import math
from typing import Literal

import numpy as np
from msgspec import Struct

from ..batch import Times

Time = str | float | None  # RFC 3339, the number of a plain clock, or unknown

_LAST_SECOND = 9.2e9  # a datetime64[ns] ends in 2262


class Event(Struct, frozen=True):
    """An alert has started or ended for one key. What does not apply is None."""

    alert: str
    status: Literal["firing", "resolved"]
    key: str
    channel: str | None
    seq: int  # of the key's latest record
    time: Time
    observed: float | None
    probability: float | None
    expected: Time
    earliest: Time
    latest: Time
    message: str


Placed = tuple[float, Event]  # with the position in its batch of the tick that caused it


class Standing(Struct, frozen=True):
    """How one rule stands for one key. What does not apply is NaN."""

    alert: str
    firing: bool = False
    channel: str | None = None
    probability: float = math.nan
    # When the limit will be crossed: seconds since 1970, or a plain clock's number. See `as_time`.
    expected: float = math.nan
    earliest: float = math.nan
    latest: float = math.nan


def tick_time(times: Times) -> Time:
    """The only one of these, as its record gives it."""
    if times.dtype.kind != "M":
        return as_time(times.item(), dated=False)
    text = str(times.astype("M8[ns]")[0])
    return None if text == "NaT" else text.rstrip("0").rstrip(".") + "Z"


def as_time(seconds: float, *, dated: bool = True) -> Time:
    """As an event gives a time that is an estimate: to the second, unless the clock is a plain number."""
    if not dated:
        return seconds if math.isfinite(seconds) else None
    return f"{np.datetime64(round(seconds), 's')}Z" if abs(seconds) < _LAST_SECOND else None
