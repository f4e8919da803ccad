"""Each compiled stage, read from a running forecaster's state and compared with plain numpy."""

import numpy as np
import pytest
from series import logistic, noise, ringing, sine, walk
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

from stream_engine import Forecaster
from stream_engine.models.candidates import FIRST_SLOT, SLOTS
from stream_engine.numerics.systems import chaotic_orbit

ANALOG = FIRST_SLOT["analog"]


def paths_of(state):
    return state.context.proposals.paths


def state_after(series, **settings):
    forecaster = Forecaster(**settings)
    forecaster.update_many(series)
    return forecaster._stream.state


def padded(series):
    """The series, after the median of its first values, which stands for the time before it began."""
    return np.r_[np.full(3000, np.sort(series[:16])[8]), series]


def features(values, t):
    steps = np.diff(values[t - 44 : t + 1])[::-1]
    return np.r_[steps, [values[t - n + 1 : t + 1].mean() - values[t] for n in (48, 96, 192, 512)]]


def test_the_window_holds_the_newest_ticks_and_their_sums():
    series = walk(5000)
    history = state_after(series, window=300).context.window.history
    head, extent = history.clock["head"][0], history.extent[0]
    np.testing.assert_array_equal(history.values[0, head : head + 800], series[:-801:-1])
    assert history.sums[0, head] - history.sums[0, head + 512] == pytest.approx(
        (series[-512:] - extent["base"]).sum()
    )
    assert extent["low"] <= series[-300:].min() < series[-300:].max() <= extent["high"]


def test_the_trend_filter_matches_statsmodels_and_finds_the_noise_ratio():
    series = 0.25 * walk(3000) + noise(3000, 1)
    series[noise(3000, 2) > 1.5] = np.nan
    state = state_after(series, model="kalman")
    trend = state.context.window.filters[0]
    peer = KalmanFilter(1, 2, transition=trend["transition"], design=[[1, 0]], selection=np.eye(2))
    peer["state_cov"], peer["obs_cov"] = trend["process"], [[trend["noise"]]]
    peer.initialize_approximate_diffuse()
    peer.tolerance = 0
    peer.bind(series)
    mean = peer.filter().filtered_state[:, -1]
    np.testing.assert_allclose(trend["mean"], mean, atol=1e-8)
    expected = mean[0] + mean[1] * np.cumsum(0.9 ** np.arange(1, 13))
    np.testing.assert_allclose(paths_of(state)[FIRST_SLOT["kalman"], :12], expected, atol=1e-8)
    assert np.exp(trend["log_ratios"][0]) == pytest.approx(0.25**2, rel=0.8)


def direct_readouts(series, horizon):
    values, gram, moments = padded(series), np.zeros((48, 48)), np.zeros((48, horizon))
    coefficients, learnt, ticks = np.zeros((48, horizon)), 1, 16
    rows = usual_size = usual_miss = unexplained = total = 0.0
    while ticks <= len(series):
        for block in range(learnt, ticks - horizon, 64):
            origins = 3000 + np.arange(block, min(block + 64, ticks - horizon))
            x = np.array([features(values, t) for t in origins])
            y = values[origins[:, None] + np.arange(1, horizon + 1)] - values[origins, None]
            errors, weights = y - x @ coefficients, np.empty(len(x))
            sizes, misses = np.abs(x[:, :44]).mean(1) + np.abs(y).mean(1), np.abs(errors).mean(1)
            for i, (size, miss) in enumerate(zip(sizes, misses, strict=True)):
                usual_size += (size - usual_size) / min(rows + i + 1, 256)
                usual_miss += (miss - usual_miss) / min(rows + i + 1, 256)
                weights[i] = usual_miss / max(2 * miss, usual_miss) / max(usual_size, size / 4) ** 2
            keep = np.exp(-len(x) / 1024)
            gram, moments = keep * gram + (x.T * weights) @ x, keep * moments + (x.T * weights) @ y
            rows = keep * rows + len(x)
            unexplained = (unexplained + weights @ errors[:, 0] ** 2) * np.exp(-len(x) / rows)
            total = (total + weights @ y[:, 0] ** 2) * np.exp(-len(x) / rows)
        if rows >= 12:
            ridge = min(unexplained / total, 1) * (3 + 20 * 48 / rows) / rows
            diagonal = np.diag(gram)
            coefficients = np.linalg.solve(gram + np.diag(ridge * diagonal + (diagonal == 0)), moments)
        settled = rows > 512 and unexplained > 0.1 * total
        learnt, ticks = ticks - horizon, ticks + min(64, max(8, int(rows) // 4)) * (1 + settled)
    return coefficients


def test_direct_readouts_are_the_weighted_ridge_solution():
    series = ringing(1500)
    state, expected = state_after(series, horizon=5), direct_readouts(series, 5)
    np.testing.assert_allclose(state.candidates.linear.own.coefficients[0, :, :5], expected, atol=1e-6)
    forecast = series[-1] + features(series, 1499) @ expected
    np.testing.assert_allclose(paths_of(state)[FIRST_SLOT["linear"], :5], forecast, atol=1e-5)


def test_analogs_are_the_nearest_lags_and_what_followed_them():
    series = ringing(3015)  # the last tick is one on which the search runs
    state = state_after(series, window=1000)
    match, paths = state.candidates.analog.match[0], paths_of(state)[:, :12]
    shapes = series - 0.85 * np.convolve(series, np.ones(24) / 24)[: len(series)]
    decay = (13 / 14) ** np.arange(400)[::-1]
    distances = np.array(
        [decay @ (shapes[-400:] - shapes[2615 - lag : 3015 - lag]) ** 2 for lag in range(1000)]
    )
    np.testing.assert_allclose(
        state.candidates.analog.recent[0, :1000] * match["unit"] ** 2, distances, rtol=1e-3, atol=1e-9
    )
    groups = distances[16:992].reshape(-1, 16)
    best = np.argsort(groups.min(1))[:8]
    np.testing.assert_array_equal(match["near"], 16 + 16 * best + groups[best].argmin(1))

    coefficients = state.candidates.linear.own.coefficients[0, :, :12]
    for lags, weights, slot in [
        (match["seasons"], match["fit"], ANALOG + 3),
        (match["near"], 1 / distances[match["near"]], ANALOG),
    ]:
        then = 3014 - lags
        followed = series[then[:, None] + np.arange(1, 13)]
        errors = followed - series[then, None] - np.array([features(series, t) for t in then]) @ coefficients
        np.testing.assert_allclose(
            paths[slot], paths[FIRST_SLOT["linear"]] + np.average(errors, 0, weights), atol=1e-3
        )
    np.testing.assert_allclose(paths[ANALOG + 2], np.median(followed[:5], 0))
    np.testing.assert_allclose(
        paths[ANALOG + 1], series[-1] + np.median((followed - series[then, None])[:5], 0)
    )


def test_seasons_are_multiples_of_the_period():
    match = state_after(np.tile(noise(97), 30) + 0.3 * noise(2910, 1)).candidates.analog.match[0]
    assert not (match["seasons"] % 97).any()


def test_the_rrc_free_run_is_the_iterated_polynomial():
    orbit = chaotic_orbit()[:1500]
    state = state_after(orbit, model="rrc", lags=2, degree=2)
    model = state.candidates.rrc.service.model
    count, centre, spread = model.size["terms"][0], model.axes["centre"], model.axes["spread"]
    path = list((orbit[-2:] - centre) / spread)
    for _ in range(12):
        monomials = np.r_[1, path[-1], path[-2]][model.terms[:count]].prod(1)
        path.append(path[-1] + model.coupling[:, :count] @ monomials)
    np.testing.assert_allclose(
        paths_of(state)[FIRST_SLOT["rrc"], :12], (centre + spread * path[2:])[:, 2], atol=1e-9
    )


def test_the_refit_keeps_only_the_terms_of_the_law():
    model = state_after(logistic([3.9] * 2000), model="rrc", lags=1, degree=5).candidates.rrc.service.model
    used = np.abs(model.coupling[0, : model.size["terms"][0]]) > 0
    assert np.count_nonzero(model.terms[: len(used)][used], axis=1).tolist() == [0, 1, 2]


def test_factors_span_what_moves_a_wide_stream():
    loadings = np.sign(noise((2, 30), 1))
    series = np.column_stack([sine(), sine(period=17)]) @ loadings + 0.05 * noise((3000, 30), 2)
    vectors = state_after(series, model="rrc").candidates.rrc.factors.leader.vectors
    captured = np.linalg.norm(series @ vectors.T) ** 2 / np.linalg.norm(series) ** 2
    assert captured > 0.9


def test_the_mix_is_the_stated_weighting_of_each_candidates_errors():
    series, forecaster, proposed, issued = ringing(3000), Forecaster(horizon=1), [], []
    for value in series:
        issued.append(forecaster.update(value).value[0])
        state = forecaster._stream.state
        proposed.append(
            np.where(
                state.context.proposals.offers["active"] >> np.arange(SLOTS) & 1,
                paths_of(state)[:, 0],
                np.nan,
            )
        )
    steady = np.array(proposed[1000:])
    steady = steady[:, ~np.isnan(steady[-1])]
    errors = np.abs(steady[:-1] - series[1001:, None])
    age = np.arange(len(errors))[::-1, None]
    weights = np.nansum(errors * (255 / 256) ** age, axis=0) ** -16.0
    assert issued[-1] == pytest.approx(np.average(steady[-1], weights=weights), abs=0.01)
