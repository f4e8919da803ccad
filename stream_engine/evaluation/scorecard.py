"""Matches one channel's forecasts with what came true, in bounded memory, and measures their errors."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from msgspec import Struct
from scipy.special import stdtrit

from ..models import spikes
from ..numerics.arrays import Floats, Ints, Record, Records, records
from ..numerics.compile import entry, inlined, kernel
from ..numerics.vectors import copy
from .seasonal import CYCLES, PERIOD, look_back, new_past, remember, with_room

# What a backtest keeps of a forecast for one step ahead, by the names that `Forecast` gives it.
FAN_FIELDS = ("value", "lower", "upper")
FAN = np.dtype([(name, float) for name in FAN_FIELDS])

# What is summed for each step ahead.
COUNT, ERROR, NAIVE, SQUARE, NAIVE_SQUARE, BOUNDED, COVERED, WIDTH, HITS, MISSES, TIES, NO_CALLS = range(12)
QUANTILED, PINBALL = 12, 13
# What is summed for each stretch and step ahead: ERROR and NAIVE; the same two without the forecasts that
# were made at a spike; and from here on, the error of each cycle's seasonal forecast.
_SEASONAL = 4
BLOCKS = 64
ROUNDING = 1e-13  # a forecast this close to the last value, as a share of it, is the last value

CONFIDENCE = 0.95
_FEWEST_STRETCHES, _MOST_STRETCHES = 4, 20
_SHORTEST, _AMPLE = 2, 8  # a stretch's length, in multiples of the steps ahead

# A cycle is a season if a value is nearer to the one a cycle ago than to the one half a cycle ago, by this
# share and by this many standard errors.
_LEAST_DIP, _DIP_PROOF = 0.1, 3.0
_FEWEST_ROUNDS = 8  # of a period that was searched for, since a random walk has a few by luck
_PLAINER = 1.02  # a cycle is passed over for a later one of `CYCLES` only if its error is this much larger

Interval = tuple[float, float]


class Scorecard:
    """The sums of one channel's errors at each step ahead, and the forecasts that are not yet due."""

    def __init__(self, horizon: int, quantiles: Sequence[float] = (), period: int = 0) -> None:
        """`period` is a season's length in steps, if the user gave one."""
        self.sums = np.zeros((horizon, PINBALL + 1))
        # Consecutive stretches, which double in length whenever they fill.
        self._blocks = np.zeros((BLOCKS, horizon, _SEASONAL + len(CYCLES)))
        self._past = new_past(period)
        self.dips = np.zeros((len(CYCLES), 3))  # a count; distances to a cycle ago, and to half a cycle ago
        self.levels = np.array(quantiles, float)
        self._quantiles = np.empty((horizon, len(quantiles), horizon))
        self._state = records(1, targets=int, block_length=int, **spikes.FIELDS)
        self._state["last"], self._state["block_length"] = np.nan, 1
        # The forecasts that are still open, by the step that they were made at, modulo the horizon.
        self._open = records(horizon, step=int, last=float, at_spike=bool)
        self._open["step"] = np.iinfo(np.int64).min
        self._fans = np.empty((horizon, horizon), FAN)

    def add(
        self,
        steps: Ints,
        observed: Floats,
        fans: Records,
        quantiles: Floats | None = None,
        times: Floats | None = None,
    ) -> Floats:
        """`fans` is (records, horizon) of `FAN`, NaN where no forecast was made. `quantiles` has one more
        axis, which starts with this card's own. `times` are seconds on the local clock.

        Returns, for each record, how many intervals were due and how many of those held it.
        """
        held = np.zeros((len(steps), 2))
        quantiles = by_quantile(np.empty((*fans.shape, 0)) if quantiles is None else quantiles)
        times = np.full(len(steps), np.nan) if times is None else times
        self._past = with_room(self._past, len(steps))
        _score(
            (self._state, self._open, self._fans, self._quantiles, self.levels, *self._past),
            (self.sums, self._blocks, self.dips, held),
            (steps, times, observed, fans, quantiles),
        )
        return held

    @property
    def period(self) -> int:
        """The latest that was found, in steps."""
        return int(self._past.state["named"][0])

    @property
    def targets(self) -> int:
        """How many values had a forecast."""
        return int(self._state["targets"][0])

    @property
    def blocks(self) -> Floats:
        return self._blocks[: -(-self.targets // int(self._state["block_length"][0]))]


def by_quantile(quantiles: Floats) -> Floats:
    """(records, quantiles, horizon). A forecast holds them so, which makes the copy a quick one."""
    return np.ascontiguousarray(quantiles.swapaxes(1, 2))


@entry
def _score(
    kept: tuple[Records, Records, Records, Floats, Floats, Floats, Records],
    totals: tuple[Floats, Floats, Floats, Floats],
    given: tuple[Ints, Floats, Floats, Records, Floats],
) -> None:
    state, origins, open_fans, open_quantiles, levels, past, past_state = kept
    sums, blocks, dips, held = totals
    steps, times, observed, fans, quantiles = given
    card, horizon = state[0], len(origins)
    guesses = np.empty((len(dips), horizon))
    for row in range(len(steps)):
        step, target = steps[row], observed[row]
        slot = step % horizon
        if not math.isnan(target):
            if card.targets == BLOCKS * card.block_length:
                halve(blocks)
                card.block_length *= 2
            for cycle in range(len(dips)):
                opposite = look_back(past, past_state[0], cycle, times[row], step, guesses[cycle])
                _score_dip(dips[cycle], target, guesses[cycle, 0], opposite)
            block, scored, made = blocks[card.targets // card.block_length], False, slot
            for ahead in range(horizon):
                made = made - 1 if made else horizon - 1
                due, last = open_fans[made, ahead], origins[made].last
                if origins[made].step == step - 1 - ahead and math.isfinite(due.value + last):
                    _score_value(sums[ahead], block[ahead], target, due.value, origins[made])
                    _score_interval(sums[ahead], held[row], target, due.lower, due.upper)
                    _score_quantiles(sums[ahead], target, open_quantiles[made, :, ahead], levels)
                    _score_seasons(block[ahead], target, guesses[:, ahead], last)
                    scored = True
            card.targets += scored
            spikes.follow(card, target)
            remember(past, past_state[0], times[row], step, target)
        _enter(origins[slot], open_fans[slot], step, card, fans[row])
        for k in range(len(levels)):
            copy(open_quantiles[slot, k], quantiles[row, k])


@inlined
def _score_value(sums: Floats, block: Floats, target: float, value: float, origin: Record) -> None:
    last = origin.last
    value = last if abs(value - last) <= ROUNDING * abs(last) else value
    error, naive = abs(target - value), abs(target - last)
    sums[COUNT] += 1
    sums[ERROR] += error
    sums[NAIVE] += naive
    sums[SQUARE] += error * error
    sums[NAIVE_SQUARE] += naive * naive
    block[0] += error
    block[1] += naive
    if not origin.at_spike:
        block[2] += error
        block[3] += naive
    called = HITS if (value > last) == (target > last) else MISSES
    sums[TIES if target == last else NO_CALLS if value == last else called] += 1


@inlined
def _score_interval(sums: Floats, held: Floats, target: float, lower: float, upper: float) -> None:
    if math.isfinite(upper - lower):
        inside = (lower <= target) & (target <= upper)
        sums[BOUNDED] += 1
        sums[COVERED] += inside
        sums[WIDTH] += upper - lower
        held[0] += 1
        held[1] += inside


@inlined
def _score_quantiles(sums: Floats, target: float, quantiles: Floats, levels: Floats) -> None:
    loss = 0.0
    for k in range(len(levels)):
        miss = target - quantiles[k]
        loss += miss * (levels[k] - (miss < 0))
    if len(levels) and math.isfinite(loss):
        sums[QUANTILED] += 1
        sums[PINBALL] += loss / len(levels)


@inlined
def _score_seasons(block: Floats, target: float, guesses: Floats, last: float) -> None:
    """A cycle with no value for this target falls back on the last value."""
    for cycle in range(len(guesses)):
        block[_SEASONAL + cycle] += abs(target - (last if math.isnan(guesses[cycle]) else guesses[cycle]))


@inlined
def _score_dip(dip: Floats, target: float, same: float, opposite: float) -> None:
    if not math.isnan(same + opposite):
        dip[0] += 1
        dip[1] += abs(target - same)
        dip[2] += abs(target - opposite)


@kernel
def _enter(origin: Record, place: Records, step: int, card: Record, fan: Records) -> None:
    origin.step, origin.last, origin.at_spike = step, card.last, card.spike > 0
    for ahead in range(len(fan)):
        place[ahead] = fan[ahead]


@kernel
def halve(blocks: Floats) -> None:
    for block in range(BLOCKS):
        for ahead in range(blocks.shape[1]):
            for part in range(blocks.shape[2]):
                pair = blocks[2 * block : 2 * block + 2, ahead, part]
                blocks[block, ahead, part] = pair[0] + pair[1] if len(pair) else 0.0


class Direction(Struct):
    """How often the forecast called the direction of the move."""

    hit_rate: float  # of the hits and misses
    hits: int
    misses: int
    ties: int  # the value did not move
    no_calls: int  # it moved, and the forecast was the last value


class Score(Struct):
    """The measures of forecasts for one step ahead, or for all.

    NaN where there is nothing to measure.
    """

    step: int | None  # None for all steps together
    count: int
    mae: float
    rmse: float
    naive_mae: float
    naive_rmse: float
    skill: float
    skill_interval: Interval | None
    coverage: float
    width: float
    direction: Direction
    skill_without_spikes: float  # of the forecasts that were not made at a spike
    skill_interval_without_spikes: Interval | None
    pinball: float  # the mean over the quantiles
    seasonal_mae: float  # of the seasonal forecast, if there is a season
    seasonal_skill: float
    seasonal_skill_interval: Interval | None


def find_season(card: Scorecard) -> int | None:
    """Of the `CYCLES` that the values follow, the one whose seasonal forecast had the least error."""
    blocks, best, least = card.blocks.sum(axis=1), None, math.inf
    for cycle, (count, same, opposite) in enumerate(card.dips.tolist()):
        dips = count and same < opposite * (1 - max(_LEAST_DIP, _DIP_PROOF / math.sqrt(count)))
        dips = dips and (cycle != PERIOD or count >= _FEWEST_ROUNDS * card.period)
        gain, _ = skill_interval(blocks[:, [_SEASONAL + cycle, 1]], card.targets, len(card.sums)) or (0, 0)
        error = blocks[:, _SEASONAL + cycle].sum()
        if (dips or gain > _LEAST_DIP) and _PLAINER * error < least:
            best, least = cycle, error
    return best


def measure(card: Scorecard) -> tuple[Score, list[Score]]:
    """All steps ahead together, and each of them."""
    horizon, cycle = len(card.sums), find_season(card)
    blocks = card.blocks[..., [*range(_SEASONAL), _SEASONAL + (cycle or 0)]]
    if cycle is None:
        blocks[..., _SEASONAL] = np.nan
    overall = _measures(None, card.sums.sum(axis=0), blocks.sum(axis=1), card.targets, horizon)
    return overall, [
        _measures(ahead, sums, blocks[:, ahead - 1], card.targets, ahead)
        for ahead, sums in enumerate(card.sums, 1)
    ]


def skill_interval(blocks: Floats, targets: int, ahead: int) -> Interval | None:
    """By batch means. `blocks` holds the forecast's and a baseline's errors over consecutive targets.

    Errors up to `ahead` steps apart share their shocks, so only stretches several times that long count as
    independent. The interval is for the logarithm of the errors' ratio, which one wild stretch skews less.
    """
    if targets < _FEWEST_STRETCHES * _SHORTEST * ahead:
        return None
    own, naive = blocks.sum(axis=0).tolist()
    if not naive > 0 or not math.isfinite(own):
        return None
    if own == 0:
        return 1.0, 1.0
    stretches = stretches_of(blocks, targets, ahead)
    factor = math.exp(sure_within(stretches[:, 0] / own - stretches[:, 1] / naive))
    return 1 - own / naive * factor, 1 - own / naive / factor


def stretches_of(blocks: Floats, targets: int, ahead: int) -> Floats:
    """The blocks, summed into stretches that are long enough to count as independent."""
    count = min(max(targets // (_AMPLE * ahead), _FEWEST_STRETCHES), _MOST_STRETCHES)
    return np.add.reduceat(blocks, np.arange(count) * len(blocks) // count)


def sure_within(departures: Floats) -> float:
    """Half the confidence interval of a sum, by Student's t, given how its parts depart from their shares."""
    count = len(departures)
    error = math.sqrt(departures @ departures * count / (count - 1))
    return _students_t(count - 1) * error


@cache
def _students_t(freedom: int) -> float:
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2))


def _measures(step: int | None, sums: Floats, blocks: Floats, targets: int, ahead: int) -> Score:
    count, error, naive, square, naive_square, bounded, covered, width, *calls, quantiled, loss = (
        sums.tolist()
    )
    seasonal = float(blocks[:, _SEASONAL].sum())
    hits, misses, ties, no_calls = map(int, calls)
    return Score(
        step,
        int(count),
        mae=ratio(error, count),
        rmse=math.sqrt(ratio(square, count)),
        naive_mae=ratio(naive, count),
        naive_rmse=math.sqrt(ratio(naive_square, count)),
        skill=1 - ratio(error, naive),
        skill_interval=skill_interval(blocks[:, :2], targets, ahead),
        coverage=ratio(covered, bounded),
        width=ratio(width, bounded),
        direction=Direction(ratio(hits, hits + misses), hits, misses, ties, no_calls),
        skill_without_spikes=1 - ratio(*blocks[:, 2:4].sum(axis=0).tolist()),
        skill_interval_without_spikes=skill_interval(blocks[:, 2:4], targets, ahead),
        pinball=ratio(loss, quantiled),
        seasonal_mae=ratio(seasonal, count),
        seasonal_skill=1 - ratio(error, seasonal),
        seasonal_skill_interval=skill_interval(blocks[:, [0, _SEASONAL]], targets, ahead),
    )


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan
