"""Whether a channel behaves as it has not before: the compiled half of the rule `anomaly`.

Each value gives a few *signals*, such as its height, its roughness and its distance from the same hour of
past days. A signal is unusual when it beats its own record by a margin:

    limit  = record + max((share × (record - mean) + noises × noise) × caution, wandering)
    record = max(recent peaks, min(highest, twice + 0.35 × (twice - mean)))

`twice` is the height that the signal has reached on two occasions, so a lone spike does not hide the next.
Records assume no distribution, and suit spiky, quantised and bounded streams alike.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from numba import from_dtype, types

from ...numerics.arrays import Flags, Floats, Ints, Record, Records, Singles, records
from ...numerics.compile import entry, inlined, kernel
from ...numerics.vectors import clip, median
from ..batch import NO_TIME

# What a signal measures: a height, a height upside down, a distance, or a ratio or count with no unit.
_UP, _DOWN, _SIZE, _PURE = range(4)
# Each signal's number and kind, and its margin's `share` and `noises`. The first over its limit is the cause.
# The margins were set on the streams of benchmarks/anomalies.py, whose score changes little with them.
_TABLE = (
    (HIGH := 0, _UP, 0.08, 0.5),  # the value
    (LOW := 1, _DOWN, 0.08, 0.5),
    (STEP := 2, _SIZE, 0.2, 0.7),  # its change since the last
    (MEAN_HIGH := 3, _UP, 0.15, 0.3),  # its mean over 4 ticks
    (MEAN_LOW := 4, _DOWN, 0.15, 0.3),
    (MEDIAN_HIGH := 5, _UP, 0.2, 0.35),  # its median over a span
    (MEDIAN_LOW := 6, _DOWN, 0.2, 0.35),
    (FLOOR := 7, _UP, 0.3, 0.5),  # the least over a span, which spikes do not hide
    (CEILING := 8, _DOWN, 0.3, 0.5),
    (STUCK := 9, _PURE, 0.7, 6.0),  # ticks since it changed
    (IDLE := 10, _PURE, 0.7, 8.0),  # the same at zero, where many streams rest
    (SWING := 11, _SIZE, 0.3, 0.2),  # the mean over 4 ticks, from that over 16
    (SHIFT := 12, _SIZE, 0.3, 0.2),  # over 16, from that over 256
    (ROUGH := 13, _SIZE, 0.2, 0.3),  # the mean step over 6 ticks
    (LONG_ROUGH := 14, _SIZE, 0.2, 0.15),  # over 32
    (ROUGHER := 15, _PURE, 0.35, 0.2),  # over 6, to that over 256
    (CALM := 16, _PURE, 0.15, 0.15),  # over 16, as minus its logarithm
    (BEAT := 17, _SIZE, 0.35, 0.7),  # the value's distance from that of one or two cycles ago
    (RHYTHM := 18, _SIZE, 0.35, 0.2),  # its mean over 12 ticks
    # The rest move by the hour, and not by the tick.
    (HOUR := 19, _SIZE, 0.45, 0.35),  # an hour's mean, from that of past days or weeks
    (HOURS := 20, _SIZE, 0.25, 0.2),  # the same over 6 hours
)
_SIGNALS = len(_TABLE)
_KIND, _SHARE, _NOISES = (np.array(column) for column in list(zip(*_TABLE, strict=True))[1:])

SPAN, _SPAN_HOURS = 24, 4  # records are brought up to date after this many ticks, or hours
# A span's peak counts once it is `_DELAY` spans old, so that a ramp cannot raise its own limit. Until it is
# `_RECENT` spans old it counts in full, and as the same occasion.
_DELAY, _RECENT = 2, 8
_LEAST_SPANS = 5  # before anything is judged
_YOUTH = 12  # spans; margins are tripled at this age, as young records are soon broken
_LONE, _LONE_SPANS = 0.35, 38  # before that age, what came once may be what comes daily
# Records are kept in blocks, and the oldest is dropped. Three always cover a week.
_BLOCKS, _BLOCK_SPANS, _BLOCK_SECONDS = 4, 64, 2.4 * 86_400
# A signal wanders if it lies much further from its mean over 16 spans than it moves in one: 0.7 times as
# far for noise, 2.8 for a random walk and 16 for a trend. Its margin is then this many such moves.
_STEADY, _WANDERING, _MOVES = 1.3, 2.3, 8.0
# A daily cycle strays as far. But then its mean over 16 spans stays within this many moves of that over 128.
_ROAMING = 0.8
_DRIFT = 0.3  # of its usual range, by which a steady channel may slowly leave it
QUIET = 36  # usual values that end an anomaly
_LONGEST_STUCK = 1000  # ticks, after which that is usual
_GAP = 4  # times the mean steps between values; after a gap as long, a change is no surprise
_LAGS = 300  # the longest cycle, in ticks
_HOURS = 3 * 168
_LARGEST = 1e18  # whose square a float32 can hold
_SINGLE = 2e-7  # a float32's relative error
_TINY = 1e-200  # keeps a fading mean from denormal numbers, which are slow, and a ratio from 0/0

USUAL, UNUSUAL, SETTLING = range(3)


def new_channels(count: int) -> Records:
    each = (float, _SIGNALS)
    return records(
        count,
        # Of each signal, at every tick.
        signal=each,
        limit=each,
        peak=each,
        total=each,
        window=(float, SPAN),  # the latest values, as a ring
        ordered=(float, SPAN),
        level=(float, 3),  # means over 4, 16 and 256 ticks
        rough=(float, 4),  # mean steps over 6, 16, 32 and 256
        # Of each signal, at every span.
        recent=(float, (_SIGNALS, _RECENT)),  # newest first
        once=(float, (_SIGNALS, _BLOCKS)),
        twice=(float, (_SIGNALS, _BLOCKS)),
        margin=each,
        mean=each,
        slow=each,  # the mean over 16 spans
        before=each,  # the mean in the last span
        move=each,
        stray=each,
        roam=each,
        spans=(np.int32, _SIGNALS),
        steady_limit=(float, 2),  # of the median, each way
        # One for the signals by the tick, and one for those by the hour.
        block_spans=(np.int32, 2),
        block_began=(float, 2),
        past=(np.float32, 2 * _LAGS + SPAN),  # evenly spaced, oldest first
        mismatch=(np.float32, _LAGS),  # the mean square difference at each lag, longest first
        hours=(np.float32, _HOURS),  # each hour's mean, as a ring
        sample=(float, 7),  # room to take a median in
        losses=(float, 3),  # of past days, of past weeks, and of the latest hours, as forecasts of an hour
        **dict.fromkeys(("last", "offset", "low", "high", "noise", "resolution", "beats"), float),
        **dict.fromkeys(("began", "time", "interval", "missed", "hour_total"), float),
        **dict.fromkeys(("hour_error", "hours_level", "hours_error"), float),
        **dict.fromkeys(("ticks", "rows", "run", "excused", "settling", "cause"), np.int64),
        **dict.fromkeys(("lag", "known_lag", "pushed", "unphased"), np.int64),
        **dict.fromkeys(("hour", "hour_ticks", "judged_hours", "by_week", "routine"), np.int64),
    )


@kernel
def _forget(c: Record, s: int) -> None:
    c.limit[s], c.peak[s], c.spans[s] = math.inf, -math.inf, 0
    for index in range(_RECENT):
        c.recent[s, index] = -math.inf
    for index in range(_BLOCKS):
        c.once[s, index] = c.twice[s, index] = -math.inf


@kernel
def _begin(c: Record, value: float, now: float) -> None:
    c.last = c.low = c.high = c.hours_level = value
    c.resolution = c.steady_limit[0] = c.steady_limit[1] = math.inf
    for index in range(SPAN):
        c.window[index] = c.ordered[index] = value
    for index in range(3):
        c.level[index] = value
    for s in range(_SIGNALS):
        _forget(c, s)
    for index in range(_HOURS):
        c.hours[index] = math.nan
    c.began = c.block_began[0] = c.block_began[1] = now


@inlined
def _toward(mean: float, value: float, count: int, memory: int) -> float:
    """The plain mean of the first `memory` values, and an exponential one after that."""
    return mean + (value - mean) * max(1 / count, 1 / memory)


@inlined
def _highest(row: Floats, first: int, stop: int) -> float:
    highest = -math.inf
    for index in range(first, stop):
        highest = max(highest, row[index])
    return highest


@inlined
def _noise(c: Record) -> float:
    """The usual step. A quantised channel may always move by one more of its least."""
    return float(c.noise + min(c.resolution, c.high - c.low) / 2 + 1e-9 * abs(c.last) + _TINY)


@inlined
def _wandering(c: Record, s: int) -> float:
    """From 0 to 1. A young walk has not had time to stray far."""
    steady = _STEADY * c.spans[s] / (c.spans[s] + 8)
    move = c.move[s] + _TINY
    strays = (c.stray[s] / move - steady) / (_WANDERING - _STEADY)
    if c.lag or c.routine:
        strays = min(strays, (c.roam[s] / move - _ROAMING) / _ROAMING + max(3 - c.spans[s] / 16, 0.0))
    return clip(strays, 0.0, 1.0)


@inlined
def _creeping(c: Record, s: int) -> float:
    """From 0 to 1, by how far its mean over 16 spans is above that over 128."""
    return clip((c.slow[s] - c.mean[s]) / (c.move[s] + _TINY) - 0.7, 0.0, 1.0)


@inlined
def _margin(c: Record, s: int, record: float, caution: float) -> float:
    # The record of a signal that creeps up stands on its last few values alone, so noise soon breaks it.
    noise = (1.0 if _KIND[s] == _PURE else _noise(c)) * (1 + 2 * _creeping(c, s) * (s < HOUR))
    margin, youth = _SHARE[s] * max(record - c.mean[s], 0.0) + _NOISES[s] * noise, _YOUTH / c.spans[s]
    move = max(c.move[s], (c.before[s] - c.slow[s]) / 16)  # growth may be speeding up
    return float(max(margin * caution * (1 + youth + youth**4), _MOVES * move * _wandering(c, s)))


@kernel
def _close_span(c: Record, s: int, length: int, caution: float) -> None:
    """Take a signal's peak into its records, and set its limit."""
    peak, mean, kind = c.peak[s], c.total[s] / length, _KIND[s]
    c.peak[s], c.total[s] = -math.inf, 0.0
    once, twice, recent = c.once[s], c.twice[s], c.recent[s]
    twice[0] = max(twice[0], min(recent[_DELAY - 1], _highest(once, 0, _BLOCKS)))
    once[0] = max(once[0], recent[_RECENT - 1])
    for index in range(_RECENT - 1, 0, -1):
        recent[index] = recent[index - 1]
    recent[0] = peak
    if math.isnan(mean):  # it has nothing to compare with
        c.limit[s] = math.inf
        return

    c.spans[s] += 1
    spans, width = c.spans[s], c.high - c.low
    if spans == 1:
        c.before[s] = c.slow[s] = mean
    if kind != _PURE and spans > _LEAST_SPANS:  # so that no giant value lingers in the means
        least = c.low if kind == _UP else -c.high if kind == _DOWN else 0.0
        least, most = least - width, least + 2 * width
        mean, c.mean[s] = clip(mean, least, most), clip(c.mean[s], least, most)
        c.before[s], c.slow[s] = clip(c.before[s], least, most), clip(c.slow[s], least, most)
        c.move[s], c.stray[s], c.roam[s] = (
            min(c.move[s], width),
            min(c.stray[s], width),
            min(c.roam[s], width),
        )
    c.mean[s] = _toward(c.mean[s], mean, spans, 128)
    c.move[s] = _toward(c.move[s], abs(mean - c.before[s]) + _TINY, spans, 128)
    c.stray[s] = _toward(c.stray[s], abs(mean - c.slow[s]) + _TINY, spans, 128)
    c.slow[s], c.before[s] = _toward(c.slow[s], mean, spans, 16), mean
    c.roam[s] = _toward(c.roam[s], abs(c.slow[s] - c.mean[s]) + _TINY, spans, 128)

    record, second = _highest(once, 0, _BLOCKS), _highest(twice, 0, _BLOCKS)
    if spans > _LONE_SPANS:
        record = min(record, second + _LONE * max(second - c.mean[s], 0.0))
    record = max(record, _highest(recent, _DELAY, _RECENT))
    if spans >= _LEAST_SPANS and record > -math.inf:
        c.margin[s] = _margin(c, s, record, caution)
        c.limit[s] = record + c.margin[s]


@kernel
def _watch_drift(c: Record, s: int, settled: bool) -> None:
    """A slow drift raises its own records. So a limit from when the channel was last steady stands, once."""
    side = s - MEDIAN_HIGH
    if c.recent[s, _DELAY] > c.steady_limit[side]:
        c.steady_limit[side] = math.inf
    elif settled and _wandering(c, s) < 0.7 and _creeping(c, MEDIAN_HIGH) + _creeping(c, MEDIAN_LOW) == 0:
        c.steady_limit[side] = c.limit[s] + _DRIFT * (c.high - c.low)
    c.limit[s] = min(c.limit[s], c.steady_limit[side])


@kernel
def _close_spans(c: Record, hourly: int, now: float, caution: float) -> None:
    c.block_spans[hourly] += 1
    full = c.block_spans[hourly] >= _BLOCK_SPANS and not 0 <= now - c.block_began[hourly] < _BLOCK_SECONDS
    if full:
        c.block_spans[hourly], c.block_began[hourly] = 0, now
    for s in range(HOUR if hourly else 0, _SIGNALS if hourly else HOUR):
        if full:
            for index in range(_BLOCKS - 1, 0, -1):
                c.once[s, index], c.twice[s, index] = c.once[s, index - 1], c.twice[s, index - 1]
            c.once[s, 0] = c.twice[s, 0] = -math.inf
        _close_span(c, s, _SPAN_HOURS if hourly else SPAN, caution)
        if s in (MEDIAN_HIGH, MEDIAN_LOW):
            _watch_drift(c, s, c.spans[s] > _LONE_SPANS and not now - c.began < 86_400)


@inlined
def _reached_twice(c: Record, s: int) -> float:
    """Or lately, in two spans that one short burst cannot both lie in."""
    lately = -math.inf
    for index in range(2, _RECENT):
        lately = max(lately, min(c.recent[s, index], max(c.peak[s], _highest(c.recent[s], 0, index - 1))))
    return max(lately, _highest(c.twice[s], 0, _BLOCKS))


@kernel
def _find_range(c: Record) -> None:
    """Set the range in which the channel usually lies, and forget what a giant value left in the means."""
    middle = c.ordered[SPAN // 2]
    c.low, c.high = min(-_reached_twice(c, LOW), middle), max(_reached_twice(c, HIGH), middle)
    if c.spans[HIGH] < _LEAST_SPANS - 1:
        c.low, c.high = min(c.low, c.ordered[2]), max(c.high, c.ordered[SPAN - 3])
    low, high = min(c.low, c.ordered[0]), max(c.high, c.ordered[SPAN - 1])
    c.noise = min(c.noise, high - low)
    for index in range(3):
        c.level[index] = clip(c.level[index], low, high)
    for index in range(4):
        c.rough[index] = min(c.rough[index], high - low)
    c.beats = min(c.beats, high - low)


@inlined
def _compare(mismatch: Singles, past: Singles, newest: int, pushed: int, most: float) -> None:
    value, earlier = past[newest], past[newest - _LAGS : newest]
    cap, pairs = np.float32(most), np.int32(min(pushed, 4096) - _LAGS)
    for index in range(_LAGS):
        difference = value - earlier[index]
        square = difference * difference + np.float32(1e-30)
        count = np.float32(min(max(np.int32(pairs + index), np.int32(1)), np.int32(1024)))
        mismatch[index] += ((square if square < cap else cap) - mismatch[index]) / count


@kernel
def _find_cycle(c: Record) -> None:
    """The shortest lag at which the channel nearly repeats, by the squared difference function."""
    most = min(c.high - c.low, _LARGEST) ** 2 + 1e-30
    for index in range(SPAN):
        _compare(c.mismatch, c.past, 2 * _LAGS + index, c.pushed - SPAN + index + 1, most)
    for index in range(2 * _LAGS):
        c.past[index] = c.past[index + SPAN]
    lags, mean = min(_LAGS, c.pushed * 2 // 5), 0.0
    for lag in range(1, lags + 1):
        mean += c.mismatch[_LAGS - lag] / lags
    c.lag, best, parted = 0, 0.3 * mean, False
    for lag in range(1, lags + 1):
        mismatch = c.mismatch[_LAGS - lag]
        parted = parted or mismatch > mean  # any smooth series is like itself at the shortest lags
        if parted and mismatch < best:
            c.lag, best = lag, 0.9 * mismatch
    if c.lag and c.known_lag and c.mismatch[_LAGS - c.known_lag] < 2 * best:
        c.lag = c.known_lag
    elif c.lag:
        c.known_lag, c.beats, c.unphased = c.lag, 0.0, max(c.unphased, 1)
        _forget(c, BEAT)
        _forget(c, RHYTHM)


@kernel
def _follow_cycle(c: Record, value: float) -> float:
    """How far the value is from the nearer of those one and two cycles ago. NaN stands for the first."""
    at, lag = 2 * _LAGS + c.pushed % SPAN, c.lag
    c.past[at] = c.past[at - max(lag, 1)] if math.isnan(value) else clip(value, -_LARGEST, _LARGEST)
    nearest = min(abs(c.past[at] - c.past[at - lag]), abs(c.past[at] - c.past[at - 2 * lag]))
    c.pushed += 1
    if c.pushed % SPAN == 0:
        _find_cycle(c)
    return max(nearest - _SINGLE * abs(value), 0.0) if lag else math.nan


@kernel
def _past_hours(c: Record, hour: int, apart: int, count: int) -> float:
    """The median of those that are known of `count` hours, each `apart` before the last. NaN if none is."""
    known = 0
    for back in range(1, count + 1):
        c.sample[known] = c.hours[(hour - back * apart) % _HOURS]
        known += not math.isnan(c.sample[known])
    if not known:
        return math.nan
    upper = median(c.sample[:known])
    return float(upper + c.sample[(known - 1) // 2]) / 2


@kernel
def _close_hour(c: Record, caution: float) -> int:
    """Compare its mean with the same hour of past days or weeks. Returns an unusual signal, or -1."""
    mean, hour, width = c.hour_total / c.hour_ticks, c.hour, c.high - c.low
    c.hours_level = clip(c.hours_level, c.low + c.offset, c.high + c.offset)
    daily, weekly, latest = _past_hours(c, hour, 24, 7), _past_hours(c, hour, 168, 3), c.hours_level
    c.hours_level += (mean - latest) / 12
    c.hours[hour % _HOURS] = clip(mean, -_LARGEST, _LARGEST)
    if math.isnan(daily):
        return -1
    weekly = daily if math.isnan(weekly) else weekly
    c.judged_hours += 1
    for index, expected in enumerate((daily, weekly, latest)):
        c.losses[index] = _toward(c.losses[index], min(abs(mean - expected), width), c.judged_hours, 336)
    if c.losses[1 - c.by_week] < 0.9 * c.losses[c.by_week]:  # the worse forecast's errors are no records
        c.by_week, c.hours_error = 1 - c.by_week, 0.0
        _forget(c, HOUR)
        _forget(c, HOURS)
    error = mean - (weekly if c.by_week else daily)
    error = math.copysign(max(abs(error) - _SINGLE * abs(mean), 0.0), error)
    c.hour_error, c.hours_error = error, clip(c.hours_error, -width, width)
    c.hours_error += (error - c.hours_error) / 6
    c.signal[HOUR], c.signal[HOURS] = abs(error), abs(c.hours_error)
    cause = _test(c, HOUR, _SIGNALS)
    if c.judged_hours % _SPAN_HOURS == 0:
        _close_spans(c, 1, hour * 3600.0, caution)
    c.routine = c.judged_hours > 48 and min(c.losses[0], c.losses[1]) < 0.75 * c.losses[2]
    return cause if c.routine else -1


@kernel
def _follow_routine(c: Record, value: float, now: float, caution: float) -> int:
    hour, cause = math.floor(now / 3600), -1
    if hour != c.hour:
        if c.hour_ticks * c.interval >= 1800:  # a few values say little of an hour
            cause = _close_hour(c, caution)
        else:
            c.hours[c.hour % _HOURS] = math.nan
        for skipped in range(c.hour + 1, min(hour, c.hour + 1 + _HOURS)):
            c.hours[skipped % _HOURS] = math.nan
        c.hour, c.hour_total, c.hour_ticks = hour, 0.0, 0
    c.hour_total += value
    c.hour_ticks += 1
    return cause


@inlined
def _test(c: Record, first: int, stop: int) -> int:
    """Count these signals into their span. Returns the first that is over its limit, or -1."""
    cause = -1
    for s in range(stop - 1, first - 1, -1):
        signal = c.signal[s]
        c.total[s] += signal
        c.peak[s] = signal if signal > c.peak[s] else c.peak[s]
        cause = s if signal > c.limit[s] else cause
    return cause


@inlined
def _steps_since(c: Record, now: float) -> int:
    """Since the channel's last value, by its usual interval: a running median, so gaps do not move it."""
    elapsed = float(c.rows) if math.isnan(now - c.time) else now - c.time
    c.time, c.rows = now, 0
    if c.ticks == 0 or elapsed <= 0:
        return 1
    c.interval = clip(elapsed, c.interval / 1.05, c.interval * 1.05) if c.interval else elapsed
    return max(int(min(elapsed / c.interval, 1e9) + 0.5), 1)


@inlined
def _slide(c: Record, value: float) -> None:
    oldest, at = c.window[c.ticks % SPAN], 0
    c.window[c.ticks % SPAN] = value
    for index in range(SPAN):
        at += c.ordered[index] < oldest
    while at + 1 < SPAN and c.ordered[at + 1] < value:
        c.ordered[at] = c.ordered[at + 1]
        at += 1
    while at > 0 and c.ordered[at - 1] > value:
        c.ordered[at] = c.ordered[at - 1]
        at -= 1
    c.ordered[at] = value


@kernel
def _measure(c: Record, observed: float) -> None:
    """Work out the signals that move by the tick, but for the cycle's."""
    value, signal, level, rough = observed - c.offset, c.signal, c.level, c.rough
    step, c.last = abs(observed - c.last), observed
    _slide(c, value)
    c.ticks += 1
    if step > 0:
        c.resolution = min(c.resolution, step)
    most = 4 * c.noise + min(c.resolution, c.high - c.low) if c.ticks > SPAN else math.inf
    if step or not c.settling:  # a stuck value says nothing of the noise to come
        c.noise = _toward(c.noise, min(step, most) + _TINY, c.ticks, 512)
        rough[3] = _toward(rough[3], step + _TINY, c.ticks, 256)
    for index, memory in enumerate((4, 16, 256)):
        level[index] = _toward(level[index], value + _TINY, c.ticks, memory)
    for index, memory in enumerate((6, 16, 32)):
        rough[index] = _toward(rough[index], step + _TINY, c.ticks, memory)
    noise, middle = _noise(c), (c.ordered[SPAN // 2 - 1] + c.ordered[SPAN // 2]) / 2
    signal[HIGH], signal[LOW], signal[STEP] = value, -value, step
    signal[MEAN_HIGH], signal[MEAN_LOW] = level[0], -level[0]
    signal[MEDIAN_HIGH], signal[MEDIAN_LOW] = middle, -middle
    signal[FLOOR], signal[CEILING] = c.ordered[0], -c.ordered[SPAN - 1]
    c.run = 0 if step else c.run + 1
    signal[STUCK], signal[IDLE] = (c.run, 0) if observed else (0, c.run)
    signal[SWING] = abs(level[0] - level[1])
    signal[SHIFT] = abs(level[1] - level[2]) if c.ticks > 8 * SPAN else math.nan
    signal[ROUGH], signal[LONG_ROUGH] = rough[0], rough[2]
    signal[ROUGHER] = rough[0] / (rough[3] + 0.3 * noise)
    signal[CALM] = -math.log(rough[1] / noise + 0.02)


@kernel
def _bridge(c: Record, observed: float, steps: int) -> None:
    """Keep the cycle's phase over missing steps, and make no anomaly of what changed in a long gap."""
    for _ in range((steps - 1) % c.lag if c.lag else min(steps - 1, 8)):
        _follow_cycle(c, math.nan)
    if steps >= _GAP * (1 + c.missed):
        c.excused, c.unphased = min(steps, 2 * SPAN), c.lag
        if _wandering(c, HIGH) > 0.5:  # it carries on from where it now is
            c.offset += observed - c.last
            c.last, c.run = observed, -1


@kernel
def _observe(c: Record, observed: float, now: float, dated: bool, caution: float) -> int:
    """Learn a value. Returns the signal that it makes unusual, or -1."""
    clock = now if dated else math.nan
    if c.ticks == 0:
        _begin(c, observed, clock)
    steps = _steps_since(c, now)
    if steps > 1:
        _bridge(c, observed, steps)
    c.missed += (min(steps - 1, 8) + _TINY - c.missed) / 64
    _measure(c, observed)
    beat = _follow_cycle(c, observed)
    if c.unphased:
        c.unphased, beat = c.unphased - 1, 0.0 * beat
    c.beats += 0.0 if math.isnan(beat) else (beat + _TINY - c.beats) / 12
    c.signal[BEAT], c.signal[RHYTHM] = beat, c.beats + 0.0 * beat
    if c.excused:
        c.excused -= 1
        for s in (STEP, SWING, ROUGH, LONG_ROUGH, ROUGHER):
            c.signal[s] = min(c.signal[s], c.limit[s] - c.margin[s])
    cause = _test(c, 0, HOUR)
    if c.ticks % SPAN == 0:
        _find_range(c)
        if c.ticks > SPAN:
            _close_spans(c, 0, clock, caution)
        else:  # the means were still settling
            for s in range(HOUR):
                c.peak[s], c.total[s] = -math.inf, 0.0
    if cause < 0 and c.settling and c.cause in (STUCK, IDLE, CALM) and SPAN <= c.run < _LONGEST_STUCK:
        cause = STUCK if observed else IDLE
    hourly = -1 if math.isnan(clock) or c.interval > 2 * 3600 else _follow_routine(c, observed, now, caution)
    return hourly if cause < 0 else cause


@kernel
def _settle(c: Record) -> None:
    """Let the anomaly's own peaks count at once, so that its echoes do not start another."""
    c.steady_limit[0] = c.steady_limit[1] = math.inf
    for s in range(_SIGNALS):
        peak = max(c.peak[s], _highest(c.recent[s], 0, _DELAY))
        c.recent[s, _DELAY] = max(c.recent[s, _DELAY], peak)
        c.limit[s] = max(c.limit[s], peak + c.margin[s])


@entry
def _scan(
    channels: Records, observed: Floats, times: Ints, dated: bool, filled: Flags, start: int, was: int
) -> tuple[int, int, int]:
    count = len(channels)
    caution = 1 + math.log(count) / 4  # more channels give more chances of a false alarm
    for row in range(start, len(observed)):
        present = False
        for index in range(count):
            channels[index].rows += 1
            present |= math.isfinite(observed[row, index])
        if filled[row] or not present:
            continue
        stamp = np.int64(times[row])
        now = (math.nan if stamp == NO_TIME else stamp / 1e9) if dated else float(stamp.view(np.float64))
        state, culprit = USUAL, 0
        for index in range(count):
            c, value, cause = channels[index], observed[row, index], -1
            if math.isfinite(value):
                cause = _observe(c, clip(value, -1e150, 1e150), now, dated, caution)
            if cause >= 0:
                # An anomaly of the hour lasts until the next has been judged.
                hours = int(min(2 * 3600 / c.interval, 1e6)) if cause >= HOUR else 0
                c.cause, c.settling = cause, max(QUIET, hours, c.settling)
                if state != UNUSUAL or cause < channels[culprit].cause:
                    state, culprit = UNUSUAL, index
            elif c.settling:
                c.settling -= 1
                if not c.settling:
                    _settle(c)
                elif state == USUAL:
                    state, culprit = SETTLING, index
        if state != was:
            return row, state, culprit
    return len(observed), was, 0


@functools.cache
def scanner() -> Callable[[Records, Floats, Ints, bool, Flags, int, int], tuple[int, int, int]]:
    """`(channels, observed, times, dated, filled, start, state)`: learns rows until the key's state changes.

    It gives that row or the number of rows, the new state, and the channel at fault. `times` are the bits of
    nanoseconds or of floats. It skips numba's dispatch on types, which costs several ticks' time.
    """
    state = types.Array(from_dtype(new_channels(0).dtype), 1, "C")
    observed, times, filled = (
        types.Array(kind, axes, "A", readonly=True)
        for kind, axes in ((types.float64, 2), (types.int64, 1), (types.boolean, 1))
    )
    signature = state, observed, times, types.boolean, filled, types.int64, types.int64
    return _scan.compile(signature)  # type: ignore[attr-defined, no-any-return]
