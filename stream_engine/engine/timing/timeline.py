"""Decides which dates to believe, and when the wall clock closes a quiet key's bars.

Every tick passes through a short queue. One whose date would close bars for good, or lies among those that
have closed, waits there until the wall clock or the ticks after it show whether the date is right.

`now` is the time at which a live source gave a batch, and NEVER for a file. A key's own clock is taken to
run `offset` behind it.
"""

import numpy as np

from ...numerics.arrays import Floats, Ints, Record, Records, records
from ...numerics.compile import entry, kernel
from ..durations import DAY, LONGEST, SECOND
from . import closures
from .aggregates import (
    INCREASE,
    NEVER,
    QUEUE,
    ZERO,
    Closed,
    add,
    apportion,
    awaited,
    close,
    end_silence,
    is_shut,
    last_bar,
    last_filled,
    outdated,
    present,
    stop_filling,
)
from .edges import LATEST, bar_of, end_of, start_of

FOLDED, DROPPED, FUTURE, EARLY, RESET, UNDATED, KNOWN, RESENT = range(8)
MORE, PAUSE, END = range(3)  # after a batch, its source goes on; ends until a later run; or ends for good
SLACK = 2 * SECOND  # how far a date may be from the wall clock and still be vouched for by it

_WAIT, _TAKE, _REFUTE, _SET_BACK, _SKIP = range(5)
_SAMPLES = 64  # of one tick in each QUEUE, so that ticks that are sent again are known before they leave it
_STUCK_AFTER = 100  # outdated ticks in a row that show a clock set back, even if they do not span a step
_BUNCHED = SECOND // 4  # the longest pause between the first ticks of a backlog
_BACKLOG_WAIT = 5 * SECOND  # for a key's first tick, once its source is up again
_WEEKENDS = 2, 1  # Saturday, or else Friday: the first of two days off, in a week that begins on Thursday


def new_bars(step: int, filled: int, habitual: bool, beat: int) -> Records:
    bars = records(
        1,
        step=int,
        origin=int,  # see `edges.alignment`
        uneven=bool,
        per_day=int,  # the bars in a session, or 0 if there is none; when it opens, and how long it lasts
        opens=int,
        hours=int,
        dated=bool,  # times are dates, and not a plain clock's
        filled=int,  # empty bars in a row that are filled
        habitual=bool,  # and more, if a column's habits call for it
        grace=int,  # how long after its end a bar waits for ticks that are on their way
        patience=int,  # a bar that is this much overdue shows that the run was down
        open=int,
        issued=int,  # the last bar that had a record
        newest=int,  # the latest date that was believed, how many were, and the last intervals between them
        believed=int,
        intervals=(int, 3),
        from_file=bool,  # that date was a file's
        queue=(int, QUEUE),  # the dates of the ticks that wait, and how many there are
        waiting=int,
        queued=int,  # the `now` of the last of them
        bunching=bool,  # the first of them has no time of its own, and may be the start of a backlog
        dropped=int,  # outdated ticks in a row
        leapt=int,  # the bar that was open before the latest leap
        left=int,  # the first bar that had no record when the clock was set back
        now=int,  # the latest, and whether it has stepped back since the last tick
        stepped=bool,
        offset=int,
        delay=int,  # how far bars are held behind the key's clock, so that a backlog can fill them
        due=int,  # the `now` at which there is something to do
        resume=int,  # the `now` at which lost columns are filled again
        outage=bool,  # ticks may have piled up upstream
        arrival=int,  # of the last tick that had no time of its own, and the mean interval between those
        arrival_interval=float,
        spread_from=int,  # while a backlog is spread out: a recent arrival, and how late that was
        spread_lag=int,
        samples=(np.int32, _SAMPLES),  # a ring of recent ticks' fingerprints
        opener=int,  # and that of the open bar's first tick
        resent=int,  # how many more old ticks may be repeats, as one has been
        **closures.FIELDS,
        closing=int,  # the first bar of the next closure
        closed=int,  # bars of a closure since the last record, and of one that has just been found
        found=int,
        weekdays=int,  # for daily bars, a bit for each day of the week that has had a tick
        weekend=int,  # if the key has proved to keep trading days, one of `_WEEKENDS`
        attendance=int,  # rises with each day that has a tick, and falls with each weekday that has none
    )
    bars["step"], bars["filled"], bars["habitual"] = step, filled, habitual
    bars["grace"], bars["patience"] = min(max(step // 10, SECOND // 4), 5 * SECOND), 2 * beat + SLACK // 2
    for unknown in ("open", "issued", "newest", "leapt", "left", "now", "offset", "due", "resume", "arrival"):
        bars[unknown] = NEVER
    bars["spread_from"] = NEVER
    return bars


@entry
def advance(
    state: Records,
    zone: Floats,
    columns: Records,
    times: Ints,
    values: Floats,
    own_times: bool,
    now: int,
    end: int,
    closed: Closed,
    faults: Ints,
) -> None:
    """Take some ticks, or none, and close what they, the time `now` or the `end` of the source close."""
    bars = state[0]
    believed, newest = bars.believed, bars.newest
    if now != NEVER:
        _follow_wall_clock(bars, now)
    for i in range(len(times)):
        if not -LATEST < times[i] < LATEST:
            faults[UNDATED] += 1
        elif bars.from_file and now - LONGEST < times[i] <= bars.newest <= now:
            faults[KNOWN] += 1  # a live source overlaps the history; an older date is from a clock's reset
        else:
            time = (
                times[i]
                if own_times
                else _date_by_arrival(bars, zone, columns, times[i], now, i, closed, faults)
            )
            present_time = not own_times or (bars.stepped and abs(time - now) < SLACK)
            if present_time and bars.open - bar_of(bars, zone, time) <= 2:
                time = max(
                    time, bars.newest
                )  # the wall clock has stepped back, too little to go back with it
            bars.queue[bars.waiting] = time
            for c in range(len(columns)):
                columns[c].queue[bars.waiting] = values[i, c]
            old = time < bars.newest or (time == bars.newest and (bars.dropped > 0 or bars.waiting > 0))
            if old and not (present_time or abs(time - now) < SLACK):
                _note_repeat(bars, columns)
            bars.waiting, bars.queued = bars.waiting + 1, now
            _drain(bars, zone, columns, own_times, now, MORE, i, closed, faults)
    _drain(bars, zone, columns, True, now, end, len(times), closed, faults)
    stuck = own_times and bars.newest == newest and bars.offset != NEVER  # it must not stop the bars too
    if now != NEVER and bars.believed > believed and not stuck:
        latest = bars.newest if bars.spread_from == NEVER else bars.arrival
        bars.offset, bars.delay = now - latest, latest - bars.newest
    if end == END:
        _finish(bars, zone, columns, len(times), closed)
    elif (
        end == PAUSE
        and bar_of(bars, zone, bars.newest + usual_interval(bars)) > bars.open
        and awaited(columns) < bars.newest
    ):
        _close_begun(bars, zone, columns, len(times), closed)
    bars.due = NEVER
    if now != NEVER and bars.offset != NEVER:
        _close_quiet(bars, zone, columns, now, len(times), closed)


@entry
def relink(state: Records, columns: Records, source: int, up: bool, now: int) -> None:
    """A source has gone down, or is `up` again."""
    bars = state[0]
    for c in range(len(columns)):
        if columns[c].source == source and not up:
            stop_filling(bars, columns[c])
            bars.outage, bars.resume = True, NEVER
        elif columns[c].source == source and columns[c].lost and bars.due != NEVER:
            bars.resume = now + _BACKLOG_WAIT
            bars.due = min(bars.due, bars.resume)


@kernel
def usual_interval(bars: Record) -> int:
    """The median of the last three, or the least of fewer."""
    a, b, c = bars.intervals[0], bars.intervals[1], bars.intervals[2]
    return int(max(min(a, b), min(max(a, b), c)) or a)


@kernel
def _fingerprint(bars: Record, columns: Records, place: int) -> int:
    """Of a waiting tick's time and values."""
    prime = 2**31 - 1
    mark = bars.queue[place] % prime
    for c in range(len(columns)):
        value = columns[c].queue[place]
        if present(value):
            mark = (mark * 48_271 + np.float64(value).view(np.int64) % prime) % prime
    return int(mark + 1)


@kernel
def _note_repeat(bars: Record, columns: Records) -> None:
    """An old tick that is the same as one that was taken has been sent again: no clock was set back."""
    mark = _fingerprint(bars, columns, bars.waiting)
    known = mark == bars.opener
    for sample in bars.samples:
        known |= mark == sample
    if known:
        bars.resent = (_SAMPLES + 1) * QUEUE


@kernel
def _follow_wall_clock(bars: Record, now: int) -> None:
    if now < bars.now - SLACK:  # the key's own clock is taken to run on, until a tick says otherwise
        bars.stepped, bars.spread_from = True, NEVER
        if bars.offset != NEVER:
            bars.offset -= bars.now - now
        if bars.resume != NEVER:
            bars.resume -= bars.now - now
    elif bars.due != NEVER and now > bars.due + bars.patience:
        bars.outage = True
        bars.delay += now - bars.due + SLACK
    bars.now = now


@kernel
def _close_quiet(
    bars: Record, zone: Floats, columns: Records, now: int, position: int, closed: Closed
) -> None:
    """Close the bars that the wall clock has passed, and say when it will next be needed."""
    if NEVER < bars.resume <= now and not bars.waiting:
        _resume(bars, zone, columns, now, position, closed)
    time, reading = now - bars.offset - bars.delay - bars.grace, awaited(columns)
    reached = min(bar_of(bars, zone, time), last_bar(columns) + 1)
    if reached > bars.open and time >= reading:
        bars.delay = max(bars.delay - (reached - bars.open) * bars.step // 2, 0)
        close(bars, zone, columns, reached, position, closed)
    due = LATEST if bars.resume == NEVER else bars.resume
    if last_bar(columns) >= bars.open:
        end = max(end_of(bars, zone, bars.open), reading)
        due = min(due, max(end + bars.offset + bars.delay + bars.grace, now))
    if bars.waiting and now < _confirmation(bars) < now + 2 * SLACK:
        due = min(due, _confirmation(bars))
    for c in range(len(columns)):  # the key stays awake to hear that its source is up
        stale_at = (
            end_of(bars, zone, last_filled(bars, columns[c])) + bars.offset if columns[c].heard else now
        )
        if columns[c].lost and stale_at > now:
            due = min(due, stale_at)
    bars.due = NEVER if due == LATEST else due


@kernel
def _resume(bars: Record, zone: Floats, columns: Records, now: int, position: int, closed: Closed) -> None:
    """The source is back and had no backlog for the lost columns: fill them from the present on."""
    bar = bar_of(bars, zone, now - bars.offset)
    if last_bar(columns) <= bars.open < bar:
        close(bars, zone, columns, bar, position, closed)
        bars.delay = 0
    bars.resume = NEVER
    for c in range(len(columns)):
        if columns[c].lost:
            columns[c].until, columns[c].lost = last_filled(bars, columns[c]), False


@kernel
def _close_begun(bars: Record, zone: Floats, columns: Records, position: int, closed: Closed) -> None:
    """Close the open bar if it has had a tick."""
    for c in range(len(columns)):
        if columns[c].ticks:
            close(bars, zone, columns, bars.open + 1, position, closed)


@kernel
def _finish(bars: Record, zone: Floats, columns: Records, position: int, closed: Closed) -> None:
    _close_begun(bars, zone, columns, position, closed)
    for c in range(len(columns)):
        stop_filling(bars, columns[c])


@kernel
def _drain(
    bars: Record,
    zone: Floats,
    columns: Records,
    own_time: bool,
    now: int,
    end: int,
    position: int,
    closed: Closed,
    faults: Ints,
) -> None:
    """Settle the waiting ticks in turn, until one has to wait on. `own_time` is of the last to come."""
    while bars.waiting:
        time, verdict = bars.queue[0], _TAKE
        own = own_time or bars.waiting > 1
        if bars.bunching:
            verdict = _WAIT if bars.waiting == 1 and not end and now < _confirmation(bars) else _TAKE
        elif own and bars.resent and time <= bars.newest:
            verdict = _SKIP
        elif own and bars.believed and _leaps(bars, zone, time):
            verdict = _judge_leap(bars, columns, now, end)
        elif bars.believed and bars.open - bar_of(bars, zone, time) > 2:
            verdict = _judge_fall(bars, zone, columns, not own or abs(time - now) < SLACK, end)
        if verdict == _WAIT:
            return
        if verdict == _SET_BACK:
            _set_back(bars, zone, columns, time, position, closed)
            faults[RESET] += 1
        if verdict == _SKIP:
            bars.resent, faults[RESENT] = bars.resent - 1, faults[RESENT] + 1
        elif verdict == _REFUTE:
            _refute(bars, zone, columns, faults)
        else:
            _take(bars, zone, columns, time, now, position, closed, faults)
        bars.waiting, bars.bunching = bars.waiting - 1, False
        for place in range(bars.waiting):
            bars.queue[place] = bars.queue[place + 1]
            for c in range(len(columns)):
                columns[c].queue[place] = columns[c].queue[place + 1]


@kernel
def _leaps(bars: Record, zone: Floats, time: int) -> bool:
    """Whether a date is over a step ahead, or would close the bar well before evenly spaced ticks do."""
    bar = bar_of(bars, zone, time)
    if bar <= bars.open or (bars.per_day and bar == bars.open + 1 and bar % bars.per_day == 0):
        return False
    ahead, a, b, c = time - _resumption(bars, zone), bars.intervals[0], bars.intervals[1], bars.intervals[2]
    return bool(ahead > bars.step or (0 < max(a, b, c) < 1.25 * min(a, b, c) and ahead / 3 > a))


@kernel
def _judge_leap(bars: Record, columns: Records, now: int, end: int) -> int:
    """A leap of the usual size needs one witness; others, a queue."""
    time = bars.queue[0]
    if now != NEVER and abs(time - now) < SLACK:
        return _TAKE
    if _return_after_leap(bars):
        return _REFUTE
    habit = 1
    for c in range(len(columns)):
        habit = max(habit, columns[c].habit)
    usual = (time - bars.newest) / 2 <= max((habit - 1) * bars.step, usual_interval(bars))
    closing = bars.per_day > 0 or bars.weekend > 0 or (bars.closes and bars.closing <= bars.open + 1)
    usual |= closing and (time - bars.newest) / SECOND < closures.LONGEST
    witnessed = usual and (end == PAUSE or bars.queue[bars.waiting - 1] > time)
    passed = now != NEVER and bars.offset != NEVER and time + bars.offset < now + SLACK
    passed |= now >= _confirmation(bars)
    return _TAKE if passed or witnessed or bars.waiting == QUEUE or end == END else _WAIT


@kernel
def _return_after_leap(bars: Record) -> int:
    """The place of a waiting tick that carries on from before the first one's leap, or 0."""
    furthest = bars.queue[0]
    for place in range(1, bars.waiting):
        time = bars.queue[place]
        if bars.newest - bars.step <= time < min(bars.queue[0], furthest - (furthest - bars.newest) // 2):
            return place
        furthest = max(furthest, time)
    return 0


@kernel
def _judge_fall(bars: Record, zone: Floats, columns: Records, vouched: bool, end: int) -> int:
    """The first tick is well behind the open bar. Late ticks soon end; a clock that was set back runs on."""
    time, old = bars.queue[0], False
    for c in range(len(columns)):
        old |= present(columns[c].queue[0]) and outdated(bars, zone, columns[c], time)
    if vouched and (old or bars.stepped):
        return _SET_BACK
    latest = bars.queue[bars.waiting - 1]
    if not old or bars.open - bar_of(bars, zone, latest) <= 2:
        return _TAKE
    if bars.waiting < min(QUEUE, bars.believed):
        return _TAKE if end == END else _WAIT
    # All must be on one timeline, or a stray date before a real reset would be taken for its start.
    longest = 0
    for place in range(1, bars.waiting):
        longest = max(longest, abs(bars.queue[place] - bars.queue[place - 1]))
    if longest > start_of(bars, zone, bars.open) - latest:
        return _TAKE
    runs_on = latest - time >= bars.step or bars.dropped + bars.waiting >= min(_STUCK_AFTER, bars.believed)
    return _SET_BACK if runs_on else _TAKE


@kernel
def _confirmation(bars: Record) -> int:
    """The `now` at which the key's clock will have passed the first waiting date.

    A date in the past is a backlog's, which can end at any tick. One witness will do once no more come.
    """
    if bars.waiting > 1 and bars.queue[0] < min(bars.queue[bars.waiting - 1], bars.queued):
        return int(bars.queued + SLACK)
    return LATEST if bars.offset == NEVER else int(bars.queue[0] + bars.offset + _BUNCHED)


@kernel
def _resumption(bars: Record, zone: Floats) -> int:
    """How far the key's time has got, by its ticks or by the wall clock."""
    return int(max(bars.newest, start_of(bars, zone, bars.open)))


@kernel
def _date_by_arrival(
    bars: Record,
    zone: Floats,
    columns: Records,
    arrival: int,
    now: int,
    position: int,
    closed: Closed,
    faults: Ints,
) -> int:
    """A backlog arrives all at once, so its ticks are dated at the usual interval until they catch up."""
    interval, pause, first = bars.arrival_interval, arrival - bars.arrival, bars.arrival == NEVER
    if bars.bunching:
        if 0 <= pause < min(interval / 2, _BUNCHED) and abs(arrival - now) < SLACK:
            bars.spread_from = bars.queue[0]
            bars.queue[0] = min(bars.queue[0], _resumption(bars, zone) + int(interval))
            bars.spread_lag = bars.spread_from - bars.queue[0]
        _drain(bars, zone, columns, False, now, PAUSE, position, closed, faults)
    bars.arrival = arrival
    if bars.spread_from != NEVER:
        date = _resumption(bars, zone) + int(interval)
        gaining = arrival - date < bars.spread_lag + SECOND - (arrival - bars.spread_from)
        if date < arrival and gaining and pause < max(interval / 2, SLACK):
            if arrival - bars.spread_from > SLACK:  # what it gained earlier must not excuse live ticks
                bars.spread_from, bars.spread_lag = arrival, arrival - date
            return date
        bars.spread_from = NEVER
    elif bars.outage:
        bars.bunching = interval > 0 and not bars.waiting and arrival - _resumption(bars, zone) > bars.step
    elif not first and pause >= 0:
        bars.arrival_interval += (pause - interval) / min(max(bars.believed, 1), 64)
    return arrival


@kernel
def _take(
    bars: Record,
    zone: Floats,
    columns: Records,
    time: int,
    now: int,
    position: int,
    closed: Closed,
    faults: Ints,
) -> None:
    """Believe the first waiting tick: open its bar, and add its values."""
    bar = bar_of(bars, zone, time)
    if bars.from_file and now != NEVER:  # nothing listened between the history's end and this tick
        for c in range(len(columns)):
            stop_filling(bars, columns[c])
    if bars.left != NEVER and bar >= bars.left - 1:
        if bar - bars.open > 2:  # old ticks had been sent again, and the bars between have their records
            _finish(bars, zone, columns, position, closed)
            bars.open, bars.issued = max(bars.open, bars.left), max(bars.issued, bars.left - 1)
        bars.left = NEVER
    shut = bars.newest > NEVER and bar >= bars.open and time - bars.newest > bars.step
    shut = shut and not bars.per_day and is_shut(columns, time - bars.newest)
    closure = found = 0
    if bar >= bars.open and bars.habitual and (bars.per_day or (bars.step == DAY and bars.dated)):
        closure = _days_off(bars, zone, columns, bar)
    if shut and bars.dated and bars.habitual and not bars.weekend:
        closure, found = _closure_before(bars, zone, bar)
    for c in range(len(columns)):
        if found:
            columns[c].until = min(columns[c].until, bar_of(bars, zone, bars.newest))
        elif not (closure or (columns[c].ticks and bar <= bars.open)) and present(columns[c].queue[0]):
            end_silence(bars, columns[c], max(bar, bars.open), columns[c].queue[0], shut)
        if columns[c].aggregate == INCREASE and present(columns[c].queue[0]) and time >= columns[c].time:
            apportion(bars, zone, columns[c], time, columns[c].queue[0], closure)
    if bar > bars.open:
        if bar - bars.open > 2:
            bars.leapt = bars.open
        close(bars, zone, columns, bar, position, closed)
        bars.opener = _fingerprint(bars, columns, 0)
    if closure:
        bars.closed, bars.found = closure, found
    if bars.closes and time > bars.newest:
        step = bars.step / SECOND
        closing = closures.attend(bars, zone, start_of(bars, zone, bar) / SECOND, step)
        bars.closing = bar_of(bars, zone, int((closing + step / 2) * SECOND)) if bars.closes else NEVER
    kept = True
    for c in range(len(columns)):
        if present(columns[c].queue[0]):
            if outdated(bars, zone, columns[c], time):
                kept = False
            else:
                add(bars, zone, columns[c], time, columns[c].queue[0])
    if bar < bars.open:
        faults[FOLDED if kept else DROPPED] += 1
    bars.dropped = 0 if kept else bars.dropped + 1
    if time > bars.newest > NEVER:
        intervals = bars.intervals
        intervals[0], intervals[1], intervals[2] = time - bars.newest, intervals[0], intervals[1]
    if time >= bars.newest:
        if bars.believed % QUEUE == 0:
            bars.samples[bars.believed // QUEUE % _SAMPLES] = _fingerprint(bars, columns, 0)
        bars.stepped &= time == bars.newest
        bars.resent = 0
        bars.newest, bars.believed, bars.from_file = time, bars.believed + 1, now == NEVER
        bars.outage = False


@kernel
def _days_off(bars: Record, zone: Floats, columns: Records, bar: int) -> int:
    """The bars before this one in whole trading days with no tick, and in a daily key's weekend."""
    last = bar_of(bars, zone, bars.newest) if bars.newest > NEVER else bar
    if bars.per_day:
        return int(max(bar // bars.per_day - last // bars.per_day - 1, 0) * bars.per_day)
    bars.weekdays |= 1 << bar % 7
    if bar <= last:
        return 0
    weekend, levels = 0, False
    for c in range(len(columns)):
        levels |= columns[c].fill != ZERO  # the empty bars of sums are true zeros
    for first in _WEEKENDS:
        passed = bars.weekend == first or ((first - last - 1) % 7 + 2 < bar - last <= 5)
        if levels and passed and not weekend and not bars.weekdays >> first & 3:
            weekend = first
    holidays = bar - last - 1 - 2 * ((bar - weekend + 5) // 7 - (last - weekend + 5) // 7)
    bars.attendance = min(bars.attendance + 1 - 2 * min(max(holidays, 0), 5) * (weekend > 0), 30)
    if bars.attendance < -3:  # it merely ticks seldom
        weekend, bars.weekdays = 0, 127
    bars.weekend = weekend
    if not weekend:
        return 0
    bars.closes = False
    for c in range(len(columns)):
        columns[c].until = min(columns[c].until, last)
    return int(bar - last - 1)


@kernel
def _closure_before(bars: Record, zone: Floats, bar: int) -> tuple[int, int]:
    """What `closures.judge` makes of the empty bars between the newest tick and this bar."""
    start, end = start_of(bars, zone, bar_of(bars, zone, bars.newest) + 1), start_of(bars, zone, bar)
    return closures.judge(bars, zone, start / SECOND, end / SECOND, bars.step / SECOND)


@kernel
def _refute(bars: Record, zone: Floats, columns: Records, faults: Ints) -> None:
    """Add the first waiting tick to the open bar, or skip it if it is far from its own device's next.

    A join's members each have a clock.
    """
    witness, far = _return_after_leap(bars), bars.queue[0] - _resumption(bars, zone) > bars.step
    for c in range(len(columns)):
        if far and present(columns[c].queue[0]) and present(columns[c].queue[witness]):
            faults[FUTURE] += 1
            return
    faults[EARLY] += 1
    for c in range(len(columns)):
        if present(columns[c].queue[0]):
            add(bars, zone, columns[c], _resumption(bars, zone), columns[c].queue[0])


@kernel
def _set_back(bars: Record, zone: Floats, columns: Records, time: int, position: int, closed: Closed) -> None:
    _close_begun(bars, zone, columns, position, closed)
    bar = bar_of(bars, zone, time)
    bar += bar == bars.leapt  # back from a wrong future, to a bar that has its record
    shift = bars.open - bar
    bars.left, bars.open, bars.issued, bars.newest = bars.open, bar, NEVER, NEVER
    for c in range(len(columns)):
        column = columns[c]
        if column.heard:
            column.time, column.bar, column.until = time, column.bar - shift, column.until - shift
            column.habit_ended, column.lapse = min(column.habit_ended, bar), 0
