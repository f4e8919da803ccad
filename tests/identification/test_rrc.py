from functools import reduce

import numpy as np
import pandas as pd
import pytest
from series import logistic, noise, sine

from stream_engine import UsageError, identify, propose_lags
from stream_engine.numerics.systems import chaotic_orbit, integrate, lorenz, periodic_orbit, rossler


def nrmse(estimate, truth):
    return np.sqrt(np.mean((estimate - truth) ** 2) / truth.var(axis=0).mean())


@pytest.mark.parametrize(
    ("orbit", "split", "limit"), [(chaotic_orbit, 6000, 1e-5), (periodic_orbit, 800, 1e-4)]
)
def test_the_papers_validation_spans_are_run_freely(orbit, split, limit):
    x = orbit()
    assert nrmse(identify(x[:split]).simulate(len(x) - split), x[split:]) < limit


def test_the_interest_rate_is_inferred():
    x = periodic_orbit()
    model = identify(x[:800, 1:], x[:800, 0])
    estimate = model.predict(x[:, 1:])
    assert np.flatnonzero(np.isnan(estimate)).tolist() == list(range(model.settings["lags"] - 1))
    assert nrmse(estimate[800:], x[800:, 0]) < 1e-5


@pytest.mark.parametrize("noisy", [0, 0.01])
@pytest.mark.parametrize(("system", "step"), [(lorenz, 0.025), (rossler, 0.2)])
def test_other_systems_stay_on_their_attractors(system, step, noisy):
    x = integrate(system, (1.0, 2.0, 1.0), 30 + step * np.arange(2400))
    run = identify(x[:400] + noisy * x.std(axis=0) * noise((400, 3))).simulate(2000)
    assert nrmse(run[:20], x[400:420]) < (0.2 if noisy else 1e-3)
    assert (np.abs(run - x.mean(axis=0)) < 1.5 * np.abs(x - x.mean(axis=0)).max(axis=0)).all()
    np.testing.assert_allclose(run.std(axis=0), x.std(axis=0), rtol=0.4)


def kronecker_map(x, lags, degree):
    """ð_p of the last `lags` ticks, as the paper writes it."""
    embedded = x[-lags:].T.ravel()
    return np.r_[*(reduce(np.kron, [embedded] * power) for power in range(1, degree + 1)), 1.0]


def test_the_compression_matrix_is_the_one_that_a_random_probe_finds():
    probe = kronecker_map(noise((2, 2)), 2, 3)
    same = np.abs(probe[:, None] - probe) < 1e-12
    groups = same[same.argmax(axis=1) == np.arange(len(probe))]
    model = identify(noise((200, 2)), lags=2, degree=3)
    np.testing.assert_array_equal(model.compression, groups / groups.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("options", [{"lags": 2, "degree": 3}, {"lags": 3}])
def test_the_coupling_acts_on_the_kronecker_powers_in_the_users_units(options):
    x = chaotic_orbit()[:6000:5] * [1, 10, 0.1] + [3, 0, -1]
    model = identify(x, **options)
    features = kronecker_map(x, model.settings["lags"], model.settings["degree"])
    np.testing.assert_allclose(model.coupling @ model.compression @ features, model.simulate(1)[0], atol=1e-6)

    observer = identify(x[:, 1:], x[:, 0], lags=2, degree=2)
    expected = observer.coupling @ observer.compression @ kronecker_map(x[:, 1:], 2, 2)
    assert observer.predict(x[:, 1:])[-1] == pytest.approx(expected[0])


def test_given_thresholds_are_used():
    x = chaotic_orbit()[:3000]
    coarse, fine = (identify(x, lags=1, degree=3, delta=1e-8, epsilon=epsilon) for epsilon in (1e-3, 1e-12))
    assert coarse.settings == {"model": "rrc", "lags": 1, "degree": 3, "delta": 1e-8, "epsilon": 1e-3}
    assert np.count_nonzero(coarse.coupling) < np.count_nonzero(fine.coupling) / 2


def test_equations_use_the_columns_names_and_units():
    pump, level = noise(400), np.zeros(400)
    for t in range(399):
        level[t + 1] = 2 + 0.5 * level[t] - 0.01 * level[t] * pump[t] + 3 * pump[t + 1]
    model = identify(pd.DataFrame({"level": level}), inputs=pd.Series(pump, name="pump"))
    assert model.equations() == "level[t+1] = 2 + 0.5·level[t] + 3·pump[t+1] - 0.01·level[t]·pump[t]"
    assert identify(pump, 4 * pump**2, names=["i", "watts"]).equations() == "watts[t] = 4·i[t]^2"


def test_a_large_offset_is_kept_out_of_the_expansion():
    text = identify(1e6 + logistic([3.9] * 500), lags=1, degree=2).equations()
    assert text.startswith("x[t+1] = x[t] ")
    assert "(x[t] - 1000000." in text


def test_lags_are_proposed_from_the_autocorrelation():
    assert propose_lags(sine(4000, period=41)) == [8, 11, 41]
    assert propose_lags(np.ones(50)) == [1]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: identify(x[:5]), "number of ticks"),
        (lambda x: identify(x[:30], lags=8, degree=3), "too few"),
        (lambda x: identify(x, x[1:]), "one row for each"),
        (lambda x: identify(x, x, inputs=x), "either y or inputs"),
        (lambda x: identify(x, lag=2), "no option 'lag'"),
        (lambda x: identify(x, leak=0.5), "model rrc has no leak"),
        (lambda x: identify(x, lags=40, degree=4), "limit is 1,000"),
        (lambda x: identify(x, transform="log"), "not positive"),
        (lambda x: identify(np.c_[x, x * np.nan]), "no values at all"),
        (lambda x: identify(x, inputs=x).simulate(5), "must have 1 column"),
        (lambda x: identify(x, inputs=x).simulate(5, x), "one for each of the 5"),
        (lambda x: identify(x).predict(x), "use simulate"),
        (lambda x: identify(x, x).simulate(5), "use predict"),
        (lambda x: identify(x, model="hammerstein").equations(), "not a polynomial"),
    ],
)
def test_misuse_names_the_remedy(call, words):
    with pytest.raises(UsageError, match=words):
        call(sine(100))
