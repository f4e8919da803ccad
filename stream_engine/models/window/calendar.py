"""What the ticks' times say: the step, the hours that have no ticks, and so the time of each step ahead.

Times are seconds since 1970 in UTC. Routines follow the local clock. A stream is *dated* once its ticks have
shown a step of about a minute or more.
"""

import math
from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Ints, Record, Records, records
from ...numerics.compile import inlined, kernel
from ...numerics.vectors import fill, padded
from ..times import offsets_of

DAY, WEEK = 86_400.0, 7 * 86_400.0
YEAR = 365.2425 * DAY
PHASES = 288  # places in a cycle that have an error of their own. One more is for the first after a closure
MOST_CELLS = 144  # in a cycle of the profiles

SHORTEST_STEP = 55.0
_JITTER = 0.12  # of the step; February is 10% shorter than January
_ROUND_UNITS = (DAY, 3600.0, 900.0, 300.0, 60.0, 10.0, 1.0)
_FIRST_PROOF, _NEW_PROOF, _LOST = (
    3,
    12,
    64,
)  # equal intervals that give a step or change it; odd ones that end it
_LONGEST_CLOSURE = 4.5 * DAY  # a longer gap is an outage or a holiday, and no habit
_OPEN, _CLOSED = -2, 2  # scores of a slot


class Calendar(NamedTuple):
    clock: Records  # (1,)
    times: Floats  # (window,) a ring of the times as they came
    targets: Floats  # the newest tick's time at `head`, and then each step's
    cells: Ints  # beside those: the local time in cells of the profiles
    phases: Ints  # and its place in the cycle
    weekly: np.ndarray  # a score for each step of the week, which rises when it passes with no tick
    daily: np.ndarray
    zone: Floats
    steps: int  # how many are planned


def new_calendar(window: int, horizon: int, zone: str | None) -> Calendar:
    clock = records(
        1,
        now=float,  # the latest time that was given
        given=bool,  # for the previous tick
        step=float,
        months=int,  # in a step, if it is whole months
        month_end=bool,
        dated=bool,
        cycle=int,  # cells in a day; in a week if steps are days; and else in a year
        closes=bool,  # some hours or days have no ticks
        trial=float,  # the latest interval that was not the step, and how many in a row were like it
        run=int,
        exact=bool,
        odd=int,
        head=int,
        planned=bool,  # the targets are not those of the previous tick, moved on by one
    )
    clock["now"], steps, slots = np.nan, padded(horizon), math.ceil(DAY / SHORTEST_STEP) + 1
    room = 2 * steps + 2
    return Calendar(
        clock,
        np.zeros(window),
        np.zeros(room),
        np.zeros(room, np.int64),
        np.zeros(room, np.int64),
        np.zeros(7 * slots, np.int8),
        np.zeros(slots, np.int8),
        offsets_of(zone),
        steps,
    )


@inlined
def advance(calendar: Calendar, time: float, tick: int) -> None:
    """A tick with no time is taken to have come when it was due."""
    clock = calendar.clock[0]
    calendar.times[np.uint64(tick - 1) % np.uint64(len(calendar.times))] = time
    clock.planned = False
    if not math.isnan(time):
        _learn(calendar, time)
    clock.given = not math.isnan(time)
    if clock.dated and not clock.planned:
        _move_on(calendar)


@kernel
def _learn(calendar: Calendar, time: float) -> None:
    clock = calendar.clock[0]
    before, step, clock.now = clock.now, clock.step, time
    if clock.given:
        _learn_step(clock, time - before)
    if clock.step != step:
        fill(calendar.weekly, 0)
        fill(calendar.daily, 0)
    if not clock.dated:
        return
    changed = clock.step != step
    if clock.months:
        clock.month_end = _ends_month(local_time(calendar, time)) and _ends_month(
            local_time(calendar, before)
        )
    elif clock.step <= DAY:
        changed |= _learn_hours(calendar, before if clock.given else time, time)
    if changed or abs(time - calendar.targets[clock.head + 1]) > clock.step / 4:
        clock.head, clock.planned = 0, True
        calendar.targets[0] = time
        _place(calendar, 0, time - before)
        for place in range(1, calendar.steps + 1):
            _extend(calendar, place)


@inlined
def _learn_step(clock: Record, interval: float) -> None:
    if clock.step and abs(interval - clock.step) <= _JITTER * clock.step:
        clock.odd = clock.run = 0
        return
    if clock.run and abs(interval - clock.trial) < _JITTER * clock.trial:
        clock.run, clock.exact = clock.run + 1, clock.exact and interval == clock.trial
        clock.trial += (interval - clock.trial) / clock.run
    else:
        clock.trial, clock.run, clock.exact = interval, 1, True
    clock.odd += 1
    if clock.run >= (_NEW_PROOF if clock.step else _FIRST_PROOF):
        _adopt(clock, clock.trial)
    elif clock.odd > _LOST:
        clock.step, clock.dated = 0.0, False


@inlined
def _adopt(clock: Record, step: float) -> None:
    monthly = step > 27.5 * DAY and (step == 365 * DAY or not clock.exact)
    clock.months = round(12 * step / YEAR) if monthly else 0
    for unit in _ROUND_UNITS:
        nearest = math.floor(step / unit + 0.5) * unit
        if abs(nearest - step) <= 0.05 * step and not clock.exact:
            step = nearest
            break
    clock.step = clock.months * YEAR / 12 if monthly else step
    clock.dated, clock.closes, clock.odd, clock.run = step >= SHORTEST_STEP, False, 0, 0
    span = DAY if clock.step <= DAY / 2 else WEEK if clock.step <= DAY else YEAR
    clock.cycle = int(min(span / clock.step + 0.5, MOST_CELLS)) if clock.dated else 0


@inlined
def _learn_hours(calendar: Calendar, before: float, time: float) -> bool:
    """Score the slots that have just passed. Returns whether one has been opened or closed.

    Two empty nights close those hours on every day. One long gap closes its slots of the week, unless they
    have had ticks before, as on a holiday.
    """
    clock, gap = calendar.clock[0], time - before
    skipped = round(gap / clock.step) - 1 if gap <= _LONGEST_CLOSURE else 0
    for k in range(skipped):
        week, day = _slots(calendar, before + (k + 1) * clock.step)
        calendar.weekly[week] = min(calendar.weekly[week] + (2 if gap > 1.5 * DAY else 1), _CLOSED + 1)
        calendar.daily[day] = min(calendar.daily[day] + (gap <= DAY), _CLOSED + 1)
        clock.closes |= _is_closed(calendar, week, day)
    week, day = _slots(calendar, time)
    opened = _is_closed(calendar, week, day)
    calendar.weekly[week] = calendar.daily[day] = _OPEN
    return bool(opened or skipped > 0)


@inlined
def _slots(calendar: Calendar, time: float) -> tuple[int, int]:
    step = calendar.clock[0].step
    per_day = round(DAY / step)
    slot = math.floor((local_time(calendar, time) + _lenience(step)) * (per_day / DAY))
    return slot % (7 * per_day), slot % per_day


@inlined
def _is_closed(calendar: Calendar, week: int, day: int) -> bool:
    return bool(
        calendar.weekly[week] >= _CLOSED or (calendar.daily[day] >= _CLOSED and calendar.weekly[week] >= 0)
    )


@inlined
def _lenience(step: float) -> float:
    """A tick that comes this early still falls in its slot."""
    return min(step / 4, 5400.0)


@kernel
def _move_on(calendar: Calendar) -> None:
    clock, steps = calendar.clock[0], calendar.steps
    if clock.head + steps + 1 == len(calendar.targets):
        for place in range(steps + 1):
            calendar.targets[place] = calendar.targets[clock.head + place]
            calendar.cells[place] = calendar.cells[clock.head + place]
            calendar.phases[place] = calendar.phases[clock.head + place]
        clock.head = 0
    clock.head += 1
    _extend(calendar, clock.head + steps)


@inlined
def _extend(calendar: Calendar, place: int) -> None:
    before = calendar.targets[place - 1]
    calendar.targets[place] = following(calendar, before)
    _place(calendar, place, calendar.targets[place] - before)


@kernel
def following(calendar: Calendar, time: float) -> float:
    """When the tick after one at `time` is due."""
    clock = calendar.clock[0]
    if clock.months:
        local = local_time(calendar, time)
        days = math.floor(local / DAY)
        month, day = month_and_day(days)
        start, end = first_day(month + clock.months), first_day(month + clock.months + 1)
        target = end - 1 if clock.month_end else min(start + day, end - 1)
        return _utc_time(calendar, local + (target - days) * DAY)
    for _ in range(len(calendar.weekly)):
        whole_days = clock.step % DAY == 0  # then the time of day stays, whatever the length of the day
        time = (
            _utc_time(calendar, local_time(calendar, time) + clock.step) if whole_days else time + clock.step
        )
        if not clock.closes:
            break
        week, day = _slots(calendar, time)
        if not _is_closed(calendar, week, day):
            break
    return time


@inlined
def _place(calendar: Calendar, place: int, interval: float) -> None:
    clock, time = calendar.clock[0], calendar.targets[place]
    calendar.cells[place] = cell = cell_of(calendar, time)
    if clock.step > DAY / 2:
        calendar.phases[place] = cell % max(clock.cycle, 1)
    elif clock.closes and interval > 1.5 * clock.step:
        calendar.phases[place] = PHASES
    else:
        share = (local_time(calendar, time) + _lenience(clock.step)) / DAY % 1
        calendar.phases[place] = int(share * min(round(DAY / clock.step), PHASES))


@kernel
def cell_of(calendar: Calendar, time: float) -> int:
    clock = calendar.clock[0]
    local = local_time(calendar, time) + _lenience(clock.step)
    if clock.months:
        return month_and_day(math.floor(local / DAY))[0] // int(clock.months)
    span = DAY if clock.step <= DAY / 2 else WEEK if clock.step <= DAY else YEAR
    return math.floor(float(local * clock.cycle / span))


@inlined
def local_time(calendar: Calendar, time: float) -> float:
    changes, low, high = calendar.zone[0], 0, calendar.zone.shape[1]
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if changes[middle] <= time else (low, middle)
    return float(time + calendar.zone[1, low])


@kernel
def clocks_change(calendar: Calendar) -> bool:
    """Whether they have in the last two days, or will within the steps ahead."""
    head = calendar.clock[0].head
    before, after = (
        calendar.targets[head] - 2 * DAY,
        min(calendar.targets[head + calendar.steps], calendar.targets[head] + 2 * DAY),
    )
    return bool(
        calendar.clock[0].step < DAY / 2
        and abs(local_time(calendar, after) - after - local_time(calendar, before) + before) > 1
    )


@inlined
def _utc_time(calendar: Calendar, local: float) -> float:
    guess = 2 * local - local_time(calendar, local)
    return guess + local - local_time(calendar, guess)


@inlined
def first_day(month: int) -> int:
    """In days since 1970, of a month counted from then. Years start in March, so leap days come last."""
    year, since_march = divmod(month + 1970 * 12 - 2, 12)
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * since_march + 2) // 5 - 719_468


@kernel
def month_and_day(days: int) -> tuple[int, int]:
    """The month since 1970, and the day of it, both from 0."""
    month = math.floor(days * (12 * DAY / YEAR)) + 1
    while first_day(month) > days:
        month -= 1
    return month, days - first_day(month)


@inlined
def _ends_month(local: float) -> bool:
    return not math.isnan(local) and month_and_day(math.floor(local / DAY) + 1)[1] == 0
