"""A sparse regressive reservoir computer (Vides et al.), and its free run.

It predicts the change in each standardised channel from a polynomial in the delay embedding, so a zero
coupling is the last value. A model carries its own scaling and projection: it is only valid in those.
"""

from typing import NamedTuple

import numpy as np

from ....numerics.arrays import Floats, Ints, Records, records
from ....numerics.compile import inlined, kernel
from ....numerics.polynomial import delay, evaluate, expand
from ....numerics.vectors import clip, copy, dot


class Rrc(NamedTuple):
    axes: Records  # (channels,) centre, spread; low, high: the standardised values that it may reach
    projection: Floats  # (factors, channels), with no rows if the channels are embedded as they are
    terms: Ints  # (room, degree) those in use come first
    coupling: Floats  # (outputs, room) Ŵ
    size: Records  # (1,) lags, terms, and their highest degree
    embedding: Floats
    features: Floats  # (room,)


def new_rrc(channels: int, outputs: int, factors: int, lags: int, degree: int, room: int) -> Rrc:
    """An empty model with room for the given structure."""
    axes = records(channels, centre=float, spread=float, low=float, high=float)
    axes["spread"] = 1
    return Rrc(
        axes,
        np.zeros((factors, channels)),
        np.zeros((room, degree), np.int64),
        np.zeros((outputs, room)),
        records(1, lags=int, terms=int, degree=int),
        np.zeros(1 + lags * (factors or channels)),
        np.zeros(room),
    )


@kernel
def install(model: Rrc, lags: int, terms: Ints, coupling: Floats) -> None:
    """Take a solution, keeping only the terms that some output uses."""
    count = degree = 0
    for term in range(len(terms)):
        used = False
        for output in range(len(coupling)):
            model.coupling[output, count] = coupling[output, term]
            used |= coupling[output, term] != 0
        copy(model.terms[count], terms[term])
        count += used
        for power in range(degree, terms.shape[1] if used else 0):
            degree += terms[term, terms.shape[1] - 1 - power] > 0
    model.size[0].lags, model.size[0].terms, model.size[0].degree = lags, count, degree


@kernel
def replace(model: Rrc, source: Rrc) -> None:
    """Put `source` in service: its coupling together with the scaling and basis that it was fitted in."""
    for c in range(len(model.axes)):
        model.axes[c] = source.axes[c]
    for factor in range(len(model.projection)):
        copy(model.projection[factor], source.projection[factor])
    install(model, source.size[0].lags, source.terms[: source.size[0].terms], source.coupling)


@inlined
def project(model: Rrc, tick: Floats, variables: Floats) -> None:
    """The variables that a standardised tick gives to the embedding."""
    if len(model.projection):
        for factor in range(len(model.projection)):
            variables[factor] = dot(tick, model.projection[factor])
    else:
        for c in range(len(tick)):
            variables[c] = tick[c]


@kernel
def free_run(model: Rrc, path: Floats) -> None:
    """Continue a standardised (ticks, channels) path from its first `lags` rows, in place.

    Channels beyond the outputs are inputs, and are read from the path. An output never moves further
    beyond its bounds than it began, so no coupling can make a run diverge.
    """
    lags, count = model.size[0].lags, model.size[0].terms
    width = len(model.projection) or len(model.axes)
    embedding, features, terms = (
        model.embedding[: 1 + lags * width],
        model.features[:count],
        model.terms[:count],
    )
    degree = model.size[0].degree
    single = len(model.coupling) == 1 and degree <= 3
    for lag in range(1, lags):
        project(model, path[lags - 1 - lag], embedding[1 + (lag - 1) * width :])
    for t in range(lags - 1, len(path) - 1):
        delay(embedding, width)
        project(model, path[t], embedding[1:])
        if not single:
            expand(embedding, terms, features)
        for c in range(len(model.coupling)):
            now, axis = path[t, c], model.axes[c]
            change = (
                evaluate(embedding, terms, degree, model.coupling[0])
                if single
                else dot(features, model.coupling[c])
            )
            path[t + 1, c] = clip(now + change, min(axis.low, now), max(axis.high, now))
