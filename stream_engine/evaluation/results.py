"""What a backtest found on each channel: as `--json` prints it, and in plain words."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from ..engine.batch import Remarks
from ..engine.durations import DAY, HOUR, MINUTE, MONTH, SECOND
from ..engine.timing.joins import joined_name
from .risk import TAILS, Breaches, Risk, RiskCard, find_breaches, measure_risk
from .scorecard import (
    CONFIDENCE,
    COUNT,
    ERROR,
    Interval,
    Score,
    Scorecard,
    find_season,
    measure,
    ratio,
    skill_interval,
)
from .seasonal import CYCLES
from .totals import TotalScore
from .trial import Name, Trial

_NEGLIGIBLE = 0.0005  # a skill that rounds to 0.0%
_MODEST = 0.1  # if the interval allows more skill than this, the history has not ruled it out
_WANDERING = 0.05  # a positive series with no season and less skill than this is taken for a price
_NAMED = 3  # related series; more are counted

Verdict = Literal["better", "worse", "noise", "constant", "too_few"]

LAST_VALUE = "the last value"
_SEASONS = {
    "day": "the same time yesterday",
    "week": "the same time last week",
    "year": "the same time last year",
    "period": "the value {:,} steps earlier",
}


def figure(number: float) -> str:
    if not math.isfinite(number):
        return "-"
    return f"{number:,.0f}" if 1e3 <= abs(number) < 1e9 else f"{number:.4g}"


def percent(share: float, sign: str = "") -> str:
    if not math.isfinite(share):
        return "-"
    if abs(share) >= 100:
        return f"{100 * share:{sign}.1e}%"
    return f"{share:{sign}z.{2 if 0 < abs(share) < 0.001 else 1}%}"


def interval(ends: Interval | None) -> str:
    return " to ".join(percent(end, "+") for end in ends or [math.nan])


def time_ahead(steps: float, spacing: float) -> str:
    """As in 45m, 1h 30m, 2d 6h or 3mo. `spacing` is a step's seconds."""
    months = spacing * SECOND / MONTH
    if months > 0.95 and abs(months - round(months)) < 0.05:
        return f"{steps * round(months):g}mo"
    seconds = steps * spacing
    if seconds < 59.5:
        return f"{seconds:.3g}s" if seconds >= 1 else f"{1000 * seconds:.3g}ms"
    left, parts = round(seconds) * SECOND, []
    for unit, length in (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND)):
        count, left = divmod(left, length)
        parts += [f"{count}{unit}"] * bool(count)
    return " ".join(parts[:2])


class Contest(NamedTuple):
    """A score against the better of its baselines."""

    seasonal: bool
    baseline_mae: float
    skill: float
    interval: Interval | None


def contest(score: Score) -> Contest:
    if score.seasonal_mae < score.naive_mae:
        return Contest(True, score.seasonal_mae, score.seasonal_skill, score.seasonal_skill_interval)
    return Contest(False, score.naive_mae, score.skill, score.skill_interval)


class Result(Struct):
    """How one model did on one channel."""

    model: str
    alone: bool  # without the inputs and joined keys that were asked for
    verdict: Verdict
    overall: Score
    steps: list[Score]
    weights: dict[str, float]  # of the mix, at the end
    season: str | None  # the seasonal baseline, in words
    baseline: str  # that or the last value: the one with less error, on which the verdict rests
    breaches: list[Breaches]
    risk: Risk | None  # only a price has it
    foreseen: int | None  # how many forecasts were scored, if `--future` made them a sample
    totals: TotalScore | None  # with `--total`
    related: tuple[str, ...]  # the inputs and joined keys that it had, or that were withheld if `alone`

    @property
    def label(self) -> str:
        return label(self.model, self.alone, self.related)


def label(model: str, alone: bool, related: Sequence[str]) -> str:
    return f"{model} without {_listed(related)}" if alone else model


def _listed(related: Sequence[str]) -> str:
    if not related:
        return "related series"
    *names, last = (
        related if len(related) <= _NAMED else [*related[: _NAMED - 1], f"{len(related) - _NAMED + 1:,} more"]
    )
    return f"{', '.join(names)} and {last}" if names else last


class ChannelResults(Struct):
    """How each model did on one channel."""

    key: str
    channel: str
    level: float
    clock: str
    conclusion: str
    models: list[Result]
    quantiles: tuple[float, ...]  # of the pinball loss
    step: float | None  # its length in seconds, if it has one
    timezone: str
    best: str | None  # of several models, the one with the least error

    @property
    def title(self) -> str:
        return f"{self.key} / {self.channel}"

    @property
    def leader(self) -> Result:
        """The best model's result, or the only one's."""
        return next((result for result in self.models if result.model == self.best), self.models[0])

    def ahead(self, steps: float) -> str:
        """In time, if a step has a length."""
        return time_ahead(steps, self.step) if self.step else f"{steps:g} step{'s' * (steps != 1)}"


_Scored = tuple[Result, Scorecard]


def gather_channels(trials: Sequence[Trial], weighed: bool) -> list[ChannelResults]:
    first, found = trials[0], defaultdict[Name, list[_Scored]](list)
    clocks, related = {}, {}
    for key, channel in first.scorer.cards:
        series = first.engine.keys.look(key, Remarks())
        clocks[key] = series.describe_clock() if series else "a single record"
        others = (member for member in first.plan.members(key) if not _is_of(member, channel))
        related[key, channel] = (*(series.inputs if series else ()), *others)
    for trial in trials:
        weights = {
            (key, channel.name): channel.weights
            for key in dict.fromkeys(key for key, _ in trial.scorer.cards)
            if weighed and (series := trial.engine.keys.look(key, Remarks()))
            for channel in series.model.explain().channels
        }
        for name, card in trial.scorer.cards.items():
            overall, steps = measure(card)
            season, mix = name_season(card), weights.get(name, {})
            baseline = season if season and contest(overall).seasonal else LAST_VALUE
            risks, sample = trial.scorer.risks[name], trial.scorer.foresights.get(name[0])
            result = Result(
                *(trial.model, trial.alone, judge(overall), overall, steps, mix, season, baseline),
                find_breaches(risks, sample.share if sample else 1),
                measure_risk(risks) if _is_price(overall, risks) else None,
                len(sample.seqs) if sample else None,
                totals.score() if (totals := trial.scorer.totals.get(name)) else None,
                related.get(trial.name(*name), ()),
            )
            found[trial.name(*name)].append((result, card))
    channels = []
    for key, channel in first.scorer.cards:
        scored, settings = found[key, channel], first.plan.rule(key).settings
        ranked, results = _ranked(scored), [result for result, _ in scored]
        channels.append(
            ChannelResults(
                *(key, channel, settings.level, clocks[key], _conclude(scored, ranked), results),
                *(first.scorer.quantiles(key), first.scorer.spacings.get(key), settings.timezone or "UTC"),
                best=ranked[0][0].model if len(ranked) > 1 else None,
            )
        )
    return channels


def _is_of(member: str, channel: str) -> bool:
    """Whether a joined key's channel came from that member."""
    return channel == member or channel.startswith(joined_name(member, ""))


def _ranked(scored: list[_Scored]) -> list[_Scored]:
    """The models as they were asked for, the best first; of those that can be judged."""
    judged = [each for each in scored if not each[0].alone and each[0].verdict not in ("constant", "too_few")]
    return sorted(judged, key=lambda each: -each[0].overall.skill)


def _is_price(score: Score, risks: RiskCard) -> bool:
    wanders = abs(score.skill) < _WANDERING and not contest(score).seasonal
    return wanders and risks.positive and set(TAILS) <= set(risks.levels.tolist())


def name_season(card: Scorecard) -> str | None:
    cycle = find_season(card)
    return None if cycle is None else _SEASONS[CYCLES[cycle]].format(card.period)


def judge(score: Score) -> Verdict:
    _, baseline_mae, skill, ends = contest(score)
    if score.count and baseline_mae == 0:
        return "constant"
    if ends is None:
        return "too_few"
    low, high = ends
    if low <= 0 <= high or abs(skill) < _NEGLIGIBLE or owed_to_spikes(score):
        return "noise"
    return "better" if low > 0 else "worse"


def is_undecided(score: Score) -> bool:
    """Whether the history leaves room for more than a modest skill."""
    ends = contest(score).interval
    return ends is None or ends[1] > _MODEST


def owed_to_spikes(score: Score) -> bool:
    """The last value repeats a spike, so merely ignoring spikes beats it, and that is no forecasting."""
    if contest(score).seasonal:
        return False
    if not (score.skill_interval and score.skill_interval[0] > 0 and score.skill >= _NEGLIGIBLE):
        return False
    rest, (low, _) = score.skill_without_spikes, score.skill_interval_without_spikes or (0, 0)
    return not (rest >= score.skill / 2 or (low > 0 and rest >= _NEGLIGIBLE))


def _conclude(scored: list[_Scored], ranked: list[_Scored]) -> str:
    """Only the best model is described; the tables have the rest."""
    if not ranked:
        return _sentence("The forecast", scored[0][0])
    (result, card), several = ranked[0], any(other.model != ranked[0][0].model for other, _ in scored)
    sentences = [_sentence(result.model if several else "The forecast", result)]
    if len(ranked) > 1:
        second, other = ranked[1]
        gap = _difference(card, other, f"{second.model}'s")
        sentences.append(f"It is the best of {len(ranked)} models: its error is {gap}.")
    for without, other in scored:
        if without.alone and without.model == result.model and without.overall.count:
            gap = _difference(card, other, "without")
            sentences.append(f"With {_listed(result.related)}, its error is {gap}.")
    if result.risk and result.risk.verdict != "too_few":
        sentences.append(_risk_sentences(result, result.risk))
    return " ".join(sentences)


def _difference(card: Scorecard, other: Scorecard, name: str) -> str:
    """How the error of one pass compares with that of another, stretch by stretch."""
    gain = 1 - ratio(*(ratio(*each.sums.sum(axis=0)[[ERROR, COUNT]].tolist()) for each in (card, other)))
    if not abs(gain) >= _NEGLIGIBLE:
        return f"the same as {name}"
    ends = None
    if card.targets == other.targets:
        errors = np.column_stack([each.blocks[..., 0].sum(axis=1) for each in (card, other)])
        ends = skill_interval(errors, card.targets, len(card.sums))
    doubt = ", which may be noise" * (ends is None or ends[0] <= 0 <= ends[1])
    return f"{percent(abs(gain))} {'lower' if gain > 0 else 'higher'} than {name}{doubt}"


def _sentence(subject: str, result: Result) -> str:
    score, baseline = result.overall, result.baseline
    seasonal, _, skill, ends = contest(score)
    if result.verdict == "constant":
        return (
            f"The value {'repeats exactly' if seasonal else 'never changes'}, so nothing can beat {baseline}."
        )
    if ends is None:
        return f"There are too few steps to tell whether the forecast beats {baseline}."
    sure = f"{CONFIDENCE:.0%} interval"
    low, high = ends
    if result.verdict == "better":
        by = f"{percent(skill)} lower ({sure} {percent(low)} to {percent(high)})"
        return f"{subject} beats {baseline}: its error is {by}."
    if result.verdict == "worse":
        by = f"{figure(1 - skill)} times as large ({sure} {figure(1 - high)} to {figure(1 - low)})"
        return f"{subject} is worse than {baseline}: its error is {by}."
    if owed_to_spikes(score):
        skills = f"{percent(skill, '+')} in all, and {percent(score.skill_without_spikes, '+')} elsewhere"
        return f"{subject} is no better than {baseline}, except that it ignores spikes (skill {skills})."
    figures = f"skill {percent(skill, '+')}, {sure} {interval(ends)}"
    if is_undecided(score):
        return f"{subject} cannot yet be told from {baseline}: the difference may be noise ({figures})."
    return f"{subject} is no better than {baseline}: the difference is noise ({figures})."


def _risk_sentences(result: Result, risk: Risk) -> str:
    first = risk.steps[0]
    ends = result.overall.skill_interval
    hopeless = result.verdict != "better" and ends is not None and ends[1] <= _MODEST
    gain = f"QLIKE {first.qlike - first.constant_qlike:+.3f}"
    if risk.verdict == "better":
        start = "The level cannot be forecast, but the risk can" if hopeless else "The risk can be forecast"
        found = f"{start}: one step ahead, its variance beats a constant one ({gain})"
    else:
        start = "The level cannot be forecast, and no" if hopeless else "No"
        found = f"{start} change in the risk was foreseen: its variance does not beat a constant one ({gain})"
    beside = {"better": "better than", "worse": "worse than"}.get(risk.ewma_verdict, "about as good as")
    losses = f"{ratio(first.pinball, first.ewma_pinball):.3f} of its pinball loss, QLIKE "
    losses += f"{first.qlike - first.ewma_qlike:+.3f}"
    rates = {each.quantile: percent(each.rate) for each in result.breaches if each.step == 1}
    return (
        f"{found}. Its tails are {beside} an EWMA's ({losses}); {rates[0.01]} of values fell below the 1% "
        f"quantile, and {rates[0.99]} rose above the 99%."
    )
