"""Tells a closure, such as a night or a weekend, from a dropout: it comes again at the same local time.

It must come on two days or in two weeks running, and last from an hour to `LONGEST`. A dropout in opening
hours is still bridged, and a closure is forgotten when ticks come in it.

Times are seconds since 1970 in UTC. `own` is a clock's or bars' record, which has the `FIELDS`.
"""

import math
from typing import Any

import numpy as np

from ...models.window.calendar import DAY, WEEK
from ...numerics.arrays import Floats, Record
from ...numerics.compile import kernel
from .edges import offset_at

_KEPT = 6
LONGEST = 4.5 * DAY
FIELDS: dict[str, Any] = {
    # Recent silences, on the local clock. One that has come again has a period, and is a closure.
    "silence_start": (float, _KEPT),
    "silence_length": (float, _KEPT),
    "silence_period": (float, _KEPT),
    "closes": bool,  # some silence has a period
}


@kernel
def judge(own: Record, zone: Floats, start: float, end: float, step: float) -> tuple[int, int]:
    """Take a silence. Returns how many of its steps were closed, and the steps of a newly found closure."""
    shortest = max(3600.0, 1.5 * step, min(3.5 * step, DAY / 2))  # dropouts of fewer steps recur by chance
    if step > DAY or not shortest <= end - start <= LONGEST:
        return 0, 0
    steps = round((end - start) / step)
    start, end = start + offset_at(zone, start), end + offset_at(zone, end)
    slack = max(step / 2, _raggedness(end - start))
    opened = _open_time(own, start, end, slack) if own.closes else end - start
    if own.closes and opened <= slack:
        return steps, 0
    oldest = 0
    for j in range(_KEPT):
        period = _period(own, j, start, end - start, slack)
        if period:
            own.silence_length[j] = min(own.silence_length[j], end - start)
            own.silence_start[j], own.silence_period[j], own.closes = start, period, True
            return steps, round(own.silence_length[j] / step)
        if (own.silence_period[j], own.silence_start[j]) < (
            own.silence_period[oldest],
            own.silence_start[oldest],
        ):
            oldest = j
    own.silence_start[oldest], own.silence_length[oldest], own.silence_period[oldest] = start, end - start, 0
    return round((end - start - opened) / step), 0


@kernel
def attend(own: Record, zone: Floats, time: float, step: float) -> float:
    """The step from `time` has a tick, so no closure holds it. Returns when the next closure begins."""
    offset, own.closes = offset_at(zone, time), False
    middle = time + offset + step / 2
    for j in range(_KEPT):
        period, length = own.silence_period[j], own.silence_length[j]
        edge = _raggedness(length)
        if period and edge < (middle - own.silence_start[j]) % period < length - edge:
            own.silence_start[j] = own.silence_length[j] = own.silence_period[j] = 0
        own.closes |= own.silence_period[j] > 0
    return _next_closure(own, middle)[0] - offset


@kernel
def _raggedness(length: float) -> float:
    """How far a closure's ends may vary, as the first and last trades of a day do."""
    return min(length / 50, 900.0)


@kernel
def _period(own: Record, j: int, start: float, length: float, slack: float) -> float:
    """With which an earlier silence has come again, or 0. A weekend is a night and whole days."""
    since, earlier = start - own.silence_start[j], own.silence_length[j]
    if own.silence_period[j] or not earlier:
        return 0.0
    same_hours = (since + slack) % DAY <= 2 * slack and (length - earlier + slack) % DAY <= 2 * slack
    if same_hours and min(length, earlier) < DAY - slack and 0 < since - earlier < DAY:
        return DAY
    return WEEK if abs(since - WEEK) <= slack and abs(length - earlier) <= slack else 0.0


@kernel
def _open_time(own: Record, start: float, end: float, slack: float) -> float:
    """For a key that closes daily, whole days with no tick are holidays, and do not count."""
    opened, time, daily = 0.0, start, DAY
    while time < end:
        closing, opening = _next_closure(own, time)
        opened, time = opened + max(min(closing, end) - time, 0.0), opening
    for j in range(_KEPT):
        daily -= own.silence_length[j] * (own.silence_period[j] == DAY)
    return max((opened + slack) % daily - slack, 0.0) if slack < daily < DAY < end - start else opened


@kernel
def _next_closure(own: Record, local: float) -> tuple[float, float]:
    """The start and end of the one under way, or else of the next."""
    first, end = math.inf, math.inf
    for j in range(_KEPT):
        period = own.silence_period[j]
        if period:
            ended = local + 1 - own.silence_start[j] - own.silence_length[j]
            start = own.silence_start[j] + (np.floor(ended / period) + 1) * period
            if start < first:
                first, end = start, start + own.silence_length[j]
    return first, end
