"""The public Kalman filter: checks what it is given, and runs the compiled filter between refits."""

import copy
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ..errors import StreamEngineError, UsageError
from ..models.settings import Settings
from ..numerics import filtering
from ..numerics.arrays import Floats
from ..numerics.wide_kalman import unfactored
from . import checks
from .noise import MAX_FIT_SIZE, Window, channel_sizes, fit_noise, spreads, state_sizes, vague_covariance


class Prediction(NamedTuple):
    """The channels at each step ahead: (horizon, channels), and (horizon, channels, channels)."""

    value: Floats
    lower: Floats
    upper: Floats
    covariance: Floats


class KalmanFilter:
    """Estimates the state of x' = A x + w from y = C x + v, where w has covariance Q and v has R.

    Q, R, covariance: a positive semidefinite matrix, its diagonal, or one variance for all.
    state, covariance: the belief one step before the first tick. By default zero, and very vague.
    window: estimate Q and R again from this many recent ticks. They may then be left out.
    refit_every: the ticks between estimates. By default a quarter of the window.
    diagonal: estimate variances only, with no correlations.

    >>> level = KalmanFilter(A=1, C=1, Q=0, R=1)
    >>> level.update_many([1.0, None, 2.0, 6.0]).round(3).ravel()
    array([1. , 1. , 1.5, 3. ])
    """

    def __init__(
        self,
        A: ArrayLike,
        C: ArrayLike,
        Q: ArrayLike | None = None,
        R: ArrayLike | None = None,
        *,
        state: ArrayLike | None = None,
        covariance: ArrayLike | None = None,
        window: int | None = None,
        refit_every: int | None = None,
        diagonal: bool = False,
    ) -> None:
        self._system = checks.as_system(A, C)
        m, n = self._channels, self._states = self._system[1].shape
        if (Q is None) != (R is None) or (Q is None and window is None):
            raise UsageError("give both Q and R, or neither and a window; KalmanFilter.fit estimates them")
        if window is None and (refit_every is not None or diagonal):
            raise UsageError("refit_every and diagonal say how to estimate Q and R; give a window as well")
        self._window = None if window is None else Window(window, refit_every, diagonal, (m, n))
        self._filter = filtering.new_filter(*self._system)
        self._first_mean = checks.as_mean("state", state, n)
        self._first_covariance = (
            None if covariance is None else checks.as_covariance("covariance", covariance, n)
        )
        self._guessing = Q is None
        self._set_noise(
            checks.as_covariance("Q", 1 if Q is None else Q, n),
            checks.as_covariance("R", 1 if R is None else R, m),
        )
        self._restart()

    @classmethod
    def fit(
        cls,
        values: ArrayLike,
        A: ArrayLike,
        C: ArrayLike,
        *,
        state: ArrayLike | None = None,
        covariance: ArrayLike | None = None,
        diagonal: bool = False,
    ) -> Self:
        """The filter with the Q and R that make `values` likeliest. It has taken them in, and carries on."""
        system = checks.as_system(A, C)
        m, n = system[1].shape
        ticks = checks.as_ticks(values, m)
        if len(ticks) > (most := MAX_FIT_SIZE // (m * (n + 2))):
            raise UsageError(f"a system of this size can be fitted to {most:,} ticks; pass the latest ones")
        sizes = spreads(ticks)
        if not sizes.all():
            raise UsageError(
                f"channel {sizes.argmin()} never changes, or has under three values, so its noise cannot be "
                "estimated; give more ticks, or leave out that channel and its row of C"
            )
        if covariance is None:
            covariance = vague_covariance(state_sizes(*system, sizes))
        start = checks.as_mean("state", state, n), checks.as_covariance("covariance", covariance, n)
        fitted = cls(
            *system, *fit_noise(*system, ticks, sizes, diagonal, start), state=state, covariance=covariance
        )
        fitted.update_many(ticks)
        return fitted

    def update(self, value: ArrayLike | None) -> Floats:
        """Take in one tick, with NaN or None where missing. Returns the state's new mean."""
        mean: Floats = self._learn(checks.as_tick(value, self._channels))[0]
        return mean

    def update_many(self, values: ArrayLike) -> Floats:
        """Take in (ticks,) or (ticks, channels). Returns (ticks, states): the same bits as `update`."""
        return self._learn(checks.as_ticks(values, self._channels))

    def forecast(self, horizon: int = 12, level: float = 0.9) -> Prediction:
        """The next `horizon` ticks, with intervals that hold a share `level`. The filter does not change."""
        Settings(horizon, level)  # the forecaster's limits, and its messages
        future, gap = copy.deepcopy(self._filter), checks.as_tick(None, self._channels)
        means, covariances = np.empty((horizon, self._states)), []
        for step in range(horizon):
            _run(future, gap, means[step : step + 1])
            covariances.append(unfactored(future.covariance))
        C = future.observation
        value, covariance = means @ C.T, C @ np.array(covariances) @ C.T + future.noise
        reach = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(np.einsum("tii->ti", covariance).clip(0))
        return Prediction(value, value - reach, value + reach, covariance)

    @property
    def state(self) -> Floats:
        """The state's mean, given every tick so far."""
        return self._filter.mean[0, : self._states].copy()

    @property
    def covariance(self) -> Floats:
        """The covariance of the error in `state`."""
        return unfactored(self._filter.covariance)

    @property
    def Q(self) -> Floats:
        return self._noises[0].copy()

    @property
    def R(self) -> Floats:
        return self._noises[1].copy()

    @property
    def log_likelihood(self) -> float:
        """The sum of each tick's log density, under the forecast made just before it."""
        return -float(self._filter.status["deviance"][0]) / 2

    def _set_noise(self, Q: Floats, R: Floats) -> None:
        self._noises = Q, R
        self._sizes = channel_sizes(*self._system, Q, R)
        floor = np.where(np.diag(R) > 0, 0.0, filtering.NOISE_FLOOR * self._sizes**2)
        filtering.set_noise(self._filter, Q, R + np.diag(floor))

    def _restart(self) -> None:
        covariance = self._first_covariance
        if covariance is None:
            covariance = vague_covariance(state_sizes(*self._system, self._sizes))
        filtering.restart(self._filter, self._first_mean, covariance)

    def _learn(self, ticks: Floats) -> Floats:
        means, window, start = np.empty((len(ticks), self._states)), self._window, 0
        while start < len(ticks):
            part = slice(start, start + (window.until_refit if window else len(ticks)))
            _run(self._filter, ticks[part], means[part])
            if window and window.add(ticks[part]) and (noises := window.refit(*self._system, *self._noises)):
                self._set_noise(*noises)
                if self._guessing:
                    self._replay(window.ticks())
            start = part.stop
        return means

    def _replay(self, ticks: Floats) -> None:
        """Filter the window again at the first estimate: until then the covariance had no true units."""
        deviance = self._filter.status["deviance"].copy()
        self._restart()
        _run(self._filter, ticks, np.empty((len(ticks), self._states)))
        self._filter.status["deviance"], self._guessing = deviance, False


def _run(state: filtering.Filter, ticks: Floats, means: Floats) -> None:
    if not filtering.run(state, ticks, means):
        raise StreamEngineError(
            "the state overflowed: A makes it grow, and no value has held it back; check that C sees every "
            "growing state, and start a new filter after a long gap"
        )
