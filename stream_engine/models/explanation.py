"""What a forecaster has learnt, in the user's names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..numerics.arrays import Floats
from .candidates import FIRST_SLOT, METHODS, TABLE
from .candidates.contract import Names
from .forecast import Forecast, Layout
from .state import State
from .transform import spell

_LISTED = 6  # loadings of a factor
# An equation is shown if it has most of the mix, or a fair share and few terms.
_MOST_WEIGHT, _FAIR_WEIGHT, _FEW_TERMS = 0.5, 0.2, 6
# Not a name, nor the origin that a variable is measured from, as in (x[t] - 1013.25), which needs its digits.
_COEFFICIENT = re.compile(r"(?:(?<= = )|(?<= = -)|(?<= [-+] ))\d[\d.]*(?:e[-+]\d+)?(?=·| [-+] |$)")


@dataclass(frozen=True)
class ChannelExplanation:
    """What has been learnt about one channel."""

    name: str
    skill: float
    weights: dict[str, float]  # each method's share of the mix, largest first
    related: list[str] = field(default_factory=list)  # the channels and inputs that its readout uses
    seasons: list[int] = field(default_factory=list)  # the lengths in ticks of the cycles that it repeats
    equation: str | None = None  # the RRC in service, whatever its weight
    summary: str = ""  # what it does, in a few plain phrases
    short_equation: str | None = None  # with few digits, and only if it carries weight
    leads: dict[str, int] = field(default_factory=dict)  # the ticks by which related columns' changes lead


@dataclass(frozen=True)
class Factor:
    """A direction in which many channels move together."""

    share: float  # of the standardised channels' variance
    loadings: dict[str, float]  # largest first


@dataclass(frozen=True)
class Explanation:
    """What a forecaster has learnt. Print it, or read its fields."""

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
            lines += [
                "",
                f"{channel.name}: {channel.summary}",
                f"  skill {channel.skill:z.2f}; mix: {weights}",
            ]
            if channel.short_equation:
                lines.append(f"  rrc: {channel.short_equation}")
        lines += _describe("factors now", self.factors)
        if any(channel.short_equation for channel in self.channels):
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
    window, joint = state.context.window, state.candidates.rrc
    channels = [_explain_channel(state, list(names), c) for c in range(window.channels)]
    total = joint.factors.leader.total

    def describe(vectors: Floats) -> list[Factor]:
        return [
            Factor(
                float(row @ total @ row / np.trace(total)),
                {names[c]: float(row[c]) for c in np.argsort(-np.abs(row))},
            )
            for row in (vectors if total.any() else ())
        ]

    basis = describe(joint.service.model.projection) if joint.service.plan["accepted"][0] else []
    ticks = int(window.history.clock["ticks"][0])
    return Explanation(ticks, channels, describe(joint.factors.leader.vectors), basis)


def _explain_channel(state: State, names: list[str], c: int) -> ChannelExplanation:
    shares = state.scoring.mixer.channels["share"][c]
    weights: dict[str, float] = defaultdict(float)
    for slot in np.flatnonzero(shares):
        weights[METHODS[state.methods[slot]]] += float(shares[slot])
    ranked = dict(sorted(weights.items(), key=lambda item: -item[1])) or {"naive": 1.0}
    facts: dict[str, Any] = {}
    for index, candidate in enumerate(TABLE):
        if candidate.explain and state.used >> index & 1:
            own = shares[FIRST_SLOT[candidate.name] :][: len(candidate.slots)]
            facts = (
                candidate.explain(state.candidates[index], c, Names(names, spell(names, state.logged)), own)
                | facts
            )
    skill = float(Forecast(state.report[None], Layout(1), 0, c).skill)
    from .summary import summarise  # and with it scipy, which would take a run 20 MB

    summary, seasons = summarise(state, names, c, skill)
    short = _shorten(facts.get("equation", ""), ranked.get("rrc", 0.0))
    return ChannelExplanation(
        names[c], skill, ranked, seasons=seasons, summary=summary, short_equation=short, **facts
    )


def _shorten(equation: str, weight: float) -> str | None:
    short = _COEFFICIENT.sub(lambda number: f"{float(f'{float(number[0]):.3g}'):g}", equation)
    few = len(_COEFFICIENT.findall(equation)) <= _FEW_TERMS
    shown = equation and weight >= (_FAIR_WEIGHT if few else _MOST_WEIGHT)
    return re.sub(r"(?<=[ -])1·", "", short) if shown else None
