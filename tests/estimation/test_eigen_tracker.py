import numpy as np
import pytest
from papers.eigenvectors import captured, regret

from stream_engine import EigenTracker, UsageError

every_oracle = pytest.mark.parametrize("oracle", ["power", "lanczos"])


def stream(ticks=1500, missing=0.0):
    random = np.random.default_rng(1)
    rotation = np.linalg.qr(random.normal(size=(9, 9)))[0]
    values = 50 + random.normal(size=(ticks, 9)) * 0.6 ** np.arange(9) @ rotation
    return np.where(random.random(values.shape) < missing, np.nan, values)


@every_oracle
def test_unperturbed_it_finds_numpys_principal_components(oracle):
    tracker = EigenTracker(9, 3, rounds=1500, oracle=oracle, iterations=20, perturbation=0)
    tracker.update_many(stream())
    values, vectors = np.linalg.eigh(np.cov(stream().T, bias=True))
    np.testing.assert_allclose(np.abs(tracker.vectors @ vectors[:, :-4:-1]), np.eye(3), atol=1e-8)
    np.testing.assert_allclose(tracker.eigenvalues, values[:-4:-1])
    np.testing.assert_allclose(tracker.shares, values[:-4:-1] / values.sum())
    np.testing.assert_allclose(tracker.mean, stream().mean(axis=0))


@pytest.mark.parametrize(("options", "keep"), [({"rounds": 300}, 1.0), ({"memory": 50}, 0.98)])
def test_regret_is_that_of_the_vectors_played_before_each_tick(options, keep):
    values, tracker, earned = stream(300) - 50, EigenTracker(9, 2, centre=False, **options), []
    for tick in values:
        expected = tracker.vectors @ tick
        np.testing.assert_allclose(tracker.update(tick), expected, atol=1e-12)
        earned.append(expected @ expected)
    weights = keep ** np.arange(300)[::-1]
    best = np.linalg.eigvalsh(values.T * weights @ values)[-2:].sum()
    assert tracker.regret == pytest.approx((best - weights @ earned) / weights.sum())


@every_oracle
def test_regret_per_round_falls_as_the_run_lengthens(oracle):
    short, middle, long = (regret(length, {"oracle": oracle}, seed=0) for length in (200, 2000, 40_000))
    assert short > middle > long


@every_oracle
def test_only_forgetting_recovers_from_a_switch(oracle):
    assert captured({"oracle": oracle}, seed=0)[-1] > 0.98
    assert captured({"oracle": oracle, "rounds": 6000}, seed=0)[-1] < 0.9


@every_oracle
def test_any_split_gives_the_same_bits_and_the_seed_matters(oracle):
    values = stream(200, missing=0.2)
    whole, single, other = (EigenTracker(9, 3, oracle=oracle, seed=seed) for seed in (0, 0, 1))
    expected = whole.update_many(values)
    np.testing.assert_array_equal([single.update(tick) for tick in values], expected)
    assert np.isfinite(expected).all()
    assert not np.allclose(other.update_many(values), expected)


@every_oracle
@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_units_do_not_matter(oracle, unit):
    plain, scaled = (EigenTracker(9, 3, oracle=oracle).update_many(stream() * each) for each in (1, unit))
    np.testing.assert_allclose(scaled / unit, plain, atol=1e-5)


@every_oracle
@pytest.mark.parametrize("rank", [1, 9])
def test_signs_never_flip(oracle, rank):
    values = stream()[:, :rank] @ np.random.default_rng(0).normal(size=(rank, 9))
    tracker = EigenTracker(9, 3, memory=100, oracle=oracle)
    tracker.update_many(values[:50])
    for tick in values[50:]:
        before = tracker.vectors
        tracker.update(tick)
        assert (np.sum(before * tracker.vectors, axis=1) > 0).all()


@every_oracle
@pytest.mark.parametrize("perturbation", [None, 0])
def test_flat_missing_and_rank_one_stretches_leave_it_whole(oracle, perturbation):
    tracker = EigenTracker(9, 9, memory=100, oracle=oracle, perturbation=perturbation)
    assert np.isnan(tracker.update(None)).all()
    assert tracker.regret == tracker.shares.sum() == 0
    lone = np.where(np.arange(9) == 0, stream(), 50)
    for values in (np.full((1500, 9), 50.0), np.full((5, 9), np.inf), lone, stream()):
        tracker.update_many(values)
        np.testing.assert_allclose(tracker.vectors @ tracker.vectors.T, np.eye(9), atol=1e-6)
    assert tracker.shares[0] > 0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EigenTracker(3, 4), "count must be"),
        (lambda: EigenTracker(1001), "channels must be"),
        (lambda: EigenTracker(3, memory=10, rounds=10), "not both"),
        (lambda: EigenTracker(3, rounds=0), "rounds must be"),
        (lambda: EigenTracker(3, oracle="qr"), "choose one of power, lanczos"),
        (lambda: EigenTracker(3, oracle="lanczos", iterations=1), "iterations must be"),
        (lambda: EigenTracker(3, perturbation=np.nan), "perturbation must be"),
        (lambda: EigenTracker(3).update_many([1, 2, 3]), "expected 3 channel"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(UsageError, match=message):
        call()
