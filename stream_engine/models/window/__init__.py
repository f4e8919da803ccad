"""The cleaning stage: filters each value, judges it, and keeps the window that the candidates read."""

from typing import NamedTuple

from ...numerics.arrays import Floats, Records, records, zeros
from ...numerics.compile import inlined
from ...numerics.simd import WIDTH
from ..settings import QUANTILES_AFTER, READY_AFTER, SLOW_STEP, Settings
from . import filter as filtering
from . import gate, limits, season
from .calendar import Calendar, new_calendar
from .gate import SETTLING
from .history import History, mend, new_history, past, past_observed, remember_range, restate, shift, store
from .season import Seasons

_KEPT_AT_A_BREAK = 16  # ticks: it takes about this many to notice one


class Window(NamedTuple):
    """Its columns are the channels and then the inputs, which are cleaned alike but not forecast."""

    history: History
    gates: Records  # (columns,)
    filters: Records  # (columns,)
    calendar: Calendar
    seasons: Seasons
    limits: Records  # (channels,)
    bridges: Floats  # (channels, WIDTH) what stands in for the next ticks if they are missing
    status: Records  # (1,) ready: a channel has had enough values; present: this tick has a value
    channels: int


def new_window(settings: Settings, channels: int, inputs: int) -> Window:
    width = channels + inputs
    return Window(
        new_history(width, settings.window_length, settings.horizon),
        gate.new_gates(width, closed=settings.model != "naive"),
        filtering.new_filters(width),
        new_calendar(settings.window_length, settings.horizon, settings.timezone),
        season.new_seasons(channels, settings.horizon, settings.season),
        limits.new_limits(channels, settings.bounds),
        zeros((channels, WIDTH)),
        records(1, ready=bool, present=bool),
        channels,
    )


@inlined
def clean(window: Window, c: int, value: float) -> tuple[float, bool]:
    """Store a column's value, or a bridge in place of a missing one or an outlier.

    Returns how far the past has moved to meet a new level, and whether the column has just got its scale.
    """
    history, own, filtered = window.history, window.gates[c], window.filters[c]
    before, gap, status = own.last, own.gap, window.status[0]
    gate.admit(own, filtered, value, history.extent[c], window.calendar.clock[0].step)
    if not gate.is_learnt(own):
        forecast = c < window.channels and own.seen >= SETTLING and status.ready
        store(history, c, window.bridges[c, own.bridged] if forecast else filtered.mean[0], False)
        return 0.0, False

    store(history, c, value, True)
    status.ready |= c < window.channels and own.seen >= (QUANTILES_AFTER if is_slow(window) else READY_AFTER)
    ticks = history.clock[0].ticks
    jump = gate.take_shift(own, history.extent[c], value, before, ticks)
    if jump:
        shift(history, c, ticks - own.moved_at + 1, jump)
    if gap and c < window.channels and own.seen > 1:
        mend(history, c, gap)
    if own.seen == 1:
        restate(history, c, 0, value)
    elif own.seen < SETTLING:
        own.first_step += (abs(value - before) - own.first_step) / (own.seen - 1)
    elif own.seen == SETTLING:
        gate.settle(own, filtered, history, c)
    elif own.seen > SETTLING and ticks >= filtered.due:
        filtering.tune(filtered, past(history, c), past_observed(history, c), ticks)
    return jump, own.seen == SETTLING


@inlined
def is_slow(window: Window) -> bool:
    """Whether the stream is one that has to make do with few values."""
    return bool(window.calendar.clock[0].step >= SLOW_STEP or window.seasons.hint > 0)


@inlined
def survey(window: Window, c: int, value: float) -> None:
    """Bring a channel's cycle and limits up to date. `value` is its newest, before any transform."""
    own = window.gates[c]
    season.update(window.seasons, window.history, window.calendar, c, own)
    clock = window.calendar.clock[0]
    if own.seen > SETTLING:
        remember_range(window.history, c, clock.step if clock.dated else 0.0)
    limits.update(window.limits[c], window.history, c, value, gate.is_learnt(own))


@inlined
def inputs_are_lost(window: Window) -> bool:
    """Whether the whole stream is in a gap, so that its inputs are only the filters' guesses."""
    return bool(not window.status[0].present and len(window.gates) > window.channels)


@inlined
def note_break(window: Window, c: int) -> None:
    """The channel's law has changed, so only what came after is to be learnt from."""
    window.history.extent[c].regime = max(0, window.history.clock[0].ticks - _KEPT_AT_A_BREAK)
