"""The checks that every candidate passes, one for each hook. A hook that is wrongly None fails one."""

import numpy as np
import pytest
from numba import typeof
from series import noise, sine

from stream_engine import Forecaster
from stream_engine.models.candidates import FIRST_SLOT, TABLE
from stream_engine.models.candidates.contract import Shape
from stream_engine.models.settings import MODELS, Settings
from stream_engine.models.state import arrays_of, new_state

# A guest's forecasts are checked with river's models.
CASES = [
    pytest.param(candidate, model, id=f"{candidate.name}-{model}")
    for candidate in TABLE
    for model in MODELS
    if candidate.used(Shape(Settings(model=model), 2, 0)) and (model == "auto" or candidate.name != "naive")
]
pytestmark = pytest.mark.parametrize(("candidate", "model"), CASES)


def pair(length, other=False):
    """Two channels that every candidate has something to say about. The first leads the second."""
    period = 19.1 if other else 50.3
    wave = sine(length + 3, 0, period=period) + 0.3 * sine(length + 3, 0, period=period / 2.7)
    return np.c_[wave[3:], wave[:-3]] + 1e-4 * noise((length, 2)) + np.arange(length)[:, None] / 1e4


def rouse(forecaster):
    """An RRC rests while others do as well, and waits for its budget. Neither is a hook's doing."""
    states = forecaster._stream.state.candidates
    for plan in (states.rrc.service.plan, states.own_rrc.plan):
        plan["awake"], plan["woke"] = True, forecaster._stream.ticks
        plan["paid"], plan["due"] = 0, np.minimum(plan["due"], plan["woke"] + plan["wait"])


def proposals(candidate, model, series, ticks=60):
    """The second channel's at each of the last ticks, as (ticks, slots, steps), with NaN for none."""
    daily = candidate.name == "yearly"  # it needs dates, and some others rest with no season
    forecaster, found = Forecaster(model=model, season=None if daily else 50), []
    times = 86_400.0 * np.arange(len(series)) if daily else np.full(len(series), np.nan)
    slots = FIRST_SLOT[candidate.name] + np.arange(len(candidate.slots))
    for part in np.array_split(np.arange(len(series) - ticks), 30):
        forecaster.update_many(series[part], times=times[part])
        rouse(forecaster)
    for tick, time in zip(series[-ticks:], times[-ticks:], strict=True):
        forecaster.update(tick, time=time)
        context = forecaster._stream.state.context
        offered = context.proposals.offers["active"] >> slots[:, None] & 1
        found.append(np.where(offered, context.proposals.paths[slots, :12], np.nan))
    return np.array(found)


def error(candidate, model, series):
    """Of the best slot."""
    truth = np.lib.stride_tricks.sliding_window_view(series[-71:, 1], 12)
    misses = np.abs(proposals(candidate, model, series[:-12]) - truth[:, None]).mean(axis=2)
    return np.fmin.reduce(misses, axis=1).mean()


def test_allocate_gives_one_type_and_little_memory_when_unused(candidate, model):
    used = getattr(new_state(Shape(Settings(model=model), 2, 1)).candidates, candidate.name)
    unused = getattr(new_state(Shape(Settings(model="naive"), 1, 0)).candidates, candidate.name)
    assert typeof(used) == typeof(unused)
    assert sum(array.nbytes for array in arrays_of((unused,))) < 20_000


def test_observe_and_propose_give_forecasts_that_follow_the_signal(candidate, model):
    series = np.resize(pair(364), (1500, 2)) if candidate.name == "yearly" else pair(1500)
    assert error(candidate, model, series) < 1


def test_start_serves_a_channel_that_joins_late(candidate, model):
    late = pair(2500)
    late[:1000, 1] = np.nan
    assert error(candidate, model, late) < 1.5 * error(candidate, model, pair(2500)[1000:]) + 0.02


def test_shift_moves_the_forecasts_to_a_new_level(candidate, model):
    series = pair(1560)
    shifted = series + [0, 1000] * (np.arange(1560) >= 1495)[:, None]
    moved, kept = proposals(candidate, model, shifted), proposals(candidate, model, series)
    np.testing.assert_allclose(np.nanmedian(np.abs(moved - 1000 - kept)), 0, atol=0.15)
    assert np.nanmax(np.abs(moved - 1000)) < 5


def test_restart_drops_a_law_that_has_broken(candidate, model):
    changed = np.r_[pair(2012), pair(900, other=True)]
    assert error(candidate, model, changed) < 1.5 * error(candidate, model, changed[2012:]) + 0.1


def test_explain_accounts_for_its_weight(candidate, model):
    forecaster = Forecaster(model=model, season=50)
    forecaster.update_many(pair(1500))
    channel = forecaster.explain().channels[1]
    shares = forecaster._stream.state.scoring.mixer.channels["share"][1, FIRST_SLOT[candidate.name] :]
    names = {model if model in candidate.named_after else name for name in candidate.slots}
    assert sum(channel.weights.get(name, 0) for name in names) >= shares[: len(candidate.slots)].sum() - 1e-9
    assert sum(channel.weights.values()) == pytest.approx(1)
