"""The rolling window of ticks, which every model reads.

Ticks are stored newest first in a buffer with slack, so the past is always one contiguous slice:
`past(history, c)[k]` is channel c, k ticks ago. Missing ticks hold the value that bridged them.
"""

from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Flags, Floats, Record, Records, records
from ...numerics.compile import inlined, kernel, slicing
from ...numerics.vectors import fill

LONGEST_MEAN = 512
_SLACK = 256
_LONGEST_MENDED = 64
_FORTNIGHT = 14 * 86_400
_SHORTEST_QUARTER = 128  # ticks
_NEAR_ZERO = 0.15  # of the greatest value


class History(NamedTuple):
    values: Floats  # (channels, capacity)
    sums: Floats  # running sums of values - base, from the oldest
    observed: Flags
    filled: Flags  # the caller made the value up, as for a bar with no tick
    raw: Floats  # (window, channels) a ring of the ticks as they came, from which all else can be rebuilt
    extent: Records  # (channels,)
    clock: Records  # (1,) head: the newest tick's index; ticks; slid: at this tick
    window: int


def new_history(channels: int, window: int, horizon: int) -> History:
    shape = channels, max(window, horizon + 64) + LONGEST_MEAN + 1 + _SLACK
    extent = records(
        channels,
        base=float,
        low=float,  # of what was observed
        high=float,
        usual_low=float,  # that every quarter of the window has reached
        usual_high=float,
        earlier=(
            float,
            (2, 2),
        ),  # the low and the high of this fortnight and the last, if the window is shorter
        regime=int,  # the tick of its last break
    )
    extent["earlier"], extent["usual_low"], extent["usual_high"] = (np.inf, -np.inf), np.inf, -np.inf
    clock = records(1, head=int, ticks=int, slid=bool)
    clock["head"] = _SLACK
    raw = np.zeros((window, channels))
    observed, filled = np.zeros(shape, bool), np.zeros(shape, bool)
    return History(np.zeros(shape), np.zeros(shape), observed, filled, raw, extent, clock, window)


def stored_ticks(history: History, times: Floats) -> Floats:
    """The window as marked ticks, oldest first. `times` is a ring beside `history.raw`."""
    head, ticks, _ = history.clock[0].item()
    values = np.column_stack([history.raw, times])
    values = np.roll(values, -ticks, axis=0) if ticks > history.window else values[:ticks]
    return np.hstack([values, history.filled[:, head : head + len(values)].T[::-1]])


@slicing
def past(history: History, c: int) -> Floats:
    return history.values[c, history.clock[0].head :]


@slicing
def past_observed(history: History, c: int) -> Flags:
    return history.observed[c, history.clock[0].head :]


@slicing
def one_column(history: History, c: int) -> History:
    values, sums, observed = history.values[c : c + 1], history.sums[c : c + 1], history.observed[c : c + 1]
    filled, extent = history.filled[c : c + 1], history.extent[c : c + 1]
    return History(values, sums, observed, filled, history.raw, extent, history.clock, history.window)


@inlined
def is_filled(history: History, c: int) -> bool:
    return bool(history.filled[c, history.clock[0].head])


@inlined
def usable_ticks(history: History, c: int) -> int:
    """How far back learning may reach: within the window, and since the channel's last break."""
    return int(min(history.clock[0].ticks - history.extent[c].regime, history.window))


@kernel
def usable_by_all(history: History) -> int:
    ticks = history.window
    for c in range(len(history.extent)):
        ticks = min(ticks, usable_ticks(history, c))
    return ticks


@inlined
def mean_offset(history: History, c: int, age: int, length: int) -> float:
    """The mean of the `length` values up to `age` ticks ago, less the value then."""
    at = np.uint64(history.clock[0].head + age)
    total = history.sums[c, at] - history.sums[c, at + np.uint64(length)]
    return float(total * (1 / length) - (history.values[c, at] - history.extent[c].base))


@inlined
def bounds(history: History, c: int) -> tuple[float, float]:
    """What no free run may pass: the window's range, and as much again on either side."""
    extent = history.extent[c]
    span = extent.high - extent.low
    return extent.low - span, extent.high + span


@inlined
def known_range(extent: Record) -> tuple[float, float]:
    """The window's range, and that of the weeks before it: a Monday's window may hold only a weekend."""
    low = min(extent.low, min(extent.earlier[0, 0], extent.earlier[1, 0]))
    return low, max(extent.high, max(extent.earlier[0, 1], extent.earlier[1, 1]))


@inlined
def likely_range(extent: Record) -> tuple[float, float]:
    """The known range, and as much more as its ends have varied.

    Values that keep nearing zero and never pass it are unlikely to, and the same goes for 100%.
    """
    low, high = known_range(extent)
    least, most = low - (extent.usual_low - low), high + (high - extent.usual_high)
    if low < 0:
        return least, most
    return max(least, 0.0) if extent.usual_low < _NEAR_ZERO * high else least, high if high in (
        1.0,
        100.0,
    ) else most


@inlined
def remember_range(history: History, c: int, seconds: float) -> None:
    """`seconds` is the step, or 0 if that is not known."""
    extent = history.extent[c]
    if not 0 < seconds * history.window < _FORTNIGHT:
        return
    if history.clock[0].ticks % int(_FORTNIGHT / seconds) == 0:
        extent.earlier[1, 0], extent.earlier[1, 1] = extent.earlier[0, 0], extent.earlier[0, 1]
        extent.earlier[0, 0], extent.earlier[0, 1] = extent.low, extent.high
    extent.earlier[0, 0] = min(extent.earlier[0, 0], extent.low)
    extent.earlier[0, 1] = max(extent.earlier[0, 1], extent.high)


@inlined
def open_tick(history: History, tick: Floats) -> None:
    """Make room for one more tick.

    A tick is a value for each column. Its time may follow. A *marked* tick has its time or NaN, and
    then a 1 for each column that was filled in, or a 0.
    """
    clock, width = history.clock[0], len(history.values)
    clock.slid = clock.head == 0
    if clock.slid:
        _slide(history)
    row = np.uint64(clock.ticks) % np.uint64(history.window)
    clock.head -= 1
    clock.ticks += 1
    for c in range(width):
        history.raw[row, c] = tick[c]
        history.filled[c, clock.head] = len(tick) > width + 1 and tick[width + 1 + c] > 0


@inlined
def store(history: History, c: int, value: float, observed: bool) -> None:
    head, extent = history.clock[0].head, history.extent[c]
    history.values[c, head] = value
    history.sums[c, head] = history.sums[c, head + 1] + (value - extent.base)
    history.observed[c, head] = observed
    if observed:
        extent.low, extent.high = min(extent.low, value), max(extent.high, value)


@kernel
def shift(history: History, c: int, start: int, jump: float) -> None:
    """Add `jump` to every tick from `start` ticks ago backwards."""
    values = past(history, c)[start:]
    for i in range(len(values)):
        values[i] += jump
    for fortnight in range(2):
        for end in range(2):
            history.extent[c].earlier[fortnight, end] += jump
    _measure(history, c)


@kernel
def mend(history: History, c: int, gap: int) -> None:
    """The newest tick ended a gap. The more often ticks are missing, the more it becomes a straight line.

    Nothing else would correct the forecasts that bridge a phase at which the channel is never seen.
    """
    values, observed, seen = past(history, c), past_observed(history, c), 0
    recent = min(history.clock[0].ticks - gap - 1, _LONGEST_MENDED)
    if gap > _LONGEST_MENDED or recent < 1:
        return
    for age in range(gap + 1, gap + 1 + recent):
        seen += observed[age]
    sums, pull = history.sums[c, history.clock[0].head :], 1 - (seen / recent) ** 3
    for age in range(gap, -1, -1):
        line = values[0] + (values[gap + 1] - values[0]) * (age / (gap + 1))
        values[age] += pull * (line - values[age])
        sums[age] = sums[age + 1] + (values[age] - history.extent[c].base)


@kernel
def restate(history: History, c: int, start: int, value: float) -> None:
    """Set every tick from `start` ticks ago backwards to `value`, and bring the sums up to date."""
    fill(past(history, c)[start:], value)
    _measure(history, c)


@kernel
def _slide(history: History) -> None:
    history.clock[0].head = _SLACK
    for c in range(len(history.values)):
        values, observed, filled = history.values[c], history.observed[c], history.filled[c]
        for i in range(len(values) - _SLACK - 1, -1, -1):
            source = np.uint64(i)
            values[source + np.uint64(_SLACK)] = values[source]
            observed[source + np.uint64(_SLACK)] = observed[source]
            filled[source + np.uint64(_SLACK)] = filled[source]
        _measure(history, c)


@kernel
def _measure(history: History, c: int) -> None:
    """Sum afresh about the newest value, so that neither an offset nor a long run costs precision."""
    values, observed, extent = past(history, c), past_observed(history, c), history.extent[c]
    sums = history.sums[c, history.clock[0].head :]
    base, total, low, high = values[0], 0.0, np.inf, -np.inf
    quarter = max(min(history.clock[0].ticks, len(values)) // 4, _SHORTEST_QUARTER)
    extent.usual_low, extent.usual_high = -np.inf, np.inf
    for part in range(3, -1, -1):
        least, most = np.inf, -np.inf
        for i in range((len(values) if part == 3 else (part + 1) * quarter) - 1, part * quarter - 1, -1):
            at = np.uint64(i)
            total += values[at] - base
            sums[at] = total
            if observed[at]:
                least, most = min(least, values[at]), max(most, values[at])
        low, high = min(low, least), max(high, most)
        extent.usual_low, extent.usual_high = max(extent.usual_low, least), min(extent.usual_high, most)
    extent.base = base
    if low <= high:
        extent.low, extent.high = low, high
