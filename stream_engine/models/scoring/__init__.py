"""Scores the forecasts that have come due, and turns the candidates' proposals into the next distribution."""

import math
from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Ints, Record, Records, records, zeros
from ...numerics.compile import inlined, slicing
from ...numerics.simd import WIDTH, Lanes, load, on_stack, repeat, root, store, within
from ...numerics.vectors import TINY, padded
from ..settings import Settings
from ..window import Window, season
from ..window.calendar import clocks_change
from ..window.gate import MISSING, OUTLIER, SETTLING
from ..window.history import is_filled, known_range, likely_range
from ..window.season import has_phases
from . import edge, mix, pending, prior, quantiles, scale, surprise, volatility
from .edge import Edges
from .mix import NAIVE, Mixer
from .pending import KNOTS, Pending, Steps
from .prior import MOST_UNITS, Facts, Prior
from .quantiles import Quantiles
from .scale import Scales
from .volatility import Volatility

_REWEIGH_YOUNG, _REWEIGH, _REWEIGH_CALM = 4, 16, 32  # ticks, and powers of two
_NEAR = 16  # steps. A longer horizon always has the prior
_YOUTH = 256  # values, for which any stream has it
_ROUGH = 0.05  # the share of very large errors, from which weights move quickly
_AFTER_A_SHOCK = 96  # ticks
_SETTLED, _NOISY = 1024, 0.92  # values; and a skill. Past the one and under the other, a channel may be calm
_REST, _TRIAL = 2048, 384  # ticks; and those of them in which no candidate rests
_STICKY = 0.4  # the share of steps that are zero
_CYCLIC = 0.1  # of the errors' relative variance, if the place in the cycle explains that much
_FLAT = 1e-30  # of a miss: a usual error under this is none
_UNTRIED = 0.2  # of a move forecast in an upheaval, for which no record speaks: its least standard deviation
_SHAPE_MEMORY = 96
_LANES = np.arange(1.0, WIDTH + 1)


class Proposals(NamedTuple):
    """What the candidates say of the channel in hand."""

    paths: Floats  # (slots, padded horizon)
    # (SPREADS, padded horizon) how far earlier cycles lay below and above the profile, apart in the rhythm,
    # below and above the similar days, and from the profile in the last one. Negative where there are none.
    spreads: Floats
    leaders: Ints  # (MOST_LEADERS, 2) the columns that lead the channel, and by how many ticks
    offers: Records  # (1,)


def new_proposals(slots: int, horizon: int) -> Proposals:
    offers = records(
        1,
        thorough=bool,  # to the candidates: the costlier ones are wanted
        steps=int,  # this many are; the nearer ones must be the same, however many
        idle=bool,  # nothing has long beaten the last value, so those that can may rest
        upheaval=float,  # from 0 to 1, as the latest errors belie the record
        logged=bool,  # and the channel is modelled as logarithms
        active=int,  # from them: a bit for each slot with a proposal
        informed=bool,  # one draws on another column's news at this tick
        regression=int,  # the slot that is nearest to a least-squares forecast
        leaders=int,
        bursts=float,  # as in `Scales`
        evidence=float,  # for the prior: of the window's trend, and of the recent one, in standard errors
        recent_evidence=float,
        pace=float,  # the size of a recent slope that is sure, or has brought an upheaval
        alpha=float,  # the likeliest rate of smoothing
        drift=float,  # in standard errors of a random walk's
        gain=float,  # how much less Theta errs than simple smoothing
        strength=float,  # of the season
        local=int,  # a bit for each slot that follows the local clock
        phased=bool,  # from the scoring: errors depend on the place in the cycle
        steady=bool,  # no cycle gives the prior a reason to narrow the band further ahead
        cycles=float,  # that the profiles have seen
    )
    paths, spreads = zeros((slots, padded(horizon))), zeros((prior.SPREADS, padded(horizon)))
    return Proposals(paths, spreads, np.zeros((edge.MOST_LEADERS, 2), np.int64), offers)


class Scoring(NamedTuple):
    pending: Pending
    mixer: Mixer
    scales: Scales
    quantiles: Quantiles
    volatility: Volatility
    edges: Edges
    tails: Records  # (channels,) for the surprise
    efforts: Records  # (channels,) how much work each gets
    prior: Prior
    has_prior: bool
    facts: Facts
    changes: Floats  # as in `Steps`


def new_scoring(settings: Settings, channels: int, slots: tuple[str, ...], imposed: int) -> Scoring:
    horizon = settings.horizon
    queues, network = pending.new_pending(channels, horizon, len(slots)), prior.load_prior(slots)
    return Scoring(
        queues,
        mix.new_mixer(channels, queues.groups, horizon, len(slots), imposed),
        scale.new_scales(channels, queues.groups, horizon),
        quantiles.new_quantiles(
            channels, queues.groups, settings.level, settings.quantiles, settings.moments
        ),
        volatility.new_volatility(channels, horizon),
        edge.new_edges(channels * settings.moments, horizon),
        surprise.new_tails(channels),
        records(
            channels,
            shaken=int,  # the tick up to which it gets all, after a shock
            calm=bool,  # a sample of its forecasts is enough to score
        ),
        network,
        settings.model == "auto",
        prior.new_facts(network, len(slots)),
        zeros((len(slots) * WIDTH,)),
    )


@inlined
def shift(scoring: Scoring, c: int, since: int, now: int, jump: float) -> None:
    """The channel's past before tick `since` has moved, and the forecasts made then move with it."""
    pending.shift(scoring.pending, c, since, now, jump)
    if since == now:
        scoring.scales.channels[c].anchor += jump


@inlined
def score(scoring: Scoring, window: Window, c: int, value: float) -> tuple[float, bool]:
    """Score what was forecast for this tick. Returns its surprise, and whether the law has broken."""
    own, queues, scales, ticks = (
        window.gates[c],
        scoring.pending,
        scoring.scales,
        window.history.clock[0].ticks,
    )
    sizes = count = 0.0
    for g in range(len(queues.groups)):
        entry = queues.entries[c, np.uint64(max(queues.groups[g].due, 0))]
        if queues.groups[g].due >= 0 and entry.active:
            _score_group(scoring, window, c, g, entry)
            last = np.uint64(
                queues.groups[g].delay - queues.groups[g].start - 1
            )  # the step that ends at this tick
            if queues.outcome[2, last]:
                sizes, count = (
                    sizes + abs(queues.outcome[0, last] - entry.plain[last]) / queues.draft[0].scale[last],
                    count + 1,
                )
    # Errors in one place are alike, so only the first of a visit counts.
    cycle = window.seasons.channels[c]
    arrived = has_phases(cycle) and cycle.phase != cycle.phase_before
    if arrived and count:
        scale.score_phase(scales, c, 1, cycle.phase, sizes / count, cycle.period)

    expected = scales.channels[c]
    if own.verdict == MISSING or is_filled(window.history, c) or not expected.open:
        return np.nan, False
    miss = (value - expected.anchor - expected.issued) / expected.stretch
    rarity = surprise.rate(scoring.tails[c], abs(miss) / scale.usual_next_error(scales, c))
    if own.verdict == OUTLIER:
        return rarity, False
    if scales.groups[c, 0].error[0] < _FLAT * abs(miss):  # the first move of a flat channel gives it a scale
        scale.start(scales, c, abs(miss) / 2)
        scoring.mixer.channels[c].stale = True
    if arrived:
        scale.score_phase(
            scales, c, 0, cycle.phase, abs(miss) * expected.stretch / expected.scale, cycle.period
        )
    broken = scale.note(scales, c, miss, value - expected.anchor, scoring.volatility.channels[c].used)
    if broken or expected.strain > 0.3:
        scoring.efforts[c].shaken = ticks + _AFTER_A_SHOCK
    return rarity, broken


@inlined
def _score_group(scoring: Scoring, window: Window, c: int, g: int, entry: Record) -> None:
    queues, record, own = scoring.pending, scoring.mixer.groups[c, g], scoring.scales.groups[c, g]
    draft = queues.draft[0]
    pending.recall(entry, draft)
    pending.look_up(queues, window.history, c, g, entry.anchor)
    change, real = load(queues.outcome, 0), load(queues.outcome, 2 * WIDTH)
    known, sampled = load(queues.outcome, WIDTH), queues.groups[g].sampled
    rate = mix.score(record, scoring.mixer.channels[c], entry, draft, change, known, sampled)
    if g == 0 and entry.closely:
        mix.score_lately(scoring.mixer.channels[c], entry, change, known, sampled)
    miss, usual, tracked = change - load(draft.issued, 0), load(own.error, 0), scoring.quantiles.groups[c, g]
    stands_for = queues.groups[g].share / sampled
    quantiles.score(
        tracked, record, draft, miss, real * stands_for, usual, scoring.volatility.channels[c].used
    )
    if len(scoring.quantiles.nodes.below):
        quantiles.score_mean(tracked, draft, miss, real, usual * load(draft.stretch, 0))
    scale.score(own, (change - load(draft.plain, 0)) / load(draft.stretch, 0), rate * real)


@inlined
def _is_thorough(scoring: Scoring, window: Window, c: int) -> bool:
    """The costlier candidates and the prior add little to a long record of few steps and no known cycle."""
    known = window.seasons.channels[c].dated or window.seasons.hint > 0
    return bool(known or scoring.scales.horizon > _NEAR or window.gates[c].seen < _YOUTH)


@inlined
def _is_unbeaten(scoring: Scoring, window: Window, c: int) -> bool:
    """Where nothing beats the last value, as on a price, the prior has nothing to weigh."""
    unbeaten = scoring.mixer.channels[c].share[NAIVE] > 0.95
    return bool(unbeaten and window.gates[c].seen >= _YOUTH and scoring.scales.horizon <= _NEAR)


@inlined
def turn(scoring: Scoring, tick: int) -> int:
    """Move to the next tick. Returns how many steps ahead it must forecast, even if nobody reads them."""
    calm = True
    for c in range(len(scoring.efforts)):
        calm &= scoring.efforts[c].calm
    return pending.turn(scoring.pending, tick, calm)


@inlined
def _is_calm(scoring: Scoring, window: Window, c: int) -> bool:
    settled = window.gates[c].seen >= _SETTLED and window.history.clock[0].ticks >= scoring.efforts[c].shaken
    return bool(settled and scoring.mixer.skill[c] < _NOISY)


@inlined
def invite(
    scoring: Scoring, window: Window, proposals: Proposals, c: int, logged: bool, informed: bool
) -> None:
    """Clear the proposals for a channel."""
    offers = proposals.offers[0]
    offers.thorough, offers.logged, offers.informed = _is_thorough(scoring, window, c), logged, informed
    scoring.efforts[c].calm = calm = _is_calm(scoring, window, c)
    offers.idle = (
        calm and _is_unbeaten(scoring, window, c) and window.history.clock[0].ticks % _REST >= _TRIAL
    )
    offers.upheaval = scoring.mixer.channels[c].overturn
    offers.active = offers.local = offers.regression = offers.leaders = 0
    offers.alpha = offers.drift = offers.gain = offers.strength = offers.cycles = offers.bursts = 0.0
    if not (offers.thorough or window.history.clock[0].ticks < scoring.efforts[c].shaken):
        return
    offers.upheaval = max(offers.upheaval, scale.upheaval(scoring.scales, c))
    for row in range(len(proposals.spreads)):
        for first in range(0, offers.steps, WIDTH):
            store(proposals.spreads[row], first, repeat(-1.0))


@inlined
def prepare(scoring: Scoring, window: Window, proposals: Proposals, c: int) -> bool:
    """Do what all of a channel's steps share. Returns whether the prior is to be consulted."""
    mixer, offers, ticks = scoring.mixer, proposals.offers[0], window.history.clock[0].ticks
    own = window.gates[c]
    if own.seen < SETTLING:
        scale.start(scoring.scales, c, own.first_step)
    if own.gap and own.seen > SETTLING:  # one that joined now would have its weight with nothing to test it
        offers.active &= mixer.channels[c].active
    joining = offers.active & ~mixer.channels[c].active
    for place in range(scoring.pending.entries.shape[1] if joining else 0):
        scoring.pending.entries[c, place].active &= ~joining  # what it said before it left is not its record
    if offers.active != mixer.channels[c].active:
        mix.enlist(mixer, c, offers.active)
    changing = own.seen < _YOUTH or scoring.scales.channels[c].strain > _ROUGH or mixer.channels[c].beaten
    wait = _REWEIGH_YOUNG if changing else _REWEIGH_CALM if scoring.efforts[c].calm else _REWEIGH
    if mixer.channels[c].stale or own.seen <= SETTLING or ticks & wait - 1 == 0:
        local = offers.local if offers.local and clocks_change(window.calendar) else 0
        mix.reweigh(mixer, c, local, window.seasons.channels[c].period * window.seasons.channels[c].dated)
        scale.settle(scoring.scales, c, mixer.groups[c])
        quantiles.settle(scoring.quantiles.groups[c], mixer.groups[c])
    scoring.scales.channels[c].bursts = offers.bursts
    wandering = scoring.volatility.channels[c]
    if own.seen >= SETTLING and not mixer.imposed:
        usual, factor = scoring.scales.groups[c, 0].error[0], scoring.scales.channels[c].factor
        volatility.update(scoring.volatility, window, c, offers.logged, mixer.skill[c], usual, factor)
    if wandering.used:
        volatility.project(scoring.volatility, window, c, offers.steps)
    if wandering.share and len(scoring.edges.channels):
        edge.update(scoring.edges, window.history, c, proposals.leaders[: offers.leaders])
    offers.phased = scale.belief(scoring.scales, c, 0) + scale.belief(scoring.scales, c, 1) > 0
    if offers.phased:
        season.place(window.seasons, window.calendar, c, ticks, -(-offers.steps // WIDTH) * WIDTH)
    useful = offers.thorough and not _is_unbeaten(scoring, window, c)
    consulted = scoring.has_prior and (useful or ticks < scoring.efforts[c].shaken)
    cycle = window.seasons.channels[c]
    cyclic = cycle.rhythm > 0 and (
        own.seen >= 6 * cycle.rhythm or (cycle.dated and cycle.rhythm == cycle.period)
    )
    cyclic |= scoring.scales.channels[c].belief[1, 0] > _CYCLIC
    offers.steady = consulted and not cyclic
    if consulted:
        prior.describe_channel(window, scoring.scales, mixer.channels[c], offers, c, scoring.facts.shared)
        prior.take_channel(scoring.prior, scoring.facts, offers.active)
    return bool(consulted)


@inlined
def is_entered(scoring: Scoring, first: int) -> bool:
    """Whether this tick's forecast of the group of steps from `first` is to be scored, or to bridge a gap."""
    group = scoring.pending.groups[scoring.pending.places[first // WIDTH]]
    return bool(first == 0 or (group.start == first and group.fresh >= 0))


@inlined
def _bridge_groups(scoring: Scoring, c: int, g: int, first: int) -> None:
    groups, ahead = scoring.pending.groups, load(_LANES, 0) + float(first)
    share = (ahead - float(groups[g - 1].delay)) * (1 / (groups[g].start + 1 - groups[g - 1].delay))
    mix.bridge_groups(scoring.mixer, c, g, share)
    scale.bridge_groups(scoring.scales, c, g, ahead, share)
    quantiles.bridge_groups(scoring.quantiles, c, g, share)


@slicing
def steps_from(scoring: Scoring, window: Window, c: int, first: int) -> Steps:
    mixer, scales, tracked = scoring.mixer, scoring.scales, scoring.quantiles
    g = scoring.pending.places[first // WIDTH]
    scored = scoring.pending.groups[g].start == first
    if not scored:
        _bridge_groups(scoring, c, g, first)
    return Steps(
        c,
        first,
        min(scales.horizon - first, WIDTH),
        scoring.pending.groups[g].fresh if scored and window.gates[c].seen >= SETTLING else -1,
        mixer.groups[c, g] if scored else mixer.between[0],
        scales.groups[c, g] if scored else scales.between[0],
        tracked.groups[c, g] if scored else tracked.between[0],
        scoring.changes,
    )


@inlined
def blend(window: Window, proposals: Proposals, steps: Steps, imposed: bool, entry: Record) -> None:
    """Fill the entry with the candidates' forecasts and their mix.

    None leaves the known range by more than that range, twice what a steady trend across it would add, and
    what the recent pace would.
    """
    c, offers = steps.channel, proposals.offers[0]
    own, limits, (low, high) = window.gates[c], window.limits[c], known_range(window.history.extent[c])
    entry.anchor, entry.active = own.last, offers.active
    entry.least = -math.inf if offers.logged else min(limits.floor - own.last, 0.0)
    entry.greatest = math.inf if offers.logged else max(limits.ceiling - own.last, 0.0)
    ahead = load(steps.scale.ahead, 0) + float(own.gap)
    span = math.inf if imposed else high - low
    room = span * (1.0 + ahead * (2 / min(own.seen, window.history.window))) + ahead * offers.pace
    reach = min((low - own.last) - room, 0.0), max((high - own.last) + room, 0.0)
    mix.mix(steps.mix, proposals.paths, steps.first, reach, steps.changes, entry)


@inlined
def _wandering(scoring: Scoring, c: int) -> float:
    """How far the distribution is that of a price. Errors that stay very large show that it is none."""
    return float(scoring.volatility.channels[c].used * (1 - scale.upheaval(scoring.scales, c)))


@inlined
def measure(
    scoring: Scoring, window: Window, proposals: Proposals, steps: Steps, entry: Record, factors: Floats
) -> tuple[Lanes, Lanes]:
    """The scale of the errors, and the factors for their places in the cycle, which stay in `factors`."""
    c, scales = steps.channel, scoring.scales
    size, share = scale.measure(scales, c, steps.scale, window.gates[c].gap, entry), _wandering(scoring, c)
    if share:
        walk = load(scoring.volatility.path, steps.first) * scale.excess_growth(scales, c, steps.scale)
        size = size + share * (walk * load(entry.stretch, 0) - size)
    store(factors, 0, repeat(1.0))
    if proposals.offers[0].phased:
        scale.phase_factors(scales, c, window.seasons.phases, steps.first, factors)
    return size, load(factors, 0)


@inlined
def combine(scoring: Scoring, window: Window, proposals: Proposals, steps: Steps, consulted: bool) -> Record:
    """The median and the knots of a group of steps, in the draft."""
    c, first, fresh, record, tracked = steps.channel, steps.first, steps.fresh, steps.mix, steps.quantiles
    own, offers, extent = window.gates[c], proposals.offers[0], window.history.extent[c]
    entry, room, phases = scoring.pending.draft[0], on_stack(MOST_UNITS), on_stack(1)
    blend(window, proposals, steps, scoring.mixer.imposed != NAIVE, entry)
    size, factor = measure(scoring, window, proposals, steps, entry, phases)
    issued, ahead = load(entry.plain, 0), load(steps.scale.ahead, 0)
    if consulted:
        prior.describe_steps(window, scoring.scales, steps, entry, (size, factor), proposals.spreads, room)
        prior.refine(scoring.prior, scoring.facts, room, steps, entry, size, offers.upheaval)
        store(entry.refined, 0, within(load(entry.refined, 0), entry.least, entry.greatest))
        guard = max(load(record.guard, 0), offers.upheaval)
        issued = issued + guard * (load(entry.refined, 0) - issued)
    else:
        store(entry.refined, 0, issued)
    # Values that mostly repeat have quantiles that jump, which the stream's own factors follow more steadily.
    sticky = offers.steady and own.repeats > _STICKY and own.seen >= _YOUTH
    for k in range(KNOTS):
        shape = load(tracked.shape, k * WIDTH)
        if not consulted or sticky:
            store(entry.offsets, k * WIDTH, shape * size * factor)
        elif fresh >= 0 and own.seen < _YOUTH:
            seen = min(load(entry.offsets, k * WIDTH) / (size * factor), 2.0 * shape + 0.1)
            store(tracked.shape, k * WIDTH, shape + (seen - shape) * (1 / _SHAPE_MEMORY))
    share = _wandering(scoring, c)
    for k in range(KNOTS if share else 0):
        offset = volatility.offset(scoring.volatility.channels[c], size * factor, ahead, k)
        store(entry.offsets, k * WIDTH, share * offset + (1 - share) * load(entry.offsets, k * WIDTH))
    for k in range(KNOTS if offers.upheaval else 0):
        doubt = abs(issued) * (_UNTRIED * offers.upheaval * quantiles.NORMAL[k])
        store(entry.offsets, k * WIDTH, max(load(entry.offsets, k * WIDTH), doubt))
    store(entry.issued, 0, issued)
    store(entry.scale, 0, size)
    entry.closely = consulted or offers.thorough
    growth = max(
        load(steps.scale.usual, 0) * load(entry.stretch, 0) * (1 / scoring.scales.groups[c, 0].usual[0]), 1.0
    )
    (low, high), (least, most) = known_range(extent), likely_range(extent)
    widest = (high - low) * min(growth, root(ahead + float(own.gap)))
    # A price or an upheaval keeps to no range, and a record says little of steps as far ahead as it is long.
    short = 8 * scoring.scales.horizon > min(own.seen, window.history.window)
    loose = math.inf if share or offers.upheaval or short else 0.0
    clear = (most - own.last + loose) - issued, issued - (least - own.last - loose)
    quantiles.calibrate(
        tracked,
        entry,
        widest,
        clear,
        scoring.quantiles.latest[c, first // WIDTH],
        is_filled(window.history, c),
    )
    if first == 0:
        _expect(scoring, window, c, entry, phases[0], offers.informed and window.status[0].present)
        if own.bridged == 0:
            store(window.bridges[c], 0, own.last + issued)
    return entry


@inlined
def enter(scoring: Scoring, window: Window, steps: Steps) -> None:
    """Keep the draft, if it is to be scored."""
    extent, draft = window.history.extent[steps.channel], scoring.pending.draft[0]
    if steps.fresh >= 0:
        unit = extent.high - extent.low + 1e-9 * abs(draft.anchor) + TINY
        pending.keep(draft, steps.changes, unit, scoring.pending.entries[steps.channel, steps.fresh])


@inlined
def _expect(scoring: Scoring, window: Window, c: int, entry: Record, factor: float, informed: bool) -> None:
    own, expected = window.gates[c], scoring.scales.channels[c]
    expected.open, expected.anchor, expected.factor = own.seen >= SETTLING, own.last, factor
    expected.issued, expected.stretch, expected.scale = entry.plain[0], entry.stretch[0], entry.scale[0]
    # A gap is bridged by the forecast from before it, unless other columns keep bringing news.
    anew = own.gap == 0 or own.bridged + 1 >= min(scoring.scales.horizon, WIDTH) or informed
    own.bridged = 0 if anew else own.bridged + 1
