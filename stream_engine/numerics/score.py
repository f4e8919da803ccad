"""The exact gradient of a filter's deviance (-2 ln likelihood) in Q and R, from one pass each way.

With the disturbance smoother's r, its variance N, the smoothing errors u and their variance D, the
gradients are Σ (N - r rᵀ) for Q and Σ (D - u uᵀ) for R.
"""

from typing import NamedTuple

import numpy as np

from .arrays import Floats
from .compile import entry, inlined, kernel
from .filtering import Filter, same_channels, step, whiten
from .vectors import fill


class Smoother(NamedTuple):
    gains: Floats  # (ticks, m, n) K = P c / F
    precisions: Floats  # (ticks, m) 1 / F
    errors: Floats  # (ticks, m) innovation / F on the way forward, and u on the way back
    pull: Floats  # (n,) r
    information: Floats  # (n, n) N
    links: Floats  # (m, n) the covariance of r with each u of this tick
    work: Floats  # (n + 1, n)
    pending: Floats  # (m, m) Σ (D - u uᵀ) in whitened terms, since the channels present last changed
    process_gradient: Floats  # (n, n)
    noise_gradient: Floats  # (m, m)


def new_smoother(ticks: int, m: int, n: int) -> Smoother:
    shapes = (ticks, m, n), (ticks, m), (ticks, m), n, (n, n), (m, n), (n + 1, n), (m, m), (n, n), (m, m)
    return Smoother(*(np.zeros(shape) for shape in shapes))


@entry
def score(state: Filter, smoother: Smoother, ticks: Floats) -> float:
    """Filter `ticks` and return their deviance. Its gradients are left in `smoother`."""
    n, m = len(state.transition), len(state.present)
    state.status[0].deviance = 0.0
    for t in range(len(ticks)):
        step(state, ticks[t])
        for i in range(m):
            if state.present[i]:
                precision = smoother.precisions[t, i] = 1 / state.channels[i].variance
                smoother.errors[t, i] = state.channels[i].innovation * precision
                for j in range(n):
                    smoother.gains[t, i, j] = state.gains[i, j] * precision

    fill(smoother.pull, 0.0)
    for j in range(n):
        fill(smoother.information[j], 0.0)
        fill(smoother.process_gradient[j], 0.0)
    for i in range(m):
        fill(smoother.noise_gradient[i], 0.0)
    for t in range(len(ticks) - 1, -1, -1):
        if not same_channels(state, ticks[t]):
            _unwhiten(state, smoother)
            whiten(state, ticks[t])
        for i in range(m - 1, -1, -1):
            if state.present[i]:
                _undo_correction(state, smoother, t, i)
        _undo_prediction(state.transition, smoother)
    _unwhiten(state, smoother)
    return float(state.status[0].deviance)


@inlined
def _undo_correction(state: Filter, smoother: Smoother, t: int, i: int) -> None:
    """Carry r and N back over channel i, and add its terms of D - u uᵀ."""
    pull, information, links = smoother.pull, smoother.information, smoother.links
    gain, row, errors, weighted = (
        smoother.gains[t, i],
        state.whitened[i],
        smoother.errors[t],
        smoother.work[0],
    )
    n = len(pull)
    error, variance = errors[i], smoother.precisions[t, i]
    for j in range(n):
        total = 0.0
        for k in range(n):
            total += information[j, k] * gain[k]
        weighted[j] = total
        variance += gain[j] * total
        error -= gain[j] * pull[j]
    errors[i] = error
    smoother.pending[i, i] += variance - error**2

    for later in range(i + 1, len(errors)):
        if state.present[later]:
            covariance = 0.0
            for j in range(n):
                covariance -= gain[j] * links[later, j]
            for j in range(n):
                links[later, j] += covariance * row[j]
            smoother.pending[i, later] += covariance - error * errors[later]
            smoother.pending[later, i] = smoother.pending[i, later]

    for j in range(n):
        pull[j] += row[j] * error
        links[i, j] = row[j] * variance - weighted[j]
        for k in range(j + 1):
            information[j, k] += links[i, j] * row[k] - row[j] * weighted[k]
            information[k, j] = information[j, k]


@inlined
def _undo_prediction(transition: Floats, smoother: Smoother) -> None:
    """Add this tick's N - r rᵀ. Then r becomes Aᵀ r, and N becomes Aᵀ N A. A is held by columns."""
    pull, information, work = smoother.pull, smoother.information, smoother.work
    n = len(pull)
    for i in range(n):
        work[n, i] = pull[i]
        for j in range(n):
            smoother.process_gradient[i, j] += information[i, j] - pull[i] * pull[j]
            total = 0.0
            for k in range(n):
                total += information[i, k] * transition[j, k]
            work[i, j] = total
    for i in range(n):
        total = 0.0
        for k in range(n):
            total += transition[i, k] * work[n, k]
        pull[i] = total
        for j in range(i + 1):
            total = 0.0
            for k in range(n):
                total += transition[i, k] * work[k, j]
            information[i, j] = information[j, i] = total


@kernel
def _unwhiten(state: Filter, smoother: Smoother) -> None:
    """Move Wᵀ pending W into the gradient for R."""
    whitener, pending, m = state.whitener, smoother.pending, len(state.present)
    for i in range(m):
        for j in range(m):
            total = 0.0
            for k in range(j, m):
                total += pending[i, k] * whitener[k, j]
            for k in range(i + 1):
                smoother.noise_gradient[k, j] += whitener[i, k] * total
        fill(pending[i], 0.0)
