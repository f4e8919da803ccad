"""Natural sizes for a system's channels and states, so that no default depends on their units."""

import numpy as np

from ..numerics.arrays import Floats
from ..numerics.filtering import LARGEST

_VAGUE = 1e12  # a factored covariance loses no accuracy to so wide a prior


def spreads(ticks: Floats) -> Floats:
    """Each channel's root mean square step. Zero if it never moves, or has under three values."""
    columns = (column[np.abs(column) <= LARGEST] for column in ticks.T)
    return np.array([np.sqrt(np.mean(np.diff(each) ** 2)) if len(each) > 2 else 0.0 for each in columns])


def responses(transition: Floats, observation: Floats) -> Floats:
    """C Aᵏ for every k below the number of states, as (k, channels, states)."""
    blocks = [observation]
    for _ in range(len(transition) - 1):
        blocks.append(blocks[-1] @ transition)
    return np.array(blocks)


def state_sizes(transition: Floats, observation: Floats, sizes: Floats) -> Floats:
    """The change in each state that moves the channels by about their `sizes`. Zero if none sees it."""
    live = sizes > 0
    seen = responses(transition, observation[live] / sizes[live, None])
    effect = np.sqrt((seen**2).sum(axis=1).max(axis=0))
    result: Floats = np.divide(1, effect, out=np.zeros_like(effect), where=effect > 0)
    return result


def channel_sizes(transition: Floats, observation: Floats, process: Floats, noise: Floats) -> Floats:
    """How far the noises move each channel in a few ticks. One if they never do."""
    seen = responses(transition, observation)
    variances = np.diag(noise) + (seen @ process * seen).sum(axis=(0, 2))
    return np.sqrt(np.where(variances > 0, variances, 1.0))


def vague_covariance(sizes: Floats) -> Floats:
    """A prior that says next to nothing about states of these sizes."""
    return np.diag(np.where(sizes > 0, _VAGUE * sizes**2, 1.0))
