"""Daily data as they went in earlier years, at the level of the last three weeks.

A year is 52 weeks, so that weekdays match. Each day stands as the median of itself and of the days a week
either side: that keeps a summer's slow dip, and drops single holidays, which fall on another weekday each
year. The second forecast puts back those days that stood out on the same date.
"""

import math

from ...numerics.arrays import Record, Singles
from ...numerics.compile import inlined, kernel
from ...numerics.simd import on_stack
from ...numerics.vectors import median
from ..window.calendar import DAY, first_day, month_and_day
from ..window.season import cell_at
from .contract import Candidate, Context, offer, wanted
from .profiles import MEAN, Profiles, count_cells, effect_of

_YEAR, _YEARS = 364, 3
_RECENT, _FEWEST = 21, 3  # days that give the level
_STANDS_OUT = 4.0  # times the recent days' median distance from that level


@inlined
def _value(own: Record, cells: Singles, day: int, offset: float) -> float:
    """In logarithms if there is an `offset`. NaN if it is not known."""
    if not max(own.first, own.newest - count_cells(own) + 1) <= day <= own.newest:
        return math.nan
    value = float(own.base + own.unit * cells[day % count_cells(own)])
    return math.log(max(value, 0.0) + offset) if offset and not math.isnan(value) else value


@kernel
def _ordinary(own: Record, cells: Singles, day: int, offset: float) -> float:
    before, value = _value(own, cells, day - 7, offset), _value(own, cells, day, offset)
    after = _value(own, cells, day + 7, offset)
    if math.isnan(before + value + after):
        return after if math.isnan(value) else value
    return max(min(before, value), min(max(before, value), after))


@kernel
def _growth(own: Record, cells: Singles, now: int, back: int, offset: float) -> tuple[float, float]:
    """How far the recent days lie above those `back` days before, and their scatter about that."""
    gains, count = on_stack(3), 0
    for day in range(now - _RECENT + 1, now + 1):
        gains[count] = _value(own, cells, day, offset) - _ordinary(own, cells, day - back, offset)
        count += not math.isnan(gains[count])
    if count < _FEWEST:
        return math.nan, math.nan
    gain = median(gains[:count])
    for k in range(count):
        gains[k] = abs(gains[k] - gain)
    return gain, median(gains[:count])


@inlined
def _propose(_: int, profiles: Profiles, context: Context, c: int, slot: int) -> None:
    own = profiles.channels[c]
    if (
        own.scheme == DAY
        and own.tick == context.window.history.clock[0].ticks
        and own.newest - own.first >= _YEAR
    ):
        _look_back(profiles, context, c, slot)


@kernel
def _look_back(profiles: Profiles, context: Context, c: int, slot: int) -> None:
    own, cells, window = profiles.channels[c], profiles.cells[c], context.window
    season, ticks, extent = (
        window.seasons.channels[c],
        window.history.clock[0].ticks,
        window.history.extent[c],
    )
    offset = 0.02 * extent.high if extent.low >= 0 and not context.proposals.offers[0].logged else 0.0
    now, room, paths = cell_at(season, window.calendar, ticks, 0), on_stack(1), context.proposals.paths
    for year in range(_YEARS):
        room[year], room[_YEARS + year] = _growth(own, cells, now, _YEAR * (year + 1), offset)
    if math.isnan(room[0]):
        return
    for step in range(wanted(context)):
        day = cell_at(season, window.calendar, ticks, step + 1)
        (month, date), ordinary, dated, count = month_and_day(day), 0.0, 0.0, 0
        for year in range(_YEARS):
            value = _ordinary(own, cells, day - _YEAR * (year + 1), offset) + room[year]
            if math.isnan(value):
                continue
            same = first_day(month - 12 * (year + 1)) + date
            then = _value(own, cells, same, offset)
            odd, then = then - _ordinary(own, cells, same, offset), then + room[year]
            stood_out = abs(odd) > _STANDS_OUT * room[_YEARS + year] and (then - value) * odd > 0
            ordinary, dated, count = ordinary + value, dated + (then if stood_out else value), count + 1
        for k, whole in enumerate((ordinary, dated)):
            mean = whole / max(count, 1)
            value = (math.exp(mean) - offset if offset else mean) + effect_of(own, day)
            paths[slot + k, step] = value if count else profiles.targets[c, MEAN, step]
    offer(context, slot)
    offer(context, slot + 1)


YEARLY = Candidate(
    name="yearly",
    slots=("profile",) * 2,
    builds_on="profiles",
    used=lambda shape: shape.settings.model == "auto",
    allocate=lambda shape, window: 0,
    start=None,
    observe=None,
    propose=_propose,
    shift=None,
    restart=None,
    explain=None,
)
