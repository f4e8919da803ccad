"""The public eigenvector tracker: checks what it is given, and hands it to the compiled rounds."""

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from ..errors import UsageError
from ..models.settings import MAX_CHANNELS, check_count
from ..numerics import tracking
from ..numerics.arrays import Floats, records
from ..numerics.eigen import Leader, new_leader
from ..numerics.lanczos import new_krylov
from . import checks

_ITERATIONS = {"power": 1, "lanczos": 4}
_MEMORY = 500


class EigenTracker:
    """Follows the `count` directions in which a stream varies most, by Follow the Perturbed Leader.

    memory: the past fades by 1 - 1 / memory a tick. By default 500.
    rounds: give this instead for the published algorithm, which forgets nothing and is tuned for a run
        of this length (T).
    oracle, iterations: "power" or "lanczos", and its matrix products for each vector and tick.
    perturbation: c, as a multiple of the published value. By default 1 with `rounds`, else 1 / channels.
    centre: subtract each channel's running mean.

    >>> tracker = EigenTracker(channels=2, count=1)
    >>> scores = tracker.update_many([[3.0, 4.0], [-3.0, -4.0]] * 500)
    >>> abs(tracker.vectors).round(1), tracker.shares.round(2)
    (array([[0.6, 0.8]]), array([1.]))
    """

    def __init__(
        self,
        channels: int,
        count: int = 1,
        *,
        memory: int | None = None,
        rounds: int | None = None,
        oracle: str = "power",
        iterations: int | None = None,
        perturbation: float | None = None,
        centre: bool = True,
        seed: int = 0,
    ) -> None:
        check_count("channels", channels, 1, MAX_CHANNELS)
        check_count("count", count, 1, channels)
        check_count("seed", seed, 0, 2**64)
        if memory is not None and rounds is not None:
            raise UsageError("give memory, to forget, or rounds, to forget nothing, but not both")
        length = rounds if rounds is not None else _MEMORY if memory is None else memory
        check_count("memory" if rounds is None else "rounds", length, 2, 10**12)
        if oracle not in _ITERATIONS:
            raise UsageError(f"there is no oracle {oracle!r}; choose one of {', '.join(_ITERATIONS)}")
        iterations = _ITERATIONS[oracle] if iterations is None else iterations
        # One product gives Lanczos only the vector that it began with.
        check_count("iterations", iterations, 2 if oracle == "lanczos" else 1, MAX_CHANNELS)
        if perturbation is None:
            # c v vᵀ has norm near c · channels. A total that forgets never outgrows that, and one of the
            # vectors would be spent on v for good.
            perturbation = 1.0 if rounds else 1 / channels
        if not isinstance(perturbation, Real) or not 0 <= perturbation <= 1e6:
            raise UsageError(f"perturbation must be a number from 0 to 1,000,000, not {perturbation!r}")

        status = records(1, keep=float, centre=bool, iterations=int, bound=float, rounds=float, earned=float)
        status["keep"] = 1.0 if rounds else 1 - 1 / length
        status["centre"], status["iterations"] = centre, iterations
        self._leader: Leader = new_leader(channels, count, length, seed, perturbation)
        krylov = new_krylov(channels, count, iterations if oracle == "lanczos" else 0)
        mean, weights, deviation = np.zeros((3, channels))
        self._tracker: tracking.Tracker = tracking.Tracker(
            self._leader, krylov, mean, weights, deviation, status
        )
        tracking.begin(self._tracker)

    def update(self, value: ArrayLike | None) -> Floats:
        """Learn one tick. Returns its coordinates along the vectors as they were before it."""
        scores: Floats = self._learn(checks.as_tick(value, len(self._tracker.mean)))[0]
        return scores

    def update_many(self, values: ArrayLike) -> Floats:
        """Learn (ticks, channels). Returns (ticks, count): what `update` would, bit for bit."""
        return self._learn(checks.as_ticks(values, len(self._tracker.mean)))

    @property
    def vectors(self) -> Floats:
        """(count, channels) orthonormal rows, the leading one first."""
        return self._leader.vectors.copy()

    @property
    def mean(self) -> Floats:
        """What is subtracted from each tick."""
        return self._tracker.mean.copy()

    @property
    def eigenvalues(self) -> Floats:
        """The variance along each vector, in the stream's units. The perturbation is not counted."""
        return self._along_vectors() * self._unit()

    @property
    def shares(self) -> Floats:
        """Each vector's share of the variance of all the channels."""
        return self._along_vectors() / (float(self._leader.total.trace()) or math.inf)

    @property
    def regret(self) -> float:
        """Per tick: the variance that the best fixed vectors would have captured, less what was."""
        best = np.linalg.eigvalsh(self._leader.total)[-len(self._leader.vectors) :].sum()
        return float(best - self._tracker.status["earned"][0]) * self._unit()

    def _along_vectors(self) -> Floats:
        vectors = self._leader.vectors
        captured: Floats = (vectors @ self._leader.total * vectors).sum(axis=1).clip(0)
        return captured

    def _unit(self) -> float:
        """Turns the normalised total into variance a tick."""
        status = self._tracker.status[0]
        return float(status["bound"] / max(status["rounds"], 1))

    def _learn(self, ticks: Floats) -> Floats:
        scores = np.empty((len(ticks), len(self._leader.vectors)))
        tracking.run(self._tracker, ticks, scores)
        return scores
