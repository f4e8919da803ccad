"""The learned prior: a small network that weighs the candidates and shapes the distribution at each step.

The mix knows only this stream's scored errors, so it knows little on a young stream or at a far step, and
nothing of how this moment differs from others. The network was trained on made-up series (`training/`) to see
that in the candidates' forecasts, their records and the recent errors, all in units of the step's scale.
"""

import functools
import math
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Ints, Record, Singles, zeros
from ...numerics.compile import inlined, kernel
from ...numerics.simd import (
    UNITS,
    WIDTH,
    Lanes,
    exceeds,
    exp2,
    load,
    log2,
    repeat,
    set_bits,
    store,
    through_layers,
    with_sign,
    within,
)
from ...numerics.vectors import STRIP, TINY, add_product, clip, padded
from ..window import Window
from ..window.calendar import DAY
from ..window.history import known_range, mean_offset, past
from .mix import takes_part
from .pending import KNOTS, Steps
from .scale import Scales, roughness

SHARED = 3 * WIDTH  # the first inputs, which are the same for all steps
SPREADS = 6  # that candidates give of the cycles that they have looked at
FACTS = 53  # inputs that are not a candidate's. Each slot then has two: its forecast and its record
# A slot has a third, which is also shared, and comes after all those: its error of late.
UPHEAVAL = 20  # the place of that among them
SHARPNESS, DISCORD, GAPS = range(3)  # outputs; each slot's preference follows the gaps
PREFERENCES = GAPS + KNOTS
VETO = 6.0  # in calm times, no preference outweighs an error of several times the least
CONCORD = 0.3  # scales: disagreement under this says little more
ROUNDS = 2  # of reweighting
MOST_UNITS = 176  # inputs or outputs: enough for 62 slots
_LONGEST_GAP = 32  # ticks; it has seen none longer


class Prior(NamedTuple):
    """Each layer is (1 + inputs, outputs), with the biases first, and whole blocks of units."""

    first: Singles
    second: Singles
    last: Singles


class Facts(NamedTuple):
    """Of the channel in hand."""

    shared: Floats  # (SHARED + padded slots,) inputs
    biases: Singles  # of the first layer, with those inputs' part added
    rows: Ints  # the other inputs that are not zero: those of candidates that take no part are
    used: Ints  # (1,) how many of those there are


def new_facts(prior: Prior, slots: int) -> Facts:
    rows = np.arange(SHARED, FACTS + 2 * slots)
    return Facts(
        zeros((SHARED + padded(slots),)),
        zeros((prior.first.shape[1],), np.float32),
        rows,
        np.zeros(1, np.int64),
    )


@functools.cache
def load_prior(slots: tuple[str, ...]) -> Prior:
    """A slot that the network has not been trained with is weighed by its record alone."""
    with files(__package__).joinpath("prior.npz").open("rb") as file, np.load(file) as stored:
        first, second, last, known = (
            stored["first"],
            stored["second"],
            stored["last"],
            stored["slots"].tolist(),
        )
    prior = Prior(
        zeros((1 + FACTS + 3 * len(slots), first.shape[1]), np.float32),
        zeros(second.shape, np.float32),
        zeros((len(last), -(-(PREFERENCES + len(slots)) // UNITS) * UNITS), np.float32),
    )
    prior.first[: 1 + FACTS], prior.second[:], prior.last[:, :PREFERENCES] = (
        first[: 1 + FACTS],
        second,
        last[:, :PREFERENCES],
    )
    for slot, name in enumerate(slots):
        if name in known:
            was = known.index(name)
            prior.first[1 + FACTS + 2 * slot :][:2] = first[1 + FACTS + 2 * was :][:2]
            prior.first[1 + FACTS + 2 * len(slots) + slot] = first[1 + FACTS + 2 * len(known) + was]
            prior.last[:, PREFERENCES + slot] = last[:, PREFERENCES + was]
    for layer in prior:
        layer.flags.writeable = False
    return prior


@inlined
def _squash(lanes: Lanes) -> Lanes:
    """Like itself near zero, and like its logarithm far from it."""
    return with_sign(0.7 * log2(1.0 + min(abs(lanes), 1e3)), lanes)


@inlined
def _size(lanes: Lanes) -> Lanes:
    return 0.3 * log2(within(lanes, 1e-3, 1e3))


@inlined
def describe_channel(
    window: Window, scales: Scales, mix: Record, offers: Record, c: int, facts: Floats
) -> None:
    """Write what all steps share: a lane each of sizes, signed sizes and plain numbers; then the errors."""
    own, gate, season, history = (
        scales.channels[c],
        window.gates[c],
        window.seasons.channels[c],
        window.history,
    )
    unit, limits, clock = scales.groups[c, 0].error[0], window.limits[c], window.calendar.clock[0]
    facts[0], facts[1], facts[2] = min(gate.seen, 2048) / 256, roughness(scales, c), own.slow / unit
    facts[3], facts[4], facts[5] = (
        1 + min(offers.cycles, 32.0),
        1 + min(gate.gap, _LONGEST_GAP),
        max(season.period, 1) / 24,
    )
    facts[6], facts[7] = 0.02 + offers.alpha, max(clock.step / DAY, 1.0) if clock.dated else 1.0
    facts[8], facts[9], facts[10] = own.newest / unit, 3 * own.signed / own.recent, offers.evidence
    facts[11], facts[12] = offers.recent_evidence, (past(history, c)[0] - past(history, c)[1]) / unit
    facts[13], facts[14], facts[15] = mean_offset(history, c, 0, 4) / unit, own.signed / unit, season.dated
    facts[16], facts[17] = limits.floor > -math.inf and not offers.logged, limits.ceiling < math.inf
    facts[18], facts[19], facts[UPHEAVAL] = 2 * gate.repeats, offers.strength, offers.upheaval
    facts[21], facts[22] = math.asinh(clip(offers.drift, -100.0, 100.0)), clip(4 * offers.gain, -2.0, 4.0)
    facts[23] = 2 * own.bursts
    for k in range(len(mix.lately)):
        facts[SHARED + k] = mix.lately[k] / mix.mix_lately if takes_part(offers.active, k) else 1.0
    for at in range(SHARED, SHARED + len(mix.lately), WIDTH):
        store(facts, at, 2.0 * _size(within(load(facts, at), 1 / 16, 16.0)))
    store(facts, 0, _size(load(facts, 0)))
    store(facts, WIDTH, _squash(within(load(facts, WIDTH), -1e3, 1e3)))


@kernel
def take_channel(prior: Prior, facts: Facts, active: int) -> None:
    """Do the part of the first layer that all steps share, once the channel has been described."""
    slots = (len(prior.first) - 1 - FACTS) // 3
    for first in range(0, len(facts.biases), STRIP):
        for at in range(first, first + STRIP, WIDTH):
            store(facts.biases, at, load(prior.first, at))
        biases, lately = facts.biases[first : first + STRIP], facts.shared[SHARED : SHARED + slots]
        add_product(biases, 1.0, facts.shared[:SHARED], prior.first[1:], first)
        add_product(biases, 1.0, lately, prior.first[1 + FACTS + 2 * slots :], first)
    count = FACTS - SHARED
    for k in set_bits(active):
        facts.rows[count], facts.rows[count + 1], count = FACTS + 2 * k, FACTS + 2 * k + 1, count + 2
    facts.used[0] = count


@inlined
def describe_steps(
    window: Window,
    scales: Scales,
    steps: Steps,
    entry: Record,
    lanes: tuple[Lanes, Lanes],
    spreads: Floats,
    inputs: Floats,
) -> None:
    """Write the network's inputs for a group of steps, but for the shared ones and absent candidates'.

    `lanes` are the scale, and the factor for the place in the cycle.
    """
    c, record, changes, (scale, factor) = steps.channel, steps.mix, steps.changes, lanes
    group, history, gain, plain = steps.scale, window.history, 1.0 / scale, load(entry.plain, 0)
    ahead, (low, high), value = (
        load(group.ahead, 0),
        known_range(history.extent[c]),
        entry.anchor + load(entry.plain, 0),
    )
    seen, period = window.gates[c].seen, window.seasons.channels[c].period
    least = load(record.loss, 0) * exp2(0.0 - load(record.rank, 0))
    sizes = (
        ahead * (1 / 12),
        ahead * (8 / min(seen, 2048)),
        ahead * (1 / period) if period else repeat(1.0),
        min(load(record.scored, 0) + 1.0, 512.0) * (1 / 32),
        scale * (1 / scales.groups[c, 0].error[0]),
        factor,
        load(group.lasting, 0) * gain,
        max(value, 0.0) * gain * 0.1,
        least * gain + exp2(-20.0 * load(record.scored, 0)),
    )
    for k, size in enumerate(sizes):
        store(inputs, (SHARED + k) * WIDTH, _size(size))
    signed = (
        value - low,
        high - value,
        mean_offset(history, c, 0, min(seen, 16)) - plain,
        mean_offset(history, c, 0, min(seen, max(period, 48), 512)) - plain,
        mean_offset(history, c, 0, min(seen, 512)) - plain,
        load(entry.mixed, 0) - plain,
    )
    for k, distance in enumerate(signed):
        store(inputs, (33 + k) * WIDTH, _squash(distance * gain))
    store(inputs, 39 * WIDTH, load(record.trust, 0))
    store(inputs, 40 * WIDTH, within(2.0 * load(group.bias, 0), -2.0, 2.0))
    store(inputs, 41 * WIDTH, within(8.0 * (load(group.bulk, 0) - 0.88), -4.0, 1.5))
    for k in range(SPREADS):
        spread = load(spreads[k], steps.first)
        store(inputs, (42 + k) * WIDTH, _size(spread * gain) * exceeds(spread, -1.0))
    # How far the better candidates lie above and below the mix, and from it; and how many of them there are.
    above, below, apart, best = repeat(0.0), repeat(0.0), repeat(0.0), repeat(0.0)
    whole, squares = repeat(0.0), repeat(0.0)
    for k in set_bits(entry.active):
        distance = (within(load(changes, k * WIDTH), entry.least, entry.greatest) - plain) * gain
        nearness = 2.0 / (1.0 + 3.0 * load(record.rank, k * WIDTH))
        store(inputs, (FACTS + 2 * k) * WIDTH, _squash((load(changes, k * WIDTH) - plain) * gain))
        store(inputs, (FACTS + 2 * k + 1) * WIDTH, nearness)
        weight = nearness * nearness * nearness
        above, below = above + weight * max(distance, 0.0), below - weight * min(distance, 0.0)
        apart = apart + weight * min(abs(distance), 3.0)
        best = best + load(record.weight, k * WIDTH) * abs(distance)
        whole, squares = whole + weight, squares + weight * weight
    share = 3.0 / whole
    for k, size in enumerate(
        (above * share, below * share, apart * share, 3.0 * best, whole * whole / squares)
    ):
        store(inputs, (48 + k) * WIDTH, _size(size))


@kernel
def refine(
    prior: Prior, facts: Facts, outputs: Floats, steps: Steps, entry: Record, scale: Lanes, shaken: float
) -> None:
    """Write the entry's refined median, and its knots' expected distances from that.

    `outputs` holds the inputs at first.
    """
    record, changes = steps.mix, steps.changes
    layers = prior.first, prior.second, prior.last
    through_layers(layers, facts.biases, facts.rows[: facts.used[0]], outputs, steps.lanes)
    sharpness, most = 2.0 + exp2(within(load(outputs, SHARPNESS * WIDTH), -4.0, 5.0)), repeat(-math.inf)
    for k in set_bits(entry.active):
        rank = load(record.rank, k * WIDTH)
        preference = load(outputs, (PREFERENCES + k) * WIDTH) - sharpness * rank
        preference = preference - (VETO * (1 - shaken)) * max(rank - 1.0, 0.0)
        store(outputs, (PREFERENCES + k) * WIDTH, preference)
        most = max(most, preference)
    whole, mixed = repeat(0.0), repeat(0.0)
    for k in set_bits(entry.active):
        weight = exp2(max(load(outputs, (PREFERENCES + k) * WIDTH) - most, -100.0))
        whole, mixed = whole + weight, mixed + weight * load(changes, k * WIDTH)
        store(outputs, (PREFERENCES + k) * WIDTH, weight)
    mixed, discord = mixed / whole, repeat(0.0)
    # The band widens where the candidates that it has chosen disagree, as far as it says.
    for k in set_bits(entry.active):
        discord = discord + load(outputs, (PREFERENCES + k) * WIDTH) * abs(load(changes, k * WIDTH) - mixed)
    # Where they fall into two camps, a median is with the larger one, and not between them.
    middle = mixed
    for _ in range(ROUNDS):
        mass, moved = repeat(0.0), repeat(0.0)
        for k in set_bits(entry.active):
            apart = load(changes, k * WIDTH) - middle
            weight = load(outputs, (PREFERENCES + k) * WIDTH) * scale / (scale + abs(apart))
            mass, moved = mass + weight, moved + weight * apart
        middle = middle + moved / (mass + TINY)
    store(entry.refined, 0, middle)
    power = 1.0 / (1.0 + exp2(0.0 - load(outputs, DISCORD * WIDTH)))
    scale = scale * exp2(power * log2(CONCORD + min(discord / (whole * scale), 1e4)))
    distance = repeat(0.0)
    for k in range(KNOTS):
        gap = scale * exp2(within(load(outputs, (GAPS + k) * WIDTH), -14.0, 8.0))
        distance = distance + gap if k % (KNOTS // 2) else gap
        store(entry.offsets, k * WIDTH, distance)
