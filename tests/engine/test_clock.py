from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support.events import nanoseconds, series, table
from support.streams import engine_for

from stream_engine.engine.timing.clock import DISPROOF, PROOF, TRUSTED_GAP, Clock

EVEN = list(range(20))


def timing(seconds):
    times = np.datetime64("2024-01-01", "ns") + (np.array(seconds) * 1e9).astype("timedelta64[ns]")
    return advanced(Clock(times), times)


def advanced(clock, times):
    parts = []
    while len(times):
        parts.append(clock.advance(times))
        times = times[len(parts[-1].steps) :]
    gaps = [np.zeros(len(part.steps), int) if part.gaps is None else part.gaps for part in parts]
    return replace(
        parts[-1],
        gaps=np.concatenate(gaps),
        steps=np.concatenate([part.steps for part in parts]),
        late=sum(part.late for part in parts),
        revision=sum(part.revision is not None for part in parts),
    )


def test_a_tick_is_a_step_until_the_spacing_is_proven():
    steps = timing([60 * i for i in EVEN]).steps
    assert np.isnan(steps[:PROOF]).all()
    assert (steps[PROOF:] == 60).all()


@pytest.mark.parametrize(
    ("following", "gaps", "late"),
    [
        pytest.param([20, 24, 25], [0, 3, 0], 0, id="dropout"),
        pytest.param([20, 20, 21], [0, 0, 0], 0, id="repeated time"),
        pytest.param([20.6, 21, 22], [0, 0, 0], 0, id="slow tick"),
        pytest.param([86_400, 21, 22], [0, 0, 0], 1, id="one tick dated a day ahead"),
        pytest.param([-86_400, 21, 22], [0, 0, 0], 1, id="one tick dated a day back"),
        pytest.param([5, 6, 7, 20, 21], [0, 0, 0, 0, 0], 1, id="old ticks replayed"),
        pytest.param([-500, -499, -496], [0, 0, 2], 1, id="clock reset for good"),
        pytest.param([1020, 1021, 1022], [0, 1000, 0], 0, id="long gap, once confirmed"),
        pytest.param([20 + TRUSTED_GAP], [TRUSTED_GAP], 0, id="longest gap bridged at once"),
    ],
)
def test_after_an_even_start(following, gaps, late):
    result = timing(EVEN + following)
    assert (result.gaps[len(EVEN) :].tolist(), result.late) == (gaps, late)
    assert result.steps[-1] == 1


@pytest.mark.parametrize(
    "days",
    [
        pytest.param([day for day in range(400) if day % 7 < 5], id="trading days"),
        pytest.param(np.arange("2020-01", "2024-01", dtype="M8[M]").astype("M8[D]").astype(int), id="months"),
        pytest.param(np.random.default_rng(0).exponential(size=3000).cumsum(), id="trades"),
        pytest.param([3] * 50, id="stuck clock"),
    ],
)
def test_uneven_times_step_by_row(days):
    result = timing(86_400 * np.array(days))
    assert np.isnan(result.steps).all()
    assert not result.gaps.any()


def test_a_jittery_minute_is_sixty_seconds():
    result = timing(60 * np.arange(200) + np.random.default_rng(1).uniform(-1, 1, 200))
    assert result.steps[-1] == 60
    assert not result.gaps.any()


def test_a_new_cadence_replaces_the_old_and_disorder_ends_it():
    assert timing(EVEN + [19 + 5 * i for i in range(1, 20)]).steps[-1] == 5
    assert np.isnan(timing(EVEN + [19 + 1.5**i for i in range(1, DISPROOF + 5)]).steps[-1])


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(st.sampled_from([1, 1, 1, 0, 2, 7, -3, 1e4, -1e4, 1e300]), max_size=40),
    st.sets(st.integers(1, 19)),
)
def test_batches_do_not_matter(moves, cuts):
    times = np.cumsum([1.0] * 20 + moves)
    whole, clock = advanced(Clock(times), times), Clock(times)
    edges = [0, *sorted(len(times) - cut for cut in cuts), len(times)]
    parts = [advanced(clock, times[start:end]) for start, end in pairwise(edges)]
    assert (whole.gaps >= 0).all()
    np.testing.assert_array_equal(np.concatenate([part.gaps for part in parts]), whole.gaps)
    np.testing.assert_array_equal(np.concatenate([part.steps for part in parts]), whole.steps)


def daily(times):
    return 5 * np.sin(2 * np.pi * times / 86_400) + np.random.default_rng(0).normal(0, 0.05, len(times))


def error(found, values, rows):
    """Of the forecasts made at these rows, for 12 steps ahead."""
    return np.abs(found.value[rows, 11] - values[rows.start + 12 : rows.stop + 12]).mean()


@pytest.mark.parametrize(
    "shifts",
    [[6], [1], [-6], [6, 6, 6], [80_000] * 2, [80_000, 130_000], [-80_000] * 5, [6, 80_000]],
    ids=str,
)
def test_a_few_wrong_dates_do_not_spoil_the_forecasts_after_them(shifts):
    times = 300.0 * np.arange(1650)
    values, rows = daily(times), slice(1510, 1610)
    clean = error(table(engine_for(), series(times, values)), values, rows)
    times[1500 : 1500 + len(shifts)] += 3600 * np.array(shifts)
    assert error(table(engine_for(), series(times, values)), values, rows) < 1.1 * clean


def test_frequent_wrong_dates_relearn_the_window_once():
    times = np.arange(1000.0)
    times[20::10] += 50
    result = advanced(Clock(times), times)
    assert (result.revision, result.gaps.sum()) == (1, 50)


def test_a_slower_cadence_resamples_the_history():
    times = np.concatenate([300.0 * np.arange(2000), 600_000 + 1800 * np.arange(100)])
    found = table(engine_for(), series(times, values := daily(times)))
    assert found.ready[2012:].all()
    assert error(found, values, slice(2013, 2040)) < 0.15


def test_a_faster_cadence_starts_again():
    times = np.concatenate([1800.0 * np.arange(500), 900_000 + 300 * np.arange(100)])
    found = table(engine_for(), series(times, daily(times)))
    assert (found.step[512], found.ready[512], found.ready[-1]) == (300, False, True)


@pytest.mark.parametrize("size", [1, 7, 100])
def test_live_ticks_that_a_file_has_given_are_not_learnt_again(size):
    store = {}
    engine = engine_for(store.get, model="naive")
    table(engine, series(range(95), range(95), end=True))
    store.update(engine.changes())
    live = [*range(60, 120), 50]
    parts = [live[start : start + size] for start in range(0, len(live), size)]
    found = table(engine_for(store.get, model="naive"), *(series(p, p, now=nanoseconds(120)) for p in parts))
    assert found.time.tolist() == [*range(95, 120), 50]


def test_a_wrong_year_at_a_files_end_skips_no_live_tick():
    engine = engine_for(model="naive")
    table(engine, series([*range(20), 3e8], range(21)))
    assert len(table(engine, series(range(20, 30), range(10), now=nanoseconds(30))).time) == 10
