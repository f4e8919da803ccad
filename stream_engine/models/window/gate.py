"""What becomes of each value: it is learnt, bridged as missing, or held out as an outlier.

A channel's scale is its peak: the largest recent step or Kalman innovation. An innovation several peaks
large is an outlier. Two in a row are a new level, and the past moves to meet it. Outliers raise the peak,
so those that keep coming are learnt in the end. But one exact value that repeats, in a channel that does not
repeat itself, is more likely a fault code or a dropout, and has to last longer. So does a zero that lies more
than a peak below all else.
"""

import numpy as np

from ...numerics import kalman
from ...numerics.arrays import Record, Records, records
from ...numerics.compile import allocating, inlined
from ...numerics.vectors import median
from ..settings import LARGEST
from . import filter as filtering
from .calendar import SHORTEST_STEP
from .history import History, past, past_observed, restate

SETTLING = 16  # values that a channel needs before it has a scale
MISSING, LEARNT, OUTLIER, SHIFTED = range(4)

_PEAKS = 4.0
_PEAK_TICKS, _PEAK_SECONDS = 1024, 14 * 86_400  # its memory: Monday's start is no outlier after a weekend
_LONGEST_BURST = 256  # ticks within which a shift is undone if the old level returns
_STICKY = 0.2  # a channel repeats itself if this share of its steps are zero
_STUCK = 4  # ticks that make a repeated value a new level
_FAR, _STUCK_FAR, _STUCK_SECONDS = 10, 12, 8 * 3600  # the same if it is this many ranges away; and its time
_UNSETTLED = 12  # ticks after a jump in which the old level may yet return
_GLITCH = 256.0  # a lone spike of this many peaks is never signal


def new_gates(channels: int, closed: bool) -> Records:
    """A gate that is not `closed` takes every value for a true one."""
    gates = records(
        channels,
        last=float,  # the last value that was learnt
        latest=float,  # the last value, outlier or not
        highest=float,  # of all values
        peak=float,
        first_step=float,  # the mean step among the first values
        jump=float,  # the innovation of the latest outlier
        moved=float,  # the latest shift of the past, while it may yet be undone; from what level, and when
        moved_from=float,
        moved_at=int,
        seen=int,
        gap=int,  # ticks since `last`
        bridged=int,  # ticks since the forecast that bridges the gap was made
        verdict=int,
        repeats=float,  # the share of steps that are zero
        stuck=int,  # times in a row that the latest outlier has come
        closed=bool,
        suspect=bool,  # the latest value was an outlier
        lasting=bool,  # the outlier before it proved to be a new level
    )
    gates["last"] = gates["latest"] = np.nan
    gates["closed"], gates["highest"] = closed, -np.inf
    return gates


@inlined
def admit(gate: Record, filtered: Record, value: float, extent: Record, seconds: float) -> None:
    """Advance the filter by one tick, judge the value, and let the filter learn it if it passes."""
    present = abs(value) <= LARGEST
    if gate.seen == 0:
        filtering.start(filtered, value if present else 0.0)
    kalman.predict(filtered)
    gate.verdict = _judge(gate, filtered, value, extent, seconds) if present else MISSING
    gate.latest = value if present else gate.latest
    gate.highest = max(gate.highest, value) if present else gate.highest
    if gate.verdict == SHIFTED:
        filtered.mean[0] = value
    if is_learnt(gate):
        kalman.correct(filtered, filtered.observation, filtered.noise, value)
        gate.repeats += ((value == gate.last) + 1e-100 - gate.repeats) / min(gate.seen + 1, 256)
        gate.last, gate.seen, gate.gap = value, gate.seen + 1, 0
    else:
        gate.gap += 1


@inlined
def is_learnt(gate: Record) -> bool:
    return bool(gate.verdict == LEARNT or gate.verdict == SHIFTED)


@inlined
def _judge(gate: Record, filtered: Record, value: float, extent: Record, seconds: float) -> int:
    if gate.seen < SETTLING or not gate.closed:
        return LEARNT
    innovation = value - filtered.mean[0]
    size, step = abs(innovation) / filtering.spread(filtered), abs(value - gate.last)
    if gate.peak == 0 and step > 0 and not gate.suspect:
        # A flat channel has no scale until it has moved twice.
        gate.peak = min(size, abs(gate.jump))
    span, dropout = extent.high - extent.low, value == 0 and extent.low > gate.peak > 0
    repeated = gate.suspect and value == gate.latest
    gate.stuck = gate.stuck + 1 if repeated else 1
    if repeated and span > 0:
        far = abs(gate.jump) > _FAR * span
        patience = max(_STUCK_FAR, _STUCK_SECONDS / seconds if seconds >= 1 else 0) if far else _STUCK
        if gate.stuck < patience and (far or dropout or gate.repeats < _STICKY):
            gate.jump = innovation
            return OUTLIER
    elif min(size, step) <= _PEAKS * gate.peak and not dropout:
        if gate.suspect:
            gate.suspect = gate.lasting = False
            gate.peak *= _PEAKS if abs(gate.jump) < _GLITCH * gate.peak else 1.0
        if step > 0:
            memory = max(_PEAK_TICKS, _PEAK_SECONDS / seconds if seconds >= SHORTEST_STEP else 0)
            gate.peak = max(gate.peak * (1 - 1 / memory), size, step if gate.gap == 0 else 0.0)
        return LEARNT

    confirmed = gate.suspect and innovation * gate.jump > 0
    if gate.suspect:
        gate.peak *= _PEAKS**2
    gate.jump, gate.suspect = innovation, not confirmed
    gate.lasting |= confirmed
    return SHIFTED if confirmed else OUTLIER


@allocating
def settle(gate: Record, filtered: Record, history: History, c: int) -> None:
    """Give a channel its first scale, and drop outliers among its first values."""
    values, observed = past(history, c), past_observed(history, c)
    sample, count, oldest = np.zeros(SETTLING), 0, 0
    for age in range(history.window):
        if observed[age] and count < SETTLING:
            sample[count], count, oldest = values[age], count + 1, age
    centre = median(sample[:count])
    for i in range(count):
        sample[i] = abs(sample[i] - centre)
    # Of values that are mostly equal, only one that dwarfs the others that differ is an outlier.
    limit = 50 * (median(sample[:count]) or sample[count - 2]) if gate.closed else np.inf

    previous, travelled = centre, 0.0
    for age in range(oldest, -1, -1):
        if not (observed[age] and abs(values[age] - centre) <= limit):
            values[age], observed[age] = previous, False
        step = abs(values[age] - previous) if age < oldest else 0.0
        gate.peak, travelled, previous = max(gate.peak, step), travelled + step, values[age]
    gate.last = previous
    restate(history, c, oldest + 1, centre)
    filtering.replay(filtered, values[: oldest + 1], observed)
    gate.first_step = travelled / max(count - 1, 1)


@inlined
def take_shift(gate: Record, extent: Record, value: float, before: float, now: int) -> float:
    """How far the past must move to meet a value that was learnt after `before`. Mostly zero."""
    back = abs(value - gate.moved_from) < abs(gate.moved) / 4 and now - gate.moved_at < _LONGEST_BURST
    if gate.verdict == SHIFTED:
        # Only a jump that dwarfs the window can be told from a swing back within it.
        far = abs(gate.jump) > (extent.high - extent.low) / 2 and not back
        gate.moved, gate.moved_from, gate.moved_at = gate.jump * far, before, now
        return float(gate.jump)
    jump = -gate.moved if back else 0.0
    gate.moved += jump
    return float(jump)


@inlined
def other_level(gate: Record, now: int) -> tuple[float, float]:
    """While a jump is unsettled: how far it moves the forecast, and how far the other outcome is from that.

    An outlier is expected to last or to pass as the previous one did, unless it is stuck.
    """
    if gate.suspect:
        return (gate.jump, -gate.jump) if gate.lasting and gate.stuck < 2 else (0.0, gate.jump)
    fading = 2 * (1 - (now - gate.moved_at) / _UNSETTLED)
    return 0.0, -gate.moved * min(max(fading, 0.0), 1.0)
