"""Puts what a channel does into a few plain phrases."""

import functools
import itertools
import math

import numpy as np

from ..numerics.arrays import Floats
from .candidates.linear.readout import LEADER_STEPS
from .coarse import cells_of, learnt_values
from .patterns import (
    MONTH,
    Driver,
    Past,
    find_drivers,
    find_trend,
    fit_line,
    is_noise,
    is_part,
    repeats,
    tame,
)
from .settings import LARGEST
from .state import State
from .transform import invert
from .window.calendar import DAY, WEEK, YEAR

_FEWEST = 12  # values
_MOST = 4096  # ticks that are looked at
_MOST_INPUTS, _INPUT_LAGS = 16, 6
_STRETCH = 16  # ticks
_FEWEST_RANDOM = 24  # values, before the lack of a pattern means anything
_FEWEST_SCORED = 64  # ticks, before a skill means anything
_NO_SKILL, _SLIGHT_SKILL = 0.03, 0.1
_LUCK = 4.0  # over the root of the ticks: a skill that a random walk may show
_NOISE_SKILL = 0.55  # a level that is known beats the last value by up to half
_UNITS = {
    "second": 1.0,
    "minute": 60.0,
    "hour": 3600.0,
    "day": DAY,
    "week": WEEK,
    "month": MONTH,
    "year": YEAR,
}
_ROUTINES = {3600.0: "hourly", DAY: "daily", WEEK: "weekly", MONTH: "monthly", YEAR: "yearly"}


def summarise(state: State, names: list[str], c: int, skill: float) -> tuple[str, list[int]]:
    """The phrases, and the lengths in ticks of the cycles that they name."""
    window, logged = state.context.window, c < state.logged
    recent = _recent(state, c)
    if recent is None:
        return "too few values to tell", []
    if recent.values.min() == recent.values.max():
        return f"stays at {invert(logged, recent.values[0]):z,.10g}", []

    step = float(window.calendar.clock["step"][0])
    seconds = 1.0 if recent.dated else step  # in a unit of the past's time; 0 if that is unknown
    recent = recent._replace(values=tame(recent.values))
    whole = max(recent, _profile(state, c) or recent, key=lambda past: past.span) if recent.dated else recent
    cycles, recent, longest = _find_cycles(state, c, recent, whole)
    named = [each for each in cycles if not any(is_part(whole, each, other) for other in cycles)]
    phrases = [f"repeats {_listed([_name_cycle(each, seconds, step) for each in named])}"] if named else []
    past = recent if recent.span >= 2 * max(cycles, default=0) else longest
    trend = find_trend(past, 3 * min(named, default=0))
    if trend.stopped:
        phrases.append(f"has stopped {'rising' if trend.slope > 0 else 'falling'}")
    elif trend.slope:
        phrases.append("lately " * trend.lately + _name_trend(trend.slope, logged, past, seconds))
    drivers = _find_drivers(state, c, recent, cycles)
    if not phrases and not drivers:
        phrases.append(_name_course(recent.values, logged, skill))
    limits = window.limits[c]
    ends = [("below", limits["floor"]), ("above", limits["ceiling"])]
    if bounds := [f"{side} {limit:z,.10g}" for side, limit in ends if math.isfinite(limit)]:
        phrases.append(f"never {' or '.join(bounds)}")
    if drivers:
        # An input's lead of one tick may only be the echo of an effect on the same one.
        leads = {other: lead * (lead > 1 or skill < _SLIGHT_SKILL) for other, lead in drivers.items()}
        followed = [f"`{names[other]}`{_name_lead(lead, step)}" for other, lead in leads.items()]
        phrases.append(f"follows {_listed(followed)}")
    # Hours or days that have no ticks make a cycle shorter.
    closes = window.calendar.clock["closes"][0]
    lengths = [
        len(np.unique(recent.place(each)[1])) if closes else round(each / recent.step) for each in named
    ]
    return "; ".join(phrases), lengths


def _recent(state: State, c: int) -> Past | None:
    """A column's window as it is modelled, on the local clock if the stream has one."""
    history, calendar = state.context.window.history, state.context.window.calendar
    clock, count = calendar.clock[0], int(history.clock["ticks"][0])
    values, times = (each[-_MOST:] for each in learnt_values(state, c))
    ticks = np.arange(count - len(values), count)
    if not np.fmax.reduce(values, initial=-np.inf) > np.fmin.reduce(values, initial=np.inf):
        values = history.raw[ticks % history.window, c]  # its outliers are all that it does
    dated = bool(clock["dated"]) and 2 * np.isnan(times).sum() < len(times)
    known = (np.abs(values) <= LARGEST) & ((values > 0) | (c >= state.logged))
    if dated:  # a stray time must not make the past any longer
        known &= np.abs(clock["now"] - times) <= 8 * _MOST * clock["step"]
    if known.sum() < _FEWEST:
        return None
    values, times = np.log(values[known]) if c < state.logged else values[known], times[known]
    if not dated:
        return Past(ticks[known].astype(float), values, 1.0, False)
    changes, offsets = calendar.zone
    times = times + offsets[np.searchsorted(changes, times, "right") - 1]
    if clock["months"]:
        times = (times // DAY).astype("M8[D]").astype("M8[M]").astype(int) * MONTH
    order = np.argsort(times, kind="stable")
    return Past(times[order], values[order], float(clock["step"]), True)


def _profile(state: State, c: int) -> Past | None:
    """The coarse copy of a longer past that the profiles keep, where a day has several steps."""
    cells = cells_of(state, c)
    if not cells or (known := ~np.isnan(cells.values)).sum() < _FEWEST:
        return None
    return Past(
        cells.numbers[known].astype(float) * cells.seconds, tame(cells.values[known]), cells.seconds, True
    )


def _find_cycles(state: State, c: int, recent: Past, longest: Past) -> tuple[list[float], Past, Past]:
    """Those that hold; and without them, the window and the longest past that is kept."""
    seasons = state.context.window.seasons
    rhythm = int(seasons.channels["rhythm"][c])
    # What the window shows may be several of the true cycle, or one day of a week.
    lengths = {
        seasons.hint,
        seasons.long_hint,
        *(rhythm // parts for parts in (1, 2, 3, 7) if rhythm % parts == 0),
    }
    # With only two rounds, a random walk's rise and fall can pass for a cycle that nobody expected.
    lengths -= {rhythm} - {seasons.hint} if 2.9 * rhythm * recent.step > recent.span else set()
    periods = [length * recent.step for length in lengths - {0}]
    routines = [DAY, WEEK, YEAR, *[MONTH] * (recent.step == DAY)] if recent.dated else []
    if recent.dated:
        # Of a routine and a period that is nearly the same, only one is there.
        for own, routine in itertools.product([*periods], [*routines]):
            if own in periods and routine in routines and abs(own / routine - 1) <= 0.05:
                better = recent.span > 2.9 * own and recent.unexplained(own) < 0.7 * recent.unexplained(
                    routine
                )
                losers, loser = (routines, routine) if better else (periods, own)
                losers.remove(loser)
        periods += routines
    else:
        periods += [7.0 * rhythm] * bool(rhythm)
    found, variance = [], float(fit_line(recent.times, recent.values)[1].var())
    for period in sorted({*periods}):
        searched = period not in (*routines, seasons.hint * recent.step, seasons.long_hint * recent.step)
        if repeats(recent if period < DAY else longest, period, variance, searched):
            found.append(period)
            recent, longest = (past.without(period) for past in (recent, longest))
    return found, recent, longest


def _leaders(state: State, c: int) -> list[list[int]]:
    joint = state.candidates.linear.joint
    return joint.leaders[c, : joint.fit["leaders"][c]].tolist() if len(joint.fit) else []


def _name_lead(ticks: int, step: float) -> str:
    if not ticks:
        return ""
    longest = max(step, min(ticks * step / 2, DAY))
    unit = max((unit for unit in _UNITS if _UNITS[unit] <= longest), key=_UNITS.__getitem__, default=None)
    count = ticks * step / _UNITS[unit] if unit else ticks
    return f" by {count:.3g} {unit or 'tick'}{'s' * (count != 1)}"


def _find_drivers(state: State, c: int, own: Past, cycles: list[float]) -> dict[int, int]:
    """With each one's lead: of the inputs, which may act at once, and of what the readout found to lead."""
    window = state.context.window
    leaders = {other: (first, lead) for other, first, lead in _leaders(state, c)}
    inputs, columns, drivers = range(window.channels, len(window.gates))[:_MOST_INPUTS], {}, []
    for other in sorted({*inputs, *leaders}):
        if past := _recent(state, other):
            past = functools.reduce(Past.without, cycles, past)
            columns[other] = values = np.interp(own.times, past.times, past.values)
            (first, lead), given = leaders.get(other, (0, 0)), other >= window.channels
            if given:
                drivers.append(Driver(other, values, range(min(lead or _INPUT_LAGS, _INPUT_LAGS))))
            if lead:
                drivers.append(Driver(other, values, range(first + 1, first + 1 + LEADER_STEPS), lead, given))
    found = {each.column: each.lead for each in find_drivers(own.values, drivers)}

    # An input as slow as the weather adds little from tick to tick, but shows in longer means.
    length = min(round(cycles[0] / own.step) if cycles else _STRETCH, len(own.values) // 40)
    if length < 4:
        return found

    def means(values: Floats) -> Floats:
        return values[len(values) % length :].reshape(-1, length).mean(axis=1)  # type: ignore[no-any-return]

    slow = [
        Driver(other, means(values), [0]) for other, values in columns.items() if other >= window.channels
    ]
    return found | {each.column: found.get(each.column, 0) for each in find_drivers(means(own.values), slow)}


def _name_cycle(period: float, seconds: float, step: float) -> str:
    if not seconds:
        return f"every {period:,.0f} ticks"
    period *= seconds
    if period in _ROUTINES:
        return _ROUTINES[period]
    units = ["month", "year"] if step >= MONTH else ["second", "minute", "hour", "day", "year"]
    unit = max(
        (unit for unit in units if 2 * _UNITS[unit] <= period), key=_UNITS.__getitem__, default=units[0]
    )
    return f"every {period / _UNITS[unit]:.3g} {unit}s"


def _name_trend(slope: float, logged: bool, past: Past, seconds: float) -> str:
    """`seconds` is the length of a unit of the past's time, or 0 if that is unknown."""
    unit, length = "tick", 1.0
    if seconds:
        fitting = [
            unit for unit, length in _UNITS.items() if length <= max(past.span / 3, past.step) * seconds
        ]
        unit = (fitting or ["second"])[-1]
        if unit in ("week", "month", "year") and past.step * seconds < WEEK:
            unit = "day"
        length = _UNITS[unit] / seconds
    change = slope * length
    size = f"{_figure(100 * abs(math.expm1(min(change, 700))))}%" if logged else _figure(abs(change))
    return f"{'rising' if slope > 0 else 'falling'} {size} {'an' if unit == 'hour' else 'a'} {unit}"


def _name_course(values: Floats, logged: bool, skill: float) -> str:
    """Of a channel with no cycle, trend or driver."""
    low, usual, high = np.quantile(np.exp(values) if logged else values, [0.2, 0.5, 0.8]).tolist()
    if is_noise(values) and skill < _NOISE_SKILL:
        if len(values) < _FEWEST_RANDOM:
            return "too few values to tell"
        if np.mean(values == np.median(values)) > 0.5:
            return f"mostly {usual:,.10g}, and otherwise at random"
        decimals = -math.floor(math.log10((high - low) / 2 or abs(usual) or 1))
        return f"varies at random around {round(usual, decimals):z,.{max(decimals, 0)}f}"
    if skill < _NO_SKILL and len(values) >= _FEWEST_SCORED:
        return "wanders; nothing beats the last value"
    return "wanders" if skill < _LUCK / math.sqrt(len(values)) else "moves with no steady cycle or trend"


def _figure(size: float) -> str:
    """To two digits."""
    size = float(f"{size:.2g}")
    return f"{size:,.0f}" if 10 <= size < 1e9 else f"{size:#.2g}"


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
