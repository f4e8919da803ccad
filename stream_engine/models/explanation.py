"""What a forecaster has learnt, in the user's names."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Floats
from .equations import write_equations
from .forecast import CANDIDATES, RELATED, SEASON, SEASON_LEVEL, SKILL, SOLO
from .rrc import Rrc
from .state import State

_LISTED = 6  # loadings of a factor


@dataclass(frozen=True)
class ChannelExplanation:
    name: str
    skill: float
    weights: dict[str, float]  # each method's share of the mix, largest first
    related: list[str]  # the channels and inputs that its readout uses
    seasons: list[int]  # lags in ticks, if seasonal forecasts have weight
    equation: str | None  # the RRC in service, whatever its weight


@dataclass(frozen=True)
class Factor:
    share: float  # of the standardised channels' variance
    loadings: dict[str, float]  # largest first


@dataclass(frozen=True)
class Explanation:
    ticks: int
    channels: list[ChannelExplanation]
    factors: list[Factor]  # empty unless the stream is wide enough to be projected
    basis: list[Factor]  # the factors as they were when the RRC was fitted, which its equations use

    def __str__(self) -> str:
        lines = [f"after {self.ticks:,} ticks"]
        for channel in self.channels:
            weights = ", ".join(
                f"{name} {share:.0%}" for name, share in channel.weights.items() if share >= 0.005
            )
            lines += ["", f"{channel.name}: skill {channel.skill:.3f}", f"  mix: {weights}"]
            if channel.related:
                lines.append(f"  helped by: {', '.join(channel.related)}")
            if channel.seasons:
                lines.append(f"  repeats after: {', '.join(map(str, channel.seasons))} ticks")
            if channel.equation and (not self.basis or "rrc" in channel.weights):
                lines.append(f"  rrc: {channel.equation}")
        lines += _describe("factors now", self.factors)
        if any("rrc" in channel.weights for channel in self.channels):
            lines += _describe("factors in the rrc's equations", self.basis)
        return "\n".join(lines)


def _describe(title: str, factors: list[Factor]) -> list[str]:
    lines = ["", f"{title}:"] if factors else []
    for number, factor in enumerate(factors, 1):
        largest = ", ".join(f"{name} {size:+.2f}" for name, size in [*factor.loadings.items()][:_LISTED])
        lines.append(f"  factor{number}: {factor.share:.1%} of the variance; {largest}")
    return lines


def explain(state: State, names: Sequence[str]) -> Explanation:
    """`names` are the channels', then the inputs'."""
    count, rrc = len(state.bridges), state.recursive
    logged = [f"ln({name})" if c < state.mode["logged"][0] else name for c, name in enumerate(names)]
    fitted = bool(rrc.plan["accepted"][0])
    channels = [_explain_channel(state, names, c, _equation(state, logged, c)) for c in range(count)]

    total = state.factors.leader.total

    def describe(vectors: Floats) -> list[Factor]:
        return [
            Factor(
                float(row @ total @ row / np.trace(total)),
                {names[c]: float(row[c]) for c in np.argsort(-np.abs(row))},
            )
            for row in (vectors if total.any() else ())
        ]

    factors, basis = describe(state.factors.leader.vectors), describe(rrc.model.projection) if fitted else []
    return Explanation(int(state.history.clock["ticks"][0]), channels, factors, basis)


def _equation(state: State, names: Sequence[str], c: int) -> str | None:
    """Of the joint RRC, unless the channel's own has most of the weight."""
    if state.mixer.channels["share"][c, SOLO] > 0.5:
        return write_equations(Rrc(*(part[c] for part in state.solos.model)), names[c : c + 1], [0])
    return write_equations(state.recursive.model, names, [c]) if state.recursive.plan["accepted"][0] else None


def _explain_channel(state: State, names: Sequence[str], c: int, equation: str | None) -> ChannelExplanation:
    shares = state.mixer.channels["share"][c]
    weights: dict[str, float] = defaultdict(float)
    for slot in np.flatnonzero(shares):
        weights[CANDIDATES[state.mode["joint"][0] if slot == RELATED else slot]] += float(shares[slot])
    related, seasons = [], []
    if c < len(state.joint.fit):
        related = [names[other] for other in state.joint.related[c, : state.joint.fit["related"][c], 0]]
    if shares[SEASON] + shares[SEASON_LEVEL] > 0.1:
        seasons = list(dict.fromkeys(state.analog.match["seasons"][c].tolist()))[:3]
    ranked = dict(sorted(weights.items(), key=lambda item: -item[1])) or {"naive": 1.0}
    return ChannelExplanation(names[c], float(state.report[c, SKILL]), ranked, related, seasons, equation)
