"""Runs the real forecaster over the made-up series, and keeps what the prior would see and what followed."""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from generator import Floats, make

from stream_engine import Forecaster
from stream_engine.models import scoring, state
from stream_engine.models.candidates import SLOT_NAMES, SLOTS
from stream_engine.models.scoring import prior
from stream_engine.models.scoring.prior import FACTS
from stream_engine.numerics.compile import Handle, entry, inlined, unbox
from stream_engine.numerics.simd import WIDTH, load, repeat, store

INPUTS = FACTS + 3 * SLOTS
# A row is the inputs; and each candidate's forecast, the limits and the outcome, in scales from the mix's.
CHANGES = INPUTS
LEAST, GREATEST, OUTCOME, STEP, WIDE = range(INPUTS + SLOTS, INPUTS + SLOTS + 5)
_CONSTANTS = "FACTS", "UPHEAVAL", "SHARPNESS", "DISCORD", "GAPS", "PREFERENCES", "VETO", "CONCORD", "ROUNDS"
_ORIGINS, _GROUPS, _STEPS = 24, 3, 4  # forecasts of a series; groups of one; steps of a group


@entry
def describe(handle: Handle, g: int, rows: Floats) -> None:
    """Write a group's columns, with the mix's value for the outcome and the scale for the step."""
    _describe(handle, g, rows)


@inlined
def _describe(handle: Handle, g: int, rows: Floats) -> None:
    whole = unbox(handle)
    scored, window, proposals = whole.scoring, whole.context.window, whole.context.proposals
    spare = scored.pending.draft[0]
    steps = scoring.steps_from(scored, window, 0, g * WIDTH)
    scoring.blend(window, proposals, steps, False, spare)
    prior.describe_channel(
        window, scored.scales, scored.mixer.channels[0], proposals.offers[0], 0, scored.facts.shared
    )
    lanes = scoring.measure(scored, window, proposals, steps, spare, rows)
    for k in range(INPUTS):
        store(rows, k * WIDTH, repeat(scored.facts.shared[k] if k < prior.SHARED else 0.0))
    for k in range(SLOTS):
        store(rows, (FACTS + 2 * SLOTS + k) * WIDTH, repeat(scored.facts.shared[prior.SHARED + k]))
    prior.describe_steps(window, scored.scales, steps, spare, lanes, proposals.spreads, rows)
    scale, plain = lanes[0], load(spare.plain, 0)
    for k in range(SLOTS):
        store(rows, (CHANGES + k) * WIDTH, (load(steps.changes, k * WIDTH) - plain) / scale)
    store(rows, LEAST * WIDTH, (spare.least - plain) / scale)
    store(rows, GREATEST * WIDTH, (spare.greatest - plain) / scale)
    store(rows, OUTCOME * WIDTH, spare.anchor + plain)
    store(rows, STEP * WIDTH, scale)


def _without_prior(*given: Any) -> scoring.Scoring:
    """The rows must not depend on the weights that they will replace."""
    return scoring.new_scoring(*given)._replace(has_prior=False)


def rows_of(seed: int) -> Floats:
    values, times, horizon, events = make(seed)
    rng, last, found = np.random.default_rng(seed), len(values) - horizon, [np.empty((0, WIDE))]
    young = np.exp(rng.uniform(np.log(max(10, min(last / 8, 40))), np.log(max(last, 11)), _ORIGINS // 3))
    late = rng.uniform(last / 3, last, _ORIGINS - len(young) if last > 200 else 4)
    origins = sorted({int(origin) for origin in (*young, *late, *events) if 10 <= origin <= last})
    forecaster = Forecaster(horizon, quantiles=[0.5])
    for start, stop in zip([0, *origins], origins, strict=False):
        forecaster.learn(values[start:stop], times=None if times is None else times[start:stop])
        stream: Any = forecaster._stream
        gate = (stream._state or stream.grow()).context.window.gates[0]
        if gate["suspect"] or gate["seen"] < 8:
            continue
        for g in rng.permutation(-(-horizon // WIDTH))[:_GROUPS]:
            describe(stream._handle, g, columns := np.empty(WIDE * WIDTH))
            lanes = rng.permutation(min(WIDTH, horizon - g * WIDTH))[:_STEPS]
            rows, steps = columns.reshape(WIDE, WIDTH).T[lanes], g * WIDTH + lanes
            usable = (rows[:, STEP] > 1e-100) & ~np.isnan(values[stop + steps])
            rows[:, OUTCOME] = (values[stop + steps] - rows[:, OUTCOME]) / rows[:, STEP]
            rows[:, STEP] = steps
            found.append(rows[usable])
    return np.clip(np.nan_to_num(np.concatenate(found)), -1e4, 1e4)


def capture(seeds: range) -> Any:
    state.new_scoring = _without_prior  # type: ignore[attr-defined]
    return np.concatenate([rows_of(seed).astype(np.float32) for seed in seeds])


if __name__ == "__main__":
    count, target = int(sys.argv[1]), Path(sys.argv[2])
    capture(range(1))  # compiles, once for both workers
    with ProcessPoolExecutor(2) as pool:
        parts = list(pool.map(capture, [range(first, first + 100) for first in range(0, count, 100)]))
    constants: Any = {name: getattr(prior, name) for name in _CONSTANTS}
    np.savez(target, rows=np.concatenate(parts), slots=SLOT_NAMES, **constants)
