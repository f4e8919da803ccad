"""What becomes of each value: it is learnt, bridged as missing, or held out as an outlier.

A channel's scale is its peak: the largest recent step or Kalman innovation. An innovation several peaks
large is an outlier. Two in a row are a new level, and the past moves to meet it. Outliers raise the peak,
so those that keep coming are learnt in the end.
"""

import numpy as np

from ..numerics import kalman
from ..numerics.arrays import Record, Records, records
from ..numerics.jit import allocating, inlined
from ..numerics.vectors import median
from . import history as window
from . import trend as filtering
from .history import History

LARGEST = 1e100  # anything larger is a sentinel, and its square would overflow: it counts as missing
SETTLING = 16  # values that a channel needs before it has a scale
MISSING, LEARNT, OUTLIER, SHIFTED = range(4)

_PEAKS = 4.0
_PEAK_DECAY = 1 - 1 / 1024
_GLITCH = 256.0  # a lone spike of this many peaks is never signal


def new_gates(channels: int, closed: bool) -> Records:
    """A gate that is not `closed` takes every value for a true one."""
    gates = records(
        channels,
        last=float,  # the last value that was learnt
        latest=float,  # the last value, outlier or not
        highest=float,  # of all values
        peak=float,
        jump=float,  # the innovation of the latest outlier
        moved=float,  # the latest shift of the past, while it may yet be undone; from what level, and when
        moved_from=float,
        moved_at=int,
        seen=int,
        gap=int,  # ticks since `last`
        bridged=int,  # ticks since the forecast that bridges the gap was made
        verdict=int,
        closed=bool,
        suspect=bool,  # the latest value was an outlier
        lasting=bool,  # the outlier before it proved to be a new level
    )
    gates["last"] = gates["latest"] = np.nan
    gates["closed"], gates["highest"] = closed, -np.inf
    return gates


@inlined
def admit(gate: Record, trend: Record, value: float) -> None:
    """Advance the filter by one tick, judge the value, and let the filter learn it if it passes."""
    present = abs(value) <= LARGEST
    if gate.seen == 0:
        filtering.start(trend, value if present else 0.0)
    kalman.predict(trend)
    gate.latest = value if present else gate.latest
    gate.highest = max(gate.highest, value) if present else gate.highest
    gate.verdict = _judge(gate, trend, value) if present else MISSING
    if gate.verdict == SHIFTED:
        trend.mean[0] = value
    if is_learnt(gate):
        kalman.correct(trend, trend.observation, trend.noise, value)
        gate.last, gate.seen, gate.gap = value, gate.seen + 1, 0
    else:
        gate.gap += 1


@inlined
def is_learnt(gate: Record) -> bool:
    return bool(gate.verdict == LEARNT or gate.verdict == SHIFTED)


@inlined
def _judge(gate: Record, trend: Record, value: float) -> int:
    if gate.seen < SETTLING or not gate.closed:
        return LEARNT
    innovation = value - trend.mean[0]
    size, step = abs(innovation) / filtering.spread(trend), abs(value - gate.last)
    if gate.peak == 0 and step > 0 and not gate.suspect:
        # A flat channel has no scale until it has moved twice.
        gate.peak = min(size, abs(gate.jump))
    if min(size, step) <= _PEAKS * gate.peak:
        if gate.suspect:
            gate.suspect = gate.lasting = False
            gate.peak *= _PEAKS if abs(gate.jump) < _GLITCH * gate.peak else 1.0
        if step > 0:
            gate.peak = max(gate.peak * _PEAK_DECAY, size, step if gate.gap == 0 else 0.0)
        return LEARNT

    confirmed = gate.suspect and innovation * gate.jump > 0
    if gate.suspect:
        gate.peak *= _PEAKS**2
    gate.jump, gate.suspect = innovation, not confirmed
    gate.lasting |= confirmed
    return SHIFTED if confirmed else OUTLIER


@allocating
def settle(gate: Record, trend: Record, history: History, c: int) -> float:
    """Give a channel its first scale, and drop outliers among its first values. Returns its mean step."""
    values, observed = window.past(history, c), window.past_observed(history, c)
    sample, count, oldest = np.zeros(SETTLING), 0, 0
    for age in range(history.window):
        if observed[age] and count < SETTLING:
            sample[count], count, oldest = values[age], count + 1, age
    centre = median(sample[:count])
    for i in range(count):
        sample[i] = abs(sample[i] - centre)
    limit = 50 * median(sample[:count]) if gate.closed else np.inf

    previous, travelled = centre, 0.0
    for age in range(oldest, -1, -1):
        if not (observed[age] and abs(values[age] - centre) <= limit):
            values[age], observed[age] = previous, False
        step = abs(values[age] - previous) if age < oldest else 0.0
        gate.peak, travelled, previous = max(gate.peak, step), travelled + step, values[age]
    gate.last = previous
    window.restate(history, c, oldest + 1, centre)
    filtering.replay(trend, values[: oldest + 1], observed)
    return travelled / max(count - 1, 1)
