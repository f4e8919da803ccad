"""One channel's outlook against a limit, tick by tick. Values are signed so that the limit is above.

The outlook is the likeliest of three: the key's own forecast, for the steps that it reaches; a forecast of
the highs of coarse bars, which reaches as far as the rule and knows daily and weekly cycles; and `trends`.
The two forecasts are consulted only while the limit is `near`, so the usual tick costs a few comparisons.
Near the peaks of earlier rises, a forecast that covers the whole span has an equal say with the trends.

An alert ends only once the chance is under a quarter of the rule's and the value is clear, so it cannot flap.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from numba import typeof, types

from ...models.crossing import passage
from ...models.settings import LARGEST, READY_AFTER
from ...numerics.arrays import Floats, Ints, Record, Records, records
from ...numerics.compile import allocating, entry, inlined, kernel
from . import trends

# What `scan` may stop for, as bits: a verdict to give, coarse bars to forecast, or the key's own forecast.
VERDICT, BARS, FORECAST = 1, 2, 4
OVER, UNSURE, HOLDS = range(3)
KEPT_BARS, IDLE_BARS = 512, 128  # coarse bars that are kept; and that pass before their model is let go
_STEPS = 32  # the most coarse bars in the rule's span
_LENGTHS = np.r_[
    np.outer(10.0 ** np.arange(-7, 1), [1, 2, 5]).ravel(),
    np.outer([1, 60], [10, 15, 30, 60, 120, 300]).ravel()[:-2],
    3600 * np.array([2, 3, 6, 12, 24]),
    604_800 * 2 ** np.arange(10),
]
_LONGEST_CYCLE = 8 * 86_400  # seconds in which a cycle that grows has set a record
_PATHS = 256
_WIDEST = 0.4  # a random walk's standard deviation over the span, as a share of its greatest rise
_NO_TIME = np.iinfo(np.int64).min
_SETTLED, _NOISE = 16, 4.0  # values that give a usual change; and how many of those are clear of the limit
_CALM_TICKS = 32  # on the safe side, after which a value need not be clear of the limit
_GLITCH = 2  # ticks for which a stray reading may seem to end a crossing that was foreseen
_DISTRUSTED = 3  # bars for which their forecast is set aside, after a fall such as they have not shown


def new_outlook(within: float) -> Records:
    times = float, 4  # a probability, and the expected, earliest and latest times
    own = records(
        1,
        # From the rule. Scores are in standard deviations.
        sign=float,
        limit=float,
        inclusive=bool,
        clear=float,  # NaN if the rule has none
        within=float,
        threshold=float,
        level=float,
        score=float,
        reachable=bool,  # the limit is inside any declared bounds
        # The ticks.
        now=float,
        dated=bool,
        timed=bool,
        spacing=float,
        seen=int,
        value=float,
        lowest=float,
        change=float,  # the usual one from tick to tick, and the least
        digit=float,
        horizon=int,  # of the key's own forecast
        # The coarse bars.
        length=float,
        ends=float,
        high=float,  # of the open bar, and of that and the value before it
        crest=float,
        highs=(float, KEPT_BARS),  # a ring
        bars=int,
        learnt=int,  # of those, by their model
        highest=float,  # these fade: the highest bar, the greatest rise within the rule's span,
        rise=float,
        falls=(float, 3),  # and the greatest fall in the open bar, in any bar, and in any other
        distrusted=int,
        reach=float,  # `rise`, or more while the bars do not yet fill the span
        near=bool,
        wanted=bool,  # their forecast is
        # The outlook.
        coarse=times,
        scratch=times,
        best=times,
        told=times,
        holds=int,  # as last told
        held_value=float,  # when the condition last held
        alarmed=float,  # when it was last in doubt
        safe=int,  # ticks since the value was past the limit
        clears=int,  # ticks in a row at which it was clear
        pending=bool,  # the tick in hand has been taken in, and not yet judged
        stop=int,
    )
    own["length"], own["holds"] = _LENGTHS[np.searchsorted(_LENGTHS, within / _STEPS)], -1
    own["now"] = own["value"] = own["held_value"] = np.nan
    own["ends"] = own["alarmed"] = -np.inf
    own["lowest"] = own["digit"] = np.inf
    return own


@entry
def scan(
    state: Records, scales: Records, times: Ints, dated: bool, values: Floats, bands: Floats, start: int
) -> int:
    """Judge the ticks from `start` on. Returns -1, or the one at which it must `stop`.

    `times` has the bits of the records' times. `bands` is their forecast as (ticks, 3, steps), or empty.
    """
    own = state[0]
    for row in range(start, len(values)):
        value = own.sign * values[row]
        if not own.pending:
            _keep_time(own, scales, times[row], dated)
            if not abs(value) <= LARGEST:
                continue
            if own.within > 0 and _add_to_bar(own, value):
                own.stop = BARS
            _note_value(own, value)
            own.pending = True
        if own.near and not len(bands):
            own.stop |= FORECAST
        if own.stop:
            return row
        own.pending = False
        _look_ahead(own, scales, bands, row)
        if _decide(own):
            own.stop = VERDICT
            return row
    return -1


@inlined
def _keep_time(own: Record, scales: Records, bits: int, dated: bool) -> None:
    """A stream with no times has a tick in each unit of time."""
    time = (np.nan if bits == _NO_TIME else bits / 1e9) if dated else np.int64(bits).view(np.float64)
    if abs(time) <= LARGEST:
        own.timed, own.dated = True, dated
    else:
        time = own.now + (own.spacing or 1.0) if own.now == own.now else 0.0
    interval = time - own.now
    if interval > 0:  # a gap says little about the next interval
        own.spacing += (min(interval, 3 * own.spacing) - own.spacing) / 8 if own.spacing else interval
    elif interval < -own.length:  # the clock has been set back, so no bar can be continued
        _forget_bars(own)
        own.alarmed = min(own.alarmed, time)
        for k in range(len(scales)):
            scales[k].rising, scales[k].closed, scales[k].ends = False, 0, -np.inf
    elif interval < 0:
        time = own.now
    own.now = time


@inlined
def _note_value(own: Record, value: float) -> None:
    if own.seen:
        change = abs(value - own.value)
        own.digit = min(own.digit, change) if change else own.digit
        change = min(change, 4 * own.change) if own.seen > _SETTLED and own.change > 0 else change
        own.change += (change - own.change) / min(own.seen, 64)
    own.value, own.lowest, own.seen = value, min(own.lowest, value), own.seen + 1


@kernel
def _forget_bars(own: Record) -> None:
    own.bars = own.learnt = 0
    own.ends, own.coarse[0] = -np.inf, 0.0


@inlined
def _add_to_bar(own: Record, value: float) -> bool:
    """Returns whether the bars' model must be seen to."""
    due = False
    if trends.is_past(own.now, own.ends):
        due = _close_bar(own)
        own.high, own.crest = value, own.value if own.seen else value
    own.high, own.crest = max(own.high, value), max(own.crest, value)
    own.falls[0] = max(own.falls[0], own.crest - value)
    if own.falls[0] > 2 * own.falls[2] + _NOISE * own.change:
        own.distrusted = _DISTRUSTED
    return due


@kernel
def _close_bar(own: Record) -> bool:
    idle = own.bars - own.learnt
    if own.seen >= _SETTLED and 1.5 * own.length < own.spacing and own.length < _LENGTHS[-1]:
        for length in _LENGTHS[::-1]:  # most bars would be empty
            own.length = length if 1.25 * length >= own.spacing else own.length
        _forget_bars(own)
    ends, steps = trends.bar_end(own.now, own.length), math.ceil(own.within / own.length)
    if own.ends > -np.inf:
        _note_extremes(own, steps)
        for n in range(int(min((ends - own.ends) / own.length + 0.5, KEPT_BARS))):
            own.highs[own.bars % KEPT_BARS], own.bars = np.nan if n else own.high, own.bars + 1
        own.reach = reach = own.rise * max(steps / own.bars, 1.0)
        own.near = own.reachable and own.limit <= min(own.high + 1.5 * reach, own.highest + 0.75 * reach)
    own.ends, own.coarse[0], own.distrusted = ends, 0.0, max(own.distrusted - 1, 0)
    own.wanted = own.near and own.bars >= READY_AFTER and own.horizon * own.spacing < 0.99 * own.within
    own.wanted = own.wanted and not _has_stalled(own, steps)
    return bool(own.wanted or idle <= IDLE_BARS < own.bars - own.learnt)


@kernel
def _has_stalled(own: Record, steps: int) -> bool:
    """Whether the limit needs a record, and the bars would not get half way to it at their pace of late.

    Their model goes on for long with growth that it has learnt, and at first takes a cycle's rise for growth.
    """
    kept, lately = min(own.bars, KEPT_BARS), max(steps // 4, 2)
    recent = min(max(steps, int(_LONGEST_CYCLE / own.length)), kept // 2)
    lowest, highest, earlier = np.inf, -np.inf, -np.inf
    for age in range(kept):
        high = own.highs[(own.bars - 1 - age) % KEPT_BARS]
        if high == high:
            lowest = min(lowest, high) if age <= lately else lowest
            highest, earlier = max(highest, high), max(earlier, high) if age >= recent else earlier
    growth = min((highest - earlier) * max(steps / recent, 1.0), (highest - lowest) * steps / lately)
    return bool(2 * growth + _NOISE * own.change < own.limit - highest)


@inlined
def _note_extremes(own: Record, steps: int) -> None:
    fading, rise, fall = 1 / KEPT_BARS, 0.0, own.falls[0]
    for age in range(1, min(steps, own.bars) + 1):
        if own.high - own.highs[(own.bars - age) % KEPT_BARS] > rise:
            rise = own.high - own.highs[(own.bars - age) % KEPT_BARS]
    own.rise = max(own.rise * (1 - fading), rise)
    own.highest = max(own.highest + fading * (own.high - own.highest), own.high) if own.bars else own.high
    own.falls[2] = max(own.falls[2] * (1 - fading), min(own.falls[1], fall))
    own.falls[0], own.falls[1] = 0.0, max(own.falls[1] * (1 - fading), fall)


@entry
def note_coarse(state: Records, band: Floats) -> None:
    """Take in the forecast of the open bar and those after it, as (3, steps)."""
    own = state[0]
    _time_passage(own, band, 1.0, own.ends - own.length / 2, own.length, band.shape[1], own.coarse)


@allocating
def _time_passage(
    own: Record, band: Floats, sign: float, first: float, spacing: float, steps: int, outlook: Floats
) -> None:
    """The outlook by a forecast whose steps are at `first` and every `spacing` after that."""
    chances, widest = np.empty(steps), _WIDEST * own.score * own.reach
    for step in range(band.shape[1]):  # a spike widens a band far more than anything has ever risen
        band[1, step] = max(band[1, step], band[0, step] - widest)
        band[2, step] = min(band[2, step], band[0, step] + widest)
    passage(band, own.score, sign, sign * own.limit, _PATHS, chances)
    outlook[0] = chance = chances[-1]
    # An unlikely crossing has no median, so its times are those that it would have if it came.
    whole = 1.0 if chance >= 0.5 else chance
    for n, share in enumerate((0.5, (1 - own.level) / 2, (1 + own.level) / 2)):
        step = 0
        while step < steps and chances[step] < share * whole:
            step += 1
        outlook[n + 1] = first + step * spacing if step < steps and (n < 2 or whole == 1) else np.nan


@allocating
def _look_ahead(own: Record, scales: Records, bands: Floats, row: int) -> None:
    best, other = own.best, own.scratch
    rising = trends.observe(scales, own.now, own.value, own.spacing)
    best[0], best[1], best[2], best[3] = 0.0, np.nan, np.nan, np.nan
    if _is_crossed(own):
        best[0], best[1], best[2], best[3] = 1.0, own.now, own.now, own.now
        return
    if rising and own.reachable:
        trends.foresee(scales, own.now, own.value, own.limit, own.within, own.score, own.seen, other)
        _prefer(best, other, 0.01)
    if own.near:
        # Their times are only as fine as a step, so a trend that is likely enough keeps its own.
        margin = 0.01 if best[0] < own.threshold else 0.5
        if not own.distrusted:
            _prefer(best, own.coarse, margin)
        steps = int(min(own.within / own.spacing + 0.01, bands.shape[2])) if own.spacing else 0
        if steps:
            _time_passage(own, bands[row], own.sign, own.now + own.spacing, own.spacing, steps, other)
            spans = (steps + 1) * own.spacing > own.within and own.seen >= READY_AFTER
            if spans and best[0] > other[0] and trends.is_familiar(scales, own.value - own.reach / 3):
                best[0] = math.sqrt(best[0] * other[0])  # a trend cannot know that the day's peak is near
            _prefer(best, other, margin if other[0] < 0.9 else -0.05)
    for n in range(1, 4):
        best[n] = np.nan if best[0] < own.threshold / 2 else own.now if best[n] < own.now else best[n]


@inlined
def _prefer(best: Floats, other: Floats, margin: float) -> None:
    if other[0] > best[0] + margin:
        for n in range(4):
            best[n] = other[n]


@inlined
def _is_crossed(own: Record) -> bool:
    return bool(own.value >= own.limit if own.inclusive else own.value > own.limit)


@inlined
def _decide(own: Record) -> bool:
    """Returns whether there is news to tell."""
    chance, crossed, holds = own.best[0], _is_crossed(own), UNSURE
    own.safe = 0 if crossed else own.safe + 1
    if chance >= own.threshold:
        holds, own.held_value, own.alarmed = HOLDS, min(own.value, own.limit), own.now
    elif chance >= own.threshold / 4:
        own.alarmed = own.now
    own.clears = own.clears + 1 if chance < own.threshold / 4 and _is_clear(own) else 0
    if own.clears > (_GLITCH if own.held_value < own.limit else 0):
        holds = OVER
    moved = not crossed and (_has_moved(own, 1, 0.02) or _has_moved(own, 2, 0.1) or _has_moved(own, 3, 0.1))
    if (
        holds == own.holds
        and abs(chance - own.told[0]) < 0.02
        and not moved
        and crossed == (own.told[0] == 1)
    ):
        return False
    own.holds = holds
    for n in range(4):
        own.told[n] = own.best[n]
    if not crossed:
        own.told[0] = min(chance, 0.999)
    return True


@inlined
def _has_moved(own: Record, n: int, share: float) -> bool:
    """Whether one of the outlook's times is off the one told by a tick and that share of the wait."""
    time, told = own.best[n], own.now if own.told[n] < own.now else own.told[n]
    if math.isnan(time) or math.isnan(told):
        return math.isnan(time) != math.isnan(told)
    return bool(abs(time - told) > share * (time - own.now) + own.spacing)


@inlined
def _is_clear(own: Record) -> bool:
    """An alert ends when the value has drawn well back, or when the crossing has long been unlikely."""
    # A last digit that wavers is noise, but the one step of a switch is not.
    wavering = min(1.5 * own.digit, max(0.02 * abs(own.limit), 0.05 * (own.limit - own.lowest)))
    noise = max(_NOISE * own.change, wavering) if own.seen > _SETTLED else 0.0
    if own.clear == own.clear:
        if own.value > own.clear:
            return False
        noise = 0.0
    drawn_back = own.value <= own.held_value - max(noise, (own.limit - own.held_value) / 2)
    return bool(
        drawn_back
        or (
            own.now - own.alarmed >= own.within / 3
            and (own.safe >= _CALM_TICKS or own.value <= own.limit - noise)
        )
    )


@functools.cache
def entries() -> tuple[Callable[..., int], Callable[[Records, Floats], None]]:
    """`scan` and `note_coarse`, compiled at once, so that no later tick waits. They skip numba's dispatch."""
    state, scales = typeof(new_outlook(1.0)), typeof(trends.new_scales(1.0))
    times, values = (types.Array(kind, 1, "A", readonly=True) for kind in (types.int64, types.float64))
    signature = state, scales, times, types.boolean, values, types.float64[:, :, ::1], types.int64
    return scan.compile(signature), note_coarse.compile((state, types.float64[:, ::1]))  # type: ignore[attr-defined]
