"""Decides which dates to believe, and when the wall clock closes a quiet key's bars.

`now` is the time at which a live source gave a batch, and NEVER for a file. A key's own clock is taken to
run `offset` behind it.
"""

import math

from ...numerics.arrays import Floats, Ints, Record, Records, records
from ...numerics.compile import entry, kernel
from ..durations import SECOND
from .buckets import NEVER, Closed, add, close, last_bar, stop_filling

FOLDED, DROPPED, FUTURE, EARLY, RESET, UNDATED = range(6)
LATEST = 2**62  # the year 2116; differences of times stay inside an integer

_RESET_AFTER = 8  # dropped ticks in a row that show a clock set back for good, if their dates span a step
_STUCK_AFTER = 100  # and if they do not
_SLACK = 2 * SECOND  # how far a date may be from the wall clock and still be vouched for by it
_BUNCHED = SECOND // 4  # the longest pause between the first ticks of a backlog


def new_bars(step: int, filled: int, beat: int) -> Records:
    bars = records(
        1,
        step=int,
        filled=int,
        grace=int,  # how long after its end a bar waits for ticks that are on their way
        patience=int,  # a bar that is this much overdue shows that the run was down
        open=int,
        issued=int,  # the last bar that had a record
        newest=int,  # the latest date that was believed
        believed=int,  # how many were
        dropped=int,  # in a row, and the date of the first of them
        dropped_from=int,
        left=int,  # the first bar that had no record when the clock was set back
        doubted=int,  # the date of a tick that waits for confirmation
        offset=int,
        delay=int,  # how far bars are held behind the key's clock, so that a backlog can fill them
        due=int,  # the `now` at which there is something to do
        outage=bool,  # ticks may have piled up upstream
        arrival=int,  # of the last tick that had no time of its own, and the mean interval between those
        interval=float,
        spread_from=int,  # while a backlog is spread out: a recent arrival, and how late that was
        spread_lag=int,
    )
    bars["step"], bars["filled"], bars["patience"] = step, filled, 2 * beat + _SLACK // 2
    bars["grace"] = min(max(step // 10, SECOND // 4), 5 * SECOND)
    for unknown in ("open", "issued", "newest", "left", "doubted", "offset", "due", "arrival", "spread_from"):
        bars[unknown] = NEVER
    return bars


@entry
def advance(
    state: Records,
    columns: Records,
    times: Ints,
    values: Floats,
    own_times: bool,
    now: int,
    end: bool,
    closed: Closed,
    faults: Ints,
) -> None:
    """Take some ticks, or none, and close what they, the time `now` or the `end` of the source close."""
    bars = state[0]
    believed, newest = bars.believed, bars.newest
    if bars.due != NEVER and now > bars.due + bars.patience:
        bars.outage = True
        bars.delay += now - bars.due + _SLACK
    for i in range(len(times)):
        if -LATEST < times[i] < LATEST:
            _offer(bars, columns, times[i], values[i], own_times, now, i, closed, faults)
        else:
            faults[UNDATED] += 1
    if bars.doubted != NEVER and (end or now >= _confirmation(bars)):
        _confirm(bars, columns, bars.doubted, len(times), closed, faults)
    stuck = own_times and bars.newest == newest and bars.offset != NEVER  # it must not stop the bars too
    if now != NEVER and bars.believed > believed and not stuck:
        latest = bars.newest if bars.spread_from == NEVER else bars.arrival
        bars.offset, bars.delay = now - latest, latest - bars.newest
    if end:
        _finish(bars, columns, len(times), closed)
    bars.due = NEVER
    if now != NEVER and bars.offset != NEVER:
        _close_quiet(bars, columns, now, len(times), closed)


@entry
def lose(state: Records, columns: Records, source: int) -> None:
    """A source is down: silence no longer means that its values have stayed the same."""
    state[0].outage = True
    for c in range(len(columns)):
        if columns[c].source == source:
            stop_filling(state[0], columns[c])


@kernel
def _finish(bars: Record, columns: Records, position: int, closed: Closed) -> None:
    """Close the open bar if it has had a tick, and fill none after it."""
    for c in range(len(columns)):
        if columns[c].ticks:
            close(bars, columns, bars.open + 1, position, closed)
    for c in range(len(columns)):
        stop_filling(bars, columns[c])


@kernel
def _close_quiet(bars: Record, columns: Records, now: int, position: int, closed: Closed) -> None:
    reached = (now - bars.offset - bars.delay - bars.grace) // bars.step
    if reached > bars.open and last_bar(columns) >= bars.open:
        bars.delay = max(bars.delay - (reached - bars.open) * bars.step // 2, 0)
        close(bars, columns, reached, position, closed)
    if last_bar(columns) >= bars.open:
        bars.due = max((bars.open + 1) * bars.step + bars.offset + bars.delay + bars.grace, now)
    if bars.doubted != NEVER and _confirmation(bars) < now + 2 * _SLACK:
        bars.due = _confirmation(bars) if bars.due == NEVER else min(bars.due, _confirmation(bars))


@kernel
def _confirmation(bars: Record) -> int:
    """The `now` at which the key's clock will have passed the date in doubt."""
    return LATEST if bars.offset == NEVER else int(bars.doubted + bars.offset + _BUNCHED)


@kernel
def _offer(
    bars: Record,
    columns: Records,
    time: int,
    row: Floats,
    own_time: bool,
    now: int,
    position: int,
    closed: Closed,
    faults: Ints,
) -> None:
    """A tick that leaps ahead would close bars for good, so it waits for the next tick or the wall clock."""
    piled_up = bars.outage and not own_time
    if bars.doubted != NEVER:
        date = bars.doubted
        if piled_up and 0 <= time - date < min(bars.interval / 2, _BUNCHED) and abs(time - now) < _SLACK:
            bars.spread_from, date = date, min(date, _resumption(bars) + int(bars.interval))
            bars.spread_lag = bars.spread_from - date
        if time >= date - (date - bars.newest) // 2:
            _confirm(bars, columns, date, position, closed, faults)
        else:
            _refute(bars, columns, row, faults)
        piled_up = False
    if not own_time:
        time = _date_by_arrival(bars, time)

    leaps = bars.believed and time - _resumption(bars) > bars.step and bars.spread_from == NEVER
    vouched = now != NEVER and (abs(time - now) < _SLACK or _confirmation_is_past(bars, time, now))
    if leaps and (piled_up or not vouched):
        bars.doubted = time
        for c in range(len(columns)):
            columns[c].doubted = row[c]
    else:
        _enter(bars, columns, time, position, closed)
        kept = True
        for c in range(len(columns)):
            kept &= add(bars, columns[c], time, row[c])
        _count(bars, time, kept, faults)
        if _was_set_back(bars, time):
            _set_back(bars, columns, time, row, position, closed)
            faults[RESET] += 1


@kernel
def _confirmation_is_past(bars: Record, time: int, now: int) -> bool:
    return bool(bars.offset != NEVER and time + bars.offset < now + _SLACK)


@kernel
def _resumption(bars: Record) -> int:
    """How far the key's time has got, by its ticks or by the wall clock."""
    return int(max(bars.newest, bars.open * bars.step))


@kernel
def _date_by_arrival(bars: Record, arrival: int) -> int:
    """A backlog arrives all at once, so its ticks are dated at the usual interval until they catch up."""
    pause, first = arrival - bars.arrival, bars.arrival == NEVER
    bars.arrival = arrival
    if bars.spread_from != NEVER:
        date = _resumption(bars) + int(bars.interval)
        gaining = arrival - date < bars.spread_lag + SECOND - (arrival - bars.spread_from)
        if date < arrival and gaining and pause < max(bars.interval / 2, _SLACK):
            if arrival - bars.spread_from > _SLACK:  # what it gained earlier must not excuse live ticks
                bars.spread_from, bars.spread_lag = arrival, arrival - date
            return date
        bars.spread_from = NEVER
    elif not first and not bars.outage and pause >= 0:
        bars.interval += (pause - bars.interval) / min(max(bars.believed, 1), 64)
    return arrival


@kernel
def _confirm(bars: Record, columns: Records, time: int, position: int, closed: Closed, faults: Ints) -> None:
    _enter(bars, columns, time, position, closed)
    for c in range(len(columns)):
        add(bars, columns[c], time, columns[c].doubted)
    _count(bars, time, True, faults)
    bars.doubted = NEVER


@kernel
def _refute(bars: Record, columns: Records, row: Floats, faults: Ints) -> None:
    """Skip the tick in doubt, unless `row` is another device's: a join's members each have a clock."""
    bars.doubted = NEVER
    for c in range(len(columns)):
        if not math.isnan(columns[c].doubted + row[c]):
            faults[FUTURE] += 1
            return
    faults[EARLY] += 1
    for c in range(len(columns)):
        add(bars, columns[c], _resumption(bars), columns[c].doubted)


@kernel
def _enter(bars: Record, columns: Records, time: int, position: int, closed: Closed) -> None:
    bar = time // bars.step
    if bars.left != NEVER and bar >= bars.left - 1:
        if bar - bars.open > 2:  # old ticks had been sent again, and the bars between have their records
            _finish(bars, columns, position, closed)
            bars.open, bars.issued = bars.left, bars.left - 1
        bars.left = NEVER
    if bar > bars.open:
        close(bars, columns, bar, position, closed)


@kernel
def _count(bars: Record, time: int, kept: bool, faults: Ints) -> None:
    if time // bars.step < bars.open:
        faults[FOLDED if kept else DROPPED] += 1
    bars.dropped = 0 if kept else bars.dropped + 1
    if bars.dropped == 1:
        bars.dropped_from = time
    if time >= bars.newest:
        bars.newest, bars.believed, bars.outage = time, bars.believed + 1, False


@kernel
def _was_set_back(bars: Record, time: int) -> bool:
    """A burst of late trades is over within a step, whereas a clock that was set back runs on."""
    runs_on = abs(time - bars.dropped_from) >= bars.step
    needed = min(_RESET_AFTER if runs_on else _STUCK_AFTER, bars.believed)
    return bool(bars.dropped >= needed and bars.open - time // bars.step > 2)


@kernel
def _set_back(bars: Record, columns: Records, time: int, row: Floats, position: int, closed: Closed) -> None:
    close(bars, columns, bars.open + 1, position, closed)
    bars.left = bars.open
    bars.open, bars.issued, bars.dropped = time // bars.step, NEVER, 0
    bars.newest, bars.believed = time, bars.believed + 1
    for c in range(len(columns)):
        columns[c].time, columns[c].until = NEVER, min(columns[c].until, bars.open + bars.filled)
        add(bars, columns[c], time, row[c])
