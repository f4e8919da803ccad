"""How large the mix's error is likely to be at each step ahead:

    scale = error_h · (1 + 0.6 · (roughness − 1) · 24 / (23 + h)) · stretch

error_h is step h's mean absolute error. Roughness is that of the last ten or so single steps over its usual
size, so the bracket is a rough or calm spell that fades over about 24 steps. Stretch carries the growth of
errors on through a gap. Beside the scale, a table gives the usual error at each place in the cycle, relative
to the whole. It is believed as far as it has proved right.
"""

import math
from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Ints, Record, Records, Singles, records
from ...numerics.compile import inlined, kernel
from ...numerics.simd import WIDTH, Lanes, exp2, load, log2, repeat, root, store, within
from ...numerics.vectors import TINY, clip
from ..window.calendar import PHASES
from .mix import NAIVE, smooth

_RECENT, _RECENT_SHARE = 1 / 10, 0.6
_SPELL = 24  # ticks over which roughness is expected to last
_PRIOR = 8  # the first guess at a step's error counts as this many errors
# The recent error takes in a shock at once, and the mean only when its group of steps is scored. After a
# flat spell the mean is then still zero, so their ratio is held to what it would come to.
_ROUGHEST = 256 * _RECENT
_STRAINED = 0.75  # the share of very large errors that is a break
_LULL = 48  # ticks in which a break is not reported again, while the mean error catches up
_MATERIAL = 0.02  # of the change: a smaller error is no sign of a break, however unusual
_PHASE_MEMORY, _BELIEF_MEMORY = 96, 2048
_CALMEST = 0.005


class Scales(NamedTuple):
    groups: Records  # (channels, groups of steps)
    channels: Records  # (channels,)
    phases: (
        Singles  # (channels, 2, PHASES + 1, 2) for the first step and for the rest: each mean, and its count
    )
    horizon: int


def new_scales(channels: int, groups: int, horizon: int) -> Scales:
    lanes = float, WIDTH
    steps = records(
        channels * groups,
        ahead=lanes,
        error=lanes,  # the recent mean; a longer one; and the first, smoothed along the steps
        lasting=lanes,
        usual=lanes,
        bias=lanes,  # the mean of the signed errors, and of their roots, both in those units
        bulk=lanes,
    ).reshape(channels, -1)
    steps["ahead"], steps["bulk"] = np.arange(1, groups * WIDTH + 1).reshape(-1, WIDTH), 0.9
    own = records(
        channels,
        # For each table: means of its departures times the errors', and squared; the mean error; its count.
        belief=(float, (2, 4)),
        open=bool,  # whether the next tick has a forecast:
        anchor=float,
        issued=float,
        stretch=float,
        scale=float,
        factor=float,  # for its place in the cycle
        newest=float,  # one-step errors: the latest; the mean of the last few, signed and not; and of more
        signed=float,
        recent=float,
        slow=float,
        expected=float,  # the mean of the last few factors
        lull=int,
        strain=float,  # the share of very large errors
    )
    own["expected"] = own["factor"] = 1
    phases = np.ones((channels, 2, PHASES + 1, 2), np.float32)
    return Scales(steps, own, phases, horizon)


@kernel
def start(scales: Scales, c: int, mean_step: float) -> None:
    """Begin with the errors of a random walk."""
    scales.channels[c].recent = scales.channels[c].slow = mean_step + TINY
    for g in range(scales.groups.shape[1]):
        group = scales.groups[c, g]
        store(group.error, 0, mean_step * root(load(group.ahead, 0)) + TINY)
        store(group.lasting, 0, load(group.error, 0))


@inlined
def score(group: Record, miss: Lanes, rate: Lanes, shape: bool) -> None:
    """The errors' `shape` is only for the prior."""
    usual, lasting, rate = load(group.error, 0), load(group.lasting, 0), min(rate, 1 / _PRIOR)
    store(group.error, 0, usual + rate * (abs(miss) + TINY - usual))
    store(group.lasting, 0, lasting + rate * 0.125 * (abs(miss) + TINY - lasting))
    if not shape:
        return
    size = within(miss / load(group.error, 0), -1e3, 1e3)
    store(group.bias, 0, load(group.bias, 0) + rate * (size + TINY - load(group.bias, 0)))
    store(group.bulk, 0, load(group.bulk, 0) + rate * (root(abs(size)) + TINY - load(group.bulk, 0)))


@inlined
def score_phase(scales: Scales, c: int, table: int, phase: int, size: float, period: int) -> None:
    """`size` is an error over its scale. Only how it differs from those at other places is learnt."""
    place, sums = scales.phases[c, table, phase], scales.channels[c].belief[table]
    sums[3] = min(sums[3] + 1, max(3 * min(period, PHASES), 64))
    sums[2] += (clip(size, 1e-9, 12 * sums[2] + 1) - sums[2]) / sums[3]
    size = clip(size / sums[2], 1e-9, 12.0)
    departure = place[0] - 1.0
    sums[0] += (departure * (size - 1) + TINY - sums[0]) * (1 / _BELIEF_MEMORY)
    sums[1] += (departure * departure + TINY - sums[1]) * (1 / _BELIEF_MEMORY)
    place[1] = min(place[1] + 1, _PHASE_MEMORY)
    place[0] += (size - place[0]) * 2 / (place[1] + 1)


@inlined
def belief(scales: Scales, c: int, table: int) -> float:
    """The slope of the errors on a table's departures, as if a few more had come to nothing.

    A small one is chance.
    """
    sums = scales.channels[c].belief[table]
    return clip(1.25 * sums[0] / (sums[1] + 0.002) - 0.2, 0.0, 1.0)


@inlined
def phase_factors(scales: Scales, c: int, phases: Ints, first: int, factors: Floats) -> Lanes:
    """Of a group of steps. `factors` is room for them."""
    for table in range(1, -1 if first == 0 else 0, -1):
        gain = belief(scales, c, table)
        for lane in range(WIDTH if table else 1):
            mean = scales.phases[c, table, np.uint64(phases[np.uint64(first + 1 + lane)]), 0]
            factors[lane] = max(1 + gain * (mean - 1.0), _CALMEST)
    return load(factors, 0)


@kernel
def settle(scales: Scales, c: int, records: Records) -> None:
    """Smooth the errors along the steps, as multiples of a random walk's. `records` are the mix's groups."""
    unit, carry = scales.groups[c, 0].error[0], 0.0
    for g in range(len(records)):
        group = scales.groups[c, g]
        walk, record = unit * root(load(group.ahead, 0)), records[g]
        # The mix has since learnt what its best candidate knew, so its own early errors overstate the next.
        least = load(record.loss, NAIVE * WIDTH) * exp2(0.0 - load(record.rank, NAIVE * WIDTH))
        known = min(load(record.scored, 0) * (1 / _PRIOR), 1.0)
        error = load(group.error, 0) * (
            1.0 - known * max(1.0 - 1.5 * least / load(record.error, 0), 0.0) * 0.97
        )
        relative, carry = smooth(record, log2(within(error / walk, 1e-30, 1e30)), carry)
        store(group.usual, 0, walk * exp2(relative))


@inlined
def roughness(scales: Scales, c: int) -> float:
    own = scales.channels[c]
    return float(min(own.recent / (scales.groups[c, 0].error[0] * own.expected), _ROUGHEST))


@inlined
def upheaval(scales: Scales, c: int) -> float:
    """From 0 to 1, as errors stay far above the usual. Records of ordinary times then count for less."""
    return clip(4 * scales.channels[c].strain - 0.5, 0.0, 1.0)


@inlined
def usual_next_error(scales: Scales, c: int) -> float:
    spell = 1 + _RECENT_SHARE * (roughness(scales, c) - 1)
    return float(scales.groups[c, 0].error[0] * spell * scales.channels[c].factor)


@inlined
def note(scales: Scales, c: int, miss: float, change: float) -> bool:
    """Take in a one-step error. Returns whether errors have been so large for so long that the law broke."""
    own, error = scales.channels[c], abs(miss) + TINY
    own.newest, own.signed = miss, own.signed + _RECENT * (miss + TINY - own.signed)
    own.recent, own.slow = own.recent + _RECENT * (error - own.recent), own.slow + (error - own.slow) / 48
    own.expected += _RECENT * (max(own.factor, 0.25) - own.expected)
    large = (error > 4 * scales.groups[c, 0].error[0] * max(own.factor, 1.0)) & (
        error > _MATERIAL * abs(change)
    )
    own.strain += (large + TINY - own.strain) / 16
    broke = bool(own.strain > _STRAINED and not own.lull)
    if broke:
        own.lull = _LULL
    own.lull = max(own.lull - 1, 0)
    return broke


@inlined
def measure(scales: Scales, c: int, g: int, gap: int, entry: Record) -> Lanes:
    """The scale of a group of steps, after `gap` missing ticks."""
    group = scales.groups[c, g]
    store(entry.stretch, 0, repeat(1.0))
    if gap:
        _stretch(scales, c, g, gap, entry)
    fading = _RECENT_SHARE * _SPELL / (load(group.ahead, 0) + (_SPELL - 1.0 + gap))
    return load(group.usual, 0) * (1.0 + (roughness(scales, c) - 1) * fading) * load(entry.stretch, 0)


@kernel
def _stretch(scales: Scales, c: int, g: int, gap: int, entry: Record) -> None:
    """Errors go on growing through a gap as they do with the step ahead: by its root, on a random walk."""
    groups, far, power = scales.groups[c], scales.horizon - 1, 0.5
    if far:
        near = far // 4
        rise = groups[far // WIDTH].lasting[far % WIDTH] / groups[near // WIDTH].lasting[near % WIDTH]
        power = clip(math.log(rise) / math.log((far + 1) / (near + 1)), 0.0, 1.5)
    for lane in range(WIDTH):
        entry.stretch[lane] = (1 + gap / groups[g].ahead[lane]) ** power
