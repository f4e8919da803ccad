"""The effect of inputs on a channel, estimated from its window.

It is linear in splines, lags and moving averages of the inputs, and in their products with each other and
with the time of day. It is fitted beside a daily and weekly routine, on prewhitened rows, by ridge regression
with a penalty for each group of features (MacKay's evidence procedure), which silences the groups that
explain nothing. It is believed as far as it has helped on blocks that were held out of the fit. An event too
rare for that, such as a holiday, is believed as far as it stood out from the ordinary ticks.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from ..numerics import cholesky
from ..numerics.arrays import Flags, Floats, Ints, Record
from ..numerics.compile import entry
from ..numerics.vectors import STRIP, TINY, padded
from .settings import LARGEST
from .times import as_local
from .window.calendar import DAY

FEWEST = 16  # ticks that are fitted
_HALF_LIFE = 1500  # ticks; effects drift with the seasons
_RICH, _PLAIN = 6, 24  # the most promising inputs get every feature, and the next only a slope
_LONGEST_LAG = 200
_BLOCKS = 8  # each is held out in turn
_RECENT = 48  # ticks
_SPANS = (1, 4, 16)  # the effect has to explain changes over these many ticks
_DECISIVE = 16  # weight = 1 - (error with / error without)^this: a tenth less error earns four fifths
RARE = 0.2  # of the ticks: an input that leaves its usual value no more often marks events
_STANDS_OUT = 3  # mean errors, from which a lone event's effect counts
_UNLIKE = 0.15  # of an event's effect, by which the next one's may differ
_CHUNK, _RUN_UP = 4096, 512  # steps whose features are held at once, and earlier ones that they depend on


class _Scale(NamedTuple):
    """The Box-Cox transform. Below a power of 1, effects multiply and noise grows with the level."""

    power: float
    offset: float
    most: float = math.inf  # a modest error in a logarithm can be any multiple

    def forward(self, values: Floats) -> Floats:
        shifted = values + self.offset
        return shifted**self.power / self.power if self.power else np.log(shifted)

    def invert(self, values: Floats) -> Floats:
        if self.power == 1:
            return values - self.offset
        if self.power:
            return np.maximum(values * self.power, 0) ** (1 / self.power) - self.offset
        return np.exp(np.minimum(values, math.log(self.most))) - self.offset


class Effect(NamedTuple):
    scale: _Scale
    rest: Floats  # (ticks,) on that scale, as are the next two
    ahead: Floats  # (steps,)
    variance: Floats  # (steps,) of that, from the coefficients' uncertainty
    weight: Floats  # (steps,) in the blend


class _Clock(NamedTuple):
    """Where each tick, and then each step ahead, lies in the routine."""

    period: int  # ticks in a day, or in another cycle
    phase: Floats
    weekday: Floats  # Monday is 0; NaN if unknown


def clock_of(seconds: Floats, season: Record, zone: str | None) -> _Clock:
    steps, period = np.arange(len(seconds)), max(int(season["period"]), 1)
    if not (season["dated"] and season["step"] <= DAY):
        return _Clock(period, steps % period / period, np.full(len(steps), np.nan))
    days = as_local(_bridge(seconds)[0], zone).astype(np.int64) / (1000 * DAY)
    return _Clock(round(DAY / season["step"]), days % 1, (days // 1 + 3) % 7)


def _bridge(values: Floats) -> tuple[Floats, Floats]:
    """With straight lines through the gaps; and each one's distance from a value that was given."""
    steps, known = np.arange(len(values)), np.flatnonzero(values == values)
    nearest = known[np.interp(steps, known, np.arange(len(known))).round().astype(int)]
    return np.interp(steps, known, values[known]), np.abs(steps - nearest)


def estimate(values: Floats, inputs: Floats, clock: _Clock, logged: bool) -> Effect | None:
    """None unless the inputs help. `inputs` is (inputs, ticks and then steps)."""
    past, offered = len(values), len(inputs)
    inputs, lags, trust = _choose_inputs(values, inputs)
    rows = np.flatnonzero((values == values) & (trust[:past] > 0.8))
    if len(rows) < FEWEST or not len(inputs) or values[rows].std() < 1 / LARGEST:
        return None
    flags = {k: _flagged(u, lags[k], past) for k, u in enumerate(inputs[:_RICH])}
    flags = {k: each for k, each in flags.items() if 0 < each[rows].mean() <= RARE}
    usual = _usual(values, rows[~np.any([np.zeros(len(trust)), *flags.values()], axis=0)[rows]], clock)

    def features(steps: Ints) -> list[tuple[int, Floats]]:
        part = _Clock(clock.period, clock.phase[steps], clock.weekday[steps])
        return _input_features(inputs[:, steps], lags, part, usual[steps], past)

    routine = _routine_features(clock, past)
    given = features(np.arange(past))
    groups = [*routine, *(group for _, group in given)]
    owners = np.array([owner for owner, group in given for _ in group]) == np.arange(len(inputs))[:, None]
    design, first = np.vstack(groups)[:, rows], sum(map(len, routine))
    labels = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    fit = _fit(design, labels, first, values[rows], 0.5 ** ((past - rows) / _HALF_LIFE), logged)
    # In a few ticks some input always fits by chance, and the more so if it was picked from many.
    ratio = fit.ratio + (2 + len(inputs) * (1 + 2 * math.log(offered / len(inputs)))) / len(rows)
    # Each flag's part in the effect comes before the whole.
    parts = np.vstack([owners[[*flags]] * fit.coefficients, fit.coefficients])
    effects, rest = np.einsum("ki,it->kt", parts, design[first:]), np.full(past, np.nan)
    rest[rows] = fit.scale.forward(values[rows]) - effects[-1]
    weight = np.full(len(trust) - past, 1 - np.fmin(ratio, 1) ** _DECISIVE)
    for flagged, effect in zip(flags.values(), effects, strict=False):
        weight = np.maximum(weight, flagged[past:] * _belief(flagged[rows], effect, fit.errors))
    if not weight.any():
        return None
    # The forecast of the rest makes up for whatever is wrong with the effect's recent level.
    recent, chunks, variances = design[first:, -_RECENT:].mean(axis=1, keepdims=True), [], []
    for start in range(past, len(trust), _CHUNK):
        steps = np.arange(start, min(start + _CHUNK, len(trust)))
        given = features(np.r_[:past, max(past, start - _RUN_UP) : start, steps])
        coming = np.vstack([group[:, -len(steps) :] for _, group in given])
        chunks.append(np.einsum("ki,it->kt", parts, coming))
        variances.append((np.einsum("ij,jt->it", fit.root, coming - recent) ** 2).sum(axis=0))
    ahead, variance = np.hstack(chunks), np.hstack(variances)
    for flagged, effect, own in zip(flags.values(), effects, ahead, strict=False):
        variance += (_UNLIKE / _count_events(flagged[rows]) * (own - np.median(effect))) ** 2
    return Effect(fit.scale, rest, ahead[-1], variance, weight * trust[past:])


def _flagged(u: Floats, lag: int, past: int) -> Flags:
    """Where an input is away from its usual value, or was so a lag ago."""
    usual = np.median(u[:past])
    return np.asarray((u != usual) | (_delay(u, lag) != usual))


def _usual(values: Floats, rows: Ints, clock: _Clock) -> Floats:
    """The mean of those rows at each tick's and step's place in the routine, standardised."""
    places = np.rint(clock.phase * clock.period).astype(int) % clock.period * 2 + (clock.weekday >= 5)
    scores = (values[rows] - values[rows].mean()) / (values[rows].std() or 1) if len(rows) else []
    sums, counts = (np.bincount(places[rows], each, 2 * clock.period) for each in (scores, None))
    return np.asarray((sums / np.maximum(counts, 1))[places])


def _count_events(flagged: Flags) -> int:
    return int(np.count_nonzero(np.diff(flagged, prepend=False) & flagged))


def _belief(flagged: Flags, effect: Floats, errors: Floats) -> float:
    """In a flag's effect. Errors last, so each event is one proof however long it is."""
    size = math.sqrt(np.mean((effect[flagged] - np.median(effect)) ** 2) * _count_events(flagged))
    chance = _STANDS_OUT * float(np.abs(errors[~flagged]).mean())
    return 1 - (chance / size) ** 4 if size > chance else 0.0


def _choose_inputs(values: Floats, inputs: Floats) -> tuple[Floats, list[int], Floats]:
    """The most promising, standardised and bridged; the delay of each; and how well each step's are known."""
    past = len(values)
    found: list[tuple[float, int, Floats, int, Floats]] = []
    if np.isnan(values).all():
        return inputs[:0], [], np.zeros(past)
    changes = np.diff(_bridge(values)[0])
    spectrum = np.fft.rfft((changes - changes.mean()) / (changes.std() or 1), 2 * past)
    for given in inputs:
        known = given[:past][given[:past] == given[:past]]
        scarce = len(known) < max(FEWEST, (values == values).sum() / 4) or np.isnan(given[past:]).all()
        if scarce or not np.ptp(known) > 1 / LARGEST:
            continue
        bridged, distance = _bridge((given - known.mean()) / known.std())
        moves = np.diff(bridged[:past])
        likeness = np.fft.irfft(spectrum * np.fft.rfft(moves / (moves.std() or 1), 2 * past).conj())
        scores = np.abs(likeness[: min(past // 8, _LONGEST_LAG)]) / math.sqrt(past)  # about normal, by chance
        # A smooth input is known some way into a gap, and a rough one is not.
        trust = np.exp(-(distance**2) * (np.diff(known) ** 2).mean() / (2 * known.var()))
        lag = int(scores.argmax() * (scores.max() > 4))
        found.append((-scores.max(), len(found), bridged, lag, _delay(trust, lag)))
    found = sorted(found)[: _RICH + _PLAIN]
    trust = np.prod([np.ones(inputs.shape[1]), *(each[4] for each in found)], axis=0)
    return np.array([each[2] for each in found]), [each[3] for each in found], trust


def _routine_features(clock: _Clock, past: int) -> list[Floats]:
    """Groups of (features, ticks) that are not the inputs' doing."""
    phase, weekday = clock.phase[:past], clock.weekday[:past]
    groups = [np.ones((1, past))]
    if past >= 256:  # a wandering level, which in fewer ticks could not be told from an effect
        groups.append(_hats(np.arange(past) / past * 5 / 6, 6))
    if clock.period > 1:
        groups.append(day := _hats(phase, min(clock.period, 48)))
    if not np.isnan(weekday[0]):
        # A weekday that has come only once has no routine of its own.
        kinds = range(7) if np.count_nonzero(np.diff(weekday)) >= 13 else (5, 6)
        groups.append((weekday == np.array(kinds)[:, None]) * 1.0)
        if clock.period > 1:
            coarse = _hats(phase, min(clock.period, 8))
            own = [coarse * (weekday == each) for each in kinds if each in (0, 4, 5, 6)]
            groups += [day * (weekday >= 5), np.vstack(own)]
    return groups


def _input_features(
    inputs: Floats, lags: list[int], clock: _Clock, usual: Floats, past: int
) -> list[tuple[int, Floats]]:
    """Groups of (features, ticks and then steps), each after its input's index. Each has its own penalty."""
    groups = [(k, _delay(inputs[k], lag)[None]) for k, lag in enumerate(lags)]
    rich = inputs[:_RICH]
    for k, u in enumerate(rich):
        groups += [(k, group) for group in _rich_features(u, lags[k], clock, usual, past)]
    if len(rich) > 1:
        groups.append((-1, np.array([a * b for a, b in itertools.combinations(rich, 2)])))
    return groups


def _rich_features(u: Floats, lag: int, clock: _Clock, usual: Floats, past: int) -> list[Floats]:
    means = {span: _smooth(u[None], span)[0] for span in (2, 4, 8, 16, 32, 64)}
    groups = [u[None]] * (lag > 0)
    groups.append(np.array([*(_delay(u, k) for k in (1, 2, 3, 4)), *means.values()]))
    if len(np.unique(u[:past].round(9))) == 2:  # a flag, whose rarer state may have a routine of its own
        if clock.period > 1:
            rare = (u - np.median(u[:past])) / np.ptp(u[:past])
            groups += [_hats(clock.phase, min(clock.period, 24)) * rare, usual[None] * rare]
        return groups
    bent = _hinges(_delay(u, lag), past)
    groups += [bent, _smooth(bent, 4), _hinges(means[4], past), _hinges(means[16], past)]
    groups += [_hinges(u, past)] if lag else []
    if clock.period > 1:
        day = _hats(clock.phase, min(clock.period, 8))
        groups += [day * u, day * means[16]]
    return groups


def _hats(phase: Floats, count: int) -> Floats:
    """A linear spline's basis around a circle."""
    place, hats, ticks = phase * count, np.zeros((count, len(phase))), np.arange(len(phase))
    hats[place.astype(int) % count, ticks] = 1 - place % 1
    hats[(place.astype(int) + 1) % count, ticks] = place % 1
    return hats


def _hinges(u: Floats, past: int) -> Floats:
    """A linear spline's bends at five quantiles, each facing away from the middle."""
    knots = np.sort(u[:past])[np.arange(1, 6) * past // 6, None]
    return np.maximum(np.vstack([knots[:2] - u, u - knots[2:]]), 0)


def _delay(u: Floats, lag: int) -> Floats:
    return u[np.maximum(np.arange(len(u)) - lag, 0)]


def dot(coefficients: Floats, design: Floats) -> Floats:
    """coefficients @ design, without BLAS."""
    product: Floats = np.einsum("i,it->t", coefficients, design)
    return product


class _Fit(NamedTuple):
    scale: _Scale
    coefficients: Floats  # of the inputs' features
    root: Floats  # rootᵀ · root is their covariance
    ratio: float  # the held-out error with the inputs over that without, at a cautious estimate
    errors: Floats  # of each row


def _fit(design: Floats, labels: Ints, first: int, values: Floats, recency: Floats, logged: bool) -> _Fit:
    """`labels` give each feature's group. The inputs' features begin at `first`."""
    size, most = len(design), 10 * values.max()
    scales = [_Scale(0.0, 0.0, most) if logged else _Scale(1.0, 0.0)]
    if values.min() >= 0 and not logged:
        scales += [_Scale(power, values.mean() / 20, most) for power in (0.5, 0.0)]  # zero needs an offset
    targets = np.array([scale.forward(values) for scale in scales])
    columns = np.vstack([design, targets - targets.mean(axis=1, keepdims=True)])
    before, penalties = (0.7 * columns + 0.3 * _smooth(columns, 24))[:, :-1], np.ones(labels[-1] + 1)

    def whitened(memory: float) -> Floats:
        """Less what the ticks before would suggest. The moving average keeps slow effects in sight."""
        return columns[:, 1:] - memory * before

    # A first pass finds the scale with the greatest likelihood, the errors' memory, and the outliers.
    rows, weights = whitened(0.7), recency[1:]
    system = _systems(rows, size, weights).sum(axis=0)
    explained = (_factorise(system, penalties[labels])[:, -STRIP:] ** 2).sum(axis=0)
    squares = (rows[size:] ** 2 * weights).sum(axis=1)
    costs = [
        weights.sum() / 2 * math.log(max(squares[k] - explained[k], 1e-12 * squares[k]))
        + ((1 - scale.power) * (weights * np.log(values[1:] + scale.offset)).sum() if k else 0)
        for k, scale in enumerate(scales)
    ]
    best = int(np.argmin(costs))
    target = columns[size + best]
    coefficients, _, penalties = _regress(system, best, squares[best], weights.sum(), labels, penalties)
    errors = target - dot(coefficients, design)
    memory = np.clip((errors[1:] * errors[:-1]).sum() / ((errors**2).sum() + TINY), 0, 0.9)
    rows = whitened(memory)
    misses = np.abs(rows[size + best] - dot(coefficients, rows[:size])) + TINY
    weights = weights * np.minimum(1, 2.5 * misses.mean() / misses)  # Huber's

    blocks = _systems(rows, size, weights)
    system, square = blocks.sum(axis=0), (rows[size + best] ** 2 * weights).sum()
    coefficients, root, penalties = _regress(system, best, square, weights.sum(), labels, penalties)
    # The routine alone is the yardstick, with penalties of its own.
    alone = blocks[:, : padded(first), np.r_[: padded(first), -STRIP:0]]
    plain = _regress(alone.sum(axis=0), best, square, weights.sum(), labels[:first], np.ones(labels[first]))[
        2
    ]
    without = _held_out_losses(design, target, recency, alone, plain[labels[:first]], best)
    with_ = _held_out_losses(design, target, recency, blocks, penalties[labels], best)
    errors = target - dot(coefficients, design)
    ratio = _compare(with_, without)
    return _Fit(scales[best], coefficients[first:], root[first:, first:], ratio, errors - np.median(errors))


def _compare(with_: Floats, without: Floats) -> float:
    """The ratio of two (spans, ticks) losses, raised by what chance could have taken from it."""
    totals = without.sum(axis=1, keepdims=True)
    if not totals.all():
        return 1.0
    with_, without = (with_ / totals).mean(axis=0), (without / totals).mean(axis=0)
    ratio = with_.sum()
    blocks = [block.sum() for block in np.array_split(with_ - ratio * without, _BLOCKS)]
    standard_error = np.std(blocks, ddof=1) * math.sqrt(_BLOCKS)
    # Errors that wander are like fewer ticks, and two wandering series often seem related.
    run = min((totals[-1, 0] / totals[0, 0]) ** 2, _SPANS[-1])
    # An effect that has lately made things a quarter worse has ended, whatever it did before.
    lately = with_[-_RECENT:].sum() / (without[-_RECENT:].sum() + TINY) - 0.25
    return float(max(ratio + standard_error / 2 + 2 * run / len(with_), lately))


def _held_out_losses(
    design: Floats, target: Floats, recency: Floats, blocks: Floats, penalties: Floats, column: int
) -> Floats:
    """(spans, ticks): the absolute error in the target's changes, with the other blocks' coefficients."""
    losses, whole = [], blocks.sum(axis=0)
    for held, block in zip(np.array_split(np.arange(1, len(target)), _BLOCKS), blocks, strict=True):
        own = _solve(np.ascontiguousarray(whole - block), penalties)[:, column]
        before = np.maximum(held - np.array(_SPANS)[:, None], 0)
        start, stop = before.min(), held[-1] + 1
        errors = target[start:stop] - dot(own, design[: len(own), start:stop])
        losses.append(np.abs(errors[held - start] - errors[before - start]) * recency[held])
    return np.hstack(losses)


def _regress(
    system: Floats, target: int, square: float, count: float, labels: Ints, penalties: Floats
) -> tuple[Floats, Floats, Floats]:
    """The coefficients, a root of their covariance, and each group's penalty, which is moved twice by

    penalty ← noise variance · the group's degrees of freedom / Σ its coefficients²
    """
    size, width = len(labels), len(system)
    system = np.ascontiguousarray(np.hstack([system[:, :width], np.eye(width), system[:, width:]]))
    for last in (False, False, True):
        factor = _factorise(system, penalties[labels])[:size]
        root, projected = factor[:, width : width + size], factor[:, 2 * width + target]
        coefficients = dot(projected, root)
        freedom = np.maximum(1 - penalties[labels] * np.einsum("ij,ij->j", root, root), 1e-9)
        noise = max(square - (projected**2).sum(), 1e-12 * square) / count
        if not last:
            sizes = np.bincount(labels, coefficients**2) + 1e-30 * noise
            penalties = np.clip(noise * np.bincount(labels, freedom) / sizes, 1e-6, 1e8)
    return coefficients, root * math.sqrt(noise), penalties


def _systems(rows: Floats, size: int, weights: Floats) -> Floats:
    """Each block's weighted [XᵀX | XᵀY], where X is the first `size` of `rows`."""
    width = padded(size)
    table, systems = np.zeros((len(weights), width + STRIP)), np.zeros((_BLOCKS, width, width + STRIP))
    table[:, :size], table[:, width : width + len(rows) - size] = rows[:size].T, rows[size:].T
    table *= np.sqrt(weights)[:, None]
    for system, block in zip(systems, np.array_split(table, _BLOCKS), strict=True):
        _accumulate(system, block, size)
    return systems


@entry
def _accumulate(system: Floats, rows: Floats, size: int) -> None:
    cholesky.accumulate(system, rows, size, 1.0)


@entry
def _factorise(system: Floats, penalties: Floats) -> Floats:
    penalised, factor = system.copy(), np.zeros((len(system), system.shape[1]))
    for i in range(len(system)):
        penalised[i, i] += penalties[i] if i < len(penalties) else 1.0
    cholesky.factorise(penalised, 0.0, factor)
    return factor


@entry
def _solve(system: Floats, penalties: Floats) -> Floats:
    solution = np.zeros((len(penalties), STRIP))
    cholesky.substitute(_factorise(system, penalties), solution)
    return solution


@entry
def _smooth(series: Floats, span: int) -> Floats:
    """The exponential moving average along each row."""
    means = series.copy()
    for row in means:
        mean = row[0]
        for t in range(len(row)):
            row[t] = mean = mean * (1 - 1 / span) + row[t] / span
    return means
