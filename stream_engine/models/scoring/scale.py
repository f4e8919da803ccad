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

from ...numerics.arrays import Floats, Ints, Record, Records, Singles, records, zeros
from ...numerics.compile import inlined, kernel
from ...numerics.simd import WIDTH, Lanes, exp2, load, log2, repeat, root, store, total, within
from ...numerics.vectors import TINY, clip
from ..window.calendar import PHASES
from .mix import NAIVE, smooth
from .pending import bridge, steps_ahead

_RECENT, _RECENT_SHARE = 1 / 10, 0.6
_SPELL = 24  # ticks over which roughness is expected to last
_PRIOR = 8  # the first guess at a step's error counts as this many errors
_LEAST_GROWTH, _DOUBT = 0.15, 0.1  # of that guess, as a power of the step; and what is added to that seen
# The recent error takes in a shock at once, and the mean only when its group of steps is scored. After a
# flat spell the mean is then still zero, so their ratio is held to what it would come to.
_ROUGHEST = 256 * _RECENT
_STRAINED = 0.75  # the share of very large errors that is a break
_ONE_SIDED = 0.7
_LULL = 48  # ticks in which a break is not reported again, while the mean error catches up
_MATERIAL = 0.02  # of the change: a smaller error is no sign of a break, however unusual
_PHASE_MEMORY, _BELIEF_MEMORY = 96, 2048
_CALMEST = 0.005


class Scales(NamedTuple):
    groups: Records  # (channels, groups of steps)
    between: Records  # (1,) for a group that is not scored
    channels: Records  # (channels,)
    phases: (
        Singles  # (channels, 2, PHASES + 1, 2) for the first step and for the rest: each mean, and its count
    )
    horizon: int


def new_scales(channels: int, groups: Records, horizon: int) -> Scales:
    lanes = float, WIDTH
    steps = records(
        channels * len(groups),
        ahead=lanes,
        error=lanes,  # the recent mean; a longer one; and the first, smoothed along the steps
        lasting=lanes,
        usual=lanes,
        bias=lanes,  # the mean of the signed errors, and of their roots, both in those units
        bulk=lanes,
    ).reshape(channels, -1)
    steps["ahead"], steps["bulk"] = steps_ahead(groups), 0.9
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
        bursts=float,  # the usual error in log₂ of the value, if the channel varies severalfold
        lull=int,
        strain=float,  # the share of very large errors: lately, and in the long run
        habit=float,
        count=int,
    )
    own["expected"] = own["factor"] = 1
    phases = np.ones((channels, 2, PHASES + 1, 2), np.float32)
    return Scales(steps, zeros((1,), steps.dtype), own, phases, horizon)


@kernel
def start(scales: Scales, c: int, mean_step: float) -> None:
    """Begin with the errors of a random walk."""
    scales.channels[c].recent = scales.channels[c].slow = mean_step + TINY
    for g in range(scales.groups.shape[1]):
        group = scales.groups[c, g]
        store(group.error, 0, mean_step * root(load(group.ahead, 0)) + TINY)
        store(group.lasting, 0, load(group.error, 0))


@inlined
def score(group: Record, miss: Lanes, rate: Lanes) -> None:
    usual, lasting, rate = load(group.error, 0), load(group.lasting, 0), min(rate, 1 / _PRIOR)
    store(group.error, 0, usual + rate * (abs(miss) + TINY - usual))
    store(group.lasting, 0, lasting + rate * 0.125 * (abs(miss) + TINY - lasting))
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
def phase_factors(scales: Scales, c: int, phases: Ints, first: int, factors: Floats) -> None:
    """Write those of a group of steps."""
    for table in range(1, -1 if first == 0 else 0, -1):
        gain = belief(scales, c, table)
        for lane in range(WIDTH if table else 1):
            mean = scales.phases[c, table, np.uint64(phases[np.uint64(first + 1 + lane)]), 0]
            factors[lane] = max(1 + gain * (mean - 1.0), _CALMEST)


@inlined
def _guess(group: Record, before: Record, unit: float) -> None:
    """Errors at steps that are not yet scored grow on as they have so far, but no faster than a walk's."""
    error, ahead = total(load(before.error, 0)) / WIDTH, total(load(before.ahead, 0)) / WIDTH
    power = clip(math.log(error / unit) / math.log(ahead) + _DOUBT, _LEAST_GROWTH, 0.5)
    store(group.error, 0, error * exp2(power * log2(load(group.ahead, 0) * (1 / ahead))))
    store(group.lasting, 0, load(group.error, 0))


@kernel
def settle(scales: Scales, c: int, records: Records) -> None:
    """Smooth the errors along the steps, as multiples of a random walk's. `records` are the mix's groups."""
    unit, carry = scales.groups[c, 0].error[0], 0.0
    for g in range(len(records)):
        group = scales.groups[c, g]
        walk, record = unit * root(load(group.ahead, 0)), records[g]
        if g and not record.scored[0]:
            _guess(group, scales.groups[c, g - 1], unit)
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
    """From 0 to 1, as errors stay far to one side. Records of ordinary times then count for less."""
    own = scales.channels[c]
    unusual = 4 * (own.strain - 2.5 * own.habit) - 0.5
    return clip(min(unusual, 3 * abs(own.signed) / own.recent - 1.5), 0.0, 1.0)


@inlined
def usual_next_error(scales: Scales, c: int) -> float:
    spell = 1 + _RECENT_SHARE * (roughness(scales, c) - 1)
    return float(scales.groups[c, 0].error[0] * spell * scales.channels[c].factor)


@inlined
def note(scales: Scales, c: int, miss: float, change: float, wanders: float) -> bool:
    """Take in a one-step error. Returns whether errors have been so large for so long that the law broke.

    A channel that `wanders` has rough spells, so its errors must also lie to one side.
    """
    own, error = scales.channels[c], abs(miss) + TINY
    own.newest, own.signed = miss, own.signed + _RECENT * (miss + TINY - own.signed)
    own.recent, own.slow = own.recent + _RECENT * (error - own.recent), own.slow + (error - own.slow) / 48
    own.expected += _RECENT * (max(own.factor, 0.25) - own.expected)
    large = (error > 4 * scales.groups[c, 0].error[0] * max(own.factor, 1.0, 4 * own.bursts)) & (
        error > _MATERIAL * abs(change)
    )
    large &= abs(own.signed) >= _ONE_SIDED * wanders * own.recent
    own.strain += (large + TINY - own.strain) / 16
    own.count += 1
    own.habit += (large * (own.strain < 0.3) + TINY - own.habit) / min(own.count + 16, 1024)
    broke = bool(own.strain > _STRAINED and not own.lull)
    if broke:
        own.lull = _LULL
    own.lull = max(own.lull - 1, 0)
    return broke


@inlined
def bridge_groups(scales: Scales, c: int, g: int, ahead: Lanes, share: Lanes) -> None:
    """Fill `between`, for steps that lie that share of the way to group g from the one before."""
    group, before, after = scales.between[0], scales.groups[c, g - 1], scales.groups[c, g]
    store(group.ahead, 0, ahead)
    store(group.usual, 0, bridge(before.usual, after.usual, 0, share))
    store(group.lasting, 0, bridge(before.lasting, after.lasting, 0, share))
    store(group.bias, 0, bridge(before.bias, after.bias, 0, share))
    store(group.bulk, 0, bridge(before.bulk, after.bulk, 0, share))


@inlined
def measure(scales: Scales, c: int, group: Record, gap: int, entry: Record) -> Lanes:
    """The scale of a group of steps, after `gap` missing ticks."""
    store(entry.stretch, 0, repeat(1.0))
    if gap:
        _stretch(scales, c, group, gap, entry)
    fading = _RECENT_SHARE * _SPELL / (load(group.ahead, 0) + (_SPELL - 1.0 + gap))
    return load(group.usual, 0) * (1.0 + (roughness(scales, c) - 1) * fading) * load(entry.stretch, 0)


@inlined
def excess_growth(scales: Scales, c: int, group: Record) -> Lanes:
    """How much more the errors have grown with the step, in the long run, than a random walk's do."""
    return load(group.lasting, 0) / (scales.groups[c, 0].lasting[0] * root(load(group.ahead, 0)))


@kernel
def _stretch(scales: Scales, c: int, group: Record, gap: int, entry: Record) -> None:
    """Errors grow through a gap as they do with the step ahead, and past the horizon as they do toward it."""
    groups, far, power = scales.groups[c], scales.horizon - 1, 0.5
    if far:
        g, lane = 0, far // 4 % WIDTH
        while g + 1 < len(groups) and groups[g + 1].ahead[0] <= far // 4 + 1:
            g += 1
        rise = groups[-1].lasting[far % WIDTH] / groups[g].lasting[lane]
        power = clip(math.log(rise) / math.log((far + 1) / groups[g].ahead[lane]), 0.0, 1.5)
    ahead, horizon = load(group.ahead, 0), float(scales.horizon)
    later, edge = ahead + float(gap), max(ahead, horizon)
    rest = log2(within(groups[-1].lasting[far % WIDTH] / load(group.lasting, 0), 1.0, 1e30))
    share = log2(min(later, edge) / ahead) / max(log2(edge / ahead), 1e-9)
    store(entry.stretch, 0, exp2(rest * share + power * log2(max(later, edge) / edge)))
