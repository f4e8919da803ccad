"""Forecasts from the same place in earlier cycles, such as the same time on earlier days and weeks.

Each channel keeps a coarse copy of its past, in cells of the local clock: four weeks of ten-minute cells,
24 weeks of hours, or eleven years of days. It is a ring of whole weeks, so a cell that was missed still holds
the same time of an older week. For a target, earlier days are weighed by their age and by how alike their
weekday has been to the target's. Days of the month that stand out have an effect of their own.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from ...numerics.arrays import Floats, Record, Records, Singles, records, zeros
from ...numerics.compile import inlined, kernel
from ...numerics.simd import LANE_NUMBERS, WIDTH, exceeds, if_above, load, on_stack, repeat, store
from ...numerics.vectors import TINY, clip, fill, padded
from ..window import Window
from ..window.calendar import DAY, cell_of, month_and_day
from ..window.history import History, past, past_observed
from ..window.season import cell_at
from .contract import Candidate, Context, Shape, offer, wanted

CELLS = 4032
# Rows of what is known of each target. Those of the long cycle follow those of the short.
MEAN, _MEDIAN, _LAST, _BELOW, _ABOVE = range(5)
LONG, PLACE = 5, 10  # the last row is its place in the short cycle
_PER_CYCLE = 5  # slots
_CYCLES, _LONG_CYCLES = 21, 8  # that are looked at
_FADE, _LONG_FADE = 0.9, 0.8  # of a cycle's weight, with each that has come since
_TAIL = 0.15  # of the weight: values beyond it are drawn in before their mean is taken
KINDS = 7  # the most cycles in a long one that are told apart
_ALIKE = 1.3  # a weekday that is within this of the nearest counts as equally near
_LASTING = ("scheme", "base", "unit", "first", "distances", "compared", "effects", "effect_counts", "noise")
_MONTH_PROOF = 6.0  # squared standard errors, from which a day of the month has an effect


class Profiles(NamedTuple):
    cells: Singles  # (channels, CELLS) less `base`, over `unit`; NaN where nothing is known
    channels: Records
    targets: Floats  # (channels, rows, steps)


class Profile(Struct):
    """What a channel's profile knows beyond the window, in a form that outlasts a change of the model."""

    cells: bytes  # little-endian singles
    facts: dict[str, Any]


def export(profiles: Profiles, c: int) -> Profile | None:
    own = profiles.channels[c]
    facts = {name: own[name].tolist() for name in _LASTING}
    return Profile(profiles.cells[c].astype("<f4").tobytes(), facts) if own["scheme"] else None


def adopt(profiles: Profiles, history: History, c: int, profile: Profile) -> None:
    """Only if it is of the same cells of the local clock."""
    own = profiles.channels[c]
    if own["scheme"] == profile.facts["scheme"] > 0:
        profiles.cells[c], own["tick"] = np.frombuffer(profile.cells, "<f4"), 0
        for name in _LASTING:
            own[name] = profile.facts[name]
        if np.isfinite(history.extent["earlier"][c, 0, 0]):
            known = own["base"] + own["unit"] * profiles.cells[c].astype(float)
            history.extent["earlier"][c] = (
                np.fmin.reduce(known, initial=np.inf),
                np.fmax.reduce(known, initial=-np.inf),
            )


def _allocate(shape: Shape, _: Window) -> Profiles:
    own = records(
        shape.channels,
        distances=(float, (KINDS, KINDS)),  # from each weekday to the one that many days before, and one
        compared=(float, (KINDS, KINDS)),
        effects=(float, 32),  # of each day of the month; the last day of any is the 31st
        effect_counts=(float, 32),
        levels=(float, (2, 2, 2)),  # by cycle; quick and robust; means of the values and of the profile
        usual=(float, 2),  # by cycle: the profile at the newest tick
        place=int,  # and its place in the short one
        residuals=(float, 2),  # by cycle: the newest
        scatter=(float, 2),  # about the robust level
        noise=float,
        base=float,
        unit=float,
        cycle=int,  # the cells' scheme: as in the season, and the seconds or ticks of a step
        multiple=int,
        scheme=float,
        first=int,  # the oldest cell and the newest, and how many values the newest has
        newest=int,
        count=int,
        tick=int,
    )
    targets = zeros((shape.channels, PLACE + 1, padded(shape.settings.horizon) + WIDTH))
    return Profiles(np.full((shape.channels, CELLS), np.nan, np.float32), own, targets)


@inlined
def count_cells(own: Record) -> int:
    whole = own.cycle * own.multiple if own.cycle * own.multiple <= CELLS else own.cycle
    return int(CELLS // whole * whole)


@inlined
def _day_of_month(cell: int) -> int:
    return 30 if month_and_day(cell + 1)[1] == 0 else month_and_day(cell)[1]


@inlined
def effect_of(own: Record, cell: int) -> float:
    if own.scheme != DAY:
        return 0.0
    day = _day_of_month(cell)
    proof = (own.effect_counts[day] - 1) * (own.effects[day] / (1.25 * own.noise + TINY)) ** 2
    return float(own.effects[day] * (1 - _MONTH_PROOF / proof)) if proof > _MONTH_PROOF else 0.0


@kernel
def _record(own: Record, cells: Singles, cell: int, value: float) -> None:
    lap = count_cells(own)
    own.count, own.first = own.count + 1 if cell == own.newest else 1, min(own.first, cell)
    own.newest, place = cell, cell % lap
    scaled = clip((value - effect_of(own, cell) - own.base) / own.unit, -1e30, 1e30)
    cells[place] = scaled if own.count == 1 else cells[place] + (scaled - cells[place]) / own.count
    if own.count == 1 and 1 < own.multiple <= KINDS:
        kind = cell // own.cycle % own.multiple
        for back in range(own.multiple):
            place -= own.cycle - lap * (place < own.cycle)
            if not math.isnan(cells[place]):
                own.compared[kind, back] += 1
                rate = 1 / min(own.compared[kind, back], 5 * own.cycle)
                own.distances[kind, back] += rate * (abs(scaled - cells[place]) - own.distances[kind, back])


@kernel
def _rebuild(own: Record, cells: Singles, window: Window, c: int, scheme: float) -> None:
    """Start on other cells, from what the window holds."""
    season, history, calendar = window.seasons.channels[c], window.history, window.calendar
    ticks, values, observed = history.clock[0].ticks, past(history, c), past_observed(history, c)
    own.cycle, own.multiple, own.scheme, own.first, own.newest = (
        season.cycle,
        season.multiple,
        scheme,
        2**62,
        2**62,
    )
    own.base, own.unit, own.noise = values[0], window.gates[c].peak or abs(values[0]) or 1.0, 0.0
    fill(cells, np.nan)
    fill(own.effect_counts, 0.0)
    for kind in range(KINDS):
        fill(own.compared[kind], 0.0)
    for age in range(min(ticks, history.window) - 1, 0, -1):
        time = calendar.times[(ticks - 1 - age) % history.window]
        if observed[age] and not (season.dated and math.isnan(time)):
            cell = cell_of(calendar, time) if season.dated else cell_at(season, calendar, ticks, -age)
            _record(own, cells, cell, values[age])


@inlined
def _likeness(own: Record, kind: int, weights: Floats) -> None:
    """How much each of the days before counts for this weekday. At first, only weekends differ."""
    nearest = np.inf
    for back in range(own.multiple):
        if own.compared[kind, back] >= own.cycle / 4:
            nearest = min(nearest, own.distances[kind, back])
    for back in range(own.multiple):
        if own.compared[kind, back] >= own.cycle / 4:
            weights[back] = min(_ALIKE * (nearest + TINY) / (own.distances[kind, back] + TINY), 1.0) ** 4
        else:  # 1970 began on a Thursday
            unlike = own.scheme > 0 and (2 <= kind <= 3) != (2 <= (kind - back - 1) % 7 <= 3)
            weights[back] = 0.3 if unlike else 1.0


@kernel
def _look_back(
    own: Record, cells: Singles, now: int, cell: int, known: Floats, step: int, last: float
) -> None:
    """Write what earlier cycles say of one target. With none, it is `last`."""
    lap, effect = count_cells(own), effect_of(own, cell)
    found, shares, values, weights, alike = on_stack(3), on_stack(3), on_stack(3), on_stack(3), on_stack(1)
    kinds = own.multiple if own.multiple <= KINDS else 1
    alike[0], known[PLACE, step] = 1.0, cell % own.cycle
    if kinds > 1:
        _likeness(own, cell // own.cycle % kinds, alike)
    for row in (0, LONG):
        stride = own.cycle * (own.multiple if row else 1)
        back = max((cell - now + stride - 1) // stride, 1)
        count, whole, weight, place = 0, 0.0, 1.0, (cell - back * stride) % lap
        kind, stored = (back - 1) % kinds, (cell - max(now - lap, own.first - 1) - 1) // stride - back + 1
        for _ in range(min(stored, _LONG_CYCLES if row else _CYCLES)):
            value, share = float(cells[np.uint64(place)]), weight * (1.0 if row else alike[np.uint64(kind)])
            if not math.isnan(value):
                found[np.uint64(count)], shares[np.uint64(count)] = value, share
                count, whole, weight = count + 1, whole + share, weight * (_LONG_FADE if row else _FADE)
            kind, place = kind + 1 if kind + 1 < kinds else 0, place - stride + lap * (place < stride)
        if count == 0:
            for k in range(LONG):
                known[row + k, step] = known[k, step] if row else last if k <= _LAST else 0.0
            continue
        known[row + _LAST, step] = own.base + own.unit * found[0] + effect
        _sort(found, shares, count, values, weights)
        low, middle = (
            _quantile(values, weights, count, _TAIL * whole),
            _quantile(values, weights, count, whole / 2),
        )
        high, mean = _quantile(values, weights, count, (1 - _TAIL) * whole), 0.0
        for k in range(count):
            mean += weights[k] * (1 / whole) * clip(values[k], low, high)
        known[row + MEAN, step] = own.base + own.unit * mean + effect
        known[row + _MEDIAN, step] = own.base + own.unit * middle + effect
        known[row + _BELOW, step], known[row + _ABOVE, step] = (
            own.unit * (middle - low),
            own.unit * (high - middle),
        )


@inlined
def _sort(found: Floats, shares: Floats, count: int, values: Floats, weights: Floats) -> None:
    """By counting the values below each, which needs no branch. Equal ones keep their order."""
    ranks = on_stack(1)
    for first in range(0, count, WIDTH):
        own, places, below = load(found, first), load(LANE_NUMBERS, 0) + float(first), repeat(0.0)
        for k in range(count):
            below = below + if_above(places, float(k), 1.0 - exceeds(found[k], own), exceeds(own, found[k]))
        store(ranks, 0, below)
        for k in range(first, min(first + WIDTH, count)):
            rank = np.uint64(ranks[np.uint64(k - first)])
            values[rank], weights[rank] = found[np.uint64(k)], shares[np.uint64(k)]


@inlined
def _quantile(values: Floats, weights: Floats, count: int, mass: float) -> float:
    """Of sorted values, each of which stands at the middle of its weight."""
    reached = weights[0] / 2
    if mass <= reached:
        return float(values[0])
    for k in range(1, count):
        gap = (weights[k - 1] + weights[k]) / 2
        if mass <= reached + gap:
            return float(values[k - 1] + (values[k] - values[k - 1]) * (mass - reached) / gap)
        reached += gap
    return float(values[count - 1])


@inlined
def _compare(own: Record, known: Floats, cell: int, value: float, period: int, fresh: bool) -> None:
    """Follow how far the values lie from the profiles: now, over the last hours, and over the last cycle."""
    residual = value - known[MEAN, 0]
    if own.scheme == DAY and not fresh:
        day, effect = _day_of_month(cell), effect_of(own, cell)
        surplus = residual - (own.levels[0, 1, 0] - own.levels[0, 1, 1])
        own.effect_counts[day] = min(own.effect_counts[day] + 1, 24)
        own.effects[day] += (surplus + effect - own.effects[day]) / own.effect_counts[day]
        own.noise += (min(abs(surplus), 3 * own.noise or np.inf) - own.noise) / 32
    for cycle in range(2):
        usual, levels = known[cycle * LONG + MEAN, 0], own.levels[cycle]
        residual = value - usual
        own.residuals[cycle] = residual
        # The robust level all but ignores a day or two that are unlike the rest, as holidays are.
        odd = abs(residual - (levels[1, 0] - levels[1, 1])) + TINY
        scatter = odd if fresh else own.scatter[cycle]
        own.scatter[cycle] = scatter + min(0.5 / period, 0.06) * (min(odd, 3 * scatter + odd / 50) - scatter)
        ordinary = max(min(1.5 * own.scatter[cycle] / odd, 1.0) ** 2, 0.03)
        rates = min(8 / period, 0.5), min(1.2 / period, 0.25) * ordinary
        for pace, rate in enumerate(rates):
            levels[pace, 0] += (1.0 if fresh else rate) * (value - levels[pace, 0])
            levels[pace, 1] += (1.0 if fresh else rate) * (usual - levels[pace, 1])


@inlined
def _propose(profiles: Profiles, context: Context, c: int, slot: int) -> None:
    own, cells, known, window = profiles.channels[c], profiles.cells[c], profiles.targets[c], context.window
    season, calendar, history, horizon = (
        window.seasons.channels[c],
        window.calendar,
        window.history,
        context.horizon,
    )
    if not (season.cycle and context.proposals.offers[0].thorough):
        return
    ticks, value, observed = history.clock[0].ticks, past(history, c)[0], past_observed(history, c)[0]
    scheme, fresh = season.step if season.dated else -float(season.period), own.tick != ticks - 1
    if scheme != own.scheme or season.multiple != own.multiple or (fresh and not season.dated):
        _rebuild(own, cells, window, c, scheme)
        fresh = True
    own.tick, now, period = ticks, cell_at(season, calendar, ticks, 0), season.period or season.cycle
    anew = fresh or (season.dated and calendar.clock[0].planned)
    if anew:
        _look_back(own, cells, now - 1, now, known, 0, value)
    own.usual[0], own.usual[1], own.place = known[MEAN, 0], known[LONG + MEAN, 0], now % own.cycle
    if observed or fresh:
        _compare(own, known, now, value, period, fresh)
    if observed:
        _record(own, cells, now, value)
    if now - own.first < own.cycle - 1:
        own.tick = 0  # nothing has come round yet
        return

    if anew:
        for step in range(horizon):
            _look_back(own, cells, now, cell_at(season, calendar, ticks, step + 1), known, step, value)
    else:
        for row in range(len(known)):
            for first in range(0, horizon, WIDTH):
                store(known[row], first, load(known[row], first + 1))
        # Only the last target is new. Those a whole cycle ahead have just gained their latest value.
        for k, ahead in enumerate((horizon, period, period * own.multiple)):
            if ahead < horizon or k == 0:
                _look_back(own, cells, now, cell_at(season, calendar, ticks, ahead), known, ahead - 1, value)

    extent = history.extent[c]
    positive = extent.low >= 0 and extent.high > 0 and not context.proposals.offers[0].logged
    for cycle in range(2 if own.multiple > 1 and now - own.first >= own.cycle * own.multiple - 1 else 1):
        row, paths = cycle * LONG, context.proposals.paths[slot + _PER_CYCLE * cycle :]
        for first in range(0, wanted(context), WIDTH):
            mean = load(known[row + MEAN], first)
            store(paths[0], first, load(known[row + _MEDIAN], first))
            store(paths[1], first, load(known[row + _LAST], first))
            store(paths[2], first, mean + own.residuals[cycle])
            for pace in range(2):
                level, usual = own.levels[cycle, pace, 0], own.levels[cycle, pace, 1]
                gain = (level - usual) / (abs(usual) + 0.05 * (extent.high - extent.low) + TINY)
                store(paths[3 + pace], first, mean + gain * mean if positive else mean + (level - usual))
        for k in range(slot + _PER_CYCLE * cycle, slot + _PER_CYCLE * (cycle + 1)):
            offer(context, k)
            context.proposals.offers[0].local |= season.dated << k
    for first in range(0, wanted(context), WIDTH):
        store(context.proposals.spreads[0], first, load(known[_BELOW], first))
        store(context.proposals.spreads[1], first, load(known[_ABOVE], first))
    context.proposals.offers[0].cycles = (now - own.first + 1) / own.cycle


@inlined
def _shift(profiles: Profiles, context: Context, c: int, jump: float) -> None:
    if c < context.window.channels:
        profiles.channels[c].base += jump
        profiles.channels[c].tick = 0


PROFILES = Candidate(
    name="profiles",
    slots=("profile",) * 2 * _PER_CYCLE,
    used=lambda shape: shape.settings.model == "auto",
    allocate=_allocate,
    start=None,
    observe=None,
    propose=_propose,
    shift=_shift,
    restart=None,  # a routine outlasts most breaks
    explain=None,
)
