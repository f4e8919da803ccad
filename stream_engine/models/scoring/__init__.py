"""Scores the forecasts that have come due, and turns the candidates' proposals into the next one."""

from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Records, zeros
from ...numerics.compile import inlined
from ...numerics.simd import WIDTH, load, store
from ...numerics.vectors import padded
from ..settings import Settings
from ..window import Window
from ..window.gate import MISSING, OUTLIER
from ..window.history import bounds, is_filled
from . import intervals, mix, pending, surprise
from .intervals import Intervals
from .mix import Mixer
from .pending import Pending

_REWEIGH_EVERY = 4  # ticks; weights move by a 256th at each


class Scoring(NamedTuple):
    pending: Pending
    mixer: Mixer
    intervals: Intervals
    tails: Records  # (channels,) for the surprise
    values: Floats  # (padded horizon,) the forecast of the channel in hand
    lowers: Floats
    uppers: Floats


def new_scoring(settings: Settings, channels: int, slots: int, imposed: int) -> Scoring:
    horizon = settings.horizon
    queues = pending.new_pending(channels, horizon, slots)
    return Scoring(
        queues,
        mix.new_mixer(channels, queues.groups, horizon, slots, imposed),
        intervals.new_intervals(channels, queues.groups, horizon, float(settings.level)),
        surprise.new_tails(channels),
        *(zeros((padded(horizon),)) for _ in range(3)),
    )


@inlined
def shift(scoring: Scoring, c: int, since: int, now: int, jump: float) -> None:
    """The channel's past before tick `since` has moved, and the forecasts made then move with it."""
    pending.shift(scoring.pending, c, since, now, jump)
    if since == now:
        scoring.intervals.channels[c].anchor += jump


@inlined
def score(scoring: Scoring, window: Window, c: int, value: float) -> tuple[float, bool]:
    """Score what was forecast for this tick. Returns its surprise, and whether the law has broken."""
    own, queues, bands = window.gates[c], scoring.pending, scoring.intervals
    for g in range(len(queues.groups)):
        entry = queues.entries[c, np.uint64(max(queues.groups[g].due, 0))]
        if queues.groups[g].due >= 0 and entry.active:
            pending.look_up(queues, window.history, c, g, entry.anchor)
            change, known = load(queues.outcome, 0), load(queues.outcome, WIDTH)
            rate = mix.score(scoring.mixer.groups[c, g], entry, change, known)
            real = load(queues.outcome, 2 * WIDTH)
            intervals.score(bands, bands.groups[c, g], entry, change, real, rate * real)

    expected = bands.channels[c]
    if own.verdict == MISSING or is_filled(window.history, c) or not expected.open:
        return np.nan, False
    error = abs(value - expected.anchor - expected.issued) / expected.stretch
    rarity = surprise.rate(scoring.tails[c], error / intervals.usual_next_error(bands, c))
    return rarity, own.verdict != OUTLIER and intervals.note(bands, c, error, value - expected.anchor)


@inlined
def combine(scoring: Scoring, window: Window, c: int, paths: Floats, active: int, informed: bool) -> None:
    """Mix the `active` rows of `paths` into a forecast with an interval, and keep it to be scored.

    `informed` says that they draw on other columns' news at this tick.
    """
    own, queues, mixer = window.gates[c], scoring.pending, scoring.mixer
    mix.enlist(mixer, c, active)
    if mixer.channels[c].stale or window.history.clock[0].ticks % _REWEIGH_EVERY == 0:
        mix.reweigh(mixer, c)
    low, high = bounds(window.history, c)
    reach = (-np.inf, np.inf) if mixer.imposed else (min(low - own.last, 0.0), max(high - own.last, 0.0))
    span, filled = (high - low) / 3, is_filled(window.history, c)
    # After an outlier, expect what the previous one did, and let the interval cover the other outcome.
    doubt = abs(own.jump) if own.suspect else 0.0
    jump = own.jump if own.suspect and own.lasting else 0.0
    # A gap is bridged by the forecast from before it, unless other channels keep bringing news.
    replan = own.gap == 0 or own.bridged + 1 == scoring.intervals.horizon or informed
    own.bridged = 0 if replan else own.bridged + 1

    for g in range(len(queues.groups)):
        # A forecast that is not entered goes to the spare entry at the end.
        entry, first = queues.entries[c, queues.groups[g].fresh], g * WIDTH
        entry.anchor, entry.active = own.last, active
        mix.mix(mixer.groups[c, g], paths, first, reach, entry)
        intervals.measure(scoring.intervals, c, g, own.gap, span, filled, entry)
        value, width = own.last + load(entry.issued, 0), load(entry.width, 0) + doubt
        store(scoring.values, first, value + jump)
        store(scoring.lowers, first, value + jump - width)
        store(scoring.uppers, first, value + jump + width)
        if replan:
            store(window.bridges[c], first, value)
        if g == 0:
            expected = scoring.intervals.channels[c]
            expected.open, expected.anchor = True, own.last
            expected.issued, expected.stretch = entry.issued[0], entry.stretch[0]
