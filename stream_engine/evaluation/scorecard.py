"""Matches one channel's forecasts with what came true, and sums their errors in bounded memory."""

import math

import numpy as np

from ..numerics.arrays import Floats, Ints, Record, Records, records
from ..numerics.compile import entry, kernel

# What is summed for each step ahead.
COUNT, ERROR, NAIVE, SQUARE, NAIVE_SQUARE, BOUNDED, COVERED, WIDTH, HITS, MISSES, TIES, NO_CALLS = range(12)
BLOCKS = 64
ROUNDING = 1e-13  # a forecast this close to the last value, as a share of it, is the last value

# A value is taken for a spike if it lies this many usual moves from the last one that was not. The
# threshold is low, since leaving out a few ordinary forecasts costs little. What lasts longer is a new level.
_SPIKE_MOVES, _LONGEST_SPIKE = 3.0, 3
_MOVES_REMEMBERED = 64


class Scorecard:
    def __init__(self, horizon: int) -> None:
        self.sums = np.zeros((horizon, NO_CALLS + 1))
        # ERROR and NAIVE over consecutive stretches, which double in length whenever they fill; then the same
        # two without the forecasts that were made at a spike.
        self._blocks = np.zeros((BLOCKS, horizon, 4))
        self._state = records(
            1, last=float, targets=int, block_length=int, calm=float, usual_move=float, moves=int, spike=int
        )
        self._state["last"], self._state["block_length"] = np.nan, 1
        # The forecasts that are still open, by the step that they were made at, modulo the horizon.
        self._open = records(horizon, step=int, last=float, at_spike=bool)
        self._open["step"] = np.iinfo(np.int64).min
        self._fans = np.empty((horizon, 3, horizon))

    def add(self, steps: Ints, observed: Floats, fans: Floats) -> Floats:
        """`fans` is (records, value | lower | upper, horizon), NaN where no forecast was made.

        Returns, for each record, how many intervals were due and how many of those held it.
        """
        held = np.zeros((len(steps), 2))
        _score(self._state, self._open, self._fans, self.sums, self._blocks, steps, observed, fans, held)
        return held

    @property
    def targets(self) -> int:
        """How many values had a forecast."""
        return int(self._state["targets"][0])

    @property
    def blocks(self) -> Floats:
        return self._blocks[: -(-self.targets // int(self._state["block_length"][0]))]


@entry
def _score(
    state: Records,
    origins: Records,
    open_fans: Floats,
    sums: Floats,
    blocks: Floats,
    steps: Ints,
    observed: Floats,
    fans: Floats,
    held: Floats,
) -> None:
    card, horizon = state[0], len(origins)
    for row in range(len(steps)):
        step, target = steps[row], observed[row]
        slot = step % horizon
        if not math.isnan(target):
            if card.targets == BLOCKS * card.block_length:
                _halve(blocks)
                card.block_length *= 2
            block, scored, made = blocks[card.targets // card.block_length], False, slot
            for ahead in range(horizon):
                made = made - 1 if made else horizon - 1
                value, last = open_fans[made, 0, ahead], origins[made].last
                if origins[made].step == step - 1 - ahead and math.isfinite(value + last):
                    _score_value(sums[ahead], block[ahead], target, value, origins[made])
                    _score_interval(sums[ahead], held[row], target, open_fans[made, 1:, ahead])
                    scored = True
            card.targets += scored
            _follow(card, target)
        _enter(origins[slot], open_fans[slot], step, card, fans[row])


@kernel
def _follow(card: Record, value: float) -> None:
    """`spike` counts the values for which the channel has been far from `calm`."""
    far = card.moves > 0 and abs(value - card.calm) > _SPIKE_MOVES * card.usual_move
    if far and card.spike < _LONGEST_SPIKE:
        card.spike += 1
    else:
        if not math.isnan(card.last):
            move = abs(value - (card.last if far else card.calm))
            card.moves += 1
            card.usual_move += (move - card.usual_move) / min(card.moves, _MOVES_REMEMBERED)
        card.calm, card.spike = value, 0
    card.last = value


@kernel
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


@kernel
def _score_interval(sums: Floats, held: Floats, target: float, bounds: Floats) -> None:
    if math.isfinite(bounds[1] - bounds[0]):
        inside = (bounds[0] <= target) & (target <= bounds[1])
        sums[BOUNDED] += 1
        sums[COVERED] += inside
        sums[WIDTH] += bounds[1] - bounds[0]
        held[0] += 1
        held[1] += inside


@kernel
def _enter(origin: Record, place: Floats, step: int, card: Record, fan: Floats) -> None:
    origin.step, origin.last, origin.at_spike = step, card.last, card.spike > 0
    for part in range(3):
        for ahead in range(fan.shape[1]):
            place[part, ahead] = fan[part, ahead]


@kernel
def _halve(blocks: Floats) -> None:
    for block in range(BLOCKS):
        for ahead in range(blocks.shape[1]):
            for part in range(blocks.shape[2]):
                pair = blocks[2 * block : 2 * block + 2, ahead, part]
                blocks[block, ahead, part] = pair[0] + pair[1] if len(pair) else 0.0
