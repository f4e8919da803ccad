"""Trends toward a limit at every time scale, and whether the channel's past says that they will stop short.

Values are signed so that the limit is above. Each *scale* keeps the highs of its last bars, and each has bars
about twice as long as the one before. A cycle that is shorter than a bar does not show in them, so a disk
that is cleaned every night has a trend at the coarse scales only if its peaks grow.

A *rise* begins when a scale's highs have climbed steadily, and ends when they stop. It is carried on as a
random walk with drift. Rises that have ended are the *precedents*: a freezer's defrost is no news while it is
no longer and no higher than the earlier ones.
"""

import math

import numpy as np

from ...models.crossing import chance_below
from ...models.settings import READY_AFTER
from ...numerics.arrays import Floats, Record, Records, records
from ...numerics.compile import inlined, kernel

_DAY = 86_400.0
# In step with days and weeks, so that each bar has as many nights and weekends as the next.
_LENGTHS = _DAY * np.r_[2.0 ** np.arange(-40, 2), 3.5 * 2.0 ** np.arange(12)]
_MOST_SCALES = 20
_BRIEFEST = (
    600.0  # seconds, or a twelfth of the rule's span: a briefer rise is an open door, or a file copied
)
_BARS, _FEWEST = 16, 4  # that a scale keeps; and the fewest steps between them that make a rise
_STEADY, _UNSTEADY = 2.8, 1.3  # the drift in standard errors, for a rise to begin and to end
_FASTER = 2.0  # a slope this many times another is a new trend
_EASED = 0.75  # and one under this share of another has left it behind
_PRECEDENTS, _ALIKE = 24, 5  # that a scale keeps; and of one size, so that rare kinds are not crowded out
_REACH, _LEAST_REACH = (
    16.0,
    3.0,
)  # how many times its own length a rise is carried on: the first, and a usual one
_YOUNG_REACH, _EVIDENT = 2.0, 2.0  # the same on a young stream; and the standard errors that earn each length
_FAMILIAR = 2  # precedents at one scale that have reached a value
_NEIGHBOURS = 3  # scales on each side, whose precedents count
_LONGER, _SLOWER = (
    1.4,
    0.5,
)  # a rise is unlike a precedent once it has lasted this much longer, or at this pace
_DOUBT = 0.05  # the least relative error of a slope
_ROUNDING = 1 + 1e-15  # a time that is just on a bar's edge belongs to the new bar


def new_scales(within: float) -> Records:
    lengths = _LENGTHS[(_briefest(within) / (2 * _FEWEST) < _LENGTHS) & (within >= _LENGTHS)][-_MOST_SCALES:]
    bars, precedents = (float, _BARS + 1), (float, _PRECEDENTS)
    scales = records(
        len(lengths),
        length=float,
        ends=float,  # the open bar, which is the first of these. The rest are closed, and the newest is next
        highs=bars,
        high_times=bars,
        lows=bars,
        low_times=bars,
        closed=int,  # in all
        roughness=float,  # the usual size of a bar's step, less the step before
        rising=bool,
        base=float,  # of the rise: where and when it began, and where and when it last kept up
        began=float,
        top=float,
        top_time=float,
        lull=float,  # its longest pause
        span=float,  # of its fit: the time covered, the slope, a bar's standard deviation about that,
        slope=float,
        spread=float,
        evidence=float,  # the drift in standard errors,
        depth=float,  # and how far under the line of highs the values usually go
        peaks=precedents,
        heights=precedents,
        durations=precedents,
        ended=precedents,  # their order, from 1
        endings=int,
    )
    scales["length"], scales["ends"] = lengths, -np.inf
    return scales


@inlined
def _briefest(within: float) -> float:
    return min(_BRIEFEST, within / 12)


@inlined
def bar_end(time: float, length: float) -> float:
    return float(np.floor(time / length * _ROUNDING) + 1) * length


@inlined
def is_past(time: float, end: float) -> bool:
    return time * _ROUNDING >= end if time > 0 else time >= end


@inlined
def observe(scales: Records, time: float, value: float, spacing: float) -> bool:
    """Returns whether any scale is rising."""
    rising = False
    for k in range(len(scales)):
        scale = scales[k]
        if 2 * scale.length <= spacing and k + 1 < len(scales):  # the next has a bar for each tick too
            scale.rising, scale.closed, scale.ends = False, 0, -np.inf
            continue
        if is_past(time, scale.ends):
            if scale.ends > -np.inf:
                _close(scale)
            scale.ends, scale.highs[0], scale.lows[0] = bar_end(time, scale.length), -np.inf, np.inf
        if value > scale.highs[0]:
            scale.highs[0], scale.high_times[0] = value, time
        if value <= scale.lows[0]:
            scale.lows[0], scale.low_times[0] = value, time
        rising |= scale.rising
    return rising


@kernel
def _close(scale: Record) -> None:
    highs, times, lows, low_times = scale.highs, scale.high_times, scale.lows, scale.low_times
    for n in range(_BARS, 0, -1):
        highs[n], times[n], lows[n], low_times[n] = highs[n - 1], times[n - 1], lows[n - 1], low_times[n - 1]
    scale.closed += 1
    if scale.closed > 2:
        bend = abs(highs[1] - 2 * highs[2] + highs[3])
        bend = min(bend, 3 * scale.roughness) if scale.closed > 2 + _FEWEST and scale.roughness else bend
        scale.roughness += (bend - scale.roughness) / min(scale.closed - 2, 2 * _BARS)
    if scale.rising:
        _follow(scale)
    if scale.closed <= _FEWEST or highs[1] <= max(highs[2], highs[3]):
        return
    steps = _steadiest(scale)
    if steps:
        slope = (highs[1] - highs[1 + steps]) / (times[1] - times[1 + steps])
        current = highs[1] - highs[2] > slope * (times[1] - times[2]) / 4
        if current and (not scale.rising or slope > _FASTER * scale.slope):
            _begin(scale, steps)


@kernel
def _steadiest(scale: Record) -> int:
    """Over how many steps the highs have climbed most steadily, or 0 if they have not."""
    highs, times = scale.highs, scale.high_times
    best, most, squares, products, spans = 0, 0.0, 0.0, 0.0, 0.0
    for steps in range(1, min(scale.closed, _BARS)):
        change, span = highs[steps] - highs[steps + 1], times[steps] - times[steps + 1]
        squares, products, spans = squares + change * change, products + change * span, spans + span * span
        rise = highs[1] - highs[steps + 1]
        if steps >= _FEWEST and rise > 0 and change > 0:
            slope = rise / (times[1] - times[steps + 1])
            residue = max(squares - 2 * slope * products + slope * slope * spans, 1e-4 * squares)
            evidence = rise * rise / (_variance(scale, residue, steps) * steps)  # Student's t, squared
            if evidence > max(0.7 * most, _STEADY**2):
                best, most = steps, max(most, evidence)
    return best


@inlined
def _variance(scale: Record, squares: float, steps: int) -> float:
    """Of a step about the drift. Noise can be even for a few steps, so the usual roughness counts too."""
    return float((squares + _FEWEST * 0.8 * scale.roughness**2) / (steps - 1 + _FEWEST))


@kernel
def _begin(scale: Record, steps: int) -> None:
    highs, times = scale.highs, scale.high_times
    scale.base = scale.top = highs[1 + steps]
    scale.began = scale.top_time = times[1 + steps]
    scale.rising, scale.lull = True, 0.0
    _fit(scale)
    for n in range(steps, 0, -1):
        _keeps_up(scale, highs[n], times[n])


@inlined
def _keeps_up(scale: Record, high: float, time: float) -> bool:
    waited = time - scale.top_time
    if high - scale.top <= scale.slope * waited / 4:
        return False
    scale.top, scale.top_time, scale.lull = high, time, max(scale.lull, min(waited, 4 * scale.length))
    return True


@kernel
def _follow(scale: Record) -> None:
    high, time = scale.highs[1], scale.high_times[1]
    if _keeps_up(scale, high, time):
        _fit(scale)
    if time - scale.top_time > 2 * scale.lull + scale.length or scale.evidence < _UNSTEADY:
        scale.rising = False
        _remember(scale)


@kernel
def _fit(scale: Record) -> None:
    """To the rise's newest bars."""
    highs, times, last = scale.highs, scale.high_times, min(scale.closed, _BARS)
    while last > 3 and times[last] < scale.began:
        last -= 1
    scale.span = times[1] - times[last]
    scale.slope = slope = (highs[1] - highs[last]) / scale.span
    squares = deepest = scale.depth = 0.0
    for n in range(1, last):
        squares += (highs[n] - highs[n + 1] - slope * (times[n] - times[n + 1])) ** 2
        depth = highs[n] + slope * (scale.low_times[n] - times[n]) - scale.lows[n]
        deepest, scale.depth = max(deepest, depth), max(scale.depth, min(deepest, depth))  # once is not usual
    scale.spread = math.sqrt(_variance(scale, squares, last - 1))
    scale.evidence = slope * scale.span / (scale.spread * math.sqrt(last - 1) + 1e-300)


@kernel
def _remember(scale: Record) -> None:
    peak = scale.top
    for n in range(min(scale.closed, _BARS)):  # a bar that did not keep up may yet have been higher
        if scale.high_times[n + 1] > scale.top_time:
            peak = max(peak, scale.highs[n + 1])
    height, duration = peak - scale.base, scale.top_time - scale.began
    oldest, oldest_alike, alike = 0, -1, 0
    for n in range(_PRECEDENTS):
        if scale.ended[n] < scale.ended[oldest]:
            oldest = n
        if 0.6 < scale.heights[n] / height < 1.6 and 0.6 < scale.durations[n] / duration < 1.6:
            alike += 1
            if oldest_alike < 0 or scale.ended[n] < scale.ended[oldest_alike]:
                oldest_alike = n
    place = oldest_alike if alike >= _ALIKE else oldest
    scale.endings += 1
    scale.peaks[place], scale.heights[place], scale.durations[place] = peak, height, duration
    scale.ended[place] = scale.endings


@kernel
def foresee(
    scales: Records,
    time: float,
    value: float,
    limit: float,
    within: float,
    score: float,
    seen: int,
    outlook: Floats,
) -> None:
    """Write the probability of passing the limit, and the expected, earliest and latest times.

    The coarsest rise has seen the most. A finer one takes its place if it is much faster, or has itself been
    measured over as long as it has yet to go. One that is steadier may see a little further. One that has
    been slower for a week shows that the growth is easing off.
    """
    slope = evidence = pace = outlook[0] = 0.0
    for k in range(len(scales) - 1, -1, -1):
        scale = scales[k]
        if not scale.rising or time - scale.began < _briefest(within):
            continue
        if seen < READY_AFTER and scale.span < _DAY:  # any first morning looks like a trend
            continue
        line = scale.top + scale.slope * (time - scale.top_time)
        shortfall = line - scale.depth - value
        if shortfall > 3 * min(scale.spread, scale.roughness) + 0.15 * scale.slope * min(within, scale.span):
            continue  # it has been emptied, or has stopped, and its bars do not show that yet
        level = max(line - max(shortfall, 0.0), value)
        wait = max((limit - level) / scale.slope, min((limit - value) / scale.slope, scale.length / 2), 1e-9)
        faster = scale.slope > _FASTER * slope
        if scale.slope < _EASED * pace and scale.span >= max(within / 4, 7 * _DAY):
            outlook[0] = 0.0
        elif not faster and wait > scale.span * (_LEAST_REACH if scale.evidence > evidence else 1.0):
            continue
        slope, evidence = max(slope, scale.slope), max(evidence, scale.evidence)
        if faster and wait > 4 * within:
            continue
        trust, reach = _weigh_precedents(scales, k, level, limit, within)
        reach = min(reach, max(scale.evidence / _EVIDENT, 1.0))
        if scale.span < _DAY and scale.closed < 4 * _BARS:  # it may be the first half of a cycle
            reach = min(reach, _YOUNG_REACH)
        bars, ahead = wait / scale.length, wait / scale.span
        noise = scale.spread / (scale.slope * wait)
        doubt = min(
            math.sqrt(noise**2 * bars * (1 + ahead) + _DOUBT**2 * (1 + ahead / 4)), 1.0
        )  # of log(wait)
        chance = trust * chance_below(math.log(within / wait) / doubt) / (1 + (ahead / reach) ** 6)
        if chance > outlook[0] or (trust == 1 and not faster and ahead <= 1):
            stretch, pace = math.exp(score * doubt), scale.slope
            outlook[0], outlook[1] = chance, time + wait
            outlook[2], outlook[3] = time + wait / stretch, time + wait * stretch


@kernel
def is_familiar(scales: Records, value: float) -> bool:
    """Whether earlier rises have come this high, and ended."""
    for k in range(len(scales)):
        reached = 0
        for n in range(min(scales[k].endings, _PRECEDENTS)):
            reached += scales[k].peaks[n] >= value
        if reached >= _FAMILIAR:
            return True
    return False


@kernel
def _weigh_precedents(
    scales: Records, k: int, level: float, limit: float, within: float
) -> tuple[float, float]:
    """The chance that scale k's rise goes on to the limit, and its reach in its own lengths.

    A precedent speaks against it if it had a like pace and was not much briefer, and if either its peak or
    its height would stop this one short of the limit and has not been well passed. A ragged rise is noticed
    at one scale or another, so the neighbours' precedents count too.
    """
    rise, comparable, doubts = scales[k], 0, 0.0
    duration, height = rise.top_time - rise.began, level - rise.base
    pace = (rise.top - rise.base) / duration
    for other in range(max(k - _NEIGHBOURS, 0), min(k + _NEIGHBOURS + 1, len(scales))):
        scale, large, against = scales[other], 0, 0.0
        for n in range(min(scale.endings, _PRECEDENTS)):
            earlier, lasted = scale.heights[n], scale.durations[n]
            large += earlier > height / 3
            if duration < _LONGER * lasted + rise.length and _SLOWER * earlier < pace * lasted < 6 * earlier:
                for stop in (scale.peaks[n], rise.base + earlier):
                    if stop < limit and level < stop + min(earlier, limit - stop) / 3:
                        # A long rise, or a close one, may have been ended by hand, on an alert.
                        answered = lasted > max(0.6 * within, _DAY) or limit - stop < 0.3 * earlier
                        against += 1.0 if answered else 2.0
                        break
        comparable = max(comparable, large)
        doubts = max(doubts, against + 0.5 * max(large - against, 0.0) * (against > 0))
        if doubts >= 2:
            return 0.02, _LEAST_REACH
    return 0.8 if doubts else 1.0, max(_REACH / (1 + comparable), _LEAST_REACH)
